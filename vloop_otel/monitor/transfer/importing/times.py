"""Reads dates and times in their many spellings, as nanoseconds since the epoch."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from vloop_otel.model.validation import MAX_TIME
from vloop_otel.monitor.transfer.importing.conventions import AmbiguousError, Convention
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.values import NOTHING, Column, each_distinct, everywhere, is_text, typed

SECOND = 10**9
# From 1973 on, the size of an epoch time tells its unit. Earlier ones are placeholders or offsets into a job.
MIN_TIME = 10**8 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_DAYS = range(36526, 73051)  # 2000 to 2099
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_NUMERIC_DATE = r"(?P<first>\d{1,2})(?P<mark>[/.-]) ?(?P<second>\d{1,2})[/.-] ?(?P<third>\d{4}|\d\d)"
_DATE_FIRST = re.compile(rf"(?:[^\W\d]+\.?,? )?{_NUMERIC_DATE}(?P<rest>(?:[ ,T_].*)?)")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE]\+?\d\d?)?")
# Only abbreviations that mean one thing; CST, IST and BST do not.
_ZONES = {"UTC": 0, "GMT": 0, "UT": 0, "Z": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9}
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\s*(?:\(.*\)|\[.*\])$", ""),  # JavaScript and Java add the zone's name
        (r"\b(?:GMT|UTC) ?(?=[+-]\d)", ""),  # dateutil would turn this sign round, as POSIX does
        (r"(?<=[+-]\d{4}) [A-Z]{3,4}$", ""),  # Go
        (r"(?<=/\d{4}):", " "),  # web server logs
        (r"^(\d{4}) ?[\u5e74\ub144.] ?(\d+) ?[\u6708\uc6d4.] ?(\d+)[\u65e5\uc77c.]?", r"\1-\2-\3 "),
        (r"(?<=[ T_])(\d\d)([.-])(\d\d)\2(\d\d)\b", r"\1:\3:\4"),  # times in file names
        (r"(?<=\d)_(?=\d)", " "),
    )
]
_NO_TIME = "is not a date and time. Write it as 2026-03-04T09:30:00Z, or in epoch seconds."
_LONGEST = 100


def _readings(first: str, second: str, third: str) -> dict[str, date]:
    """The dates that three numbers can stand for, by their order."""
    orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    if len(third) == len(first) == 2:
        orders["ymd"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError):
            readings[order] = date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
    return readings


def _likely(readings: dict[str, date], mark: str) -> set[str]:
    """A two-digit year comes first only before a dash, unless the user says so."""
    return {order for order in readings if order != "ymd" or mark == "-"}


def observe_dates(column: pa.Array, convention: Convention) -> None:
    if is_text(column):
        found = pc.extract_regex(column, rf"^\D*{_NUMERIC_DATE}(?:\D|$)").drop_null()
        for first, mark, second, third in set(zip(*(part.to_pylist() for part in found.flatten()), strict=True)):
            convention.observe(_likely(_readings(first, second, third), mark))


@dataclass
class Times:
    """The times of one file."""

    order: Convention
    zone: tzinfo | None
    note: Callable[[str], None]

    def read(self, column: pa.Array) -> Column:
        with suppress(pa.ArrowInvalid):
            if (plain := self._plain(column)) is not None:
                low, high = pc.min_max(plain).as_py().values()
                if low is None or MIN_TIME <= low <= high < MAX_TIME:
                    return Column(plain)
        if pa.types.is_timestamp(column.type):
            column = column.cast(pa.string())
        return each_distinct(column, self._parse, pa.int64())

    def _plain(self, column: pa.Array) -> pa.Array | None:
        """The whole column at once, if it is in ISO 8601 or one epoch unit throughout."""
        if is_text(column):
            column = pc.if_else(pc.equal(column, ""), None, column)
            if everywhere(pc.match_substring_regex(column, r"^\d+$")):
                column = column.cast(pa.int64())
            else:
                has_offset = everywhere(pc.match_substring_regex(column, r":.*(Z|[+-][\d:]+)$"))
                column = column.cast(pa.timestamp("ns", "UTC" if has_offset else None))
        if pa.types.is_timestamp(column.type):
            if column.type.tz is None and column.null_count < len(column):
                if self.zone:
                    column = pc.assume_timezone(column, str(self.zone).removeprefix("UTC") or "UTC")
                else:
                    self._assumed_utc()
            return column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
        if pa.types.is_integer(column.type) and (scale := _scale(pc.min(column).as_py() or 0)):
            return pc.multiply_checked(column.cast(pa.int64()), scale)
        if pa.types.is_float64(column.type) and (scale := _scale(pc.min(column).as_py() or 0)):
            micros = pc.round(pc.multiply(column, scale / 1000)).cast(pa.int64())
            return pc.multiply_checked(micros, 1000)
        return None

    def _parse(self, value: str | float) -> int | None:
        text = typed(str(value))
        if text.casefold() in NOTHING:
            return None
        if len(text) > _LONGEST or not re.search(r"\d", text):
            raise ValueError(_NO_TIME)
        if re.fullmatch(r"\d{1,3}([,. ])\d{3}(?:\1\d{3}){2,}", text):
            text = re.sub(r"\D", "", text)
        if _NUMBER.fullmatch(text) and not re.fullmatch(r"20\d{6}(\d{6})?", text):
            nanoseconds = self._from_number(text)
        else:
            nanoseconds = self._instant(self._from_text(text))
        if not MIN_TIME <= nanoseconds < MAX_TIME:
            raise ValueError("is not between 1973 and 2099. Leave it empty if the time is unknown.")
        return nanoseconds

    def _from_number(self, text: str) -> int:
        number = Decimal(text.replace(",", "."))
        if int(number) in _SPREADSHEET_DAYS:
            self.note("numbers in ts were read as a spreadsheet's days since 1900.")
            return self._instant(_SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86400)))
        if re.fullmatch(r"\d[.,]\d{1,5}E\+\d+", text):
            raise ValueError("was rounded by a spreadsheet. Export the column as text.")
        if not (scale := _scale(float(number))):
            raise ValueError("is not an epoch time in seconds, milliseconds, microseconds or nanoseconds.")
        return int(number) if scale == 1 else round(number * scale / 1000) * 1000

    def _from_text(self, text: str) -> datetime:
        with suppress(ValueError):
            if not text.isdigit():
                return datetime.fromisoformat(text)
        if numeric := _DATE_FIRST.fullmatch(text):
            text = f"{self._date(text, numeric)} {numeric['rest'].lstrip(' ,T_')}"
        elif re.search(rf"(?<![\d:/.-]){_NUMERIC_DATE}$", text) and ":" in text:
            time, _, day = text.rpartition(" ")
            if time and ":" not in day:
                return self._from_text(f"{day} {time.rstrip(',')}")
        for pattern, replacement in _RESPELLINGS:
            text = pattern.sub(replacement, text)
        if not re.match(r"\d{4}|.*[A-Za-z]{3}", text):
            raise ValueError(_NO_TIME)
        try:
            # dateutil fills what is missing from its default, which shows when the default changes.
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
        readings = _readings(*numeric.group("first", "second", "third"))
        orders = {self.order.given} & readings.keys() if self.order.given else _likely(readings, numeric["mark"])
        if not orders:
            raise ValueError(f"is no date in {self.order.given} order." if self.order.given else _NO_TIME)
        if len({readings[order] for order in orders}) == 1:
            return readings[min(orders)]
        if order := self.order.choose(orders, "dmy" if numeric["mark"] == "." else None):
            return readings[order]
        choices = " or ".join(f"--date-order {o} for {readings[o].day} {readings[o]:%B %Y}" for o in sorted(orders))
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
            moment = moment.replace(tzinfo=self.zone or UTC)
            if not self.zone:
                self._assumed_utc()
            elif moment.utcoffset() != moment.replace(fold=1).utcoffset():
                self.note("times in the hour when the clocks change were read with the offset before the change.")
        return (moment - _EPOCH) // timedelta(microseconds=1) * 1000

    def _assumed_utc(self) -> None:
        self.note("times without an offset were read as UTC. If they are local, give --timezone.")


def _scale(number: float) -> int | None:
    """Nanoseconds in the unit of this epoch time."""
    return next((scale for scale in (SECOND, 10**6, 1000, 1) if MIN_TIME <= number * scale < MAX_TIME), None)
