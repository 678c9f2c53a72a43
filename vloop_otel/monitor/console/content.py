"""What the page says, gathered with a fixed number of queries however many loops there are."""

import math
import shlex
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from vloop_otel.model.units import HOUR
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.incident import Incident, by_urgency, group_incidents
from vloop_otel.monitor.analysis.advice import LoopAdvice, build_advice
from vloop_otel.monitor.analysis.alerts import concerning
from vloop_otel.monitor.analysis.report import LoopReport, build_report, firing_alerts
from vloop_otel.monitor.analysis.show import load_runs
from vloop_otel.monitor.console.series import History, Window, histories
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.queries.runs import RunKey
from vloop_otel.monitor.store.selection import Selection

RESOLVED_SHOWN = 20
INCIDENTS_MARKED = 8
EXAMPLES_SHOWN = 3
# Advice and examples read the runs themselves. Someone who was paged will not wait for millions.
RUNS_READ, FEWEST_RUNS_READ = 200_000, 2_000


@dataclass(frozen=True)
class Loop:
    figures: LoopReport
    state: str  # page, ticket, watching, warming up, or empty before any evaluation
    incidents: list[Incident]
    window: Window
    history: History
    advice: LoopAdvice | None  # None once retention has left only rollups
    examples: list[tuple[str, Row]]

    @property
    def tone(self) -> str:
        return {"page": "page", "ticket": "ticket", "watching": "good"}.get(self.state, "")

    @property
    def sampled(self) -> bool:
        """Whether the advice rests on only the latest of the runs."""
        return self.advice is not None and self.advice.stop_on_repeat.attempts < self.figures.attempts

    @property
    def staged(self) -> bool:
        """Whether naming a check's stage is of any use to the reader."""
        return len(self.figures.stages) > 1

    @property
    def chart(self) -> dict[str, Any]:
        """What page.js draws."""
        spans = [
            {"from": alert.since, "to": alert.resolved_at, "name": alert.name, "state": incident.state}
            for incident in self.incidents[:INCIDENTS_MARKED]
            for alert in [incident.leader]
        ]
        return {"step": self.window.step, "alerts": spans, "versions": self.history.versions, **self.history.points}

    def show_command(self, run: Row) -> str:
        dashes = ["--"] * run["run_id"].startswith("-")
        return shlex.join(["vloop", "show", "--loop", run["loop"], *dashes, run["run_id"]])


@dataclass(frozen=True)
class Page:
    now: float
    selection: Selection
    by: str | None
    evaluated_at: float | None
    firing: list[Incident]
    resolved: list[Incident]
    loops: list[Loop]  # the worst first
    lost_events: dict[str, int]
    extra_costs: dict[str, float | None]  # by incident

    @property
    def current(self) -> bool:
        """Whether alerts have been evaluated on about the runs that the page shows."""
        latest = max((loop.figures.last_at or 0 for loop in self.loops), default=0)
        return self.evaluated_at is not None and self.evaluated_at > latest - HOUR


def gather(store: Store, selection: Selection, now: float, disabled: Collection[str], by: str | None = None) -> Page:
    report = build_report(store, selection, by)
    alerts = firing_alerts(store, selection, now, disabled)
    past = concerning(store, selection, state.history(store, selection.since, selection.loop), now)
    ongoing = {alert.incident for alert in alerts}
    resolved = [alert for alert in past if not alert.firing and alert.fired_at < (selection.until or now + 1)]
    # An incident is led by what still fires, so a ticket that outlasts its page shows as open.
    incidents = by_urgency(
        [
            replace(one, followers=(*one.followers, *(alert for alert in resolved if alert.incident == one.id)))
            for one in group_incidents(alerts)
        ]
        + group_incidents(alert for alert in resolved if alert.incident not in ongoing)
    )
    by_loop, firing = defaultdict(list), defaultdict(list)
    for incident in incidents:
        by_loop[incident.leader.loop].append(incident)
        if incident.leader.firing:
            firing[incident.leader.loop].append(incident)
    windows = {loop.loop: Window.of(loop, [one.leader.since for one in firing[loop.loop]]) for loop in report.loops}
    history, statuses = histories(store, selection, windows), state.statuses(store, selection.environment)
    latest = Scope(store, selection, max(RUNS_READ // max(len(report.loops), 1), FEWEST_RUNS_READ))
    advice, examples = {loop.loop: loop for loop in build_advice(latest).loops}, _examples(latest)
    loops = [
        Loop(
            figures=figures,
            state=firing[name][0].state if firing[name] else statuses.get(name, ""),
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
        by=by,
        evaluated_at=state.last_evaluated(store),
        firing=[incident for incident in incidents if incident.leader.firing],
        resolved=[incident for incident in incidents if not incident.leader.firing][:RESOLVED_SHOWN],
        loops=loops,
        lost_events=report.lost_events,
        extra_costs=_extra_costs(incidents),
    )


def _extra_costs(incidents: list[Incident]) -> dict[str, float | None]:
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


def _examples(scope: Scope) -> dict[str, list[tuple[str, Row]]]:
    titles: dict[RunKey, str] = {}
    for keys in scope.examples().values():
        titles.update([(tuple(key), title) for title, key in keys.items() if key[2]][:EXAMPLES_SHOWN])
    examples = defaultdict(list)
    for key, run in load_runs(scope.store, list(titles), content=False).items():
        examples[run["loop"]].append((titles[key], run))
    return examples
