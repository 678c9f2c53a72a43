"""Facts about loops that take more than plain totals."""

from vloop_otel.model.units import finite
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import IS_OPEN, PRICED_SPEND, REASON
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection, key_sql

Place = tuple[str, str]  # a loop and an environment


def running(store: Store, selection: Selection, split: str | None = None) -> list[Row]:
    """How many runs are open and what they have spent, for each `loop` and each `value` of the key `split`."""
    rows = store.rows(
        f"""SELECT loop, {"''" if split is None else key_sql(split)} AS value, count() AS running,
            {PRICED_SPEND} AS running_usd
        FROM runs FINAL WHERE {selection.where()} AND {IS_OPEN}
        GROUP BY loop, value""",
        **selection.params,
    )
    return [finite(row) for row in rows]


def top_reasons(
    store: Store, selection: Selection, bars: dict[str, range], onsets: dict[str, int], most: int
) -> list[Row]:
    """Each loop's most common reasons since its onset, with when each was `first` seen and its count in each bar."""
    steps = {loop: (times.start, times.step) for loop, times in bars.items()}
    onset = "{onsets:Array(UInt32)}[indexOf({names:Array(String)}, toString(loop))]"
    figures = REASON | {
        "first": "min(at)",
        "bars": "sumMapIf([time], [rejections], at >= start)",
        "lately": f"sumIf(rejections, at + grain > {onset})",
    }
    return totals(
        store,
        selection,
        figures,
        of="reasons",
        by=("loop", "fingerprint"),
        steps=steps,
        rank=("lately", "count"),
        most=most,
        onsets=[onsets[loop] for loop in bars],
    )


def last_runs(store: Store) -> dict[Place, int]:
    """The minute in which the latest run ended. The hourly rollup says where to look."""
    rows = store.rows(
        """SELECT loop, environment, toUnixTimestamp(max(slot)) AS at FROM runs_1m FINAL
        WHERE (loop, toStartOfHour(slot)) IN (SELECT loop, max(slot) FROM runs_1h FINAL GROUP BY loop, environment)
        GROUP BY loop, environment"""
    )
    return {(row["loop"], row["environment"]): row["at"] for row in rows}


def latest_baselines(store: Store) -> dict[Place, float]:
    rows = store.rows(
        """SELECT loop, environment, argMax(mean_attempts, hour) AS latest FROM baselines FINAL
        GROUP BY loop, environment"""
    )
    return {(row["loop"], row["environment"]): row["latest"] for row in rows}


def lost_events(store: Store, since: float | None = None, until: float | None = None) -> dict[str, int]:
    """By cause, as journals reported them. They belong to no loop."""
    rows = store.rows(
        f"""SELECT error, sum(count) AS lost FROM events FINAL
        WHERE loop = '' AND kind = 'loss' AND {Selection(None, since, until).period("ts")}
        GROUP BY error ORDER BY error"""
    )
    return {row["error"]: row["lost"] for row in rows}
