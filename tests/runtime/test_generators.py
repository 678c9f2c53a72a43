"""Generators keep their whole protocol, and their context to themselves."""

import asyncio
import contextvars
import functools
import gc
import inspect

import pytest
from opentelemetry import trace

import vloop_otel as vloop
from tests.support.loops import check, events, only, write


def conversation(log):
    try:
        log.append((yield "a"))
        try:
            yield "b"
        except KeyError:
            log.append("caught")
            yield "c"
        return "done"
    finally:
        log.append("closed")


async def async_conversation(log):
    try:
        log.append((yield "a"))
        try:
            yield "b"
        except KeyError:
            log.append("caught")
            yield "c"
    finally:
        await asyncio.sleep(0)
        log.append("closed")


@pytest.mark.parametrize("decorator", [vloop.loop, vloop.generate])
def test_send_throw_and_return_work(decorator, seen):
    log = []
    with vloop.run("chat"):
        generator = decorator(conversation)(log)
        assert [next(generator), generator.send("sent"), generator.throw(KeyError())] == ["a", "b", "c"]
        with pytest.raises(StopIteration, match="done"):
            next(generator)
    assert log == ["sent", "caught", "closed"]


@pytest.mark.parametrize("decorator", [vloop.loop, vloop.generate])
def test_asend_athrow_and_aclose_work(decorator, seen):
    async def main():
        with vloop.run("chat"):
            generator = decorator(async_conversation)(log)
            items = [await anext(generator), await generator.asend("sent"), await generator.athrow(KeyError())]
            await generator.aclose()
        return items

    log = []
    assert asyncio.run(main()) == ["a", "b", "c"]
    assert log == ["sent", "caught", "closed"]


def test_a_generator_that_ignores_close_still_fails_as_python_has_it(seen):
    @vloop.loop
    def stubborn():
        try:
            yield 1
        except GeneratorExit:
            yield 2

    generator = stubborn()
    next(generator)
    with pytest.raises(RuntimeError, match="ignored GeneratorExit"):
        generator.close()


@pytest.mark.parametrize("returned", [False, True])
def test_the_step_covers_consumption_and_its_chunks_are_the_candidate(returned, seen, clock):
    def chunks():
        yield from ("SELECT ", "1")

    with vloop.run("sql"):
        stream = vloop.generate((lambda: chunks()) if returned else chunks)()
        assert inspect.isgenerator(stream)
        for _ in stream:
            clock.now += 3
        write("SELECT 1")
    streamed, whole = events(seen, "generate")
    assert streamed["duration_s"] == 6
    assert streamed["candidate_sha"] == whole["candidate_sha"]


def test_a_stream_that_is_closed_early_is_still_a_candidate(seen):
    with vloop.run("sql"):
        stream = vloop.generate(conversation)([])
        text = next(stream)
        stream.close()
        check(True, text)
    assert "verdict" not in only(events(seen, "generate"))
    assert only(seen.runs).outcome == "accepted"


def test_a_check_may_come_while_the_stream_is_still_open(seen):
    with vloop.run("sql"):
        stream = vloop.generate(conversation)([])
        check(True, next(stream))
    stream.close()
    assert (only(seen.runs).outcome, only(seen.runs).attempts) == ("accepted", 1)


def test_a_returned_stream_that_is_never_read_is_recorded_when_it_is_dropped(seen):
    with vloop.run("sql"):
        vloop.generate(lambda: conversation([]))()
    assert only(events(seen, "generate"))["verdict"] == "cancelled"


def test_a_generator_keeps_its_context_between_items_and_leaks_none(seen, tracing):
    tracer = tracing.get_tracer("app")

    @vloop.loop
    def stream():
        with tracer.start_as_current_span("inner") as inner:
            for _ in range(2):
                yield vloop.current_run().id, trace.get_current_span() is inner

    for run_id, kept_its_span in stream():
        assert (run_id, kept_its_span) == (only(seen.runs).id, True)
        assert vloop.current_run() is None
        assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_generator_loop_behind_another_decorator_still_covers_its_steps(seen):
    def attempts():
        yield check(True, write("a"))

    list(vloop.loop(functools.wraps(attempts)(lambda: attempts()))())
    assert only(seen.runs).outcome == "accepted"


