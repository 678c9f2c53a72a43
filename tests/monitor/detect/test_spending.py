"""RunawayRun and the daily budget. Each test plays its loops side by side, since a derivation is slow."""

import gzip
import json
import random
from collections import defaultdict

import pytest

from tests.support.flight import run_events
from tests.support.needs import reference_data
from tests.support.traffic import DAY, HOUR, MONDAY
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.detect.accept import accept_loop
from vloop_otel.monitor.detect.evaluate import backtest, evaluate
from vloop_otel.monitor.detect.judge import spending
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

NOW = MONDAY + 10 * DAY + 1800


def add(store, now, *runs):
    write_events(store, [event for events in runs for event in events])
    refresh(store, now)


def history(loop, count, attempts=2, usd=0.04, **more):
    names = (f"old-{more.get('environment')}-{n}" for n in range(count))
    return [
        run_events(loop, name, NOW - 5 * HOUR + n * 60, attempts, usd, outcome="accepted", **more)
        for n, name in enumerate(names)
    ]


def going(loop, attempts, usd, name="wild", age=600, **more):
    return run_events(loop, name, NOW - age, attempts, usd, lasts=age - 10, **more)


def firing(store, now, **loops):
    evaluate(store, Settings.model_validate({"loops": loops}).alerts_for, now)
    alerts = [alert for alert in state.firing(store) if spending.owns(alert)]
    assert len({alert.place for alert in alerts}) == len(alerts)
    return {alert.place: alert for alert in alerts}


def test_an_open_run_pages_beyond_its_limits_or_far_beyond_its_loops_needs(empty_store):
    add(
        empty_store,
        NOW,
        *history("cents", 12),
        going("cents", 300, 600, tenant="acme"),
        *history("young", 2),
        going("young", 300, 600),
        going("new", 300, 600),
        going("new and modest", 60, 40),
        [event | {"max_attempts": 500} for event in going("new and capped", 150, None)],
        *history("unpriced", 12, usd=None),
        going("unpriced", 30, None),
        *history("expensive", 12, usd=30),
        going("expensive", 3, 120),
        *history("slow", 12),
        going("slow", 3, 2, age=9 * HOUR),
        run_events("ended", "wild", NOW - 600, 300, 600, outcome="exhausted"),
        *history("split", 12, environment="production"),
        *history("split", 12, usd=30, environment="staging"),
        *(going("split", 3, 50, name, environment=name) for name in ("production", "staging")),
        *(going(loop, 6, 3) for loop in ("usd", "attempts", "age", "at the limits")),
        *(going(loop, 300, 600) for loop in ("allowed", "disabled")),
    )
    found = firing(
        empty_store,
        NOW,
        usd={"max_run_usd": 2},
        attempts={"max_run_attempts": 5},
        age={"max_run_age": "5m"},
        allowed={"max_run_usd": 1000},
        disabled={"disabled": ["RunawayRun"]},
        **{"at the limits": {"max_run_usd": 3, "max_run_attempts": 6, "max_run_age": "10m"}},
    )
    assert set(found) == {"cents", "young", "new", "unpriced", "split [production]", "usd", "attempts", "age"}
    page = found["cents"]
    assert (page.name, page.severity, page.leads) == ("RunawayRun", "page", True)
    assert page.summary == "cents: run wild is still going after 10.0 min, at 300 attempts and $600.00"
    for words in ("(tenant=acme)", 'rejected 300 times with "no such column: total"', "above 25 attempts or $10.00"):
        assert words in page.explanation
    assert "an unknown cost" in found["unpriced"].summary
    assert "Your limits: max_run_age = 5.0 min." in found["age"].explanation


def test_runaway_runs_are_one_incident_until_the_last_ends_and_a_later_one_pages_again(empty_store):
    store = empty_store
    add(store, NOW, *history("a", 12), going("a", 40, 80, "one"), going("a", 30, 60, "two"), going("a", 2, 1, "calm"))
    first = firing(store, NOW)["a"]
    assert "run one" in first.summary
    assert "2 such runs are open, and their known spend is $140.00" in first.explanation
    assert accept_loop(store, "a", NOW + 1) == []

    add(store, NOW + 5, going("a", 40, 80, "one", outcome="accepted"))
    still = firing(store, NOW + 5)["a"]
    assert (still.id, still.summary, still.details["runs"]) == (first.id, first.summary, 1)
    assert still.explanation.startswith("Run two ")

    add(store, NOW + 10, going("a", 30, 60, "two", outcome="exhausted"))
    assert firing(store, NOW + 10) == {}

    add(store, NOW + 15, going("a", 30, 60, "three", age=20))
    assert firing(store, NOW + 15)["a"].id != first.id
    assert firing(store, NOW + 20, a={"disabled": ["RunawayRun"]}) == {}


