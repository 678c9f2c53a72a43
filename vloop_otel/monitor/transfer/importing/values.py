"""Turns a column of whatever a file holds into one of names or flags, with a cause for each bad value."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.validation import MAX_NAME
from vloop_otel.monitor.transfer.importing.conventions import AmbiguousError
from vloop_otel.monitor.transfer.importing.ledger import shown

# How spreadsheets, databases and data frames write "no value".
NOTHING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "null", "none", "nil", "nan", "nat", "na", "n/a", "#n/a", "<na>", "\\n"}
)
_TRUE = "true t yes y 1 1.0 1,0 pass passed ok accept accepted success succeeded correct \u2713 \u2714 \u2705"
_FALSE = "false f no n 0 0.0 0,0 fail failed failure reject rejected incorrect wrong \u2717 \u2718 \u274c"
# As spreadsheets in other languages save them.
_TRUE += " wahr vrai verdadero verdadeiro vero waar prawda ja oui"
_FALSE += " falsch faux falso onwaar fa\u0142sz nein non"
_FLAGS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_WHOLE_ID = re.compile(r"\d+\.0")  # a data frame writes 12 so, once its column has had a gap
_ROUNDED_ID = re.compile(r"\d\.\d+[eE]\+\d\d+")
# Printable ASCII with no space at either end, which needs no tidying.
_TIDY = r"^[!-~]([ -~]*[!-~])?$"
_MIXED = pa.struct([("text", pa.string()), ("number", pa.float64())])


class Column(NamedTuple):
    values: pa.Array
    causes: pa.Array | None = None  # null where the value is good


def column_of(values: list[Any]) -> pa.Array:
    """JSON values as a column. Where their types differ, fractions stay numbers and the rest becomes text."""
    types = set(map(type, values)) - {type(None)}
    if len(types) <= 1 and types <= {str, int, float, bool}:
        try:
            return pa.array(values)
        except (OverflowError, UnicodeError):
            pass
    cells = [None if v is None else {"number": v} if type(v) is float else {"text": _as_text(v)} for v in values]
    return pa.array(cells, _MIXED)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        text = value.decode("utf-8", "replace")
        return value.hex() if "\ufffd" in text and len(value) <= 64 else text  # a binary id or hash
    if isinstance(value, dict | list | bool):
        try:
            value = json.dumps(value, ensure_ascii=False, default=str) if value not in ({}, []) else ""
        except RecursionError:
            value = "[...]"
    return str(value).encode("utf-8", "replace").decode()


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def everywhere(mask: pa.Array) -> bool:
    return bool(pc.all(mask, min_count=0).as_py())


def each_distinct(column: pa.Array, parse: Callable[[Any], Any], result: pa.DataType) -> Column:
    """Parse each distinct value once. `parse` is given text or a float, and raises ValueError with a cause."""
    try:
        encoded = pc.dictionary_encode(column)
        distinct, indices = encoded.dictionary.to_pylist(), encoded.indices
    except pa.ArrowNotImplementedError:
        distinct, indices = column.to_pylist(), pa.array(range(len(column)), pa.int32())
    values: list[Any] = []
    causes: list[str | None] = []
    for index, value in enumerate(distinct):
        if column.type == _MIXED and value:
            value = value["number"] if value["text"] is None else value["text"]
        if isinstance(value, Decimal):
            value = int(value) if value == int(value) else float(value)
        parsed = cause = None
        try:
            if isinstance(value, float):
                parsed = None if math.isnan(value) else parse(value)
            elif value is not None:
                parsed = parse(_as_text(value))
        except AmbiguousError as error:
            error.index = pc.index(indices, index).as_py()
            raise
        except ValueError as error:
            cause = f"{shown(value)} {error}"
        values.append(parsed)
        causes.append(cause)
    return Column(
        pa.array(values, result).take(indices), pa.array(causes, pa.string()).take(indices) if any(causes) else None
    )


def typed(text: str) -> str:
    """A keyword, number or date with the marks of typing and pasting taken off."""
    return unicodedata.normalize("NFKC", text).strip(" \t\r\n\x00\ufeff\u200b\ufe0f'").replace("\u2212", "-")


def tidy(text: str) -> str:
    """Text in the one form that it has however it was saved."""
    if len(text) > 2 and text.startswith('="') and text.endswith('"'):  # how spreadsheets are made to keep zeros
        text = text[2:-1]
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\r\n", "\n")
    return text.strip("\x00\ufeff\u200b").strip()


def _already_tidy(column: pa.Array) -> bool:
    return (
        is_text(column)
        and (pc.max(pc.binary_length(column)).as_py() or 0) <= MAX_NAME
        and everywhere(pc.match_substring_regex(column, _TIDY))
        and not pc.any(pc.starts_with(column, "=")).as_py()
    )


def ids(column: pa.Array, *, numbered: bool) -> Column:
    """Loop names and run ids, which are never cut or guessed at, since that could merge two."""

    def parse(value: str | float) -> str | None:
        if isinstance(value, float) and abs(value) < 2**53:
            return str(int(value) if value.is_integer() else value)
        if isinstance(value, float) or _ROUNDED_ID.fullmatch(text := tidy(value)):
            raise ValueError("has lost digits by being saved as a number. Save it as text.")
        if len(text) > MAX_NAME:
            raise ValueError(f"is longer than the limit of {MAX_NAME:,} characters.")
        if "\x00" in text or "\ufffd" in text:
            raise ValueError("holds a character that could not be read. Give the file's --encoding.")
        return (text.removesuffix(".0") if numbered and _WHOLE_ID.fullmatch(text) else text) or None

    if pa.types.is_integer(column.type):
        return Column(column.cast(pa.string()))
    if _already_tidy(column) and not pc.any(pc.match_substring_regex(column, r"^\d+\.")).as_py():
        return Column(column.cast(pa.string()))
    return each_distinct(column, parse, pa.string())


def name(value: str | float) -> str | None:
    text = tidy(str(value))
    if len(text) > MAX_NAME:  # the hash keeps two long tasks apart
        return f"{text[: MAX_NAME - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return text or None


def names(column: pa.Array) -> Column:
    return Column(column.cast(pa.string())) if _already_tidy(column) else each_distinct(column, name, pa.string())


def hashes(column: pa.Array) -> Column:
    """Two rows that both say NULL do not have the same candidate."""
    values = names(column).values
    return Column(pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(NOTHING)), None, values))


def flags(column: pa.Array) -> Column:
    def parse(value: str | float) -> bool | None:
        word = typed(str(value)).casefold()
        if word in NOTHING:
            return None
        if word.removesuffix(".") not in _FLAGS:
            raise ValueError("is neither true nor false. Write true, yes, pass or 1, or false, no, fail or 0.")
        return _FLAGS[word.removesuffix(".")]

    return Column(column) if pa.types.is_boolean(column.type) else each_distinct(column, parse, pa.bool_())
