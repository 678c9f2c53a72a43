"""Evaluations over time: they agree with the backtest, see late events, and keep their state in the store."""

from itertools import pairwise

import numpy as np
import pytest

from tests.support import traffic
from tests.support.series import attempts_series
from tests.support.traffic import DAY, HOUR, MONDAY, Runs, arrivals, play
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.detect.evaluate import backtest, evaluate
from vloop_otel.monitor.settings.alerts import AlertOptions, defaults
from vloop_otel.monitor.store.derive import refresh

pytestmark = pytest.mark.slow


@pytest.fixture
def store(empty_store):
    return empty_store


def runs(start, hours, mean, per_hour=40):
    dice = np.random.default_rng([round(start * 1000), round(mean * 10)])
    return play(dice, arrivals(dice, start, hours, per_hour), mean)


def stuck(start, hours):
    time = runs(start, hours, 1).time
    return Runs(time, np.full(len(time), 3), np.zeros(len(time), bool)).having(stuck=True, cause="no such column")


def at(hour):
    return MONDAY + hour * HOUR


def add(store, *parts, first_part=0):
    """`first_part` keeps the run ids of a later call apart."""
    nothing = parts[0].only(slice(0, 0))
    traffic.write(store, {"loop": [*[nothing] * first_part, *parts]})
    refresh(store)


def names(alerts):
    return [alert.name for alert in alerts if alert.leads]


# This comes first, since no other embedded store can be opened once the module's is.
def test_a_loop_that_breaks_seconds_after_its_first_runs_pages_in_the_open_minute(any_store):
    second = 1 / 3600
    add(any_store, runs(0, 4 * second, 1.3, 75 * 3600), runs(5 * second, second, 3.2, 60 * 3600))
    (page,) = (alert for alert in evaluate(any_store, defaults, MONDAY + 7) if alert.leads)
    assert page.name == "AttemptsDrift"
    assert page.since == pytest.approx(MONDAY + 5, abs=1.2)
    assert page in state.firing(any_store)
    assert page in evaluate(any_store, defaults, MONDAY + 8)


def test_backtest_raises_the_alerts_that_evaluation_raises_step_by_step(store):
    """The evaluations run on a store that holds only their past, so the backtest cannot have used the future."""
    loops = {
        "grown": [
            runs(0, 60, 1.4).having(version="1"),
            runs(60, 9, 2.1).having(version="2"),
            stuck(69, 2),
            runs(71, 9, 1.4),
        ],
        "young": [runs(58, 7, 1.3), runs(65, 3, 3), runs(68, 12, 1.3)],
        "stops": [runs(0, 62, 1.4)],
    }
    steps, reported = [0, 60.25, 65.1, 69.05, 71.5, 80], []
    for step, (start, end) in enumerate(pairwise(steps)):
        arrived = {
            loop: [part.only((part.time >= at(start)) & (part.time < at(end))) for part in parts]
            for loop, parts in loops.items()
        }
        traffic.write(store, {loop: [parts[0].only(slice(0, 0))] * 4 * step + parts for loop, parts in arrived.items()})
        refresh(store)
        reported += evaluate(store, defaults, at(end))

    def shown(alerts):
        # The last figures of a sum can differ with the order in which it was taken.
        return sorted(({**alert.to_json(), "details": None} for alert in alerts), key=lambda alert: alert["id"])

    live = state.history(store)
    assert shown(live) == shown(backtest(store, defaults))
    assert {(alert.loop, alert.name) for alert in live if alert.leads} >= {
        ("grown", "AttemptsDrift"),
        ("grown", "RepeatedRejection"),
        ("young", "AttemptsDrift"),
        ("stops", "LoopSilent"),
    }
    assert (
        {alert.id for alert in reported if not alert.firing}
        == {alert.id for alert in live if not alert.firing}
        != set()
    )


def test_the_first_evaluation_finds_a_change_that_is_days_old_and_fills_in_the_baseline(store):
    traffic.write(store, {"new": [runs(118, 2, 1.4)]})
    add(store, runs(0, 48, 1.4), runs(48, 72, 2.2))
    assert names(evaluate(store, defaults, at(120))) == ["AttemptsDrift"]
    assert state.statuses(store) == {"loop": "watching", "new": "warming up"}
    points = attempts_series(store, "loop")
    assert len(points) == 120
    assert points[0].baseline is None
    assert [point.baseline for point in points[24:]] == pytest.approx([1.4] * 96, abs=0.1)
    assert np.mean([point.mean_attempts for point in points[48:]]) == pytest.approx(2.2, abs=0.1)


def test_events_that_arrive_hours_late_still_page(store):
    add(store, runs(0, 48, 1.4), runs(51, 1, 1.4, 2))
    assert evaluate(store, defaults, at(52)) == []
    add(store, runs(48, 2, 3), first_part=2)
    (page,) = (alert for alert in evaluate(store, defaults, at(52.1)) if alert.leads)
    assert at(48) < page.fired_at < at(49)


def test_an_accept_of_the_first_release_still_starts_the_baseline_anew(store):
    add(store, runs(0, 48, 1.3), runs(48, 48, 1.9))
    store.insert("normals", [{"loop": "loop", "accepted_at": state.moment(at(60.5)), "since": state.moment(at(48))}])
    assert [alert.resolved_at for alert in backtest(store, defaults) if alert.leads] == [at(60.5)]


def test_an_alert_ends_when_it_is_disabled_or_its_loop_has_had_no_runs_for_a_week(store):
    traffic.write(store, {"muted": [stuck(0, 1)]})
    add(store, stuck(0, 1))
    assert len(evaluate(store, defaults, at(1))) == 2
    muted = {"": AlertOptions(), "loop": AlertOptions(), "muted": AlertOptions(disabled=("RepeatedRejection",))}
    assert {alert.loop: alert.firing for alert in evaluate(store, muted.get, at(2))} == {"loop": True, "muted": False}
    (ended,) = evaluate(store, muted.get, MONDAY + 30 * DAY)
    assert ended.resolved_at == at(1) + 7 * DAY


def test_monitor_down_fires_when_a_steady_heartbeat_stops_and_is_recorded_when_it_returns(store):
    def beat(*minutes):
        store.insert("evaluations", [{"evaluated_at": state.moment(MONDAY + 60 * minute)} for minute in minutes])

    beat(*range(3))
    assert state.firing(store, at(5)) == []  # someone tried `vloop check` a few times
    beat(*range(3, 12))
    assert state.firing(store, MONDAY + 60 * 14) == []
    (down,) = state.firing(store, at(1))
    assert (down.name, down.severity) == ("MonitorDown", "page")
    (recorded,) = evaluate(store, defaults, at(2))
    assert (recorded.id, recorded.resolved_at) == (down.id, at(2))
    assert state.firing(store, at(2)) == []
    assert backtest(store, defaults) == [recorded]

    def disabled(_):
        return AlertOptions(disabled=("MonitorDown",))

    beat(*range(121, 133))
    assert evaluate(store, disabled, at(4)) == backtest(store, disabled) == []
