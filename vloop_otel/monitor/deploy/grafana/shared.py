"""What the ClickHouse dashboards have in common: variables, annotations, links and a few panels."""

from collections.abc import Sequence
from typing import Any

from vloop_otel.monitor.deploy.grafana import board, sql
from vloop_otel.monitor.deploy.grafana.panels import COUNT, NUMBER, SHARE, USD, Column, Json, Panel, stat, table
from vloop_otel.monitor.deploy.options import RenderOptions

LINKED = ("fleet", "loop", "rejections", "cost", "verifiers")
SEVERITY = Column(width=90, colors={"page": "red", "ticket": "orange", "unknown": "red"})
HIDDEN = Column(hidden=True)
_CHOICES = 1000
# A version that comes back is marked again once this many of the loop's runs have gone without it.
_ABSENT_RUNS = 100

# Grafana's schema asks these of every annotation's target. Only its built-in data source reads them.
_BUILT_IN_TARGET = {"limit": 100, "matchAny": False, "tags": [], "type": "dashboard"}
# Grafana reads an annotation's text as HTML.
_ALERT_MARKS = sql.rows(f"""
    SELECT since AS time, greatest(since, ifNull(resolved_at, toDateTime64(range_to, 3, 'UTC'))) AS timeEnd,
        name AS title, encodeXMLComponent(summary) AS text,
        severity AS tags
    FROM $db.alerts FINAL
    WHERE since <= range_to AND (resolved_at IS NULL OR resolved_at >= range_from) AND {sql.picked("loop")}
    ORDER BY time DESC LIMIT 500""")
_VERSION_MARKS = sql.rows(
    """
    SELECT time, encodeXMLComponent(concat(loop, ': version ', version)) AS text, 'version' AS tags
    FROM (
        SELECT loop, version, min(slot) AS time, min(time) OVER (PARTITION BY loop) AS loop_began
        FROM $db.runs_1m FINAL
        WHERE slot >= range_from - INTERVAL 30 DAY AND slot < range_to
            AND (loop, toStartOfHour(slot), version) GLOBAL IN (SELECT loop, slot, version FROM arrivals)
        GROUP BY loop, version, toStartOfHour(slot)
    )
    WHERE time >= range_from AND time > loop_began AND version != ''
    ORDER BY time DESC LIMIT 200""",
    version_hours=f"""
        SELECT loop, slot, version,
            sum(sum(runs)) OVER (PARTITION BY loop ORDER BY slot) AS runs_through,
            runs_through - sum(sum(runs)) OVER (PARTITION BY loop, slot) AS runs_before
        FROM $db.runs_1h FINAL
        WHERE slot >= range_from - INTERVAL 30 DAY AND slot < range_to AND {sql.scope("service", "loop")}
        GROUP BY loop, slot, version""",
    arrivals=f"""
        SELECT loop, slot, version FROM (
            SELECT *, lagInFrame(runs_through) OVER (PARTITION BY loop, version ORDER BY slot) AS last_seen
            FROM version_hours
        )
        WHERE last_seen = 0 OR runs_before - last_seen >= {_ABSENT_RUNS}""",
)


def dashboard(
    name: str, description: str, sections: board.Sections, options: RenderOptions, more_variables: Sequence[Json] = ()
) -> Json:
    datasource = sql.datasource(options)
    annotations = [
        {
            "name": title,
            "enable": True,
            "iconColor": color,
            "datasource": datasource,
            "target": {"refId": "A", **target, **_BUILT_IN_TARGET},
        }
        for title, color, (target,) in (("Alerts", "red", _ALERT_MARKS), ("Versions", "blue", _VERSION_MARKS))
    ]
    variables = [*(_dimension(index, options) for index in range(len(sql.DIMENSIONS))), *more_variables]
    links = [_tab(other) for other in LINKED if other != name]
    data: Json = _in_database(
        board.dashboard(name, description, sections, datasource, variables, annotations, links), options
    )
    return data


def choice(name: str, description: str, query: str, options: RenderOptions) -> Json:
    """A variable over a query that gives each name's key and its label."""
    return board.choice(name, description, sql.complete(f"{query} LIMIT {_CHOICES}"), sql.datasource(options), sql.ALL)


def _dimension(index: int, options: RenderOptions) -> Json:
    name = sql.DIMENSIONS[index]
    # Loops are listed even while silent, since an alert may link to one.
    source = "$db.runs_1h FINAL" if name == "loop" else "ranged_runs"
    order = "max(slot) DESC, label" if name == "version" else "label"
    return choice(
        name,
        "The model of a run's first generate call." if name == "model" else f"The {name} that a run belongs to.",
        f"SELECT {sql.key(name)} AS value, {sql.label(name)} AS label FROM {source}\n"
        f"WHERE {sql.scope(*sql.DIMENSIONS[:index])}\nGROUP BY {name} ORDER BY {order}",
        options,
    )


