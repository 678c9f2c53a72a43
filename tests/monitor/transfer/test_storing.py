"""How imported rows meet each other and what is already stored."""

import json
import random

import pyarrow as pa
import pytest

from tests.monitor.transfer.logs import NOW, SECOND, figures, lines, load, row, said, saved
from tests.support.needs import reference_data
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import SCHEMA, write_table
from vloop_otel.monitor.transfer.importing import read_json, spool

pytestmark = pytest.mark.slow

DAY = 86400


@pytest.fixture
def store(module_store):
    """Emptied for each test, which takes far less time than making one."""
    for table in module_store.rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase() AND total_rows > 0 "
        "AND engine LIKE '%MergeTree' AND name NOT LIKE '%migration%'"
    ):
        module_store.execute(f"TRUNCATE TABLE {table['name']}")
    return module_store


def starts(store, loop="sql"):
    """Each run's start, in seconds before NOW."""
    found = store.rows(
        "SELECT run_id, toUnixTimestamp64Nano(started_at) AS at FROM runs FINAL WHERE loop = {loop:String}", loop=loop
    )
    assert len({run["run_id"] for run in found}) == len(found)
    return {run["run_id"]: (NOW * SECOND - run["at"]) / SECOND for run in found}


def labels(store):
    return {label["run_id"]: label["correct"] for label in store.rows("SELECT run_id, correct FROM labels FINAL")}


def test_the_public_traces_give_their_known_figures_however_often_they_are_imported(store):
    expected = json.loads(reference_data("traces/expected.json").read_text())
    paths = [reference_data(f"traces/{name}") for name in expected]
    load(store, *paths)
    found = figures(store)
    for name, loop in (item for loops in expected.values() for item in loops.items()):
        ours = found[name]
        assert (ours.runs, ours.attempts) == (loop["runs"], loop["attempts"])
        assert ours.outcomes["accepted"] == loop["accepted_runs"]
        assert ours.first_pass_rate == pytest.approx(loop["first_pass_rate"], abs=1e-6)
    assert sum(found[name].stuck_runs for name in expected["self_repair.jsonl.gz"]) == pytest.approx(304, abs=10)

    again = load(store, paths[-1], now=NOW + DAY)
    assert (again.attempts, again.already_stored) == (0, 3618)
    assert figures(store) == found


@pytest.fixture
def server(remote_url, tmp_path):
    with open_store(tmp_path, remote_url) as opened:
        yield opened


def test_rows_in_any_order_and_in_many_parts_give_whole_runs(server, tmp_path, monkeypatch):
    monkeypatch.setattr(read_json, "BATCH_ROWS", 150)
    monkeypatch.setattr(spool, "PART_ROWS", 200)
    rows = [
        row(f"r{n // 2}", attempt, attempt == 3, loop=f"loop-{n % 2}", reason="same", ts=NOW - 1000 + n + attempt)
        for n in range(200)
        for attempt in (1, 2, 3)
    ]
    random.Random(1).shuffle(rows)
    path = saved(tmp_path, lines(*rows, *rows[:5]))
    ledger = load(server, path)
    assert (ledger.attempts, ledger.runs) == (600, 200)
    assert "exact repeats of other rows: 5 rows" in said(ledger)
    assert [(loop.runs, loop.attempts, loop.stuck_runs) for loop in figures(server).values()] == [(100, 300, 100)] * 2
    assert starts(server, "loop-1") == {f"r{n // 2}": 999 - n for n in range(1, 200, 2)}
    assert load(server, path).already_stored == 600


def test_a_run_split_over_imports_is_joined(store, tmp_path):
    first = load(store, saved(tmp_path, lines(row("timed", 2, ts=NOW - 50), row("untimed", 1, False))))
    assert "though an earlier one has no row: 1 run" in said(first)
    load(store, saved(tmp_path, lines(row("timed", 1, False, ts=NOW - 90), row("untimed", 2))), now=NOW + 600)
    loop = figures(store)["sql"]
    assert (loop.runs, loop.attempts, loop.acceptance_rate) == (2, 4, 1)


