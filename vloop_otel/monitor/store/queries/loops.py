"""Facts about loops that take more than plain totals."""

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import HAS_ENDED, REASON
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection


def loop_names(store: Store) -> list[str]:
    return [row["loop"] for row in store.rows("SELECT DISTINCT loop FROM runs_1h ORDER BY loop")]


def running(store: Store, selection: Selection) -> dict[str, int]:
    """How many runs of each loop are open."""
    if selection.matching:  # `open_runs` is far smaller, but has no dimensions
        query = f"SELECT loop, count() AS open FROM runs FINAL WHERE {selection.where()} AND NOT {HAS_ENDED}"
    else:
        query = f"SELECT loop, sum(runs) AS open FROM open_runs FINAL WHERE {selection.where('quiet_since')}"
    return {row["loop"]: row["open"] for row in store.rows(f"{query} GROUP BY loop", **selection.params)}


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


def last_runs(store: Store) -> dict[str, int]:
    """The minute in which each loop's latest run ended. The hourly rollup says where to look."""
    rows = store.rows(
        """SELECT loop, toUnixTimestamp(max(slot)) AS at FROM runs_1m FINAL
        WHERE (loop, toStartOfHour(slot)) IN (SELECT loop, max(slot) FROM runs_1h FINAL GROUP BY loop) GROUP BY loop"""
    )
    return {row["loop"]: row["at"] for row in rows}


def latest_baselines(store: Store) -> dict[str, float]:
    rows = store.rows("SELECT loop, argMax(mean_attempts, hour) AS latest FROM baselines FINAL GROUP BY loop")
    return {row["loop"]: row["latest"] for row in rows}


def lost_events(store: Store, since: float | None = None, until: float | None = None) -> dict[str, int]:
    """By cause, as journals reported them. They belong to no loop."""
    rows = store.rows(
        f"""SELECT error, sum(count) AS lost FROM events FINAL
        WHERE loop = '' AND kind = 'loss' AND {Selection(None, since, until).period("ts")}
        GROUP BY error ORDER BY error"""
    )
    return {row["error"]: row["lost"] for row in rows}
