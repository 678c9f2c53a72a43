"""Whether the checks can be trusted, and the monitor too."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    SECONDS,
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

_DRAWN = 12
_CHECKS = "sum(checks)"
_FLIP_RATE = sql.ratio("sum(flips)", "sum(rechecks)")
_ERROR_RATE = sql.ratio("sum(errors)", _CHECKS)
_REJECTION_RATE = sql.ratio("sum(rejected)", _CHECKS)
_MEAN_TIME = sql.ratio("sum(duration_s)", _CHECKS)
_LOSSES = "$db.events FINAL WHERE loop = '' AND kind = 'loss' AND ts >= range_from AND ts < range_to"
_OF_LOOPS = sql.scope("service", "loop")
_ALL_LOOPS = "It covers all loops."


def _by_stage(value: str) -> list[sql.Target]:
    return sql.over_time_by(
        sql.label("stage"),
        value,
        "stages_shown WHERE stage GLOBAL IN (SELECT stage FROM busiest)",
        busiest=f"SELECT stage FROM stages_shown GROUP BY stage ORDER BY {_CHECKS} DESC, stage LIMIT {_DRAWN}",
    )


_TILES = [
    stat(
        "Checks",
        "Verify calls. Fewer checks than runs is bad: some output is not being checked.",
        sql.total(_CHECKS, "stages_shown"),
        COUNT,
    ),
    stat(
        "Flips",
        "Of the checks that judged a candidate again, the share that changed the verdict. Any means a flaky verifier.",
        sql.total(_FLIP_RATE, "stages_shown"),
        SHARE,
        limits={0.01: "orange"},
    ),
    stat(
        "Verifier errors",
        "The share of checks that crashed. These are not rejections; more than a trace is bad.",
        sql.total(_ERROR_RATE, "stages_shown"),
        SHARE,
        limits={0.01: "orange"},
    ),
    stat(
        "Stale passes",
        "Passes that rest on evidence older than the candidate. Any is bad: it says nothing of that candidate.",
        sql.total("sum(stale)", "stages_shown"),
        COUNT,
        limits={1: "orange"},
    ),
    stat(
        "Returned unchecked",
        "Runs that returned with their last candidate unchecked. Any is bad in a loop that should check.",
        sql.total("sumIf(runs, outcome = 'unverified')"),
        COUNT,
        limits={1: "orange"},
    ),
    stat(
        "Returned rejected",
        "Runs that handed back a candidate which their check had rejected. Any is bad.",
        sql.total("sum(returned_rejected_runs)"),
        COUNT,
        limits={1: "red"},
    ),
]
_FUNNEL = bars(
    "Stage funnel",
    "Checks by stage and verdict, the most reached first. It is bad when a late, dear stage rejects what a cheap "
    "one could have, or when a stage never rejects.",
    sql.rows(f"""
        SELECT {sql.label("stage")} AS "Stage", sum(accepted) AS "Accepted", sum(rejected) AS "Rejected",
            sum(errors) AS "Errors", {_CHECKS} - "Accepted" - "Rejected" - "Errors" AS "No verdict"
        FROM stages_shown GROUP BY stage ORDER BY {_CHECKS} DESC, stage LIMIT {_DRAWN}"""),
    COUNT,
    colors={"Accepted": "green", "Rejected": "red", "Errors": "purple", "No verdict": "gray"},
    stack=True,
)
_REJECTIONS = lines(
    "Rejection rate by stage",
    "Rejections over checks. A jump names the stage behind a drift; a drop to zero is a check that stopped working.",
    _by_stage(_REJECTION_RATE),
    SHARE,
)
_STAGES = table(
    "Stages",
    "Each loop's stages, the most reached first. Errors, flips, stale passes and a rejection rate of zero are bad.",
    sql.rows(f"""
        SELECT {shared.LOOP_COLUMNS}, stage AS "Stage",
            concat(max(verifier), if(min(advisory), ', advisory', '')) AS "Kind", {_CHECKS} AS "Checks",
            sum(rejected) AS "Rejected", {_REJECTION_RATE} AS "Rejection rate",
            sum(unknown) AS "Unknown", sum(errors) AS "Errors", sum(flips) AS "Flips", sum(stale) AS "Stale",
            {_MEAN_TIME} AS "Mean time", sum(usd) AS "Spend"
        FROM stages_shown GROUP BY loop, stage ORDER BY loop, "Checks" DESC, stage LIMIT 1000"""),
    {
        **shared.loop_column("verifiers"),
        "Rejection rate": Column(SHARE),
        **dict.fromkeys(("Errors", "Flips", "Stale"), Column(limits={1: "orange"})),
        "Mean time": Column(SECONDS),
        "Spend": Column(USD),
    },
    empty="No checks in this range",
)
_OVER_TIME = [
    stacked(
        "Flips by stage",
        "Candidates that one stage both accepted and rejected. Any is bad: acceptance there is partly luck.",
        _by_stage("sum(flips)"),
        COUNT,
    ),
    lines(
        "Error rate by stage",
        "Crashes over checks. A rise means that something the verifier needs is down.",
        _by_stage(_ERROR_RATE),
        SHARE,
    ),
    lines(
        "Mean time by stage",
        "A rise slows every attempt. A sudden fall is bad too: the check may be skipping its work.",
        _by_stage(_MEAN_TIME),
        SECONDS,
    ),
]

_HEALTH_TILES = [
    stat(
        "Events dropped",
        f"Events that journals gave up in the range. Any is bad: the figures are then too low. {_ALL_LOOPS}",
        sql.total("sum(count)", _LOSSES),
        COUNT,
        limits={0: "green", 1: "red"},
    ),
    stat(
        "Notifications owed",
        f"Notifications whose last try failed, now. Any is bad: `vloop doctor` says why. {_ALL_LOOPS}",
        sql.total("countIf(status IN ('failed', 'refused'))", "$db.notifications FINAL"),
        COUNT,
        limits={0: "green", 1: "red"},
    ),
    stat(
        "Runs in progress",
        "Runs of the selected loops that have started and not ended, now. Steady growth means hung workers.",
        sql.total(sql.RUNS, f"$db.open_runs FINAL WHERE {sql.picked('loop')}"),
        COUNT,
    ),
]
_LAG_RUNS = 100_000
_LAG = lines(
    "Ingest lag",
    f"From a run's end until the store had it, for the range's last {_LAG_RUNS:,} runs or so, of any model or version. "
    "Minutes are bad: events are waiting in journals, and alerts come that much later.",
    sql.series(
        f"""
        SELECT $__timeInterval(ts) AS time,
            quantileBFloat16(0.5)(greatest(dateDiff('second', ts, received_at), 0) AS lag) AS p50, max(lag) AS worst
        FROM $db.events FINAL
        WHERE kind = 'end' AND ts >= greatest(range_from, (SELECT * FROM earliest)) AND ts < range_to
            AND started_at >= (SELECT * FROM earliest) AND started_at < range_to
            AND {_OF_LOOPS}
        GROUP BY time ORDER BY time""",
        earliest=f"""
        SELECT ifNull({sql.start_of_latest(_LAG_RUNS, "runs", f"ranged_runs WHERE {_OF_LOOPS}")}, range_from)""",
    ),
    SECONDS,
    colors={"p50": "green", "worst": "red"},
)
_DROPS = stacked(
    "Events dropped, by cause",
    f"Any bar is bad. Most often a journal reached its cap during an outage. {_ALL_LOOPS}",
    sql.over_time_by("error", "sum(count)", f"(SELECT ts AS slot, error, count FROM {_LOSSES})"),
    COUNT,
)
_EVALUATIONS = stacked(
    "Evaluation time",
    f"The longest evaluation in each interval. A gap is an outage; nearly a minute means it is falling behind. "
    f"{_ALL_LOOPS}",
    sql.series("""
        SELECT $__timeInterval(evaluated_at) AS time, max(duration_s) AS "Longest"
        FROM $db.evaluations WHERE $__timeFilter(evaluated_at) GROUP BY time ORDER BY time"""),
    SECONDS,
)


def dashboard(options: RenderOptions) -> Json:
    return shared.dashboard(
        "verifiers",
        "Whether the checks can be trusted, and the monitor too.",
        {
            "Verifiers": [_TILES, [_FUNNEL, _REJECTIONS], [_STAGES], _OVER_TIME],
            "The monitor": [[shared.last_evaluation(options), *_HEALTH_TILES], [_LAG, _DROPS, _EVALUATIONS]],
        },
        options,
    )
