"""Turns a column of whatever a file holds into ids, names, flags or numbers, with a cause for each bad value."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from vloop_otel.model.attributes import BadAttributeError, encode
from vloop_otel.model.errors import InputError
from vloop_otel.model.events import RANGES
from vloop_otel.model.validation import MAX_NAME
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.source import Batch, argument
from vloop_otel.monitor.transfer.importing.spool import numbers_of
from vloop_otel.reasons.scrub import scrub_attribute

# How spreadsheets, databases and data frames write "no value".
NOTHING = frozenset(
    {"", "-", "--", "\u2013", "\u2014", "null", "none", "nil", "nan", "nat", "na", "n/a", "#n/a", "<na>", "\\n"}
)
LONGEST_VALUE = 100  # of a number or a time
_TRUE = "true t yes y 1 1.0 1,0 pass passed ok accept accepted success succeeded correct \u2713 \u2714 \u2705"
_FALSE = "false f no n 0 0.0 0,0 fail failed failure reject rejected incorrect wrong \u2717 \u2718 \u274c"
# As spreadsheets in other languages save them.
_TRUE += " wahr vrai verdadero verdadeiro vero waar prawda ja oui"
_FALSE += " falsch faux falso onwaar fa\u0142sz nein non"
# Inspect's correct, incorrect and partial. Its N, for no answer, is false already.
_TRUE += " c"
_FALSE += " i partial"
_FLAGS = dict.fromkeys(_TRUE.split(), True) | dict.fromkeys(_FALSE.split(), False)
_ROUNDED_ID = re.compile(r"\d\.\d+[eE]\+\d\d+")
_TIDY = r"^[!-<>-~]([ -~]*[!-~])?$"  # printable ASCII, with no space at either end and no formula's `=`
_MIXED = pa.struct([("text", pa.string()), ("number", pa.float64())])
_scrub = lru_cache(maxsize=2**14)(scrub_attribute)  # one value of an attribute is in many combinations


class Column(NamedTuple):
    values: pa.Array
    causes: pa.Array | None = None  # null where the value is good


class AmbiguousError(Exception):
    """A value has two readings. It is no bad row: the whole file needs an option."""

    index = 0  # of the row in its batch


@dataclass
class Convention:
    """How a file writes dates or decimals: given by the user, or shown by its values."""

    given: str | None
    evidence: Callable[[Batch], Iterable[set[str]]]  # the ways in which values of a batch can be read
    ahead: Iterator[Batch]  # the whole file, read a second time only as far as is needed
    _possible: set[str] | None = None
    _relied_on: set[str] = field(default_factory=set)

    def observe(self, batch: Batch) -> bool:
        """False if rows were read in a way that this batch rules out."""
        for readings in filter(None, self.evidence(batch)):
            self._possible = readings if self._possible is None else self._possible & readings
        return self._possible is None or self._relied_on <= self._possible

    def choose(self, readings: set[str], usual: str | None) -> str | None:
        """Which of several readings holds here. `usual` serves only where the file shows nothing either way."""
        if self.given:
            return self.given
        while (self._possible is None or len(self._possible) > 1) and (batch := next(self.ahead, None)):
            self.observe(batch)
        left = readings if self._possible is None else readings & self._possible
        if len(left) == 1:
            self._relied_on |= left
            return min(left)
        return usual if usual in left else None


def column_of(values: list[Any]) -> pa.Array:
    """JSON values as a column. Where their types differ, fractions stay numbers and the rest becomes text."""
    types = set(map(type, values)) - {type(None)}
    if len(types) <= 1 and types <= {str, int, float, bool}:
        with suppress(OverflowError, UnicodeError):
            return pa.array(values)
    cells = ({"number": float(v)} if type(v) in (float, Decimal) else {"text": _as_text(v)} for v in values)
    return pa.array(list(cells), _MIXED, mask=pa.array([value is None for value in values]))


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        text = value.decode("utf-8", "replace")
        return value.hex() if "\ufffd" in text and len(value) <= 64 else text  # a binary id or hash
    if isinstance(value, dict | list | bool):
        try:
            value = json.dumps(value, ensure_ascii=False, default=_plain) if value not in ({}, []) else ""
        except RecursionError:
            value = "[...]"
    return str(value).encode("utf-8", "replace").decode()


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def all_match(column: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern), min_count=0).as_py())


def within(column: pa.Array, least: float, most: float) -> bool:
    low, high = pc.min_max(column).as_py().values()
    return bool(low is None or least <= low <= high <= most)


def each_distinct(column: pa.Array, parse: Callable[[Any], Any], result: pa.DataType) -> Column:
    """Parse each distinct value once. `parse` is given text or a float, and raises ValueError with a cause."""
    try:
        encoded = pc.dictionary_encode(column)
        distinct, indices = encoded.dictionary.to_pylist(), encoded.indices
    except pa.ArrowNotImplementedError:
        distinct, indices = column.to_pylist(), pa.array(range(len(column)), pa.int32())
    values: list[Any] = [None] * len(distinct)
    causes: list[str | None] = [None] * len(distinct)
    for index, value in enumerate(distinct):
        if type(value) is dict and column.type == _MIXED:
            value = value["number"] if value["text"] is None else value["text"]
        if isinstance(value, Decimal):
            value = int(value) if value == int(value) else float(value)
        try:
            if isinstance(value, float):
                values[index] = None if math.isnan(value) else parse(value)
            elif value is not None:
                values[index] = parse(_as_text(value))
        except AmbiguousError as error:
            error.index = pc.index(indices, index).as_py()
            raise
        except ValueError as error:
            causes[index] = f"{shown(value)} {error}"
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


def option_name(option: str, text: str) -> str:
    """A name that an option gives to every row."""
    name = tidy(argument(text))
    if not name or len(name) > MAX_NAME or not name.isprintable():
        raise InputError(f"{option} must be 1 to {MAX_NAME:,} printable characters.")
    return name


def _is_tidy(column: pa.Array) -> bool:
    return is_text(column) and within(pc.binary_length(column), 0, MAX_NAME) and all_match(column, _TIDY)


def ids(column: pa.Array) -> Column:
    """Loop names and run ids, which are never cut or guessed at, since that could merge two."""
    exact_below = 2**24 if column.type == pa.float32() else 2**53

    def parse(value: str | float) -> str | None:
        if isinstance(value, float) and abs(value) < exact_below:  # a data frame's integers, once they had a gap
            return str(int(value) if value.is_integer() else value)
        if isinstance(value, float) or _ROUNDED_ID.fullmatch(text := tidy(value)):
            raise ValueError("has lost digits by being saved as a number. Save it as text.")
        if len(text) > MAX_NAME:
            raise ValueError(f"is longer than the limit of {MAX_NAME:,} characters.")
        if "\x00" in text or "\ufffd" in text:
            raise ValueError("holds a character that could not be read. Give the file's --encoding.")
        return text or None

    if pa.types.is_integer(column.type) or (_is_tidy(column) and not pc.any(pc.match_substring(column, "+")).as_py()):
        return Column(column.cast(pa.string()))
    return each_distinct(column, parse, pa.string())


def names(column: pa.Array) -> Column:
    def parse(value: str | float) -> str | None:
        text = tidy(str(value))
        if len(text) > MAX_NAME:  # the hash keeps two long tasks apart
            return f"{text[: MAX_NAME - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        return text or None

    return Column(column.cast(pa.string())) if _is_tidy(column) else each_distinct(column, parse, pa.string())


def hashes(column: pa.Array) -> Column:
    """Two rows that both say NULL do not have the same candidate."""
    values = names(column).values
    return Column(pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(NOTHING)), None, values))


def flags(column: pa.Array) -> Column:
    def parse(value: str | float) -> bool | None:
        word = typed(str(value)).casefold()
        if word == "p":  # a partial answer is no accepted one, but next to F the letter says "pass"
            if not any(typed(str(each)).casefold() in ("c", "i") for each in column.to_pylist()):
                raise ValueError("could be a pass, or Inspect's partial answer. Write pass, or partial.")
            return False
        if word not in NOTHING and word.removesuffix(".") not in _FLAGS:
            raise ValueError("is neither true nor false. Write true, yes, pass or 1, or false, no, fail or 0.")
        return _FLAGS.get(word.removesuffix("."))

    return Column(column) if pa.types.is_boolean(column.type) else each_distinct(column, parse, pa.bool_())


def attribute(column: pa.Array) -> Column:
    """The values of one attribute."""

    def parse(value: str | float) -> str | None:
        if isinstance(value, float) and value.is_integer():  # a data frame's integers, once they had a gap
            return str(int(value))
        return tidy(str(value)) or None

    return each_distinct(column, parse, pa.large_string())


def attributes(column: pa.Array) -> Column:
    """All of a row's attributes as a JSON object, as an export has them."""

    def parse(value: str | float) -> str | None:
        try:
            given = orjson.loads(str(value).strip() or "{}")
        except ValueError:
            given = None
        if not isinstance(given, dict):
            raise ValueError("is not a JSON object.")
        try:
            return encode(given, _scrub) or None
        except BadAttributeError as error:
            raise ValueError(f"cannot be stored: {error}.") from None

    return each_distinct(column, parse, pa.string())