def test_with_nothing_large_open_it_takes_one_query(empty_store, monkeypatch):
    add(empty_store, NOW, *(going(f"loop-{n}", 3, 1) for n in range(20)))
    queries, rows = [], empty_store.rows
    monkeypatch.setattr(empty_store, "rows", lambda sql, **params: queries.append(sql) or rows(sql, **params))
    assert (spending.judge(empty_store, [], defaults, [], NOW), len(queries)) == ([], 1)


@pytest.mark.parametrize("price", [1, 10])  # at ten times the price, aider's runs are above the least limit
@pytest.mark.parametrize("name", ["aider_swebench", "intercode_sql", "self_repair"])
def test_the_default_is_quiet_on_real_runs_in_any_order(name, price):
    loops = defaultdict(lambda: defaultdict(lambda: {"tries": 0, "usd": 0, "start": 0}))
    with gzip.open(reference_data(f"traces/{name}.jsonl.gz")) as lines:
        for row in map(json.loads, lines):
            run = loops[row["loop"]][row["run_id"]]
            run.update(tries=row["attempt"], usd=run["usd"] + price * row.get("cost_usd", 0))
    for runs in ([*by_id.values()] for by_id in loops.values()):
        shuffled = (random.Random(seed).sample(runs, len(runs)) for seed in range(10))
        for order in (runs, runs[::-1], sorted(runs, key=lambda run: (run["usd"], run["tries"])), *shuffled):
            most = {"tries": 0, "usd": 0}
            for number, run in enumerate(order):
                assert not spending.far_beyond([most | {"number": number}]).passed_by(run, 0)
                most = {key: max(value, run[key]) for key, value in most.items()}


def test_a_daily_budget_counts_open_runs_in_each_environment_and_does_not_flap(empty_store):
    def spent(loop, hours_ago, usd, **more):
        return run_events(loop, f"{hours_ago}-{more}", NOW - hours_ago * HOUR, 1, usd, outcome="accepted", **more)

    store, budget = empty_store, {"max_usd_per_day": 10}
    loops = dict.fromkeys(("split", "first day", "long run", "nightly"), budget)
    add(
        store,
        NOW,
        spent("split", 22, 3, environment="production"),
        spent("split", 1, 5, environment="production"),
        going("split", 2, 4, environment="production"),
        spent("split", 1, 9, environment="staging"),
        going("first day", 2, 11),
        going("long run", 3, 9.9 * 2, age=3 * DAY),
        *(spent("nightly", hours, 11) for hours in (120, 48, 24, 0.1)),
    )
    loops["long run"] = budget | {"disabled": ["RunawayRun"]}
    found = firing(store, NOW, **loops)
    assert set(found) == {"split [production]", "first day", "nightly"}
    page = found["split [production]"]
    assert (page.name, page.subject) == ("ObjectiveMissed", "max_usd_per_day")
    assert page.summary == "split [production]: spend in a day: $12.00, which breaks max_usd_per_day = 10"
    assert accept_loop(store, "split", NOW + 1) == []

    past = backtest(store, Settings.model_validate({"loops": loops}).alerts_for, loop="nightly")
    assert [alert.firing for alert in past if spending.owns(alert)] == [False, True]

    loops["first day"] = budget | {"disabled": ["ObjectiveMissed"]}
    later = firing(store, NOW + 12 * HOUR, **loops)  # $9 of the $12 are within the day
    assert (set(later), later["split [production]"]) == ({"split [production]", "nightly"}, page)
    assert firing(store, NOW + 27 * HOUR, **loops) == {}


def test_a_runaway_run_that_breaks_the_budget_pages_once(empty_store):
    def incidents(now):
        evaluate(empty_store, Settings.model_validate({"loops": limits}).alerts_for, now)
        found = defaultdict(list)
        for incident in read_incidents(empty_store):
            found[incident.leader.loop].append([alert.name for alert in incident.alerts])
        return found

    both = {"max_usd_per_day": 50, "max_run_usd": 5}
    limits = {"at once": both, "apart": both, "run first": both, "budget first": {"max_usd_per_day": 50}}
    add(empty_store, NOW, *history("apart", 12, usd=5), going("apart", 3, 6), going("run first", 3, 6))
    add(empty_store, NOW, going("at once", 3, 60), going("budget first", 3, 60))
    incidents(NOW)
    add(empty_store, NOW + 120, going("run first", 3, 60, "more"), going("budget first", 3, 200, "more"))
    assert incidents(NOW + 120) == {
        "at once": [["RunawayRun", "ObjectiveMissed"]],
        "run first": [["RunawayRun", "ObjectiveMissed"]],
        "budget first": [["ObjectiveMissed", "RunawayRun"]],
        "apart": [["ObjectiveMissed"], ["RunawayRun"]],
    }
