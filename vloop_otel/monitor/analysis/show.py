"""Single runs, attempt by attempt."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import finite, iso
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.runs import RunKey, find_keys, read_runs, read_steps
from vloop_otel.monitor.store.selection import Selection

CHOICES_LISTED = 5
GIST = 160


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
    dimensions: dict[str, str]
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
        run |= run.pop("dimensions")
        for step in (step for attempt in run["attempts"] for step in attempt["steps"]):
            step["at"] = iso(step["at"])
        return run


def find_run(store: Store, wanted: str, loop: str | None = None) -> Run:
    """The run with this id, or else the only one whose id starts so or whose trace has this id."""
    keys = find_keys(store, Selection(loop), wanted, CHOICES_LISTED + 1)
    if len(keys) == 1:
        return load_runs(store, keys)[keys[0]]
    if keys:
        choices = "".join(f"\n  {run_id} in loop {name}" for name, _, run_id in keys[:CHOICES_LISTED])
        more = "\n  and more" if len(keys) > CHOICES_LISTED else ""
        raise InputError(f"{wanted!r} fits several runs. Give the whole id, and --loop if needed:{choices}{more}")
    raise InputError(
        f"There is no run {wanted!r}{f' in loop {loop!r}' if loop else ''} in {store.description}. Retention may have "
        'removed it. To list runs: vloop sql "SELECT loop, run_id, outcome FROM runs ORDER BY started_at DESC LIMIT 20"'
    )


def load_runs(store: Store, keys: list[RunKey], *, content: bool = True) -> dict[RunKey, Run]:
    """These runs, in this order. Without `content`, captured prompts and candidates stay in the store."""
    if not keys:
        return {}
    steps: defaultdict[RunKey, defaultdict[int, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for row in read_steps(store, keys, content=content):
        key, attempt = tuple(row.pop("key")), row.pop("attempt")
        steps[key][attempt].append(Step(**row))
    runs = {}
    for row in read_runs(store, keys):
        key = tuple(row.pop("key"))
        verdicts = ([(0, "", False)] if 0 in steps[key] else []) + row.pop("verdicts")
        attempts = [Attempt(number, verdict, repeated, steps[key][number]) for number, verdict, repeated in verdicts]
        dimensions = {name: row.pop(name) for name in DIMENSION_NAMES}
        runs[key] = Run(**row, started_at=key[1] / 1e9, dimensions=dimensions, attempts=attempts)
    return {key: runs[key] for key in keys if key in runs}
