"""Turns the `correct` column into label events. A run keeps its latest label."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.events import EVENT_VERSION
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.write import SCHEMA
from vloop_otel.monitor.transfer.importing.ledger import Ledger, shown
from vloop_otel.monitor.transfer.importing.runs import Runs, firsts
from vloop_otel.monitor.transfer.importing.spool import as_numbers

LABEL_COLUMNS = ("loop", "run_id", "correct", "ts", "attempt", "line", "order")


def settle_labels(
    store: Store, part: pa.Table, now: int, ledger: Ledger, place: Callable[[pa.Table, int], str]
) -> pa.Table:
    """The labels that the store lacks. One without a time is taken to be new."""
    runs = Runs(part)
    absent = np.zeros(len(part), np.int64)
    times = as_numbers(part["ts"], now) if "ts" in part.column_names else absent + now
    attempts = as_numbers(part["attempt"]) if "attempt" in part.column_names else absent
    order = np.lexsort((as_numbers(part["order"]), -attempts, -times, runs.of_rows))
    part, run, times, attempts = part.take(order), runs.of_rows[order], times[order], attempts[order]
    correct, latest = as_numbers(part["correct"]), firsts(run)

    torn = np.flatnonzero((correct != correct[latest]) & (times == times[latest]) & (attempts == attempts[latest]))
    ledger.reject(
        len(torn),
        lambda nth: (
            f"{place(part, torn[nth])}, field correct: run {shown(part['run_id'][torn[nth]].as_py())} has the "
            f"opposite label at {place(part, latest[torn[nth]])}. Keep one, or give each a ts so that the later counts."
        ),
    )
    keep = latest == np.arange(len(part))
    stored, stored_run = runs.find(
        store.table(
            "SELECT toString(loop) AS loop, run_id, toUInt8(correct) AS correct, toUnixTimestamp64Nano(ts) AS at "
            f"FROM labels FINAL WHERE {runs.likely()}"
        )
    )
    if len(stored):
        row = np.flatnonzero(keep)[stored_run]
        same = as_numbers(stored["correct"]) == correct[row]
        newer = ~same & (times[row] >= as_numbers(stored["at"]))
        ledger.tally(newer.sum(), "label", "Replaced the opposite label in the store")
        ledger.tally((~same & ~newer).sum(), "label", "Left out, since the store has a later, opposite label")
        ledger.tally(same.sum(), "label", "Already stored")
        keep[row] = newer
    part = part.filter(pa.array(keep))
    return part.select(["loop", "run_id", "correct", "key"]).append_column("ts", pa.array(times[keep]))


def label_events(labels: pa.Table) -> pa.Table:
    constants = {"v": EVENT_VERSION, "kind": "label", "id": "row-label"}
    columns = {name: labels[name].cast(SCHEMA.field(name).type) for name in ("loop", "run_id", "correct", "ts")}
    return pa.table(columns | {name: pa.repeat(value, len(labels)) for name, value in constants.items()})


def count_unmatched(store: Store, labels: pa.Table) -> int:
    """How many name a run that the store does not have."""
    runs = Runs(labels)
    stored = store.table(
        f"SELECT DISTINCT toString(loop) AS loop, run_id FROM events WHERE kind != 'label' AND {runs.likely()}"
    )
    if not len(stored):
        return len(labels)
    found = np.isin(runs.of_rows, runs.find(stored)[1])
    by_id = pc.and_(
        pc.equal(labels["loop"].cast(pa.string()), ""), pc.is_in(labels["run_id"], stored["run_id"].combine_chunks())
    )
    return int((~found & ~np.asarray(by_id)).sum())
