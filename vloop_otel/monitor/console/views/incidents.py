"""`/incidents` and `/incidents/ID`."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.units import HOUR
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.accepts import accepts_in_force
from vloop_otel.monitor.alerts.browse import list_incidents
from vloop_otel.monitor.alerts.incident import Incident, by_urgency, read_incidents
from vloop_otel.monitor.alerts.silence import read_silences
from vloop_otel.monitor.analysis.alerts import concerning
from vloop_otel.monitor.analysis.incident import IncidentReport, build_incident
from vloop_otel.monitor.console.charts import Kind, charts
from vloop_otel.monitor.console.series import SUMMARY, Window, histories
from vloop_otel.monitor.console.views.runs import asked_runs
from vloop_otel.monitor.console.visit import Visit
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import together
from vloop_otel.monitor.store.queries.segments import segments
from vloop_otel.monitor.store.selection import Selection, parse_selection

RUNS_SHOWN, OTHERS_SHOWN, VALUES_READ, VALUES_SHOWN = 6, 8, 200, 4
_NO_RUNS = dict.fromkeys(("chart", "places", "others", "accepted"), ())
_LEAST_CONTEXT_S = 3 * HOUR  # of a chart, before the incident began

# The chart in which each alert shows best. For the others it is that of the outcomes.
_CHARTS: dict[str, Kind] = {
    **dict.fromkeys(("AttemptsDrift", "SlowConvergence", "RejectionSurge", "LoopSilent", "RunawayRun"), "attempts"),
    "CostDrift": "cost",
    "LatencyDrift": "latency",
}


def incidents_view(visit: Visit) -> str:
    visit.takes("loop", "since", "until", "environment", "state", "cursor")
    store, selection = visit.store, visit.selection(visit.text("loop"))
    wanted, cursor = visit.choice("state", ("open", "resolved")), visit.text("cursor")
    found, more = list_incidents(store, visit.now, selection, wanted or "resolved", cursor=cursor)
    firing = []
    if wanted == "open":
        firing, found = found, []
    elif wanted is None and cursor is None:
        firing = open_incidents(store, selection, visit.now, visit.settings.alerts.disabled)
        firing = [each for each in firing if each.leader.fired_at < (selection.until or math.inf)]
    return visit.show(
        "incidents.html",
        selection=selection,
        environments=sorted({own for _, own in state.environment_statuses(store) if own}),
        state=wanted,
        incidents=firing,
        resolved=found,
        more=more,
        accepted=accepted(store, found),
        costs=extra_costs(firing + found),
        silences=read_silences(store, visit.now, selection.loop),
    )


def incident_view(visit: Visit, key: str) -> str:
    visit.takes()
    report = build_incident(visit.store, key, visit.now)
    incident, alert = report.incident, report.incident.leader
    if not alert.loop:  # the monitor's own
        return visit.show("incident.html", report=report, incident=incident, alert=alert, **_NO_RUNS)
    if not alert.environment and ("where", "environment=") not in report.runs:  # all its runs are without one
        report = replace(report, before=_anywhere(report.before), after=_anywhere(report.after))
    end = min((incident.resolved_at or math.inf) + _LEAST_CONTEXT_S, visit.now)
    start = max(alert.since - max(2 * (end - alert.since), _LEAST_CONTEXT_S), 0) // HOUR * HOUR
    around = replace(report.after, since=start, until=None if incident.open else end)
    place = replace(around, matching={key: value for key, value in around.matching.items() if key == "environment"})
    others = [
        one for one in list_incidents(visit.store, visit.now, place, limit=OTHERS_SHOWN)[0] if one.id != incident.id
    ]
    expected_runs = report.figures_after["runs"] * (end - start) / max(end - alert.since, 1)
    meanwhile = [one for one in others if one.leader.since >= start]
    listing = replace(visit, links=replace(visit.links, path="/runs", query=tuple(report.runs)))
    since, until, environment = map(listing.text, ("since", "until", "environment"))
    behind = parse_selection(visit.now, alert.loop, since, until, environment, listing.links.values("where"))
    history, places, runs = together(
        lambda: histories(visit.store, around, {alert.loop: Window.of(start, end, expected_runs)})[alert.loop],
        lambda: _places(visit.store, report, place),
        lambda: asked_runs(listing, behind, RUNS_SHOWN)[2].runs,
    )
    return visit.show(
        "incident.html",
        report=report,
        incident=incident,
        alert=alert,
        around=around,
        place=place,
        others=others,
        accepted=accepted(visit.store, [incident, *others]),
        chart=charts(history, [incident, *meanwhile], visit.links)[_CHARTS.get(alert.name, "outcomes")],
        places=places,
        runs=runs,
        behind=visit.links.to("runs", **{name: listing.links.values(name) for name, _ in report.runs}),
    )


def _anywhere(selection: Selection) -> Selection:
    return replace(
        selection, matching={key: value for key, value in selection.matching.items() if key != "environment"}
    )


def _places(store: Store, report: IncidentReport, place: Selection) -> dict[str, list[Row]]:
    """For each key that tells runs apart, the values that the alert names and those that add the most attempts."""
    periods = [replace(place, since=period.since, until=period.until) for period in (report.before, report.after)]
    before, after = (segments(store, period, SUMMARY, VALUES_READ) for period in periods)
    blamed = {(culprit["dimension"], culprit["value"]) for culprit in report.culprits}
    usual, found = report.figures_before["mean_attempts"] or 0, {}
    for key, rows in after.items():
        old = {row["value"]: row for row in before.get(key, ())}
        if len(old.keys() | {row["value"] for row in rows}) < 2 or any(row["value"] == OTHER for row in rows):
            continue  # where rare values are pooled, a value's figures would not be those of its runs
        lines = [
            {
                "value": value,
                "blamed": (key, value) in blamed,
                "before": was,
                "after": row,
                "added": row["runs"] * (row["mean_attempts"] - (was["mean_attempts"] or usual)),
                "selections": [replace(period, matching={**period.matching, key: value}) for period in periods],
            }
            for row in rows
            for value in [row["value"]]
            for was in [old.get(value, dict.fromkeys(row))]
        ]
        found[key] = sorted(lines, key=lambda line: (not line["blamed"], -line["added"]))[:VALUES_SHOWN]
    return dict(sorted(found.items(), key=lambda item: not item[1][0]["blamed"]))


def open_incidents(store: Store, selection: Selection, now: float, disabled: Collection[str]) -> list[Incident]:
    """Those that concern the selected runs: pages before tickets, and in each the silenced last."""
    incidents = read_incidents(store, now=now)
    if "MonitorDown" not in disabled and (down := state.monitor_down(store, now)):
        incidents.append(Incident(down.id, down))
    kept = {
        alert.id for alert in concerning(store, selection, (a for i in incidents for a in i.alerts if a.firing), now)
    }
    found = by_urgency(each for each in incidents if any(alert.id in kept for alert in each.alerts))
    return sorted(found, key=lambda each: (each.state != "page", bool(each.silence)))


def accepted(store: Store, incidents: list[Incident]) -> set[str]:
    """The ids of those that ended because someone accepted them. They did not recover."""
    ended = [each for each in incidents if not each.open]
    loops = [each.leader.loop for each in ended]
    accepts = [accept for accept in accepts_in_force(store) if accept.loop in loops] if ended else []
    return {each.id for each in ended if any(accept.resolved(alert) for accept in accepts for alert in each.alerts)}


def latest_onset(incidents: list[Incident], start: float, end: float) -> float | None:
    onsets = (each.leader.since for each in incidents if each.open and each.leader.loop)
    return max((onset for onset in onsets if start < onset < end), default=None)


def extra_costs(incidents: list[Incident]) -> dict[str, float | None]:
    """The extra cost a day to show for each incident that has one.

    An estimate covers all of its loop's spend, so of incidents that overlap only one shows it, and the rest get None.
    Those that count only what they add to the open ones always show.
    """
    costs: dict[str, float] = {}
    for one in incidents:
        estimates = (alert.details.get("extra_usd_a_day") or 0 for alert in one.alerts)
        costs[one.id] = next((usd for usd in estimates if usd > 0), 0)
    found: dict[str, float | None] = {}
    shown: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for one in sorted((one for one in incidents if costs[one.id] > 0), key=lambda one: (not one.open, -costs[one.id])):
        start, end, spans = one.leader.since, one.resolved_at or math.inf, shown[one.leader.place]
        if one.leader.details.get("extra_beyond_open_alerts"):
            found[one.id] = costs[one.id]
        elif any(start < until and since < end for since, until in spans):
            found[one.id] = None
        else:
            found[one.id] = costs[one.id]
            spans.append((start, end))
    return found
