"""What the ClickHouse dashboards have in common: variables, annotations, links and a few panels."""

from collections.abc import Sequence
from dataclasses import replace

from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.monitor.deploy.grafana import board, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Panel, Unit, stat, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

_LINKED = ("fleet", "loop", "rejections", "cost", "verifiers")
NO_RUNS = "No runs ended in this range"
NOT_EVALUATED = "Alerts are not being evaluated"
SEVERITY_COLORS = {"page": "red", "ticket": "orange", "unknown": "red"}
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

_CHOICES = 1000
# A version that comes back is marked again once this many of the loop's runs have gone without it.
_ABSENT_RUNS = 100

# Grafana's schema asks these of every annotation's target. Only its built-in data source reads them.
_BUILT_IN_TARGET = {"limit": 100, "matchAny": False, "tags": [], "type": "dashboard"}
# Grafana reads an annotation's text as HTML.
_ALERT_MARKS = sql.target(f"""
    SELECT since AS time, greatest(since, ifNull(resolved_at, toDateTime64(range_to, 3, 'UTC'))) AS timeEnd,
        name AS title, encodeXMLComponent(summary) AS text, severity AS tags
    FROM $db.alerts FINAL
    WHERE since <= range_to AND (resolved_at IS NULL OR resolved_at >= range_from) AND {sql.picked("loop")}
    ORDER BY time DESC LIMIT 500""")
_VERSION_MARKS = sql.target(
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
    version_hours="""
        SELECT loop, slot, version,
            sum(sum(runs)) OVER (PARTITION BY loop ORDER BY slot) AS runs_through,
            runs_through - sum(sum(runs)) OVER (PARTITION BY loop, slot) AS runs_before
        FROM $db.runs_1h FINAL
        WHERE slot >= range_from - INTERVAL 30 DAY AND slot < range_to AND in_loops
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
        for title, color, target in (("Alerts", "red", _ALERT_MARKS), ("Versions", "blue", _VERSION_MARKS))
    ]
    variables = [*(_variable(each, options) for each in sql.VARIABLES), *more_variables]
    return board.dashboard(name, description, sections, datasource, variables, annotations, _LINKED)


def choice(name: str, description: str, column: str, label: str, source: str, options: RenderOptions) -> Json:
    """A variable over the values of a column. `source` groups by it, and orders the list."""
    query = f"SELECT {sql.key(column)} AS value, {label} AS label\nFROM {source} LIMIT {_CHOICES}"
    return board.choice(name, description, sql.complete(query), sql.datasource(options), sql.ALL)


def _variable(name: str, options: RenderOptions) -> Json:
    descriptions = {each.name: each.description for each in DIMENSIONS} | {"loop": "The loop that a run belongs to."}
    # Loops are listed even while silent, since an alert may link to one.
    rollup = "$db.runs_1h FINAL" if name == "loop" else "ranged_runs"
    narrowed = sql.scope(*sql.VARIABLES[: sql.VARIABLES.index(name)])
    order = "max(slot) DESC, label" if name == "version" else "label"
    source = f"{rollup} WHERE {narrowed}\nGROUP BY {name} ORDER BY {order}"
    return choice(name, descriptions[name], name, sql.label(name), source, options)


def linked(column: Column, to: str, title: str, **set_from: str) -> list[Column]:
    """The column as a link to a dashboard, which keeps the range and sets some variables from the row's columns."""
    kept = (*sql.VARIABLES, "cause") if to == "rejections" else sql.VARIABLES
    query = [
        "${__url_time_range}",
        *(f"${{{variable}:queryparam}}" for variable in kept if variable not in set_from),
        *(f"var-{variable}=${{__data.fields.{variable}_key:percentencode}}" for variable in set_from),
    ]
    keys = (Column(f"{variable}_key", sql.key(expr), hidden=True) for variable, expr in set_from.items())
    return [replace(column, link={"title": title, "url": f"/d/{board.uid(to)}?{'&'.join(query)}"}), *keys]


def loop_link(to: str = "loop") -> list[Column]:
    return linked(Column("Loop", "loop", width=180), to, "Show this loop", loop="loop")


def tile(column: Column, description: str, source: str = "runs_shown") -> Panel:
    return stat(description, sql.total(column, source))


def is_evaluated(options: RenderOptions) -> str:
    """Whether alerts are current. While they are not, their absence says nothing."""
    seconds = options.monitor_down_minutes * 60
    return f"(SELECT count() > 0 FROM $db.evaluations WHERE evaluated_at >= now() - {seconds})"


def alerts_table(title: str, description: str, condition: str, empty: str, options: RenderOptions) -> Panel:
    columns = [
        Column("State", "state", width=90, colors=SEVERITY_COLORS),
        Column("Alert", "name", width=170),
        *loop_link(),
        Column("Since", "since", width=170),
        # The alerts of one incident price the same runs, so only its leader gives the extra cost.
        Column("What changed", r"if(follows, replaceRegexpOne(text, '\nExtra cost:[^\n]*', ''), text)", wrap=True),
    ]
    listed = rf"""
        SELECT if(resolved_at IS NULL, severity, 'resolved') AS state, name, loop, since, fired_at,
            incident != id AS follows, concat(summary, '\n', explanation) AS text
        FROM $db.alerts FINAL WHERE {sql.picked("loop")} AND ({condition})
        UNION ALL
        SELECT 'unknown', '', '', NULL, NULL, 0, '{NOT_EVALUATED}' WHERE {is_evaluated(options)} = 0"""
    order = "state != 'unknown', state = 'resolved', state, follows, fired_at DESC, loop, name"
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
