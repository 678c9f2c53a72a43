"""Every loop, worst first."""

from dataclasses import replace

from vloop_otel.monitor.alerts.incident import open_incidents_sql
from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Panel, Query, Unit, lines, stacked, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

_DRAWN = 10
_WHICH = f"Up to {_DRAWN} are drawn: those with alerts, then the busiest."


def _by_loop(item: str, column: Column, rest: str = "") -> Query:
    first = f"item GLOBAL IN (SELECT {item} FROM firing_alerts)"
    return sql.over_time_top(item, column, "runs_shown", most=_DRAWN, weight=figures.RUNS, first=first, rest=rest)


_ATTEMPTS = lines(
    "Mean attempts by loop",
    "Each environment has its own line. One that steps up is that loop's fault; several at once point to a shared "
    f"model or provider. {_WHICH}",
    _by_loop(sql.PLACE, shared.MEAN_ATTEMPTS),
)
_RUNS = stacked(
    "Runs by loop",
    f"Runs that ended in each interval. A band that vanishes is a loop gone silent. {_WHICH}",
    _by_loop("loop", shared.RUNS, "(others)"),
)


def _loops(options: RenderOptions) -> Panel:
    against = figures.ratio("sumIf(attempts * runs, baseline IS NOT NULL)", "sum(baseline * runs)")
    measured = [
        *(shared.RUNS, shared.MEAN_ATTEMPTS),
        Column("Against baseline", against, Unit.TIMES, limits={1 + options.min_shift: "red"}),
        *(shared.FIRST_PASS, shared.ACCEPTANCE, shared.stuck(options), shared.SPEND, shared.USD_PER_ACCEPTED),
    ]
    state = "multiIf(pages > 0, 'page', names != '', 'ticket', status != '', status, 'not evaluated')"
    query = sql.rows(
        [
            *shared.place_link(),
            Column("State", state, width=120, colors={"page": "red", "ticket": "orange", "watching": "green"}),
            Column("Alerts", "names"),
            *(replace(column, expr="") for column in measured),
        ],
        """
        (SELECT * FROM measured FULL JOIN alerting USING (loop, environment)) AS known
        LEFT JOIN statuses USING (loop, environment)
        ORDER BY pages > 0 DESC, names != '' DESC, "Against baseline" DESC, "Mean attempts" DESC, loop, environment""",
        measured=sql.select(
            [Column("loop"), Column("environment"), *measured], "runs_with_baseline GROUP BY loop, environment"
        ),
        statuses=f"SELECT loop, environment, status FROM $db.loop_status FINAL WHERE {shared.is_evaluated(options)}",
        alerting="""
            SELECT loop, environment, countIf(severity = 'page') AS pages,
                arrayStringConcat(arraySort(groupUniqArray(name)), ', ') AS names
            FROM firing_alerts GROUP BY loop, environment""",
    )
    description = (
        "Each loop in each environment: those with a page, then with a ticket, then by how far mean attempts is above "
        "that environment's baseline. One that is 'warming up' has too little history to be compared with its past."
    )
    return table("Loops, worst first", description, query, empty=shared.NO_RUNS, height=10)


def dashboard(options: RenderOptions) -> Json:
    count = f"if(count() > 0 OR {shared.is_evaluated(options)}, count(), NULL)"
    pages = shared.tile(
        Column("Pages firing", count, limits=shared.ANY_IS_BAD),
        "Open pages, now, silenced or not. Any is bad; a dash means that nothing is evaluated.",
        f"({open_incidents_sql('$db.', silenced=True)}) WHERE severity = 'page' AND alert_in_scope",
    )
    description = "What fires now, whatever the range, pages first. Any row needs attention: click its alert."
    alerts = shared.alerts_table("Firing alerts", description, "resolved_at IS NULL", "Nothing is firing", options)
    totals = [shared.RUNS_TILE, shared.ATTEMPTS_TILE, shared.ACCEPTANCE_TILE, shared.COST_TILE]
    layout = [
        [pages, shared.evaluation_tile(options), *totals],
        [alerts],
        [_loops(options)],
        [_ATTEMPTS, _RUNS],
        [shared.by_attribute(options)],
        [shared.OPEN_RUNS],
    ]
    return shared.dashboard("fleet", "Every loop, worst first, with what is firing.", {"": layout}, options)
