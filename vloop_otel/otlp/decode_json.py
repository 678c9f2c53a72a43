"""OTLP logs in JSON.

Protobuf's own JSON parser takes five times as long, reads the specification's hex ids as base64, and fails a whole
request for one bad value.
"""

import re
from contextlib import suppress
from typing import Any, Final

import orjson

from vloop_otel.model.events import SCOPE
from vloop_otel.otlp.decode import (
    FIELDS,
    KIND,
    MAX_ATTRIBUTES,
    NESTING,
    BadRequestError,
    Decoded,
    Signal,
    TooLargeError,
    checked,
    resource_fields,
)

_MAX_CONTAINERS: Final = 1_000_000  # an empty object takes three bytes to send and seventy to hold


def limit_containers(body: bytes) -> None:
    if body.count(b"{") + body.count(b"[") > _MAX_CONTAINERS:
        raise TooLargeError(f"A request may hold {_MAX_CONTAINERS:,} JSON objects and arrays.")


def _request(body: bytes) -> dict[str, Any]:
    limit_containers(body)
    try:
        request = orjson.loads(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except orjson.JSONDecodeError as error:
        raise BadRequestError(f"The body is not JSON: {error}.") from error
    if not isinstance(request, dict):
        raise BadRequestError("The body must be a JSON object with a key such as resourceLogs.")
    return request


def count_json(body: bytes, signal: Signal) -> int:
    """How many spans or data points a request holds."""
    level = [_request(body)]
    for names in NESTING[signal]:
        keys = [re.sub("_(.)", lambda after: after[1].upper(), name) for name in names]
        found = (parent.get(key) for parent in level for key in keys)
        level = [each for one in found for each in (one if type(one) is list else [one]) if type(each) is dict]
    return len(level)


def decode_json(body: bytes) -> Decoded:
    decoded = Decoded()
    for resource in _counted(decoded, _request(body), "resourceLogs"):
        shared = resource_fields({key: _value(value) for key, value in _attributes(resource.get("resource")).items()})
        for scope in _counted(decoded, resource, "scopeLogs"):
            ours = isinstance(named := scope.get("scope"), dict) and named.get("name") == SCOPE
            for record in _counted(decoded, scope, "logRecords"):
                _take(decoded, record, shared, ours)
    return decoded


def _counted(decoded: Decoded, parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key)
    if items is None:
        return []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRequestError(f"{key} must be an array of objects.")
    decoded.expect(len(items))
    return items


def _attributes(owner: object) -> dict[str, object]:
    pairs = owner.get("attributes") if isinstance(owner, dict) else None
    if not isinstance(pairs, list):
        return {}
    return {pair["key"]: pair.get("value") for pair in pairs if type(pair) is dict and type(pair.get("key")) is str}


def _take(decoded: Decoded, record: dict[str, Any], shared: dict[str, str], ours: bool) -> None:
    attributes = _attributes(record)
    if KIND not in attributes:
        decoded.ignored += 1
    elif len(attributes) > MAX_ATTRIBUTES:
        decoded.reject(f"an event may have {MAX_ATTRIBUTES} attributes")
    else:
        fields = dict(checked(FIELDS[key], _value(value)) for key, value in attributes.items() if key in FIELDS)
        ids = (str(record.get(key) or "").lower() for key in ("traceId", "spanId"))
        time = _number(record.get("timeUnixNano"), int) or _number(record.get("observedTimeUnixNano"), int)
        decoded.add(fields, shared, ours, (time, *ids))


def _value(any_value: object) -> object:
    """The scalar inside an AnyValue. Anything else comes back as it is, for the field's check to refuse."""
    if type(any_value) is not dict:
        return None if any_value is None else [any_value]
    for key, value in any_value.items():
        if key in ("stringValue", "boolValue"):
            return value
        if key in ("intValue", "doubleValue"):
            return _number(value, int if key == "intValue" else float)
    return any_value or None


def _number(value: object, kind: type[int] | type[float]) -> object:
    if isinstance(value, str):
        with suppress(ValueError):
            return kind(value)
    return value
