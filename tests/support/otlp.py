"""A loopback OTLP backend with scripted answers, and requests built with OpenTelemetry's own protobuf classes."""

import gzip
import threading
import time
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

_VALUE_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}


def records_in(body):
    request = ExportLogsServiceRequest.FromString(body)
    return [record for each in request.resource_logs for scope in each.scope_logs for record in scope.log_records]


def attributes_of(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def events_in(body):
    return [{key.removeprefix("vloop."): v for key, v in attributes_of(record).items()} for record in records_in(body)]


def request_of(events):
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for event in events:
        attributes = records.add().attributes
        for name, value in event.items():
            setattr(attributes.add(key=f"vloop.{name}").value, _VALUE_FIELDS[type(value)], value)
    return request


class Post(NamedTuple):
    path: str
    headers: object
    body: bytes  # decompressed
    at: float


class Backend(ThreadingHTTPServer):
    """Answers from `script`, then by `respond(post)`. An answer is a status, (status, headers, body) or None."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.script = deque()
        self.respond = lambda post: 200
        self.posts = []
        self.events = []  # of the posts that were answered with 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Senders are killed in mid-request on purpose."""

    def of_kind(self, kind):
        return [event for event in self.events if event["kind"] == kind]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            return
        body = {"gzip": gzip.decompress, "deflate": zlib.decompress}.get(self.headers["content-encoding"], bytes)(body)
        post = Post(self.path, self.headers, body, time.monotonic())
        self.server.posts.append(post)
        answer = self.server.script.popleft() if self.server.script else self.server.respond(post)
        if answer is None:  # hang up
            return
        status, headers, reply = (answer, {}, b"") if isinstance(answer, int) else answer
        if status == 200:
            self.server.events += events_in(body)
        self.send_response(status)
        for name, value in {"content-type": "application/x-protobuf", "content-length": len(reply), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass
