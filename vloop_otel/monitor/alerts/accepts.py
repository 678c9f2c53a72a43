"""The record of a level that was taken as the new normal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.records import Record
from vloop_otel.monitor.store import Store


@dataclass(frozen=True, kw_only=True)
class Accept(Record):
    table = "accepts"
    times = ("accepted_at", "since", "seen_at", "undone_at")

    environment: str
    incident: str
    alerts: list[str]
    names: list[str]
    since: float
    seen_at: float
    accepted_at: float

    @property
    def effective_at(self) -> float:
        """An incident is accepted as it was last evaluated. What happened since then has yet to be judged."""
        return self.seen_at if self.incident else self.accepted_at

    def concerns(self, alert: Alert) -> bool:
        """With no incident, it concerns the alerts that an evaluation at that time would have added."""
        if self.incident:
            return alert.id in self.alerts or (alert.incident == self.incident and alert.fired_at <= self.accepted_at)
        return max(self.seen_at, self.since) < alert.fired_at <= self.accepted_at

    def resolved(self, alert: Alert) -> bool:
        return alert.resolved_at == self.accepted_at and self.concerns(alert)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._json().items() if name not in ("names", "seen_at")}


class Normal(NamedTuple):
    """A `vloop accept` of the first release, after which the baseline began anew."""

    loop: str
    environment: str
    accepted_at: float
    since: float


def read_normals(store: Store) -> list[Normal]:
    rows = store.rows("SELECT loop, environment, toFloat64(accepted_at), toFloat64(since) FROM normals FINAL")
    return [Normal(*row.values()) for row in rows]


def accepts_in_force(store: Store) -> list[Accept]:
    return Accept.where(store, "undone_at IS NULL")
