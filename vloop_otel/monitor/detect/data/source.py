"""Reads rollups for the detectors, many loops to a query."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.detect.data.columns import KEYS, read_facts
from vloop_otel.monitor.detect.data.frame import Bins, Facts, Frame, Names, down
from vloop_otel.monitor.detect.data.scope import Scope
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.causes.lineage import Lineage, read_lineages
from vloop_otel.monitor.store.rollups import BY_MINUTE

# A newcomer's first runs, healthy and broken, may all fall in one minute. Such minutes are read run by run.
_FIRST_MINUTES, _FIRST_RUNS, _CROWDED, _TOO_CROWDED = 10, 3000, 20, 30_000
LONGEST_RUN_S = 7 * DAY  # `runs` is ordered by start, so a search by end needs a bound
# Rollups hold no tasks, so a loop that repeats its tasks is read from its runs. A busier one has evidence enough.
_REPEATS, _MOST_PAIRED_A_DAY = 3, 500
_LINEAGE_S = 180 * DAY  # more than an evaluation replays, with its baselines

_REPEATING = """
SELECT DISTINCT loop FROM runs WHERE has({loops:Array(String)}, loop) AND started_at >= {start:UInt32} AND task != ''
GROUP BY loop, environment HAVING uniq(task) BETWEEN 2 AND count() / {repeats:UInt8}
"""


class History:
    """One scope's rollups up to the source's time. What was not read ahead is read when it is first needed."""

    def __init__(self, source: "Source", scope: Scope) -> None:
        self.source, self.scope = source, scope
        self.read: dict[int, tuple[float, Facts]] = {}  # by grain: from when, and what
        self.repeats_tasks = False

    @property
    def lineage(self) -> Lineage:
        return self.source.lineages[self.scope.loop]

    def facts(self, grain: int, start: float, end: float = np.inf) -> Facts:
        self.source.read_ahead([self], grain, start)
        return self.read[grain][1].between(start, end)

    def hours(self, start: float, end: float = np.inf) -> Bins:
        return Bins(self.facts(HOUR, start, end).tables["runs"])

    def frame(self, start: float, minutes_from: float, end: float) -> Frame:
        """The runs from `start` to `end`: by the hour before `minutes_from`, and by the minute after."""
        parts = [self.facts(HOUR, start, min(minutes_from, end))]
        if minutes_from < end:
            parts.append(self.facts(MINUTE, max(start, minutes_from), end))
        return Frame(Facts.joined(parts), self.source.names)

    def templates(self, fingerprints: list[str], start: float, end: float) -> dict[str, str]:
        """The text of each cause, or else its fingerprint."""
        rows = any(fingerprints) and self.source.store.rows(
            "SELECT fingerprint, min(template) AS text FROM reasons_1h WHERE loop = {loop:String} "
            f"AND slot >= {down(start, HOUR):.0f} AND slot < {np.ceil(end):.0f} "
            "AND fingerprint IN {fingerprints:Array(String)} AND template != '' GROUP BY fingerprint",
            loop=self.scope.loop,
            fingerprints=fingerprints,
        )
        return {name: name for name in fingerprints} | {row["fingerprint"]: row["text"] for row in rows or ()}

    def commonest_error(self, start: float, end: float) -> str:
        """The type of exception that ended most of the runs between two times, if any did."""
        error = self.source.store.value(
            f"SELECT error FROM events FINAL WHERE {self.scope.where('ts')} AND kind = 'end' AND error != '' "
            f"AND {_ended_between(start, end, 'ts')} GROUP BY error ORDER BY count() DESC, error LIMIT 1",
            **self.scope.params,
        )
        return str(error or "")


class Source:
    """The store as it stood at `now`, which includes the minute that is still open."""

    def __init__(self, store: Store, now: float) -> None:
        self.store, self.now = store, now
        self.names: dict[str, Names] = defaultdict(Names)

    @cached_property
    def lineages(self) -> dict[str, Lineage]:
        return read_lineages(self.store, self.now - _LINEAGE_S)

    def read_ahead(self, histories: Sequence[History], grain: int, start: float) -> None:
        start = max(down(start, grain), 0)
        wanted = {h.scope: h for h in histories if grain not in h.read or h.read[grain][0] > start}
        if not wanted:
            return
        where = f"loop IN {{loops:Array(String)}} AND slot >= {start:.0f} AND slot < {np.ceil(self.now):.0f}"
        where += " AND NOT unfinished"
        sources = {name: f"{name}_{'1h' if grain == HOUR else '1m'} FINAL WHERE {where}" for name in KEYS}
        found = read_facts(self.store, list(wanted), sources, grain, self.names)
        if grain == HOUR:
            for scope in self._repeating(found, start):
                wanted[scope].repeats_tasks = True
        end = down(self.now, grain) + grain if self.now % grain else self.now
        self._reread(found, {scope: (start, end) for scope, h in wanted.items() if h.repeats_tasks}, grain)
        if grain == MINUTE:
            newcomers = (scope for scope, history in wanted.items() if _begins_after(history, start))
            crowded = {scope: _crowded(Bins(found[scope].tables["runs"])) for scope in newcomers}
            self._reread(found, {scope: stretch for scope, stretch in crowded.items() if stretch}, 0.001)
        for scope, history in wanted.items():
            history.read[grain] = start, found[scope]

    def _repeating(self, found: dict[Scope, Facts], start: float) -> list[Scope]:
        most = _MOST_PAIRED_A_DAY * (self.now - start) / DAY
        small = [scope for scope, facts in found.items() if 0 < facts.runs <= most]
        loops = [scope.loop for scope in small]
        rows = self.store.rows(_REPEATING, loops=loops, start=int(start), repeats=_REPEATS) if small else []
        return [scope for scope in small if {"loop": scope.loop} in rows]

    def _reread(self, found: dict[Scope, Facts], stretches: dict[Scope, tuple[float, float]], width: float) -> None:
        """Replace these stretches by the same sums taken from `runs`: by task, and in bins of any width."""
        if not stretches:
            return
        where = " OR ".join(
            f"loop = {{loops:Array(String)}}[{place}] AND {_ended_between(start, end, 'ended_at')}"
            for place, (start, end) in enumerate(stretches.values(), 1)
        )
        where = f"({where}) AND NOT unfinished"
        slot = f"intDiv(toUnixTimestamp64Milli(ended_at), {width * 1000:.0f}) * {width * 1000:.0f} / 1000"
        sources = {each.table.removesuffix("_1m"): each.select(where, slot=slot, task="task") for each in BY_MINUTE}
        exact = read_facts(self.store, list(stretches), sources, width, self.names, "task")
        for scope, (start, end) in stretches.items():
            whole, part = found[scope], exact[scope].between(start, end)
            if part.runs >= whole.between(start, end).runs:  # retention may have removed the runs and left rollups
                found[scope] = Facts.joined((whole.between(0, start), part.between(0, self.now), whole.between(end)))


def _ended_between(start: float, end: float, column: str) -> str:
    return (
        f"started_at >= {max(start - LONGEST_RUN_S, 0):.0f} AND started_at < {np.ceil(end):.0f} "
        f"AND {column} >= {start:.0f} AND {column} < {np.ceil(end):.0f}"
    )


def _begins_after(history: History, start: float) -> bool:
    return HOUR in history.read and not history.read[HOUR][1].between(0, start).runs


def _crowded(minutes: Bins) -> tuple[float, float] | None:
    runs = minutes.runs[:_FIRST_MINUTES]
    total = runs.cumsum()
    crowded = np.flatnonzero((runs >= _CROWDED) & (total - runs < _FIRST_RUNS) & (total < _TOO_CROWDED))
    return (minutes.start[crowded[0]], minutes.end[crowded[-1]]) if len(crowded) else None
