"""Figures over time, read from the rollups for all loops at once."""

import math
from dataclasses import dataclass

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.analysis.report import LoopReport
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import by_loop, totals
from vloop_otel.monitor.store.queries.loops import top_reasons
from vloop_otel.monitor.store.selection import Selection

STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MOST_POINTS, FEWEST_POINTS, RUNS_A_POINT = 200, 24, 10
REASONS_SHOWN, REASON_BARS = 6, 36
VERSIONS_MARKED = 3
NEW_RUNS = 5

_POINT = {
    "runs": figures.RUNS,
    "attempts": figures.MEAN_ATTEMPTS,
    "baseline": figures.BASELINE,
    **{name: figures.per_run(name) for name in ("generate_s", "verify_s")},
    **{name: figures.usd_per_run(name) for name in ("generate_usd", "verify_usd")},
}


@dataclass(frozen=True)
class Window:
    """The stretch of a loop's history that its charts show."""

    start: int
    end: int
    step: int
    onset: float | None  # of its newest firing alert

    @classmethod
    def of(cls, loop: LoopReport, onsets: list[float]) -> "Window":
        first, last = int(loop.first_at or 0), int(loop.last_at or 0) + MINUTE
        # Months of calm would squeeze an incident into the last few pixels.
        start = max(first, int(last - max(7 * DAY, 5 * (last - min(onsets))))) if onsets else first
        points = min(max(loop.runs * (last - start) / (last - first) / RUNS_A_POINT, FEWEST_POINTS), MOST_POINTS)
        step = next(step for step in STEPS if (last - start) / step <= points or step == STEPS[-1])
        return cls(start // step * step, last, step, max(onsets, default=None))


@dataclass(frozen=True)
class History:
    points: dict[str, list[float | None]]  # columns, with `time` in epoch seconds
    versions: list[tuple[int, str]]
    causes: list[Row]


def histories(store: Store, selection: Selection, windows: dict[str, Window]) -> dict[str, History]:
    steps = {loop: (window.start, window.step) for loop, window in windows.items()}
    points = by_loop(totals(store, selection, _POINT, by=("loop", "time"), steps=steps))
    versions = by_loop(totals(store, selection, {"first": figures.FIRST_AT}, by=("loop", "version"), rank=["first"]))
    bars = {loop: range(window.start, window.end, _bar_width(window)) for loop, window in windows.items()}
    onsets = {loop: int(window.onset or 0) for loop, window in windows.items()}
    causes = by_loop(top_reasons(store, selection, bars, onsets, REASONS_SHOWN))
    return {
        loop: History(
            {name: [_rounded(row[name]) for row in points[loop]] for name in ("time", *_POINT)},
            [
                (row["first"], row["version"])
                for row in versions[loop]
                if row["version"] and row["first"] >= window.start + window.step
            ][:VERSIONS_MARKED],
            [_cause(row, window, bars[loop]) for row in causes[loop]],
        )
        for loop, window in windows.items()
    }


def _cause(row: Row, window: Window, bars: range) -> Row:
    """A row of `top_reasons`. It is `new` if first seen in the last quarter of the window, and in several runs."""
    counts = dict(zip(*row["bars"], strict=True))
    new = row["first"] > window.end - (window.end - window.start) / 4 and row["runs"] >= NEW_RUNS and len(bars) >= 8
    return row | {"new": new, "bars": [counts.get(time, 0) for time in bars]}


def _bar_width(window: Window) -> int:
    return math.ceil((window.end - window.start) / window.step / REASON_BARS) * window.step


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.4g}") if isinstance(value, float) else value
