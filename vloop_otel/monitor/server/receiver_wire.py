"""OTLP/HTTP's bodies: reading a request within the limits, and answering in its encoding."""

import asyncio
import zlib
from collections.abc import Callable
from typing import Final

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

PROTOBUF: Final = "application/x-protobuf"
JSON: Final = "application/json"
MAX_BODY: Final = 16 * 2**20  # as sent, and again after decompression

_RETRY_AFTER_S: Final = 2
_READ_TIMEOUT_S: Final = 30
_MAX_GZIP_MEMBERS: Final = 64
_GZIP_OR_ZLIB: Final = 47
_COMPRESSED: Final = {"": False, "identity": False, "gzip": True, "x-gzip": True, "deflate": True}
_CODES: Final = {408: code_pb2.DEADLINE_EXCEEDED, 413: code_pb2.RESOURCE_EXHAUSTED, 503: code_pb2.UNAVAILABLE}
_TOO_LARGE: Final = f"A request may take {MAX_BODY // 2**20} MiB, compressed or not. Send smaller batches."


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def is_json(request: Request) -> bool:
    if media_type(request) not in (PROTOBUF, JSON):
        raise HTTPException(415, f"Send Content-Type {PROTOBUF} or {JSON}.")
    return media_type(request) == JSON


def is_compressed(request: Request) -> bool:
    """Refuses, before any of the body is read, a request whose headers already rule it out."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and (len(length) > 18 or int(length) > MAX_BODY):
        raise HTTPException(413, _TOO_LARGE)
    compressed = _COMPRESSED.get(request.headers.get("content-encoding", "").strip().lower())
    if compressed is None:
        raise HTTPException(415, "Send Content-Encoding gzip or deflate, or none.")
    return compressed


async def read_body(request: Request, reserve: Callable[[int], None]) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_READ_TIMEOUT_S):
            async for chunk in request.stream():
                if len(body) + len(chunk) > MAX_BODY:
                    raise HTTPException(413, _TOO_LARGE)
                reserve(len(chunk))
                body += chunk
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"The body did not arrive within {_READ_TIMEOUT_S} s.") from error
    return bytes(body)


def decompress(data: bytes) -> bytes:
    """Never inflates more than the limit, however well `data` is packed."""
    body = b""
    for _ in range(_MAX_GZIP_MEMBERS):
        if not data:
            return body
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            body += inflater.decompress(data, MAX_BODY + 1 - len(body))
        except zlib.error:
            break
        if len(body) > MAX_BODY:
            raise HTTPException(413, _TOO_LARGE)
        if not inflater.eof:
            break
        data = inflater.unused_data
    raise HTTPException(400, "The body is not the whole gzip or deflate stream that Content-Encoding announces.")


def retry_header(status: int) -> dict[str, str]:
    return {"Retry-After": str(_RETRY_AFTER_S)} if status == 503 else {}


def answer(request: Request, message: Message, status: int = 200) -> Response:
    if media_type(request) == PROTOBUF:
        return Response(message.SerializeToString(), status, retry_header(status), PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, retry_header(status), JSON)


def refuse(request: Request, status: int, message: str) -> Response:
    return answer(request, Status(code=_CODES.get(status, code_pb2.INVALID_ARGUMENT), message=message), status)
