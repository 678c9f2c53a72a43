"""Finds our events in an OTLP logs request. `decode_protobuf` and `decode_json` walk its two encodings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final, Literal

from vloop_otel.model.events import ATTRIBUTE_PREFIX, FIELD_TYPES, MAX_TIME, Event
from vloop_otel.model.validation import (
    MAX_NAME,
    MAX_TEXT,
    TIME_FIELDS,
    MalformedEventError,
    NewerEventError,
    check,
    complete,
    refuse_newer,
)

MAX_RECORDS: Final = 100_000
MAX_ATTRIBUTES: Final = 512

FIELDS: Final = {ATTRIBUTE_PREFIX + name: name for name in FIELD_TYPES}
KIND: Final = ATTRIBUTE_PREFIX + "kind"
# The fields that a resource gives to events that lack them, each from the first of its keys that has a value.
RESOURCE_KEYS: Final = {
    "service": ("service.name",),
    "environment": ("deployment.environment.name", "deployment.environment"),
}

LEAST_NANOSECONDS: Final = 10**18  # in 2001
_DERIVED: Final = frozenset({"v", "id", "ts", "started_at"})

Signal = Literal["traces", "metrics"]
# The fields that lead from a request to what OTLP counts of it.
NESTING: Final[dict[Signal, Sequence[Sequence[str]]]] = {
    "traces": (["resource_spans"], ["scope_spans"], ["spans"]),
    "metrics": (
        *(["resource_metrics"], ["scope_metrics"], ["metrics"]),
        *(["gauge", "sum", "histogram", "exponential_histogram", "summary"], ["data_points"]),
    ),
}

# An attribute becomes a field and its value, or one of these two, so that a record is read by one call of dict().
NOT_OURS: Final = ("", None)
FAULT: Final = "!"


class BadRequestError(Exception):
    """The body is not an OTLP logs request."""


class TooLargeError(Exception):
    """The request is over a limit; smaller ones would pass."""


def checked(name: str, value: object) -> tuple[str, object]:
    if name == "reason" and type(value) is str:
        return name, value  # its cause may be at its end, so it is cut only once that is known
    if name in TIME_FIELDS:
        value = _nanoseconds(value)
    try:
        value = None if value is None else check(name, value)
    except MalformedEventError as error:
        return FAULT, str(error)
    return NOT_OURS if value is None else (name, value)


def _nanoseconds(time: object) -> object:
    """JavaScript's numbers cannot hold them, so a time may come in a larger unit, or as ISO 8601."""
    if type(time) is str and not time.isdigit():
        with suppress(ValueError):
            moment = datetime.fromisoformat(time)
            time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    elif type(time) is str and len(time) < 20 and time.isascii():
        time = int(time)
    if type(time) is int or type(time) is float:
        for unit in 10**9, 10**6, 10**3:
            if LEAST_NANOSECONDS <= time * unit <= MAX_TIME:
                return round(time * (unit // 1000)) * 1000
    return time


def resource_fields(attributes: Mapping[str, object]) -> dict[str, str]:
    fields = {"service": ""}
    for name, keys in RESOURCE_KEYS.items():
        for key in reversed(keys):
            if isinstance(text := attributes.get(key), str) and text:
                fields[name] = text[:MAX_NAME]
    return fields


@dataclass
class Decoded:
    events: list[Event] = field(default_factory=list)
    raw: list[Event] = field(default_factory=list)  # those of `events` that the monitor has yet to finish
    ignored: int = 0  # records that are not ours
    rejected: int = 0
    problem: str = ""  # why the first was rejected
    newer: NewerEventError | None = None
    _parts: int = 0

    def expect(self, parts: int) -> None:
        """Count records, scopes and resources before they are read."""
        self._parts += parts
        if self._parts > MAX_RECORDS:
            raise TooLargeError(f"A request may hold {MAX_RECORDS:,} records, scopes and resources in all.")

    def reject(self, problem: str) -> None:
        self.rejected += 1
        self.problem = self.problem or problem

    def add(self, fields: dict[str, Any], resource: dict[str, str], ours: bool, own: Sequence[object] = ()) -> None:
        """Take one record's attributes, each of which has been through `checked`.

        `ours` says that our shipper sent it. `own` is the record's own time, trace id and span id, which
        another sender may give in place of attributes.
        """
        if "kind" not in fields and FAULT not in fields:
            self.ignored += 1
            return
        if own:
            given = zip(("ts", "trace_id", "span_id"), own, strict=True)
            fields.update([checked(name, value) for name, value in given if value and name not in fields])
        fields.pop("", None)
        for name, text in resource.items():
            if not fields.get(name):
                fields[name] = text
        try:
            refuse_newer(fields.get("v"))
            if FAULT in fields:
                raise MalformedEventError(fields[FAULT])
            if ours and fields.keys() >= _DERIVED and not _lacks_cause_or_cost(fields):
                self.events.append(complete(fields))
            else:
                self.raw.append(complete(fields, unless=_DERIVED))
                self.events.append(self.raw[-1])
        except NewerEventError as error:
            self.newer = error
        except MalformedEventError as error:
            self.reject(f"the attribute {ATTRIBUTE_PREFIX}{error}")


def _lacks_cause_or_cost(fields: dict[str, Any]) -> bool:
    if "reason" in fields:
        if "template" not in fields or len(fields["reason"]) > MAX_TEXT:
            return True
    elif "fingerprint" not in fields and fields.get("verdict") == "rejected":
        return True
    return "model" in fields and "usd" not in fields and ("input_tokens" in fields or "output_tokens" in fields)
