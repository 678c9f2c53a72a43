"""Whether the checks can be trusted, and the monitor too."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Query, Unit, bars, lines, stacked, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

_DRAWN = 12
_LAG_RUNS = 100_000
_BUSIEST = f"stages_shown GROUP BY stage ORDER BY sum(checks) DESC, stage LIMIT {_DRAWN}"
_LOSSES = "$db.events FINAL WHERE loop = '' AND kind = 'loss' AND ts >= range_from AND ts < range_to"
_LAG = "greatest(dateDiff('second', ts, received_at), 0)"
_ALL_LOOPS = "It covers all loops."

_CHECKS = Column("Checks", "sum(checks)")
_REJECTED = Column("Rejected", "sum(rejected)", color="red")
_ERRORS = Column("Errors", "sum(errors)", color="purple", limits={1: "orange"})
_FLIPS = Column("Flips", "sum(flips)", limits={1: "orange"})
_STALE = Column("Stale", "sum(stale)", limits={1: "orange"})
_REJECTION_RATE = Column("Rejection rate", figures.ratio(_REJECTED.expr, _CHECKS.expr), Unit.SHARE)
_ERROR_RATE = Column("Verifier errors", figures.ratio(_ERRORS.expr, _CHECKS.expr), Unit.SHARE, limits={0.01: "orange"})
_MEAN_TIME = Column("Mean time", figures.MEAN_CHECK_S, Unit.SECONDS)
_DROPPED = Column("Events dropped", "sum(count)", limits=shared.ANY_IS_BAD)


def _by_stage(column: Column) -> Query:
    return sql.over_time_top("stage", column, "stages_shown", most=_DRAWN, weight=_CHECKS.expr, name=sql.label("item"))


_TILES = [
    shared.tile(_CHECKS, "Verify calls. Fewer checks than runs is bad: some output goes unchecked.", "stages_shown"),
    shared.tile(
        Column("Flips", figures.ratio(_FLIPS.expr, "sum(rechecks)"), Unit.SHARE, limits={0.01: "orange"}),
        "Of the checks that judged a candidate again, the share that changed the verdict. Any means a flaky verifier.",
        "stages_shown",
    ),
    shared.tile(
        _ERROR_RATE, "The share of checks that crashed. These are not rejections; above 1% is bad.", "stages_shown"
    ),
    shared.tile(
        _STALE.named("Stale passes"),
        "Passes that rest on evidence older than the candidate. Any is bad: it says nothing of that candidate.",
        "stages_shown",
    ),
    shared.tile(
        Column("Returned unchecked", figures.BY_OUTCOME["unverified"], limits={1: "orange"}),
        "Runs that returned with their last candidate unchecked. Any is bad in a loop that should check.",
    ),
    shared.tile(
        Column("Returned rejected", "sum(returned_rejected_runs)", limits={1: "red"}),
        "Runs that handed back a candidate which their check had rejected. Any is bad.",
    ),
]
_FUNNEL = bars(
    "Stage funnel",
    "Checks by stage and verdict, the most reached first. It is bad when a late, expensive stage rejects what a cheap "
    "one could have, or when a stage never rejects.",
    sql.rows(
        [
            Column("Stage", sql.label("stage")),
            *(Column("Accepted", "sum(accepted)", color="green"), _REJECTED, _ERRORS),
            Column("No verdict", f'{_CHECKS.expr} - "Accepted" - "Rejected" - "Errors"', color="gray"),
        ],
        _BUSIEST,
    ),
    stack=True,
)
REJECTION_RATE = lines(
    "Rejection rate by stage",
    "Rejections over checks. A jump names the stage behind a drift; a drop to zero is a check that stopped working.",
    _by_stage(_REJECTION_RATE),
)
_STAGES = table(
    "Stages",
    "Each loop's stages, the most reached first. Errors, flips, stale passes and a rejection rate of zero are bad.",
    sql.rows(
        [
            *shared.loop_link("verifiers"),
            Column("Stage", "stage"),
            Column("Kind", "concat(max(verifier), if(min(advisory), ', advisory', ''))"),
            *(_CHECKS, _REJECTED, _REJECTION_RATE, Column("Unknown", "sum(unknown)"), _ERRORS, _FLIPS, _STALE),
            *(_MEAN_TIME, Column("Spend", "sum(usd)", Unit.USD)),
        ],
        'stages_shown GROUP BY loop, stage ORDER BY loop, "Checks" DESC, stage LIMIT 1000',
    ),
    empty="No checks in this range",
)
_FLIPS_BY_STAGE = stacked(
    "Flips by stage",
    "Candidates that one stage both accepted and rejected. Any is bad: acceptance there is partly luck.",
    _by_stage(_FLIPS),
)
ERROR_RATE = lines(
    "Error rate by stage",
    "Crashes over checks. A rise means that something the verifier needs is down.",
    _by_stage(_ERROR_RATE),
)
_TIME_BY_STAGE = lines(
    "Mean time by stage",
    "A rise slows every attempt. A sudden fall is bad too: the check may be skipping its work.",
    _by_stage(_MEAN_TIME),
)

_DROPPED_TILE = shared.tile(
    _DROPPED, f"Events dropped or refused in the range. Any is bad: figures are then too low. {_ALL_LOOPS}", _LOSSES
)
UNSENT_TILE = shared.tile(
    Column("Unsent notifications", "countIf(status IN ('failed', 'refused'))", limits=shared.ANY_IS_BAD),
    f"Notifications whose last try failed, now. Any is bad: `vloop doctor` says why. {_ALL_LOOPS}",
    "$db.notifications FINAL",
)
_RUNNING_TILE = shared.tile(
    Column("Runs in progress", "count()"),
    "Selected runs that have started and not ended, now. Steady growth means hung workers.",
    f"{shared.OPEN} AND {sql.RAW_IN_SCOPE}",
)
_INGEST_LAG = lines(
    "Ingest lag",
    f"From a run's end until the store had it, for the range's last {_LAG_RUNS:,} runs or so, of any model or version. "
    "Minutes are bad: events are waiting in journals, and alerts come that much later.",
    sql.over_time(
        Column("p50", f"quantileBFloat16(0.5)({_LAG})", Unit.SECONDS, color="green"),
        Column("worst", f"max({_LAG})", Unit.SECONDS, color="red"),
        time="ts",
        source=f"""
        $db.events FINAL WHERE kind = 'end' AND ts >= greatest(range_from, (SELECT * FROM earliest)) AND ts < range_to
            AND started_at >= (SELECT * FROM earliest) AND started_at < range_to AND in_loops
            AND {sql.RAW_IN_SEGMENT}""",
        earliest=f"SELECT ifNull({sql.start_of_latest(_LAG_RUNS, 'runs', 'ranged_runs WHERE in_loops')}, range_from)",
    ),
)
_DROPS = stacked(
    "Events dropped, by cause",
    f"Any bar is bad. Most often a journal reached its cap during an outage. {_ALL_LOOPS}",
    sql.over_time_by("error", _DROPPED, _LOSSES, time="ts"),
)
_EVALUATIONS = stacked(
    "Evaluation time",
    f"The longest evaluation in each interval. A gap is an outage; near a minute, it is falling behind. {_ALL_LOOPS}",
    sql.over_time(
        Column("Longest", "max(duration_s)", Unit.SECONDS),
        source="$db.evaluations WHERE $__timeFilter(evaluated_at)",
        time="evaluated_at",
    ),
)


def dashboard(options: RenderOptions) -> Json:
    health = [shared.evaluation_tile(options), _DROPPED_TILE, UNSENT_TILE, _RUNNING_TILE]
    sections = {
        "Verifiers": [_TILES, [_FUNNEL, REJECTION_RATE], [_STAGES], [_FLIPS_BY_STAGE, ERROR_RATE, _TIME_BY_STAGE]],
        "The monitor": [health, [_INGEST_LAG, _DROPS, _EVALUATIONS]],
    }
    return shared.dashboard("verifiers", "Whether the checks can be trusted, and the monitor too.", sections, options)
