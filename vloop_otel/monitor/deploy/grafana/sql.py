"""The SQL that panels share.

A query names what it needs from `_DEFINITIONS`, and `complete` puts those in a WITH clause. Queries set nothing and
say FINAL themselves, since they run as a `readonly=1` user. `$db` is the store's database.
"""

import re
from textwrap import dedent, indent
from typing import Any

from vloop_otel.monitor.deploy.options import RenderOptions

Target = dict[str, Any]

PLUGIN = "grafana-clickhouse-datasource"
DIMENSIONS = ("service", "loop", "model", "version")
# No Grafana format escapes a backslash, so a variable's value is the percent-encoded name, and its label the name.
# It has ! in place of %, since Grafana may percent-decode a link several times.
# No encoded name can be one of these two.
ALL = "'*'"
NONE = "'(none)'"

RUNS = "sum(runs)"
ACCEPTED = "sumIf(runs, outcome = 'accepted')"
SPEND = "coalesce(sum(generate_usd) + sum(verify_usd), sum(generate_usd), sum(verify_usd))"


def ratio(part: str, whole: str) -> str:
    return f"{part} / nullIf({whole}, 0)"


MEAN_ATTEMPTS = ratio("sum(attempts * runs)", RUNS)
ACCEPTANCE = ratio(ACCEPTED, RUNS)
FIRST_PASS = ratio("sumIf(runs, outcome = 'accepted' AND attempts <= 1)", RUNS)
STUCK_SHARE = ratio("sum(stuck_runs)", RUNS)
# The checks' cost alone would pass for a bargain where it is generation that has no price.
USD_PER_ACCEPTED = ratio(f"if(sum(generate_usd) IS NULL AND sum(unpriced_steps) > 0, NULL, {SPEND})", ACCEPTED)


def key(name: str) -> str:
    """A name as the value of a variable. In a URL, Grafana takes a plain `All` for every value."""
    return f"multiIf({name} = '', {NONE}, {name} = 'All', '!41ll', replaceAll(encodeURLComponent({name}), '%', '!'))"


def decoded(value: str) -> str:
    return f"decodeURLComponent(replaceAll({value}, '!', '%'))"


def label(name: str) -> str:
    return f"if({name} = '', {NONE}, {name})"


def is_all(variable: str) -> str:
    return f"has([${{{variable}:sqlstring}}], {ALL})"


def picked(variable: str, column: str | None = None) -> str:
    """Whether the variable selects the column's value. ClickHouse 25.8 takes no alias after IN."""
    return f"({is_all(variable)} OR has(picked_{variable}, {column or variable}))"


def scope(*dimensions: str) -> str:
    return " AND ".join(picked(name) for name in dimensions) or "1"


def start_of_latest(count: int, counted: str, source: str) -> str:
    """When the earliest of the range's latest so many runs began, or null. It bounds what is read of raw rows."""
    return f"""(
            SELECT minOrNull(began) FROM (
                SELECT min(started) AS began, sum(sum({counted})) OVER (ORDER BY slot DESC) - sum({counted}) AS newer
                FROM {source} GROUP BY slot
            ) WHERE newer < {count}
        )"""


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
    **{
        f"picked_{name}": f"arrayMap(v -> if(v = {NONE}, '', {decoded('v')}), [${{{name}:sqlstring}}])"
        for name in (*DIMENSIONS, "cause")
    },
    "in_scope": "\n    AND ".join(picked(name) for name in DIMENSIONS),
    "rolled_up_start": """(
    SELECT minOrNull(started) FROM $db.runs_1h FINAL
    WHERE slot >= toStartOfHour(range_from, 'UTC') AND slot < range_to
)""",
    # `runs` and `events` are ordered by start, so this is what prunes them to the runs that ended in the range.
    "ended_in_range": """started_at >= ifNull(rolled_up_start, range_to) AND started_at < range_to
    AND ended_at >= range_from AND ended_at < range_to AND outcome != 'running'""",
}
_TABLES = {
    **{f"ranged_{name}": _rollup(name) for name in ("runs", "stages", "reasons")},
    **{f"{name}_shown": f"SELECT * FROM ranged_{name} WHERE in_scope" for name in ("runs", "stages", "reasons")},
    "firing_alerts": f"SELECT * FROM $db.alerts FINAL WHERE resolved_at IS NULL AND {picked('loop')}",
    # Each hour's expectation, weighted by the runs that it is compared with.
    "runs_with_baseline": f"""
        SELECT * FROM runs_shown AS shown
        LEFT JOIN (
            SELECT loop AS of_loop, hour, toNullable(mean_attempts) AS baseline FROM $db.baselines FINAL
            WHERE hour >= toStartOfHour(range_from, 'UTC') AND hour < range_to AND {picked("loop")}
        ) AS expected ON shown.loop = expected.of_loop AND toStartOfHour(shown.slot) = expected.hour""",
}
BASELINE = ratio("sum(baseline * runs)", "sumIf(runs, baseline IS NOT NULL)")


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


def _target(sql: str, query_type: str, result_format: int) -> Target:
    return {
        "editorType": "sql",
        "pluginVersion": "4.20.0",
        "queryType": query_type,
        "format": result_format,
        "rawSql": sql,
    }


def rows(query: str, **tables: str) -> list[Target]:
    """A query whose result is used as it is."""
    return [_target(complete(query, **tables), "table", 1)]


def total(value: str, source: str = "runs_shown") -> list[Target]:
    return rows(f"SELECT {value} AS value FROM {source}")


def series(query: str, **tables: str) -> list[Target]:
    """A query with `time` first and ascending. A text column splits it into several series."""
    return [_target(complete(query, by_hour="$__interval_s % 3600 = 0", **tables), "timeseries", 0)]


def over_time(values: dict[str, str], source: str = "runs_shown") -> list[Target]:
    """One series for each of these aggregates."""
    columns = ",\n    ".join(f'{value} AS "{name}"' for name, value in values.items())
    return series(f"SELECT $__timeInterval(slot) AS time,\n    {columns}\nFROM {source} GROUP BY time ORDER BY time")


def over_time_by(name: str, value: str, source: str = "runs_shown", **tables: str) -> list[Target]:
    """One series for each value of `name`. Grafana leaves a column called Value out of the series' names."""
    return series(
        f'SELECT $__timeInterval(slot) AS time, {name} AS series, {value} AS "Value"\n'
        f"FROM {source} GROUP BY time, series ORDER BY time, series",
        **tables,
    )


def datasource(options: RenderOptions) -> dict[str, str]:
    return {"type": PLUGIN, "uid": options.clickhouse_uid}


def in_database(sql: str, options: RenderOptions) -> str:
    name = options.database
    return sql.replace("$db.", f"{name}." if name.isidentifier() else f"`{name}`.")
