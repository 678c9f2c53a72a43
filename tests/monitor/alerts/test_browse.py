"""Finding and listing incidents."""

from dataclasses import replace

import pytest

from tests.monitor.store.histories import START, retried
from tests.support.paging import NOW, alert
from vloop_otel.monitor.alerts.browse import find_incident, list_incidents
from vloop_otel.monitor.alerts.state import moment, save
from vloop_otel.monitor.analysis.incident import build_incident
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.queries.loops import top_reasons
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

PAGE = alert(resolved_at=NOW + 600)
BRIEF = alert("LatencyDrift", severity="ticket", fired_at=NOW + 60, resolved_at=NOW + 90, follows=PAGE.id)
LASTING = alert("CostDrift", severity="ticket", fired_at=NOW + 60, follows=PAGE.id)
OLD = [alert(loop=f"loop {n}", environment="ci", fired_at=NOW - 9000, resolved_at=NOW - 8000) for n in range(5)]


@pytest.fixture
def store(empty_store):
    save(empty_store, [PAGE, BRIEF, LASTING, *OLD])
    return empty_store


def test_paging_gives_each_incident_once_and_filters_narrow_it(store):
    def ids(selection=None, state=None, cursor=None):
        page, cursor = list_incidents(store, NOW, selection, state, 3, cursor)
        return [each.id for each in page] + (ids(selection, state, cursor) if cursor else [])

    old = sorted((each.id for each in OLD), reverse=True)
    assert ids() == [LASTING.id, PAGE.id, *old]
    assert (ids(state="open"), ids(state="resolved")) == ([LASTING.id], [PAGE.id, *old])
    assert ids(Selection(until=NOW - 60)) == ids(Selection(matching={"environment": "ci"})) == old
    assert ids(Selection("migration", since=NOW + 700)) == [LASTING.id]


def test_an_alert_leads_to_the_incident_under_which_it_last_notified(store):
    assert [find_incident(store, each.id, NOW).id for each in (PAGE, BRIEF, LASTING)] == [PAGE.id, PAGE.id, LASTING.id]


def test_the_monitors_own_outage_is_found_while_it_lasts(store):
    store.insert("evaluations", [{"evaluated_at": moment(NOW + 60 * minute)} for minute in range(12)])
    found = build_incident(store, "vloop-monitor-down", NOW + 3600)
    assert (found.incident.leader.name, found.incident.open, found.runs) == ("MonitorDown", True, [])


def test_reasons_rank_by_their_rise_and_not_by_their_count(store):
    onset = START + 7200
    before = (retried(f"old {n}", *["common"] * (n % 2), at=START + n * 30) for n in range(200))
    since = (retried(f"new {n}", *["common"] * (n % 2), *["new"] * (n % 5 == 0), at=onset + n * 30) for n in range(50))
    write_events(store, [event for run in (*before, *since) for event in run])
    refresh(store)
    save(store, [drift := replace(PAGE, loop="loop", since=onset, fired_at=onset + 900, resolved_at=None)])
    found = build_incident(store, drift.id, onset + 3600)
    assert [(row["template"], row["before"], row["after"]) for row in found.reasons] == [
        ("new", 0, 0.2),
        ("common", 0.5, 0.5),
    ]
    assert found.extra_usd == pytest.approx(10 * 0.0122)

    def ranked(at):
        rows = top_reasons(store, Selection(), {"loop": range(START, onset + 3600, 600)}, {"loop": at}, 5)
        return [row["template"] for row in rows]

    assert (ranked(onset), ranked(0)) == (["new", "common"], ["common", "new"])
