"""Why candidates are rejected, from causes down to one run."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    OUTCOME_COLORS,
    SECONDS,
    SHARE,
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
from vloop_otel.monitor.store import figures

_DRAWN, _LISTED = 10, 50
_CAUSES = f"reasons_shown WHERE {sql.picked('cause', 'fingerprint')}"
_TEMPLATE = "if(max(template) = '', if(fingerprint = '', '(no reason given)', fingerprint), max(template))"
_CAUSE_COLUMNS = f'{_TEMPLATE} AS "Cause", {sql.key("fingerprint")} AS cause_key, {shared.LOOP_COLUMNS}'
_CAUSE_STYLES = {
    "Cause": Column(wrap=True, link=shared.link("rejections", "Only this cause", loop="loop_key", cause="cause_key")),
    "cause_key": shared.HIDDEN,
    **shared.loop_column(),
}
_NUMBER = Column(width=110)
_TIME = Column(width=170)
_OUTCOME = Column(width=110, colors=OUTCOME_COLORS)
_RUN_USD = f"if({figures.IS_PRICED}, {figures.ROW_USD}, NULL)"
# Free text, in the one format that leaves no quote or backslash.
_RUN_ID = "trimBoth(decodeURLComponent('${run:percentencode}'))"


def _latest(counted: str, condition: str) -> str:
    """The newest runs that meet a condition, of which the rollups keep a count."""
    # They count a run once for each of its causes, hence the margin.
    start = sql.start_of_latest(_LISTED * 10, counted, f"{_CAUSES} AND {counted} > 0")
    return f"""
        SELECT * FROM $db.runs FINAL
        WHERE started_at >= ifNull({start}, range_to) AND ended_in_range AND in_scope
            AND {condition}
        ORDER BY ended_at DESC, run_id LIMIT {_LISTED}"""


_REJECTED_RUNS = _latest(
    "runs",
    f"arrayExists((f, v) -> v = 'rejected' AND ({sql.is_all('cause')} OR has(picked_cause, f)), "
    "checks.fingerprint, checks.verdict)",
)
_STUCK_RUNS = _latest("stuck_runs", f"stuck AND {sql.picked('cause', 'stuck_fingerprint')}")
_THE_RUN = f"""
    SELECT loop, started_at, run_id FROM rejected_runs WHERE {_RUN_ID} = '' ORDER BY ended_at DESC, run_id LIMIT 1
    UNION ALL
    SELECT loop, started_at, run_id FROM $db.runs
    WHERE {_RUN_ID} != '' AND (run_id = {_RUN_ID} OR run_id = {sql.decoded(_RUN_ID)}) AND {sql.picked("loop")}
        AND started_at >= least(ifNull(rolled_up_start, range_from), range_from) AND started_at < range_to
    ORDER BY started_at DESC LIMIT 1"""
_IS_THE_RUN = "(loop, started_at, run_id) GLOBAL IN (SELECT * FROM the_run)"
_NO_RUN = "No such run in this range and these loops"

_TILES = [
    stat(
        "Rejections",
        "Checks that rejected a candidate, advisory ones included. Some are the loop at work; a jump is bad.",
        sql.total("sum(rejections)", _CAUSES),
        COUNT,
    ),
    stat(
        "Causes",
        "Distinct fingerprints. Hundreds mean that reasons do not group: give verdicts a `code`.",
        sql.total("uniqExact(fingerprint)", _CAUSES),
        COUNT,
    ),
]
_STUCK_SPEND = stat(
    "Spend on repeats",
    "The cost of attempts that were rejected as the one before was, for any cause. All of it is waste.",
    sql.total("sum(stuck_usd)"),
    USD,
)
_OVER_TIME = stacked(
    "Causes over time",
    f"Rejections by cause, the top {_DRAWN} apart. A band that appears or swells is what changed.",
    sql.series(
        f"""
        SELECT time, if(name = '', '(others)', name) AS series, sum(n) AS "Value"
        FROM (
            SELECT $__timeInterval(slot) AS time, fingerprint, sum(rejections) AS n
            FROM {_CAUSES} GROUP BY time, fingerprint
        ) AS counted LEFT JOIN top_causes USING (fingerprint)
        GROUP BY time, series ORDER BY time, series""",
        top_causes=f"""
            SELECT fingerprint, leftUTF8({_TEMPLATE}, 90) AS name
            FROM {_CAUSES} GROUP BY fingerprint ORDER BY sum(rejections) DESC, fingerprint LIMIT {_DRAWN}""",
    ),
    COUNT,
)
_TOP = table(
    "Top causes",
    "One cause in many runs belongs in the prompt. One that leaves runs stuck is bad: retries cannot mend it. "
    "Click a cause to see its runs.",
    sql.rows(f"""
        SELECT {_CAUSE_COLUMNS},
            arrayStringConcat(arraySort(groupUniqArray(stage)), ', ') AS "Stage", sum(rejections) AS "Rejections",
            sum(runs) AS "Runs", sum(stuck_runs) AS "Stuck runs", sum(stuck_usd) AS "Spend on repeats"
        FROM {_CAUSES}
        GROUP BY loop, fingerprint ORDER BY "Rejections" DESC, loop, fingerprint LIMIT 200"""),
    {
        **_CAUSE_STYLES,
        **dict.fromkeys(("Stage", "Rejections", "Runs", "Stuck runs"), _NUMBER),
        "Spend on repeats": Column(USD, 150),
    },
    empty="No rejections in this range",
    height=10,
)
_NEW = table(
    "New causes",
    "Causes that their loop had never met before this range, newest first. One with many runs is bad, and usually "
    "follows a change to the verifier or to what it checks against.",
    sql.rows(
        f"""
        SELECT {_CAUSE_COLUMNS},
            min(slot) AS "First seen", sum(rejections) AS "Rejections", sum(runs) AS "Runs"
        FROM {_CAUSES}
            AND (loop, fingerprint) GLOBAL NOT IN (SELECT * FROM met_before)
        GROUP BY loop, fingerprint ORDER BY "First seen" DESC, "Rejections" DESC LIMIT 200""",
        met_before=f"""
            SELECT loop, fingerprint FROM $db.reasons_1h FINAL
            WHERE slot < toStartOfHour(range_from, 'UTC') AND {sql.picked("loop")}
            GROUP BY loop, fingerprint
            UNION ALL
            SELECT loop, fingerprint FROM $db.reasons_1m FINAL
            WHERE slot >= toStartOfHour(range_from, 'UTC') AND slot < range_from AND {sql.picked("loop")}""",
    ),
    {**_CAUSE_STYLES, "First seen": _TIME, "Rejections": _NUMBER, "Runs": _NUMBER},
    empty="No new causes in this range",
)
_STUCK_OVER_TIME = lines(
    "Share of runs stuck",
    "Runs rejected the same way in two attempts in a row, for any cause. A rise means a fault that the model "
    "cannot mend.",
    sql.over_time({"Stuck": sql.STUCK_SHARE}),
    SHARE,
    colors={"Stuck": "red"},
)
_STUCK_COST = stacked(
    "Spend on repeats over time",
    "The cost of attempts that repeated a rejection. Stopping at the first repeat saves a part of it; growth is bad.",
    sql.over_time({"Spend on repeats": "sum(stuck_usd)"}),
    USD,
    colors={"Spend on repeats": "red"},
)
_STEPS = table(
    "Its attempts",
    "Each step of that run, in order. The same reason or the same candidate in two attempts in a row is bad.",
    sql.rows(
        f"""
        SELECT attempt AS "Attempt", if(kind IN ('check', 'attempt') AND stage != '', stage, kind) AS "Step",
            verdict AS "Verdict", multiIf(reason != '', reason, template != '', template, error) AS "Reason",
            model AS "Model", left(candidate_sha, 8) AS "Candidate", duration_s AS "Took", usd AS "Cost"
        FROM $db.events FINAL
        WHERE {_IS_THE_RUN} AND kind IN ('generate', 'check', 'attempt', 'usage')
        ORDER BY attempt, ts, kind = 'check', id LIMIT 1000""",
        rejected_runs=_REJECTED_RUNS,
        the_run=_THE_RUN,
    ),
    {
        "Attempt": Column(width=80),
        "Step": Column(width=120),
        "Verdict": Column(width=100, colors={"accepted": "green", "rejected": "red", "error": "purple"}),
        "Reason": Column(wrap=True),
        "Model": Column(width=160),
        "Candidate": Column(width=100),
        "Took": Column(SECONDS, 90),
        "Cost": Column(USD, 100),
    },
    empty=_NO_RUN,
    height=10,
)


def _runs(title: str, description: str, runs: str, empty: str) -> Panel:
    return table(
        title,
        f"{description} The latest {_LISTED}; click one to see its attempts below.",
        sql.rows(
            f"""
            SELECT run_id AS "Run", {sql.key("run_id")} AS run_key,
                {shared.LOOP_COLUMNS}, ended_at AS "Ended", outcome AS "Outcome",
                attempts AS "Attempts", {_RUN_USD} AS "Cost"
            FROM listed ORDER BY ended_at DESC, run_id""",
            listed=runs,
        ),
        {
            "Run": Column(link=shared.link("rejections", "Show this run", "cause", loop="loop_key", run="run_key")),
            "run_key": shared.HIDDEN,
            **shared.loop_column(),
            "Ended": _TIME,
            "Outcome": _OUTCOME,
            "Attempts": Column(width=90),
            "Cost": Column(USD, 90),
        },
        empty=empty,
    )


def _run(options: RenderOptions) -> Panel:
    url = options.trace_url and options.trace_url.replace("{trace_id}", "${__value.raw:percentencode}")
    return table(
        "The run",
        "The run named in the Run box, or else the latest with a rejection. Any outcome but accepted is bad. The "
        "trace id finds its prompts in your tracing tool.",
        sql.rows(
            f"""
            SELECT run_id AS "Run", {shared.LOOP_COLUMNS}, task AS "Task", started_at AS "Started",
                outcome AS "Outcome", version AS "Version", {_RUN_USD} AS "Cost",
                trace_id AS "Trace id"
            FROM $db.runs FINAL WHERE {_IS_THE_RUN}""",
            rejected_runs=_REJECTED_RUNS,
            the_run=_THE_RUN,
        ),
        {
            **shared.loop_column(),
            "Started": _TIME,
            "Outcome": _OUTCOME,
            "Cost": Column(USD, 100),
            "Trace id": Column(
                width=300, link={"title": "Open the trace", "url": url, "targetBlank": True} if url else None
            ),
        },
        empty=_NO_RUN,
        height=4,
    )


def dashboard(options: RenderOptions) -> Json:
    cause = shared.choice(
        "cause",
        "The fingerprint of a rejection, most frequent first.",
        f"SELECT {sql.key('fingerprint')} AS value, leftUTF8({_TEMPLATE}, 90) AS label\n"
        "FROM reasons_shown GROUP BY fingerprint ORDER BY sum(rejections) DESC, fingerprint",
        options,
    )
    run = {
        "type": "textbox",
        "name": "run",
        "label": "Run",
        "description": "A run's id, from an alert or from `vloop show`.",
        "query": "",
        "current": {"text": "", "value": ""},
    }
    rejected = _runs(
        "Runs with a rejection", "Many that end exhausted are bad.", _REJECTED_RUNS, "No rejections in this range"
    )
    stuck = _runs("Runs that were stuck", "Many in one loop are bad.", _STUCK_RUNS, "No stuck runs in this range")
    return shared.dashboard(
        "rejections",
        "Why candidates are rejected, from causes down to one run.",
        {
            "": [[*_TILES, shared.stuck_share(options), _STUCK_SPEND], [_OVER_TIME], [_TOP], [_NEW]],
            "Stuck runs": [[_STUCK_OVER_TIME, _STUCK_COST]],
            "Runs": [[rejected, stuck], [_run(options)], [_STEPS]],
        },
        options,
        [cause, run],
    )
