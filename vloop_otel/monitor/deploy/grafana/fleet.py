"""Every loop, worst first."""

from vloop_otel.monitor.alerts.incident import open_incidents_sql
from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    NUMBER,
    SHARE,
    TIMES,
    USD,
    Column,
    Json,
    Panel,
    lines,
    stacked,
    stat,
    table,
)
from vloop_otel.monitor.deploy.options import RenderOptions

_DRAWN = 10
_IS_DRAWN = "loop GLOBAL IN (SELECT loop FROM drawn_loops)"
_DRAWN_LOOPS = f"""
    SELECT loop FROM runs_shown GROUP BY loop
    ORDER BY loop GLOBAL IN (SELECT loop FROM firing_alerts) DESC, {sql.RUNS} DESC, loop LIMIT {_DRAWN}"""
_WHICH = f"Up to {_DRAWN} loops are drawn: those with alerts, then the busiest."


def dashboard(options: RenderOptions) -> Json:
    pages = stat(
        "Pages firing",
        "Open incidents that page, now, in the selected loops. Any is bad; a dash means that nothing is evaluated.",
        sql.total(
            f"if(count() > 0 OR {shared.is_evaluated(options)}, count(), NULL)",
            f"({open_incidents_sql('$db.alerts')}) WHERE severity = 'page' AND {sql.picked('loop')}",
        ),
        COUNT,
        limits={0: "green", 1: "red"},
    )
    alerts = shared.alerts_table(
        "Firing alerts",
        "What fires now, whatever the range, pages first. Any row needs attention: click its loop.",
        "firing_alerts",
        "Nothing is firing",
        options,
    )
    attempts = lines(
        "Mean attempts by loop",
        f"One line that steps up is that loop's fault; several at once point to a shared model or provider. {_WHICH}",
        sql.over_time_by("loop", sql.MEAN_ATTEMPTS, f"runs_shown WHERE {_IS_DRAWN}", drawn_loops=_DRAWN_LOOPS),
        NUMBER,
    )
    runs = stacked(
        "Runs by loop",
        f"Runs that ended in each interval. A band that vanishes is a loop gone silent. {_WHICH}",
        sql.over_time_by(f"if({_IS_DRAWN}, loop, '(others)')", sql.RUNS, drawn_loops=_DRAWN_LOOPS),
        COUNT,
    )
    tiles = [pages, shared.last_evaluation(options), shared.RUNS, shared.MEAN_ATTEMPTS, shared.ACCEPTANCE]
    return shared.dashboard(
        "fleet",
        "Every loop, worst first, with what is firing.",
        {"": [[*tiles, shared.USD_PER_ACCEPTED], [alerts], [_loops(options)], [attempts, runs]]},
        options,
    )


def _loops(options: RenderOptions) -> Panel:
    query = sql.rows(
        f"""
        SELECT {shared.LOOP_COLUMNS},
            multiIf(pages > 0, 'page', names != '', 'ticket', status != '', status, 'not evaluated') AS "State",
            names AS "Alerts", ended AS "Runs", mean AS "Mean attempts", against AS "Against baseline",
            first_pass AS "First pass", acceptance AS "Acceptance", stuck AS "Stuck", spend AS "Spend",
            per_accepted AS "Cost per accepted"
        FROM (SELECT loop FROM (SELECT loop FROM runs_shown UNION ALL SELECT loop FROM alerting) GROUP BY loop) AS known
        LEFT JOIN figures USING (loop)
        LEFT JOIN alerting USING (loop)
        LEFT JOIN statuses USING (loop)
        ORDER BY pages > 0 DESC, names != '' DESC, against DESC NULLS LAST, mean DESC NULLS LAST, loop""",
        figures=f"""
            SELECT loop, {sql.RUNS} AS ended, {sql.MEAN_ATTEMPTS} AS mean,
                {sql.ratio("sumIf(attempts * runs, baseline IS NOT NULL)", "sum(baseline * runs)")} AS against,
                {sql.FIRST_PASS} AS first_pass,
                {sql.ACCEPTANCE} AS acceptance,
                {sql.STUCK_SHARE} AS stuck,
                {sql.SPEND} AS spend,
                {sql.USD_PER_ACCEPTED} AS per_accepted
            FROM runs_with_baseline GROUP BY loop""",
        statuses=f"SELECT loop, status FROM $db.loop_status FINAL WHERE {shared.is_evaluated(options)}",
        alerting="""
            SELECT loop, countIf(severity = 'page') AS pages,
                arrayStringConcat(arraySort(groupUniqArray(name)), ', ') AS names
            FROM firing_alerts GROUP BY loop""",
    )
    return table(
        "Loops, worst first",
        "Loops with a page, then with a ticket, then by how far mean attempts is above the baseline. A loop that is "
        "'warming up' has too little history to be compared with its past.",
        query,
        {
            **shared.loop_column(),
            "State": Column(width=120, colors={"page": "red", "ticket": "orange", "watching": "green"}),
            "Mean attempts": Column(NUMBER),
            "Against baseline": Column(TIMES, limits={1 + options.min_shift: "red"}),
            "First pass": Column(SHARE),
            "Acceptance": Column(SHARE),
            "Stuck": Column(SHARE, limits={options.stuck_share: "red"}),
            "Spend": Column(USD),
            "Cost per accepted": Column(USD),
        },
        empty="No runs ended in this range",
        height=10,
    )
