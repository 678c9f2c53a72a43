"""The SQL that panels share.

A query names what it needs from `_VALUES` and `_TABLES`, and `complete` puts those in a WITH clause. Queries set
nothing and say FINAL themselves, since they run as a `readonly=1` user. `$db` is the store's database.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from textwrap import dedent, indent

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.monitor.deploy.grafana.panels import Column, Query
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

PLUGIN = "grafana-clickhouse-datasource"
# Each variable narrows the lists of those after it. Every event carries the first group; only runs have the rest.
_OF_EVENTS = (*(each.name for each in DIMENSIONS if each.dashboard_variable and each.scope == "process"), "loop")
VARIABLES = (*_OF_EVENTS, *(each.name for each in DIMENSIONS if each.dashboard_variable and each.scope != "process"))
# An attribute's key, some of its values in the rollups, and a box for any one value, which only lists of runs read.
SEGMENT_VARIABLES = ("attribute", "value", "exact")
# No Grafana format escapes a backslash, so a variable's value is the percent-encoded name, and its label the name.
# It has ! in place of %, since Grafana may percent-decode a link several times.
# No encoded name can be one of these two.
ALL = "'*'"
NONE = "'(none)'"
EXACT = "exact_value"
# The text is always compact, so this function serves, at a fraction of the cost of JSONExtractString.
VALUE = "simpleJSONExtractString(attributes, chosen_key)"
HAS_ATTRIBUTE = f"${{attribute:sqlstring}} != {NONE}"
_ANY_VALUE = f"${{attribute:sqlstring}} = {NONE} OR has([${{value:sqlstring}}], {ALL})"
# A loop in one environment, named as alerts name it.
PLACE = "if(environment = '', loop, concat(loop, ' [', environment, ']'))"
# An alert's segment as text, such as `tenant=acme`.
SEGMENT = (
    "arrayStringConcat(arraySort(arrayMap(p -> concat(p.1, '=', p.2), "
    "JSONExtractKeysAndValues(segment, 'String'))), ', ')"
)


def key(name: str) -> str:
    """A name as the value of a variable. In a URL, Grafana takes a plain `All` for every value."""
    return f"multiIf({name} = '', {NONE}, {name} = 'All', '!41ll', replaceAll(encodeURLComponent({name}), '%', '!'))"


def decoded(value: str) -> str:
    return f"decodeURLComponent(replaceAll({value}, '!', '%'))"


def label(name: str) -> str:
    return f"if({name} = '', {NONE}, {name})"


def typed(variable: str) -> str:
    """A box's free text, in the one format that leaves no quote or backslash."""
    return f"trimBoth(decodeURLComponent('${{{variable}:percentencode}}'))"


def picked(variable: str, column: str | None = None) -> str:
    """Whether the variable selects the column's value. ClickHouse 25.8 takes no alias after IN."""
    return f"(has([${{{variable}:sqlstring}}], {ALL}) OR has(picked_{variable}, {column or variable}))"


def scope(*variables: str) -> str:
    return "\n    AND ".join(picked(name) for name in variables) or "1"


def start_of_latest(count: int, counted: str, source: str) -> str:
    """When the earliest of the range's latest so many runs began, or null. It bounds what is read of raw rows."""
    return f"""(
            SELECT minOrNull(began) FROM (
                SELECT min(started) AS began, sum(sum({counted})) OVER (ORDER BY slot DESC) - sum({counted}) AS newer
                FROM {source} GROUP BY slot
            ) WHERE newer < {count}
        )"""


def _names(variable: str) -> str:
    return f"arrayMap(v -> if(v = {NONE}, '', {decoded('v')}), [${{{variable}:sqlstring}}])"


def _rollup(name: str) -> str:
    return f"""
        SELECT * FROM $db.{name}_1h FINAL WHERE slot >= hours_from AND slot < hours_to
        UNION ALL
        SELECT * FROM $db.{name}_1m FINAL
        WHERE slot >= range_from AND slot < least(hours_from, range_to) OR slot >= hours_to AND slot < range_to"""


