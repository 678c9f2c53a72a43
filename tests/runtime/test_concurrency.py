"""Runs never mix: across tasks, threads and processes."""

import asyncio
import json
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, is_good, only, write
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.store.derive import refresh


def test_runs_in_concurrent_tasks_do_not_mix(seen):
    @vloop.generate
    async def slow(n):
        await asyncio.sleep(0)
        vloop.usage(input_tokens=n)

    @vloop.loop(task=lambda n: n)
    async def work(n):
        for attempt in range(1, n + 1):
            check(attempt == n, await slow(n))

    async def main():
        await asyncio.gather(*map(work, range(1, 21)))

    asyncio.run(main())
    assert [(run.attempts, run.input_tokens, run.outcome) for run in seen.runs] == [
        (n, n * n, "accepted") for n in range(1, 21)
    ]


def test_runs_in_threads_do_not_mix_and_bound_calls_share_one(seen):
    barrier = threading.Barrier(4)

    @vloop.loop
    def work(n):
        barrier.wait()
        for attempt in range(1, n + 1):
            check(attempt == n, write(attempt))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, (50, 51, 52, 53)))
            with vloop.run("shared") as run, run.attempt():
                list(pool.map(vloop.bind(lambda n: check(n == 77, write(f"candidate {n}"))), range(200)))
    finally:
        sys.setswitchinterval(interval)
    *apart, shared = seen.runs
    assert sorted(run.attempts for run in apart) == [50, 51, 52, 53]
    assert (shared.attempts, shared.outcome) == (1, "accepted")
    assert len({event["id"] for event in shared.events}) == len({event["ts"] for event in shared.events}) == 402


def test_a_bound_call_joins_its_trace_and_leaves_the_worker_clean(seen, tracing):
    with ThreadPoolExecutor(1) as pool, vloop.run("sql"):
        pool.submit(vloop.bind(write), "a").result()
        assert pool.submit(vloop.current_run).result() is None
    step, run = tracing.finished()
    assert step.parent.span_id == run.context.span_id


def test_an_unbound_call_works_and_is_counted_and_warned_of_once_with_the_remedy(seen, contained_faults, caplog):
    with ThreadPoolExecutor(1) as pool, vloop.run("sql"):
        assert list(pool.map(write, "ab")) == ["a", "b"]
    assert contained_faults.pop("a step was called outside any run") == 2
    assert "vloop.bind" in only(caplog.messages)
    assert not events(seen, "generate")


def test_a_nested_run_names_its_parent_and_gives_the_outer_one_back(seen):
    with vloop.run("outer") as outer:
        with vloop.run("inner") as inner:
            assert vloop.current_run() is inner
        assert vloop.current_run() is outer
    assert vloop.current_run() is None
    assert [event.get("parent_run_id") for event in events(seen, "start")] == [None, outer.id]


def test_hooks_in_other_threads_feed_a_run_that_is_current_nowhere(seen, tracing):
    run = vloop.run("hooks").start()
    calls = [
        lambda: run.generated(error=OSError("429")),
        lambda: run.generated("a", model="m\n", usage={"input_tokens": 5}, duration_s=2),
        lambda: run.checked(vloop.Verdict(False, ValueError("no")), stage="schema", candidate="a"),
        lambda: run.spent(vloop.Usage(input_tokens=1), model="m"),
        lambda: run.generated("b"),
        lambda: run.checked(True),
        lambda: run.end("b"),
        lambda: run.end(error=OSError()),
    ]
    for call in calls:
        assert vloop.current_run() is None
        thread = threading.Thread(target=call)
        thread.start()
        thread.join()
    summary = only(seen.runs)
    assert (summary.outcome, summary.attempts, summary.input_tokens) == ("accepted", 2, 6)
    generated = tracing.finished()[1]
    assert (generated.end_time - generated.start_time) / 1e9 == pytest.approx(2, abs=0.5)
    assert {span.context.trace_id for span in tracing.finished()} == {generated.context.trace_id}


def test_a_watch_gathers_spend_once_and_tells_of_the_decorated_steps_inside_it(seen):
    response = {"usage": {"input_tokens": 5}}
    run = vloop.run("hooks")
    with run.watch() as plain:
        plain.read(response)
        plain.read("no usage here")
        vloop.usage(usd=0.5)
    run.generated("a", usage=plain)
    run.spent(plain)
    with run.watch() as decorated, suppress(OSError):
        decorated.read({"usage": {"input_tokens": 7}})
        check(False, write({"usage": {"input_tokens": 7}}))
        check(OSError())
    run.spent(decorated)
    assert (only(seen.runs).input_tokens, only(seen.runs).usd, events(seen, "usage")) == (12, 0.5, [])
    assert (plain.generates, plain.checks) == (0, 0)
    assert (decorated.generates, decorated.checks, decorated.rejections, decorated.failures) == (1, 2, 1, 1)


def test_active_lends_a_run_to_decorated_steps_without_ending_it(seen):
    run = vloop.run("hooks")
    with run.active():
        write("a")
    assert only(seen.runs).outcome is None
    run.end()
    assert only(seen.runs).attempts == 1


def test_a_paused_run_is_ended_by_the_part_that_resumes_it(seen, tracing, clock):
    vloop.configure(tracer_provider=tracing, clock=clock)
    with vloop.run("deploy", required_passes=2) as run:
        check(False, write("first plan"))
        check(True, write("second plan"))
        run.pause()
        carrier = json.dumps(run.carrier())
    with vloop.resume(json.loads(carrier)) as resumed:
        check(True, "second plan")
    assert "plan" not in carrier
    assert resumed.id == run.id
    assert [event["outcome"] for event in events(seen, "end")] == ["paused", "accepted"]
    assert only(seen.runs).attempts == 2
    assert sorted(seen.events, key=lambda event: (event["ts"], "resumed" not in event)) == seen.events
    assert len({span.context.trace_id for span in tracing.finished()}) == 1


@pytest.mark.parametrize("carrier", [None, {}, "text", {"vloop": "{"}, {"vloop": '{"v": 2}'}])
def test_a_bad_carrier_costs_the_counts_and_not_the_work(carrier, tmp_path, contained_faults):
    vloop.configure(directory=tmp_path)
    with vloop.resume(carrier):
        assert write("a") == "a"
    assert contained_faults.pop("a carrier could not be read") == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.system
def test_a_bound_function_joins_its_run_from_a_pool_process(method, tmp_path, monkeypatch, request):
    monkeypatch.setenv("VLOOP_DIR", str(tmp_path / "vloop"))
    with vloop.run("sql"), multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(vloop.current_run) is None
        for batch in (["bad", "worse"], ["awful", "good"]):
            pool.map(vloop.bind(is_good), [write(candidate) for candidate in batch])
    vloop.shutdown()
    store = request.getfixturevalue("store")
    take_journal(store, tmp_path / "vloop")
    refresh(store)
    row = only(store.rows("SELECT outcome, attempts, candidates, length(checks.stage) FROM runs FINAL"))
    assert list(row.values()) == ["accepted", 2, 4, 4]
