"""Takes an incident's level as the new normal, and undoes that."""

from dataclasses import replace
from itertools import accumulate

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import DAY, MINUTE, when
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.accepts import Accept
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.browse import find_incident
from vloop_otel.monitor.alerts.incident import Incident, read_incidents
from vloop_otel.monitor.alerts.records import checked_reason
from vloop_otel.monitor.detect.data.scope import Scopes, find_scopes
from vloop_otel.monitor.detect.judge.accepted import LEAST_RUNS
from vloop_otel.monitor.detect.judge.rules import acceptable
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.scope import Scope
from vloop_otel.monitor.store.figures import ACCEPTANCE, ACCEPTED, RUNS, sums
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.keys import require_names
from vloop_otel.monitor.store.queries.loops import last_runs
from vloop_otel.monitor.store.selection import Selection, parse_selection

Outcome = tuple[Accept, list[Alert]]  # with the alerts that it resolved, or that its undoing reopened

_MOST_UNDONE = 127  # what `alerts.revision` can count
_OUTAGE_SHARE = 0.3  # of a loop's usual acceptance; less is an outage
_SAME_ONSET_S = 5 * MINUTE  # two alerts' estimates of one onset differ by about this much
_REFUSALS = {
    "LoopFailing": "Nearly all runs end in errors, which is an outage and no level. Fix it, or silence it meanwhile.",
    "RunawayRun": "A run that does not end is no level. Stop it, or raise the max_run_* limits in vloop.toml.",
    "ObjectiveMissed": "It rests on a limit that you set. Change that in vloop.toml, or silence it meanwhile.",
    "MonitorDown": "It is about the monitor, and ends when alerts are evaluated again.",
}
_FIXED_LIMIT = "It rests on a fixed limit, so it would fire again. Fix it, silence it or disable it in vloop.toml."


def refusal(store: Store, incident: Incident, now: float, since: float | None = None) -> str | None:
    """Why an incident, or its level after `since`, cannot be accepted, if it cannot."""
    firing = [alert for alert in incident.alerts if alert.firing]
    if not incident.open:
        return "It is no longer open."
    if any(alert.name == "LoopFailing" for alert in firing):
        return _REFUSALS["LoopFailing"]
    if (outage := _joined_outage(store, incident, now)) and outage[1] is None and (since or 0) < outage[0]:
        return (
            f"Most runs have failed since {when(outage[0])}, which is an outage on top of the drift. Accept the drift "
            "once that is over. If it is intended too, give a later --since."
        )
    if any(acceptable(alert) and alert.severity == incident.leader.severity for alert in firing):
        return None
    return _REFUSALS.get(firing[0].name, _FIXED_LIMIT)


def accept_incident(store: Store, key: str, now: float, reason: str = "", since: float | None = None) -> Outcome:
    """Resolve one incident's alerts that rest on a baseline. Its level, or that after `since`, is then expected."""
    incident = find_incident(store, key, now)
    leader = incident.leader
    if why := refusal(store, incident, now, since):
        raise InputError(f"Incident {incident.id} ({leader.name}) cannot be accepted. {why}")
    ended = [alert for alert in incident.alerts if alert.firing and acceptable(alert)]
    if any(alert.reopened >= _MOST_UNDONE for alert in ended):
        raise InputError(f"An accept of this incident was undone {_MOST_UNDONE} times, which is the limit.")
    now = round(max(now, *(alert.fired_at for alert in ended)), 3)
    seen_at = max(min(state.last_evaluated(store) or now, now), *(alert.fired_at for alert in ended))
    _require_past(since, seen_at, "after the last evaluation")
    scopes = Scopes(_scopes(store, leader.loop, now))
    accept = Accept(
        loop=leader.loop,
        environment=scopes.of(leader.loop, leader.environment, leader.fired_at).environment,
        incident=incident.id,
        alerts=[alert.id for alert in ended],
        # A page's cause moves other figures too, which may not have fired yet.
        names=[] if leader.severity == "page" else sorted({alert.name for alert in ended}),
        reason=checked_reason(reason),
        since=round(_level_began(store, incident, now, ended[0].since) if since is None else since, 3),
        seen_at=seen_at,
        accepted_at=now,
    )
    accept.save(store)  # first, since an evaluation that finds it resolves the alerts too
    ended = [replace(alert, resolved_at=now, silence=None) for alert in ended]
    state.save(store, ended)
    return accept, ended


