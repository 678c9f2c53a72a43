"""Gives reconciled rows the times and prices that they lack, and writes them as events."""

from functools import lru_cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.events import EVENT_VERSION, RETURNING, Event
from vloop_otel.model.pricing import price
from vloop_otel.model.units import HOUR, MINUTE
from vloop_otel.monitor.ingest.admission import Admission, Admitted
from vloop_otel.monitor.store.queries.imports import UNCHECKED
from vloop_otel.monitor.store.write import SCHEMA, as_table
from vloop_otel.monitor.transfer.importing.checks import further_events
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.spool import Numbers, column, numbers_of, with_columns
from vloop_otel.monitor.transfer.importing.times import MIN_TIME, SECOND

_PRICED_BY = ("model", "input_tokens", "output_tokens")
_EXPANDED_AT_ONCE = 20_000
_ORDER_BITS = 40


def timeless_runs(part: pa.Table) -> Numbers:
    """For each row without a start, a number that sorts its run by loop and then in file order."""
    runs = numbers_of(part["key"]) >> 32 << _ORDER_BITS | numbers_of(part["first"])
    return np.compress(np.asarray(pc.is_null(part["started_at"])), runs)


class Layout:
    """Gives times to runs that have none: each loop's in file order, a minute apart, ending now."""

    def __init__(self, runs: Numbers, latest: list[int], horizon: int, now: int, ledger: Ledger) -> None:
        """`latest` is the start of each loop's last run imported before. New runs close up as needed to follow it."""
        self._runs, self._now = np.sort(runs), now
        counts = np.bincount(runs >> _ORDER_BITS, minlength=len(latest))
        room = now - np.maximum(np.array(latest, np.int64), max(horizon, MIN_TIME))
        self._ends, self._steps = np.cumsum(counts), np.clip(room // np.maximum(counts, 1), 1, MINUTE * SECOND)
        for count, step, before in zip(counts, self._steps, latest, strict=True):
            text = "ending now, and less than a minute apart so as to be kept"
            if step == MINUTE * SECOND:
                text = "a minute apart, ending now"
            elif before > horizon:
                text = (
                    "ending now, and less than a minute apart so as to follow the runs imported before "
                    "(files imported in one command are spaced evenly)"
                )
            ledger.tally(count, "run", f"Without ts, so laid out in file order, {text}")

    def apply(self, part: pa.Table) -> pa.Table:
        runs, starts = timeless_runs(part), numbers_of(part["started_at"]).copy()
        loops = runs >> _ORDER_BITS
        later = self._ends[loops] - 1 - np.searchsorted(self._runs, runs)
        starts[starts == 0] = self._now - later * self._steps[loops]
        return with_columns(part, started_at=starts, ts=pc.coalesce(column(part, "ts", pa.int64()), pa.array(starts)))


def priced(part: pa.Table, ledger: Ledger, *, fill: bool) -> pa.Table:
    """With `fill`, give rows that have a model and tokens their list price. Refills that stay unknown are dropped."""
    usd = column(part, "usd", pa.float64()).combine_chunks()
    if set(_PRICED_BY) <= set(part.column_names):
        wanted = reduce(pc.and_, (pc.is_valid(part[name]) for name in _PRICED_BY), pc.is_null(usd))
        rows = part.select([*_PRICED_BY, "ts"]).filter(wanted)
        if fill:
            cells = zip(*(values.to_pylist() for values in rows.columns), strict=True)
            prices = pa.array([_price(*usage, ts // SECOND // HOUR) for *usage, ts in cells], pa.float64())
            ledger.tally(len(prices) - prices.null_count, "attempt", "Priced from the model and tokens, at list prices")
            ledger.tally(prices.null_count, "attempt", "Cost left unknown, since the model has no list price")
            usd = pc.replace_with_mask(usd, wanted.combine_chunks(), prices)
        else:
            ledger.tally(len(rows), "attempt", "Cost left unknown (--price would fill it in from the model and tokens)")
    part, idle = with_columns(part, usd=usd), pc.and_(part["refill"], pc.is_null(usd))
    return part.filter(pc.invert(idle)) if pc.any(idle).as_py() else part


@lru_cache(maxsize=2**16)
def _price(model: str, input_tokens: int, output_tokens: int, hour: int) -> float | None:
    event = Event(ts=hour * HOUR * SECOND, model=model, input_tokens=input_tokens, output_tokens=output_tokens)
    event["kind"] = "attempt"
    price(event)
    return event.get("usd")


def write_attempts(admission: Admission, part: pa.Table) -> Admitted:
    """An event for each row: an `attempt`, its generation alone where it lists checks, or else the row's step."""
    ids = pc.binary_join_element_wise("row-", part["attempt"].cast(pa.string()), "")
    part = with_columns(part, v=pa.repeat(EVENT_VERSION, len(part)), id=ids, kind=pa.repeat("attempt", len(part)))
    if "checks" in part.column_names:
        listing, kind = pc.is_valid(part["checks"]), pc.if_else(pc.equal(part["candidates"], 0), "usage", "generate")
        part = with_columns(part, kind=pc.if_else(listing, kind, "attempt"), candidate=pc.if_else(listing, ids, ""))
    step, outcome = (column(part, name) for name in ("step", "outcome"))
    boundary, own = pc.is_in(step, pa.array(["start", "end"])), {}
    if "step" in part.column_names:
        unchecked = pc.is_in(step, pa.array([UNCHECKED]))
        kind = pc.if_else(boundary, step, pc.if_else(step.is_valid(), "usage", part["kind"]))
        part = with_columns(
            part,
            kind=pc.if_else(unchecked, "generate", kind),
            id=pc.coalesce(pc.binary_join_element_wise(ids, pc.if_else(unchecked, None, step), "-step-"), ids),
            signature=pc.if_else(unchecked, UNCHECKED, part["signature"].cast(pa.string())),
            sibling=pc.and_(unchecked, part["usd"].is_null()),  # its cost is yet to come, or on rows of spend
        )
        ending, rejected = pc.equal(kind, "end"), column(part, "returned_rejected", pa.bool_()).fill_null(False)
        returned = pc.and_(ending, pc.or_(rejected, pc.is_in(outcome, pa.array(RETURNING))))
        own = {"outcome": pc.if_else(ending, outcome, None), "returned_rejected": pc.and_(ending, rejected)}
        own["returned"] = returned
    # These go first: a row counts as stored once its own event is, so a crash between the two loses nothing.
    for batch in part.filter(pc.and_not(outcome.is_valid(), boundary)).to_batches(_EXPANDED_AT_ONCE):
        if events := [event for row in batch.to_pylist() for event in further_events(row)]:
            admission.write(as_table(events))
    written = np.flatnonzero(~np.asarray(part["only_outcome"]))
    part = with_columns(part.drop_columns([*{"outcome", "returned_rejected", "correct"} & {*part.schema.names}]), **own)
    refused, adjusted = _write(admission, part if len(written) == len(part) else part.take(written))
    return Admitted({written[at]: why for at, why in refused.items()}, {written[at]: n for at, n in adjusted.items()})


def write_labels(admission: Admission, labels: pa.Table) -> None:
    constants = {"v": EVENT_VERSION, "kind": "label", "id": "row-label"}
    _write(admission, with_columns(labels, **{name: pa.repeat(one, len(labels)) for name, one in constants.items()}))


def _write(admission: Admission, rows: pa.Table) -> Admitted:
    if not len(rows):
        return Admitted({}, {})
    fields = [field for field in SCHEMA if field.name in rows.column_names]
    return admission.write(pa.table({field.name: rows[field.name].cast(field.type) for field in fields}))
