"""One loop against its baseline."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    NUMBER,
    OUTCOME_COLORS,
    SHARE,
    USD,
    Column,
    Json,
    bars,
    lines,
    stacked,
    stat,
    table,
)
from vloop_otel.monitor.deploy.options import RenderOptions

_LONGEST = 20

_FIRST_PASS = stat(
    "First pass",
    "The share of runs accepted at their first attempt. A fall means that the prompt, model or check has changed.",
    sql.total(sql.FIRST_PASS),
    SHARE,
)
_ATTEMPTS = lines(
    "Mean attempts against the baseline",
    "The dashed line is what AttemptsDrift expected of the whole loop, and is absent while it warms up. Staying "
    "above it is bad; single points swing widely where runs are few.",
    sql.over_time({"Mean attempts": sql.MEAN_ATTEMPTS, "Baseline": sql.BASELINE}, "runs_with_baseline"),
    NUMBER,
    colors={"Mean attempts": "blue", "Baseline": "text"},
    dashed=["Baseline"],
)
_ACCEPTANCE = lines(
    "First-pass and final acceptance",
    "Shares of runs. A widening gap is decay that retries hide; a fall of the upper line reaches callers.",
    sql.over_time({"Final": sql.ACCEPTANCE, "First pass": sql.FIRST_PASS}),
    SHARE,
    colors={"Final": "green", "First pass": "blue"},
)
_OUTCOMES = stacked(
    "Outcomes",
    "Runs by how they ended. Growth of anything but green is bad: exhausted means rejections, error a step that "
    "raised, abandoned a killed process, and unverified an output that went out unchecked.",
    sql.over_time_by("outcome", sql.RUNS),
    COUNT,
    colors=OUTCOME_COLORS,
)
_DISTRIBUTION = bars(
    "Runs by number of attempts",
    "A pile at the last attempt is bad: those runs use the whole budget, mostly for nothing.",
    sql.rows(f"""
        SELECT concat(toString(least(attempts, {_LONGEST}) AS taken), if(taken = {_LONGEST}, '+', '')) AS "Attempts",
            {sql.ACCEPTED} AS "Accepted", {sql.RUNS} - "Accepted" AS "Not accepted"
        FROM runs_shown GROUP BY taken ORDER BY taken"""),
    COUNT,
    colors={"Accepted": "green", "Not accepted": "red"},
    stack=True,
)
_AT_ATTEMPT = bars(
    "Acceptance at attempt k",
    "Of the runs that reached an attempt, the share accepted at it; and of all runs, the share accepted by then. "
    "Attempts with a rate near zero are wasted: `vloop advise` prices a smaller budget.",
    sql.rows(
        f"""
        SELECT toString(k) AS "Attempt",
            sumIf(passed, greatest(attempts, 1) = k)
                / (sumIf(ended, attempts >= k) + sumIf(passed, attempts = 0 AND k = 1)) AS "At this attempt",
            sumIf(passed, attempts <= k) / sum(ended) AS "By this attempt"
        FROM by_attempts ARRAY JOIN range(1, {_LONGEST + 1}) AS k
        GROUP BY k HAVING max(attempts) >= k ORDER BY k""",
        by_attempts=f"SELECT attempts, {sql.RUNS} AS ended, {sql.ACCEPTED} AS passed FROM runs_shown GROUP BY attempts",
    ),
    SHARE,
    colors={"At this attempt": "blue", "By this attempt": "green"},
)
_SLICES = table(
    "By model, version and variant",
    "Where a change sits. One row with more attempts than the rest is the suspect; if all rose, look at what they "
    "share.",
    sql.rows(f"""
        SELECT {shared.LOOP_COLUMNS}, {sql.label("model")} AS "Model", {sql.label("version")} AS "Version",
            {sql.label("variant")} AS "Variant", {sql.RUNS} AS "Runs", {sql.MEAN_ATTEMPTS} AS "Mean attempts",
            {sql.FIRST_PASS} AS "First pass",
            {sql.ACCEPTANCE} AS "Acceptance",
            {sql.USD_PER_ACCEPTED} AS "Cost per accepted"
        FROM runs_shown GROUP BY loop, model, version, variant
        ORDER BY "Mean attempts" DESC, "Runs" DESC LIMIT 200"""),
    {
        **shared.loop_column(),
        "Mean attempts": Column(NUMBER),
        "First pass": Column(SHARE),
        "Acceptance": Column(SHARE),
        "Cost per accepted": Column(USD),
    },
)


def dashboard(options: RenderOptions) -> Json:
    alerts = shared.alerts_table(
        "Alerts",
        "What fires now, then what was resolved in the range, with each alert's explanation. Any page is bad.",
        f"$db.alerts FINAL WHERE {sql.picked('loop')}\n"
        "                AND (resolved_at IS NULL OR resolved_at >= range_from AND since <= range_to)",
        "No alerts in this range",
        options,
    )
    tiles = [shared.RUNS, shared.MEAN_ATTEMPTS, _FIRST_PASS, shared.ACCEPTANCE, shared.stuck_share(options)]
    return shared.dashboard(
        "loop",
        "How the selected loop converges, against its own past.",
        {
            "": [
                [*tiles, shared.USD_PER_ACCEPTED],
                [alerts],
                [_ATTEMPTS, _ACCEPTANCE],
                [_OUTCOMES, _DISTRIBUTION, _AT_ATTEMPT],
                [_SLICES],
            ]
        },
        options,
    )
