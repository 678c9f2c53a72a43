"""Pages MonitorDown when alerts cannot be evaluated. Its state is a file, since the store may be what failed."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from vloop_otel.model.units import when
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.incident import OUTAGE, Incident
from vloop_otel.monitor.alerts.notifications import Notification
from vloop_otel.monitor.notify.notifier import Notifier
from vloop_otel.monitor.notify.pager import Pager

GRACE_S = 600  # a store's restart or upgrade wakes no one


class _State(BaseModel):
    since: float
    ended_at: float | None = None
    cause: str = ""
    notified: dict[str, Notification] = Field(default={}, alias="told")


class Outage:
    def __init__(self, directory: Path, pager: Pager) -> None:
        self._path, self._pager = directory / "outage.json", pager
        self._unsaved: _State | None = None  # stands in for the file while the disk is full or read-only
        self._editing = threading.Lock()

    def note(self, now: float, cause: str | None) -> None:
        """Record how a round went: `cause` is None if alerts were evaluated."""
        if not (cause or self._load()):
            return
        with self._editing, self._locked("outage"):
            state = self._load() or _State(since=now)
            if cause and state.ended_at is not None:
                state.since = now
            state.cause, state.ended_at = cause or "", None if cause else state.ended_at or now
            self._save(state)
            sent = [state.notified[each.name] for each in self._pager.notifiers if each.name in state.notified]
            if not cause and all(each.action == "resolve" and each.status in ("sent", "refused") for each in sent):
                self._unsaved = None
                with suppress(OSError):
                    self._path.unlink()

    def notify(self, notifier: Notifier, now: float) -> None:
        """Trigger MonitorDown once the grace period is over, and resolve it when the outage is."""
        if not (known := self._load()):
            return

        def save(news: list[Notification]) -> None:
            with self._editing, self._locked("outage"):
                latest = self._load() or known
                latest.notified |= {each.notifier: each for each in news}
                self._save(latest)

        with self._locked(notifier.lease):
            state = self._load()
            if state and (state.ended_at is not None or now >= state.since + GRACE_S):
                last = {OUTAGE: state.notified[notifier.name]} if notifier.name in state.notified else {}
                self._pager.deliver(notifier, [_incident(state, now)], last, save, now)

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        """Against other monitors on this machine, as far as the disk allows."""
        with ExitStack() as held:
            with suppress(OSError):
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                held.enter_context(FileLock(self._path.with_name(f"{name}.lock")))
            yield

    def _load(self) -> _State | None:
        with suppress(OSError, ValidationError):
            return self._unsaved or _State.model_validate_json(self._path.read_bytes())
        return None

    def _save(self, state: _State) -> None:
        self._unsaved = state
        with suppress(OSError):
            draft = self._path.with_suffix(".new")
            draft.write_text(state.model_dump_json(by_alias=True), encoding="utf-8")
            draft.replace(self._path)
            self._unsaved = None


def _incident(state: _State, now: float) -> Incident:
    alert = Alert(
        name="MonitorDown",
        loop="",
        severity="page",
        fired_at=min(state.since + GRACE_S, now),
        since=state.since,
        resolved_at=state.ended_at,
        summary=f"The monitor on {socket.gethostname()} has evaluated no alerts since {when(state.since)}",
        explanation=state.cause,
    )
    return Incident(OUTAGE, alert)
