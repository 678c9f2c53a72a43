"""Checks the types of events from a journal or the wire, so that a bad one cannot fail the insert of its neighbours.

Ranges are left to the monitor's admission, so a shipper drops nothing that a server could store. This runs in the
user's process, hence no pydantic: importing it takes 0.3 s, and its TypeAdapter takes half as long again an event.
"""

import math
from collections.abc import Container
from typing import Any, Final, cast, get_args

from vloop_otel.model.events import EVENT_VERSION, FIELD_TYPES, KINDS, MAX_COUNT, MAX_TIME, MEASURES, Event

MAX_NAME: Final = 1024
MAX_TEXT: Final = 65_536
# Cutting one of these could merge two runs or events, so a long one is refused instead.
ID_FIELDS: Final = frozenset({"id", "run_id", "process"})
TIME_FIELDS: Final = frozenset({"ts", "started_at"})
_LONG_FIELDS: Final = frozenset({"reason", "template", "context", "content", "attributes", "billing"})

LONGEST: Final = {n: MAX_TEXT if n in _LONG_FIELDS else MAX_NAME for n, kind in FIELD_TYPES.items() if kind is str}
CHOICES: Final = {name: get_args(kind) for name, kind in FIELD_TYPES.items() if get_args(kind)}
LARGEST: Final = {n: MAX_TIME if n in TIME_FIELDS else MAX_COUNT for n, kind in FIELD_TYPES.items() if kind is int}
_EXPECTED: Final = {
    **dict.fromkeys(LONGEST, "text"),
    **{name: f"one of {', '.join(choices)}" for name, choices in CHOICES.items()},
    **{name: f"a whole number from 0 to {most}" for name, most in LARGEST.items()},
    **{name: "a number" for name, kind in FIELD_TYPES.items() if kind is float},
}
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


def check(name: str, value: Any) -> object:
    """A field's value as the store wants it, or None for one that is unknown."""
    wanted, given = FIELD_TYPES[name], type(value)
    if wanted is str and given is str:
        if len(value) > MAX_NAME and name in ID_FIELDS:
            raise MalformedEventError(f"{name} must be at most {MAX_NAME} characters")
        return value[: LONGEST[name]]
    if wanted is int and (given is int or (given is float and value.is_integer())):
        if 0 <= value <= LARGEST[name]:
            return int(value)
        if name in MEASURES:
            return _FAR_OUT
    elif wanted is float and given is float:
        return value if math.isfinite(value) else None
    elif wanted is float and given is int:
        return float(value if abs(value) < 1e308 else 1e308)
    elif (wanted is bool and given is bool) or value in CHOICES.get(name, ()):
        return value
    elif name in CHOICES and value == "":
        return None
    raise MalformedEventError(f"{name} must be {_EXPECTED.get(name, 'true or false')}")


def refuse_newer(version: object) -> None:
    if type(version) is int and version > EVENT_VERSION:
        raise NewerEventError(version)


def complete(fields: dict[str, Any], unless: Container[str] = ()) -> Event:
    """Checked fields as an event, if none is missing other than those that the caller will fill in."""
    for name in REQUIRED.get(fields.get("kind", ""), _OF_ANY_EVENT):
        if not fields.get(name) and name not in unless:
            raise MalformedEventError(f"{name} is missing")
    return cast(Event, fields)


def well_typed(raw: object) -> Event:
    """`raw` as an event that the store accepts. Unknown fields are left out, so a release may add one."""
    if type(raw) is not dict:
        raise MalformedEventError("an event must be an object")
    refuse_newer(raw.get("v"))
    fields: dict[str, object] = {}
    for name, value in raw.items():
        # Nearly every value passes as it is, so the common cases save the call.
        if type(value) is str:
            plain = len(value) <= MAX_NAME if name in LONGEST else value in CHOICES.get(name, ())
        else:
            plain = type(value) is int and 0 <= value <= LARGEST.get(name, -1)
        if plain or (value is not None and name in FIELD_TYPES and (value := check(name, value)) is not None):
            fields[name] = value
    return complete(fields)
