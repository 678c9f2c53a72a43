"""An incident: the alerts that one fault trips, which make one notification between them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import urlencode

from vloop_otel.model.catalog.alerts import BY_NAME, AlertKind
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import read_alerts
from vloop_otel.monitor.store import Store


class Drill(Alert):
    """The alert of `vloop test-page`, which is not in the catalog."""

    @property
    def runbook(self) -> str:
        return ""


@dataclass(frozen=True)
class Incident:
    id: str
    leader: Alert
    followers: tuple[Alert, ...] = ()

    @property
    def alerts(self) -> tuple[Alert, ...]:
        return self.leader, *self.followers

    @property
    def resolved_at(self) -> float | None:
        """When the last alert as severe as its leader resolved. A ticket that lingers must not keep a pager ringing."""
        ends = [alert.resolved_at for alert in self.alerts if alert.severity == self.leader.severity]
        return None if None in ends else max(end or 0 for end in ends)

    @property
    def open(self) -> bool:
        return self.resolved_at is None

    @property
    def state(self) -> str:
        """Its severity while it is open, and then "resolved"."""
        return self.leader.severity if self.open else "resolved"

    @property
    def kind(self) -> AlertKind | None:
        return BY_NAME.get(self.leader.name)

    @property
    def title(self) -> str:
        return f"{self.leader.name}{f' in {self.leader.loop}' if self.leader.loop else ''}: {_gist(self.leader)}"

    @property
    def also(self) -> list[str]:
        """A line for each follower."""
        return [f"Also {alert.name}: {_gist(alert)}" for alert in self.followers]

    @property
    def description(self) -> str:
        return "\n".join(filter(None, (self.leader.explanation, *self.also)))

    @property
    def runbook(self) -> str:
        """The steps themselves, for a reader who cannot reach the monitor."""
        return self.kind.runbook if self.kind else ""


@dataclass(frozen=True)
class Links:
    """Where a notification points. A link whose address is unknown is left out."""

    public_url: str | None = None
    runbook_url: str | None = None

    def of(self, incident: Incident) -> dict[str, str]:
        leader, base = incident.leader, (self.public_url or "").rstrip("/")
        runbooks = self.runbook_url or (base and f"{base}/runbooks")
        links = {}
        if runbooks and leader.name in BY_NAME:
            links["runbook"] = f"{runbooks.partition('#')[0]}#{leader.name.lower()}"
        if base:
            links["report"] = f"{base}/?{urlencode({'loop': leader.loop})}" if leader.loop else f"{base}/"
        return links


def _gist(alert: Alert) -> str:
    return alert.summary.removeprefix(f"{alert.loop}: ")


def group_incidents(alerts: Iterable[Alert]) -> list[Incident]:
    """The incidents of these alerts, oldest first.

    Where a leader is not among them, the most severe follower stands in. So, given only the alerts that fire, a ticket
    that has outlasted its page shows as an open ticket.
    """
    members: dict[str, list[Alert]] = {}
    for alert in sorted(alerts, key=lambda a: (not a.leads, a.severity != "page", a.fired_at, a.name)):
        members.setdefault(alert.incident, []).append(alert)
    incidents = (Incident(key, leader, tuple(sorted(rest, key=_age))) for key, (leader, *rest) in members.items())
    return sorted(incidents, key=lambda incident: _age(incident.leader))


def by_urgency(incidents: Iterable[Incident]) -> list[Incident]:
    """Open pages, open tickets, and then the resolved; in each, the newest first."""
    return sorted(incidents, key=lambda each: (not each.open, each.state != "page", -each.leader.fired_at))


def open_incidents_sql(table: str = "alerts") -> str:
    """A query for the row of each open incident's leader. It is `Incident.open` in SQL."""
    return (
        f"SELECT * FROM {table} FINAL WHERE id = incident\n"
        f"AND (incident, severity) GLOBAL IN (SELECT incident, severity FROM {table} FINAL WHERE resolved_at IS NULL)"
    )


def read_incidents(store: Store, named: Collection[str] = ()) -> list[Incident]:
    """The open incidents and those with these ids, oldest first."""
    where = f"incident IN (SELECT id FROM ({open_incidents_sql()})) OR has({{named:Array(String)}}, incident)"
    return group_incidents(read_alerts(store, where, named=list(named)))


def _age(alert: Alert) -> tuple[float, str]:
    return alert.fired_at, alert.name
