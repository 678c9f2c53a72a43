"""Checks events that come from a journal or the wire, so that a bad one cannot fail the insert of its neighbours."""

import math
from collections.abc import Callable
from typing import Any, Final, cast, get_args

from vloop_otel.model.events import EVENT_VERSION, KINDS, MEASURES, Event
from vloop_otel.model.events import MAX_COUNT as MAX_COUNT
from vloop_otel.model.events import MAX_TIME as MAX_TIME

MAX_NAME: Final = 1024
MAX_TEXT: Final = 65_536
LONG_FIELDS: Final = frozenset({"reason", "template", "context", "content"})
# Cutting one of these could merge two runs or events, so a long one is refused instead.
ID_FIELDS: Final = frozenset({"id", "run_id", "process"})
TIME_FIELDS: Final = frozenset({"ts", "started_at"})
# Stands for a measure that is out of range. Unlike some of those it fits OTLP, and admission makes it unknown.
_FAR_OUT: Final = 2**63 - 1

_OF_ANY_EVENT: Final = ("v", "kind", "id", "ts")
_OUTSIDE_A_RUN: Final = {"label": ("run_id",), "exit": ("process",), "loss": ()}
REQUIRED: Final[dict[str, tuple[str, ...]]] = {
    kind: (*_OF_ANY_EVENT, *_OUTSIDE_A_RUN.get(kind, ("loop", "run_id", "started_at"))) for kind in KINDS
}


class MalformedEventError(ValueError):
    """No release can read this event. The message names the field, never its value."""


class NewerEventError(ValueError):
    """A later release wrote this event, so it must be kept for one."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"events of version {version} need a later release of vloop-otel (this one reads up to version "
            f"{EVENT_VERSION}); upgrade it and they will be taken in"
        )
        self.version = version


def longest(field: str) -> int:
    return MAX_TEXT if field in LONG_FIELDS else MAX_NAME


def _check_for(field: str, annotation: object) -> Callable[[object], object]:
    """A function that gives a value as the store wants it, or None for one that is unknown."""
    choices = get_args(annotation)
    most = MAX_TIME if field in TIME_FIELDS else MAX_COUNT
    limit = longest(field)

    def choice(value: object) -> object:
        if value in choices:
            return value
        if value == "":
            return None
        raise MalformedEventError(f"{field} must be one of {', '.join(choices)}")

    def text(value: object) -> object:
        if type(value) is not str:
            raise MalformedEventError(f"{field} must be text")
        if len(value) > limit and field in ID_FIELDS:
            raise MalformedEventError(f"{field} must be at most {limit} characters")
        return value[:limit]

    def whole(value: object) -> object:
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is int and 0 <= value <= most:
            return value
        if type(value) is int and field in MEASURES:
            return _FAR_OUT
        raise MalformedEventError(f"{field} must be a whole number from 0 to {most}")

    def number(value: object) -> object:
        if type(value) is float:
            return value if math.isfinite(value) else None
        if type(value) is int and abs(value) < 1e308:
            return float(value)
        raise MalformedEventError(f"{field} must be a number")

    def flag(value: object) -> object:
        if type(value) is bool:
            return value
        raise MalformedEventError(f"{field} must be true or false")

    by_type: dict[object, Callable[[object], object]] = {str: text, int: whole, float: number, bool: flag}
    return choice if choices else by_type[annotation]


CHECKS: Final = {field: _check_for(field, annotation) for field, annotation in Event.__annotations__.items()}
TEXT_FIELDS: Final = frozenset(field for field, annotation in Event.__annotations__.items() if annotation is str)


def refuse_newer(version: object) -> None:
    if type(version) is int and version > EVENT_VERSION:
        raise NewerEventError(version)


def complete(fields: dict[str, Any]) -> Event:
    """Checked fields as an event, if none is missing."""
    for name in REQUIRED.get(fields.get("kind", ""), _OF_ANY_EVENT):
        if not fields.get(name):
            raise MalformedEventError(f"{name} is missing")
    return cast(Event, fields)


def well_typed(raw: object) -> Event:
    """`raw` as an event that the store accepts. Unknown fields are left out, so a release may add one."""
    if type(raw) is not dict:
        raise MalformedEventError("an event must be an object")
    refuse_newer(raw.get("v"))
    fields: dict[str, object] = {}
    for name, value in raw.items():
        if type(value) is str and name in TEXT_FIELDS and len(value) <= MAX_NAME:
            fields[name] = value  # most fields, so it is worth saving the call
        elif value is not None and (check := CHECKS.get(name)) and (value := check(value)) is not None:
            fields[name] = value
    return complete(fields)
