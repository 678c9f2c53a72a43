"""The shapes of the answers, for the OpenAPI description. Later releases may add keys. Null means unknown."""

from collections.abc import Collection
from dataclasses import fields
from datetime import datetime
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, Field, create_model

from vloop_otel.model.catalog.alerts import Severity
from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.monitor.analysis import advice, compare, report
from vloop_otel.monitor.analysis.advice.budget import Budget
from vloop_otel.monitor.analysis.advice.finding import Finding
from vloop_otel.monitor.analysis.compare.sample import Side


def like(name: str, *sources: Any, without: Collection[str] = (), **changed: Any) -> Any:
    """A model with the fields of these dataclasses, less some, and with others changed or added."""
    kinds = {each.name: get_type_hints(source)[each.name] for source in sources for each in fields(source)}
    return create_model(name, **{key: kind for key, kind in kinds.items() if key not in without} | changed)


class Alert(BaseModel):
    id: str
    name: str
    loop: str
    environment: str
    segment: dict[str, str] | None
    subject: str
    severity: Severity
    fired_at: datetime
    resolved_at: datetime | None
    since: datetime = Field(description="When the change is estimated to have begun.")
    summary: str
    explanation: str
    incident: str
    leads: bool
    silenced: bool
    silenced_until: datetime | None
    runbook: str
    details: dict[str, Any]


class Alerts(BaseModel):
    alerts: list[Alert]
    loops: dict[str, str] = Field(description='Each evaluated loop is "warming up" or "watching".')


class Backtest(BaseModel):
    alerts: list[Alert]


class StageFigures(BaseModel):
    stage: str
    checks: int
    rejected: int
    unknown: int
    errors: int
    usd: float | None
    mean_s: float | None


class Reason(BaseModel):
    fingerprint: str
    template: str
    count: int
    runs: int
    stuck_runs: int


class PaidModel(BaseModel):
    model: str
    usd: float | None
    generate_usd: float | None
    verify_usd: float | None
    input_tokens: int | None
    output_tokens: int | None
    unpriced_steps: int


_TIMES: dict[str, Any] = {"first_at": datetime | None, "last_at": datetime | None}
Group: Any = like("Group", report.Figures, value=str, **_TIMES)
Loop: Any = like(
    "Loop",
    report.LoopReport,
    stages=list[StageFigures],
    reasons=list[Reason],
    models=list[PaidModel],
    groups=(list[Group], []),
    **_TIMES,
)


class Report(BaseModel):
    alerts: list[Alert]
    loops: list[Loop]
    lost_events: dict[str, int]


class Page(BaseModel):
    html: str


_dimensions: dict[str, Any] = {each.name: (str, Field(description=each.description)) for each in DIMENSIONS}
_Dimensions: Any = create_model("Dimensions", **_dimensions)


class _AnyRun(_Dimensions):  # type: ignore[misc]
    run_id: str
    loop: str
    outcome: str = Field(description='How it ended, or "running".')
    started_at: datetime
    duration_s: float | None
    stuck: bool
    task: str
    trace_id: str
    attributes: dict[str, str]


class ListedRun(_AnyRun):
    attempts: int
    usd: float | None = Field(description="For an open run, its spend so far.")
    ended_at: datetime | None
    verdicts: list[str] = Field(description="Of each attempt.")
    fingerprint: str = Field(description="Of its last rejection, as is `template`.")
    template: str


class Runs(BaseModel):
    runs: list[ListedRun]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class Step(BaseModel):
    kind: str
    at: datetime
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


class RunAttempt(BaseModel):
    attempt: int = Field(description="Attempt 0 holds spend from before the first.")
    verdict: str
    repeated: bool
    steps: list[Step]


class Run(_AnyRun):
    parent_run_id: str
    max_attempts: int | None
    returned_rejected: bool
    input_tokens: int | None
    output_tokens: int | None
    generate_usd: float | None
    verify_usd: float | None
    correct: bool | None = Field(description="Its latest label.")
    attempts: list[RunAttempt]


LoopAdvice: Any = like("LoopAdvice", advice.LoopAdvice, Budget, without=["budget"], findings=list[Finding])


class Advice(BaseModel):
    loops: list[LoopAdvice]
    total: dict[str, Any]
    max_attempts_rule: str


Measure: Any = like("Measure", compare.Result, measure=str)


class Comparison(BaseModel):
    by: str
    loop: str | None
    baseline: Side
    candidate: Side
    paired: bool
    shared_tasks: int
    level: float
    tolerance: float
    verdict: Literal["worse", "better", "mixed", "no difference found", "too few runs"]
    regression: bool
    summary: str
    measures: list[Measure]
    notes: list[str]
