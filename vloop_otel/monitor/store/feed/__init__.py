"""SQL that fills `events` from the logs table of the Collector's ClickHouse exporter.

It applies admission's checks with casts that cannot throw, since a view that throws fails the Collector's insert.
A second view puts the records that need more than that in `inbox`.
"""

import re
from dataclasses import dataclass, replace
from importlib.resources import files
from string import Template
from typing import Final

from vloop_otel.model import attributes, validation
from vloop_otel.model.errors import InputError
from vloop_otel.model.events import ATTRIBUTE_PREFIX, EVENT_VERSION, FIELD_TYPES, MEASURES, RANGES
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.feed import fields
from vloop_otel.monitor.store.write import FORGET_AFTER_S, MAX_LOOPS
from vloop_otel.otlp.decode import RESOURCE_KEYS

_NAME: Final = re.compile(r"[\w-]+", re.ASCII)
FED: Final = ("inbox", "events")  # in the order of installing, so that no record passes both views by
_INBOX_ROW: Final = 5000  # records


@dataclass(frozen=True)
class Feed:
    source: str  # the Collector's table, as DATABASE.TABLE
    database: str  # the store's
    cluster: str | None = None
    json_type: str = ""  # of the attributes' column, where the exporter has `json: true`

    def __post_init__(self) -> None:
        names = self.source.split(".")
        if len(names) != 2 or not all(map(_NAME.fullmatch, names)):
            raise InputError(f"{self.source!r} is not a table's name. Give DATABASE.TABLE, such as otel.otel_logs.")
        if not all(map(_NAME.fullmatch, (self.database, self.cluster or "none"))):
            raise InputError("The store's database and cluster may hold only letters, digits, _ and -.")

    def create(self, table: str = "events") -> str:
        target = f"`{self.database}`.{table}"
        return f"CREATE MATERIALIZED VIEW IF NOT EXISTS {self._view(table)} TO {target} AS\n{self._query(table)}"

    def update(self, table: str = "events") -> str:
        """Replaces an earlier release's query with no moment in which records would pass unseen."""
        return f"ALTER TABLE {self._view(table)} MODIFY QUERY\n{self._query(table)}"

    def drop(self, table: str = "events") -> str:
        return f"DROP VIEW IF EXISTS {self._view(table)}"

    def declare_text(self) -> str | None:
        """Declares our text attributes in a JSON column, unless it already does.

        ClickHouse otherwise takes "2026/03/04" for a date as the Collector inserts it, and no view can undo that.
        """
        declared = self.json_type.removeprefix("JSON")[1:-1]
        keys = (f"`{ATTRIBUTE_PREFIX}{name}`" for name in sorted(validation.LONGEST))
        missing = [f"{key} Nullable(String)" for key in keys if key not in declared]
        if not (self.json_type and missing):
            return None
        paths = ", ".join(filter(None, [declared, *missing]))
        return f"ALTER TABLE {self._on_cluster(self._table)} MODIFY COLUMN LogAttributes JSON({paths})"

    def backfill(self, start: int, end: int) -> list[str]:
        """Copies the good records of these epoch seconds, the end left out. Like an import, it takes any loop."""
        columns = ", ".join(f"`{name}`" for name in (*FIELD_TYPES, "adjusted"))
        span = f"Timestamp >= toDateTime({start}) AND Timestamp < toDateTime({end})"
        records = f"SELECT *, fault AS refusal FROM ({self._records()}) WHERE fault = '' AND NOT raw AND {span}"
        return [
            f"INSERT INTO `{self.database}`.events ({columns})\n{self._select(records)}",
            f"INSERT INTO `{self.database}`.inbox (id, open, records)\n{self._set_aside(span)}",
        ]

    def census(self, store: Store, since: int) -> list[Row]:
        """For each `day` in the source: our `records`, the `good` ones, and the `newer` ones of a later release."""
        return store.rows(
            "SELECT intDiv(toUnixTimestamp(Timestamp), 86400) * 86400 AS day, count() AS records, "
            f"countIf(fault = '' OR raw) AS good, countIf(fault = 'too_new') AS newer FROM ({self._records()}) "
            f"WHERE Timestamp >= toDateTime({since}) GROUP BY day ORDER BY day"
        )

    @property
    def _table(self) -> str:
        return ".".join(f"`{name}`" for name in self.source.split("."))

    def _query(self, table: str) -> str:
        return self._select(self._live()) if table == "events" else self._set_aside()

    def _view(self, table: str) -> str:
        return self._on_cluster(f"`{self.database}`.`{table}_from_{self.source.replace('.', '_')}`")

    def _on_cluster(self, name: str) -> str:
        return f"{name} ON CLUSTER `{self.cluster}`" if self.cluster else name

    def _attribute(self, name: str) -> str:
        key = ATTRIBUTE_PREFIX + name
        text = f"ifNull(toString(LogAttributes.`{key}`), '')" if self.json_type else f"LogAttributes['{key}']"
        if name == "environment":
            texts = (f"nullIf({each}, '')" for each in (text, *map(self._of_resource, RESOURCE_KEYS[name])))
            return f"coalesce({', '.join(texts)}, '')"
        return f"if({text} = '', {fields.RECORD_COLUMNS[name]}, {text})" if name in fields.RECORD_COLUMNS else text

    def _of_resource(self, key: str) -> str:
        """A table of the user's own design may have no such column, and then the pattern matches none."""
        column = "COLUMNS('^ResourceAttributes$')"
        if not self.json_type:
            return f"mapConcat({column}, map('', ''))['{key}']"
        # As JSON text, a key that is also the start of another one comes twice, which hides the second from a path.
        first, *rest = key.split(".")
        pattern = "[{][^}]*".join(f'"{part}":' for part in rest) + '"([^"]*)"'
        return f"extract(JSONExtractRaw(concat('', {column}), '{first}'), '{pattern}')"

    def _records(self) -> str:
        """Our records, with each field as the text `sent_<field>`, and the `fault` that refuses one, if any."""
        texts = "".join(f"    {self._attribute(name)} AS sent_{name},\n" for name in FIELD_TYPES)
        well_formed = "\n        AND ".join(filter(None, map(fields.well_formed, FIELD_TYPES)))
        in_range = " AND ".join(fields.in_range(name) for name in RANGES if name not in MEASURES)
        return (
            f"SELECT Timestamp,\n{texts}    {fields.is_raw(lambda name: f'sent_{name}')} AS raw,\n"
            f"    multiIf(toUInt64OrZero(sent_v) > {EVENT_VERSION}, 'too_new',\n"
            f"        NOT ({well_formed}), 'malformed',\n        NOT ({in_range}), 'out_of_range', '') AS fault\n"
            f"FROM {self._table} WHERE sent_kind != ''"
        )

    def _live(self) -> str:
        records = f"{self._records()} AND NOT raw"
        return _sql("feed").substitute(store=f"`{self.database}`", day=FORGET_AFTER_S, most=MAX_LOOPS, records=records)

    def _set_aside(self, where: str = "1") -> str:
        """Rows of `inbox`. A record there is a JSON list of its attributes, and of the fields that it has otherwise."""
        own = ", ".join(f"'{name}', {self._attribute(name)}" for name in (*fields.RECORD_COLUMNS, "environment"))
        record = f"toValidUTF8(concat('[', toJSONString(LogAttributes), ',', toJSONString(map({own})), ']'))"
        return (
            "SELECT generateUUIDv4() AS id, toInt8(1) AS open, groupArray(record) AS records FROM (\n"
            f"    SELECT {record} AS record, rowNumberInAllBlocks() AS number FROM {self._table}\n"
            f"    WHERE {where} AND {self._attribute('kind')} != '' AND {fields.is_raw(self._attribute)}\n"
            f") GROUP BY intDiv(number, {_INBOX_ROW})"
        )

    def _select(self, records: str) -> str:
        """An event for each record: itself, or the loss that counts it."""
        columns = "".join(f"    {fields.column(name)} AS `{name}`,\n" for name in FIELD_TYPES)
        outside = "".join(f"NOT {fields.in_range(name)}, '{name}', " for name in MEASURES)
        adjusted = f"multiIf(refusal != '', '', {outside}attributes_changed, 'attributes', '')"
        checked = _sql("feed_attributes").substitute(
            key=attributes.KEY_PATTERN,
            reserved=sorted(attributes.RESERVED),
            most=attributes.MAX_ATTRIBUTES,
            longest=attributes.MAX_VALUE,
            other=attributes.OTHER,
        )
        return f"{checked}SELECT\n{columns}    {adjusted} AS adjusted\nFROM ({records})"


