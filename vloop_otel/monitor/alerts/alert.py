"""One firing of an alert."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from vloop_otel.model.catalog.alerts import BY_NAME, Severity
from vloop_otel.monitor.alerts.silence import Silence


@dataclass(frozen=True, kw_only=True)
class Alert:
    """Times are seconds since the epoch. `summary`, `explanation` and `details` quote users' text: escape them."""

    name: str
    loop: str
    severity: Severity
    fired_at: float
    since: float  # when the change is estimated to have begun
    summary: str  # one line
    explanation: str = ""  # a few lines of plain text
    environment: str = ""
    segment: Mapping[str, str] | None = field(default=None, hash=False)  # where the fault is confined to one
    subject: str = ""  # a stage or a fingerprint, where a loop can have several such alerts at once
    resolved_at: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    follows: str = ""  # the id of the alert that leads its incident; empty if this one leads
    reopened: int = 0  # how often an accept of it was undone
    # Set by `with_silences`: the one that holds now, and all that have covered it.
    silence: Silence | None = field(default=None, compare=False)
    silences: tuple[Silence, ...] = field(default=(), compare=False)

    @property
    def id(self) -> str:
        """The same for every evaluator that sees the alert begin in the same minute of data."""
        key = json.dumps(
            [self.name, self.loop, self.subject, int(-(-self.fired_at // 60)), *filter(None, [self.environment])]
        )
        return hashlib.sha256(key.encode()).hexdigest()[:16]

    @property
    def incident(self) -> str:
        """Shared by all the alerts that one fault trips. Notify once for each incident."""
        return self.follows or self.id

    @property
    def place(self) -> str:
        return place_of(self.loop, self.environment)

    @property
    def leads(self) -> bool:
        return not self.follows

    @property
    def firing(self) -> bool:
        return self.resolved_at is None

    @property
    def paging(self) -> bool:
        return self.firing and self.severity == "page"

    @property
    def end(self) -> float:
        """When it resolved, or infinity."""
        return math.inf if self.resolved_at is None else self.resolved_at

    @property
    def runbook(self) -> str:
        return BY_NAME[self.name].runbook_path if self.name in BY_NAME else ""  # a test page has none

    def silence_at(self, time: float) -> Silence | None:
        """Of those that held then, the last to end."""
        return next((each for each in reversed(self.silences) if each.holds(time)), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.name,
            "loop": self.loop,
            "environment": self.environment,
            "segment": self.segment and dict(self.segment),
            "subject": self.subject,
            "severity": self.severity,
            "fired_at": _iso(self.fired_at),
            "resolved_at": None if self.resolved_at is None else _iso(self.resolved_at),
            "since": _iso(self.since),
            "summary": self.summary,
            "explanation": self.explanation,
            "incident": self.incident,
            "leads": self.leads,
            "silenced": self.silence is not None,
            "silenced_until": self.silence and _iso(self.silence.until),
            "runbook": self.runbook,
            "details": dict(self.details),
        }


def place_of(loop: str, environment: str) -> str:
    return f"{loop} [{environment}]" if environment else loop


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