def with_attributes(by_key: Mapping[str, pa.Array], whole: pa.Array) -> Column:
    """`whole` with these keys added. Each distinct combination is encoded once."""
    columns = [whole, *by_key.values()]
    codes = np.zeros(len(whole), np.int64)
    for each in map(pc.dictionary_encode, columns):
        codes = numbers_of(
            pc.dictionary_encode(codes * (len(each.dictionary) + 1) + numbers_of(each.indices, -1)).indices
        )
    first = np.unique(codes, return_index=True)[1]
    encoded: list[str | None] = [None] * len(first)
    causes: list[str | None] = [None] * len(first)
    for at, (text, *values) in enumerate(zip(*(each.take(first).to_pylist() for each in columns), strict=True)):
        added = {key: value for key, value in zip(by_key, values, strict=True) if value}
        try:
            encoded[at] = encode(orjson.loads(text or "{}") | added, _scrub)
        except BadAttributeError as error:
            causes[at] = f"{error}."
    return Column(
        pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array([text or "" for text in encoded], pa.string())),
        pa.array(causes, pa.string()).take(codes) if any(causes) else None,
    )


class Quantity(NamedTuple):
    what: str
    most: float
    units: dict[str, float]
    whole: bool = True


_SECONDS = {"ms": 0.001} | dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
_SECONDS |= dict.fromkeys(("min", "mins", "minute", "minutes"), 60) | dict.fromkeys(("h", "hr", "hour", "hours"), 3600)
_TOKENS = Quantity("a whole number of tokens", RANGES["input_tokens"].most, {"token": 1, "tokens": 1, "tok": 1})
QUANTITIES = {
    **dict.fromkeys(("attempt", "vloop_candidates"), Quantity("a whole number", RANGES["attempt"].most, {"#": 1})),
    **dict.fromkeys(("input_tokens", "output_tokens"), _TOKENS),
    "max_attempts": Quantity("a whole number", RANGES["max_attempts"].most, {}),
    "cost_usd": Quantity("a number of US dollars", RANGES["usd"].most, {"$": 1, "us$": 1, "usd": 1}, whole=False),
    "duration_s": Quantity("a number of seconds", RANGES["duration_s"].most, _SECONDS, whole=False),
}


