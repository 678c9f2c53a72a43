"""Runs with `agent=True`. test_agent_model.py has the counting rules over random scripts."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry

import vloop_otel as vloop
from tests.support import agent_story
from tests.support.agent_story import AT_FIRST, FIGURES, edit, fix, run_tests, think
from tests.support.commands import vloop as command
from tests.support.commands import vloop_json
from tests.support.loops import check, events, obey, only
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events


def counts(seen):
    run = only(seen.runs)
    return run.outcome, run.attempts


def stored(store):
    refresh(store)
    return store.rows(
        """SELECT outcome, attempts, candidates, length(checks.verdict) AS checks, stuck, input_tokens, output_tokens,
            countEqual(checks.verdict, 'rejected') AS rejections, round(generate_usd, 6) AS usd, model, unpriced_steps
        FROM runs FINAL ORDER BY started_at"""
    )


def test_each_ending_of_the_story_has_its_figures(store, tmp_path):
    folder = tmp_path / "journal"
    for ending in FIGURES:
        subprocess.run([sys.executable, agent_story.__file__, ending], env=os.environ | {"VLOOP_DIR": str(folder)})
    take_journal(store, folder)
    assert stored(store) == [each | {"model": "gpt-4o", "unpriced_steps": 0} for each in FIGURES.values()]


def test_the_first_check_is_shown_with_its_cost_and_time_but_is_no_rejection(tmp_path, clock):
    @vloop.verify(stage="tests", usd=0.5)
    def slow_tests(result):
        clock.now += 7
        return run_tests.__wrapped__(result)

    with vloop.run("fix", agent=True) as run:
        slow_tests(AT_FIRST)
        think()
        edit("cart.py", "fixed")
        slow_tests("pass")
    vloop.shutdown()

    before, attempt = vloop_json(tmp_path, "show", run.id)["attempts"]
    assert [(step["stage"], step["verdict"], step["reason"]) for step in before["steps"]] == [
        ("tests", "rejected", AT_FIRST)
    ]
    assert [step["kind"] for step in attempt["steps"]] == ["usage", "generate", "check"]
    query = "SELECT verify_usd, verify_s, discarded_usd, (SELECT count() FROM reasons_1h) AS reasons FROM runs"
    assert json.loads(command(tmp_path, "sql", query, "--json").stdout) == [
        {"verify_usd": 1.0, "verify_s": 14.0, "discarded_usd": 0, "reasons": 0}
    ]


def test_metrics_count_all_spend_and_only_the_checks_of_attempts():
    vloop.configure(registry=(registry := CollectorRegistry()))
    fix("accepted")
    samples = [sample for family in registry.collect() for sample in family.samples if sample.name.endswith("_total")]
    assert [(each.labels["verdict"], each.value) for each in samples if "verdict" in each.labels] == [("accepted", 1)]
    assert [each.value for each in samples if each.name == "vloop_cost_usd_total"] == [pytest.approx(0.04)]


@pytest.mark.parametrize(
    ("results", "outcome"),
    [(["pass"], "accepted"), ([AT_FIRST], "exhausted"), ([AT_FIRST, "pass"], "accepted"), ([], "unverified")],
)
def test_without_a_change_the_checks_decide_and_there_is_no_attempt(results, outcome, seen):
    with vloop.run("fix", agent=True):
        for result in results:
            run_tests(result)
        think()
    assert counts(seen) == (outcome, 0)


def test_a_change_that_ends_while_the_tests_run_is_not_verified_by_them(seen):
    @vloop.verify
    def slow_tests():
        yield
        return True

    with vloop.run("fix", agent=True):
        edit("a.py", "one")
        next(running := slow_tests())
        edit("a.py", "two")
        list(running)
    assert counts(seen) == ("unverified", 2)


def test_a_tool_that_edits_and_then_tests_is_verified_and_paid_for_once(seen):
    @vloop.generate(usd=1)
    def edit_and_test(result):
        return run_tests(result)

    with vloop.run("fix", agent=True):
        edit_and_test("2 failed")
        edit_and_test("pass")
    assert (*counts(seen), only(seen.runs).usd) == ("accepted", 2, 2)


def test_a_tool_that_tests_and_then_edits_is_unverified(seen):
    with vloop.run("fix", agent=True):
        vloop.generate(lambda: run_tests("pass") and edit("a.py", "two"))()
    assert counts(seen) == ("unverified", 2)


def test_a_judges_own_generate_call_is_no_change(seen):
    with vloop.run("fix", agent=True):
        edit("a.py", "one")
        vloop.verify(lambda: edit("notes.txt", "fine") == "ok")()
    assert counts(seen) == ("accepted", 1)


def test_an_edit_that_its_tool_refuses_is_a_rejected_attempt(seen):
    with vloop.run("fix", agent=True):
        with suppress(SyntaxError):
            vloop.generate(obey, rejects=SyntaxError)(SyntaxError("unexpected indent"))
        edit("a.py", "two")
        run_tests("pass")
    assert counts(seen) == ("accepted", 2)
    assert [each["stage"] for each in events(seen, "check")] == ["generate", "tests"]


@pytest.mark.parametrize(
    ("arguments", "stuck"),
    [((Path("a.py"), "text"), True), ((object(), "text"), True), (("a.py", object()), False), ((), False)],
)
def test_the_same_changes_are_stuck_only_if_their_arguments_can_be_seen(arguments, stuck, seen):
    with vloop.run("fix", agent=True) as run:
        for reason in ("too long", "not polite"):
            vloop.generate(lambda *_: "ok")(*arguments)
            run_tests(reason)
    assert run.stuck == only(seen.runs).stuck == stuck


def test_evidence_from_before_the_last_change_is_stale(seen, clock):
    with vloop.run("fix", agent=True):
        edit("a.py", "one")
        between, clock.now = clock.now + 1, clock.now + 2
        edit("b.py", "two")
        check(vloop.Verdict(True, evidence_at=between))
    assert only(events(seen, "check"))["stale"]


def test_hooks_count_alike_and_an_attempt_block_hides_no_change(seen):
    with vloop.run("fix", agent=True) as run, run.attempt():
        run.checked(False)
        run.generated("one")
        run.generated("two")
        run.checked(True)
        run.generated("three")
    assert counts(seen) == ("unverified", 2)


def test_changes_without_any_reported_cost_are_unpriced(seen, store):
    with vloop.run("fix", agent=True):
        vloop.spend(time.time, model="our-own")()
        edit("a.py", "one")
        check(True, usd=1)
    write_events(store, seen.events)
    assert only(stored(store)).items() >= {"usd": None, "unpriced_steps": 2, "model": "our-own"}.items()


def test_a_cost_that_is_reported_at_the_end_covers_the_changes(seen, store):
    with vloop.run("fix", agent=True) as run:
        edit("a.py", "one")
        run.spent(vloop.Usage(usd=1))
    write_events(store, seen.events)
    assert only(stored(store)).items() >= {"usd": 1, "unpriced_steps": 0}.items()


def test_a_hook_that_gives_the_whole_work_shows_a_flip_after_a_revert(seen, store):
    with vloop.run("fix", agent=True) as run:
        for work, verdict in (("one", True), ("two", False), ("one", False), ("one", False)):
            run.generated()
            run.checked(verdict, candidate=work)
    write_events(store, seen.events)
    refresh(store)
    assert store.rows("SELECT checks.flip AS flips, by_attempt.repeated AS repeats FROM runs FINAL") == [
        {"flips": [False, False, True, False], "repeats": [False, False, False, True]}
    ]
    assert run.stuck


@pytest.mark.system
def test_tools_that_run_in_a_process_pool_count_as_in_one_process(store, tmp_path, monkeypatch):
    monkeypatch.setenv("VLOOP_DIR", str(folder := tmp_path / "journal"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in ("edit", "run_tests"):
            with monkeypatch.context() as patch:
                patch.setattr(
                    agent_story, name, lambda *args, name=name: pool.submit(vloop.bind(use), name, *args).result()
                )
                fix("stuck")
                fix("edited")
    vloop.shutdown()
    take_journal(store, folder)
    assert (
        stored(store) == [FIGURES[each] | {"model": "gpt-4o", "unpriced_steps": 0} for each in ("stuck", "edited")] * 2
    )


def use(tool, *args):
    return getattr(agent_story, tool)(*args)


def test_the_option_takes_only_a_bool():
    with pytest.raises(TypeError, match="agent must be True or False, not 'coder'"):
        vloop.loop("fix", agent="coder")
