"""The message that each service takes."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from vloop_otel.model.units import duration, iso
from vloop_otel.monitor.alerts.incident import Incident, Links
from vloop_otel.monitor.notify.notifier import Notifier, cut
from vloop_otel.monitor.settings.notifiers import AlertmanagerOptions, NotifierOptions, PagerDutyOptions

_MAX_DESCRIPTION = 16_000


class Alertmanager(Notifier):
    repeats = True  # it forgets its alerts when it restarts
    batch = 64
    # It resolves an alert that is not sent again in this time, so a restart or a daily `vloop check` must fit.
    LIFETIME_S = 26 * 3600

    def __init__(self, name: str, options: AlertmanagerOptions, links: Links) -> None:
        super().__init__(name, options, links)
        parts, api = urlsplit(self.url), "/api/v2/alerts"
        self.url = parts._replace(path=parts.path.rstrip("/").removesuffix(api) + api).geturl()
        self._labels = options.labels

    def payload(self, incidents: Sequence[Incident], now: float) -> object:
        return [self._alert(incident, now) for incident in incidents]

    def _alert(self, incident: Incident, now: float) -> dict[str, Any]:
        leader, links, resolved_at = incident.leader, self.links.of(incident), incident.resolved_at
        start = min(leader.fired_at, now)
        labels = {"alertname": leader.name, "loop": leader.loop, "severity": leader.severity, "incident": incident.id}
        alert = {
            "labels": _present({"source": "vloop", **self._labels, **labels}),
            "annotations": _present(
                {
                    "summary": cut(incident.title, 1024),
                    "description": cut(incident.description, _MAX_DESCRIPTION),
                    "runbook": incident.runbook,
                    "runbook_url": links.get("runbook"),
                }
            ),
            "startsAt": iso(start),
            "endsAt": iso(now + self.LIFETIME_S if resolved_at is None else max(start, min(resolved_at, now))),
            "generatorURL": links.get("report"),
        }
        return _present(alert)


class PagerDuty(Notifier):
    def __init__(self, name: str, options: PagerDutyOptions, links: Links) -> None:
        super().__init__(name, options, links)
        self._routing_key = self.secret(options.routing_key, "routing_key")

    def payload(self, incidents: Sequence[Incident], now: float) -> object:
        (incident,) = incidents
        leader = incident.leader
        event = {"routing_key": self._routing_key, "dedup_key": f"vloop-{incident.id}"}
        if not incident.open:
            return event | {"event_action": "resolve"}
        details = {
            "explanation": cut(incident.description, _MAX_DESCRIPTION),
            "since": iso(leader.since),
            "runbook": incident.runbook,
        }
        return event | {
            "event_action": "trigger",
            "client": "vloop",
            "payload": {
                "summary": cut(incident.title, 1024),
                "source": cut(leader.loop, 255) or "vloop",
                "severity": "critical" if leader.severity == "page" else "warning",
                "timestamp": iso(leader.fired_at),
                "class": leader.name,
                "custom_details": _present(details),
            },
            "links": [{"href": url, "text": name.title()} for name, url in self.links.of(incident).items()],
        }


class Slack(Notifier):
    gap_s = 1  # the rate that an incoming webhook allows

    def payload(self, incidents: Sequence[Incident], now: float) -> object:
        (incident,) = incidents
        if incident.resolved_at is None:
            parts = [f"[{incident.leader.severity.upper()}] {incident.title}", incident.description]
        else:
            lasted = duration(max(incident.resolved_at - incident.leader.fired_at, 1))
            parts = [f"[RESOLVED after {lasted}] {incident.title}"]
        texts = [_slack_text(part) for part in parts if part]
        # Users' text goes only where Slack reads no markup, so it can form no mention, link or emphasis.
        blocks: list[object] = [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}} for text in texts
        ]
        if links := self.links.of(incident):
            line = "  ".join(f"<{quote(url, safe=':/?#=%+[]&')}|{name.title()}>" for name, url in links.items())
            blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": line, "verbatim": True}]})
        return {"text": "\n".join(texts), "blocks": blocks, "mrkdwn": False, "parse": "none", "unfurl_links": False}


class Webhook(Notifier):
    def payload(self, incidents: Sequence[Incident], now: float) -> object:
        (incident,) = incidents
        return {
            "version": 1,
            "status": "firing" if incident.open else "resolved",
            "incident": incident.id,
            "title": incident.title,
            "links": self.links.of(incident),
            "alerts": [alert.to_json() for alert in (incident.leader, *incident.followers)],
        }


SERVICES: Mapping[str, type[Notifier]] = {
    "alertmanager": Alertmanager,
    "pagerduty": PagerDuty,
    "slack": Slack,
    "webhook": Webhook,
}


def build_notifiers(options: Mapping[str, NotifierOptions], links: Links) -> list[Notifier]:
    """Raises `InputError` if a secret is missing, so that this shows at start and not at the first page."""
    return [SERVICES[each.type](name, each, links) for name, each in options.items()]


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _slack_text(text: str) -> str:
    """Escaped, and within a section's 3,000 characters without ending in half an entity."""
    return re.sub(r"&\w*(?=\.\.\.\Z)", "", cut(html.escape(text, quote=False), 3000))
