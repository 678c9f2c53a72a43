import asyncio
import functools

import pytest
from tenacity import (
    AsyncRetrying,
    RetryError,
    Retrying,
    TryAgain,
    retry,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    stop_after_delay,
)

import vloop_otel as vloop
from tests.integrations.contract import (
    CancellableContract,
    Person,
    ask,
    ask_and_report,
    assert_fail_fail_pass,
    figures,
    only,
    rejections,
    steps,
    text_of,
)
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, NEGATIVE
from vloop_otel.integrations import tenacity as adapter

THRICE = {"stop": stop_after_attempt(3)}


def extract(model, prompt):
    return Person.model_validate_json(ask_and_report(model, prompt)).age


async def extract_async(model, prompt):
    return await asyncio.to_thread(extract, model, prompt)


def observed(function, **policy):
    return adapter.instrument(retry(**THRICE | policy)(function), loop="ages")


def raising(*errors):
    left = list(errors)

    def function():
        if left:
            raise left.pop(0)

    return function


class TestDecoratedFunction(CancellableContract):
    adapter = adapter

    def build(self, model):
        return retry(**THRICE)(lambda prompt: extract(model, prompt))

    def build_async(self, model):
        @retry(**THRICE)
        async def function(prompt):
            return await extract_async(model, prompt)

        return function

    def solve(self, function, prompt):
        return function(prompt)

    solve_async = solve


class TestBlocks(CancellableContract):
    adapter = adapter

    def build(self, model):
        self.model = model
        return Retrying(stop=stop_after_attempt(3) | stop_after_delay(60))

    def build_async(self, model):
        self.model = model
        return AsyncRetrying(**THRICE)

    def solve(self, retrying, prompt):
        for attempt in retrying:
            with attempt:
                return extract(self.model, prompt)
        return None

    async def solve_async(self, retrying, prompt):
        async for attempt in retrying:
            with attempt:
                return await extract_async(self.model, prompt)
        return None


def test_a_policy_may_be_called_or_wrap_a_function(model, seen):
    retrying = adapter.instrument(Retrying(**THRICE), loop="ages")
    retrying(extract, model, model.task(*FAIL_FAIL_PASS))
    assert retrying.statistics["attempt_number"] == 3
    retrying.wraps(extract)(model, model.task(*FAIL_FAIL_PASS))
    asyncio.run(adapter.instrument(AsyncRetrying(**THRICE), loop="ages")(extract_async, model, model.task(GOOD)))
    assert list(map(figures, seen.runs)) == [("accepted", 3, 600), ("accepted", 3, 600), ("accepted", 1, 100)]


def test_a_loop_of_blocks_that_runs_to_its_end_is_accepted(model, seen):
    prompt = model.task(*FAIL_FAIL_PASS)
    for attempt in adapter.instrument(Retrying(**THRICE), loop="ages"):
        with attempt:
            extract(model, prompt)
        assert vloop.current_run() is None
    assert_fail_fail_pass(only(seen))


def test_the_function_keeps_its_hooks_statistics_and_retry_with(seen):
    heard = []

    async def after(state):
        heard.append((state.fn.__name__, function.statistics["attempt_number"]))

    async def fails():
        raise ValueError("no")

    function = observed(fails, after=after, reraise=True)
    with pytest.raises(ValueError, match="no"):
        asyncio.run(function())
    assert heard == [("fails", 1), ("fails", 2), ("fails", 3)]
    with pytest.raises(ValueError, match="no"):
        asyncio.run(function.retry_with(stop=stop_after_attempt(2))())
    assert list(map(figures, seen.runs)) == [("exhausted", 3, None), ("exhausted", 2, None)]


def test_a_bound_method_is_a_target_too(seen):
    class Solver:
        @retry(**THRICE)
        def solve(self, value):
            return self, value

    solver = Solver()
    assert adapter.instrument(solver.solve, loop="ages")(5) == (solver, 5)
    assert only(seen).outcome == "accepted"


