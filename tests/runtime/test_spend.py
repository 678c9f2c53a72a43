"""`@vloop.spend`: paid calls that make no candidate."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, obey, only, write
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

think = vloop.spend(obey)
both_kinds_of_loop = pytest.mark.parametrize("agent", [False, True])


def chat(tokens, model="gpt-4o"):
    usage = {"prompt_tokens": tokens, "completion_tokens": 0}
    return {"model": model, "choices": [{"message": {"content": "text"}}], "usage": usage}


def totals(seen):
    run = only(seen.runs)
    return run.outcome, run.attempts, run.input_tokens


def streamed():
    yield {"model": "gpt-4o", "choices": [{"delta": {"content": "text"}}]}
    yield chat(1000)


async def awaited():
    return chat(1000)


async def streamed_async():
    for chunk in streamed():
        yield chunk


async def consume(stream):
    return [chunk async for chunk in stream]


SHAPES = {
    "plain": lambda: think(chat(1000)),
    "async": lambda: asyncio.run(vloop.spend(awaited)()),
    "generator": lambda: list(vloop.spend(streamed)()),
    "async generator": lambda: asyncio.run(consume(vloop.spend(streamed_async)())),
    "returned stream": lambda: list(think(streamed())),
    "stated": vloop.spend(lambda: vloop.usage(input_tokens=1000, output_tokens=0), model="gpt-4o"),
    "callback": vloop.spend(usage=lambda n: vloop.Usage(input_tokens=n, output_tokens=0), model="gpt-4o")(lambda: 1000),
    "in a thread": lambda: ThreadPoolExecutor(1).submit(vloop.bind(think), chat(1000)).result(),
}


@both_kinds_of_loop
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_priced_and_neither_opens_nor_unverifies_an_attempt(shape, agent, seen):
    with vloop.run("sql", agent=agent) as run:
        SHAPES[shape]()
        check(True, write("SELECT 1"))
        SHAPES[shape]()
    assert totals(seen) == ("accepted", 1, 2000)
    assert run.usd == pytest.approx(only(seen.runs).usd) == pytest.approx(0.005)


def test_outside_a_run_it_calls_and_says_that_it_is_not_counted(seen, caplog, contained_faults):
    assert think("plan") == "plan"
    assert not seen.events
    assert "The call of obey is not counted" in caplog.text
    assert contained_faults.pop("a step was called outside any run") == 1


def test_a_wrong_option_fails_at_once():
    with pytest.raises(TypeError, match="has no option 'rejects'; it takes model, usd, usage"):
        vloop.spend(rejects=ValueError)


def test_its_failure_after_a_rejection_is_an_error_and_is_paid_for(seen):
    with suppress(OSError), vloop.run("sql"):
        check(False, write("a"))
        vloop.spend(obey, usd=2)(OSError("down"))
    assert (*totals(seen), only(seen.runs).usd) == ("error", 1, None, 2)


@both_kinds_of_loop
@pytest.mark.parametrize("inner", [vloop.spend, vloop.generate])
@pytest.mark.parametrize("outer", [vloop.spend, vloop.generate])
@pytest.mark.parametrize("usage", [{}, {"usage": lambda response: response}])
def test_a_response_that_is_handed_on_is_paid_for_once(outer, inner, usage, agent, seen):
    with vloop.run("sql", agent=agent):
        outer(lambda: inner(obey, **usage)(chat(100)), **(usage if inner is vloop.spend else {}))()
    assert totals(seen) == ("unverified", int(vloop.generate in (inner, outer)), 100)


def test_inside_a_step_it_adds_to_what_that_step_spends(seen):
    @vloop.verify(kind="judge")
    def judge():
        think(chat(10, "gpt-4o-mini"))
        vloop.usage(input_tokens=100, model="gpt-4o")
        return True

    with vloop.run("sql"):
        vloop.generate(lambda: think(chat(1)) and "SELECT 1")()
        judge()
    spent = [(each["kind"], each.get("stage"), each["input_tokens"]) for each in seen.events if "input_tokens" in each]
    assert spent == [("generate", None, 1), ("check", "judge", 100), ("usage", "judge", 10)]


def test_one_that_outlives_its_step_is_still_paid_for(seen):
    with vloop.run("sql"):
        streams = []
        vloop.generate(lambda: streams.append(think(streamed())))()
        list(streams[0])
    assert totals(seen) == ("unverified", 1, 1000)


@both_kinds_of_loop
def test_steps_inside_it_count_and_keep_their_own_time_and_spend(agent, seen, clock):
    def taking(seconds, result):
        clock.now += seconds
        return result

    @vloop.spend
    def turn():
        vloop.spend(taking)(1, chat(1))
        vloop.generate(taking)(2, chat(10))
        vloop.verify(taking)(4, True)
        return taking(8, chat(100))

    with vloop.run("sql", agent=agent):
        turn()
    assert totals(seen) == ("accepted", 1, 111)
    assert [each["duration_s"] for each in seen.events if "duration_s" in each] == [1, 2, 4, 8]


def test_its_span_has_the_model_and_tokens(seen, tracing):
    with vloop.run("sql"):
        think(chat(100))
    span, _ = tracing.finished()
    assert (span.name, events(seen, "usage")[0]["span_id"]) == ("spend obey", f"{span.context.span_id:016x}")
    assert span.attributes["gen_ai.usage.input_tokens"] == 100
    assert span.attributes["gen_ai.request.model"] == "gpt-4o"


def test_in_a_plain_loop_it_is_charged_to_the_attempt_that_it_leads_to(seen, store):
    with vloop.run("sql"):
        for usd, verdict in ((1, False), (2, True)):
            vloop.spend(obey, usd=usd, model="planner")("plan")
            check(verdict, vloop.generate(obey, model="writer", usd=0)(f"draft {usd}"))
        vloop.spend(obey, usd=4)("summary")
    write_events(store, seen.events)
    refresh(store)
    assert store.rows("SELECT by_attempt.generate_usd AS usd, discarded_usd, model FROM runs FINAL") == [
        {"usd": [1, 6], "discarded_usd": 1, "model": "writer"}
    ]
