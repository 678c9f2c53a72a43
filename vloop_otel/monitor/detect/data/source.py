"""Reads rollups for the detectors, many loops to a query."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.detect.data.columns import to_facts
from vloop_otel.monitor.detect.data.frame import Bins, Facts, Frame, Names, down, up
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.causes.lineage import Lineage, read_lineages
from vloop_otel.monitor.store.detection.rollups import read_rollups, sum_runs
from vloop_otel.monitor.store.detection.runs import repeating_loops
from vloop_otel.monitor.store.detection.scope import Scope

# A newcomer's first runs, healthy and broken, may all fall in one minute. Such minutes are read run by run.
_FIRST_MINUTES, _FIRST_RUNS, _CROWDED, _TOO_CROWDED = 10, 3000, 20, 30_000
# Rollups hold no tasks, so a loop that repeats its tasks is read from its runs. A busier one has evidence enough.
_REPEATS, _MOST_PAIRED_A_DAY = 3, 500
_LINEAGE_S = 180 * DAY  # more than an evaluation replays, with its baselines


class History:
    """One scope's rollups up to the source's time. What was not read ahead is read when it is first needed."""

    def __init__(self, source: "Source", scope: Scope) -> None:
        self.source, self.scope, self.store, self.now = source, scope, source.store, source.now
        self.read: dict[int, tuple[float, Facts]] = {}  # by grain: from when, and what

    def facts(self, grain: int, start: float, end: float = np.inf) -> Facts:
        self.source.read_ahead([self], grain, start)
        return self.read[grain][1].between(start, end)

    def hours(self, start: float) -> Bins:
        return Bins(self.facts(HOUR, start))

    def frame(self, start: float, minutes_from: float, end: float) -> Frame:
        """The runs from `start` to `end`: by the hour before `minutes_from`, and by the minute after."""
        parts = [self.facts(HOUR, start, min(minutes_from, end))]
        if minutes_from < end:
            parts.append(self.facts(MINUTE, max(start, minutes_from), end))
        return Frame(Facts.joined(parts), self.source.names)


class Source:
    """The store as it stood at `now`, which includes the minute that is still open."""

    def __init__(self, store: Store, now: float) -> None:
        self.store, self.now = store, now
        self.names: dict[str, Names] = defaultdict(Names)
        self._repeating: set[Scope] = set()

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        return read_lineages(self.store, self.now - _LINEAGE_S)

    def read_ahead(self, histories: Sequence[History], grain: int, start: float) -> None:
        start = max(down(start, grain), 0)
        wanted = {h.scope: h for h in histories if grain not in h.read or h.read[grain][0] > start}
        if not wanted:
            return
        tables = read_rollups(self.store, [scope.loop for scope in wanted], grain, start, self.now)
        found = to_facts(tables, wanted, grain, self.names)
        if grain == HOUR:
            most = _MOST_PAIRED_A_DAY * (self.now - start) / DAY
            small = [scope for scope, facts in found.items() if 0 < facts.runs <= most]
            loops = repeating_loops(self.store, [scope.loop for scope in small], start, _REPEATS)
            self._repeating |= {scope for scope in small if scope.loop in loops}
        self._reread(found, {s: (start, up(self.now, grain)) for s in wanted if s in self._repeating}, grain)
        if grain == MINUTE:
            newcomers = (s for s, h in wanted.items() if HOUR in h.read and not h.read[HOUR][1].between(0, start).runs)
            self._reread(found, {s: stretch for s in newcomers if (stretch := _crowded(Bins(found[s])))}, 0.001)
        for scope, history in wanted.items():
            history.read[grain] = start, found[scope]

    def _reread(self, found: dict[Scope, Facts], stretches: dict[Scope, tuple[float, float]], width: float) -> None:
        """Replace these stretches by the same sums taken from `runs`: by task, and in bins of any width."""
        if not stretches:
            return
        tables = sum_runs(self.store, [(scope.loop, *stretch) for scope, stretch in stretches.items()], width)
        exact = to_facts(tables, stretches, width, self.names)
        for scope, (start, end) in stretches.items():
            whole, part = found[scope], exact[scope].between(start, end)
            if part.runs >= whole.between(start, end).runs:  # retention may have removed the runs and left rollups
                found[scope] = Facts.joined((whole.between(0, start), part.between(0, self.now), whole.between(end)))


def _crowded(minutes: Bins) -> tuple[float, float] | None:
    runs = minutes.runs[:_FIRST_MINUTES]
    total = runs.cumsum()
    crowded = np.flatnonzero((runs >= _CROWDED) & (total - runs < _FIRST_RUNS) & (total < _TOO_CROWDED))
    return (minutes.start[crowded[0]], minutes.end[crowded[-1]]) if len(crowded) else None
