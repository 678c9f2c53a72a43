"""What each reading command prints with --json, and the route of the same name returns.

A command prints from its answer alone, so it makes no difference whether a store or a server gave it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vloop_otel.model.answer import Answer
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import iso, listed
from vloop_otel.monitor.alerts.alert import Alert, place_of
from vloop_otel.monitor.alerts.incident import Incident, by_urgency, group_incidents
from vloop_otel.monitor.alerts.state import environment_statuses, statuses
from vloop_otel.monitor.analysis.alerts import concerning
from vloop_otel.monitor.analysis.report import build_report, firing_alerts
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.figures import RUNS
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.keys import has_runs, loops_with, require_names
from vloop_otel.monitor.store.selection import Selection

if TYPE_CHECKING:
    from vloop_otel.monitor.analysis.runs import Sort

_EXPLAINED = 5  # of a backtest's pages


@dataclass(frozen=True)
class Question:
    store: Store
    settings: Settings
    now: float
    selection: Selection
    lenient: bool = False  # as commands are with a --loop that has no runs: they give a hint, and no error
    progress: Callable[[float, float], None] = lambda done, total: None

    def __post_init__(self) -> None:
        since, until = self.selection.since, self.selection.until
        if not self.lenient and since is not None and until is not None and since > until:
            raise InputError(f"The period is empty: since ({iso(since)}) is after until ({iso(until)}).")

    def require_names(self, by: str | None = None) -> None:
        if not self.lenient or self.selection.matching or by is not None:
            require_names(self.store, self.selection, by)

    def firing(self) -> list[Alert]:
        return firing_alerts(self.store, self.selection, self.now, self.settings.alerts.disabled)


def report(asked: Question, by: str | None = None) -> Answer:
    asked.require_names(by)
    figures, firing = build_report(asked.store, asked.selection, by), asked.firing()
    return Answer(
        {"alerts": [alert.to_json() for alert in firing], **figures.to_json()},
        [] if figures.loops else [_why_empty(asked)],
        {"incidents": _most_urgent_first(firing), "by": by},
    )


def page(asked: Question, by: str | None = None) -> Answer:
    """The file of `report --html`."""
    from vloop_otel.monitor.console import render_page

    hints = report(asked, by).hints
    html = render_page(asked.store, asked.selection, asked.now, disabled=asked.settings.alerts.disabled, by=by)
    return Answer({"html": html}, hints)


def alerts(asked: Question) -> Answer:
    store, selection, environment = asked.store, asked.selection, asked.selection.environment
    require_names(store, selection)
    firing = asked.firing()
    loops = {loop: status for loop, status in statuses(store, environment).items() if selection.loop in (None, loop)}
    young = [
        place_of(loop, own)
        for (loop, own), status in environment_statuses(store).items()
        if status != "watching" and loop in loops and environment in (None, own)
    ]
    hints = [f"Warming up, with too few runs for a baseline: {listed(young, 10)}."] if young else []
    if not loops and environment is None:
        hints = [f"No runs are stored in {store.description}. `vloop doctor` looks for the cause."]
    elif not loops:
        hints = [f"No loop has been evaluated in {environment!r}, since no run has ended there lately."]
    document = {"alerts": [alert.to_json() for alert in firing], "loops": loops}
    return Answer(document, hints, {"incidents": _most_urgent_first(firing)})


def runs(asked: Question, sort: "Sort", limit: int, cursor: str | None, **wanted: Any) -> Answer:
    from vloop_otel.monitor.analysis.runs import RunFilter, list_runs

    require_names(asked.store, asked.selection)
    found = list_runs(asked.store, asked.selection, RunFilter(**wanted), sort, limit, cursor)
    if found.runs:
        return Answer(found.to_json())
    return Answer(found.to_json(), ["No run fits all of that." if has_runs(asked.store) else _why_empty(asked)])


def run(asked: Question, run_id: str) -> Answer:
    from vloop_otel.monitor.analysis.show import find_run, to_json

    asked.require_names()
    return Answer(to_json(find_run(asked.store, run_id, asked.selection)))


def advice(asked: Question) -> Answer:
    from vloop_otel.monitor.analysis.advice import build_advice
    from vloop_otel.monitor.store.queries.advice import Scope

    asked.require_names()
    found = build_advice(Scope(asked.store, asked.selection))
    names = {loop.loop: [repair.name for repair in loop.repairs] for loop in found.loops}
    return Answer(found.to_json(), [] if found.loops else [_why_empty(asked)], {"repairs": names})


def compare(
    asked: Question,
    baseline: str | None,
    candidate: str | None,
    by: str | None,
    level: float,
    tolerance: float,
    gate_on: Sequence[str] | None,
) -> Answer:
    from vloop_otel.monitor.analysis.compare import Gate, build_comparison
    from vloop_otel.monitor.analysis.compare.measures import GATED
    from vloop_otel.monitor.analysis.compare.sides import resolve

    gate = Gate(level, tolerance, gate_on or GATED)
    asked.require_names()
    names = [name for name in (baseline, candidate) if name is not None]
    found = build_comparison(asked.store, resolve(asked.store, names, by, asked.selection, asked.now), gate)
    rows = [{"title": result.measure.title, "cells": result.cells} for result in found.results]
    return Answer(found.to_json(), [], {"measures": rows, "undecided": found.undecided})


def backtest(asked: Question) -> Answer:
    from vloop_otel.monitor.detect import evaluate
    from vloop_otel.monitor.detect.judge.schedule import WARM_RUNS

    store, selection = asked.store, asked.selection
    sizes, keys = _loop_sizes(store, selection), selection.matching.keys() - {"environment"}
    replayed = evaluate.backtest(
        store,
        asked.settings.alerts_for,
        loop=selection.loop,
        environment=selection.environment,
        since=selection.since,
        progress=asked.progress,
    )
    raised = [
        alert
        for alert in concerning(store, selection, replayed, asked.now)
        if not keys or not alert.loop or (alert.loop in sizes and keys & (alert.segment or selection.matching).keys())
    ]
    incidents = group_incidents(raised)
    pages = [incident for incident in incidents if incident.leader.severity == "page"]
    hints = []
    if not sizes:
        hints = ["The store has no such runs to replay. Load some with `vloop import`, or try `vloop demo`."]
    elif short := [loop for loop, size in sizes.items() if size <= WARM_RUNS]:
        hints = [f"Still warming up, with no baseline until {WARM_RUNS} runs: {listed(short)}."]
    shown = {
        "incidents": [_summary(incident) for incident in incidents],
        "explained": [_summary(incident) for incident in by_urgency(pages[-_EXPLAINED:])],
        "loops": len(sizes),
        "runs": sum(sizes.values()),
    }
    return Answer({"alerts": [alert.to_json() for alert in raised]}, hints, shown)


def _most_urgent_first(alerts: Sequence[Alert]) -> list[dict[str, Any]]:
    return [_summary(incident) for incident in by_urgency(group_incidents(alerts))]


def _summary(incident: Incident) -> dict[str, Any]:
    leader, end = incident.leader, incident.resolved_at
    return leader.to_json() | {
        "fired_at": iso(leader.fired_at),
        "state": incident.state,
        "lasted_s": None if end is None else end - leader.fired_at,
        "names": list(dict.fromkeys(alert.name for alert in incident.alerts)),
        "also": incident.also,
    }


def _loop_sizes(store: Store, selection: Selection) -> dict[str, int]:
    """Of each loop that has selected runs, all its runs in the environment. The names must exist."""
    require_names(store, selection)
    whole = Selection(selection.loop, matching={k: v for k, v in selection.matching.items() if k == "environment"})
    loops = loops_with(store, replace(selection, since=None))
    return {row["loop"]: row["total"] for row in totals(store, whole, {"total": RUNS}) if row["loop"] in loops}


def _why_empty(asked: Question) -> str:
    store = asked.store
    if not has_runs(store):
        place = Path(store.description).parent if store.embedded else store.description
        return (
            f"No runs in {place} yet. Call vloop.configure() in a program with a decorated loop and run it from this "
            "folder, or use `vloop import`. If you did, `vloop doctor` says where the runs went."
        )
    try:
        require_names(store, Selection(asked.selection.loop))
    except InputError as error:
        return str(error)
    if asked.selection.matching:
        return "No run that has ended fits all of that. Try fewer conditions, or a wider --since."
    return "No runs ended in that time. Try a wider --since."
