"""Events as an OTLP ExportLogsServiceRequest.

Encoding runs in the user's process. With OpenTelemetry's protobuf classes it costs over twice as much as it
does here (benchmarks/encoding.py), where events with the same fields are encoded together, a column at a time, in
loops that run in C. The tests read the result back with those classes.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, Final

from vloop_otel.model.dimensions import ENVIRONMENT_KEY
from vloop_otel.model.events import ATTRIBUTE_PREFIX, SCOPE, Event

_SCOPE: Final = SCOPE.encode()
_SEVERITY: Final = b"\x10\x09\x1a\x04INFO"
_TIMES: Final = struct.Struct("<BQBQ")  # LogRecord's time and observed time, each after its tag
_DOUBLE: Final = struct.Struct("<d")
_VALUE_TAGS: Final = {bool: b"\x10", int: b"\x18", float: b"\x21"}  # of AnyValue
_LINKS: Final = {"trace_id": (9, 16), "span_id": (10, 8)}  # LogRecord's field, and its size


def encode_request(events: list[Event], resource: Mapping[str, str]) -> bytes:
    """`events` must be well typed. Each service and environment among them gets a resource of its own."""
    by_origin = defaultdict(list)
    for event in events:
        by_origin[event.get("service", ""), event.get("environment")].append(event)
    request = []
    for (service, environment), group in by_origin.items():
        attributes = {**resource, "service.name": service or "unknown_service"}
        if environment:
            attributes[ENVIRONMENT_KEY] = environment
        described = [_attribute(1, key, str, len(text.encode())) + text.encode() for key, text in attributes.items()]
        scope_logs = _field(1, _field(1, _SCOPE)) + _log_records(group)
        request.append(_field(1, _field(1, b"".join(described)) + _field(2, scope_logs)))
    return b"".join(request)


def _log_records(events: list[Event]) -> bytes:
    shapes = list(map(tuple, events))
    rows = defaultdict(list)
    for shape, event in zip(shapes, events, strict=True):
        rows[shape].append(event.values())
    encoded = {shape: _records_of_one_shape(shape, values) for shape, values in rows.items()}
    return b"".join(map(next, map(encoded.__getitem__, shapes)))  # back in the events' order


def _records_of_one_shape(names: Sequence[str], rows: Sequence[Iterable[object]]) -> Iterator[bytes]:
    pieces: list[Iterable[bytes]] = []
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        if column.count(column[0]) == len(column):
            pieces.append(repeat(_constant(name, column[0]), len(column)))
        else:
            pieces += _pieces(name, column)
    records = list(map(b"".join, zip(*pieces, strict=True)))
    return map(bytes.__add__, map(_head, repeat(2), map(len, records)), records)


@lru_cache
def _constant(name: str, value: object) -> bytes:
    return b"".join(map(b"".join, _pieces(name, [value])))


def _pieces(name: str, column: Sequence[Any]) -> list[Iterable[bytes]]:
    """What one field of an event gives to its log record, as several columns of bytes."""
    kind: type = type(column[0])
    values = list(map(str.encode if kind is str else _DOUBLE.pack if kind is float else _varint, column))
    sizes = list(map(len, values))
    heads = {size: _attribute(6, ATTRIBUTE_PREFIX + name, kind, size) for size in set(sizes)}
    pieces = [map(heads.__getitem__, sizes), values]
    if name == "ts":
        pieces.append(map(_TIMES.pack, repeat(0x09), column, repeat(0x59), column))
    elif name == "kind":
        pieces.append(map(_named, column))
    elif name in _LINKS:
        pieces.append(_links(*_LINKS[name], column))
    return pieces


@lru_cache(maxsize=4096)
def _attribute(number: int, key: str, kind: type, size: int) -> bytes:
    """A KeyValue as field `number` of its owner, up to where the `size` bytes of its value begin."""
    value = _VALUE_TAGS.get(kind) or _head(1, size)
    pair = _field(1, key.encode()) + _head(2, len(value) + size) + value
    return _head(number, len(pair) + size) + pair


@lru_cache
def _named(kind: str) -> bytes:
    name = (ATTRIBUTE_PREFIX + kind).encode()
    return _SEVERITY + _field(5, _field(1, name)) + _field(12, name)


def _links(number: int, size: int, column: Sequence[str]) -> Iterable[bytes]:
    """Ids that are not hex of the right length are left out."""
    with suppress(ValueError):
        if set(map(len, ids := list(map(bytes.fromhex, column)))) == {size}:
            return map(_head(number, size).__add__, ids)
    return [b""] if len(column) == 1 else [b"".join(_links(number, size, [text])) for text in column]


def _field(number: int, payload: bytes) -> bytes:
    return _head(number, len(payload)) + payload


@lru_cache(maxsize=4096)
def _head(number: int, size: int) -> bytes:
    return bytes([number << 3 | 2]) + _varint(size)


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    if number >= 2**28:  # a time, whose high bits repeat
        low = number & 127 | 128, number >> 7 & 127 | 128, number >> 14 & 127 | 128, number >> 21 & 127 | 128
        return bytes(low) + _varint(number >> 28)
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
