"""What `vloop doctor` asks of the store."""

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import BY_OUTCOME, HAS_ENDED, RUNS
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import DAYS_SUMMED

WEEK_S = 7 * DAY


def recent_loops(store: Store) -> list[Row]:
    """Of each loop, the last week in which it ran."""
    return store.rows(
        f"""SELECT loop, {RUNS} AS total, {BY_OUTCOME["abandoned"]} AS abandoned,
            {BY_OUTCOME["unverified"]} AS unverified, sum(unpriced_steps) AS unpriced,
            toUnixTimestamp(minIf(started, unpriced_steps > 0)) AS unpriced_since,
            groupUniqArrayArray(5)(arrayFilter((name, n) -> n > 0 AND name != '', by_model.1, by_model.8)) AS models
        FROM runs_1h FINAL JOIN (SELECT loop, max(slot) AS latest FROM runs_1h FINAL GROUP BY loop) AS ends USING loop
        WHERE slot > latest - {WEEK_S} GROUP BY loop"""
    )


def unpriced_steps(store: Store, loops: list[Row]) -> list[Row]:
    """In some of `recent_loops`, how many `steps` of each `model` have usage but no price, and `why`."""
    return store.rows(
        """SELECT model, uniqExact(run_id, id) AS steps,
            multiIf(unpriced != '', unpriced, model = '', 'no model is named', 'no rate was found') AS why
        FROM events WHERE loop IN {loops:Array(String)} AND started_at >= toDateTime({since:UInt32}) AND usd IS NULL
            AND (unpriced != '' OR input_tokens > 0 OR output_tokens > 0)
        GROUP BY model, why ORDER BY steps DESC, model, why LIMIT 10""",
        loops=[row["loop"] for row in loops],
        since=min(row["unpriced_since"] for row in loops),
    )


def adjusted_events(store: Store) -> dict[str, int]:
    """For each field, how many of the last week's events were stored without the value that they came with."""
    query = f"""SELECT adjusted, count() AS events FROM events FINAL
        WHERE adjusted != '' AND received_at > now() - {WEEK_S} GROUP BY adjusted ORDER BY adjusted"""
    return {row["adjusted"]: row["events"] for row in store.rows(query)}


def folded_keys(store: Store) -> dict[str, list[str]]:
    """Each list of places that was over its limit in the last week in which a loop ran, with those loops."""
    query = f"""SELECT key, groupUniqArray(loop) AS loops
        FROM places FINAL JOIN (SELECT loop, max(day) AS latest FROM places GROUP BY loop) AS ends USING loop
        WHERE day > latest - {WEEK_S} AND names[-1] = '{OTHER}' GROUP BY key ORDER BY key"""
    return {row["key"]: sorted(row["loops"]) for row in store.rows(query)}


def feeds_without(store: Store, keys: list[str]) -> list[str]:
    """The views on a Collector's table that do not read all of these log attributes."""
    query = """SELECT name FROM system.tables WHERE database = currentDatabase() AND startsWith(name, 'events_from_')
        AND engine = 'MaterializedView' AND NOT arrayAll(key -> position(as_select, key) > 0, {keys:Array(String)})"""
    return [row["name"] for row in store.rows(query, keys=keys)]


def miscounted_hours(store: Store) -> int:
    """In how many hours `runs` and its rollups disagree, as they do when files have gone without a trace."""
    ended = f"(SELECT toDateTime(started_at, 'UTC') AS started, 1 AS runs FROM runs FINAL WHERE {HAS_ENDED})"
    with store.deriving():
        hourly = _disagreeing(store, HOUR, [ended, "runs_1m FINAL", "runs_1h FINAL"])
        summed = f"slot < toDateTime({store.fact(DAYS_SUMMED)})"
        daily = ["runs_1h FINAL", "runs_1d_split FINAL", "runs_1d FINAL"]
        return hourly or 24 * _disagreeing(store, DAY, daily, summed)


def _disagreeing(store: Store, seconds: int, sources: list[str], where: str = "1") -> int:
    """In how many periods these sources count different runs. One that a process may be deriving now is left out."""
    rows = (f"SELECT started, runs, {n} AS nth FROM {source} WHERE {where}" for n, source in enumerate(sources))
    counts = ", ".join(f"sumIf(runs, nth = {n})" for n in range(len(sources)))
    query = f"""SELECT count() FROM (
        SELECT intDiv(toUnixTimestamp(started), {seconds}) AS period FROM ({" UNION ALL ".join(rows)})
        WHERE started >= toDateTime({horizon(store)}) GROUP BY period HAVING arrayUniq([{counts}]) > 1
    ) WHERE period NOT IN (SELECT intDiv(max(first), {seconds}) FROM marks GROUP BY id HAVING sum(open) > 0)"""
    return int(store.value(query))


def version(store: Store) -> str:
    return str(store.value("SELECT version()"))
