"""Accepting one incident, on simulated loops that are evaluated step by step."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import traffic
from tests.support.paging import notifier, page, pager
from tests.support.traffic import HOUR, MONDAY, Runs, arrivals, play
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.analysis.incident import build_incident
from vloop_otel.monitor.detect.accept import accept_incident, accept_loop, undo_accept
from vloop_otel.monitor.detect.evaluate import backtest, evaluate
from vloop_otel.monitor.settings.alerts import AlertOptions, defaults
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.rollups import BY_HOUR, BY_MINUTE

pytestmark = pytest.mark.slow

TABLES = ["runs", *(rollup.table for rollup in (*BY_MINUTE, *BY_HOUR))]


def runs(start, hours, mean, per_hour=40):
    dice = np.random.default_rng([round(start * 1000), round(mean * 10)])
    return play(dice, arrivals(dice, start, hours, per_hour), mean)


def stuck(start, hours, per_hour=40):
    time = runs(start, hours, 1, per_hour).time
    return Runs(time, np.full(len(time), 5), np.zeros(len(time), bool)).having(stuck=True, cause="no such column")


def failing(start, hours, per_hour=40):
    return stuck(start, hours, per_hour).having(stuck=False)


def at(hour):
    return MONDAY + hour * HOUR


def having(parts, **fields):
    return [part.having(**fields) for part in parts]


def history(*parts):
    """The runs of the one loop in a test's `store`."""
    return pytest.mark.parametrize("parts", [parts], ids=["runs"])


@pytest.fixture(scope="module")
def derived(module_store, request):
    """Derives every test's runs at once, which costs far less than one by one, and keeps the rows aside."""
    histories = [item.callspec.params["parts"] for item in request.session.items if item.path == request.path]
    # A loop without pauses keeps the sparse ones from being derived in hundreds of separate stretches.
    steady = runs(0, (max(part.time[-1] for parts in histories for part in parts) - MONDAY) / HOUR, 1, 20)
    traffic.write(module_store, {"steady": [steady]} | {str(id(parts)): parts for parts in histories})
    refresh(module_store)
    for table in TABLES:
        module_store.execute(f"CREATE TABLE all_{table} ENGINE = Memory AS SELECT * FROM {table}")