def _written(decimal: str, thousands: str) -> str:
    """A number with this decimal mark, and one kind of separator throughout. Groups of two digits are Indian."""
    grouped = "|".join(f"(?:[{mark}][0-9]{{2,3}})*[{mark}][0-9]{{3}}" for mark in f"{thousands} '\u2019_")
    return f"^(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouped}))(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?$"


_WRITTEN = {"point": _written(".", ","), "comma": _written(",", ".")}
_SIGN_AND_UNIT = re.compile(
    r"([+-]?) ?((?:us)?\$|usd|#)? ?([+-]?)(?=[.,]*[0-9])([0-9.,](?:[0-9.,'\u2019_ ]*[0-9.,])?(?:e[+-]?[0-9]+)?) ?(\D*)"
)
_DURATION = TypeAdapter(timedelta)


def decimal_marks(batch: Batch) -> Iterator[set[str]]:
    """Evidence from numbers that only one decimal mark explains."""
    for column in filter(is_text, (batch.columns[name] for name in QUANTITIES.keys() & batch.columns.keys())):
        digits = pc.replace_substring_regex(pc.utf8_lower(pc.unique(column)), r"^[^0-9.,]+|[^0-9]+$", "")
        digits = pc.replace_substring_regex(digits, "[\xa0\u202f]", " ")
        point, comma = (pc.match_substring_regex(digits, pattern) for pattern in _WRITTEN.values())
        for mark, only in (("point", pc.and_not(point, comma)), ("comma", pc.and_not(comma, point))):
            if pc.any(only).as_py():
                yield {mark}


