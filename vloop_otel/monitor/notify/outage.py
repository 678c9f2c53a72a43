"""Pages MonitorDown when alerts cannot be evaluated. Its state is a file, since the store may be what failed."""

import socket
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from vloop_otel.model.units import when
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.notify.ledger import Notification
from vloop_otel.monitor.notify.pager import Pager

GRACE_S = 600  # a store's restart or upgrade wakes no one
INCIDENT = "monitor-down"  # the same for all monitors, so that PagerDuty and Alertmanager merge their pages


class _State(BaseModel):
    since: float
    ended_at: float | None = None
    told: dict[str, Notification] = {}


class Outage:
    def __init__(self, directory: Path, pager: Pager) -> None:
        self._path, self._pager = directory / "outage.json", pager
        self._unsaved: _State | None = None  # stands in for the file while the disk is full or read-only
        self._saving = threading.Lock()

    def note(self, now: float, cause: str | None) -> None:
        """Record how a round went: `cause` is None if alerts were evaluated."""
        if not (cause or self._unsaved or self._path.exists()):
            return
        with ExitStack() as held:
            state = self._unsaved
            with suppress(OSError, ValidationError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                held.enter_context(FileLock(self._path.with_suffix(".lock")))
                state = state or _State.model_validate_json(self._path.read_bytes())
            self._advance(state or _State(since=now), now, cause)

    def _advance(self, state: _State, now: float, cause: str | None) -> None:
        if cause and state.ended_at is not None:
            state.since = now
        state.ended_at = None if cause else state.ended_at or now
        self._save(state, [])
        if not cause or now >= state.since + GRACE_S:
            alert = Alert(
                name="MonitorDown",
                loop="",
                severity="page",
                fired_at=min(state.since + GRACE_S, now),
                since=state.since,
                resolved_at=state.ended_at,
                summary=f"The monitor on {socket.gethostname()} has evaluated no alerts since {when(state.since)}",
                explanation=cause or "",
            )
            self._pager.tell([Incident(INCIDENT, alert)], list(state.told.values()), partial(self._save, state), now)
        told = (state.told.get(notifier.name) for notifier in self._pager.notifiers)
        if not cause and all(each.action == "resolve" and each.status in ("sent", "refused") for each in told if each):
            self._unsaved = None
            with suppress(OSError):
                self._path.unlink()

    def _save(self, state: _State, news: list[Notification]) -> None:
        with self._saving, suppress(OSError):
            state.told |= {each.notifier: each for each in news}
            self._unsaved = state
            draft = self._path.with_suffix(".new")
            draft.write_text(state.model_dump_json(), encoding="utf-8")
            draft.replace(self._path)
            self._unsaved = None