def test_runs_without_times_are_laid_out_in_order_and_later_imports_follow_them(store, tmp_path):
    one = saved(tmp_path, lines(row("z", 1, False), row("b"), row("z", 2), row("other", loop="x")), "one")
    ledger = load(store, one, saved(tmp_path, lines(row("a")), "two"))
    assert starts(store) == {"z": 120, "b": 60, "a": 0}
    assert starts(store, "x") == {"other": 0}
    assert "laid out in file order, a minute apart, ending now: 4 runs" in said(ledger)

    ledger = load(store, saved(tmp_path, lines(row("b"), row("y"), row("c"))), now=NOW + 10)
    assert starts(store) == {"z": 120, "b": 60, "a": 0, "y": -5, "c": -10}
    assert "less than a minute apart so as to follow" in said(ledger)


def test_a_conflict_stops_the_import_and_names_both_rows(store, tmp_path):
    one = saved(tmp_path, lines(row("0", loop="old"), row("1", loop="old")), "one.jsonl")
    two = saved(tmp_path, lines(row("1", 1, False, loop="old")), "two.jsonl")
    with pytest.raises(InputError, match=r"two.jsonl, line 1, field accepted: .* false here and true at .*, line 2"):
        load(store, one, two)
    assert figures(store) == {}

    load(store, one)
    with pytest.raises(InputError, match=r"run '1' in loop 'old' .* and true in the store.*--id-prefix '\{file\}/'"):
        load(store, two)
    assert load(store, two, skip_bad=True).skipped == 1
    assert figures(store)["old"].acceptance_rate == 1

    load(store, one, two, loop="sql", id_prefix="{file}/")
    assert sorted(starts(store)) == ["one/0", "one/1", "two/1"]


def test_one_loop_name_never_merges_the_runs_of_two_loops(store, tmp_path):
    path = saved(tmp_path, lines(row("1", loop="old"), row("1", 2, loop="new"), row("2", loop="New")))
    with pytest.raises(InputError, match=r"line 2, field loop: .*--id-prefix '\{loop\}/'"):
        load(store, path, loop="sql")
    assert load(store, path, loop="sql", id_prefix="{loop}/").runs == 3
    assert "'new', 'New' differ only in case" in said(load(store, path))


def test_runs_from_before_retention_are_reported_and_times_are_laid_out_after_it(store, tmp_path):
    expire(store, NOW, events_days=0, rollups_days=None)
    untimed = [row(str(n)) for n in range(1500)]
    ledger = load(store, saved(tmp_path, lines(row("old", ts=NOW - 2 * DAY), row("late", ts=NOW + DAY), *untimed)))
    assert (ledger.expired, figures(store)["sql"].runs) == (1, 1501)
    assert "retention has removed all that started before 2026-05-28 00:00 UTC: 1 attempt" in said(ledger)
    assert "in the future" in said(ledger)


def test_a_cost_stays_unknown_until_it_is_asked_for(store, tmp_path):
    usage = {"input_tokens": 1_000_000, "output_tokens": 0}
    path = saved(tmp_path, lines(row("a", model="gpt-4o", **usage), row("b", model="our-own", **usage)))
    assert "--price" in said(load(store, path))
    assert figures(store)["sql"].generate_usd is None

    assert "no list price: 1 attempt" in said(load(store, path, price=True))
    assert load(store, path).attempts == 0
    loop = figures(store)["sql"]
    assert (loop.attempts, loop.generate_usd, loop.unpriced_steps) == (2, pytest.approx(2.5), 1)


def test_labels_come_with_attempts_or_alone_and_the_latest_counts(store, tmp_path):
    rows = [row("a", 1, False, correct=False), row("a", 2, correct=True), row("b", correct=True), row("c")]
    attempts = saved(tmp_path, lines(*(one | {"ts": NOW - 100} for one in rows)), "attempts")
    assert load(store, attempts).labels == 2
    assert labels(store) == {"a": True, "b": True}

    review = saved(tmp_path, "Loop,Run ID,Correct\nsql,b,no\n,c,yes\nsql,gone,yes\nsql,a,\n", "review")
    ledger = load(store, review)
    assert "Replaced the opposite label in the store: 1 label" in said(ledger)
    assert "not in the store yet: 1 label" in said(ledger)
    assert load(store, review, now=NOW + 5).labels == load(store, attempts).labels == 0
    assert labels(store) == {"a": True, "b": False, "c": True, "gone": True}
    assert figures(store)["sql"].attempts == 4

    with pytest.raises(InputError, match="line 3, field correct: run 'a' has the opposite label"):
        load(store, saved(tmp_path, "run_id,correct\na,yes\na,no\n"))


