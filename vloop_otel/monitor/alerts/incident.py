"""An incident: the alerts that one fault trips, which make one notification between them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from vloop_otel.model.catalog.alerts import BY_NAME, AlertKind
from vloop_otel.model.units import iso, when
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.silence import Silence, silenced_sql
from vloop_otel.monitor.alerts.state import read_alerts, with_silences
from vloop_otel.monitor.store import Store

OUTAGE = "monitor-down"  # the same for all monitors, so that PagerDuty and Alertmanager merge their pages


@dataclass(frozen=True)
class Incident:
    id: str
    leader: Alert
    followers: tuple[Alert, ...] = ()
    late: bool = False  # it is over, but is sent as open, since the service has not yet notified anyone of it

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
    def silence(self) -> Silence | None:
        """What keeps it from notifying now: of the silences on the alerts that hold it open, the first to end."""
        return _first_to_end(a.silence for a in self.alerts if a.firing and a.severity == self.leader.severity)

    def silence_at(self, time: float) -> Silence | None:
        """What `silence` was just before this time."""
        then = (a for a in self.alerts if a.fired_at < time <= a.end)
        return _first_to_end(a.silence_at(time - 0.001) for a in then if a.severity == self.leader.severity)

    @property
    def unsilenced_at(self) -> float:
        """When the latest silence of it ended or will end, or zero."""
        ends = {each.until for alert in self.alerts for each in alert.silences if self.silence_at(each.until)}
        return max(ends, default=0)

    @property
    def triggers(self) -> bool:
        return (self.open and not self.silence) or self.late

    @property
    def state(self) -> str:
        """Its severity while it is open, and then "resolved"."""
        return self.leader.severity if self.open else "resolved"

    @property
    def kind(self) -> AlertKind | None:
        return BY_NAME.get(self.leader.name)

    @property
    def title(self) -> str:
        place = f" in {self.leader.place}" if self.leader.loop else ""
        return f"{self.leader.name}{place}{' (already over)' * self.late}: {_gist(self.leader)}"

    @property
    def segment(self) -> str:
        """Such as `tenant=acme`, or empty."""
        return ", ".join(f"{key}={value}" for key, value in sorted((self.leader.segment or {}).items()))

    @property
    def also(self) -> list[str]:
        """A line for each follower."""
        return [f"Also {alert.name}: {_gist(alert)}" for alert in self.followers]

    @property
    def description(self) -> str:
        over = f"It fired at {when(self.leader.fired_at)} and ended at {when(self.resolved_at or 0)}." * self.late
        return "\n".join(filter(None, (over, self.leader.explanation, *self.also)))

    @property
    def runbook(self) -> str:
        """The steps themselves, for a reader who cannot reach the monitor."""
        return self.kind.runbook if self.kind else ""

    def to_json(self) -> dict[str, Any]:
        alerts = [alert.to_json() for alert in self.alerts]
        shared = ("name", "loop", "environment", "segment", "severity", "since", "fired_at", "summary", "explanation")
        return {
            "id": self.id,
            "state": "open" if self.open else "resolved",
            **{key: alerts[0][key] for key in shared},
            "resolved_at": self.resolved_at and iso(self.resolved_at),
            "silenced": self.silence is not None,
            "silenced_until": self.silence and iso(self.silence.until),
            "alerts": alerts,
        }


@dataclass(frozen=True)
class Links:
    """Where a notification points. A link whose address is unknown is left out."""

    public_url: str | None = None
    runbook_url: str | None = None

    def of(self, incident: Incident) -> dict[str, str]:
        leader, base = incident.leader, (self.public_url or "").rstrip("/")
        runbooks = self.runbook_url or (base and f"{base}/runbooks")
        links = {}
        if base and leader.loop:  # a test page is not stored, nor is an outage of the monitor while it lasts
            links["incident"] = f"{base}/incidents/{incident.id}"
        if runbooks and leader.name in BY_NAME:
            links["runbook"] = f"{runbooks.partition('#')[0]}#{leader.name.lower()}"
        if base:
            links["report"] = f"{base}/?{urlencode({'loop': leader.loop})}" if leader.loop else f"{base}/"
        return links


def _first_to_end(silences: Iterable[Silence | None]) -> Silence | None:
    """None unless all are there."""
    return min(silences, key=lambda each: each.until if each else 0, default=None)


def _gist(alert: Alert) -> str:
    return alert.summary.removeprefix(f"{alert.place}: ")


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


def open_incidents_sql(database: str = "", *, silenced: bool = False) -> str:
    """A query for the row of each open incident's leader, `silenced` ones too or not. It is `read_incidents` in SQL."""
    audible = "" if silenced else f" AND id GLOBAL NOT IN ({silenced_sql(database)})"
    return f"""SELECT * REPLACE (if(severity = 'page', incident, id) AS incident) FROM {database}alerts FINAL
WHERE id GLOBAL IN (
    WITH ifNull(toFloat64(resolved_at), inf) AS ended, maxIf(ended, severity = 'page') AS pages_ended,
        ended = inf{audible} AS notifies
    SELECT tupleElement(arrayFirst(
        alert -> pages_ended = inf OR tupleElement(alert, 6) > pages_ended,
        arraySort(groupArray((id != incident, severity != 'page', fired_at, name, id, ended)))
    ), 5)
    FROM {database}alerts FINAL GROUP BY incident
    HAVING if(pages_ended = inf, max(notifies AND severity = 'page'), max(notifies))
)"""


def read_incidents(store: Store, named: Collection[str] = (), now: float | None = None) -> list[Incident]:
    """The open incidents and those with these ids, oldest first, as notifiers know them."""
    wanted = "resolved_at IS NULL OR hasAny({named:Array(String)}, [id, incident])"
    parts = read_parts(store, wanted, now, named=list(named))
    return sorted((part for part in parts if part.open or part.id in named), key=lambda part: _age(part.leader))


def read_parts(store: Store, having: str, now: float | None, **params: Any) -> list[Incident]:
    """The incidents having such an alert, each followed by its tickets that outlived it. Given the time, silenced."""
    alerts = read_alerts(store, f"incident IN (SELECT incident FROM alerts FINAL WHERE {having})", **params)
    incidents = group_incidents(alerts if now is None else with_silences(store, alerts, now))
    return [part for incident in incidents for part in _parts(incident)]


def _parts(incident: Incident) -> Iterator[Incident]:
    """Tickets that outlive their pages are an incident of their own, under the id of the first."""
    tickets = incident.alerts
    if incident.leader.severity == "page":
        yield incident
        end = max(alert.end for alert in tickets if alert.severity == "page")
        tickets = tuple(alert for alert in tickets if alert.end > end)
    if tickets:
        yield Incident(tickets[0].id, tickets[0], tickets[1:])


def _age(alert: Alert) -> tuple[float, str]:
    return alert.fired_at, alert.name
