"""Events as an OTLP ExportLogsServiceRequest.

Written out by hand because most attributes repeat, so their bytes can be reused: several times faster than building
protobuf messages, and the user's process need not load protobuf. The tests parse it with OpenTelemetry's own classes.
"""

import os
import struct
from typing import Any, Final
from urllib.parse import unquote

from vloop_otel.model.events import ATTRIBUTE_PREFIX, Event

_SCOPE: Final = "vloop_otel"
_SEVERITY: Final = b"\x10\x09\x1a\x04INFO"
_TIMES: Final = struct.Struct("<BQBQ")


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def _field(number: int, payload: bytes) -> bytes:
    if len(payload) < 128:
        return b"%c%c%b" % (number << 3 | 2, len(payload), payload)
    return b"%c%b%b" % (number << 3 | 2, _varint(len(payload)), payload)


def _attribute(number: int, key: bytes, value: object) -> bytes:
    """A KeyValue as field `number` of its owner. `key` is already a field."""
    if isinstance(value, str):
        text = value.encode("utf-8", "replace")
        if (size := len(key) + len(text) + 4) < 128:  # ids, which seldom repeat: three lengths of a byte each
            return b"%c%c%b\x12%c\x0a%c%b" % (number << 3 | 2, size, key, len(text) + 2, len(text), text)
        encoded = _field(1, text)
    elif isinstance(value, bool):
        encoded = b"\x10%c" % value
    elif isinstance(value, int):
        encoded = b"\x18" + _varint(value)
    else:
        encoded = struct.pack("<Bd", 0x21, value)
    return _field(number, key + _field(2, encoded))


def _key(name: str) -> bytes:
    return _field(1, name.encode("utf-8", "replace"))


_KEYS: Final = {name: _key(ATTRIBUTE_PREFIX + name) for name in Event.__annotations__}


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
        encoded = _attribute(6, _KEYS[name], value)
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
        described = b"".join(_attribute(1, _key(key), value) for key, value in attributes.items())
        scope_logs = _field(1, _field(1, _SCOPE.encode())) + b"".join(group)
        request.append(_field(1, _field(1, described) + _field(2, scope_logs)))
    return b"".join(request)
