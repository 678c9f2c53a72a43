"""The list of runs: its filters, its orders, and paging while the store changes."""

import pytest

from tests.monitor.store.histories import START, Run, retried
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.runs import RunFilter, list_runs
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import as_table

NOW = START + 1000


@pytest.fixture
def store(empty_store):
    return empty_store


def add(store, *runs):
    store.insert("events", as_table([event for run in runs for event in run]))
    refresh(store, NOW)


def ids(store, selection=None, **wanted):
    return [run["run_id"] for run in list_runs(store, selection or Selection(), RunFilter(**wanted)).runs]


def test_filters_orders_and_the_spend_of_an_open_run(store):
    add(
        store,
        retried("first", attributes='{"tenant":"a\\u002fb"}'),
        retried("stuck", "x", "x", "y", at=START + 100, environment="staging"),
        Run("unpriced", at=START + 200).generate().reject("y", stage="lint", usd=9.0).end("exhausted"),
        Run("open", at=START + 300).generate(usd=0.5).reject("z").generate(usd=0.25).events,
    )
    assert ids(store) == ["open", "unpriced", "stuck", "first"]
    assert ids(store, outcome="running") == ["open"]
    assert ids(store, outcome="ended", stuck=False) == ["unpriced", "first"]
    assert ids(store, outcome="accepted", max_attempts=1) == ["first"]
    assert ids(store, fingerprint="y") == ["unpriced", "stuck"]
    assert ids(store, stage="lint") == ["unpriced"]
    assert ids(store, stuck=True) == ids(store, stuck_on="x") == ids(store, min_attempts=3) == ["stuck"]
    assert ids(store, stuck_on="y") == []
    assert ids(store, Selection(matching={"environment": "staging"})) == ["stuck"]
    assert ids(store, Selection(matching={"tenant": "a/b"})) == ["first"]
    assert ids(store, Selection(None, START + 60, START + 240)) == ["unpriced", "stuck"]

    by_cost = list_runs(store, Selection(), sort="cost").runs
    assert [run["run_id"] for run in by_cost] == ["open", "stuck", "first", "unpriced"]
    assert [run["usd"] for run in by_cost] == pytest.approx([0.75, 0.0488, 0.0122, None])
    assert [by_cost[0][key] for key in ("attempts", "ended_at", "template")] == [2, None, "z"]
    assert by_cost[1]["verdicts"] == ["rejected"] * 3 + ["accepted"]


@pytest.mark.parametrize("sort", ["newest", "cost", "attempts"])
def test_paging_gives_each_run_once_though_times_tie_and_runs_change(store, sort):
    store.execute("SYSTEM STOP MERGES runs")  # so that each run's replaced row stays
    runs = {
        (loop, f"é/'{n}"): retried(f"é/'{n}", *"x" * (n % 3), loop=loop, at=START + n % 2)
        for loop in "ab"
        for n in range(40)
    }
    add(store, *(events[:2] for events in runs.values()))
    add(store, *runs.values())
    assert ids(store, outcome="running") == []

    pages = [list_runs(store, Selection(), sort=sort, limit=16)]
    add(store, retried("later", *"wxyz", at=START + 500))
    while pages[-1].next:
        pages.append(list_runs(store, Selection(), sort=sort, limit=16, cursor=pages[-1].next))
    seen = [run for page in pages for run in page.runs]
    assert sorted((run["loop"], run["run_id"]) for run in seen) == sorted(runs)
    ranks = [run[{"newest": "started_at", "cost": "usd"}.get(sort, sort)] for run in seen]
    assert (ranks, len(pages)) == (sorted(ranks, reverse=True), 5)
    with pytest.raises(InputError, match=f"sorted by {sort}"):
        list_runs(store, Selection(), sort="cost" if sort == "newest" else "newest", cursor=pages[0].next)
    store.execute("SYSTEM START MERGES runs")


def test_a_run_that_no_longer_fits_is_not_listed_by_its_replaced_row(store):
    store.execute("SYSTEM STOP MERGES runs")
    runs = [retried(f"r{n}", "x", at=START + 10 + n) for n in range(60)]
    add(store, retried("once"), *(events[:2] for events in runs))
    add(store, *runs)
    page = list_runs(store, Selection(), RunFilter(max_attempts=1), limit=1)
    store.execute("SYSTEM START MERGES runs")
    assert ([run["run_id"] for run in page.runs], page.next) == (["once"], None)
