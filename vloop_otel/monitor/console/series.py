"""Figures over time, read from the rollups for all loops at once."""

import math
from dataclasses import dataclass, field
from typing import Any

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.analysis.report import LoopReport
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection

STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MOST_POINTS, FEWEST_POINTS, RUNS_A_POINT = 200, 24, 10
REASONS_SHOWN, REASON_BARS = 6, 36
VERSIONS_MARKED = 3
NEW_RUNS = 5

_FIGURES = {
    "attempts": "sum(total) / sum(n)",
    "baseline": "sumIf(expected * n, expected > 0) / nullIf(sumIf(n, expected > 0), 0)",
    **{name: f"sum(t.{name}) / sum(n)" for name in ("generate_usd", "verify_usd", "generate_s", "verify_s")},
}
_WINDOW = """indexOf({names:Array(String)}, toString(loop)) AS place, {starts:Array(UInt32)}[place] AS start,
    greatest({steps:Array(UInt32)}[place], 1) AS step"""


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
class Cause:
    template: str
    rejections: int
    runs: int
    stuck_runs: int
    new: bool  # first seen in the last quarter of the window, and in several runs
    bars: list[int]


@dataclass
class History:
    points: dict[str, list[float | None]] = field(default_factory=dict)  # columns, with `time` in epoch seconds
    versions: list[tuple[int, str]] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)


def histories(store: Store, selection: Selection, windows: dict[str, Window]) -> dict[str, History]:
    found = {loop: History() for loop in windows}
    if not windows:
        return found
    grain = min(window.step for window in windows.values())
    params: dict[str, Any] = selection.params | {
        "names": list(windows),
        "starts": [window.start for window in windows.values()],
        "steps": [window.step for window in windows.values()],
    }
    columns = ("time", "runs", *_FIGURES)
    for row in store.rows(_points(selection, grain), **params):
        times, *figures = zip(*row["points"], strict=True)
        rounded = ([_rounded(value) for value in column] for column in figures)
        found[row["loop"]].points = dict(zip(columns, (list(times), *rounded), strict=True))
    for row in store.rows(_versions(selection), **params):
        found[row["loop"]].versions.append((row["first"], row["version"]))
    widths = {loop: _bar_width(window) for loop, window in windows.items()}
    onsets = [int(window.onset or 0) for window in windows.values()]
    for row in store.rows(_causes(selection, grain), **params | {"steps": list(widths.values())}, onsets=onsets):
        window, counts = windows[row["loop"]], dict(zip(*row["bars"], strict=True))
        bars = [counts.get(bar, 0) for bar in range(math.ceil((window.end - window.start) / widths[row["loop"]]))]
        new = row["first"] > window.end - (window.end - window.start) / 4 and row["met"] >= NEW_RUNS and len(bars) >= 8
        found[row["loop"]].causes.append(Cause(row["name"], row["count"], row["met"], row["stuck"], new, bars))
    return found


def _bar_width(window: Window) -> int:
    return math.ceil((window.end - window.start) / window.step / REASON_BARS) * window.step


def _rounded(value: float | None) -> float | None:
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    return value


def _points(selection: Selection, grain: int) -> str:
    figures = ", ".join(f"{sql} AS {name}" for name, sql in _FIGURES.items())
    return f"""SELECT loop, arraySort(p -> p.1, groupArray((time, runs, {", ".join(_FIGURES)}))) AS points FROM (
        SELECT loop, time, sum(n) AS runs, {figures}
        FROM (
            WITH {_WINDOW}
            SELECT loop, intDiv(toUnixTimestamp(slot), step) * step AS time, toStartOfHour(slot) AS hour, runs AS n,
                attempts * runs AS total, generate_usd, verify_usd, generate_s, verify_s
            {selection.rollup("runs", grain)} AND place > 0 AND toUnixTimestamp(slot) >= start
        ) AS t LEFT JOIN (SELECT loop, hour, mean_attempts AS expected FROM baselines FINAL) AS b USING (loop, hour)
        GROUP BY loop, time
    ) GROUP BY loop"""


def _versions(selection: Selection) -> str:
    return f"""WITH {_WINDOW}
        SELECT loop, version, toUnixTimestamp(min(slot)) AS first
        {selection.rollup("runs", MINUTE)} AND place > 0 AND version != ''
        GROUP BY loop, version HAVING first >= any(start + step) ORDER BY first DESC LIMIT {VERSIONS_MARKED} BY loop"""


def _causes(selection: Selection, grain: int) -> str:
    """The most common causes; while an alert fires, the most common since it began."""
    return f"""WITH {_WINDOW}, toUnixTimestamp(slot) AS at
        SELECT loop, if(max(template) = '', fingerprint, max(template)) AS name, sum(rejections) AS count,
            sum(runs) AS met, sum(stuck_runs) AS stuck, min(at) AS first,
            sumMapIf([intDiv(at - start, step)], [rejections], at >= start) AS bars
        {selection.rollup("reasons", grain)} AND place > 0 GROUP BY loop, fingerprint
        ORDER BY sumIf(rejections, at + {min(grain, HOUR)} > {{onsets:Array(UInt32)}}[place]) DESC, count DESC, name
        LIMIT {REASONS_SHOWN} BY loop"""
