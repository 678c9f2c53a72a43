"""What the page says, gathered with a fixed number of queries however many loops there are."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from vloop_otel.model.catalog.alerts import BY_NAME, AlertKind
from vloop_otel.model.units import HOUR
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.analysis.advice import LoopAdvice, build_advice
from vloop_otel.monitor.analysis.advice.scope import Scope
from vloop_otel.monitor.analysis.report import LoopReport, build_report
from vloop_otel.monitor.analysis.show import KEY, Run, RunKey, load_runs
from vloop_otel.monitor.console.series import History, Window, histories
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection

RESOLVED_SHOWN = 20
INCIDENTS_MARKED = 8
# Advice and examples read the runs themselves. Someone who was paged will not wait for millions.
RUNS_READ, FEWEST_RUNS_READ = 200_000, 2_000
_EXAMPLES = {
    "Stuck": "stuck",
    "Not accepted": "outcome != 'accepted' AND NOT stuck",
    "Repaired": "outcome = 'accepted' AND attempts > 1 AND NOT stuck",
    "Passed at once": "outcome = 'accepted' AND attempts <= 1",
}


@dataclass(frozen=True)
class Incident:
    """The alerts that one fault tripped. The first speaks for them."""

    alerts: list[Alert]

    @property
    def first(self) -> Alert:
        return self.alerts[0]

    @property
    def kind(self) -> AlertKind | None:
        return BY_NAME.get(self.first.name)

    @property
    def state(self) -> str:
        return self.first.severity if self.first.firing else "resolved"


@dataclass(frozen=True)
class Loop:
    figures: LoopReport
    state: str  # page, ticket, watching, warming up, or empty before any evaluation
    incidents: list[Incident]
    window: Window
    history: History
    advice: LoopAdvice | None  # None once retention has left only rollups
    examples: list[tuple[str, Run]]

    @property
    def tone(self) -> str:
        return {"page": "page", "ticket": "ticket", "watching": "good"}.get(self.state, "")

    @property
    def sampled(self) -> bool:
        """Whether the advice rests on only the latest of the runs."""
        return self.advice is not None and self.advice.stop_on_repeat.attempts < self.figures.attempts

    @property
    def staged(self) -> bool:
        """Whether naming a check's stage tells the reader anything."""
        return len(self.figures.stages) > 1

    @property
    def chart(self) -> dict[str, Any]:
        """What page.js draws."""
        spans = [
            {"from": alert.since, "to": alert.resolved_at, "name": alert.name, "state": incident.state}
            for incident in self.incidents[:INCIDENTS_MARKED]
            for alert in [incident.first]
        ]
        return {"step": self.window.step, "alerts": spans, "versions": self.history.versions, **self.history.points}

    def show_command(self, run: Run) -> str:
        dashes = ["--"] * run.run_id.startswith("-")
        return shlex.join(["vloop", "show", "--loop", run.loop, *dashes, run.run_id])


@dataclass(frozen=True)
class Page:
    now: float
    selection: Selection
    evaluated_at: float | None
    firing: list[Incident]
    resolved: list[Incident]
    loops: list[Loop]  # the worst first
    lost_events: dict[str, int]

    @property
    def current(self) -> bool:
        """Whether alerts have been evaluated on about the runs that the page shows."""
        latest = max((loop.figures.last_at or 0 for loop in self.loops), default=0)
        return self.evaluated_at is not None and self.evaluated_at > latest - HOUR


def gather(store: Store, selection: Selection, now: float) -> Page:
    report = build_report(store, selection)
    alerts = [
        alert for alert in state.firing(store, now) if selection.loop is None or alert.loop in (selection.loop, "")
    ]
    past = state.history(store, selection.since, selection.loop)
    incidents = _incidents(alerts + [a for a in past if not a.firing and a.fired_at < (selection.until or now + 1)])
    by_loop = defaultdict(list)
    for incident in incidents:
        by_loop[incident.first.loop].append(incident)
    firing = {loop: [one for one in all_ if one.first.firing] for loop, all_ in by_loop.items()}
    windows = {
        loop.loop: Window.of(loop, [one.first.since for one in firing.get(loop.loop, [])]) for loop in report.loops
    }
    history, statuses = histories(store, selection, windows), state.statuses(store)
    latest = Scope(store, selection, max(RUNS_READ // max(len(report.loops), 1), FEWEST_RUNS_READ))
    advice, examples = {loop.loop: loop for loop in build_advice(latest).loops}, _examples(latest)
    loops = [
        Loop(
            figures=figures,
            state=firing[name][0].state if firing.get(name) else statuses.get(name, ""),
            incidents=by_loop[name],
            window=windows[name],
            history=history[name],
            advice=advice.get(name),
            examples=examples.get(name, []),
        )
        for figures in report.loops
        for name in [figures.loop]
    ]
    loops.sort(key=lambda loop: (loop.state != "page", loop.state != "ticket", -(loop.figures.mean_attempts or 0)))
    return Page(
        now=now,
        selection=selection,
        evaluated_at=state.last_evaluated(store),
        firing=[incident for incident in incidents if incident.first.firing],
        resolved=[incident for incident in incidents if not incident.first.firing][:RESOLVED_SHOWN],
        loops=loops,
        lost_events=report.lost_events,
    )


def _incidents(alerts: list[Alert]) -> list[Incident]:
    """Firing before resolved, pages before tickets, and then the newest first."""
    grouped = defaultdict(list)
    for alert in sorted(alerts, key=lambda alert: (not alert.firing, not alert.leads, alert.severity, alert.fired_at)):
        grouped[alert.incident].append(alert)
    order = ("page", "ticket", "resolved")
    return sorted(map(Incident, grouped.values()), key=lambda one: (order.index(one.state), -one.first.fired_at))


def _examples(scope: Scope) -> dict[str, list[tuple[str, Run]]]:
    picks = ", ".join(f"argMaxIf({KEY}, started_at, {condition})" for condition in _EXAMPLES.values())
    titles: dict[RunKey, str] = {}
    for (row,) in scope.by_loop(f"SELECT loop, [{picks}] AS keys {scope.runs} GROUP BY loop").values():
        found = [(tuple(key), title) for key, title in zip(row["keys"], _EXAMPLES, strict=True) if key[2]]
        titles.update(found[:3])
    named = {(loop, run_id): title for (loop, _, run_id), title in titles.items()}
    examples = defaultdict(list)
    for run in load_runs(scope.store, list(titles), content=False):
        examples[run.loop].append((named[run.loop, run.run_id], run))
    return examples
