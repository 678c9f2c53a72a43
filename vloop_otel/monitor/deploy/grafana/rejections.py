"""Why candidates are rejected, from causes down to one run."""

from vloop_otel.monitor.deploy.grafana import board, shared, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Panel, Unit, lines, stacked, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.queries.runs import IS_STEP

_DRAWN, _LISTED = 10, 50
_CAUSES = f"reasons_shown WHERE {sql.picked('cause', 'fingerprint')}"
_TEMPLATE = "if(max(template) = '', if(fingerprint = '', '(no reason given)', fingerprint), max(template))"
_SHORT_TEMPLATE = f"leftUTF8({_TEMPLATE}, 90)"
_MOST_FREQUENT = "GROUP BY fingerprint ORDER BY sum(rejections) DESC, fingerprint"
_RUN_ID = sql.typed("run")  # a link sets it to the id's key

_CAUSE = shared.linked(
    Column("Cause", _TEMPLATE, wrap=True), "rejections", "Only this cause", loop="loop", cause="fingerprint"
)
_REJECTIONS = Column("Rejections", figures.REASON["count"], width=110)
_RUNS = Column("Runs", figures.RUNS, width=110)
_REPEATS = Column("Spend on repeats", "sum(stuck_usd)", Unit.USD, width=150, color="red")
_OUTCOME = Column("Outcome", "outcome", width=110, colors=shared.OUTCOME_COLORS)
_VERDICT_COLORS = {"accepted": "green", "rejected": "red", "error": "purple"}


def _latest(counted: str, condition: str) -> str:
    """The newest runs that meet a condition, of which the rollups keep a count."""
    # They count a run once for each of its causes, hence the margin.
    start = sql.start_of_latest(_LISTED * 10, counted, f"{_CAUSES} AND {counted} > 0")
    wanted = f"ended_in_range AND {sql.IS_LISTED}\n            AND {condition}"
    # The rollups may not know an exact value. Its runs are searched for without FINAL, which reads far less.
    return f"""
        SELECT * FROM $db.runs FINAL
        WHERE if({sql.EXACT} = '', started_at >= ifNull({start}, range_to), (loop, started_at, run_id) GLOBAL IN (
            SELECT loop, started_at, run_id FROM $db.runs
            WHERE {sql.EXACT} != '' AND {wanted}
            ORDER BY ended_at DESC LIMIT {_LISTED * 10}
        )) AND {wanted}
        ORDER BY ended_at DESC, run_id LIMIT {_LISTED}"""


_REJECTED_RUNS = _latest(
    "runs", f"arrayExists((f, v) -> v = 'rejected' AND {sql.picked('cause', 'f')}, checks.fingerprint, checks.verdict)"
)
_STUCK_RUNS = _latest("stuck_runs", f"stuck AND {sql.picked('cause', 'stuck_fingerprint')}")
_THE_RUN = f"""
    SELECT loop, started_at, run_id FROM rejected_runs WHERE {_RUN_ID} = '' ORDER BY ended_at DESC, run_id LIMIT 1
    UNION ALL
    SELECT loop, started_at, run_id FROM $db.runs
    WHERE {_RUN_ID} != '' AND (run_id = {_RUN_ID} OR run_id = {sql.decoded(_RUN_ID)}) AND {sql.IS_LISTED}
        AND started_at >= least(ifNull(rolled_up_start, range_from), ifNull(earliest_open, range_from), range_from)
        AND started_at < range_to
    ORDER BY started_at DESC LIMIT 1"""
_IS_THE_RUN = "(loop, started_at, run_id) GLOBAL IN (SELECT * FROM the_run)"
_NO_RUN, _NO_REJECTIONS = "No such run in this range and selection", "No rejections in this range"

