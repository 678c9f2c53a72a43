"""Decides whether an alert is one more sign of a fault that has already paged."""

from collections.abc import Sequence

import numpy as np

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.judge.firing import Suspect
from vloop_otel.monitor.detect.judge.signals import elsewhere
from vloop_otel.monitor.detect.judge.watch import Watch

_SEPARATE = 20  # the evidence needed that a figure rose later than the incident began: about 4.5 standard deviations
_NEAR_NORMAL = 0.25  # the most of its rise that it may have shown before


def incident_of(watch: Watch, suspect: Suspect, alerts: Sequence[Alert]) -> str:
    """The open incident that this is a part of, or "" if it is a new fault."""
    pages, signal = watch.schedule.pages, suspect.signal
    if signal.rule.key == "fingerprint":
        for page in pages:
            if signal.value in watch.renames.of(page):
                return page.incident
    if not pages:
        return ""
    open_incidents = {page.incident for page in pages}
    leader = max((a for a in alerts if a.id in open_incidents), key=lambda a: a.fired_at, default=pages[-1])
    if watch.frame.start[suspect.first] <= leader.fired_at:
        return leader.incident
    relapse = leader.name == signal.rule.name and not leader.firing  # while a follower has yet to resolve
    if relapse or elsewhere(leader, signal):
        return ""
    # A figure that stayed near normal through the incident, and only then rose, has a cause of its own.
    began = min(int(watch.windows.floor(leader.since)[suspect.last - watch.windows.ticks[0]]), suspect.first)
    meanwhile, size = signal.over(began, suspect.first - 1)
    evidence = suspect.baseline.apart(suspect.seen, np.array(suspect.size), meanwhile, np.maximum(size, 1e-9))
    separate = meanwhile - suspect.expected < (suspect.seen - suspect.expected) * _NEAR_NORMAL and evidence >= _SEPARATE
    return "" if separate else leader.incident


def same_fault(watch: Watch, suspect: Suspect, alert: Alert) -> Alert | None:
    """An open page on the very segment that a rise of the whole loop is traced to: it has only run more."""
    blamed = {(culprit["dimension"], culprit["value"]) for culprit in alert.details.get("culprits", ())}
    there = (page for page in watch.schedule.pages if page.segment and blamed == set(page.segment.items()))
    return None if suspect.signal.rule.whole else next((p for p in there if alert.subject in ("", p.subject)), None)
