"""A fault in one segment pages and is named; a change in the mix of work does not page."""

import json
from itertools import count

import numpy as np
import pytest

from tests.support.traffic import DAY, HOUR, MONDAY, Runs, arrivals, chance_for, play

pytestmark = pytest.mark.slow

COLUMN = "no such column: total"
WEEK = 168


def loops():
    dice, serial = np.random.default_rng(11), count()

    def of(tenant, played, **fields):
        tasks = np.char.add(f"{next(serial)}-", np.arange(len(played.time)).astype(str))
        return played.having(attributes=json.dumps({"tenant": tenant}), task=tasks, **fields)

    def runs(tenant, start, hours, mean=1.5, per_hour=4, **fields):
        return of(tenant, play(dice, arrivals(dice, start, hours, per_hour), mean), **fields)

    def stuck(tenant, start, hours, per_hour, cause=COLUMN, **fields):
        time = arrivals(dice, start, hours, per_hour)
        failed = Runs(time, np.full(len(time), 5), np.zeros(len(time), bool))
        return of(tenant, failed, stuck=True, cause=cause, **fields)

    def usual(start, hours, mean=1.5, **fields):
        return [runs(tenant, start, hours, mean, **fields) for tenant in ("acme", "globex", "initech")]

    def suite(nights, worse_from):
        """Forty tasks each night, of which ten always take every attempt. From a night on, the rest take one more."""
        night, task = np.divmod(np.arange(nights * 40), 40)
        attempts = np.where(task % 4 == 0, 5, dice.geometric(chance_for(1.15, 5), len(task)).clip(1, 4))
        attempts += (night >= worse_from) & (task % 4 == 1)
        attempts += (night >= worse_from) & (task % 4 == 2)
        return [Runs(MONDAY + night * DAY + task * 50.0, attempts, task % 4 > 0).having(task=task.astype(str))]

    week = usual(0, WEEK + 24)
    hard = [runs("acme", 0, WEEK + 48, 1.3, 10), runs("globex", 0, WEEK, 2.6, 2)]
    return {
        "small tenant stuck": [
            runs("acme", 0, WEEK + 24, per_hour=30),
            runs("tiny", 0, WEEK, per_hour=1),
            stuck("tiny", WEEK, 24, 1),
        ],
        "backfill": [*week, runs("acme", WEEK + 0.5, 1, 2.3, 400)],
        "slow backfill": [*week, runs("acme", WEEK + 2, 20, 2.3, 18)],
        "easy backfill": [*week, runs("acme", WEEK, 1, 1.001, 400)],
        "backfill by a new tenant": [*week, runs("hooli", WEEK, 1, 2.3, 400)],
        "repeated backfills": [*usual(0, 2 * WEEK), *(runs("acme", WEEK + 37 * n, 1, 2.3, 400) for n in range(5))],
        "backfill by a busy tenant": [*usual(0, 100, per_hour=40), runs("acme", 96.5, 1, 2.3, 400)],
        "a small, harder new tenant": [*usual(0, WEEK + 96), runs("hooli", WEEK, 96, 2.4, 1.5)],
        "values that never return": [
            runs(f"job-{day}-{n}", 24 * day, 24, 1.5 if day < 7 else 2.2) for day in range(8) for n in range(3)
        ],
        "a nightly tenant stays stuck": [
            *usual(0, WEEK + 96, per_hour=8),
            *(runs("hooli", 24 * day, 1, per_hour=15) for day in range(7)),
            *(stuck("hooli", 24 * day, 1, 15) for day in range(7, 11)),
        ],
        "a small tenant after a large one": [
            runs("acme", 0, WEEK + 48, per_hour=20),
            *(runs("globex", 0, WEEK), stuck("globex", WEEK, 48, 4)),
            *(runs("tiny", 0, WEEK + 12, per_hour=1), stuck("tiny", WEEK + 12, 36, 1, "token has expired")),
        ],
        "a hard tenant grows": [*hard, runs("globex", WEEK, 48, 2.6, 4)],
        "the easy tenant leaves": [runs("acme", 0, WEEK, 1.3, 10), runs("globex", 0, WEEK + 48, 2.6, 3)],
        "burst that is stuck": [*week, runs("acme", WEEK, 1, 2.3, 200), stuck("acme", WEEK, 1, 200)],
        "fault beside a burst": [*usual(0, WEEK), *usual(WEEK, 24, 2.6), runs("acme", WEEK, 12, 2.3, 100)],
        "fault after a burst": [*usual(0, WEEK + 6), runs("acme", WEEK, 1, 2.3, 400), *usual(WEEK + 6, 18, 2.4)],
        "every tenant surges": [*week, *(runs(t, WEEK, 1, 2.4, 100) for t in ("acme", "globex", "initech"))],
        "a new value takes over": [runs("old", 0, WEEK, per_hour=40), runs("new", WEEK, 12, 2.2, 40)],
        "new tenant stuck": [*week, stuck("hooli", WEEK, 24, 2)],
        "two tenants in turn": [
            runs("acme", 0, WEEK + 48, per_hour=20),
            *(runs("globex", 0, WEEK), stuck("globex", WEEK, 48, 4)),
            *(runs("initech", 0, WEEK + 24), stuck("initech", WEEK + 24, 24, 4)),
        ],
        "worse again": [
            runs("acme", 0, 72, 1.4, 30, model="a"),
            runs("acme", 72, 24, 2, 30, model="b"),
            runs("acme", 96, 12, 3.2, 30, model="b", version="2"),
        ],
        "bad model returns": [
            runs("acme", start, hours, mean, 30, model=model)
            for start, hours, mean, model in (
                (0, 72, 1.4, "a"),
                (72, 12, 2.3, "b"),
                (84, 24, 1.4, "a"),
                (108, 8, 2.3, "b"),
            )
        ],
        "suite gets worse": suite(16, worse_from=14),
        "steady suite": suite(20, worse_from=20),
        "slower": [runs("acme", 0, 72, per_hour=20, duration_s=4.0), runs("acme", 72, 8, per_hour=20, duration_s=12.0)],
        "one hung call": [runs("acme", 0, 80, per_hour=20, duration_s=4.0), runs("acme", 76, 1, 1, 1, duration_s=3e3)],
        "a little slower": [runs("acme", 0, 72, 1.5, 20, duration_s=4.0), runs("acme", 72, 8, 1.5, 20, duration_s=5.5)],
        "gate opens": [runs("acme", 0, 72, 1.5, 20, version="1"), runs("acme", 72, 8, 1.0, 20, version="2")],
    }


