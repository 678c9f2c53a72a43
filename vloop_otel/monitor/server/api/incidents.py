"""Incidents, open and resolved."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from vloop_otel.monitor.alerts.browse import list_incidents
from vloop_otel.monitor.alerts.notifications import Delivery
from vloop_otel.monitor.analysis.incident import build_incident
from vloop_otel.monitor.answers import Question
from vloop_otel.monitor.server.api.actions import Accept, Silence
from vloop_otel.monitor.server.api.models import Alert, like
from vloop_otel.monitor.server.backend import Served
from vloop_otel.monitor.store.selection import parse_selection

router = APIRouter(tags=["incidents"])


class Incident(BaseModel):
    """Its name, place and texts are those of the alert that leads it."""

    id: str
    state: Literal["open", "resolved"]
    name: str
    loop: str
    environment: str
    segment: dict[str, str] | None
    severity: Literal["page", "ticket"]
    since: str
    fired_at: str
    resolved_at: str | None
    silenced: bool
    silenced_until: str | None
    summary: str
    explanation: str
    alerts: list[Alert]


class Incidents(BaseModel):
    incidents: list[Incident]
    next: str | None


class Period(BaseModel):
    since: str
    until: str
    runs: int
    mean_attempts: float | None
    acceptance_rate: float | None
    stuck_share: float | None
    usd_per_accepted: float | None
    usd_per_run: float | None


class Rise(BaseModel):
    """The share of runs that met a reason, before the incident and since it began."""

    fingerprint: str
    template: str
    before: float | None
    after: float
    rise: float | None
    runs_before: int
    runs_after: int


class Culprit(BaseModel):
    dimension: str
    value: str
    how: str


class Runbook(BaseModel):
    description: str
    look_at: list[str]
    do: list[str]


_TIMES = int, Field(description="Failures in a row with one answer are counted together.")
Notification: Any = like("Notification", Delivery, first_at=str, last_at=str, times=_TIMES)


class IncidentReport(Incident):
    before: Period
    after: Period
    culprits: list[Culprit]
    reasons: list[Rise] = Field(description="The largest rise first.")
    extra_usd: float | None = Field(description="So far.")
    extra_usd_a_day: float | None = Field(description="As estimated when it fired.")
    examples: list[dict[str, Any]]
    runs_filter: list[tuple[str, str]] = Field(description="The query parameters of /api/v1/runs that give its runs.")
    runbook: Runbook | None
    notifications: list[Notification]
    silences: list[Silence]
    accepts: list[Accept]
    refusal: str | None = Field(description="Why it cannot be accepted.")


@router.get("/incidents", response_model=Incidents)
async def incidents(
    backend: Served,
    loop: str | None = None,
    environment: str | None = None,
    since: str | None = None,
    until: str | None = None,
    state: Literal["open", "resolved"] | None = None,
    limit: int = 50,
    cursor: str | None = None,
) -> Any:
    """Those that were open at some time in the period, newest first."""

    def compute() -> dict[str, Any]:
        selection = parse_selection(backend.clock(), loop, since, until, environment, ())
        Question(backend.store, backend.settings, backend.clock(), selection).require_names()
        found, following = list_incidents(backend.store, backend.clock(), selection, state, limit, cursor)
        return {"incidents": [each.to_json() for each in found], "next": following}

    return await backend.read(("api incidents", loop, environment, since, until, state, limit, cursor), compute)


@router.get("/incidents/{id}", response_model=IncidentReport)
async def incident(backend: Served, id: str) -> Any:
    """By its id, or that of any of its alerts."""
    store, clock = backend.store, backend.clock
    return await backend.read(("api incident", id), lambda: build_incident(store, id, clock()).to_json(clock()))
