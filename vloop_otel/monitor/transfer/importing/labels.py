"""Turns the `correct` column into label events. A run keeps its latest label."""

import numpy as np
import pyarrow as pa

from vloop_otel.monitor.store.queries.imports import stored_labels
from vloop_otel.monitor.transfer.importing.ledger import shown
from vloop_otel.monitor.transfer.importing.reconcile import Reconciler
from vloop_otel.monitor.transfer.importing.spool import RUN, column, first_match, numbers_of, with_columns

_COLUMNS = ("loop", "run_id", "old_id", "process", "correct", "ts", "attempt", "file", "line", "row")


def labels_of(rows: pa.Table) -> pa.Table | None:
    if "correct" not in rows.column_names or rows["correct"].null_count == len(rows):
        return None
    return rows.select([name for name in _COLUMNS if name in rows.column_names]).filter(rows["correct"].is_valid())


def new_labels(reconciler: Reconciler, part: pa.Table, now: int) -> pa.Table:
    """The labels that the store lacks. One without a time is taken to be new."""
    ledger, place = reconciler.ledger, reconciler.place
    times, attempts = (column(part, name, pa.int64()) for name in ("ts", "attempt"))
    part = with_columns(part, ts=times.fill_null(now), attempt=attempts.fill_null(0))
    part = part.sort_by([("ts", "descending"), ("attempt", "descending")])
    latest, correct = first_match(part, part, RUN), numbers_of(part["correct"])
    contradicts = (correct != correct[latest]) & (first_match(part, part, (*RUN, "ts", "attempt")) == latest)
    ledger.reject(
        contradicts,
        lambda at: (
            f"{place(part, at)}, field correct: run {shown(part['run_id'][at].as_py())} has the "
            f"opposite label at {place(part, latest[at])}. Keep one, or give each a ts so that the later counts."
        ),
    )
    keep = latest == np.arange(len(part))
    stored = stored_labels(reconciler.store, part["run_id"])
    at = first_match(part, stored, RUN)
    if (again := keep & (at >= 0)).any():
        before = stored.take(at[again])
        same = numbers_of(before["correct"]) == correct[again]
        keep[again] = newer = ~same & (numbers_of(part["ts"])[again] >= numbers_of(before["at"]))
        ledger.tally(newer.sum(), "label", "Replaced the opposite label in the store")
        ledger.tally((~same & ~newer).sum(), "label", "Left out, since the store has a later, opposite label")
        ledger.tally(same.sum(), "label", "Already stored")
    return part.select([*RUN, "correct", "ts", "process", "file"]).filter(keep)
