"""Reduces the runs of two sides to sums over independent units.

Runs of one task succeed and fail together, so the unit is the task; a run without one is its own unit. Past a few
thousand units, ClickHouse adds them up in random bundles, which are just as independent.
"""

from dataclasses import dataclass

import numpy as np

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.advice.labels import LABELS
from vloop_otel.monitor.analysis.compare.measures import MEASURES
from vloop_otel.monitor.analysis.compare.sides import Sides
from vloop_otel.monitor.analysis.compare.statistics import FEWEST_UNITS, Sums
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row

BUNDLES = 4096
FEWEST_RUNS = 10  # on each side, for intervals
EXACT_BELOW = 30  # runs on a side, up to which the exact test decides if it need set no repeat of a task aside
EXACT_UNITS = 2000  # of the larger side; more would add nothing against so few
LARGEST_SUM = 1e100  # its square must stay finite
_SIDES = (0, 1)
_TASK = "if(task = '', cityHash64(loop, started_at, run_id), cityHash64(task))"


@dataclass(frozen=True)
class Side:
    name: str
    runs: int
    compared_runs: int
    tasks: int
    max_attempts: list[int]  # the caps that were declared
    loops: int
    running: int
    unpriced_runs: int
    verifiers: list[str]


@dataclass(frozen=True)
class Sample:
    sides: tuple[Side, Side]
    shared_tasks: int
    paired: bool  # only the shared tasks count, and each counts the same
    by_task: bool  # false where there were too few tasks to be the units
    sums: dict[str, Sums]
    singles: dict[str, Sums] | None = None  # for the exact test: the latest run of each unit on each side


def draw(store: Store, sides: Sides) -> Sample:
    runs = f"FROM runs FINAL WHERE {sides.selection.where()} AND ({sides.condition(0)} OR {sides.condition(1)})"
    facts = _facts(store, sides, runs)
    runs += " AND outcome != 'running'"
    tasks = store.rows(
        f"""SELECT countIf(n0 > 0) AS tasks0, countIf(n1 > 0) AS tasks1, countIf(n0 > 0 AND n1 > 0) AS shared,
            sumIf(n0, n1 > 0) AS shared0, sumIf(n1, n0 > 0) AS shared1, sum(n0) AS named0, sum(n1) AS named1
        FROM (
            SELECT countIf({sides.condition(0)}) AS n0, count() - n0 AS n1 {runs} AND task != ''
            GROUP BY cityHash64(task)
        )""",
        **sides.params,
    )[0]
    units = [tasks[f"tasks{side}"] + facts[side]["runs"] - tasks[f"named{side}"] for side in _SIDES]
    by_task = min(units) >= FEWEST_UNITS
    # A handful of tasks in common is no reason to set most runs aside.
    paired = tasks["shared"] >= FEWEST_UNITS and any(2 * tasks[f"shared{s}"] >= facts[s]["runs"] for s in _SIDES)
    first, second = (
        Side(
            name=sides.names[side],
            compared_runs=tasks[f"shared{side}"] if paired else facts[side]["runs"],
            tasks=tasks[f"tasks{side}"],
            **facts[side],
        )
        for side in _SIDES
    )
    unit = _TASK if by_task else "cityHash64(loop, started_at, run_id)"
    bundled = (sum(units) if by_task else first.runs + second.runs) > 2 * BUNDLES
    if paired:
        shared = f"SELECT {unit} {runs} GROUP BY 1 HAVING uniqExact({sides.condition(1)}) = 2"
        runs += f" AND task != '' AND {unit} IN ({shared})"
    sums, singles = _sums(store, sides, runs, unit, paired=paired, bundled=bundled), None
    fewest = min(first.compared_runs, second.compared_runs)
    repeats = by_task and sum(units) < first.runs + second.runs
    if fewest < (FEWEST_RUNS if repeats else EXACT_BELOW):
        latest = f"SELECT * {runs} ORDER BY started_at DESC, run_id LIMIT 1 BY {unit}, {sides.condition(1)}"
        runs = f"FROM ({latest}) ORDER BY started_at DESC, run_id LIMIT {EXACT_UNITS} BY {sides.condition(1)}"
        singles = _sums(store, sides, runs, unit, paired=paired, bundled=False)
    return Sample((first, second), tasks["shared"], paired, by_task, sums, singles)


def _facts(store: Store, sides: Sides, runs: str) -> dict[int, Row]:
    rows = store.rows(
        f"""SELECT toUInt8({sides.condition(1)}) AS side, countIf(outcome != 'running') AS runs,
            count() - runs AS running, uniqExact(loop) AS loops, countIf(unpriced_steps > 0) AS unpriced_runs,
            arraySort(groupUniqArrayIf(t.max_attempts, t.max_attempts > 0)) AS max_attempts,
            arraySort(groupUniqArrayArray(checks.verifier)) AS verifiers
        FROM (SELECT * {runs}) AS t GROUP BY side HAVING runs > 0""",
        **sides.params,
    )
    facts = {row.pop("side"): row for row in rows}
    for side in _SIDES:
        if side not in facts:
            raise InputError(
                f"The {sides.by} {sides.names[side]!r} has no run that has ended and that retention has kept. "
                "`vloop report` shows what is stored."
            )
    return facts


def _sums(store: Store, sides: Sides, runs: str, unit: str, *, paired: bool, bundled: bool) -> dict[str, Sums]:
    terms = dict.fromkeys(sql for measure in MEASURES for sql in (measure.part, measure.whole))
    # Most measures share a denominator, and each distinct sum costs memory for every task.
    columns = {sql: f"c{number}" for number, sql in enumerate(terms)}
    per_unit = ", ".join(f"sum(toFloat64({sql})) AS {name}" for sql, name in columns.items())
    weight = "1 / runs" if paired else "1"
    per_bundle = ", ".join(f"sum({name} * {weight}) AS sum_{name}" for name in columns.values())
    present = ", ".join(f"countIf({columns[sql]} > 0) AS has_{columns[sql]}" for sql in {m.whole for m in MEASURES})
    table = store.table(
        f"""SELECT {f"unit % {BUNDLES}" if bundled else "unit"} AS bundle, side, {per_bundle}, {present} FROM (
            SELECT {unit} AS unit, toUInt8({sides.condition(1)}) AS side, count() AS runs, {per_unit}
            FROM (SELECT * {runs}) AS chosen LEFT JOIN {LABELS} AS told USING run_id
            GROUP BY unit, side
        ) GROUP BY bundle, side""",
        **sides.params,
    )
    bundles, rows = np.unique(table["bundle"].to_numpy(), return_inverse=True)

    def grid(name: str) -> np.ndarray:
        values = np.zeros((2, len(bundles)))
        values[table["side"].to_numpy(), rows] = table[name].to_numpy()
        return values

    def sums(part: str, whole: str) -> Sums:
        found = Sums(grid(f"sum_{part}"), grid(f"sum_{whole}"), grid(f"has_{whole}").sum(1))
        sane = (np.abs(found.part) < LARGEST_SUM).all()
        return found if sane else Sums(np.zeros_like(found.part), np.zeros_like(found.whole), np.zeros(2))

    return {m.name: sums(columns[m.part], columns[m.whole]) for m in MEASURES}
