"""Whichever rollups a period is read from, its figures are those of the runs."""

import random

import pytest

from tests.monitor.store.histories import START, Run, retried
from vloop_otel.monitor.analysis import report
from vloop_otel.monitor.store import Store, days, figures
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.rollups import ROLLUPS
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

DAY = 86400
MIDNIGHT = START // DAY * DAY
FIGURES = {
    "runs": {"attempts": figures.ATTEMPTS, "first": figures.FIRST_AT, "last": figures.LAST_AT},
    "stages": {"checks": "sum(checks)"},
    "reasons": {"rejections": "sum(rejections)"},
}


@pytest.fixture(autouse=True)
def _however_small(monkeypatch):
    monkeypatch.setattr(days, "WORTHWHILE_ROWS", 0)


def add(store, runs, now):
    """`runs` are each a start, a number of rejections and a tenant."""
    for at, rejections, tenant in runs:
        write_events(store, retried(str(at), *"x" * rejections, at=at, attributes=f'{{"tenant":"{tenant}"}}'))
    refresh(store, now)


def read(store, selection):
    rows = (row for of, wanted in FIGURES.items() for row in totals(store, selection, wanted, of=of))
    return {name: value for row in rows for name, value in row.items() if name != "loop"}


def test_any_period_and_tenant_gives_the_figures_of_its_runs(empty_store):
    draw = random.Random(1)
    runs = [(at, draw.randint(1, 3), draw.choice("ab")) for at in range(MIDNIGHT - 30, MIDNIGHT + 5 * DAY, 7177)]
    add(empty_store, runs[::2], MIDNIGHT + 2 * DAY)
    add(empty_store, runs[1::2], MIDNIGHT + 4 * DAY + 600)  # late for the days that were summed
    assert empty_store.value("SELECT uniqExact(slot) FROM runs_1d FINAL") == 5

    edges = [MIDNIGHT + DAY, MIDNIGHT + DAY + 7260, MIDNIGHT + 3 * DAY + 3600, MIDNIGHT + 4 * DAY + 50_040]
    for since, until in [(None, None), (None, edges[0]), (edges[0], edges[2]), (edges[1], edges[3]), (edges[2], None)]:
        for tenant in (None, "a"):
            ends = {(at + 2 * n + 4) // 60 * 60: n for at, n, own in runs if tenant in (None, own)}
            ends = {end: n for end, n in ends.items() if (since or 0) <= end < (until or 2**32)}
            attempts = sum(ends.values()) + len(ends)
            expected = {"attempts": attempts, "checks": attempts, "rejections": sum(ends.values())}
            selection = Selection(None, since, until, {"tenant": tenant} if tenant else {})
            assert read(empty_store, selection) == expected | {"first": min(ends), "last": max(ends)}


def test_a_run_that_turns_out_to_have_ended_on_another_day_moves_there(empty_store):
    run = Run(at=MIDNIGHT - 100).generate().reject("x")
    write_events(empty_store, run.events)
    refresh(empty_store, MIDNIGHT + 3 * DAY)
    write_events(empty_store, run.generate(after=DAY).accept().end("accepted"))
    refresh(empty_store, MIDNIGHT + 3 * DAY)
    rows = totals(empty_store, Selection(), figures.BY_OUTCOME, by=["time"], steps=DAY)
    assert [(row["time"], row["accepted"], row["abandoned"]) for row in rows] == [(MIDNIGHT, 1, 0)]


@pytest.mark.parametrize("late", [False, True])
def test_summing_that_was_killed_half_way_is_finished_by_the_next_refresh(empty_store, monkeypatch, late):
    add(empty_store, [(MIDNIGHT + 100, 1, "a")], MIDNIGHT + (DAY if late else 200))
    execute = Store.execute

    def killed(store, sql, **params):
        if "INSERT INTO stages_1d " in sql:
            raise KeyboardInterrupt
        execute(store, sql, **params)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Store, "execute", killed)
        add(empty_store, [(MIDNIGHT + 300, 2, "a")], MIDNIGHT + 2 * DAY)
    refresh(empty_store, MIDNIGHT + 2 * DAY)
    assert read(empty_store, Selection()).items() >= {"attempts": 5, "checks": 5, "rejections": 3}.items()


def test_the_trend_of_very_many_runs_is_in_whole_days(empty_store, monkeypatch):
    add(empty_store, [(MIDNIGHT + day * DAY + 5000, day % 2, "a") for day in range(10)], MIDNIGHT + 9 * DAY)
    monkeypatch.setattr(report, "_MANY_RUNS", 5)
    assert report.build_report(empty_store).loops[0].trend == [1, 2] * 5


def test_every_key_of_a_rollup_is_in_its_sort_key_so_that_no_row_replaces_another(empty_store):
    tables = empty_store.rows("SELECT name, sorting_key FROM system.tables WHERE database = currentDatabase()")
    sorted_by = {row["name"]: set(row["sorting_key"].split(", ")) for row in tables if row["name"] in ROLLUPS}
    assert sorted_by == {name: set(rollup.keys) for name, rollup in ROLLUPS.items()}
