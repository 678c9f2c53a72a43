"""Events as an OTLP ExportLogsServiceRequest.

Written out by hand because most attributes repeat, so their bytes can be reused: several times faster than building
protobuf messages, and the user's process need not load protobuf. The tests parse it with OpenTelemetry's own classes.
"""

import os
import struct
from typing import Any, Final
from urllib.parse import unquote

from vloop_otel.core.events import ATTRIBUTE_PREFIX, Event

_SCOPE: Final = "vloop_otel"
_SEVERITY: Final = b"\x10\x09\x1a\x04INFO"
_SMALL: Final = [bytes([number]) for number in range(128)]
_TIMES: Final = struct.Struct("<BQBQ")


def _varint(number: int) -> bytes:
    if number < 128:
        return _SMALL[number]
    out = bytearray()
    while number >= 128:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def _field(number: int, payload: bytes) -> bytes:
    return _SMALL[number << 3 | 2] + _varint(len(payload)) + payload


def _key_value(key: str, value: object) -> bytes:
    if isinstance(value, str):
        encoded = _field(1, value.encode(errors="replace"))
    elif isinstance(value, bool):
        encoded = b"\x10" + _SMALL[value]
    elif isinstance(value, int):
        encoded = b"\x18" + _varint(value)
    else:
        encoded = struct.pack("<Bd", 0x21, value)
    return _field(1, key.encode(errors="replace")) + _field(2, encoded)


def _link(number: int, size: int, text: str) -> bytes:
    try:
        raw = bytes.fromhex(text)
    except ValueError:
        return b""
    return _field(number, raw) if len(raw) == size else b""


class _Encoded(dict[tuple[str, Any], bytes]):
    """The part of a log record that one field of an event gives. A field has one type, so True never meets 1."""

    def __missing__(self, item: tuple[str, Any]) -> bytes:
        name, value = item
        encoded = _field(6, _key_value(ATTRIBUTE_PREFIX + name, value))
        if name == "ts":
            encoded += _TIMES.pack(0x09, value, 0x59, value)
        elif name == "kind":
            event_name = f"{ATTRIBUTE_PREFIX}{value}".encode()
            encoded += _SEVERITY + _field(5, _field(1, event_name)) + _field(12, event_name)
        elif name == "trace_id":
            encoded += _link(9, 16, value)
        elif name == "span_id":
            encoded += _link(10, 8, value)
        self[item] = encoded
        return encoded


def resource_from_environment() -> dict[str, str]:
    pairs = (pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    return {key.strip(): unquote(value.strip()) for key, equals, value in pairs if equals and key.strip()}


def encode_request(events: list[Event], resource: dict[str, str]) -> bytes:
    """`events` must be well typed. Each service among them gets a resource of its own."""
    part = _Encoded().__getitem__
    records: dict[str, list[bytes]] = {}
    for event in events:
        records.setdefault(event.get("service", ""), []).append(_field(2, b"".join(map(part, event.items()))))
    request = []
    for service, group in records.items():
        attributes = {**resource, "service.name": service or "unknown_service"}
        described = b"".join(_field(1, _key_value(key, value)) for key, value in attributes.items())
        scope_logs = _field(1, _field(1, _SCOPE.encode())) + b"".join(group)
        request.append(_field(1, _field(1, described) + _field(2, scope_logs)))
    return b"".join(request)