def accept_loop(
    store: Store, loop: str, now: float, reason: str = "", since: float | None = None, environment: str | None = None
) -> list[Outcome]:
    """Accept one incident of a loop in each environment that has one or, where none is open, its present level."""
    require_names(store, parse_selection(now, loop, environment=environment))
    _require_past(since, now, "in the future")
    scopes = [scope for scope in _scopes(store, loop, now) if environment in (None, scope.environment)]
    incidents = [each for each in read_incidents(store) if each.leader.loop == loop]
    opened = {s: [each for each in incidents if s.holds(each.leader.environment, each.leader.fired_at)] for s in scopes}
    candidates = _candidates(store, [each for own in opened.values() for each in own], now, since)
    possible = ([each for each in own if each in candidates] for own in opened.values())
    if chosen := [_meant(store, own, now, since) for own in possible if own]:
        return [accept_incident(store, each.id, now, reason, since) for each in chosen]
    accepts = [
        Accept(
            loop=loop,
            environment=scope.environment,
            incident="",
            alerts=[],
            names=[],
            reason=checked_reason(reason),
            since=round(max(now - DAY, 0) if since is None else since, 3),
            seen_at=min(state.last_evaluated(store) or 0, now),
            accepted_at=round(now, 3),
        )
        for scope in scopes
        if since is not None or not any(each.state == "page" for own in opened.values() for each in own)
    ]
    for accept in accepts:
        accept.save(store)
    return [(accept, []) for accept in accepts]


def undo_accept(store: Store, key: str, now: float) -> Outcome:
    """Bring back the old baseline and the alerts, under their old ids. They resolve as if never accepted."""
    accept = Accept.find(store, key)
    if accept.undone_at is None:
        accept = replace(accept, undone_at=round(now, 3))
        accept.save(store)
    reopened = [
        replace(alert, resolved_at=None, reopened=alert.reopened + 1)
        for alert in state.history(store, accept.accepted_at - 1, accept.loop)
        if accept.resolved(alert)
    ]
    state.save(store, reopened)
    return accept, reopened


def _joined_outage(store: Store, incident: Incident, now: float) -> tuple[float, float | None] | None:
    """The start and end of an outage that began before a drift had paged, and so joined the drift's incident.

    Its alert cannot show the end, since the drift may keep that firing.
    """
    leader = incident.leader
    for alert in incident.followers if leader.name.endswith("Drift") else ():
        if alert.name != "AcceptanceDrop" or not alert.firing or alert.since <= leader.since + _SAME_ONSET_S:
            continue
        least = _OUTAGE_SHARE * (1 - alert.details["test"]["expected"])
        runs = _runs(alert, alert.since, now)
        minutes = totals(store, runs, {"n": RUNS, "good": ACCEPTED}, by=("time",), steps=MINUTE)
        shortfall = [0, *accumulate(least * row["n"] - row["good"] for row in minutes)]
        if max(shortfall) >= least * LEAST_RUNS / 2:
            rest = minutes[shortfall.index(max(shortfall)) :]
            return alert.since, rest[0]["time"] if sum(row["n"] for row in rest) >= LEAST_RUNS else None
    return None


def _level_began(store: Store, incident: Incident, now: float, since: float) -> float:
    """Where a page of an incident is over, or an outage in it, that fault is no part of the level that is left."""
    ends = [alert.resolved_at or 0 for alert in incident.alerts if alert.severity == "page"]
    if outage := _joined_outage(store, incident, now):
        ends.append(outage[1] or 0)
    for end in sorted((end for end in ends if end > since), reverse=True):
        later = Selection(incident.leader.loop, end, matching={"environment": incident.leader.environment})
        if any(row["runs"] >= LEAST_RUNS for row in totals(store, later, sums("runs"))):
            return end
    return since


def _runs(alert: Alert, since: float, until: float) -> Selection:
    return Selection(alert.loop, since, until, {"environment": alert.environment, **(alert.segment or {})})


def _candidates(store: Store, incidents: list[Incident], now: float, since: float | None) -> list[Incident]:
    """Those of a loop's incidents that a user may mean. Beside a drift, any other may be an outage."""
    possible = [each for each in incidents if not refusal(store, each, now, since)]
    return [each for each in possible if each.leader.name.endswith("Drift")] or possible


def _meant(store: Store, incidents: list[Incident], now: float, since: float | None) -> Incident:
    """Of a scope's candidates, the one that began at `since`, or else the one that is least like an outage."""
    incidents = [each for each in incidents if each.state == "page"] or incidents
    if len(incidents) == 1 or since is not None:
        return min(incidents, key=lambda each: abs(each.leader.since - (since or 0)))
    onsets = [each.leader.since for each in incidents]

    def acceptance_lost(incident: Incident) -> float:
        """At its onset, between those of the others."""
        leader = incident.leader
        start = max((at for at in onsets if at < leader.since - MINUTE), default=max(leader.since - DAY, 0))
        end = min((at for at in onsets if at > leader.since + MINUTE), default=now)
        periods = _runs(leader, start, leader.since), _runs(leader, leader.since, end)
        rates = [row["rate"] for period in periods for row in totals(store, period, {"rate": ACCEPTANCE})]
        return round(rates[0] - rates[1], 1) if len(rates) == 2 and None not in rates else 0

    return min(incidents, key=acceptance_lost)


def _scopes(store: Store, loop: str, now: float) -> list[Scope]:
    return find_scopes(store, last_runs(store, loop).keys(), now)


def _require_past(since: float | None, latest: float, fault: str) -> None:
    if since is not None and since > latest:
        raise InputError(f"--since is {fault} ({when(since)}). Give the time at which the change was made.")
