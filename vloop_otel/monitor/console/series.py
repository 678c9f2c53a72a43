"""Figures over time, read from the rollups for any number of loops at once."""

import math
from dataclasses import dataclass

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import by_loop, totals
from vloop_otel.monitor.store.queries.loops import top_reasons
from vloop_otel.monitor.store.selection import Selection

STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY)
MOST_POINTS, FEWEST_POINTS, RUNS_A_POINT = 180, 26, 8
REASON_BARS = 36
MANY_RUNS = 100_000  # beyond which a long chart is drawn by the day
NEW_RUNS = 5

# What a table says of a loop, or of a segment of one.
SUMMARY = {
    "runs": figures.RUNS,
    "mean_attempts": figures.MEAN_ATTEMPTS,
    "first_pass_rate": figures.FIRST_PASS,
    "acceptance_rate": figures.ACCEPTANCE,
    "stuck_runs": figures.STUCK_RUNS,
    "usd_per_accepted": figures.USD_PER_ACCEPTED,
}
_POINT = {
    "runs": figures.RUNS,
    "attempts": figures.MEAN_ATTEMPTS,
    "baseline": figures.BASELINE,
    "accepted": figures.ACCEPTANCE,
    "first_pass": figures.FIRST_PASS,
    "stuck": figures.STUCK_SHARE,
    **{name: figures.per_run(name) for name in ("generate_s", "verify_s")},
    **{name: figures.usd_per_run(name) for name in ("generate_usd", "verify_usd")},
    "versions": "groupUniqArray(20)(toString(version))",
}


@dataclass(frozen=True)
class Window:
    """The stretch of time that a loop's charts show."""

    times: range  # the start of each step
    onset: float | None = None  # of the newest incident that is open
    daily: bool = False  # it is read from the daily rollups, which have no baseline

    @classmethod
    def of(cls, start: float, end: float, runs: float, most: int = MOST_POINTS, onset: float | None = None) -> "Window":
        """Steps are as short as they can be while each holds a few runs."""
        points = min(max(runs / RUNS_A_POINT, FEWEST_POINTS), most)
        step = next((step for step in STEPS if (end - start) / step <= points), STEPS[-1])
        daily = runs > MANY_RUNS and step > HOUR and end - start > 6 * DAY
        step = max(step, DAY) if daily else step
        first = int(start) // step * step
        return cls(range(first, max(math.ceil(end / step) * step, first + step), step), onset, daily)

    @property
    def bars(self) -> range:
        return self.times[:: math.ceil(len(self.times) / REASON_BARS)]


@dataclass(frozen=True)
class History:
    window: Window
    points: dict[str, list[float | None]]  # a value for each step
    versions: dict[str, int]  # when each appeared, of those that were not there from the start


def histories(store: Store, selection: Selection, windows: dict[str, Window]) -> dict[str, History]:
    steps = {loop: (window.times.start, window.times.step) for loop, window in windows.items()}
    daily = all(window.daily for window in windows.values())
    asked = _POINT | {"baseline": "CAST(NULL, 'Nullable(Float64)')"} if daily else _POINT
    rows = by_loop(totals(store, selection, asked, by=("loop", "time"), steps=steps))
    return {loop: _history(window, rows[loop]) for loop, window in windows.items()}


def trends(store: Store, selection: Selection, windows: dict[str, Window]) -> dict[str, list[float | None]]:
    """Mean attempts alone."""
    steps = {loop: (window.times.start, window.times.step) for loop, window in windows.items()}
    rows = totals(store, selection, {"mean": figures.MEAN_ATTEMPTS}, by=("loop", "time"), steps=steps)
    means = {(row["loop"], row["time"]): row["mean"] for row in rows}
    return {loop: [means.get((loop, time)) for time in window.times] for loop, window in windows.items()}


def causes(store: Store, selection: Selection, windows: dict[str, Window], most: int) -> dict[str, list[Row]]:
    """Rows of `top_reasons`. One is `new` if it is in several runs, and was first seen in the last quarter."""
    onsets = {loop: int(window.onset or 0) for loop, window in windows.items()}
    rows = by_loop(top_reasons(store, selection, {loop: each.bars for loop, each in windows.items()}, onsets, most))
    for loop, found in rows.items():
        bars, began = windows[loop].bars, min(row["first"] for row in found)
        for row in found:
            counts = dict(zip(*row["bars"], strict=True))
            late = row["first"] > bars.stop - (bars.stop - max(bars.start, began)) / 4
            row["new"] = late and row["runs"] >= NEW_RUNS and bars.stop - began >= 8 * bars.step
            row["bars"] = [counts.get(time, 0) for time in bars]
    return rows


def _history(window: Window, rows: list[Row]) -> History:
    appeared: dict[str, int] = {}
    for row in rows:
        appeared = dict.fromkeys(row["versions"], int(row["time"])) | appeared
    at = {row["time"]: row for row in rows}
    points = {name: [at.get(time, {}).get(name) for time in window.times] for name in _POINT if name != "versions"}
    return History(window, points, {name: time for name, time in appeared.items() if name and time > rows[0]["time"]})
