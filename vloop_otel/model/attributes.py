"""The user's own keys and values on a run: their limits, and the one text that stands for them on an event."""

import re
from collections.abc import Callable, Mapping
from enum import Enum
from hashlib import blake2b
from typing import Any, Final

import orjson

from vloop_otel.model.dimensions import DIMENSION_NAMES

MAX_ATTRIBUTES: Final = 8  # of one run
MAX_KEY: Final = 64
MAX_VALUE: Final = 200
OTHER: Final = "(other)"  # in rollups, stands for the values beyond a key's limit

# These already mean something where runs are selected or grouped, or among an alert's labels.
RESERVED: Final = frozenset(
    {"loop", *DIMENSION_NAMES, "run_id", "task", "outcome", "stage", "fingerprint", "attributes"}
    | {"alertname", "severity", "incident", "segment", "source"}
)

KEY_PATTERN: Final = rf"[A-Za-z][A-Za-z0-9_.-]{{0,{MAX_KEY - 1}}}"

_KEY = re.compile(KEY_PATTERN)
_MARK, _MARK_LENGTH = re.compile(" #[0-9a-f]{16}"), 18
_MOST_SCRUBBED = 8_000  # far past the cut, so that a secret that straddles it is still recognised


class BadAttributeError(ValueError):
    """The message names the key, never the value."""


Scrub = Callable[[str, str], str]  # from a key and its value
Refused = Callable[[BadAttributeError], object]


def check_key(key: object) -> None:
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise BadAttributeError(
            f"an attribute's key must be a letter and up to {MAX_KEY - 1} more letters, digits, '_', '.' or '-', "
            f"not {key!r:.80}"
        )
    if key in RESERVED:
        raise BadAttributeError(f"{key!r} cannot be an attribute's key, since vloop uses that name itself")


def as_text(key: str, value: object) -> str:
    """A value as whole text. Empty for None and NaN, which mean that there is none."""
    if type(value) is str:
        return value
    if isinstance(value, Enum):
        value = value.value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    # A UUID, a date or a path has a text of its own. A list or a plain object has only a repr.
    if isinstance(value, int | float) or (type(value).__str__ is not object.__str__ and not isinstance(value, bytes)):
        return str(value)
    raise BadAttributeError(f"the attribute {key!r} must be text, a number or a bool, not a {type(value).__name__}")


def stored_value(key: str, text: str, scrub: Scrub | None = None) -> str:
    """Text as it is stored: scrubbed, printable and cut. Doing so twice changes nothing.

    A value that this changes ends in a hash of the original, so that two values never become one.
    """
    kept = text[:_MOST_SCRUBBED]
    if not kept.isprintable():
        kept = scrub(key, kept) if scrub else kept  # while its lines still show what is a secret
        kept = "".join(each if each.isprintable() else " " for each in kept)
    if scrub is not None:  # but for the hash of a value that has been here before, which may look like a secret
        cut = len(kept) - _MARK_LENGTH if " #" in kept and _MARK.fullmatch(kept[-_MARK_LENGTH:]) else len(kept)
        kept = scrub(key, kept[:cut]) + kept[cut:]
    if kept == text and len(text) <= MAX_VALUE and text != OTHER:
        return text
    mark = " #" + blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
    return kept[: MAX_VALUE - len(mark)] + mark


def encode(attributes: Mapping[Any, object], scrub: Scrub | None = None, refused: Refused | None = None) -> str:
    """An event's `attributes`: compact JSON with sorted keys, or empty if no key has a value.

    A bad attribute, or one past the limit in the mapping's order, raises. With `refused` it goes there instead, and
    the others are kept.
    """
    return as_json(updated({}, attributes, scrub, refused))


def updated(
    stored: dict[str, str], attributes: Mapping[Any, object], scrub: Scrub | None, refused: Refused | None
) -> dict[str, str]:
    """Attributes that are already as stored, with more that are treated as `encode` says."""
    kept = stored.copy()
    for key, value in attributes.items():
        try:
            check_key(key)
            if text := as_text(key, value):
                if len(kept) >= MAX_ATTRIBUTES and key not in kept:
                    raise BadAttributeError(f"a run has at most {MAX_ATTRIBUTES} attributes, and {key!r} is one more")
                kept[str.__str__(key)] = stored_value(key, text, scrub)  # orjson refuses a subclass as a key
        except BadAttributeError as error:
            if refused is None:
                raise
            refused(error)
    return kept


def as_json(stored: dict[str, str]) -> str:
    return orjson.dumps(stored, option=orjson.OPT_SORT_KEYS).decode() if stored else ""


def decode(text: str) -> dict[str, str]:
    """The attributes in a text that `encode` made."""
    return orjson.loads(text) if text else {}
