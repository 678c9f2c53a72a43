"""Single runs: finding them, and reading their steps and labels."""

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import IS_PRICED, LABEL, ROW_USD
from vloop_otel.monitor.store.selection import Selection

RunKey = tuple[str, int, str]  # the loop, the start in nanoseconds and the id: the sort key of runs and of events
KEY = "(toString(loop), toUnixTimestamp64Nano(started_at), run_id)"
COST = f"if({IS_PRICED}, {ROW_USD}, NULL)"
IS_STEP = "kind IN ('generate', 'check', 'attempt', 'usage')"

# Through the sort key, so that only these runs are read.
AMONG = """(loop, started_at, run_id) IN (
    SELECT key.1, fromUnixTimestamp64Nano(key.2, 'UTC'), key.3
    FROM (SELECT arrayJoin({keys:Array(Tuple(String, Int64, String))}) AS key)
)"""


def with_labels(runs: str, labels: str = "1") -> str:
    """A source with the rows of a query on runs, on which `LABEL` can be used. `labels` narrows those that are read."""
    return f"""({runs}) AS chosen LEFT JOIN (
        SELECT run_id, arraySort(groupArray((ts, toString(loop), toNullable(correct)))) AS said
        FROM labels FINAL WHERE {labels} GROUP BY run_id
    ) AS given USING run_id"""


def find_keys(store: Store, selection: Selection, wanted: str, most: int) -> list[RunKey]:
    """The runs with this id, or else those whose trace has it, or else those whose id starts so."""
    for condition in (
        "run_id = {id:String}",
        "{id:String} != '' AND trace_id = {id:String}",
        "{id:String} != '' AND startsWith(run_id, {id:String})",  # no index serves this one
    ):
        if rows := store.rows(
            f"SELECT max({KEY}) AS key FROM runs WHERE {selection.where()} AND {condition} "
            f"GROUP BY loop, run_id ORDER BY key LIMIT {most}",
            **selection.params,
            id=wanted,
        ):
            break
    return [tuple(row["key"]) for row in rows]


def read_runs(store: Store, keys: list[RunKey]) -> list[Row]:
    """These columns and those of the steps are the keys of `vloop show --json`. `correct` is the latest label."""
    runs = with_labels(f"SELECT * FROM runs FINAL WHERE {AMONG}", "run_id IN {ids:Array(String)}")
    return store.rows(
        f"""SELECT {KEY} AS key, loop, run_id, outcome, started_at, duration_s, task, trace_id, parent_run_id,
            nullIf(max_attempts, 0) AS max_attempts, stuck, returned_rejected, input_tokens, output_tokens,
            generate_usd, verify_usd, {LABEL} AS correct,
            arrayZip(by_attempt.number, by_attempt.verdict, by_attempt.repeated) AS attempts,
            {", ".join(DIMENSION_NAMES)}, attributes
        FROM {runs}""",
        keys=keys,
        ids=[key[2] for key in keys],
    )


def read_steps(store: Store, keys: list[RunKey], *, content: bool) -> list[Row]:
    """In order. An imported row is one step of the kind `attempt`, which both generates and checks."""
    return store.rows(
        f"""SELECT {KEY} AS key, attempt, kind, toUnixTimestamp64Milli(ts) / 1000 AS at, stage, advisory, model,
            verdict, error, reason, template, fingerprint, score, stale,
            if(kind = 'generate' AND e.candidate = '', id, e.candidate) AS candidate, candidate_sha, duration_s,
            input_tokens, output_tokens, usd, {"context, content" if content else "'' AS context, '' AS content"}
        FROM events AS e FINAL WHERE {AMONG} AND {IS_STEP} ORDER BY ts, kind = 'check', length(id), id""",
        keys=keys,
    )