@pytest.fixture(scope="module")
def alerts(replayed):
    return replayed(loops())


def pages(alerts):
    return [alert for alert in alerts if alert.severity == "page" and alert.leads]


def hour(time):
    return (time - MONDAY) / HOUR


@pytest.mark.parametrize(
    "loop",
    [
        "backfill",
        "slow backfill",
        "easy backfill",
        "backfill by a new tenant",
        "repeated backfills",
        "backfill by a busy tenant",
        "a small, harder new tenant",
        "a hard tenant grows",
        "the easy tenant leaves",
        "steady suite",
        "one hung call",
        "a little slower",
    ],
)
def test_nothing_fires_when_only_the_work_has_changed(alerts, loop):
    assert [alert.summary for alert in alerts[loop]] == []


@pytest.mark.parametrize(
    ("loop", "began", "within", "named"),
    [
        ("small tenant stuck", WEEK, 12, "tenant tiny"),
        ("burst that is stuck", WEEK, 0.25, COLUMN),
        ("fault beside a burst", WEEK, 12, ""),
        ("fault after a burst", WEEK + 6, 12, ""),
        ("every tenant surges", WEEK, 0.5, ""),
        ("a new value takes over", WEEK, 4, ""),
        ("new tenant stuck", WEEK, 12, "tenant hooli"),
        ("values that never return", WEEK, 12, ""),
        ("a nightly tenant stays stuck", WEEK, 1, "tenant hooli"),
        ("suite gets worse", 14 * 24, 25, ""),
        ("gate opens", 72, 5, "version 2"),
    ],
)
def test_a_fault_pages_once_and_names_its_cause(alerts, loop, began, within, named):
    (page,) = pages(alerts[loop])
    assert began < hour(page.fired_at) <= began + within
    assert named in page.summary


def test_a_page_for_one_tenant_carries_its_segment_and_that_tenants_reason(alerts):
    (page,) = pages(alerts["small tenant stuck"])
    assert page.to_json()["segment"] == {"tenant": "tiny"}
    assert COLUMN in page.summary + page.explanation


def test_an_alert_on_one_tenants_runs_has_some_of_them_as_examples(alerts):
    assert {len(alert.details["examples"]) for alert in alerts["small tenant stuck"]} == {3}


def test_a_fault_in_every_tenant_is_laid_at_no_tenants_door(alerts):
    assert pages(alerts["fault after a burst"])[0].segment is None


@pytest.mark.parametrize(
    ("loop", "tenant"), [("two tenants in turn", "initech"), ("a small tenant after a large one", "tiny")]
)
def test_an_open_page_does_not_hide_another_tenants_fault(alerts, loop, tenant):
    first, second = pages(alerts[loop])
    assert (first.segment, second.segment) == ({"tenant": "globex"}, {"tenant": tenant})
    assert first.firing or first.resolved_at > second.fired_at


def test_a_further_rise_pages_again_and_names_only_what_changed_since(alerts):
    first, second = pages(alerts["worse again"])
    assert "(model b)" in first.summary
    assert first.firing or first.resolved_at > second.fired_at
    assert "rose further" in second.summary
    assert second.summary.endswith("(version 2)")


def test_a_bad_model_that_returns_is_named_again(alerts):
    first, second = pages(alerts["bad model returns"])
    assert 'model "b", which is new' in first.explanation
    assert 'model "b", which is back' in second.explanation


def test_tripled_latency_is_a_ticket(alerts):
    (ticket,) = alerts["slower"]
    assert (ticket.name, ticket.severity) == ("LatencyDrift", "ticket")
    assert "rose from 4.0 s to " in ticket.summary
    assert hour(ticket.fired_at) < 74
