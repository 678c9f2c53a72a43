"""The message that each service takes."""

import html
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from vloop_otel.model.units import duration, iso, when
from vloop_otel.monitor.alerts.incident import Incident, Links
from vloop_otel.monitor.notify.notifier import Notifier, cut
from vloop_otel.monitor.settings.notifiers import AlertmanagerOptions, NotifierOptions, PagerDutyOptions

_MAX_DESCRIPTION = 16_000


class Alertmanager(Notifier):
    repeats = True  # it forgets its alerts when it restarts
    batch = 64
    hold_s = 360  # it drops what resolves before its group is next sent, by default within five minutes
    # It resolves an alert that is not sent again in this time, so a restart or a daily `vloop check` must fit.
    LIFETIME_S = 26 * 3600

    def __init__(self, name: str, options: AlertmanagerOptions, links: Links) -> None:
        super().__init__(name, options, links)
        parts, api = urlsplit(self.url), "/api/v2/alerts"
        self.url = parts._replace(path=parts.path.rstrip("/").removesuffix(api) + api).geturl()
        self._labels = options.labels

    def message(self, incident: Incident, now: float) -> object:
        leader, links, resolved_at = incident.leader, self.links.of(incident), incident.resolved_at
        start = min(leader.fired_at, now)
        labels = {"alertname": leader.name, "loop": leader.loop, "severity": leader.severity, "incident": incident.id}
        # Labels are an alert's identity, so one with no environment or segment has those of the first release.
        where = _present({"environment": leader.environment, "segment": cut(incident.segment, 1024)})
        segment = {_label(key): cut(value, 256) for key, value in (leader.segment or {}).items()}
        if incident.triggers:
            end = now + (self.hold_s if incident.late else self.LIFETIME_S)
        else:
            end = max(start, min(resolved_at or now, now))
        silenced = f"Still firing, but silenced until {when(incident.silence.until)}. " if incident.silence else ""
        alert = {
            "labels": _present({**segment, "source": "vloop", **self._labels, **where, **labels}),
            "annotations": _present(
                {
                    "summary": cut(silenced + incident.title, 1024),
                    "description": cut(incident.description, _MAX_DESCRIPTION),
                    "runbook": incident.runbook,
                    "runbook_url": links.get("runbook"),
                    "incident_url": links.get("incident"),
                }
            ),
            "startsAt": iso(start),
            "endsAt": iso(end),
            "generatorURL": links.get("incident") or links.get("report"),
        }
        return _present(alert)


class PagerDuty(Notifier):
    hold_s = 60  # it stops notifying once an incident is resolved

    def __init__(self, name: str, options: PagerDutyOptions, links: Links) -> None:
        super().__init__(name, options, links)
        self._routing_key = self.secret(options.routing_key, "routing_key")

    def message(self, incident: Incident, now: float) -> object:
        leader = incident.leader
        event = {"routing_key": self._routing_key, "dedup_key": f"vloop-{incident.id}"}
        if not incident.triggers:
            return event | {"event_action": "resolve"}
        details = {
            "explanation": cut(incident.description, _MAX_DESCRIPTION),
            "since": iso(leader.since),
            "environment": leader.environment,
            "segment": dict(leader.segment or {}),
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
                **_present({"group": cut(leader.environment, 255), "component": cut(incident.segment, 255)}),
                "custom_details": _present(details),
            },
            "links": [{"href": url, "text": name.title()} for name, url in self.links.of(incident).items()],
        }


class Slack(Notifier):
    gap_s = 1  # the rate that an incoming webhook allows

    def message(self, incident: Incident, now: float) -> object:
        segment = incident.segment and f"Segment: {incident.segment}"
        if incident.resolved_at is None or incident.late:
            parts = [f"[{incident.leader.severity.upper()}] {incident.title}", segment, incident.description]
        else:
            lasted = duration(max(incident.resolved_at - incident.leader.fired_at, 1))
            parts = [f"[RESOLVED after {lasted}] {incident.title}", segment]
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
    def message(self, incident: Incident, now: float) -> object:
        return {
            "version": 1,
            "status": "firing" if incident.triggers else "resolved",
            "incident": incident.id,
            "environment": incident.leader.environment,
            "segment": dict(incident.leader.segment or {}) or None,
            "title": incident.title,
            "links": self.links.of(incident),
            "alerts": [alert.to_json() for alert in incident.alerts],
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


def _label(key: str) -> str:
    """An attribute's key as a name that Alertmanager takes."""
    name = re.sub(r"\W", "_", key, flags=re.ASCII)
    return name if name[:1].isalpha() else f"attribute_{name}"


def _slack_text(text: str) -> str:
    """Escaped, and within a section's 3,000 characters without ending in half an entity."""
    return re.sub(r"&\w*(?=\.\.\.\Z)", "", cut(html.escape(text, quote=False), 3000))
