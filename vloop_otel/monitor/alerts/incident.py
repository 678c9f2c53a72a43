"""An incident: the alerts that one fault trips, which make one notification between them."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlencode

from vloop_otel.model.catalog.alerts import BY_NAME
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import history
from vloop_otel.monitor.store import Store

_OPEN_OR_NAMED = """
SELECT incident, toUnixTimestamp(min(fired_at)) AS opened FROM alerts FINAL
GROUP BY incident HAVING countIf(resolved_at IS NULL) > 0 OR has({named:Array(String)}, incident)
"""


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
    def resolved_at(self) -> float | None:
        """When the last alert as severe as its leader resolved. A ticket that lingers must not keep a pager ringing."""
        ends = [alert.resolved_at for alert in (self.leader, *self.followers) if alert.severity == self.leader.severity]
        return None if None in ends else max(end or 0 for end in ends)

    @property
    def open(self) -> bool:
        return self.resolved_at is None

    @property
    def title(self) -> str:
        return f"{self.leader.name}{f' in {self.leader.loop}' if self.leader.loop else ''}: {_gist(self.leader)}"

    @property
    def description(self) -> str:
        also = (f"Also {alert.name}: {_gist(alert)}" for alert in self.followers)
        return "\n".join(filter(None, (self.leader.explanation, *also)))

    @property
    def runbook(self) -> str:
        """The steps themselves, for a reader who cannot reach the monitor."""
        kind = BY_NAME.get(self.leader.name)
        return kind.runbook if kind else ""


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


def read_incidents(store: Store, named: Collection[str] = ()) -> list[Incident]:
    """The open incidents and those with these ids, oldest first."""
    opened = {row["incident"]: row["opened"] for row in store.rows(_OPEN_OR_NAMED, named=list(named))}
    if not opened:
        return []
    alerts = sorted(history(store, since=min(opened.values())), key=lambda alert: (alert.fired_at, alert.name))
    followers: dict[str, list[Alert]] = {}
    for alert in alerts:
        if not alert.leads:
            followers.setdefault(alert.incident, []).append(alert)
    leaders = (alert for alert in alerts if alert.leads and alert.id in opened)
    incidents = (Incident(alert.id, alert, tuple(followers.get(alert.id, ()))) for alert in leaders)
    return [incident for incident in incidents if incident.open or incident.id in named]
