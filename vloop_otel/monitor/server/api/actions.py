"""Silences and accepts."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from vloop_otel.monitor.analysis import actions
from vloop_otel.monitor.server.api.models import Alert
from vloop_otel.monitor.server.backend import Served

router = APIRouter(tags=["actions"])


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=10_000)  # a misspelt key would widen the action


class NewSilence(_Body):
    loop: str
    length: str = Field(alias="for", description="From 1s to 90d, such as 30m or 2h.")
    reason: str
    alert: str | None = Field(None, description="Only this alert, and the incidents that it leads.")
    incident: str | None = Field(None, description="Only this incident.")
    environment: str | None = Field(None, description="Only this one. Empty for runs that name none.")


class Reason(_Body):
    reason: str = ""


class NewAccept(Reason):
    """The arguments of `vloop accept`."""

    loop: str | None = None
    incident: str | None = None
    since: str | None = None
    environment: str | None = None


class StillOpen(BaseModel):
    id: str
    name: str
    title: str
    silenced: bool
    refusal: str | None = Field(description="Why it cannot be accepted.")


class Silence(BaseModel):
    id: str
    loop: str
    environment: str | None
    alert: str | None
    incident: str | None
    length: str = Field(alias="for")
    reason: str
    state: Literal["active", "expired", "undone"]
    starts_at: str
    ends_at: str
    undone_at: str | None


class Silenced(Silence):
    open: list[StillOpen] = Field(description="The loop's open incidents.")


class Silences(BaseModel):
    silences: list[Silence]


class Accept(BaseModel):
    id: str
    loop: str
    environment: str
    incident: str = Field(description="Empty if none was open.")
    alerts: list[str] = Field(description="The ids of the alerts that it resolved.")
    reason: str
    since: str = Field(description="When the accepted level began.")
    accepted_at: str
    undone_at: str | None


class Changed(Accept):
    changed: list[Alert] = Field(description="The alerts that have just resolved, or fire again.")


class Accepted(BaseModel):
    accepts: list[Changed]
    open: list[StillOpen] = Field(description="The loop's incidents that are still open.")


class Accepts(BaseModel):
    accepts: list[Accept]


@router.get("/silences", response_model=Silences)
async def list_silences(backend: Served, loop: str | None = None, ended: bool = False) -> Any:
    """The silences that hold, newest first. With `ended`, the latest thousand of the others follow."""
    key = "api silences", loop, ended
    return await backend.read(key, lambda: actions.silences(backend.store, backend.clock(), loop, ended=ended))


@router.post("/silences", response_model=Silenced, status_code=201)
async def add_silence(backend: Served, body: NewSilence) -> Any:
    """Stop a loop's notifications for a time."""
    return await backend.act(lambda: actions.silence(backend.store, backend.clock(), **body.model_dump(by_alias=True)))


@router.delete("/silences/{id}", response_model=Silence)
async def undo_silence(backend: Served, id: str) -> Any:
    """End a silence now. An incident that still fires then notifies."""
    return await backend.act(lambda: actions.unsilence(backend.store, backend.clock(), id))


@router.post("/incidents/{id}/accept", response_model=Changed, status_code=201)
async def accept_incident(backend: Served, id: str, wish: Reason | None = None) -> Any:
    """Take this incident's level as the new normal."""
    return (await add_accept(backend, NewAccept(incident=id, reason=wish.reason if wish else "")))["accepts"][0]


@router.get("/accepts", response_model=Accepts)
async def list_accepts(backend: Served, loop: str | None = None) -> Any:
    """The latest thousand, newest first."""
    return await backend.read(("api accepts", loop), lambda: actions.accepts(backend.store, backend.clock(), loop))


@router.post("/accepts", response_model=Accepted)
async def add_accept(backend: Served, body: NewAccept) -> Any:
    """What `vloop accept` does."""
    return await backend.act(lambda: actions.accept(backend.store, backend.clock(), **body.model_dump()))


@router.delete("/accepts/{id}", response_model=Changed)
async def undo_accept(backend: Served, id: str) -> Any:
    """Bring back the old baseline, and the incident."""
    return await backend.act(lambda: actions.unaccept(backend.store, backend.clock(), id))