def _sql(name: str) -> Template:
    return Template(files("vloop_otel.monitor.store").joinpath(f"sql/{name}.sql").read_text(encoding="utf-8"))


def feed_for(store: Store, source: str) -> Feed:
    """The feed from `source`, fitted to the table as it is on this server."""
    feed = _into(store, source)
    database, table = source.split(".")
    logged = store.value(
        "SELECT type FROM system.columns "
        "WHERE database = {database:String} AND table = {table:String} AND name = 'LogAttributes'",
        database=database,
        table=table,
    )
    if logged is None:
        found = store.rows(
            "SELECT concat(database, '.', table) AS source FROM system.columns WHERE name = 'LogAttributes' LIMIT 5"
        )
        advice = (
            f"Name one of these with --table: {', '.join(row['source'] for row in found)}."
            if found
            else "Start the Collector once, so that it creates its table, and point VLOOP_CLICKHOUSE_URL at its server."
        )
        raise InputError(f"The store at {store.description} has no Collector logs table {source}. {advice}")
    return replace(feed, json_type=logged if logged.startswith("JSON") else "")


def install(store: Store, feed: Feed) -> None:
    if declaration := feed.declare_text():
        store.execute(declaration)
    for table in FED:
        store.execute(feed.create(table))
        store.execute(feed.update(table))


def remove(store: Store, source: str) -> None:
    """The source itself may be gone."""
    for table in FED:
        store.execute(_into(store, source).drop(table))


def _into(store: Store, source: str) -> Feed:
    return Feed(source, store.value("SELECT currentDatabase()"), store.cluster)