_TILES = [
    shared.tile(
        _REJECTIONS,
        "Checks that rejected a candidate, advisory ones included. Some are normal; a jump is bad.",
        _CAUSES,
    ),
    shared.tile(
        Column("Causes", "uniqExact(fingerprint)"),
        "Distinct fingerprints. Hundreds mean that reasons do not group: give verdicts a `code`.",
        _CAUSES,
    ),
]
_STUCK_SPEND = shared.tile(
    _REPEATS, "The cost of attempts that were rejected as the one before was, for any cause. All of it is waste."
)
_OVER_TIME = stacked(
    "Causes over time",
    f"Rejections by cause, the top {_DRAWN} apart. A band that appears or swells is what changed.",
    sql.over_time_top(
        "fingerprint",
        _REJECTIONS,
        _CAUSES,
        most=_DRAWN,
        weight=_REJECTIONS.expr,
        name=_SHORT_TEMPLATE.replace("max(template)", "max(max(template)) OVER whole"),
        rest="(others)",
    ),
)
_TOP = table(
    "Top causes",
    "One cause in many runs belongs in the prompt. One that leaves runs stuck is bad: retries cannot fix it. "
    "Click a cause to see its runs.",
    sql.rows(
        [
            *_CAUSE,
            *shared.loop_link(),
            Column("Stage", "arrayStringConcat(arraySort(groupUniqArray(stage)), ', ')", width=110),
            *(_REJECTIONS, _RUNS, Column("Stuck runs", figures.STUCK_RUNS, width=110), _REPEATS),
        ],
        f'{_CAUSES}\nGROUP BY loop, fingerprint ORDER BY "Rejections" DESC, loop, fingerprint LIMIT 200',
    ),
    empty=_NO_REJECTIONS,
    height=10,
)
# Runs that named no environment are the past of the one that continues them.
_OWN_PAST = f"{sql.picked('loop')} AND (environment = '' OR {sql.picked('environment')})"
_NEW = table(
    "New causes",
    "Causes that their loop had never met in the selected environments before this range, newest first. One with "
    "many runs is bad, and usually follows a change to the verifier or to what it checks against.",
    sql.rows(
        [*_CAUSE, *shared.loop_link(), Column("First seen", "min(slot)", width=170), _REJECTIONS, _RUNS],
        f"""
        {_CAUSES} AND (loop, fingerprint) GLOBAL NOT IN (SELECT * FROM met_before)
        GROUP BY loop, fingerprint ORDER BY "First seen" DESC, "Rejections" DESC, loop, fingerprint LIMIT 200""",
        met_before=f"""
            SELECT loop, fingerprint FROM $db.reasons_1h FINAL
            WHERE slot < toStartOfHour(range_from, 'UTC') AND {_OWN_PAST}
            GROUP BY loop, fingerprint
            UNION ALL
            SELECT loop, fingerprint FROM $db.reasons_1m FINAL
            WHERE slot >= toStartOfHour(range_from, 'UTC') AND slot < range_from AND {_OWN_PAST}""",
    ),
    empty="No new causes in this range",
)
STUCK_SHARE = lines(
    "Share of runs stuck",
    "Runs rejected the same way twice in a row, for any cause. A rise means a fault that the model cannot fix.",
    sql.over_time(shared.STUCK),
)
_STUCK_COST = stacked(
    "Spend on repeats over time",
    "The cost of attempts that repeated a rejection. Stopping at the first repeat saves a part of it; growth is bad.",
    sql.over_time(_REPEATS),
)
_STEPS = table(
    "Its attempts",
    "Each step of that run, in order. The same reason or the same candidate in two attempts in a row is bad.",
    sql.rows(
        [
            Column("Attempt", "attempt", width=80),
            Column("Step", "if(kind IN ('check', 'attempt') AND stage != '', stage, kind)", width=120),
            Column("Verdict", "verdict", width=100, colors=_VERDICT_COLORS),
            Column("Reason", "multiIf(reason != '', reason, template != '', template, error)", wrap=True),
            Column("Model", "model", width=160),
            Column("Candidate", "left(candidate_sha, 8)", width=100),
            Column("Took", "duration_s", Unit.SECONDS, width=90),
            Column("Cost", "usd", Unit.USD, width=100),
        ],
        f"""
        $db.events FINAL WHERE {_IS_THE_RUN} AND {IS_STEP}
        ORDER BY attempt, ts, kind = 'check', id LIMIT 1000""",
        rejected_runs=_REJECTED_RUNS,
        the_run=_THE_RUN,
    ),
    empty=_NO_RUN,
    height=10,
)


def _runs(title: str, description: str, runs: str, empty: str) -> Panel:
    columns = [
        *(*shared.run_link(keep_cause=True), *shared.place_link(), shared.RUN_VALUE),
        *(Column("Ended", "ended_at", width=170), _OUTCOME, Column("Attempts", "attempts", width=90), shared.RUN_COST),
    ]
    query = sql.rows(columns, "listed ORDER BY ended_at DESC, run_id", listed=runs)
    return table(title, f"{description} The latest {_LISTED}; click one to see its attempts below.", query, empty=empty)


def _run(options: RenderOptions) -> Panel:
    url = options.trace_url and options.trace_url.replace("{trace_id}", "${__value.raw:percentencode}")
    link = {"title": "Open the trace", "url": url, "targetBlank": True} if url else None
    columns = [
        *(Column("Run", "run_id"), *shared.place_link(), Column("Task", "task"), Column("Attributes", "attributes")),
        *(Column("Started", "started_at", width=170), _OUTCOME, Column("Version", "version"), shared.RUN_COST),
        Column("Trace id", "trace_id", width=300, link=link),
    ]
    description = (
        "The run named in the Run box, or else the latest with a rejection. Any outcome but accepted is bad. The "
        "trace id finds its prompts in your tracing tool."
    )
    query = sql.rows(columns, f"$db.runs FINAL WHERE {_IS_THE_RUN}", rejected_runs=_REJECTED_RUNS, the_run=_THE_RUN)
    return table("The run", description, query, empty=_NO_RUN, height=4)


def dashboard(options: RenderOptions) -> Json:
    about = "The fingerprint of a rejection, most frequent first."
    cause = shared.choice("cause", about, "fingerprint", _SHORT_TEMPLATE, f"reasons_shown {_MOST_FREQUENT}", options)
    run = board.box("run", "Run", "A run's id, from an alert or from `vloop show`.")
    rejected = _runs("Runs with a rejection", "Many that end exhausted are bad.", _REJECTED_RUNS, _NO_REJECTIONS)
    stuck = _runs("Runs that were stuck", "Many in one loop are bad.", _STUCK_RUNS, "No stuck runs in this range")
    sections = {
        "": [[*_TILES, shared.stuck_tile(options), _STUCK_SPEND], [_OVER_TIME], [_TOP], [_NEW]],
        "Stuck runs": [[STUCK_SHARE, _STUCK_COST]],
        "Runs": [[rejected, stuck], [_run(options)], [_STEPS]],
    }
    description = "Why candidates are rejected, from causes down to one run."
    return shared.dashboard("rejections", description, sections, options, [cause, run])
