"""`/loops/NAME`: a loop's charts, its segments, its advice, and two of its versions side by side."""

from dataclasses import replace
from typing import Any

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.units import DAY
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.browse import list_incidents
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.alerts.silence import read_silences
from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.console.charts import charts
from vloop_otel.monitor.console.series import SUMMARY, Window, causes, histories
from vloop_otel.monitor.console.views.compare import side_by_side
from vloop_otel.monitor.console.views.incidents import extra_costs, latest_onset, open_incidents
from vloop_otel.monitor.console.visit import SELECTING, Visit
from vloop_otel.monitor.store.figures import RUNS
from vloop_otel.monitor.store.queries import together, totals
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.queries.segments import segments
from vloop_otel.monitor.store.selection import Selection

REASONS_LISTED, VALUES_LISTED, INCIDENTS_MARKED = 40, 30, 20
BUSY_RUNS = 5000  # in a day. A loop with fewer needs a week to fill its charts.
ADVICE_RUNS = 10_000  # advice reads the runs themselves, and someone who was paged will not wait for millions


def loop_view(visit: Visit, name: str) -> str:
    view = visit.choice("view", ("charts", "segments", "advice", "compare")) or "charts"
    visit.takes(*SELECTING, "loop", "view", *["by", "a", "b"] * (view == "compare"))
    store, asked = visit.store, visit.selection(name)
    (last, environments), lately = together(
        lambda: visit.last_ended(asked), lambda: totals(store, Selection(name, visit.now - DAY), {"runs": RUNS})
    )
    busy = any(row["runs"] >= BUSY_RUNS for row in lately)
    selection = visit.recent(asked, "30d" if view == "compare" else "24h" if busy else "7d", last.get(name))
    incidents = open_incidents(store, selection, visit.now, visit.settings.alerts.disabled)
    if view == "charts":
        own = _charts(visit, name, selection, incidents)
    elif view == "segments":
        own = _segments(visit, selection)
    elif view == "advice":
        own = {"advice": next(iter(build_advice(Scope(store, selection, ADVICE_RUNS)).loops), None)}
    else:
        own = side_by_side(visit, selection)
    return visit.show(
        f"loop_{view}.html",
        name=name,
        view=view,
        selection=selection,
        environments=environments,
        last_at=last.get(name),
        status=state.statuses(store, selection.environment).get(name, ""),
        incidents=incidents,
        costs=extra_costs(incidents),
        silences=read_silences(store, visit.now, name),
        **own,
    )


def _charts(visit: Visit, name: str, selection: Selection, incidents: list[Incident]) -> dict[str, Any]:
    store, report = visit.store, build_report(visit.store, selection, brief=True)
    loop = next(iter(report.loops), None)
    if loop is None or not loop.runs:
        return {"figures": loop, "lost": report.lost_events}
    start, end = loop.first_at or 0, (loop.last_at or 0) + 60
    if selection.since is not None:  # a silence up to now must show. Days before the loop existed need not.
        end = max(min(selection.until or visit.now, visit.now), end)
        start = max(selection.since, start - (end - start) / 4)
    windows = {name: Window.of(start, end, loop.runs, onset=latest_onset(incidents, start, end))}
    history, reasons, (past, _) = together(
        lambda: histories(store, selection, windows),
        lambda: causes(store, selection, windows, REASONS_LISTED),
        lambda: list_incidents(store, visit.now, replace(selection, since=start), "resolved", INCIDENTS_MARKED),
    )
    return {
        "figures": loop,
        "lost": report.lost_events,
        "charts": charts(history[name], [*incidents, *past], visit.links),
        "window": windows[name],
        "causes": reasons[name],
    }


def _segments(visit: Visit, selection: Selection) -> dict[str, Any]:
    parts = segments(visit.store, selection, SUMMARY, VALUES_LISTED)
    return {
        "segments": [(key, [(row["value"], row) for row in rows]) for key, rows in parts.items()],
        "pooled": any(row["value"] == OTHER for rows in parts.values() for row in rows),
    }
