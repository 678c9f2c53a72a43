"""The suite's one stand-in for a remote HTTP service, on loopback."""

import gzip
import json
import socket
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    method: str
    path: str  # with its query
    headers: Mapping  # names in any case
    body: bytes  # decompressed
    at: float  # by time.monotonic()

    def json(self):
        return json.loads(self.body or "null")


class Response(NamedTuple):
    """A body is bytes, text, a dict or list (sent as JSON), or an iterator whose pieces are sent as they come."""

    status: int = 200
    headers: Mapping = {}
    body: bytes | str | dict | list | Iterable = b""


class MockServer:
    """Answers from `script`, then by `respond(request)`, which may be passed in, assigned or overridden.

    An answer is a status, a Response, a tuple of its fields, or None to hang up. Each connection has its own thread,
    so `respond` may block. Use it in a `with` block, or call `start` and `stop`: it starts again on the same port.
    """

    def __init__(self, respond=None, *, tls=None, port=0):
        if respond:
            self.respond = respond
        self.script = deque()
        self.requests = []  # all that arrived whole
        self.accepted = []  # those answered with 2xx
        self.stopped = threading.Event()
        self.port, self._tls, self._server = port, tls, None

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def respond(self, request):
        return 200

    def drip(self, every_s):
        """A body that comes a byte at a time until the server stops."""
        while not self.stopped.wait(every_s):
            yield b" "

    def start(self):
        self.stopped.clear()
        self._server = server = _Server(("127.0.0.1", self.port), _Handler)
        server.mock, server.connections, self.port = self, set(), server.server_port
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self):
        """Refuses new connections and cuts the open ones."""
        server, self._server = self._server, None
        if server:
            self.stopped.set()
            server.shutdown()
            server.server_close()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError, EOFError):  # tests kill clients in mid-request, and refuse their certificates
            super().handle()
        self.server.connections.discard(self.connection)

    def answer(self):
        mock = self.server.mock
        request = Request(self.command, self.path, self.headers, self.read_body(), time.monotonic())
        mock.requests.append(request)
        answer = mock.script.popleft() if mock.script else mock.respond(request)
        if answer is None:
            self.close_connection = True
            return
        response = Response(answer) if isinstance(answer, int) else Response(*answer)
        if 200 <= response.status < 300:
            mock.accepted.append(request)
        self.write(*response)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def read_body(self):
        body = self.read_exactly(int(self.headers.get("content-length", 0)))
        if self.headers["transfer-encoding"] == "chunked":
            while size := int(self.rfile.readline() or b"1", 16):  # at the end of input, the next read fails
                body += self.read_exactly(size + 2)[:-2]
            self.rfile.readline()
        return {"gzip": gzip.decompress, "deflate": zlib.decompress}.get(self.headers["content-encoding"], bytes)(body)

    def read_exactly(self, size):
        if len(data := self.rfile.read(size)) < size:
            raise EOFError
        return data

    def write(self, status, headers, body):
        usual = {}
        if isinstance(body, dict | list):
            usual["content-type"], body = "application/json", json.dumps(body)
        if isinstance(body, bytes | str):
            body = [_as_bytes(body)]
            usual["content-length"] = len(body[0])
        else:
            usual["connection"] = "close"  # which is what ends the body
        self.send_response(status)
        for name, value in (usual | {name.lower(): value for name, value in headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in body:
            self.wfile.write(_as_bytes(piece))

    def log_message(self, *_):
        pass


def _as_bytes(piece):
    return piece.encode() if isinstance(piece, str) else piece
