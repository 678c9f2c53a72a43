"""The fields of the import format, and which of a file's columns hold them."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from vloop_otel.model.attributes import MAX_ATTRIBUTES, BadAttributeError, check_key
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.ledger import shown

DEFAULT_STAGE = "verify"
REQUIRED = ("run_id", "loop", "attempt", "accepted")
NAMES = (*DIMENSION_NAMES, "task", "stage", "candidate_sha", "trace_id")  # stored as the text that they are
MEASURES = ("cost_usd", "input_tokens", "output_tokens", "duration_s", "max_attempts")
# Ours are prefixed, since logs have a `template` or an `outcome` of their own that means something else.
FIELDS = (
    *(*REQUIRED, "reason", "ts", *NAMES, *MEASURES, "correct"),
    *("vloop_fingerprint", "vloop_template", "vloop_signature", "vloop_started_at"),
    *("vloop_outcome", "vloop_returned_rejected", "vloop_candidates", "vloop_checks", "vloop_attributes"),
    "vloop_spend",
)
ATTRIBUTE = "attribute "  # before a key, it makes a field of that attribute
# What a field is called in an event.
EVENT_NAME = {field: field.removeprefix("vloop_") for field in FIELDS} | {"cost_usd": "usd", "accepted": "verdict"}
_SYNONYMS = {
    "ts": "timestamp",
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "duration_s": "duration_seconds",
}
_LISTED = 12


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:_LISTED])) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def parse_mapping(pairs: Sequence[str]) -> dict[str, str]:
    """`--map` values as field to column, or to "" for none. A pair that only makes sense reversed is read so."""
    fields = {_plain(field): field for field in FIELDS}
    mapping: dict[str, str] = {}
    for pair in (one for text in pairs for one in (text.split(",") if text.count("=") > 1 else [text])):
        name, sign, column = (side.strip() for side in pair.partition("="))
        if not name or not sign:
            raise InputError(f"--map {shown(pair)} must be FIELD=COLUMN, as in --map run_id=job.")
        if _plain(name) not in fields and _plain(column) in fields:
            name, column = column, name
        if _plain(name) not in fields:
            near = difflib.get_close_matches(name.lower(), FIELDS, 1)
            advice = f"Did you mean {near[0]}?" if near else f"The fields are {', '.join(FIELDS)}."
            raise InputError(f"--map {shown(pair)}: {shown(name)} is not a field. {advice}")
        if mapping.setdefault(fields[_plain(name)], column) != column:
            raise InputError(f"--map gives {fields[_plain(name)]} two columns. Keep one.")
    return mapping


def parse_attributes(given: Sequence[str]) -> dict[str, str]:
    """`--attribute` values, each COLUMN or KEY=COLUMN, as further entries of the mapping."""
    mapping: dict[str, str] = {}
    for text in given:
        key, _, column = (side.strip() for side in text.partition("="))
        column = column or key
        try:
            check_key(key)
        except BadAttributeError as error:
            raise InputError(f"--attribute: {error}. Give it another with --attribute KEY={column}.") from None
        if mapping.setdefault(ATTRIBUTE + key, column) != column:
            raise InputError(f"--attribute gives {key} two columns. Keep one.")
    if len(mapping) > MAX_ATTRIBUTES:
        raise InputError(
            f"--attribute names {len(mapping)} columns, and a run has at most {MAX_ATTRIBUTES} attributes."
        )
    return mapping


def option(field: str, column: str) -> str:
    """How a user says that a column holds a field."""
    key = field.removeprefix(ATTRIBUTE)
    return f"--map {field}={column}" if key == field else f"--attribute {f'{key}=' * (key != column)}{column}"


def match(names: Iterable[str], mapping: Mapping[str, str]) -> dict[str, list[str]]:
    """The columns that answer to each field, whatever their case, spaces and punctuation."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(_plain(name), []).append(name)
    found = {}
    for field, column in mapping.items():
        if column and (alike := spellings.get(_plain(column))):
            found[field] = [name for name in alike if name.strip() == column] or alike
    # A log whose verdict is called `correct` holds no labels.
    unwanted = {"correct"} if _plain(mapping.get("accepted", "")) == "correct" else set()
    unwanted |= {field for field, column in mapping.items() if not column}
    for field in (field for field in FIELDS if field not in unwanted):
        for spelling in (field, _SYNONYMS.get(field)):
            if spelling and field not in found and (alike := spellings.get(_plain(spelling))):
                found[field] = alike
    return found


def one_each(file: str, found: Mapping[str, list[str]]) -> dict[str, str]:
    for field, names in found.items():
        if len(names) > 1:
            raise InputError(
                f"{file}: the columns {listed(names)} could each be {field}. "
                f"Rename one, or choose with {option(field, 'COLUMN')}."
            )
    return {field: names[0] for field, names in found.items()}


def required(fields: Collection[str]) -> Sequence[str]:
    """What every row needs in a file of these fields, which may hold labels alone."""
    if "accepted" not in fields and ("vloop_spend" in fields or "vloop_outcome" in fields):
        return ["run_id", "loop"]  # it may hold no attempts
    return ["run_id"] if "correct" in fields and "accepted" not in fields and "attempt" not in fields else REQUIRED
