"""`/`: what is firing, and every loop in a line."""

import math
from collections import defaultdict
from functools import partial

from vloop_otel.model.errors import InputError, NotFoundError
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.browse import list_incidents
from vloop_otel.monitor.alerts.silence import read_silences
from vloop_otel.monitor.console.series import SUMMARY, Window, trends
from vloop_otel.monitor.console.views.incidents import accepted, extra_costs, open_incidents
from vloop_otel.monitor.console.views.loop import loop_view
from vloop_otel.monitor.console.visit import SELECTING, Visit
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import together, totals
from vloop_otel.monitor.store.queries.loops import lost_events, running

LOOPS_A_PAGE = 50
RESOLVED_SHOWN = 3
TREND_POINTS = 31

_LINE = SUMMARY | {"usd": figures.PRICED_SPEND}
_BLANK = dict.fromkeys(_LINE) | {"runs": 0, "running": 0, "running_usd": None}


def overview(visit: Visit) -> str:
    if any(name == "loop" for name, _ in visit.links.query):  # the address of a loop in the first release
        if (name := visit.text("loop")) is None:
            raise NotFoundError("The address names no loop after `loop=`.")
        return loop_view(visit, name)
    visit.takes(*SELECTING, "q", "sort", "page")
    store, sort, page = visit.store, visit.choice("sort", _LINE), visit.number("page", 1) or 1
    asked = visit.selection()
    last, environments = visit.last_ended(asked)
    selection = visit.recent(asked, "24h", max(last.values(), default=None))
    ended, unfinished, incidents, (resolved, _) = together(
        lambda: totals(store, selection, _LINE),
        lambda: running(store, selection),
        lambda: open_incidents(store, selection, visit.now, visit.settings.alerts.disabled),
        lambda: list_incidents(store, visit.now, selection, "resolved", RESOLVED_SHOWN),
    )
    severities = {each.leader.loop: each.state for each in reversed(incidents)}
    statuses = state.statuses(store, selection.environment)

    lines: defaultdict[str, Row] = defaultdict(_BLANK.copy)
    whole = last if selection.matching.keys() <= {"environment"} else {}  # a loop that has fallen silent stays listed
    for row in (*({"loop": name} for name in whole), *ended, *unfinished):
        name = row["loop"]
        lines[name] |= row | {"last_at": last.get(name), "state": severities.get(name) or statuses.get(name, "")}
    sought = (visit.text("q") or "").strip().casefold()
    found = sorted((line for name, line in lines.items() if sought in name.casefold()), key=partial(_rank, sort))
    if not (shown := found[(page - 1) * LOOPS_A_PAGE : page * LOOPS_A_PAGE]) and page > 1:
        raise InputError(f"The list of loops has no page {page}.")

    end = min(selection.until or visit.now, visit.now)
    if (start := selection.since) is None:
        start, end = visit.extent(selection)
    window = Window.of(start, end, sum(row["runs"] for row in ended), most=TREND_POINTS)
    windows = {line["loop"]: window for line in shown if line["runs"]}
    return visit.show(
        "overview.html",
        selection=selection,
        environments=environments,
        incidents=incidents,
        costs=extra_costs(incidents),
        resolved=resolved,
        accepted=accepted(store, resolved),
        silences=read_silences(store, visit.now),
        lost=lost_events(store, selection.since, selection.until),
        last_at=max(last.values(), default=None),
        everything=list(lines.values()),
        lines=shown,
        trends=trends(store, selection, windows),
        page=page,
        pages=math.ceil(len(found) / LOOPS_A_PAGE),
        sort=sort,
    )


def _rank(sort: str | None, line: Row) -> tuple[float | str, ...]:
    """The worst or the largest first, and the unknown last."""
    if sort is None:
        return line["state"] != "page", line["state"] != "ticket", -line["runs"], line["loop"]
    value = line[sort] or 0
    return line[sort] is None, value if sort.endswith("_rate") else -value, line["loop"]
