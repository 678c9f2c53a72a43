"""Each of the other alerts fires on its fault and is quiet on the nearest thing that is none."""

import re

import numpy as np
import pytest

from tests.monitor.store.histories import Run
from tests.support.traffic import HOUR, MONDAY, Runs, arrivals, play
from vloop_otel.monitor.settings.alerts import AlertOptions

COLUMN = "no such column: total"


def loops():
    dice = np.random.default_rng(3)

    def runs(start, hours, mean=1.3, per_hour=30, **options):
        return play(dice, arrivals(dice, start, hours, per_hour), mean, **options)

    def fixed(start, hours, per_hour, attempts, accepted=True):
        time = arrivals(dice, start, hours, per_hour)
        return Runs(time, np.full(len(time), attempts), np.full(len(time), accepted))

    def stuck(start, hours, per_hour, causes=(COLUMN,)):
        failed = fixed(start, hours, per_hour, 3, accepted=False)
        return failed.having(stuck=True, cause=dice.choice(causes, len(failed.time)))

    assorted = [f"fault {number}" for number in range(30)]
    office = runs(0, 5 * 24, per_hour=10)
    return {
        "renamed column": [runs(0, 48), stuck(48, 3, 30), runs(51, 6)],
        "stuck from the start": [stuck(0, 1, 20), runs(0, 1, per_hour=3)],
        "one stuck run": [runs(0, 48), stuck(47, 1, 1)],
        "a fifth always stuck": [runs(0, 96, per_hour=24), stuck(0, 96, 6)],
        "half always stuck": [runs(0, 24, per_hour=15), stuck(0, 24, 15, assorted)],
        "more stuck": [runs(0, 60), stuck(0, 60, 1, assorted), stuck(48, 12, 10, assorted)],
        "second cause": [runs(0, 48), runs(48, 20, 2), stuck(68, 2, 30)],
        "new reason": [runs(0, 56, per_hour=22), fixed(48, 8, 8, 2).having(cause="currency is required")],
        "common reason, first day": [
            *(fixed(0, 12, 21, 1), fixed(12, 3, 3, 1)),
            *(each.having(cause="currency is required") for each in (fixed(0, 12, 9, 2), fixed(12, 3, 27, 2))),
        ],
        "rare new reason": [runs(0, 72), fixed(48, 24, 1, 2).having(cause="currency is required")],
        "gives up": [runs(0, 56), fixed(48, 8, 8, 1, accepted=False)],
        "always gives up often": [runs(0, 96, 2.2, cap=3)],
        "stops rejecting": [runs(0, 48).having(stage="tests"), fixed(48, 8, 30, 1).having(stage="tests")],
        "never rejects": [fixed(0, 20, 30, 1).having(stage="judge")],
        "seldom rejects": [fixed(0, 48, 30, 1), fixed(0, 1, 1, 2)],
        "few checks": [fixed(0, 5, 30, 1)],
        "slow": [runs(0, 10, 5, cap=12)],
        "quick enough": [runs(0, 48, 2.5, cap=6)],
        "more expensive": [runs(0, 48).having(usd=0.01), runs(48, 12).having(usd=0.02)],
        "cheaper": [runs(0, 48).having(usd=0.02), runs(48, 12).having(usd=0.01)],
        "newly priced": [runs(0, 48), runs(48, 48).having(usd=0.02)],
        "one priced run": [
            runs(0, 48, 1, 60),
            fixed(5, 0.01, 100, 1).having(usd=0.01),
            runs(48, 12, 1).having(usd=0.01),
        ],
        "worse but cheaper": [runs(0, 48).having(usd=0.05), runs(48, 12, 2.2).having(usd=0.001)],
        "one fault, priced": [runs(0, 48).having(usd=0.01), stuck(48, 3, 30).having(usd=0.01)],
        "under its limits": [runs(0, 12, 1.3).having(usd=0.01)],
        "a few runs over its limits": [fixed(0, 1, 2, 3, accepted=False).having(usd=0.02)],
        "under min_acceptance": [runs(0, 3), fixed(0, 3, 15, 1, accepted=False)],
        "over max_mean_attempts": [fixed(0, 3, 30, 3)],
        "over max_usd_per_accepted": [runs(0, 3).having(usd=0.1)],
        "advisory stops rejecting": [each.having(advisory=True) for each in (runs(0, 48), fixed(48, 8, 30, 1))],
        "silent for a while": [runs(0, 48), runs(60, 60)],
        "silent every night": [office.only((office.time - MONDAY) / HOUR % 24 < 9)],
        "silent after one try": [runs(0, 3)],
    }


def events():
    def each(loop, count, finish):
        return [
            event
            for number in range(count)
            for event in finish(Run(f"run-{number}", loop=loop, at=MONDAY + 60 * number).generate(), number)
        ]

    def passes(run):
        return run.accept().end("accepted")

    def skips(run):
        return run.end("unverified", returned=True)

    def falls_back(run):
        return run.reject("wrong").end("exhausted", returned=True, returned_rejected=True)

    return [
        *each("stops checking", 280, lambda run, n: passes(run) if n < 250 else skips(run)),
        *each("returns rejects", 290, lambda run, n: passes(run) if n < 250 or n % 2 else falls_back(run)),
        *each("never checked", 280, lambda run, n: skips(run)),
        *each("cancelled", 280, lambda run, n: passes(run) if n < 250 else run.end("cancelled")),
        *each("provider down", 280, lambda run, n: passes(run) if n < 250 else run.end("error")),
        *each("all errors", 100, lambda run, n: run.end("error", error="AuthenticationError")),
        *each("some errors", 100, lambda run, n: passes(run) if n % 3 else run.end("error")),
        *each("flips", 30, lambda run, n: passes(run.reject("timeout") if n % 5 == 0 else run)),
        *each("agrees", 30, lambda run, n: passes(run.accept())),
        *each("crashes", 40, lambda run, n: passes(run.check("error") if n % 4 == 0 else run)),
        *each("crashed once", 40, lambda run, n: passes(run.check("error") if n == 9 else run)),
        *each("stale", 10, lambda run, n: run.accept(stale=n == 5).end("accepted")),
        *each("fresh", 10, lambda run, n: passes(run)),
    ]


