"""OTLP over HTTP. The SDK's exporter would hide Retry-After, partial success and the kind of a refusal.

This uses the standard library's client. If urllib3 or requests is loaded before gevent or eventlet patches the program,
the program's own HTTPS calls end in RecursionError, and httpx would log each of our requests at INFO.
"""

import encodings.idna  # noqa: F401  (a socket would import it later, when a fork is not held off)
import gzip
import re
import time
import zlib
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Final
from urllib import request
from urllib.error import URLError
from urllib.parse import urlsplit

from vloop_otel.otlp.destination import Destination
from vloop_otel.otlp.retry_after import retry_after
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.reply import Answer, Reply, printable, taken

_MAX_REPLY: Final = 65_536
_COMMON_LIMIT: Final = 1_000_000  # a gateway may hang up on a larger body before its 413 can be read
_LOOPBACK: Final = re.compile(r"localhost|127(\.[0-9]+){3}|::1")
_ANSWERS: Final = {
    400: Answer.REFUSED,
    422: Answer.REFUSED,
    413: Answer.TOO_LARGE,
    **dict.fromkeys((429, 502, 503, 504), Answer.BUSY),
}


class HttpTransport:
    """Connects anew for each batch, so that no socket outlives it to be shared by a fork."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._headers = {"user-agent": "vloop-otel", **destination.headers, "content-type": "application/x-protobuf"}
        if destination.compression != "none":
            self._headers["content-encoding"] = destination.compression
        # No redirect handler: it would turn the POST into a GET, and a login page's 200 into an acknowledgement.
        self._opener = request.OpenerDirector()
        if not _LOOPBACK.fullmatch(urlsplit(destination.url).hostname or ""):
            self._opener.add_handler(request.ProxyHandler(request.getproxies_environment()))
        self._opener.add_handler(request.UnknownHandler())
        self._opener.add_handler(request.HTTPHandler())
        if destination.tls:
            self._opener.add_handler(request.HTTPSHandler(context=destination.ssl_context()))

    def send(self, body: bytes) -> Reply:
        if self._destination.compression == "gzip":
            body = gzip.compress(body, 1)
        elif self._destination.compression == "deflate":
            body = zlib.compress(body, 1)
        post = request.Request(self._destination.url, body, self._headers)
        try:
            with self._opener.open(post, timeout=self._destination.timeout) as response:
                return _reply(response, time.monotonic() + self._destination.timeout)
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            cut_off = isinstance(cause, BrokenPipeError | ConnectionResetError) and len(body) > _COMMON_LIMIT
            return Reply(Answer.TOO_LARGE if cut_off else Answer.UNREACHABLE, printable(str(cause)))


def _reply(response: HTTPResponse, deadline: float) -> Reply:
    body = b""
    while piece := response.read1(_MAX_REPLY - len(body)):
        body += piece
        if time.monotonic() > deadline:  # a socket's timeout never ends a reply that drips
            break
    media = response.headers.get_content_type()
    if 200 <= response.status < 300:
        if media == "text/html" and body.lstrip().startswith(b"<"):
            return Reply(Answer.DOUBTFUL, "it answers with a web page, so it is no OTLP receiver")
        return taken(body, json=media == "application/json")
    detail = f"HTTP {response.status} {_explanation(body, media)}".strip()
    return Reply(
        _ANSWERS.get(response.status, Answer.DOUBTFUL), detail, retry_after(response.getheader("retry-after", ""))
    )


def _explanation(body: bytes, media: str) -> str:
    if media == "application/x-protobuf" and body:
        with forks.held_off():
            from google.protobuf.message import DecodeError
            from google.rpc.status_pb2 import Status

        with suppress(DecodeError):
            return printable(Status.FromString(body).message)
    return "" if media == "text/html" else printable(body.decode(errors="replace"))
