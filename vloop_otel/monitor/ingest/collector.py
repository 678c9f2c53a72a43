"""SQL that fills `events` from the logs table of the Collector's ClickHouse exporter.

It applies the receiver's checks with casts that cannot throw, since a view that throws fails the Collector's insert.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, get_args

from vloop_otel.model import validation
from vloop_otel.model.errors import InputError
from vloop_otel.model.events import ATTRIBUTE_PREFIX, EVENT_VERSION, NULLABLE, Event
from vloop_otel.monitor.store import Store

_NAME: Final = re.compile(r"[\w-]+", re.ASCII)
_RECORD_COLUMNS: Final = {
    "service": "toString(ServiceName)",
    "trace_id": "TraceId",
    "span_id": "SpanId",
    "ts": "toString(toUnixTimestamp64Nano(Timestamp))",
}


@dataclass(frozen=True)
class Feed:
    source: str  # the Collector's table, as DATABASE.TABLE
    database: str  # the store's
    cluster: str | None = None
    json_attributes: bool = False  # the exporter's `json: true`

    def __post_init__(self) -> None:
        names = self.source.split(".")
        if len(names) != 2 or not all(map(_NAME.fullmatch, names)):
            raise InputError(f"{self.source!r} is not a table's name. Give DATABASE.TABLE, such as otel.otel_logs.")
        if not all(map(_NAME.fullmatch, (self.database, self.cluster or "none"))):
            raise InputError("The store's database and cluster may hold only letters, digits, _ and -.")

    def create(self) -> str:
        target = f"`{self.database}`.events"
        return f"CREATE MATERIALIZED VIEW IF NOT EXISTS {self._view} TO {target} AS\n{self._select()}"

    def update(self) -> str:
        """Replaces an earlier release's query with no moment in which records would pass unseen."""
        return f"ALTER TABLE {self._view} MODIFY QUERY\n{self._select()}"

    def drop(self) -> str:
        return f"DROP VIEW IF EXISTS {self._view}"

    def backfill(self, start: int = 0, end: int = 2**32 - 1) -> str:
        """Copies the records of these epoch seconds, the end left out."""
        columns = ", ".join(f"`{name}`" for name in Event.__annotations__)
        span = f"Timestamp >= toDateTime({start}) AND Timestamp < toDateTime({end})"
        return f"INSERT INTO `{self.database}`.events ({columns})\n{self._select()}\n    AND {span}"

    def census(self) -> str:
        """For each day in the source: our records, those that pass, and those of a later release."""
        return (
            f"SELECT intDiv(toUnixTimestamp(Timestamp), 86400) * 86400 AS day, count() AS records, "
            f"countIf({' AND '.join(self._conditions())}) AS good, "
            f"countIf(toUInt64OrZero({self._text('v')}) > {EVENT_VERSION}) AS newer FROM {self._table} "
            f"WHERE {self._text('kind')} != '' AND Timestamp >= toDateTime({{since:UInt32}}) GROUP BY day ORDER BY day"
        )

    @property
    def _table(self) -> str:
        return ".".join(f"`{name}`" for name in self.source.split("."))

    @property
    def _view(self) -> str:
        name = f"`{self.database}`.`events_from_{self.source.replace('.', '_')}`"
        return f"{name} ON CLUSTER `{self.cluster}`" if self.cluster else name

    def _text(self, name: str) -> str:
        key = ATTRIBUTE_PREFIX + name
        text = f"ifNull(toString(LogAttributes.`{key}`), '')" if self.json_attributes else f"LogAttributes['{key}']"
        return f"if({text} = '', {_RECORD_COLUMNS[name]}, {text})" if name in _RECORD_COLUMNS else text

    def _select(self) -> str:
        columns = ",\n    ".join(f"{self._column(name)} AS `{name}`" for name in Event.__annotations__)
        return f"SELECT\n    {columns}\nFROM {self._table}\nWHERE " + "\n    AND ".join(self._conditions())

    def _column(self, name: str) -> str:
        text, kind = self._text(name), Event.__annotations__[name]
        if name in validation.TIME_FIELDS:
            given = text if name == "ts" else f"if(toInt64OrZero({text}) = 0, {self._text('ts')}, {text})"
            return f"fromUnixTimestamp64Nano(toInt64OrZero({given}), 'UTC')"
        if kind is int:
            return f"toUInt64Or{'Null' if name in NULLABLE else 'Zero'}({text})"
        if kind is float:
            return f"if(isFinite(toFloat64OrZero({text})), toFloat64OrNull({text}), NULL)"
        if kind is bool:
            return f"{text} = 'true'"
        return f"leftUTF8({text}, {validation.MAX_TEXT if name in validation.LONG_FIELDS else validation.MAX_NAME})"

    def _conditions(self) -> list[str]:
        conditions = [f"toUInt64OrZero({self._text('v')}) BETWEEN 1 AND {EVENT_VERSION}"]
        kinds_by_need: dict[str, list[str]] = {}
        for kind, names in validation.REQUIRED.items():
            for name in names:
                kinds_by_need.setdefault(name, []).append(kind)
        for name, kind in Event.__annotations__.items():
            text = self._text(name)
            if check := _check(name, kind, text):
                conditions.append(check)
            if kinds := kinds_by_need.get(name):
                given = f"toUInt64OrZero({text}) > 0" if kind is int else f"{text} != ''"
                everywhere = len(kinds) == len(validation.REQUIRED)
                conditions.append(given if everywhere else f"({given} OR {self._text('kind')} NOT IN {_set(kinds)})")
        return conditions