def test_names_stay_text_in_the_store(store, tmp_path):
    name = "x'); DROP TABLE events; -- {loops:String} \\ $likely %s"
    path = saved(tmp_path, lines(row(name, loop=name, correct=True)))
    load(store, path)
    assert load(store, path).already_stored == 1
    assert list(starts(store, name)) == [name]


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        *((name, "a", "b") for name in (*DIMENSION_NAMES, "task", "stage", "trace_id", "candidate_sha", "reason")),
        *((name, 3, 4) for name in ("max_attempts", "cost_usd", "input_tokens", "output_tokens", "duration_s")),
        ("ts", NOW - 9, NOW - 8),
    ],
)
def test_a_repeat_must_be_equal_in_every_field(store, tmp_path, field, one, other):
    first, second = (lines(row(accepted=False, **{field: value})) for value in (one, other))
    with pytest.raises(InputError, match=f"line 2, field {field}: .* here and .* at .*line 1"):
        load(store, saved(tmp_path, first + second))
    load(store, saved(tmp_path, first))
    with pytest.raises(InputError, match=f"line 1, field {field}: .* in the store"):
        load(store, saved(tmp_path, second))


@pytest.mark.parametrize(
    ("field", "one", "other"),
    [
        ("cost_usd", None, 2),
        ("ts", None, NOW),
        ("vloop_outcome", "error", "escalated"),
        ("vloop_started_at", NOW - 9, NOW - 8),
        ("vloop_fingerprint", "a", "b"),
        ("vloop_returned_rejected", True, False),
    ],
)
def test_a_row_that_adds_to_an_earlier_one_is_not_dropped_as_its_repeat(store, tmp_path, field, one, other):
    with pytest.raises(InputError, match=f"line 2, field {field}: "):
        load(store, saved(tmp_path, lines(*(row(accepted=False, **{field: value}) for value in (one, other)))))


def test_ids_that_are_equal_as_numbers_are_different_runs_in_every_import(store, tmp_path):
    for run_id in ("1", "1.0", "1.00", "01"):
        assert load(store, saved(tmp_path, lines(row(run_id, correct=True)))).runs == 1
    assert sorted(starts(store)) == sorted(labels(store)) == ["01", "1", "1.0", "1.00"]


def test_what_the_first_release_stored_of_a_file_is_not_stored_again(store, tmp_path):
    """That release dropped the zeros that end a number, and read 202603040930 as milliseconds."""
    time = 202603040930 * 10**6
    stored = {"v": 1, "kind": "attempt", "id": "row-1", "loop": "sql", "attempt": 1, "ts": time, "started_at": time}
    stored |= {"verdict": "accepted", "stage": "verify", "version": "2.1"}
    label = {"v": 1, "kind": "label", "id": "row-label", "loop": "sql", "run_id": "x/7", "correct": True, "ts": time}
    write_table(store, pa.Table.from_pylist([stored | {"run_id": f"x/{id}"} for id in ("7", "1.1")], SCHEMA))
    write_table(store, pa.Table.from_pylist([label], SCHEMA))
    rest = '"loop": "sql", "attempt": 1, "accepted": true, "ts": 202603040930, "version": 2.10'
    log = f'{{"run_id": "7.0", "correct": true, {rest}}}\n{{"run_id": 1.10, {rest}}}\n'
    for content in (log, log.replace("2.10", '2.10, "cost_usd": 1'), log):
        ledger = load(store, saved(tmp_path, content), id_prefix="x/")
        assert (ledger.attempts, ledger.labels, ledger.already_stored) == (0, 0, 2)
    assert load(store, saved(tmp_path, f'{{"run_id": "1.10", {rest}}}'), id_prefix="x/").runs == 1
    assert sorted(starts(store)) == ["x/1.1", "x/1.10", "x/7"]


def test_labels_whose_loops_look_alike_are_pointed_out(empty_store, tmp_path):
    labels = saved(tmp_path, "run_id,loop,correct\na,sql,yes\nb,SQL,no\n")
    assert "The loops 'sql', 'SQL' differ only in case" in said(load(empty_store, labels))
