"""What `vloop doctor` asks of the store."""

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import DAYS_SUMMED

WEEK_S = 7 * DAY

_LOOPS = f"""
SELECT loop, {figures.RUNS} AS total, sumIf(runs, outcome = 'abandoned') AS abandoned,
    sumIf(runs, outcome = 'unverified') AS unverified, sum(unpriced_steps) AS unpriced,
    toUnixTimestamp(minIf(started, unpriced_steps > 0)) AS unpriced_since,
    groupUniqArrayArray(5)(arrayFilter((name, steps) -> steps > 0 AND name != '', by_model.1, by_model.8)) AS models
FROM runs_1h FINAL JOIN (SELECT loop, max(slot) AS latest FROM runs_1h FINAL GROUP BY loop) AS ends USING loop
WHERE slot > latest - {WEEK_S} GROUP BY loop
"""
_UNPRICED = """
SELECT model, multiIf(unpriced != '', unpriced, model = '', 'no model is named', 'no rate was found') AS why,
    uniqExact(run_id, id) AS steps
FROM events WHERE loop IN {loops:Array(String)} AND started_at >= toDateTime({since:UInt32}) AND usd IS NULL
    AND (unpriced != '' OR input_tokens > 0 OR output_tokens > 0)
GROUP BY model, why ORDER BY steps DESC, model, why LIMIT 10
"""
_ADJUSTED = f"""
SELECT adjusted, count() AS events FROM events FINAL
WHERE adjusted != '' AND received_at > now() - {WEEK_S} GROUP BY adjusted ORDER BY adjusted
"""
_FOLDED = f"""
SELECT key, groupUniqArray(loop) AS loops
FROM places FINAL JOIN (SELECT loop, max(day) AS latest FROM places GROUP BY loop) AS ends USING loop
WHERE day > latest - {WEEK_S} AND names[-1] = '{OTHER}' GROUP BY key ORDER BY key
"""
_OLD_FEEDS = """
SELECT name FROM system.tables WHERE database = currentDatabase() AND startsWith(name, 'events_from_')
    AND engine = 'MaterializedView' AND NOT arrayAll(key -> position(as_select, key) > 0, {keys:Array(String)})
"""
# Hours that another process may be deriving right now are left out.
_MISCOUNTED = f"""
SELECT count() FROM (
    SELECT intDiv(toUnixTimestamp(started), {HOUR}) AS hour FROM (
        SELECT toDateTime(started_at, 'UTC') AS started, [1, 0, 0]::Array(UInt64) AS counts FROM runs FINAL
        WHERE {figures.HAS_ENDED}
        UNION ALL SELECT started, [0, runs, 0] FROM runs_1m FINAL
        UNION ALL SELECT started, [0, 0, runs] FROM runs_1h FINAL
    )
    WHERE started >= toDateTime({{horizon:UInt32}})
    GROUP BY hour HAVING arrayUniq(sumForEach(counts)) > 1
)
WHERE hour NOT IN (SELECT intDiv(max(first), {HOUR}) FROM marks GROUP BY id HAVING sum(open) > 0)
"""
_MISCOUNTED_DAYS = f"""
SELECT count() FROM (
    SELECT intDiv(toUnixTimestamp(started), {DAY}) AS day FROM (
        SELECT slot, started, [runs, 0, 0] AS counts FROM runs_1h FINAL
        UNION ALL SELECT slot, started, [0, runs, 0] FROM runs_1d_split FINAL
        UNION ALL SELECT slot, started, [0, 0, runs] FROM runs_1d FINAL
    )
    WHERE slot < toDateTime({{summed:UInt32}}) AND started >= toDateTime({{horizon:UInt32}})
    GROUP BY day HAVING arrayUniq(sumForEach(counts)) > 1
)
WHERE day NOT IN (SELECT intDiv(max(first), {DAY}) FROM marks GROUP BY id HAVING sum(open) > 0)
"""


def recent_loops(store: Store) -> list[Row]:
    """Of each loop, the last week in which it ran."""
    return store.rows(_LOOPS)


def unpriced_steps(store: Store, loops: list[Row]) -> list[Row]:
    """In some of `recent_loops`, how many `steps` of each `model` have usage but no price, and `why`."""
    since = min(row["unpriced_since"] for row in loops)
    return store.rows(_UNPRICED, loops=[row["loop"] for row in loops], since=since)


def adjusted_events(store: Store) -> dict[str, int]:
    """For each field, how many of the last week's events were stored without the value that they came with."""
    return {row["adjusted"]: row["events"] for row in store.rows(_ADJUSTED)}


def folded_keys(store: Store) -> dict[str, list[str]]:
    """Each list of places that was over its limit in the last week in which a loop ran, with those loops."""
    return {row["key"]: sorted(row["loops"]) for row in store.rows(_FOLDED)}


def feeds_without(store: Store, keys: list[str]) -> list[str]:
    """The views on a Collector's table that do not read all of these log attributes."""
    return [row["name"] for row in store.rows(_OLD_FEEDS, keys=keys)]


def miscounted_hours(store: Store) -> int:
    """In how many hours `runs` and its rollups disagree, as they do when files have gone without a trace."""
    with store.deriving():
        limits = {"horizon": horizon(store), "summed": store.fact(DAYS_SUMMED)}
        return int(store.value(_MISCOUNTED, **limits) or 24 * store.value(_MISCOUNTED_DAYS, **limits))


def version(store: Store) -> str:
    return str(store.value("SELECT version()"))
