"""Reads counts, money and durations, with either decimal mark, thousands separators and units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.validation import MAX_COUNT
from vloop_otel.monitor.transfer.importing.conventions import AmbiguousError, Convention
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.values import NOTHING, Column, each_distinct, everywhere, is_text, typed

MAX_ATTEMPT = 100_000


def _written(decimal: str, thousands: str) -> str:
    """A number with this decimal mark, and one kind of separator throughout. Groups of two digits are Indian."""
    grouped = "|".join(f"(?:[{mark}][0-9]{{2,3}})*[{mark}][0-9]{{3}}" for mark in f"{thousands} '\u2019_")
    return f"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouped}))(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?"


_WRITTEN = {"point": _written(".", ","), "comma": _written(",", ".")}
_PATTERNS = {mark: re.compile(pattern) for mark, pattern in _WRITTEN.items()}
_PARTS = re.compile(
    r"([+-]?) ?((?:us)?\$|usd|#)? ?([+-]?)([0-9.,](?:[0-9.,'\u2019_ ]*[0-9.,])?(?:e[+-]?[0-9]+)?) ?(\D*)"
)
_TWO_WAYS = r"^[1-9][0-9]{0,2}\.[0-9]{3}$"
_CLOCK = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_LONGEST = 100


@dataclass(frozen=True)
class Quantity:
    what: str
    most: float
    whole: bool = False
    units: Mapping[str, float] = field(default_factory=dict)


_TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    "ms": 0.001,
}
_TOKENS = Quantity("a whole number of tokens", 10**12, True, {"token": 1, "tokens": 1, "tok": 1})
_ATTEMPT = Quantity("a whole number", MAX_ATTEMPT, True, {"#": 1})
QUANTITIES = {
    "attempt": _ATTEMPT,
    "max_attempts": Quantity("a whole number", MAX_COUNT, True),
    "vloop_candidates": _ATTEMPT,
    "input_tokens": _TOKENS,
    "output_tokens": _TOKENS,
    "cost_usd": Quantity("a number of US dollars", 10**9, units={"$": 1, "us$": 1, "usd": 1}),
    "duration_s": Quantity("a number of seconds", 10**9, units=_TIME_UNITS),
}


def observe_decimals(column: pa.Array, convention: Convention) -> None:
    """Look for numbers that only one decimal mark explains."""
    if is_text(column):
        digits = pc.replace_substring_regex(pc.utf8_lower(pc.unique(column)), r"^[^0-9.,]+|[^0-9]+$", "")
        digits = pc.replace_substring_regex(digits, "[\xa0\u202f]", " ")
        point, comma = (pc.match_substring_regex(digits, f"^{pattern}$") for pattern in _WRITTEN.values())
        for mark, only in (("point", pc.and_not(point, comma)), ("comma", pc.and_not(comma, point))):
            if pc.any(only).as_py():
                convention.observe({mark})


def numbers(column: pa.Array, quantity: Quantity, convention: Convention, separator: str) -> Column:
    result = pa.int64() if quantity.whole else pa.float64()
    if pa.types.is_duration(column.type) and quantity.units is _TIME_UNITS:
        column = pc.divide(column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(result, safe=False), 1e6)
    if (plain := _plain(column, result, convention, separator)) is not None:
        low, high = pc.min_max(plain).as_py().values()
        if low is None or 0 <= low <= high <= quantity.most:
            return Column(plain)

    def parse(value: str | float) -> float | None:
        number = value if isinstance(value, float) else _read(value, quantity, convention, separator)
        if number is None:
            return None
        if number < 0:
            raise ValueError("is negative.")
        if number > quantity.most:
            raise ValueError(f"is above the limit of {quantity.most:,}.")
        if quantity.whole and number != int(number):
            raise ValueError(f"is not {quantity.what}.")
        return int(number) if quantity.whole else number

    return each_distinct(column, parse, result)


def _plain(column: pa.Array, result: pa.DataType, convention: Convention, separator: str) -> pa.Array | None:
    """The whole column at once, if it is written as a program would write it."""
    if is_text(column):
        column = pc.if_else(pc.equal(column, ""), None, column)
        fraction = r"(\.[0-9]+)?([eE]-?[0-9]+)?" * (result == pa.float64() and convention.given != "comma")
        if not everywhere(pc.match_substring_regex(column, f"^[0-9]+{fraction}$")):
            return None
        two_ways = pc.any(pc.match_substring_regex(column, _TWO_WAYS)).as_py()
        if two_ways and convention.choose(set(_WRITTEN), None if separator == ";" else "point") != "point":
            return None
    elif pa.types.is_float64(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    elif not pa.types.is_integer(column.type):
        return None
    try:
        return column.cast(result)
    except pa.ArrowInvalid:
        return None


def _read(value: str, quantity: Quantity, convention: Convention, separator: str) -> float | None:
    text = typed(value).casefold()
    if text in NOTHING:
        return None
    wrong = ValueError(f"is not {quantity.what}.")
    if len(text) > _LONGEST:
        raise wrong
    if quantity.units is _TIME_UNITS and (clock := _CLOCK.fullmatch(text)):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    parts = _PARTS.fullmatch(text)
    if not parts or not any(map(str.isdigit, parts[4])) or (parts[2] and parts[5]):
        raise wrong
    digits, unit = parts[4], parts[2] or parts[5]
    if unit and unit not in quantity.units:
        raise wrong
    readings = {
        mark: float(re.sub(r"[ '\u2019_" + ("," if mark == "point" else ".") + "]", "", digits).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(digits) and convention.given in (None, mark)
    }
    if not readings:
        raise ValueError(f"is not written with a decimal {convention.given}.") if convention.given else wrong
    mark = next(iter(readings))
    if len(set(readings.values())) > 1:
        # Programs write 1.234 for a fraction and people write 1,234 for a count, but not where `;` separates.
        usual = "point" if separator != ";" and ("," in digits) == quantity.whole else None
        mark = convention.choose(set(readings), usual) or ""
        if not mark:
            raise AmbiguousError(
                f"{shown(value)} is {readings['point']:g} with a decimal point and {readings['comma']:g} with a "
                "decimal comma, and the rest of the file does not settle which. Add --decimal point or --decimal comma."
            )
    return readings[mark] * quantity.units.get(unit, 1) * (-1 if "-" in parts[1] + parts[3] else 1)
