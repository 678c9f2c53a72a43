"""Facts about loops that take more than plain totals."""

from vloop_otel.model.units import finite
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import IS_OPEN, LAST_AT, PRICED_SPEND, REASON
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
    """Each loop's reasons, with when each was `first` seen and its count in each bar.

    They are ranked by the `rise` in the share of runs that meet them since the loop's onset. With none, by count.
    """
    steps = {loop: (times.start, times.step) for loop, times in bars.items()}
    place = "indexOf({names:Array(String)}, toString(loop))"
    since = f"at + grain > {{onsets:Array(UInt32)}}[{place}]"
    sides, times = {"before": f"sumIf(runs, NOT {since})", "after": f"sumIf(runs, {since})"}, [onsets[n] for n in bars]
    runs = {row["loop"]: row for row in totals(store, selection, sides, steps=steps, onsets=times)}
    shares = {side: f"{sql} / greatest(any({{{side}:Array(UInt64)}}[{place}]), 1)" for side, sql in sides.items()}
    figures = REASON | {
        "first": "min(at)",
        "bars": "sumMapIf([time], [rejections], at >= start)",
        "rise": f"if(any({{onsets:Array(UInt32)}}[{place}]) > 0, {shares['after']} - {shares['before']}, 0)",
    }
    return totals(
        store,
        selection,
        figures,
        of="reasons",
        by=("loop", "fingerprint"),
        steps=steps,
        rank=("rise", "count"),
        most=most,
        onsets=times,
        before=[runs.get(loop, {}).get("before", 0) for loop in bars],
        after=[runs.get(loop, {}).get("after", 0) for loop in bars],
    )


def named_environments(store: Store, loop: str) -> bool:
    return bool(
        store.value("SELECT 1 FROM runs_1h WHERE loop = {loop:String} AND environment != '' LIMIT 1", loop=loop)
    )


def last_runs(store: Store, loop: str | None = None) -> dict[Place, int]:
    """The minute in which the latest run ended."""
    rows = totals(store, Selection(loop), {"at_last": LAST_AT}, by=("loop", "environment"))
    return {(row["loop"], row["environment"]): row["at_last"] for row in rows}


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
