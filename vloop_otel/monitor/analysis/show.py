"""Single runs, attempt by attempt."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import finite, iso
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.selection import Selection

RunKey = tuple[str, int, str]  # the loop, the start in nanoseconds and the id: the sort key of runs and of events
KEY = "(toString(loop), toUnixTimestamp64Nano(started_at), run_id)"
CHOICES_LISTED = 5
GIST = 160

# Through the sort key, so that only these runs are read.
_AMONG = """(loop, started_at, run_id) IN (
    SELECT key.1, fromUnixTimestamp64Nano(key.2, 'UTC'), key.3
    FROM (SELECT arrayJoin({keys:Array(Tuple(String, Int64, String))}) AS key)
)"""


@dataclass(frozen=True)
class Step:
    kind: str  # generate, check, usage, or attempt for an imported row, which is both of the first two
    at: float
    stage: str
    advisory: bool
    model: str
    verdict: str
    error: str
    reason: str
    template: str
    fingerprint: str
    score: float | None
    stale: bool
    candidate: str
    candidate_sha: str
    duration_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    context: str
    content: str

    @property
    def why(self) -> str:
        """As much of the cause as content capture kept."""
        return self.reason or self.template or self.error or ("(no reason kept)" if self.verdict == "rejected" else "")

    @property
    def gist(self) -> str:
        """The same in a line or two. A long reason tends to open with a header, so its template stands in."""
        text = self.why if len(self.why) <= GIST or not self.template else self.template
        return text if len(text) <= GIST else f"{text[: GIST - 3]}..."


@dataclass(frozen=True)
class Attempt:
    attempt: int  # 0 holds spend from before the first
    verdict: str
    repeated: bool  # rejected as the one before was
    steps: list[Step]


@dataclass(frozen=True)
class Run:
    loop: str
    run_id: str
    outcome: str
    started_at: float
    duration_s: float | None
    task: str
    service: str
    model: str
    version: str
    variant: str
    trace_id: str
    parent_run_id: str
    max_attempts: int | None
    stuck: bool
    returned_rejected: bool
    input_tokens: int | None
    output_tokens: int | None
    generate_usd: float | None
    verify_usd: float | None
    correct: bool | None  # its latest label
    attempts: list[Attempt]

    def to_json(self) -> dict[str, Any]:
        run: dict[str, Any] = finite(asdict(self)) | {"started_at": iso(self.started_at)}
        for step in (step for attempt in run["attempts"] for step in attempt["steps"]):
            step["at"] = iso(step["at"])
        return run


def find_run(store: Store, wanted: str, loop: str | None = None) -> Run:
    """The run with this id, or else the only one whose id starts so or whose trace has this id."""
    selection = Selection(loop)
    for condition in (
        "run_id = {id:String}",
        "{id:String} != '' AND (startsWith(run_id, {id:String}) OR trace_id = {id:String})",
    ):
        rows = store.rows(
            f"SELECT max({KEY}) AS key FROM runs WHERE {selection.where()} AND {condition} "
            f"GROUP BY loop, run_id ORDER BY key LIMIT {CHOICES_LISTED + 1}",
            **selection.params,
            id=wanted,
        )
        keys: list[RunKey] = [tuple(row["key"]) for row in rows]
        if len(keys) == 1:
            return load_runs(store, keys)[0]
        if keys:
            choices = "".join(f"\n  {run_id} in loop {name}" for name, _, run_id in keys[:CHOICES_LISTED])
            more = "\n  and more" if len(keys) > CHOICES_LISTED else ""
            raise InputError(f"{wanted!r} fits several runs. Give the whole id, and --loop if needed:{choices}{more}")
    raise InputError(
        f"There is no run {wanted!r}{f' in loop {loop!r}' if loop else ''} in {store.description}. Retention may have "
        'removed it. To list runs: vloop sql "SELECT loop, run_id, outcome FROM runs ORDER BY started_at DESC LIMIT 20"'
    )


def load_runs(store: Store, keys: list[RunKey], *, content: bool = True) -> list[Run]:
    """These runs, in this order. Without `content`, captured prompts and candidates stay in the store."""
    if not keys:
        return []
    steps: defaultdict[RunKey, defaultdict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for row in store.rows(
        f"""SELECT {KEY} AS key, attempt, kind, toUnixTimestamp64Milli(ts) / 1000 AS at, stage, advisory, model,
            verdict, error, reason, template, fingerprint, score, stale, candidate_sha, duration_s, input_tokens,
            output_tokens, usd, if(kind = 'generate' AND e.candidate = '', id, e.candidate) AS candidate,
            {"context, content" if content else "'' AS context, '' AS content"}
        FROM events AS e FINAL WHERE {_AMONG} AND kind IN ('generate', 'check', 'attempt', 'usage')
        ORDER BY ts, kind = 'check', length(id), id""",
        keys=keys,
    ):
        key, attempt = tuple(row.pop("key")), row.pop("attempt")
        steps[key][attempt].append(Step(**row))
    labels = store.rows(
        "SELECT run_id, loop, correct FROM labels FINAL WHERE run_id IN {ids:Array(String)} ORDER BY ts DESC",
        ids=[key[2] for key in keys],
    )
    runs = {}
    for row in store.rows(
        f"""SELECT {KEY} AS key, loop, run_id, outcome, duration_s, task, service, model, version, variant, trace_id,
            parent_run_id, nullIf(max_attempts, 0) AS max_attempts, stuck, returned_rejected, input_tokens,
            output_tokens, generate_usd, verify_usd,
            arrayZip(by_attempt.number, by_attempt.verdict, by_attempt.repeated) AS verdicts
        FROM runs FINAL WHERE {_AMONG}""",
        keys=keys,
    ):
        key = tuple(row.pop("key"))
        runs[key] = _run(row, key[1] / 1e9, steps[key], labels)
    return [runs[key] for key in keys if key in runs]


def _run(row: Row, started_at: float, steps: dict[int, list[Step]], labels: list[Row]) -> Run:
    verdicts = ([(0, "", False)] if 0 in steps else []) + row.pop("verdicts")
    attempts = [Attempt(number, verdict, repeated, steps.get(number, [])) for number, verdict, repeated in verdicts]
    fitting = (label for label in labels if label["run_id"] == row["run_id"] and label["loop"] in ("", row["loop"]))
    return Run(**row, started_at=started_at, attempts=attempts, correct=next((x["correct"] for x in fitting), None))