def test_two_interleaved_generator_loops_do_not_mix(seen):
    @vloop.loop
    def attempts(count):
        for n in range(1, count + 1):
            yield check(n == count, write(f"candidate {n}"))

    short, long = attempts(2), attempts(3)
    for _ in range(4):
        next(short, None), next(long, None)
    assert [(run.outcome, run.attempts) for run in seen.runs] == [("accepted", 2), ("accepted", 3)]


@pytest.mark.parametrize(("verdict", "outcome"), [(True, "accepted"), (False, "cancelled")])
def test_a_generator_loop_that_is_closed_is_cancelled_unless_it_had_succeeded(verdict, outcome, seen):
    @vloop.loop
    def attempts():
        while True:
            yield check(verdict, write("x"))

    generator = attempts()
    next(generator)
    generator.close()
    assert only(seen.runs).outcome == outcome


def test_a_generator_verifier_ends_on_its_verdict(seen):
    @vloop.verify
    def tests(candidate):
        yield "collecting"
        yield False, "2 failed"

    with vloop.run("code"):
        list(tests(write("x")))
    assert only(events(seen, "check"))["reason"] == "2 failed"


def test_a_generator_of_candidates_is_one_attempt_although_checks_come_between(seen):
    @vloop.generate(candidates=True, usd=0.3)
    def samples():
        yield from "abc"

    with vloop.run("code"):
        for sample in samples():
            check(sample == "b", sample)
    run = only(seen.runs)
    assert (run.outcome, run.attempts, run.usd) == ("accepted", 1, 0.3)
    assert [each["candidate"] for each in events(seen, "check")] == [each["id"] for each in events(seen, "generate")]


def test_a_timeout_fires_inside_an_async_generator_and_one_step_is_recorded(seen, tracing, caplog):
    @vloop.generate
    async def stalls():
        yield "a"
        await asyncio.Event().wait()

    @vloop.loop
    async def main():
        async with asyncio.timeout(0):
            async for _ in stalls():
                pass

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert only(events(seen, "generate"))["verdict"] == "cancelled"
    assert only(seen.runs).outcome == "error"
    assert not caplog.records


@pytest.mark.parametrize("closer", ["another task", "the event loop", "the garbage collector"])
def test_an_async_generator_may_be_closed_from_anywhere_and_nothing_is_logged(closer, seen, tracing, caplog):
    log, kept = [], []

    @vloop.loop
    async def main():
        kept.append(vloop.generate(async_conversation)(log))
        await anext(kept[0])
        if closer == "another task":
            await asyncio.create_task(kept[0].aclose())
        elif closer == "the garbage collector":
            kept.clear()
            for _ in range(5):
                await asyncio.sleep(0)

    asyncio.run(main())
    assert log == ["closed"]
    assert len(events(seen, "generate")) == 1
    assert not caplog.records


def test_a_suspended_coroutine_that_is_closed_in_another_context_logs_nothing(seen, tracing, caplog):
    @vloop.loop
    async def waits():
        await asyncio.sleep(0)

    coroutine = waits()
    contextvars.copy_context().run(coroutine.send, None)
    coroutine.close()
    assert only(seen.runs).outcome == "cancelled"
    assert not caplog.records


def test_a_returned_coroutine_that_is_never_awaited_warns_once_as_before(seen):
    async def call():
        pass

    with pytest.warns(RuntimeWarning, match="call' was never awaited") as warned, vloop.run("sql"):  # noqa: PT031
        vloop.generate(lambda: call())()
        gc.collect(0)
    assert len(warned) == 1