def _set(words: list[str]) -> str:
    return "(" + ", ".join(f"'{word}'" for word in words) + ")"


def _check(name: str, kind: object, text: str) -> str | None:
    if choices := get_args(kind) or (("true", "false") if kind is bool else ()):
        return f"{text} IN {_set(['', *choices])}"
    if kind is int:
        most = validation.MAX_TIME if name in validation.TIME_FIELDS else validation.MAX_COUNT
        return f"match({text}, '^[0-9]*$') AND length({text}) < 20 AND toUInt64OrZero({text}) <= {most}"
    if kind is float:
        return f"({text} = '' OR toFloat64OrNull({text}) IS NOT NULL)"
    return f"lengthUTF8({text}) <= {validation.MAX_NAME}" if name in validation.ID_FIELDS else None


def feed_for(store: Store, source: str) -> Feed:
    """The feed from `source`, fitted to the table as it is on this server."""
    feed = Feed(source, store.value("SELECT currentDatabase()"), store.cluster)
    database, table = source.split(".")
    attributes = store.value(
        "SELECT type FROM system.columns "
        "WHERE database = {database:String} AND table = {table:String} AND name = 'LogAttributes'",
        database=database,
        table=table,
    )
    if attributes is None:
        found = store.rows(
            "SELECT concat(database, '.', table) AS source FROM system.columns WHERE name = 'LogAttributes' LIMIT 5"
        )
        advice = (
            f"Name one of these with --table: {', '.join(row['source'] for row in found)}."
            if found
            else "Start the Collector once, so that it creates its table, and point VLOOP_CLICKHOUSE_URL at its server."
        )
        raise InputError(f"The store at {store.description} has no Collector logs table {source}. {advice}")
    return Feed(source, feed.database, feed.cluster, json_attributes=attributes.startswith("JSON"))


def install(store: Store, feed: Feed) -> None:
    store.execute(feed.create())
    store.execute(feed.update())


@dataclass(frozen=True)
class Backfilled:
    events: int
    malformed: int
    newer: int


def backfill(
    store: Store, feed: Feed, since: float = 0, progress: Callable[[int, int], None] = lambda done, total: None
) -> Backfilled:
    """Copy what the table already holds, a day at a time. Copying a record twice is harmless."""
    start = max(int(since), 0)
    days = store.rows(feed.census(), since=start)
    for done, day in enumerate(days):
        progress(done, len(days))
        if day["good"]:
            store.execute(feed.backfill(max(day["day"], start), day["day"] + 86400))
    records, good, newer = (sum(day[count] for day in days) for count in ("records", "good", "newer"))
    return Backfilled(events=good, malformed=records - good - newer, newer=newer)