def test_a_decorator_above_retry_is_refused_rather_than_dropped():
    with pytest.raises(TypeError, match="decorator above @retry"):
        adapter.instrument(functools.cache(retry(raising())), loop="ages")


def test_a_returned_response_gives_its_tokens(model, seen):
    observed(ask, retry=retry_if_result(lambda response: text_of(response) != GOOD))(model, model.task(*FAIL_FAIL_PASS))
    assert figures(only(seen)) == ("accepted", 3, 600)


def test_a_result_that_states_a_verdict_gives_its_reason(seen):
    results = iter([(False, "too long"), (True, None)])
    observed(lambda: next(results), retry=retry_if_result(lambda result: not result[0]))()
    assert [check["reason"] for check in rejections(only(seen))] == ["too long"]


def test_a_fallback_does_not_hide_exhaustion(seen):
    policy = {"retry": retry_if_result(bool), "retry_error_callback": lambda state: state.outcome.result()}
    assert observed(lambda: NEGATIVE, **policy)() == NEGATIVE
    assert figures(only(seen)) == ("exhausted", 3, None)
    assert only(seen).events[-1]["returned_rejected"]


def test_try_again_is_a_rejection(seen):
    observed(raising(TryAgain()), retry=retry_if_exception_type(KeyError))()
    assert figures(only(seen)) == ("accepted", 2, None)


def test_an_exception_that_is_not_retried_is_an_error(seen):
    with pytest.raises(KeyError):
        observed(raising(ValueError("bad"), KeyError("bug")), retry=retry_if_exception_type(ValueError))()
    assert (only(seen).outcome, len(rejections(only(seen)))) == ("error", 1)


def test_a_wrapped_network_error_is_no_rejection(seen):
    wrapped = RuntimeError("the call failed")
    wrapped.__cause__ = ConnectionResetError()
    observed(raising(wrapped, TimeoutError()))()
    assert figures(only(seen)) == ("accepted", 1, None)


def test_rejects_and_stage_say_what_a_rejection_is(seen):
    function = retry(**THRICE)(raising(RuntimeError("busy"), TimeoutError("the tests hung")))
    adapter.instrument(function, loop="ages", rejects=TimeoutError, stage="tests")()
    assert only(seen).attempts == 2
    assert [(check["stage"], check["attempt"]) for check in rejections(only(seen))] == [("tests", 1)]


@pytest.mark.parametrize(("own_generate", "own_verify"), [(True, True), (True, False), (False, True)])
def test_decorated_steps_inside_count_once(model, seen, own_generate, own_verify):
    write = vloop.generate(ask_and_report) if own_generate else ask_and_report
    parse = Person.model_validate_json
    parse = vloop.verify(parse, stage="own", rejects=ValueError) if own_verify else parse
    observed(lambda prompt: parse(write(model, prompt)))(model.task(*FAIL_FAIL_PASS))
    run = only(seen)
    assert figures(run) == ("accepted", 3, 600)
    assert [check["stage"] for check in steps(run, "check")] == ["own" if own_verify else "verify"] * 3
    assert len(steps(run, "generate")) == (3 if own_generate else 0)


def test_a_decorated_step_that_fails_is_no_rejection(seen):
    with pytest.raises(RetryError):
        observed(vloop.generate(raising(*[RuntimeError("busy")] * 3)))()
    assert figures(only(seen)) == ("error", 1, None)
    assert len(steps(only(seen), "generate")) == 3


def test_a_predicate_that_raises_ends_the_run(seen):
    with pytest.raises(ZeroDivisionError):
        observed(lambda: 0, retry=retry_if_result(lambda result: 1 / result))()
    assert (only(seen).outcome, vloop.current_run()) == ("error", None)
    assert [check["verdict"] for check in steps(only(seen), "check")] == ["error"]