@pytest.fixture(scope="module")
def alerts(replayed):
    limits = AlertOptions(min_acceptance=0.9, max_mean_attempts=2, max_usd_per_accepted=0.05)
    played = loops()
    return replayed(played, events(), {loop: limits for loop in played if re.search("limits|min_|max_", loop)})


def named(alerts, name):
    return [alert for alert in alerts if alert.name == name]


@pytest.mark.parametrize(
    ("loop", "name", "severity", "words"),
    [
        ("renamed column", "RepeatedRejection", "page", COLUMN),
        ("stuck from the start", "RepeatedRejection", "page", COLUMN),
        ("more stuck", "RepeatedRejection", "page", "stuck runs rose"),
        ("half always stuck", "RepeatedRejection", "ticket", "stuck runs"),
        ("new reason", "RejectionSurge", "page", "currency is required"),
        ("common reason, first day", "RejectionSurge", "page", "currency is required"),
        ("gives up", "AcceptanceDrop", "page", "Outcome exhausted"),
        ("provider down", "AcceptanceDrop", "page", "Outcome error"),
        ("stops checking", "UnverifiedOutput", "page", "run-25"),
        ("returns rejects", "UnverifiedOutput", "page", "unchecked or rejected"),
        ("stops rejecting", "VerifierStoppedRejecting", "page", '"tests"'),
        ("advisory stops rejecting", "VerifierNeverRejects", "ticket", "checks that pass"),
        ("all errors", "LoopFailing", "page", "AuthenticationError"),
        ("under min_acceptance", "ObjectiveMissed", "page", "min_acceptance = 0.9"),
        ("over max_mean_attempts", "ObjectiveMissed", "page", "3.00, which breaks max_mean_attempts = 2"),
        ("over max_usd_per_accepted", "ObjectiveMissed", "page", "max_usd_per_accepted = 0.05"),
        ("never rejects", "VerifierNeverRejects", "ticket", '"judge"'),
        ("flips", "FlakyVerifier", "ticket", "changes its verdict"),
        ("crashes", "FlakyVerifier", "ticket", "crash"),
        ("stale", "StaleEvidence", "ticket", "run-5"),
        ("slow", "SlowConvergence", "ticket", "Attempts to pass"),
        ("more expensive", "CostDrift", "ticket", "Extra cost: about $"),
        ("silent for a while", "LoopSilent", "ticket", "no runs since 2026-03-04 00:00"),
    ],
)
def test_it_fires_once_and_says_why(alerts, loop, name, severity, words):
    (alert,) = named(alerts[loop], name)
    assert alert.severity == severity
    assert words in f"{alert.summary}\n{alert.explanation}"


@pytest.mark.parametrize(
    "loop",
    [
        "one stuck run",
        "a fifth always stuck",
        "rare new reason",
        "always gives up often",
        "cancelled",
        "never checked",
        "some errors",
        "under its limits",
        "a few runs over its limits",
        "seldom rejects",
        "few checks",
        "agrees",
        "crashed once",
        "fresh",
        "quick enough",
        "cheaper",
        "newly priced",
        "silent every night",
        "silent after one try",
    ],
)
def test_nothing_fires_on(alerts, loop):
    assert [alert.summary for alert in alerts[loop]] == []


def test_one_fault_that_trips_several_alerts_is_one_incident_and_all_of_them_resolve(alerts):
    tripped = alerts["renamed column"]
    assert {alert.name for alert in tripped} >= {"RepeatedRejection", "AttemptsDrift", "AcceptanceDrop"}
    assert [alert.name for alert in tripped if alert.leads] == ["RepeatedRejection"]
    assert {alert.incident for alert in tripped} == {tripped[0].id}
    assert all(alert.resolved_at > MONDAY + 51 * HOUR for alert in tripped if alert.severity == "page")


def test_one_priced_run_is_no_baseline_for_cost(alerts):
    assert named(alerts["one priced run"], "CostDrift") == []


def test_a_fault_that_saves_money_has_no_extra_cost(alerts):
    page = alerts["worse but cheaper"][0]
    assert page.details["extra_usd_a_day"] is None
    assert page.details["extra_attempts_a_day"] > 0


def test_the_alerts_of_one_fault_count_its_extra_cost_once(alerts):
    first, *others = alerts["one fault, priced"]
    assert first.details["extra_usd_a_day"] > 0
    assert {alert.details.get("extra_usd_a_day") for alert in others} == {None}


def test_a_new_cause_is_a_new_page_while_the_older_incident_still_fires(alerts):
    first, second = (alert for alert in alerts["second cause"] if alert.leads)
    assert (first.name, second.name) == ("AttemptsDrift", "RepeatedRejection")
    assert first.firing
    assert MONDAY + 68 * HOUR < second.fired_at < MONDAY + 68.5 * HOUR


def test_a_silent_loop_is_noticed_within_two_hours_and_resolves_when_it_runs_again(alerts):
    (alert,) = alerts["silent for a while"]
    assert alert.fired_at <= MONDAY + 50 * HOUR
    assert alert.resolved_at == MONDAY + 60 * HOUR
