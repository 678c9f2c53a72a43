"""Writes events as they are given; `ingest.admission` decides which. Writing one twice is harmless."""

from collections.abc import Sequence
from typing import Any, cast, get_type_hints

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.events import NULLABLE, Event
from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Row

# The limit on loops, which admission and the Collector's feed share, and how long a name keeps its place unseen.
MAX_LOOPS, FORGET_AFTER_S = 1000, DAY

_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_TIME = pa.timestamp("ns", "UTC")

SCHEMA = pa.schema(
    (name, _TIME if name in ("ts", "started_at") else _TYPES.get(hint, pa.string()))
    for name, hint in get_type_hints(Event).items()
)
_DEFAULTS: dict[Any, object] = {pa.string(): "", pa.int64(): 0, pa.bool_(): False}


def as_table(events: Sequence[Event]) -> pa.Table:
    """Well-typed events as columns of `SCHEMA`, leaving out those that no event has."""
    present = set().union(*events)
    fields = [field for field in SCHEMA if field.name in present]
    return pa.Table.from_struct_array(pa.array(cast(Any, events), pa.struct(fields)))


def write_events(store: Store, events: Sequence[Event]) -> None:
    if events:
        write_table(store, as_table(events))


def write_table(store: Store, events: pa.Table) -> None:
    """Store events given as columns of `SCHEMA`. An absent column or a null is the field's default."""
    columns = {name: events[name] for name in events.column_names}
    for name, column in columns.items():
        if column.null_count and name not in NULLABLE and column.type in _DEFAULTS:
            columns[name] = column.fill_null(_DEFAULTS[column.type])
    columns["started_at"] = pc.coalesce(columns.get("started_at", columns["ts"]), columns["ts"])
    store.insert("events", pa.table(columns))


def read_names(store: Store, since: float) -> list[Row]:
    """The names that admission has seen after `since`, with the epoch second at which it last recorded each."""
    return store.rows(
        "SELECT loop, field, value, toUnixTimestamp(max(seen_at)) AS at FROM names "
        "WHERE seen_at > toDateTime({since:UInt32}) GROUP BY loop, field, value",
        since=max(int(since), 0),
    )