_VALUES = {
    "range_from": "toStartOfMinute($__fromTime)",
    "range_to": "toStartOfMinute($__toTime + 59)",
    # The whole hours inside the range come from the hourly rollups, and its two edges from those by the minute.
    "hours_from": "toStartOfHour(range_from + 3599, 'UTC')",
    "hours_to": "if(by_hour, greatest(hours_from, toStartOfHour(range_to, 'UTC')), hours_from)",
    **{f"picked_{name}": _names(name) for name in (*VARIABLES, "value")},
    "given_cause": _names("cause"),
    # A link may hold a fingerprint of earlier rules.
    "picked_cause": """arrayConcat(given_cause,
    (SELECT groupArray(fingerprint) FROM $db.causes FINAL WHERE has(given_cause, former) AND fingerprint != ''))""",
    "chosen_key": decoded("${attribute:sqlstring}"),
    EXACT: f"if({HAS_ATTRIBUTE}, {typed('exact')}, '')",
    # ClickHouse drops the branch of `if` that a constant rules out, so `attributes` is read only once it matters.
    # It does not do so for `multiIf`.
    "in_segment": f"if({_ANY_VALUE}, 1, has(picked_value, {VALUE}))",
    "in_scope": f"{scope(*VARIABLES)}\n    AND in_segment",
    "in_loops": scope(*_OF_EVENTS),
    # An alert about all runs concerns every segment, and one about the monitor every environment.
    "alert_in_scope": f"""{picked("loop")}
    AND (loop = '' OR {picked("environment")})
    AND ({_ANY_VALUE}
        OR NOT JSONHas(segment, chosen_key)
        OR has(picked_value, JSONExtractString(segment, chosen_key)))""",
    # A lower bound, which replaced rows cannot spoil, so it needs no FINAL.
    "rolled_up_start": """(
    SELECT minOrNull(started) FROM $db.runs_1h
    WHERE slot >= toStartOfHour(range_from, 'UTC') AND slot < range_to
)""",
    "earliest_open": "(SELECT minOrNull(started) FROM $db.open_runs FINAL)",
    # `runs` and `events` are ordered by start, so this is what prunes them to the runs that ended in the range.
    "ended_in_range": f"""started_at >= ifNull(rolled_up_start, range_to) AND started_at < range_to
    AND ended_at >= range_from AND ended_at < range_to AND {figures.HAS_ENDED}""",
}
_TABLES = {
    **{f"ranged_{name}": _rollup(name) for name in ("runs", "stages", "reasons")},
    **{f"{name}_shown": f"SELECT * FROM ranged_{name} WHERE in_scope" for name in ("runs", "stages", "reasons")},
    "named_values": f"""
        SELECT DISTINCT loop, toDate(started), {VALUE} FROM ranged_runs WHERE has(picked_value, '{OTHER}')""",
    "firing_alerts": "SELECT * FROM $db.alerts FINAL WHERE resolved_at IS NULL AND alert_in_scope",
    # Each hour's expectation, weighted by the runs that it is compared with.
    "runs_with_baseline": f"""
        SELECT * FROM runs_shown AS shown
        LEFT JOIN (
            SELECT loop AS of_loop, environment AS of_environment, hour, toNullable(mean_attempts) AS baseline
            FROM $db.baselines FINAL
            WHERE hour >= toStartOfHour(range_from, 'UTC') AND hour < range_to AND {picked("loop")}
        ) AS expected ON shown.loop = expected.of_loop AND shown.environment = expected.of_environment
            AND toStartOfHour(shown.slot) = expected.hour""",
}
# For `runs` and `events`, which hold every value. There "(other)" stands for those that the rollups do not name,
# which is settled for each loop and day.
RAW_IN_SEGMENT = f"""if({_ANY_VALUE}, 1,
    has(picked_value, {VALUE}) OR if(has(picked_value, '{OTHER}'),
        {VALUE} != '' AND (loop, toDate(started_at), {VALUE}) GLOBAL NOT IN (SELECT * FROM named_values), 0))"""
RAW_IN_SCOPE = f"{scope(*VARIABLES)}\n    AND {RAW_IN_SEGMENT}"
IS_LISTED = f"""{scope(*VARIABLES)}
    AND if({EXACT} != '', {VALUE} = {EXACT},
    {RAW_IN_SEGMENT})"""


