"""What open runs are spending, what ended runs have needed, and the spend of each hour."""

from collections.abc import Collection, Mapping, Sequence

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import IS_OPEN, ROW_USD, ROW_USD_OR_ZERO

_OPEN = f"FROM runs FINAL WHERE {IS_OPEN}"
_START = "toUnixTimestamp64Milli(started_at) / 1000"
_LONGEST_HOURS = 1000  # over which one run's spend is spread


def open_extremes(store: Store) -> list[Row]:
    """For each loop and environment with open runs: the most `tries` and `usd` of one, and the oldest `start`."""
    return store.rows(
        f"SELECT loop, environment, max(attempts) AS tries, max({ROW_USD_OR_ZERO}) AS usd, min({_START}) AS start "
        f"{_OPEN} GROUP BY loop, environment"
    )


def open_beyond(
    store: Store, loop: str, environments: Collection[str], *, attempts: int, usd: float, start: float, capped: bool
) -> list[Row]:
    """The three most expensive open runs that pass one of these, each with the `number` and `total_usd` of all.

    With `capped`, attempts within a run's own `max_attempts` do not count.
    """
    return store.rows(
        f"""WITH arrayFilter((template, fingerprint, verdict, advisory) -> verdict = 'rejected' AND NOT advisory
                AND (NOT stuck OR fingerprint = stuck_fingerprint),
            checks.template, checks.fingerprint, checks.verdict, checks.advisory) AS reasons
        SELECT run_id, trace_id, attempts, {ROW_USD} AS usd, {_START} AS start, attributes, reasons[-1] AS reason,
            countEqual(reasons, reason) AS repeats, count() OVER () AS number, sum({ROW_USD}) OVER () AS total_usd
        {_OPEN} AND loop = {{loop:String}} AND has({{environments:Array(String)}}, environment) AND (
            attempts > greatest({{attempts:UInt32}}, max_attempts * {capped:d})
            OR {ROW_USD_OR_ZERO} > {{usd:Float64}} OR {_START} < {{start:Float64}}
        ) ORDER BY usd DESC, attempts DESC, started_at, run_id LIMIT 3""",
        loop=loop,
        environments=list(environments),
        attempts=attempts,
        usd=usd,
        start=start,
    )


def most_needed(
    store: Store, handovers: Mapping[str, float], left_out: Sequence[tuple[str, float, float, float, float]]
) -> list[Row]:
    """The `number` of these loops' runs that came to an end of their own, and the most `tries` and `usd` of one.

    There is a row for each environment and each side of the loop's handover, and `at` is a time on that side.
    `left_out` has a loop, a first and last time, and the attempts and spend above which a run of that time is ignored.
    """
    return store.rows(
        f"""SELECT loop, environment, count() AS number, max(attempts) AS tries, max({ROW_USD_OR_ZERO}) AS usd,
            toUnixTimestamp(min(ended_at)) AS at
        FROM runs FINAL
        WHERE loop IN {{loops:Array(String)}} AND outcome NOT IN ('running', 'abandoned', 'cancelled', 'error')
            AND NOT arrayExists(
                out -> out.1 = loop AND toUnixTimestamp(ended_at) >= floor(out.2) AND {_START} <= out.3
                    AND (attempts > out.4 OR {ROW_USD_OR_ZERO} > out.5),
                {{left_out:Array(Tuple(String, Float64, Float64, Float64, Float64))}})
        GROUP BY loop, environment,
            toUnixTimestamp(ended_at) < {{handovers:Array(Float64)}}[indexOf({{loops:Array(String)}}, loop)]""",
        loops=list(handovers),
        handovers=list(handovers.values()),
        left_out=list(left_out),
    )


def hourly_spend(store: Store, loops: Collection[str], since: float) -> list[Row]:
    """The `usd` of each `hour`, open runs included. A run's spend is spread evenly over the hours that it lasted."""
    return store.rows(
        f"""WITH greatest(least(last - first + 1, {_LONGEST_HOURS}), 1) AS hours
        SELECT loop, environment, (last - arrayJoin(range(toUInt32(hours)))) * 3600 AS hour, sum(spent / hours) AS usd
        FROM (
            SELECT loop, environment, intDiv(toInt64(started), 3600) AS first, intDiv(toInt64(slot), 3600) AS last,
                {ROW_USD_OR_ZERO} AS spent
            FROM runs_1h FINAL WHERE loop IN {{loops:Array(String)}} AND slot >= {{since:UInt32}}
            UNION ALL
            SELECT loop, environment, intDiv(toInt64(started_at), 3600), intDiv(toInt64(ended_at), 3600),
                {ROW_USD_OR_ZERO}
            {_OPEN} AND loop IN {{loops:Array(String)}}
        ) WHERE spent > 0 GROUP BY loop, environment, hour""",
        loops=list(loops),
        since=max(int(since), 0),
    )
