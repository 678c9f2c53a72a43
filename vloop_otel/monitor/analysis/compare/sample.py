"""Reduces the runs of two sides to sums over independent units.

Runs of one task succeed and fail together, so the unit is the task; a run without one is its own unit. Past a few
thousand units, ClickHouse adds them up in random bundles, which are just as independent.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.compare.measures import MEASURES, Measure
from vloop_otel.monitor.analysis.compare.statistics import FEWEST_UNITS, Sums
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.compare import Sides

BUNDLES = 4096
FEWEST_RUNS = 10  # on each side, for intervals
EXACT_BELOW = 30  # runs on a side, up to which the exact test decides if it need set no repeat of a task aside
EXACT_UNITS = 2000  # of the larger side; more would add nothing against so few
LARGEST_SUM = 1e100  # its square must stay finite
# Most measures share a denominator, and each distinct sum costs memory for every task.
_TERMS = list(dict.fromkeys(sql for measure in MEASURES for sql in (measure.part, measure.whole)))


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
    facts, tasks = sides.facts(store), sides.tasks(store)
    if missing := [name for side, name in enumerate(sides.names) if side not in facts]:
        raise InputError(
            f"The {sides.by} {missing[0]!r} has no run that has ended and that retention has kept. "
            "`vloop report` shows what is stored."
        )
    runs = np.array([facts[0]["runs"], facts[1]["runs"]])
    units = runs - tasks["runs_on_any"] + tasks["tasks"]
    by_task = bool(units.min() >= FEWEST_UNITS)
    if not by_task:
        units = runs
    # A handful of tasks in common is no reason to set most runs aside.
    paired = tasks["shared"] >= FEWEST_UNITS and any(tasks["runs_on_shared"] >= runs / 2)
    compared = tasks["runs_on_shared"] if paired else runs.tolist()
    first, second = (
        Side(sides.names[side], compared_runs=compared[side], tasks=tasks["tasks"][side], **facts[side])
        for side in (0, 1)
    )
    read = partial(sides.sums, store, _TERMS, by_task=by_task, paired=paired)
    sums = _by_measure(read(bundles=BUNDLES if units.sum() > 2 * BUNDLES else 0))
    exact = min(compared) < (FEWEST_RUNS if any(units < runs) else EXACT_BELOW)
    singles = _by_measure(read(latest=EXACT_UNITS)) if exact else None
    return Sample((first, second), tasks["shared"], paired, by_task, sums, singles)


def _by_measure(table: pa.Table) -> dict[str, Sums]:
    bundles, rows = np.unique(table["bundle"].to_numpy(), return_inverse=True)

    def grid(prefix: str, term: str) -> np.ndarray:
        values = np.zeros((2, len(bundles)))
        values[table["side"].to_numpy(), rows] = table[f"{prefix}{_TERMS.index(term)}"].to_numpy()
        return values

    def sums(measure: Measure) -> Sums:
        part, whole = grid("sum", measure.part), grid("sum", measure.whole)
        if (np.abs(part) < LARGEST_SUM).all():
            return Sums(part, whole, grid("has", measure.whole).sum(1))
        return Sums(np.zeros_like(part), np.zeros_like(whole), np.zeros(2))

    return {measure.name: sums(measure) for measure in MEASURES}
