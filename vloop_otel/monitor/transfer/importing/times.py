"""Reads dates and times, as nanoseconds since the epoch. Arrow and dateutil parse; this refuses their guesses."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from vloop_otel.model.events import MAX_TIME
from vloop_otel.model.units import DAY
from vloop_otel.monitor.transfer.importing import values
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.source import Batch
from vloop_otel.monitor.transfer.importing.values import AmbiguousError, Column, Convention

SECOND = 10**9
# From 1973 on, the size of an epoch time shows its unit. Earlier ones are placeholders or offsets into a job.
MIN_TIME = 10**8 * SECOND
# A number is an epoch time, whatever date its digits spell, from 2001 to 2033 or a year from now.
RECENT = range(10**9 * SECOND, max(2 * 10**9, int(time.time()) + 365 * DAY) * SECOND)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_DAYS = range(36526, 73051)  # 2000 to 2099
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE]\+?\d\d?)?")
_COMPACT = re.compile(r"20\d{6}(?:\d{4}|\d{6}(?:\d{3}|\d{6})?)?")  # lengths that no recent epoch time has
_Y, _M, _D = r"(?:20)?\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_SPELLS_A_TIME = re.compile(rf"(?:{_Y}{_M}{_D}|{_D}{_M}{_Y}|{_M}{_D}{_Y})(?:[01]\d|2[0-3])(?:[0-5]\d(?:[0-5]\d+)?)?")
_NUMERIC_DATE = r"(?P<first>\d{1,2})(?P<mark>[/.-]) ?(?P<second>\d{1,2})[/.-] ?(?P<third>\d{4}|\d\d)"
_DATE_FIRST = re.compile(rf"(?:[^\W\d]+\.?,? )?{_NUMERIC_DATE}(?P<rest>(?:[ ,T_].*)?)")
# Only abbreviations that mean one thing; CST, IST and BST do not.
_ZONES = {"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9}
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\s*(?:\(.*\)|\[.*\])$", ""),  # JavaScript and Java add the zone's name
        (r"\b(?:GMT|UTC) ?(?=[+-]\d)", ""),  # dateutil would reverse this sign, as POSIX does
        (r"(?<=[+-]\d{4}) [A-Z]{3,4}$", ""),  # Go
        (r"(?<=/\d{4}):", " "),  # web server logs
        (r"^(\d{4}) ?[\u5e74\ub144.] ?(\d+) ?[\u6708\uc6d4.] ?(\d+)[\u65e5\uc77c.]?", r"\1-\2-\3 "),
        (r"^(20\d{6})(?=\d{4})", r"\1T"),  # compact
        (r"(?<=T\d{6})(?=\d)", "."),
        (r"(?<=\d)_(?=\d)", " "),
        (r"^(\d{4}-\d\d-\d\d)-(?=\d\d-)", r"\1 "),  # times in file names
        (r"(?<=[ T])(\d\d?)([.-])(\d\d)\2(\d\d)\b", r"\1:\3:\4"),
        (r"(?<=[ T])(\d\d?)[.-](\d\d)\b(?![:.-])", r"\1:\2"),  # neither a fraction of an hour nor an offset
    )
]
_FIX = "Write it as 2026-03-04T09:30:00Z."
_NO_TIME = f"is not a date and time. {_FIX}"


def _readings(first: str, mark: str, second: str, third: str, given: str | None = None) -> dict[str, date]:
    """The dates that three numbers can stand for, by order. A short year leads only before a dash, or if given."""
    orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    if len(third) == len(first) == 2 and (mark == "-" or given):
        orders["ymd"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError):
            if given in (None, order):
                readings[order] = date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
    return readings


def date_orders(batch: Batch) -> Iterator[set[str]]:
    if "ts" in batch.columns and values.is_text(batch.columns["ts"]):
        found = pc.extract_regex(batch.columns["ts"], rf"^\D*{_NUMERIC_DATE}(?:\D|$)").drop_null()
        for parts in set(zip(*(part.to_pylist() for part in found.flatten()), strict=True)):
            yield set(_readings(*parts))


@dataclass
class Times:
    """The times of one file."""

    order: Convention
    zone: tzinfo | None
    note: Callable[[str], None]

    def read(self, column: pa.Array) -> Column:
        with suppress(pa.ArrowInvalid):
            if (plain := self._plain(column)) is not None and values.within(plain, RECENT.start, RECENT.stop - 1):
                return Column(plain)
        column = column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column
        return values.each_distinct(column, self._parse, pa.int64())

    def _plain(self, column: pa.Array) -> pa.Array | None:
        """The whole column at once, if it is in ISO 8601 or one epoch unit throughout."""
        if values.is_text(column):
            column = pc.if_else(pc.equal(column, ""), None, column)
            iso = pa.timestamp("ns", "UTC" if values.all_match(column, r":.*(Z|[+-][\d:]+)$") else None)
            column = column.cast(pa.int64() if values.all_match(column, r"^\d+$") else iso)
        if pa.types.is_timestamp(column.type):
            if column.type.tz is None and column.null_count < len(column):
                column = pc.assume_timezone(column, str(self._local_zone()).removeprefix("UTC") or "UTC")
            return column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
        if pa.types.is_integer(column.type) and (scale := _scale(pc.min(column).as_py() or 0)):
            return pc.multiply_checked(column.cast(pa.int64()), scale)
        if pa.types.is_float64(column.type) and (scale := _scale(pc.min(column).as_py() or 0)):
            return pc.multiply_checked(pc.round(pc.multiply(column, scale / 1000)).cast(pa.int64()), 1000)
        return None

    def _parse(self, value: str | float) -> int | None:
        text = values.typed(str(value))
        if text.casefold() in values.NOTHING:
            return None
        if len(text) > values.LONGEST_VALUE or not re.search(r"\d", text):
            raise ValueError(_NO_TIME)
        if re.fullmatch(r"\d{1,3}([,. ])\d{3}(?:\1\d{3}){2,}", text):
            text = re.sub(r"\D", "", text)
        nanoseconds = self._from_number(text) if _NUMBER.fullmatch(text) else self._instant(self._from_text(text))
        if not MIN_TIME <= nanoseconds < MAX_TIME:
            raise ValueError("is not between 1973 and 2099. Leave it empty if the time is unknown.")
        return nanoseconds

    def _from_number(self, text: str) -> int:
        if re.fullmatch(r"\d[.,]\d{1,5}E\+\d+", text):
            raise ValueError("was rounded by a spreadsheet. Export the column as text.")
        number = Decimal(text.replace(",", "."))
        digits = str(int(number))
        if _COMPACT.fullmatch(digits) and (number == int(number) or len(digits) == len("20260304093000")):
            return self._instant(self._from_text(digits)) + int(number % 1 * 10**6) * 1000
        if int(number) in _SPREADSHEET_DAYS:
            self.note("numbers in ts were read as a spreadsheet's days since 1900.")
            return self._instant(_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400)))
        if not (scale := _scale(float(number))):
            raise ValueError(f"is not an epoch time in seconds, milliseconds, microseconds or nanoseconds. {_FIX}")
        nanoseconds = int(number) if scale == 1 else round(number * scale / 1000) * 1000
        # A date that was saved as a number has lost its first zero.
        if nanoseconds not in RECENT and any(map(_SPELLS_A_TIME.fullmatch, (digits, f"0{digits}"))):
            year = time.gmtime(nanoseconds // SECOND).tm_year
            raise ValueError(f"could be a compact date and time, or an epoch time in {year}. {_FIX}")
        return nanoseconds

    def _from_text(self, text: str) -> datetime:
        if _ISO.match(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        if numeric := _DATE_FIRST.fullmatch(text):
            text = f"{self._date(text, numeric)} {numeric['rest'].lstrip(' ,T_')}"
        elif time_first := re.fullmatch(rf"(.*:.*?),? ({_NUMERIC_DATE})", text):
            return self._from_text(f"{time_first[2]} {time_first[1]}")
        for pattern, replacement in _RESPELLINGS:
            text = pattern.sub(replacement, text)
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        # dateutil would guess at the order in 260304.
        if not re.match(r"\d{4}|.*[A-Za-z]{3}", text) or re.match(r"\d{6}(?!\d)", text):
            raise ValueError(_NO_TIME)
        try:
            # It fills what is missing from its default, which shows when the default changes.
            one, other = (
                parser.parse(text, default=datetime.fromisoformat(default), tzinfos=self._named_zone)
                for default in ("2000-01-01", "2004-03-02")
            )
            one.utcoffset()
        except (ValueError, ArithmeticError):
            raise ValueError(_NO_TIME) from None
        if one != other:
            raise ValueError("lacks its year, month or day.")
        return one

    def _date(self, text: str, numeric: re.Match[str]) -> date:
        readings = _readings(numeric["first"], numeric["mark"], numeric["second"], numeric["third"], self.order.given)
        if not readings:
            raise ValueError(f"is no date in {self.order.given} order." if self.order.given else _NO_TIME)
        if len(set(readings.values())) == 1:
            return readings[min(readings)]
        if order := self.order.choose(set(readings), "dmy" if numeric["mark"] == "." else None):
            return readings[order]
        choices = " or ".join(f"--date-order {order} for {day.day} {day:%B %Y}" for order, day in readings.items())
        raise AmbiguousError(
            f"{shown(text)} is ambiguous: the rest of the file does not settle the order of day and month. "
            f"Add {choices}."
        )

    def _named_zone(self, name: str | None, offset: int | None) -> tzinfo | None:
        if offset is None and name in _ZONES:
            offset = _ZONES[name] * 3600
        if offset is None and name and not self.zone:
            raise AmbiguousError(f"the time zone {name} is unknown or has several meanings. Add --timezone AREA/CITY.")
        return None if offset is None else timezone(timedelta(seconds=offset))

    def _instant(self, moment: datetime) -> int:
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._local_zone())
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                self.note("times in the hour when the clocks change were read with the offset before the change.")
        return (moment - _EPOCH) // timedelta(microseconds=1) * 1000

    def _local_zone(self) -> tzinfo:
        if not self.zone:
            self.note("times without an offset were read as UTC. If they are local, give --timezone.")
        return self.zone or UTC


def _scale(number: float) -> int | None:
    """Nanoseconds in the unit of this epoch time."""
    return next((scale for scale in (SECOND, 10**6, 1000, 1) if MIN_TIME <= number * scale < MAX_TIME), None)