def _tab(name: str) -> Json:
    return {
        "type": "link",
        "title": board.TITLES[name],
        "url": f"/d/{board.uid(name)}",
        "includeVars": True,
        "keepTime": True,
        "asDropdown": False,
        "icon": "dashboard",
        "tags": [],
        "targetBlank": False,
        "tooltip": "",
    }


def _in_database(data: Any, options: RenderOptions) -> Any:
    if isinstance(data, dict):
        return {key: _in_database(value, options) for key, value in data.items()}
    if isinstance(data, list):
        return [_in_database(value, options) for value in data]
    return sql.in_database(data, options) if isinstance(data, str) else data


def link(name: str, title: str, *kept: str, **set_from: str) -> Json:
    """A cell's link to a dashboard. It keeps the range and variables, but for those set from the row's columns."""
    query = [
        "${__url_time_range}",
        *(f"${{{variable}:queryparam}}" for variable in (*sql.DIMENSIONS, *kept) if variable not in set_from),
        *(f"var-{variable}=${{__data.fields.{column}:percentencode}}" for variable, column in set_from.items()),
    ]
    return {"title": title, "url": f"/d/{board.uid(name)}?{'&'.join(query)}"}


LOOP_COLUMNS = f'loop AS "Loop", {sql.key("loop")} AS loop_key'


def loop_column(name: str = "loop") -> dict[str, Column]:
    """For `LOOP_COLUMNS`: the name, as a link to that loop on a dashboard."""
    return {"Loop": Column(width=180, link=link(name, "Show this loop", loop="loop_key")), "loop_key": HIDDEN}


def is_evaluated(options: RenderOptions) -> str:
    """Whether alerts are current. While they are not, their absence says nothing."""
    seconds = options.monitor_down_minutes * 60
    return f"(SELECT count() > 0 FROM $db.evaluations WHERE evaluated_at >= now() - {seconds})"


def alerts_table(title: str, description: str, source: str, empty: str, options: RenderOptions) -> Panel:
    """The alerts of one incident price the same runs, so only its leader gives the extra cost."""
    return table(
        title,
        description,
        sql.rows(f"""
            SELECT state AS "State", name AS "Alert", {LOOP_COLUMNS}, since AS "Since",
                if(follows, replaceRegexpOne(text, '\\nExtra cost:[^\\n]*', ''), text) AS "What changed"
            FROM (
                SELECT if(resolved_at IS NULL, severity, 'resolved') AS state, name, loop, since, fired_at,
                    incident != id AS follows, concat(summary, '\\n', explanation) AS text
                FROM {source}
                UNION ALL
                SELECT 'unknown', '', '', NULL, NULL, 0, 'Alerts are not being evaluated'
                WHERE NOT {is_evaluated(options)}
            )
            ORDER BY state != 'unknown', state = 'resolved', state, follows, fired_at DESC, loop, name LIMIT 200"""),
        {
            "State": SEVERITY,
            "Alert": Column(width=170),
            **loop_column(),
            "Since": Column(width=170),
            "What changed": Column(wrap=True),
        },
        empty=empty,
    )


RUNS = stat(
    "Runs",
    "Runs that ended in the range. Far fewer than usual means a stopped job, or events that are not arriving.",
    sql.total(sql.RUNS),
    COUNT,
)
MEAN_ATTEMPTS = stat(
    "Mean attempts",
    "Attempts over runs, those never accepted included. A rise is the first sign of decay, long before acceptance "
    "falls.",
    sql.total(sql.MEAN_ATTEMPTS),
    NUMBER,
)
ACCEPTANCE = stat(
    "Acceptance",
    "The share of runs that ended with an accepted output. When it falls, callers are going without results.",
    sql.total(sql.ACCEPTANCE),
    SHARE,
)
USD_PER_ACCEPTED = stat(
    "Cost per accepted output",
    "All spend, that of failed runs too, over accepted runs. A rise is bad; a dash means that the cost is unknown.",
    sql.total(sql.USD_PER_ACCEPTED),
    USD,
)


def stuck_share(options: RenderOptions) -> Panel:
    return stat(
        "Stuck runs",
        f"The share of runs rejected the same way twice in a row. Above {options.stuck_share:.0%}, feedback is not "
        "helping.",
        sql.total(sql.STUCK_SHARE),
        SHARE,
        limits={options.stuck_share: "red"},
    )


def last_evaluation(options: RenderOptions) -> Panel:
    return stat(
        "Since the last evaluation",
        f"How long ago alerts were last evaluated, whatever the range. Beyond {options.monitor_down_minutes} minutes "
        "the monitor is down, and no alert can fire or resolve.",
        sql.total("dateDiff('second', maxOrNull(evaluated_at), now())", "$db.evaluations"),
        "s",
        limits={0: "green", options.monitor_down_minutes * 60: "red"},
        no_value="never",
    )