def complete(query: str, *, by_hour: str = "true", **tables: str) -> str:
    """The query behind a WITH clause of all that it refers to, among the shared definitions and these tables."""
    clauses = {name: f"{value} AS {name}" for name, value in {"by_hour": by_hour, **_VALUES}.items()}
    clauses |= {name: f"{name} AS (\n{indent(_tidy(sql), '    ')}\n)" for name, sql in (_TABLES | tables).items()}
    needed: list[str] = []
    # A definition refers only to earlier ones.
    for name, clause in reversed(clauses.items()):
        if re.search(rf"\b{name}\b", "\n".join([query, *needed])):
            needed.insert(0, clause)
    return ("WITH\n" + ",\n".join(needed) + "\n" if needed else "") + _tidy(query)


def _tidy(sql: str) -> str:
    return dedent(sql).strip()


def target(query: str, shape: str = "table", **tables: str) -> Json:
    series = shape == "timeseries"
    return {
        "editorType": "sql",
        "pluginVersion": "4.20.0",
        "queryType": shape,
        "format": 0 if series else 1,
        "rawSql": complete(query, by_hour="$__interval_s % 3600 = 0" if series else "true", **tables),
    }


def select(columns: Sequence[Column], source: str) -> str:
    """`source` is all that follows FROM."""
    once = {column.title: column for column in columns}.values()  # two links may read the same column
    listed = (f'{column.expr} AS "{column.title}"' if column.expr else f'"{column.title}"' for column in once)
    return "SELECT " + ",\n    ".join(listed) + f"\nFROM {_tidy(source)}"


def rows(columns: Sequence[Column], source: str, **tables: str) -> Query:
    return Query(columns, [target(select(columns, source), **tables)])


def total(column: Column, source: str = "runs_shown") -> Query:
    return Query([column], [target(f"SELECT {column.expr} AS value FROM {source}")])


def over_time(*columns: Column, source: str = "runs_shown", time: str = "slot", **tables: str) -> Query:
    """One series for each of these aggregates."""
    query = select([Column("time", f"$__timeInterval({time})"), *columns], source)
    return Query(columns, [target(f"{query}\nGROUP BY time ORDER BY time", "timeseries", **tables)])


def over_time_by(name: str, column: Column, source: str = "runs_shown", time: str = "slot", **tables: str) -> Query:
    """One series for each value of `name`. Grafana leaves a column called Value out of the series' names."""
    value = replace(column, title="Value", color=None)
    query = select([Column("time", f"$__timeInterval({time})"), Column("series", name), value], source)
    return Query([value], [target(f"{query}\nGROUP BY time, series ORDER BY time, series", "timeseries", **tables)])


def over_time_top(
    item: str, column: Column, source: str, *, most: int, weight: str, first: str = "0", name: str = "", rest: str = ""
) -> Query:
    """One series for each of the items with the most `weight`, after any that are `first`, from one read of the rows.

    `name` may use the window `whole`, which is the item's points. With `rest`, the others are summed under that name.
    """
    ranked = f"""
        SELECT *, dense_rank() OVER (ORDER BY is_first DESC, weight DESC, item) <= {most} AS drawn FROM (
            SELECT $__timeInterval(slot) AS point, {item} AS item, {column.expr} AS figure,
                {name or "item"} AS name,
                max({first}) OVER whole AS is_first, sum({weight}) OVER whole AS weight
            FROM {source} GROUP BY point, item WINDOW whole AS (PARTITION BY item)
        )"""
    summed, kept = replace(column, expr="sum(figure)"), "ranked" if rest else "ranked WHERE drawn"
    return over_time_by(f"toString(if(drawn, name, '{rest}'))", summed, kept, time="point", ranked=ranked)


def datasource(options: RenderOptions) -> dict[str, str]:
    return {"type": PLUGIN, "uid": options.clickhouse_uid}


def in_database(sql: str, options: RenderOptions) -> str:
    name = options.database
    return sql.replace("$db.", f"{name}." if name.isidentifier() else f"`{name}`.")
