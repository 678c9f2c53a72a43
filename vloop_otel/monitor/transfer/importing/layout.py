"""Gives times to runs that have none: in file order, a minute apart, ending now."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.runs import distinct
from vloop_otel.monitor.transfer.importing.spool import Numbers, as_numbers
from vloop_otel.monitor.transfer.importing.times import MIN_TIME, SECOND

MINUTE = 60 * SECOND


class Layout:
    """Sees every part with `add`, and can then `apply` the times to each."""

    def __init__(self, now: int) -> None:
        self._now = now
        self._seen: defaultdict[int, list[Numbers]] = defaultdict(list)  # each run's first row, by loop number
        self._plans: dict[int, tuple[Numbers, int]] = {}

    def add(self, part: pa.Table) -> None:
        for loop, rows in _timeless(part):
            self._seen[loop].append(distinct(as_numbers(part["first"])[rows]))

    def plan(self, loops: list[str], latest: dict[str, int], horizon: int, ledger: Ledger) -> None:
        """`latest` is the start of the last run imported before. New runs close up as far as needed to follow it."""
        for loop, pieces in self._seen.items():
            runs = np.sort(np.concatenate(pieces))
            before = latest.get(loops[loop], 0)
            room = self._now - max(before, horizon, MIN_TIME)
            step = max(min(MINUTE, room // len(runs)), 1)
            self._plans[loop] = runs, step
            if step == MINUTE:
                text = "Without ts, so laid out in file order, a minute apart, ending now"
            elif before > horizon:
                text = (
                    "Without ts, so laid out in file order, ending now, and less than a minute apart so as to follow "
                    "the runs imported before (files imported in one command are spaced evenly)"
                )
            else:
                text = (
                    "Without ts, so laid out in file order, ending now, and less than a minute apart so as to be kept"
                )
            ledger.tally(len(runs), "run", text)

    def apply(self, part: pa.Table) -> pa.Table:
        starts = as_numbers(part["started_at"]).copy()
        for loop, rows in _timeless(part):
            runs, step = self._plans[loop]
            later = len(runs) - 1 - np.searchsorted(runs, as_numbers(part["first"])[rows])
            starts[rows] = self._now - later * step
        times = pc.coalesce(part["ts"], pa.array(starts)) if "ts" in part.column_names else pa.array(starts)
        part = part.drop_columns([name for name in ("ts", "started_at") if name in part.column_names])
        return part.append_column("started_at", pa.array(starts)).append_column("ts", times)


def _timeless(part: pa.Table) -> list[tuple[int, Numbers]]:
    """The rows without a start, by loop number."""
    rows = np.flatnonzero(np.asarray(pc.is_null(part["started_at"])))
    loops = as_numbers(part["key"])[rows] >> 32
    order = np.argsort(loops, kind="stable")
    numbers, starts = np.unique(loops[order], return_index=True)
    return list(zip(numbers.tolist(), np.split(rows[order], starts[1:]), strict=False))
