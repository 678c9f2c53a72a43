"""The event: the flat, immutable record from which every figure is counted.

An event is a plain dict, since the caller's thread builds several for each run. A field that is absent has its
default: empty text, zero, false, or unknown for the fields in `NULLABLE`. In OTLP each field is the log attribute
`vloop.<field>`; in the store it is the column of that name.
"""

from typing import Final, Literal, NamedTuple, TypedDict, get_args

EVENT_VERSION: Final = 1
ATTRIBUTE_PREFIX: Final = "vloop."
SCOPE: Final = "vloop_otel"  # of the log records that our own shipper sends, which are scrubbed already

Kind = Literal[
    "start",  # a run began
    "generate",  # one candidate, or a generate call that failed
    "check",  # one verify call
    "attempt",  # an imported row: a generate and its check in one. Without a start, such a run needs no end.
    "usage",  # spend with no candidate and no check; counted as generation, or as checking if it has a stage
    "end",  # a run ended
    "label",  # what was later learned of a run's output
    "exit",  # a process is gone, so the runs that it left open are abandoned
    "loss",  # events were dropped
]
Outcome = Literal["accepted", "exhausted", "escalated", "unverified", "error", "cancelled", "paused", "abandoned"]
StepVerdict = Literal["accepted", "rejected", "unknown", "error", "cancelled", "paused"]
VerifierKind = Literal["code", "judge", "human"]

KINDS: Final[tuple[Kind, ...]] = get_args(Kind)
OUTCOMES: Final[tuple[Outcome, ...]] = get_args(Outcome)
RETURNING: Final = ("accepted", "unverified")  # where a sender does not say, these outcomes imply `returned`


class Event(TypedDict, total=False):
    # Every event.
    v: int  # EVENT_VERSION
    kind: Kind
    id: str  # unique within its run; a second delivery has the same id
    ts: int  # nanoseconds since the epoch; for a step, when it ended
    service: str
    environment: str

    # Every event of a run. A label needs only `run_id`.
    loop: str
    run_id: str
    started_at: int  # the run's start in nanoseconds, the same on all its events: it keeps them together in the store
    trace_id: str  # hex
    span_id: str  # hex
    resumed: bool  # recorded under `resume`, by a process that sees only a part of the run

    # start, end and attempt.
    task: str
    version: str
    variant: str
    attributes: str  # the user's own: a JSON object of texts, with sorted keys. Those of the latest event count.
    max_attempts: int
    parent_run_id: str

    # generate and attempt.
    live: bool  # from a sender that keeps no account of its run: steps count as they end, and more may follow

    # start and exit.
    process: str  # names one journal writer

    # generate, check, attempt and usage.
    attempt: int  # from 1
    model: str
    provider: str
    duration_s: float
    input_tokens: int  # cached tokens included
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    usd: float
    billing: str  # JSON, until it has a price: what else that depends on, such as a service tier (see model.billing)
    unpriced: str  # why its usage has no price
    verdict: StepVerdict  # absent from a generate that succeeded
    error: str  # the exception's type, on a step or an end

    # generate, check and attempt.
    candidate: str  # the id of the generate event that made it; a check without one applies to the whole attempt
    candidate_sha: str
    sibling: bool  # its usage is on another event: the first of a batched call, or an agent's model calls
    context: str  # the generate call's arguments; only with full content capture
    content: str  # the candidate; only with full content capture

    # check and attempt.
    stage: str
    verifier: VerifierKind  # absent means code
    advisory: bool  # gate=False: the verdict does not decide acceptance
    required_passes: int  # absent means one
    reason: str  # scrubbed and cut
    fingerprint: str  # the cause; groups rejections across runs
    template: str
    signature: str  # a hash of the whole reason less its noise; equal in two attempts in a row means stuck
    score: float
    stale: bool  # a pass whose evidence is older than the candidate or the previous check

    # end.
    outcome: Outcome  # as this process saw it; the store works it out again for a resumed run
    returned: bool  # the loop handed back a value instead of raising
    returned_rejected: bool  # that value was a rejected candidate

    # label.
    correct: bool

    # loss. Its cause is in `error`.
    count: int


# An agent's run has one `generate` for all the changes between two checks. Its further changes are `usage` with that
# `candidate`, and its checks before the first change are `usage` with a stage, a verdict and no attempt.
CHANGES: Final = "changes-"


def changes_name(run_id: str, attempt: int) -> str:
    """An agent's candidate is named by its attempt, so that all processes which share the run mean the same one."""
    return f"{CHANGES}{run_id[:10]}-{attempt}"


FIELD_TYPES: Final = Event.__annotations__
NULLABLE: Final = frozenset({"duration_s", "input_tokens", "output_tokens", "usd", "score"})

MAX_TIME: Final = 4_102_444_800 * 10**9  # the year 2100; ClickHouse's DateTime ends soon after
MAX_COUNT: Final = 2**32 - 1


class Range(NamedTuple):
    """The values that a numeric field may have in the store, both ends included."""

    least: float
    most: float

    def sql(self, value: str) -> str:
        """The condition that `value` is in the range. It is false for NaN."""
        return f"{value} BETWEEN {self.least} AND {self.most}"


# Outside its range a measure is stored as unknown, and its step still counts.
MEASURES: Final = {
    "duration_s": Range(0, 366 * 86_400),
    "usd": Range(0, 1_000_000),
    "score": Range(-1e100, 1e100),  # any scale will do, so long as sums of squares stay finite
    "input_tokens": Range(0, MAX_COUNT),
    "output_tokens": Range(0, MAX_COUNT),
    "cached_tokens": Range(0, MAX_COUNT),
    "cache_write_tokens": Range(0, MAX_COUNT),
    "max_attempts": Range(0, MAX_COUNT),
}
# The other fields say where and how an event counts, so one that is outside its range refuses the event.
RANGES: Final = MEASURES | {
    "v": Range(1, EVENT_VERSION),
    "ts": Range(1, MAX_TIME),
    "started_at": Range(0, MAX_TIME),
    "attempt": Range(0, 100_000),
    "required_passes": Range(0, MAX_COUNT),
    "count": Range(0, MAX_COUNT),
}
