"""What the ClickHouse dashboards have in common: variables, annotations, links and a few panels."""

from collections.abc import Sequence
from dataclasses import replace

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.monitor.alerts.silence import silenced_sql
from vloop_otel.monitor.deploy.grafana import board, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Panel, Unit, stat, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.queries.runs import COST

_LINKED = ("fleet", "loop", "rejections", "cost", "verifiers")
NO_RUNS = "No runs ended in this range"
NOT_EVALUATED = "Alerts are not being evaluated"
SEVERITY_COLORS = {"silenced": "purple", "page": "red", "ticket": "orange", "unknown": "red"}
OUTCOME_COLORS = {
    "accepted": "green",
    "exhausted": "red",
    "escalated": "orange",
    "unverified": "yellow",
    "error": "purple",
    "cancelled": "gray",
    "paused": "blue",
    "abandoned": "dark-red",
}
PHASE_COLORS = {"generate": "blue", "verify": "orange"}
ANY_IS_BAD: dict[float, str] = {0: "green", 1: "red"}

RUNS = Column("Runs", figures.RUNS)
MEAN_ATTEMPTS = Column("Mean attempts", figures.MEAN_ATTEMPTS, Unit.NUMBER, color="blue")
FIRST_PASS = Column("First pass", figures.FIRST_PASS, Unit.SHARE, color="blue")
ACCEPTANCE = Column("Acceptance", figures.ACCEPTANCE, Unit.SHARE, color="green")
STUCK = Column("Stuck", figures.STUCK_SHARE, Unit.SHARE, color="red")
SPEND = Column("Spend", figures.SPEND, Unit.USD)
USD_PER_ACCEPTED = Column("Cost per accepted", figures.USD_PER_ACCEPTED, Unit.USD)
RUN_COST = Column("Cost", COST, Unit.USD, width=100)
_LOOP = Column("Loop", "loop", width=180)
_ENVIRONMENT = Column("Environment", sql.label("environment"), width=120)
RUN_VALUE = Column("Attribute", f"if({sql.HAS_ATTRIBUTE}, {sql.VALUE}, '')")
FOLDED = f"Values beyond the rollups' limit count as {OTHER}: type one in Exact value to list its runs."
# Only runs that began in the minutes which `open_runs` names are read.
OPEN = """$db.runs FINAL WHERE started_at >= ifNull(earliest_open, toDateTime(4294967295)) AND outcome = 'running'
    AND (loop, toStartOfMinute(started_at)) GLOBAL IN (SELECT loop, started FROM $db.open_runs FINAL)"""

_CHOICES = 1000
# A version that comes back is marked again once this many of the loop's runs have gone without it.
_ABSENT_RUNS = 100

# Grafana's schema asks these of every annotation's target. Only its built-in data source reads them.
_BUILT_IN_TARGET = {"limit": 100, "matchAny": False, "tags": [], "type": "dashboard"}
# Grafana reads an annotation's text as HTML.
_ALERT_MARKS = sql.target("""
    SELECT since AS time, greatest(since, ifNull(resolved_at, toDateTime64(range_to, 3, 'UTC'))) AS timeEnd,
        name AS title, encodeXMLComponent(summary) AS text, severity AS tags
    FROM $db.alerts FINAL
    WHERE since <= range_to AND (resolved_at IS NULL OR resolved_at >= range_from) AND alert_in_scope
    ORDER BY time DESC LIMIT 500""")
