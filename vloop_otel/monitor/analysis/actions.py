"""Silencing and accepting, with the JSON answers that the API and the commands share."""

from typing import Any

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_time
from vloop_otel.monitor.alerts.accepts import Accept
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.browse import find_incident
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.alerts.silence import add_silence, read_silences, undo_silence
from vloop_otel.monitor.detect.accept import Outcome, accept_incident, accept_loop, refusal, undo_accept
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.keys import require_names
from vloop_otel.monitor.store.selection import Selection

Json = dict[str, Any]
_ACCEPTS_LISTED = 1000


def silence(store: Store, now: float, loop: str, reason: str, **given: Any) -> Json:
    """`given` has the length as `for`, and may narrow it to an `alert`, an `environment` or an `incident`."""
    alert, environment, incident = map(given.get, ("alert", "environment", "incident"))
    if incident is not None:
        if alert is not None:
            raise InputError("Give an incident or an alert, not both.")
        leader = _leader(store, now, incident, loop, environment)
        alert, environment, incident = leader.name, leader.environment, leader.incident
    made = add_silence(store, now, loop, given["for"], reason, alert, environment, incident)
    return made.to_json(now) | {"open": _open(store, made.loop, now)}


def silences(store: Store, now: float, loop: str | None = None, *, ended: bool = False) -> Json:
    require_names(store, Selection(loop))
    return {"silences": [each.to_json(now) for each in read_silences(store, now, loop, ended=ended)]}


def unsilence(store: Store, now: float, key: str) -> Json:
    return undo_silence(store, key, now).to_json(now)


def accept(
    store: Store,
    now: float,
    loop: str | None = None,
    incident: str | None = None,
    reason: str = "",
    since: str | None = None,
    environment: str | None = None,
) -> Json:
    start = parse_time(since, now)
    if incident is not None:
        loop = _leader(store, now, incident, loop, environment).loop
        outcomes = [accept_incident(store, incident, now, reason, start)]
    elif loop is not None:
        outcomes = accept_loop(store, loop, now, reason, start, environment)
    else:
        raise InputError("Name the loop, or the incident, whose level is intended.")
    return {"accepts": [_outcome(each) for each in outcomes], "open": _open(store, loop, now)}


def accepts(store: Store, now: float, loop: str | None = None) -> Json:
    require_names(store, Selection(loop))
    found = Accept.read(store, loop)
    return {"accepts": [each.to_json() for each in found[:_ACCEPTS_LISTED]]}


def unaccept(store: Store, now: float, key: str) -> Json:
    return _outcome(undo_accept(store, key, now))


def _leader(store: Store, now: float, incident: str, loop: str | None, environment: str | None) -> Alert:
    leader = find_incident(store, incident, now).leader
    if loop not in (None, leader.loop) or environment not in (None, leader.environment):
        raise InputError(f"Incident {incident} is one of {leader.place or 'the monitor'}.")
    return leader


def _outcome(outcome: Outcome) -> Json:
    return outcome[0].to_json() | {"changed": [alert.to_json() for alert in outcome[1]]}


def _open(store: Store, loop: str, now: float) -> list[Json]:
    """What is open in a loop after an action, so that nobody takes it for quiet when it is not."""
    return [
        {
            "id": each.id,
            "name": each.leader.name,
            "title": each.title,
            "silenced": each.silence is not None,
            "refusal": refusal(store, each, now),
        }
        for each in read_incidents(store, now=now)
        if each.leader.loop == loop
    ]
