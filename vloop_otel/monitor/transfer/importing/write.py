"""Writes settled rows as events."""

from functools import lru_cache, reduce

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.events import EVENT_VERSION, Event
from vloop_otel.model.pricing import price
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.write import SCHEMA, write_events, write_table
from vloop_otel.monitor.transfer.importing.checks import further_events
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.times import SECOND

_HOUR = 3600 * SECOND
_OF_THE_END = ("outcome", "returned_rejected")
_PRICED_BY = ("model", "input_tokens", "output_tokens")
_EXPANDED_AT_ONCE = 20_000


def write_attempts(store: Store, part: pa.Table) -> None:
    """One `attempt` event a row, or, where the row lists its checks, an event for its generation."""
    columns = dict(zip(part.column_names, part.columns, strict=True))
    columns["v"] = pa.repeat(EVENT_VERSION, len(part))
    columns["id"] = pc.binary_join_element_wise("row-", part["attempt"].cast(pa.string()), "")
    columns["kind"] = pa.repeat("attempt", len(part))
    if "checks" in columns:
        listing = pc.is_valid(part["checks"])
        columns["kind"] = pc.if_else(
            listing, pc.if_else(pc.equal(part["candidates"], 0), "usage", "generate"), "attempt"
        )
        columns["candidate"] = pc.if_else(listing, columns["id"], "")
    if "outcome" in columns:
        # These go first: a row counts as stored once its own event is, so a crash between the two loses nothing.
        for batch in pa.table(columns).filter(pc.is_valid(part["outcome"])).to_batches(_EXPANDED_AT_ONCE):
            write_events(store, [event for row in batch.to_pylist() for event in further_events(row)])
    names = [name for name in SCHEMA.names if name in columns and name not in (*_OF_THE_END, "correct")]
    write_table(store, pa.table({name: columns[name].cast(SCHEMA.field(name).type) for name in names}))


def priced(part: pa.Table, ledger: Ledger, *, fill: bool) -> pa.Table:
    """With `fill`, give rows that have a model and tokens their list price. Refills that stay unknown are dropped."""
    if "usd" not in part.column_names:
        part = part.append_column("usd", pa.nulls(len(part), pa.float64()))
    if set(_PRICED_BY) <= set(part.column_names):
        wanted = reduce(pc.and_, (pc.is_valid(part[name]) for name in _PRICED_BY), pc.is_null(part["usd"]))
        rows = part.select([*_PRICED_BY, "ts"]).filter(wanted)
        if fill:
            cells = zip(*(column.to_pylist() for column in rows.columns), strict=True)
            prices = pa.array([_price(*usage, ts // _HOUR) for *usage, ts in cells], pa.float64())
            ledger.tally(len(prices) - prices.null_count, "attempt", "Priced from the model and tokens, at list prices")
            ledger.tally(prices.null_count, "attempt", "Cost left unknown, since the model has no list price")
            usd = pc.replace_with_mask(part["usd"].combine_chunks(), wanted.combine_chunks(), prices)
            part = part.set_column(part.column_names.index("usd"), "usd", usd)
        else:
            ledger.tally(len(rows), "attempt", "Cost left unknown (--price would fill it in from the model and tokens)")
    idle = pc.and_(part["refill"], pc.is_null(part["usd"]))
    return part.filter(pc.invert(idle)) if pc.any(idle).as_py() else part


@lru_cache(maxsize=2**16)
def _price(model: str, input_tokens: int, output_tokens: int, hour: int) -> float | None:
    event = Event(kind="attempt", ts=hour * _HOUR, model=model, input_tokens=input_tokens, output_tokens=output_tokens)
    price(event)
    return event.get("usd")