_VERSION_MARKS = sql.target(
    f"""
    SELECT time, encodeXMLComponent(concat({sql.PLACE}, ': version ', version)) AS text, 'version' AS tags
    FROM (
        SELECT loop, environment, version, min(slot) AS time,
            min(time) OVER (PARTITION BY loop, environment) AS loop_began
        FROM $db.runs_1m FINAL
        WHERE slot >= range_from - INTERVAL 30 DAY AND slot < range_to AND in_segment
            AND (loop, environment, toStartOfHour(slot), version) GLOBAL IN (SELECT * FROM arrivals)
        GROUP BY loop, environment, version, toStartOfHour(slot)
    )
    WHERE time >= range_from AND time > loop_began AND version != ''
    ORDER BY time DESC, text LIMIT 200""",
    version_hours="""
        SELECT loop, environment, slot, version,
            sum(sum(runs)) OVER (PARTITION BY loop, environment ORDER BY slot) AS runs_through,
            runs_through - sum(sum(runs)) OVER (PARTITION BY loop, environment, slot) AS runs_before
        FROM $db.runs_1h FINAL
        WHERE slot >= range_from - INTERVAL 30 DAY AND slot < range_to AND in_loops AND in_segment
        GROUP BY loop, environment, slot, version""",
    arrivals=f"""
        SELECT loop, environment, slot, version FROM (
            SELECT *,
                lagInFrame(runs_through) OVER (PARTITION BY loop, environment, version ORDER BY slot) AS last_seen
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
        for title, color, target in (("Alerts", "red", _ALERT_MARKS), ("Versions", "blue", _VERSION_MARKS))
    ]
    variables = [*(_variable(each, options) for each in sql.VARIABLES), *_segment_variables(options), *more_variables]
    return board.dashboard(name, description, sections, datasource, variables, annotations, _LINKED)


def choice(name: str, description: str, column: str, label: str, source: str, options: RenderOptions) -> Json:
    """A variable over the values of a column. `source` groups by it, and orders the list."""
    query = f"SELECT {sql.key(column)} AS value, {label} AS label\nFROM {source} LIMIT {_CHOICES}"
    return board.choice(name, description, sql.complete(query), sql.datasource(options), sql.ALL)


def _variable(name: str, options: RenderOptions) -> Json:
    descriptions = {each.name: each.description for each in DIMENSIONS} | {"loop": "The loop that a run belongs to."}
    # Loops and environments are listed even while silent, or before any run has ended, since an alert may link there.
    rollup = "ranged_runs"
    if name in ("environment", "loop"):
        columns = "environment, service, loop"
        rollup = f"(SELECT {columns} FROM $db.runs_1h FINAL UNION ALL SELECT {columns} FROM {OPEN})"
    narrowed = sql.scope(*sql.VARIABLES[: sql.VARIABLES.index(name)])
    order = "max(slot) DESC, label" if name == "version" else "label"
    source = f"{rollup} WHERE {narrowed}\nGROUP BY {name} ORDER BY {order}"
    return choice(name, descriptions[name], name, sql.label(name), source, options)


def _segment_variables(options: RenderOptions) -> list[Json]:
    rows = f"ranged_runs WHERE {sql.scope(*sql.VARIABLES)}"
    keys = f"""(
    SELECT '' AS name UNION ALL
    SELECT arrayJoin(JSONExtractKeys(attributes)) FROM (SELECT attributes FROM {rows} GROUP BY attributes)
) WHERE name != '{OTHER}' GROUP BY name ORDER BY name"""
    values = f"(SELECT {sql.VALUE} AS name FROM {rows} AND {sql.HAS_ATTRIBUTE}) GROUP BY name ORDER BY name"
    none, label = sql.NONE.strip("'"), sql.label("name")
    one = {"multi": False, "includeAll": False, "current": {"selected": True, "text": none, "value": none}}
    return [
        choice("attribute", "One of your own keys on runs, such as tenant.", "name", label, keys, options) | one,
        choice("value", f"The attribute's value. {FOLDED}", "name", label, values, options),
        board.box("exact", "Exact value", "Any value of the attribute. Lists of runs take it in place of Value."),
    ]


def linked(column: Column, to: str, title: str, *, keep_cause: bool = False, **set_from: str) -> list[Column]:
    """The column as a link to a dashboard, which keeps the range and sets some variables from the row's columns."""
    kept = (*sql.VARIABLES, *sql.SEGMENT_VARIABLES, *["cause"] * keep_cause)
    query = [
        "${__url_time_range}",
        *(f"${{{variable}:queryparam}}" for variable in kept if variable not in set_from),
        *(f"var-{variable}=${{__data.fields.{variable}_key:percentencode}}" for variable in set_from),
    ]
    keys = (Column(f"{variable}_key", sql.key(expr), hidden=True) for variable, expr in set_from.items())
    return [replace(column, link={"title": title, "url": f"/d/{board.uid(to)}?{'&'.join(query)}"}), *keys]


def loop_link(to: str = "loop") -> list[Column]:
    return linked(_LOOP, to, "Show this loop", loop="loop")


def place_link(to: str = "loop") -> list[Column]:
    """For a row that is about one loop in one environment."""
    return [*linked(_LOOP, to, "Show this loop", loop="loop", environment="environment"), _ENVIRONMENT]


def run_link(*, keep_cause: bool = False) -> list[Column]:
    run = Column("Run", "run_id")
    return linked(run, "rejections", "Show this run", keep_cause=keep_cause, loop="loop", run="run_id")


def tile(column: Column, description: str, source: str = "runs_shown") -> Panel:
    return stat(description, sql.total(column, source))


def is_evaluated(options: RenderOptions) -> str:
    """Whether alerts are current. While they are not, their absence says nothing."""
    seconds = options.monitor_down_minutes * 60
    return f"(SELECT count() > 0 FROM $db.evaluations WHERE evaluated_at >= now() - {seconds})"


def alerts_table(title: str, description: str, condition: str, empty: str, options: RenderOptions) -> Panel:
    link = options.incident_url("${__data.fields.alert_key:percentencode}")
    columns = [
        Column("State", "state", width=90, colors=SEVERITY_COLORS),
        Column("Alert", "name", width=170, link={"title": "Open this incident", "url": link, "targetBlank": True}),
        Column("alert_key", "id", hidden=True),
        *place_link(),
        Column("Segment", sql.SEGMENT, width=150),
        Column("Since", "since", width=170),
        # The alerts of one incident price the same runs, so only its leader gives the extra cost.
        Column("What changed", r"if(follows, replaceRegexpOne(text, '\nExtra cost:[^\n]*', ''), text)", wrap=True),
    ]
    listed = rf"""
        SELECT multiIf(resolved_at IS NOT NULL, 'resolved', id GLOBAL IN ({silenced_sql("$db.")}), 'silenced', severity)
                AS state, id, name, loop, environment, segment, since,
            fired_at, incident != id AS follows, concat(summary, '\n', explanation) AS text
        FROM $db.alerts FINAL WHERE alert_in_scope AND ({condition})
        UNION ALL
        SELECT 'unknown', '', '', '', '', '', NULL, NULL, 0, '{NOT_EVALUATED}' WHERE {is_evaluated(options)} = 0"""
    order = "state != 'unknown', state = 'resolved', state, follows, fired_at DESC, loop, environment, name, segment"
    query = sql.rows(columns, f"listed ORDER BY {order} LIMIT 200", listed=listed)
    return table(title, description, query, empty=empty)


RUNS_TILE = tile(
    RUNS, "Runs that ended in the range. Far fewer than usual means a stopped job, or events that are not arriving."
)
ATTEMPTS_TILE = tile(
    MEAN_ATTEMPTS,
    "Attempts over runs, those never accepted included. A rise is the first sign of decay, before acceptance falls.",
)
ACCEPTANCE_TILE = tile(
    ACCEPTANCE, "The share of runs that ended with an accepted output. When it falls, callers go without results."
)
COST_TILE = tile(
    USD_PER_ACCEPTED.named("Cost per accepted output"),
    "All priced spend, that of failed runs too, over accepted runs. A rise is bad; a dash means that it is unknown.",
)
OPEN_RUNS = table(
    "Open runs",
    "Runs that have not ended, now, whatever the range: the 50 costliest so far. Attempts or an age far beyond the "
    "loop's usual are bad. No other figure counts a run until it ends.",
    sql.rows(
        [
            *(*run_link(), *place_link(), RUN_VALUE, Column("Attempts", "attempts", width=90)),
            Column("Age", "dateDiff('second', started_at, now())", Unit.SECONDS, width=100),
            RUN_COST.named("Spend so far"),
        ],
        f'{OPEN} AND {sql.IS_LISTED}\nORDER BY "Spend so far" DESC NULLS LAST, attempts DESC, run_id LIMIT 50',
    ),
    empty="No run is open",
)


def by_attribute(options: RenderOptions) -> Panel:
    value = linked(
        Column("Value", sql.label("named")), "loop", "Only this", loop="loop", environment="environment", value="named"
    )
    query = sql.rows(
        [*value, *place_link(), RUNS, MEAN_ATTEMPTS, FIRST_PASS, ACCEPTANCE, stuck(options), SPEND, USD_PER_ACCEPTED],
        f"""
        (SELECT *, {sql.VALUE} AS named FROM runs_shown WHERE {sql.HAS_ATTRIBUTE})
        GROUP BY loop, environment, named
        ORDER BY "Mean attempts" DESC, "Runs" DESC, loop, environment, named LIMIT 200""",
    )
    description = f"Most attempts first. One value far above the rest of its loop is the suspect. {FOLDED}"
    return table("By attribute, worst first", description, query, empty="Choose an attribute that these runs have")


def stuck(options: RenderOptions) -> Column:
    return replace(STUCK, limits={options.stuck_share: "red"})


def stuck_tile(options: RenderOptions) -> Panel:
    meaning = f"Above {options.stuck_share:.0%}, feedback is not helping."
    return tile(
        stuck(options).named("Stuck runs"), f"The share of runs rejected the same way twice in a row. {meaning}"
    )


def evaluation_tile(options: RenderOptions) -> Panel:
    minutes, age = options.monitor_down_minutes, "dateDiff('second', maxOrNull(evaluated_at), now())"
    column = Column("Since the last evaluation", age, Unit.SECONDS, limits={0: "green", minutes * 60: "red"})
    return stat(
        f"How long ago alerts were last evaluated, whatever the range. Beyond {minutes} minutes "
        "the monitor is down, and no alert can fire or resolve.",
        sql.total(column, "$db.evaluations"),
        no_value="never",
    )