@pytest.fixture
def store(derived, empty_store, parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for the notifiers' lock files
    for table in TABLES:
        own = f"SELECT * FROM all_{table} WHERE loop = '{id(parts)}'"
        empty_store.execute(f"INSERT INTO {table} SELECT * REPLACE ('loop' AS loop) FROM ({own})")
    return empty_store


def pages(store, *hours, options=defaults):
    for hour in hours:
        evaluate(store, options, at(hour))
    return [each for each in read_incidents(store) if each.state == "page"]


@history(runs(0, 48, 1.3), runs(48, 48, 1.9), runs(96, 4, 3.4))
def test_the_accepted_level_is_quiet_and_a_further_rise_pages(store):
    (first,) = pages(store, 60)
    ((accept, ended),) = accept_loop(store, "loop", at(60.5), "a stricter check")
    assert accept.since == pytest.approx(at(48), abs=HOUR)
    assert state.firing(store) == []
    assert set(evaluate(store, defaults, at(61))) == set(ended)
    assert evaluate(store, defaults, at(96)) == []
    (second,) = pages(store, 100)
    (drift,) = (alert for alert in second.alerts if alert.name == "AttemptsDrift")
    assert drift.details["before"] == pytest.approx(1.9, abs=0.15)
    assert build_incident(store, second.id, at(100)).figures_before["mean_attempts"] == pytest.approx(1.9, abs=0.15)
    replayed = [alert for alert in backtest(store, defaults) if alert.leads and alert.severity == "page"]
    assert [(a.id, a.resolved_at) for a in replayed] == [(first.id, at(60.5)), (second.id, None)]


@history(runs(0, 30.5, 1.3, 200), runs(30.5, 1, 2.2, 200), runs(31.5, 1, 3.8, 200))
def test_an_accept_minutes_after_the_page_leaves_the_loop_watched(store):
    (first,) = pages(store, 30, 30.8)
    accept_incident(store, first.id, at(30.81))
    assert pages(store, 30.9, 31.1, 31.5) == []
    assert state.statuses(store) == {"loop": "watching"}
    assert store.value("SELECT argMax(mean_attempts, hour) FROM baselines FINAL") == pytest.approx(2.2, abs=0.3)
    assert len(pages(store, 31.9)) == 1


@history(runs(0, 48, 1.3), runs(48, 12, 1.9), runs(60, 20, 1.3))
def test_an_undo_pages_again_under_the_same_key_and_the_incident_can_still_end(store, service):
    def said(hour):
        evaluate(store, defaults, at(hour))
        page(pager(duty=notifier("pagerduty", service.url)), store, Path(), at(hour))
        return service.statuses()

    assert said(54) == ["firing"]
    (incident,) = pages(store)
    for hour in 55, 57:
        accept, _ = accept_incident(store, incident.id, at(hour - 0.5), "intended")
        assert said(hour)[-1] == "resolved"
        with pytest.raises(InputError, match="no longer open"):
            accept_incident(store, incident.id, at(hour))
        assert undo_accept(store, accept.id, at(hour + 0.1))[1]
        assert undo_accept(store, accept.id, at(hour + 0.2))[1] == []
        assert said(hour + 1)[-1] == "firing"
    assert said(80) == ["firing", "resolved"] * 3
    assert {body["dedup_key"] for body in service.taken} == {f"vloop-{incident.id}"}
    recorded = build_incident(store, incident.id, at(80)).accepts
    assert [(each.reason, each.undone_at) for each in recorded] == [("intended", at(57.1)), ("intended", at(55.1))]


@pytest.mark.parametrize("evaluated", [True, False], ids=["open", "not yet evaluated"])
@history(runs(0, 48, 1.3), runs(48, 12, 1.9), stuck(60, 3), runs(63, 40, 1.9), runs(103, 8, 2.8))
def test_an_outage_beside_the_drift_stays_open_and_out_of_the_baseline(store, evaluated):
    drift = pages(store, 59, *[62] * evaluated)[0]
    ((accept, _),) = accept_loop(store, "loop", at(62.1))
    assert accept.incident == drift.id
    assert "RepeatedRejection" in [a.name for each in pages(store, 62.5) for a in each.alerts]
    assert state.statuses(store) == {"loop": "watching"}
    assert pages(store, 75, 103) == []
    assert store.value("SELECT argMax(mean_attempts, hour) FROM baselines FINAL") == pytest.approx(1.9, abs=0.1)
    assert len(pages(store, 111)) == 1


@history(runs(0, 48, 1.3), runs(48, 3, 1.3), runs(51, 70, 2.2), stuck(48, 9, 12))
def test_a_drift_that_began_in_an_outage_is_learned_once_that_is_over(store):
    outage, drift = pages(store, 56)
    ((accept, _),) = accept_loop(store, "loop", at(56))
    assert accept.incident == drift.id
    assert [each.id for each in pages(store, 56.9)] == [outage.id]
    assert pages(store, 70) == []
    assert store.value("SELECT argMax(mean_attempts, hour) FROM baselines FINAL") == pytest.approx(2.2, abs=0.15)


@history(runs(0, 48, 1.3), runs(48, 3, 1.3), runs(51, 70, 2.2), failing(48, 9, 12))
def test_of_two_rises_in_attempts_the_one_that_made_runs_fail_is_left(store):
    outage, drift = pages(store, 56)
    assert outage.leader.name == drift.leader.name
    assert [accept.incident for accept, _ in accept_loop(store, "loop", at(56))] == [drift.id]


@history(*having([runs(0, 48, 1.3), runs(48, 8, 1.9)], environment="staging"), runs(0, 52, 1.3), stuck(52, 4))
def test_a_drift_in_one_environment_does_not_take_an_outage_in_another_with_it(store):
    assert len(pages(store, 56)) == 2
    accept_loop(store, "loop", at(56))
    assert [each.leader.name for each in pages(store)] == ["RepeatedRejection"]


@pytest.mark.parametrize(
    "parts",
    [
        (runs(0, 48, 1.3), runs(48, lead, 2.4), outage(48 + lead, 9 - lead), runs(57, 30, 2.4))
        for outage, lead in ((stuck, 0.3), (failing, 0.6))
    ],
    ids=["stuck", "failing"],
)
def test_a_drift_that_an_outage_has_joined_waits_until_that_is_over(store):
    (joined,) = pages(store, 56)
    assert accept_loop(store, "loop", at(56)) == []
    with pytest.raises(InputError, match="outage on top of the drift"):
        accept_incident(store, joined.id, at(56))
    pages(store, 66)
    accept_loop(store, "loop", at(66))
    assert pages(store, 80) == []
    assert store.value("SELECT argMax(mean_attempts, hour) FROM baselines FINAL") == pytest.approx(2.4, abs=0.2)


@history(runs(0, 48, 1.6, 60), runs(48, 12, 1.6, 60).having(cause="too long"), stuck(56, 4, 30))
def test_with_several_incidents_and_no_drift_one_is_still_accepted(store):
    first, outage = pages(store, 60)
    assert [accept.incident for accept, _ in accept_loop(store, "loop", at(60))] == [first.id]
    assert [each.id for each in pages(store)] == [outage.id]


@pytest.mark.parametrize("which", [0, 1])
@history(runs(0, 48, 1.3), runs(48, 12, 1.9), runs(60, 30, 3.2), runs(90, 12, 1.9))
def test_of_a_rise_and_a_further_one_each_is_accepted_alone(store, which):
    both = pages(store, 59, 66)
    accept_incident(store, both.pop(which).id, at(66.1))
    assert [each.id for each in pages(store, 67, 80, 90)] == [each.id for each in both]
    assert len(pages(store, 102)) == which  # back at the first level, which only one of them made normal


@history(runs(0, 48, 1.3), stuck(48, 6, 20), runs(48, 30, 2))
def test_what_is_left_of_an_outage_is_accepted_without_the_outage(store):
    (incident,) = pages(store, 62)
    assert "RepeatedRejection" in [alert.name for alert in incident.alerts if not alert.firing]
    accept_incident(store, incident.id, at(62))
    assert pages(store, 78) == []
    assert store.value("SELECT argMax(mean_attempts, hour) FROM baselines FINAL") == pytest.approx(2, abs=0.15)


@history(*(runs(start, 24, 1.3).having(usd=usd) for start, usd in ((0, 1.0), (24, 1.0), (48, 2.0), (72, 4.0))))
def test_a_ticket_is_accepted_for_its_own_figure(store):
    pages(store, 56)
    ((accept, _),) = accept_loop(store, "loop", at(56))
    assert accept.names == ["CostDrift"]
    pages(store, 96)
    assert [alert.fired_at > at(72) for alert in state.history(store, at(57))] == [True]


@history(*having([runs(0, 80, 1.3, 60), runs(80, 6, 2, 60)], version="1"), runs(48, 38, 2.5, 8).having(version="2"))
def test_a_new_version_with_a_small_share_is_accepted_and_the_old_one_still_watched(store):
    (first,) = pages(store, 56)
    accept_incident(store, first.id, at(56))
    assert pages(store, 60, 80) == []
    assert pages(store, 86)


@history(runs(0, 240, 1.3, 10), runs(240, 624, 1.9, 10), runs(864, 48, 2.6, 10))
def test_an_accepted_level_lasts_while_the_old_one_leaves_the_baseline(store):
    (first,) = pages(store, 260)
    accept_incident(store, first.id, at(260))
    assert pages(store, 500, 864) == []
    assert [alert.id for alert in state.history(store) if alert.leads] == [first.id]
    assert pages(store, 912)


@history(runs(0, 48, 1.3), runs(48, 30, 1.9))
def test_with_no_incident_the_present_level_is_taken_even_before_an_evaluation(store):
    assert pages(store, 48) == []
    ((accept, _),) = accept_loop(store, "loop", at(54), since=at(48))
    assert pages(store, 55, 78) == []
    undo_accept(store, accept.id, at(78))
    assert len(pages(store)) == 1


@history(runs(0, 4, 2.5))
def test_a_missed_objective_is_refused_with_what_to_do_instead(store):
    (missed,) = pages(store, 4, options=lambda _: AlertOptions(max_mean_attempts=1.5))
    with pytest.raises(InputError, match="limit that you set"):
        accept_incident(store, missed.id, at(4))
    assert accept_loop(store, "loop", at(4)) == []
    assert pages(store) == [missed]