def numbers(column: pa.Array, quantity: Quantity, decimal: Convention, separator: str) -> Column:
    result = pa.int64() if quantity.whole else pa.float64()
    if pa.types.is_duration(column.type) and quantity.units is _SECONDS:
        column = pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(result, safe=False), 1e6)
    plain = pa.types.is_integer(column.type) or pa.types.is_float64(column.type)
    if is_text(column):
        column = pc.if_else(pc.equal(column, ""), None, column)
        plain = all_match(column, r"^[0-9]+(\.[0-9]+)?([eE]-?[0-9]+)?$") and decimal.given != "comma"
        if plain and pc.any(pc.match_substring_regex(column, r"^[1-9][0-9]{0,2}\.[0-9]{3}$")).as_py():
            plain = decimal.choose(set(_WRITTEN), None if separator == ";" else "point") == "point"
    if plain:  # as a program writes numbers, so Arrow can read the whole column at once
        with suppress(pa.ArrowInvalid):
            whole = column.cast(result)
            if within(whole := pc.if_else(pc.is_nan(whole), None, whole), 0, quantity.most):
                return Column(whole)

    def parse(value: str | float) -> float | None:
        if isinstance(value, str) and (value := typed(value).casefold()) in NOTHING:
            return None
        number = value if isinstance(value, float) else _read_number(value, quantity, decimal, separator)
        if not 0 <= number <= quantity.most:
            raise ValueError("is negative." if number < 0 else f"is above the limit of {quantity.most:,}.")
        if quantity.whole and number != int(number):
            raise ValueError(f"is not {quantity.what}.")
        return int(number) if quantity.whole else number

    return each_distinct(column, parse, result)


def _read_number(text: str, quantity: Quantity, decimal: Convention, separator: str) -> float:
    """A locale's parser gives one reading, so both are tried here, to notice where they differ."""
    if quantity.units is _SECONDS and text.count(":") == 2:
        with suppress(ValueError):
            return _DURATION.validate_python(text).total_seconds()
    parts = _SIGN_AND_UNIT.fullmatch(text) if len(text) <= LONGEST_VALUE else None
    if not parts or (parts[2] and parts[5]) or (unit := parts[2] or parts[5]) not in ("", *quantity.units):
        raise ValueError(f"is not {quantity.what}.")
    digits = parts[4]
    readings = {
        mark: float(re.sub(r"[ '\u2019_" + ("," if mark == "point" else ".") + "]", "", digits).replace(",", "."))
        for mark, pattern in _WRITTEN.items()
        if re.match(pattern, digits) and decimal.given in (None, mark)
    }
    if not readings:
        raise ValueError(f"is not {quantity.what}" + (f" with a decimal {decimal.given}." if decimal.given else "."))
    # Programs write 1.234 for a fraction and people write 1,234 for a count, but not where `;` separates.
    usual = "point" if separator != ";" and ("," in digits) == quantity.whole else None
    if not (mark := decimal.choose(set(readings), usual) if len(set(readings.values())) > 1 else min(readings)):
        raise AmbiguousError(
            f"{shown(text)} is {readings['point']:g} with a decimal point and {readings['comma']:g} with a "
            "decimal comma, and the rest of the file does not settle which. Add --decimal point or --decimal comma."
        )
    return readings[mark] * quantity.units.get(unit, 1) * (-1 if "-" in parts[1] + parts[3] else 1)
