"""Each environment has its own baseline and incidents, and one of them continues the history that names none."""

import numpy as np
import pytest

from tests.support import traffic
from tests.support.traffic import HOUR, MONDAY, arrivals, play
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.detect.accept import accept_loop
from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store.derive import refresh

pytestmark = pytest.mark.slow


def runs(environment, start, hours, mean=1.4, per_hour=30):
    dice = np.random.default_rng([round(start * 100), round(mean * 10), len(environment)])
    return play(dice, arrivals(dice, start, hours, per_hour), mean).having(environment=environment)


@pytest.fixture(scope="module")
def alerts(replayed):
    old = runs("", 0, 72)
    return replayed(
        {
            "staging breaks": [runs("production", 0, 84), runs("staging", 0, 72), runs("staging", 72, 12, 2.6)],
            "staging is worse": [runs("production", 0, 96), runs("staging", 72, 24, 2.6)],
            "silent upgrade": [old, runs("production", 72, 24)],
            "upgrade with a fault": [old, runs("eu", 72, 4, 2.6)],
            "staging first": [runs("", 0, 84), runs("staging", 72, 24, 2.6, 8), runs("eu", 84, 12)],
            "both at once": [old, runs("staging", 72, 12, 2.6, 40), runs("prod", 72, 12)],
            "staging at the weekend": [
                *(runs("", week, 120, per_hour=8) for week in (0, 168, 336)),
                runs("staging", 290, 100, 2.6, 8),
            ],
            "laptops go on": [old, runs("production", 72, 96), runs("", 130, 3, 3.5)],
        }
    )


def led(alerts):
    return [(alert.name, alert.environment) for alert in alerts if alert.leads]


def test_a_fault_fires_in_its_own_environment_alone(alerts):
    assert led(alerts["staging breaks"]) == [("AttemptsDrift", "staging")]
    assert alerts["staging breaks"][0].summary.startswith("staging breaks [staging]: ")


@pytest.mark.parametrize(
    "loop", ["staging is worse", "staging first", "both at once", "staging at the weekend", "laptops go on"]
)
def test_no_environment_is_held_to_anothers_baseline_and_an_upgrade_raises_nothing(alerts, loop):
    assert led(alerts[loop]) == []


def test_the_runs_without_an_environment_are_not_missed_after_an_upgrade(alerts):
    (alert,) = alerts["silent upgrade"]  # only when the simulation of this loop ends
    assert (alert.name, alert.environment, alert.since) == ("LoopSilent", "production", MONDAY + 96 * HOUR)


def test_an_upgrade_blinds_no_alert(alerts):
    assert led(alerts["upgrade with a fault"]) == [("AttemptsDrift", "eu")]
    assert alerts["upgrade with a fault"][0].details["before"] == pytest.approx(1.4, abs=0.1)


def test_an_open_incident_goes_on_through_an_upgrade_and_accepting_touches_one_environment(store):
    def at(hour):
        return MONDAY + hour * HOUR

    parts = [runs("", 0, 48), runs("", 48, 6, 2.6), runs("production", 54, 6, 2.6), runs("production", 60, 12)]
    two = [
        runs(name, start, hours, mean)
        for name in ("ci", "prod")
        for start, hours, mean in ((0, 48, 1.4), (48, 24, 2.6))
    ]
    traffic.write(store, {"upgraded": parts, "two": two})
    refresh(store)

    def firing(hour, loop):
        evaluate(store, defaults, at(hour))
        return [alert for alert in state.firing(store) if alert.loop == loop and alert.name == "AttemptsDrift"]

    (page,) = firing(54, "upgraded")
    assert firing(60, "upgraded") == [page]
    accept_loop(store, "two", at(60.5), environment="ci")
    assert firing(72, "upgraded") == []
    assert [alert.environment for alert in firing(72, "two")] == ["prod"]
