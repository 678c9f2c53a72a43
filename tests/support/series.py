"""A loop's mean attempts and baseline over time, counted apart from the dashboards and the page."""

from dataclasses import dataclass

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection


@dataclass(frozen=True)
class Point:
    time: float  # the start of the step
    runs: int
    mean_attempts: float
    baseline: float | None  # what AttemptsDrift expected; None while the loop was warming up


def attempts_series(store: Store, loop: str, since: float | None = None, step: int = 3600) -> list[Point]:
    """A loop's mean attempts and its baseline, for each step of so many seconds that had runs."""
    rows = store.rows(
        f"""
        SELECT intDiv(toUnixTimestamp(slot), {int(step)}) * {int(step)} AS time, sum(n) AS runs,
               sum(total) / sum(n) AS mean_attempts,
               sumIf(mean * n, mean > 0) / nullIf(sumIf(n, mean > 0), 0) AS baseline
        FROM (
            SELECT slot, environment, toStartOfHour(slot) AS hour, sum(runs) AS n, sum(attempts * runs) AS total
            {Selection(loop, since).rollup("runs", step)} GROUP BY slot, environment
        ) AS observed
        LEFT JOIN (
            SELECT environment, hour, mean_attempts AS mean FROM baselines FINAL WHERE loop = {{loop:String}}
        ) AS expected USING (environment, hour)
        GROUP BY time ORDER BY time
        """,
        loop=loop,
    )
    return [Point(**row) for row in rows]
