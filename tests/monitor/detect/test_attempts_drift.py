"""AttemptsDrift on simulated loops: what pages, what does not, and what the page says."""

import numpy as np
import pytest

from tests.support.traffic import DAY, HOUR, MONDAY, arrivals, play
from vloop_otel.monitor.settings.alerts import AlertOptions

pytestmark = pytest.mark.slow


def loops():
    dice = np.random.default_rng(7)

    def runs(start, hours, mean, per_hour=30, **options):
        return play(dice, arrivals(dice, start, hours, per_hour), mean, **options)

    def shaped(hours, per_hour, mean_at):
        time = arrivals(dice, 0, hours, per_hour)
        return play(dice, time, mean_at((time - MONDAY) / HOUR))

    def tasks(played):
        return played.having(task=np.char.add("task-", (played.time * 1000).astype(str)))

    def launched_together(start, mean):
        return runs(start, 1 / 3600, mean, 400 * 3600).having(pace=40)

    def crashes(start, hours):
        return runs(start, hours, 1, cap=1).having(kind="end", verdict="", outcome="error")

    def daily(hour):
        return 1.7 + 0.35 * np.sin(2 * np.pi * hour / 24)

    step = [runs(0, 72, 1.4).having(model="big", usd=0.01), runs(72, 12, 2.1).having(model="big", usd=0.01)]
    small_step = [runs(0, 72, 1.5, 40), runs(72, 24, 1.5 * 1.25, 40)]
    return {
        "step": step,
        "disabled": step,
        "recovers": [runs(0, 72, 1.4), runs(72, 8, 2.4), runs(80, 16, 1.4), runs(96, 4, 2.4)],
        "lasts for weeks": [runs(0, 72, 1.4, 8), runs(72, 24 * 24, 2.4, 3)],
        "half recovers": [runs(0, 72, 1.4), runs(72, 6, 3), runs(78, 40, 2.2)],
        "two an hour": [runs(0, 14 * 24, 1.4, 2), runs(14 * 24, 72, 2.6, 2)],
        "thousands a minute": [runs(0, 0.05, 1.4, 120_000), runs(0.05, 1 / 60, 2, 120_000)],
        "first day": [runs(0, 5, 1.4, 70), runs(5, 2, 2.8, 70)],
        "warming up": [runs(0, 3, 1.2), runs(3, 3, 3)],
        "ramp": [shaped(7 * 24, 30, lambda hour: 1.4 + 0.6 * np.clip(hour - 96, 0, 72) / 72)],
        "improves": [runs(0, 72, 2), runs(72, 48, 1.3)],
        "loses an improvement": [runs(0, 240, 2.2, 8), runs(240, 192, 1.3, 8), runs(432, 48, 1.95, 8)],
        "tiny shift": [runs(0, 72, 1.5, 80), runs(72, 48, 1.5 * 1.04, 80)],
        "small step": small_step,
        "tolerant": small_step,
        "daily rhythm": [shaped(7 * 24, 30, daily)],
        "rise in the trough": [shaped(6 * 24 + 22, 30, lambda hour: daily(hour) + 0.6 * (hour > 6 * 24 + 14))],
        "nightly job": [shaped(7 * 24, 30, lambda hour: np.where(hour % 24 // 1 == 2, 3.2, 1.4))],
        "hard weekends": [shaped(21 * 24, 12, lambda hour: np.where((hour - 7) % 168 >= 120, 2, 1.4))],
        "one model": [
            runs(0, 96, 1.4, 50).having(model="big"),
            runs(0, 72, 1.4, 6).having(model="small"),
            runs(72, 24, 2.6, 6).having(model="small"),
        ],
        "every model": [
            part.having(model=model) for model in ("big", "small") for part in (runs(0, 72, 1.4), runs(72, 12, 2.2))
        ],
        "canary": [runs(0, 110, 1.4, 50).having(version="1"), runs(72, 14, 3, 4).having(version="2")],
        "old deploy": [
            runs(0, 60, 1.4).having(version="1"),
            runs(60, 12, 1.4).having(version="2"),
            runs(72, 8, 2.4).having(version="2"),
        ],
        "one task many times": [tasks(runs(0, 74, 1.4)), runs(72, 1, 4, 150).having(task="storm")],
        "many tasks at once": [tasks(runs(0, 74, 1.4)), tasks(runs(72, 1, 4, 150))],
        "always one task": [runs(0, 72, 1.4).having(task="probe"), runs(72, 8, 2.4).having(task="probe")],
        "parallel batches": [launched_together(start, 1.6) for start in range(4)],
        "one parallel batch": [runs(0, 72, 1.6), launched_together(72, 1.6)],
        "a bad parallel batch": [runs(0, 72, 1.6), launched_together(72, 2.6)],
        "cap raised": [runs(0, 72, 1.5, cap=2), runs(72, 72, 1.5, cap=10, tuned_for=2)],
        "cap lowered": [runs(0, 72, 2.2, cap=8), runs(72, 72, 2.2, cap=2, tuned_for=8)],
        "cap raised, then a fault": [
            runs(0, 72, 1.5, cap=3),
            runs(72, 24, 1.5, cap=10, tuned_for=3),
            runs(96, 12, 2.2, cap=10, tuned_for=3),
        ],
        "crashes meanwhile": [runs(0, 72, 1.4), runs(72, 8, 2.4), crashes(80, 6), runs(86, 6, 2.4), runs(92, 12, 1.4)],
    }


@pytest.fixture(scope="module")
def alerts(replayed):
    options = {"tolerant": AlertOptions(min_shift=0.5), "disabled": AlertOptions(disabled=("AttemptsDrift",))}
    return replayed(loops(), options=options)


def drifts(alerts):
    return [alert for alert in alerts if alert.name == "AttemptsDrift"]


def pages(alerts):
    return [alert for alert in alerts if alert.severity == "page" and alert.leads]


def hour(time):
    return (time - MONDAY) / HOUR


@pytest.mark.parametrize(
    ("loop", "began", "within"),
    [
        ("step", 72, 6),
        ("two an hour", 14 * 24, 24),
        ("thousands a minute", 0.05, 1 / 60),
        ("first day", 5, 1),
        ("ramp", 96, 60),
        ("small step", 72, 24),
        ("loses an improvement", 432, 24),
        ("one model", 72, 12),
        ("canary", 72, 10),
        ("many tasks at once", 72, 0.3),
        ("always one task", 72, 3),
        ("a bad parallel batch", 72, 0.1),
        ("cap raised, then a fault", 96, 4),
    ],
)
def test_a_rise_pages_once_and_soon(alerts, loop, began, within):
    (drift,) = drifts(alerts[loop])
    assert began < hour(drift.fired_at) <= began + within + 1e-6
    assert len(pages(alerts[loop])) == 1


@pytest.mark.parametrize(
    "loop",
    [
        "improves",
        "tiny shift",
        "warming up",
        "one task many times",
        "cap raised",
        "cap lowered",
        "parallel batches",
        "one parallel batch",
    ],
)
def test_no_page_comes_from(alerts, loop):
    assert [alert.summary for alert in pages(alerts[loop])] == []


def test_the_quick_runs_of_a_parallel_batch_are_not_taken_for_a_verifier_that_stopped_rejecting(alerts):
    assert alerts["one parallel batch"] == []


@pytest.mark.parametrize(("loop", "days"), [("daily rhythm", 4), ("nightly job", 4), ("hard weekends", 8)])
def test_a_rhythm_is_learned_even_if_it_paged_at_first(alerts, loop, days):
    assert [alert.summary for alert in pages(alerts[loop]) if alert.fired_at > MONDAY + days * DAY] == []


def test_a_rise_in_the_easy_hours_pages_although_the_day_has_harder_ones(alerts):
    drift = drifts(alerts["rise in the trough"])[-1]
    assert hour(drift.fired_at) > 6 * 24 + 14
    assert "The usual figure for these hours is 1." in drift.explanation


def test_it_resolves_on_recovery_and_pages_again_on_a_relapse(alerts):
    first, second = drifts(alerts["recovers"])
    assert 80 < hour(first.resolved_at) < 86
    assert 96 < hour(second.fired_at) < 98
    assert second.incident != first.incident


def test_runs_that_crash_at_once_are_no_recovery(alerts):
    (drift,) = drifts(alerts["crashes meanwhile"])
    (outage,) = (alert for alert in alerts["crashes meanwhile"] if alert.name == "LoopFailing")
    assert 86 < hour(outage.resolved_at) < 92 < hour(drift.resolved_at) < 98


@pytest.mark.parametrize(("loop", "last_hour"), [("lasts for weeks", 27 * 24), ("half recovers", 118)])
def test_it_keeps_firing_while_the_fault_lasts(alerts, loop, last_hour):
    (drift,) = drifts(alerts[loop])
    assert drift.firing or hour(drift.resolved_at) > last_hour


def test_options_set_the_smallest_shift_and_turn_the_alert_off(alerts):
    assert drifts(alerts["tolerant"]) == drifts(alerts["disabled"]) == []


def test_the_page_gives_the_figures_the_start_the_price_examples_and_the_runbook(alerts):
    (drift,) = drifts(alerts["step"])
    facts = drift.details
    assert facts["before"] == pytest.approx(1.4, abs=0.06)
    assert facts["after"] == pytest.approx(2.1, abs=0.4)
    assert hour(drift.since) == pytest.approx(72, abs=1)
    assert facts["extra_usd_a_day"] == pytest.approx((facts["after"] - facts["before"]) * 0.01 * 30 * 24, rel=0.1)
    assert drift.summary.startswith(f"step: mean attempts rose from {facts['before']:.2f} to {facts['after']:.2f}")
    assert len(facts["examples"]) == 3
    for part in (
        f"over {facts['before_runs']:,} runs before",
        f"over {facts['after_runs']} runs since 2026-03-0",
        "Extra cost: about $",
        facts["examples"][0]["run_id"],
        "alerts/runbooks.md#attemptsdrift",
    ):
        assert part in drift.explanation


@pytest.mark.parametrize(
    ("loop", "blamed"),
    [
        ("one model", [("model", "small")]),
        ("canary", [("version", "2")]),
        ("step", []),
        ("every model", []),
        ("old deploy", []),
    ],
)
def test_a_model_or_version_is_blamed_only_where_the_data_supports_it(alerts, loop, blamed):
    (drift,) = drifts(alerts[loop])
    assert [(culprit["dimension"], culprit["value"]) for culprit in drift.details["culprits"]] == blamed
    assert all(f"{dimension} {value}" in drift.summary for dimension, value in blamed)


def test_rolling_back_a_canary_resolves_its_page(alerts):
    (drift,) = drifts(alerts["canary"])
    assert 85 < hour(drift.resolved_at) < 110
