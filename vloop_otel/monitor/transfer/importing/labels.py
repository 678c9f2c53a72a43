"""Turns the `correct` column into label events. A run keeps its latest label."""

import numpy as np
import pyarrow as pa

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.imports import stored_labels, stored_runs
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.settle import Settler
from vloop_otel.monitor.transfer.importing.spool import RUN, column, first_match, numbers_of, with_columns

_COLUMNS = ("loop", "run_id", "old_id", "process", "correct", "ts", "attempt", "file", "line", "row")


def labels_of(rows: pa.Table) -> pa.Table | None:
    if "correct" not in rows.column_names or rows["correct"].null_count == len(rows):
        return None
    return rows.select([name for name in _COLUMNS if name in rows.column_names]).filter(rows["correct"].is_valid())


def new_labels(settler: Settler, part: pa.Table, now: int) -> pa.Table:
    """The labels that the store lacks. One without a time is taken to be new."""
    ledger, place = settler.ledger, settler.place
    times, attempts = (column(part, name, pa.int64()) for name in ("ts", "attempt"))
    part = with_columns(part, ts=times.fill_null(now), attempt=attempts.fill_null(0))
    part = part.sort_by([("ts", "descending"), ("attempt", "descending")])
    latest, correct = first_match(part, part, RUN), numbers_of(part["correct"])
    torn = np.flatnonzero((correct != correct[latest]) & (first_match(part, part, (*RUN, "ts", "attempt")) == latest))
    ledger.reject(
        len(torn),
        lambda nth: (
            f"{place(part, torn[nth])}, field correct: run {shown(part['run_id'][torn[nth]].as_py())} has the "
            f"opposite label at {place(part, latest[torn[nth]])}. Keep one, or give each a ts so that the later counts."
        ),
    )
    keep = latest == np.arange(len(part))
    stored = stored_labels(settler.store, part["run_id"])
    at = first_match(part, stored, RUN)
    if (again := keep & (at >= 0)).any():
        before = stored.take(at[again])
        same = numbers_of(before["correct"]) == correct[again]
        keep[again] = newer = ~same & (numbers_of(part["ts"])[again] >= numbers_of(before["at"]))
        ledger.tally(newer.sum(), "label", "Replaced the opposite label in the store")
        ledger.tally((~same & ~newer).sum(), "label", "Left out, since the store has a later, opposite label")
        ledger.tally(same.sum(), "label", "Already stored")
    return part.select([*RUN, "correct", "ts", "process", "file"]).filter(keep)


def count_unmatched(store: Store, labels: pa.Table) -> int:
    """How many name a run that the store does not have."""
    return int((first_match(labels, stored_runs(store, labels["run_id"]), RUN) < 0).sum())
