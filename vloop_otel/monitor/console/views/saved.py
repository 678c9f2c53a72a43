"""`vloop report --html`: the overview with each loop and incident unfolded, in one file that needs nothing else.

The number of queries does not grow with the number of loops.
"""

import time
from collections import defaultdict
from collections.abc import Collection

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.browse import list_incidents
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.incident import build_incident
from vloop_otel.monitor.analysis.report import LoopReport, build_report
from vloop_otel.monitor.analysis.show import load_runs
from vloop_otel.monitor.console.charts import charts
from vloop_otel.monitor.console.links import Links
from vloop_otel.monitor.console.series import MOST_POINTS, Window, causes, histories
from vloop_otel.monitor.console.templating import render
from vloop_otel.monitor.console.views.incidents import accepted, extra_costs, latest_onset, open_incidents
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.queries.runs import RunKey
from vloop_otel.monitor.store.selection import Selection

RESOLVED_SHOWN, INCIDENTS_DETAILED, EXAMPLES_SHOWN, REASONS_SHOWN = 20, 6, 3, 8
RUNS_READ, FEWEST_RUNS_READ = 200_000, 2_000  # for advice and examples, in all and of each loop
POINTS, FEWEST_POINTS = 10_000, 30  # of a chart, in all and for each loop


def render_page(
    store: Store,
    selection: Selection | None = None,
    now: float | None = None,
    disabled: Collection[str] = (),
    by: str | None = None,
) -> str:
    """The file for these runs, by default all that are stored, as they stand at `now` (epoch seconds).

    `disabled` names the alerts that the settings turn off. `by` is a key to group each loop by.
    """
    selection, now = selection or Selection(), time.time() if now is None else now
    links, report = Links(now), build_report(store, selection, by)
    firing = open_incidents(store, selection, now, disabled)
    resolved, _ = list_incidents(store, now, selection, "resolved", RESOLVED_SHOWN)
    incidents = defaultdict(list)
    for incident in firing + resolved:
        incidents[incident.leader.loop].append(incident)
    share = max(len(report.loops), 1)
    points = min(max(POINTS // share, FEWEST_POINTS), MOST_POINTS)
    windows = {loop.loop: _window(loop, incidents[loop.loop], points) for loop in report.loops if loop.runs}
    drawn = {name: charts(each, incidents[name], links) for name, each in histories(store, selection, windows).items()}
    states = state.statuses(store, selection.environment) | {each.leader.loop: each.state for each in firing[::-1]}
    latest, evaluated_at = (
        Scope(store, selection, max(RUNS_READ // share, FEWEST_RUNS_READ)),
        state.last_evaluated(store),
    )
    urgency = {"page": 0, "ticket": 1}
    return render(
        "saved.html",
        links,
        selection=selection,
        by=by,
        evaluated_at=evaluated_at,
        current=(evaluated_at or 0) > max((loop.last_at or 0 for loop in report.loops), default=0) - HOUR,
        incidents=firing,
        resolved=resolved,
        accepted=accepted(store, resolved),
        reports={each.id: build_incident(store, each.id, now) for each in firing[:INCIDENTS_DETAILED]},
        costs=extra_costs(firing + resolved),
        lost=report.lost_events,
        loops=sorted(report.loops, key=lambda f: (urgency.get(states.get(f.loop, ""), 2), -(f.mean_attempts or 0))),
        states=states,
        windows=windows,
        charts=drawn,
        causes=causes(store, selection, windows, REASONS_SHOWN),
        advice={loop.loop: loop for loop in build_advice(latest).loops},
        examples=_examples(latest),
    )


def _window(loop: LoopReport, incidents: list[Incident], points: int) -> Window:
    first, last = loop.first_at or 0, (loop.last_at or 0) + MINUTE
    onsets = [each.leader.since for each in incidents if each.open]
    # Months of calm would squeeze an incident into the last few pixels.
    start = max(first, last - max(7 * DAY, 5 * (last - min(onsets)))) if onsets else first
    return Window.of(
        start, last, loop.runs * (last - start) / (last - first), points, latest_onset(incidents, start, last)
    )


def _examples(scope: Scope) -> dict[str, list[tuple[str, Row]]]:
    titles: dict[RunKey, str] = {}
    for keys in scope.examples().values():
        titles.update([(tuple(key), title) for title, key in keys.items() if key[2]][:EXAMPLES_SHOWN])
    examples = defaultdict(list)
    for key, run in load_runs(scope.store, list(titles), content=False).items():
        examples[run["loop"]].append((titles[key], run))
    return examples
