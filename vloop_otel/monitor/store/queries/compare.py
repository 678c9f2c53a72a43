"""The runs on the two sides of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import HAS_ENDED
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.runs import with_labels
from vloop_otel.monitor.store.selection import KEYS, Selection

_RUN = "cityHash64(loop, started_at, run_id)"
_TASK = f"if(task = '', {_RUN}, cityHash64(task))"


@dataclass(frozen=True)
class Sides:
    """Two sets of the selected runs, with none in common. Side 0 is the baseline, and side 1 the candidate."""

    by: str  # a key, or "period"
    names: tuple[str, str]
    selection: Selection
    periods: tuple[Selection, Selection] | None = None

    def loops(self, store: Store) -> list[str]:
        """Those in which both sides ran."""
        ran = {f"side{side}": f"max({self._condition(side, 'slot')})" for side in (0, 1)}
        rows = totals(store, self.selection, ran, split=None if self.periods else self.by)
        first, second = ({row["loop"] for row in rows if row[side]} for side in ran)
        return sorted(first & second)

    def facts(self, store: Store) -> dict[int, Row]:
        """Of each side that has a run that has ended."""
        rows = store.rows(
            f"""SELECT side, countIf({HAS_ENDED}) AS runs, count() - runs AS running, uniqExact(loop) AS loops,
                countIf(unpriced_steps > 0) AS unpriced_runs,
                arraySort(groupUniqArrayIf(t.max_attempts, t.max_attempts > 0)) AS max_attempts,
                arraySort(groupUniqArrayArray(checks.verifier)) AS verifiers
            FROM ({self._runs("1")}) AS t GROUP BY side HAVING runs > 0""",
            **self.selection.params,
        )
        return {row.pop("side"): row for row in rows}

    def tasks(self, store: Store) -> Row:
        """How many tasks are `shared`, and for each side its `tasks`, and its runs on any and on shared ones."""
        return store.rows(
            f"""SELECT countIf(n0 > 0 AND n1 > 0) AS shared, [countIf(n0 > 0), countIf(n1 > 0)] AS tasks,
                [sum(n0), sum(n1)] AS runs_on_any, [sumIf(n0, n1 > 0), sumIf(n1, n0 > 0)] AS runs_on_shared
            FROM (
                SELECT countIf(side = 0) AS n0, countIf(side = 1) AS n1
                FROM ({self._runs()} AND task != '') GROUP BY cityHash64(task)
            )""",
            **self.selection.params,
        )[0]

    def sums(
        self, store: Store, terms: Sequence[str], *, by_task: bool, paired: bool, bundles: int = 0, latest: int = 0
    ) -> pa.Table:
        """For each `bundle` of units and each `side`, the nth term's `sum{n}`, and in `has{n}` the units that have it.

        A unit is a task or a run, and its own bundle unless `bundles` limits their number. When `paired`, only shared
        tasks count, each by its mean. With `latest`, a side has only so many units, and one run of each.
        """
        unit, runs = _TASK if by_task else _RUN, self._runs()
        if paired:
            runs += f" AND task != '' AND {unit} IN (SELECT {unit} FROM ({runs}) GROUP BY 1 HAVING uniqExact(side) = 2)"
        if latest:
            newest = "ORDER BY started_at DESC, run_id LIMIT"
            runs = f"SELECT * FROM ({runs} {newest} 1 BY {unit}, side) {newest} {latest} BY side"
        per_unit = (f"{'avg' if paired else 'sum'}(toFloat64({sql})) AS term{n}" for n, sql in enumerate(terms))
        per_bundle = (f"sum(term{n}) AS sum{n}, countIf(term{n} > 0) AS has{n}" for n in range(len(terms)))
        return store.table(
            f"""SELECT {f"unit % {bundles}" if bundles else "unit"} AS bundle, side, {", ".join(per_bundle)} FROM (
                SELECT {unit} AS unit, side, {", ".join(per_unit)} FROM {with_labels(runs)} GROUP BY unit, side
            ) GROUP BY bundle, side""",
            **self.selection.params,
        )

    def _part(self, side: int) -> Selection:
        return self.periods[side] if self.periods else Selection(matching={self.by: self.names[side]})

    def _condition(self, side: int, time: str = "ended_at") -> str:
        return f"({self._part(side).where(time)})"

    def _runs(self, condition: str = HAS_ENDED) -> str:
        either = f"({self._condition(0)} OR {self._condition(1)})"
        if self.by in KEYS and not self.periods:  # two versions are a small part of `runs`, which is ordered by start
            of_loop = Selection(self.selection.loop).where()
            either += f""" AND started_at >= (SELECT min(started) FROM (
                SELECT started FROM runs_1h WHERE {of_loop} AND {either} UNION ALL SELECT started FROM open_runs FINAL
            ))"""
        return f"""SELECT *, toUInt8({self._condition(1)}) AS side FROM runs FINAL
            WHERE {self.selection.where()} AND {either} AND {condition}"""
