import asyncio
import json
from contextlib import suppress

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    CancellationToken,
    DeferredToolRequests,
    ModelRetry,
    PromptedOutput,
    RunCancelled,
    UnexpectedModelBehavior,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import vloop_otel as vloop
from tests.integrations.contract import CancellableContract, assert_fail_fail_pass, figures, only, rejections, steps
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, NOT_A_NUMBER, Reply
from vloop_otel.integrations import pydantic_ai as adapter


class Age(BaseModel):
    age: int


def not_negative(output):
    if isinstance(output, Age) and output.age < 0:
        raise ModelRetry("An age cannot be negative")
    return output


def plain_agent(output_type=Age, validator=not_negative):
    llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=openai.AsyncOpenAI(max_retries=1)))
    agent = Agent(llm, output_type=output_type, retries=2)
    agent.output_validator(validator)
    return agent


def agent_for(*args, **kwargs):
    return adapter.instrument(plain_agent(*args, **kwargs), loop="ages")


class TestPydanticAI(CancellableContract):
    adapter = adapter
    shows_its_limit = False

    def build(self, model):
        return plain_agent()

    build_async = build

    def solve(self, agent, prompt):
        return agent.run_sync(prompt).output.age

    async def solve_async(self, agent, prompt):
        return (await agent.run(prompt)).output.age


@pytest.mark.parametrize("output_type", [Age, PromptedOutput(Age)])
def test_the_schema_and_the_validators_are_stages_whose_reasons_quote_no_output(model, seen, output_type):
    agent_for(output_type).run_sync(model.task('{"age": "MARKER"}', NEGATIVE, GOOD))
    assert_fail_fail_pass(only(seen))
    assert [check["stage"] for check in rejections(only(seen))] == ["schema", "validators"]
    assert "cannot be negative" in rejections(only(seen))[1]["reason"]
    assert "MARKER" not in json.dumps(seen.events)


def test_iter_counts_alike(model, seen):
    async def main():
        async with agent_for().iter(model.task(*FAIL_FAIL_PASS)) as nodes:
            async for _ in nodes:
                pass

    asyncio.run(main())
    assert_fail_fail_pass(only(seen))


@pytest.mark.parametrize("leaves", [True, False])
def test_a_run_that_is_left_or_stopped_is_cancelled(model, seen, leaves):
    async def main():
        token = CancellationToken()
        async with agent_for().iter(model.task(*FAIL_FAIL_PASS), cancellation_token=token) as nodes:
            async for _ in nodes:
                if rejections(only(seen)):
                    if leaves:
                        break
                    token.cancel()

    with suppress(RunCancelled):
        asyncio.run(main())
    assert only(seen).outcome == "cancelled"


def test_streamed_events_count_alike(model, seen):
    async def drain(_, events):
        async for _ in events:
            pass

    agent_for().run_sync(model.task(*FAIL_FAIL_PASS), event_stream_handler=drain)
    assert_fail_fail_pass(only(seen))


@pytest.mark.parametrize(("reply", "outcome"), [(GOOD, "accepted"), (NEGATIVE, "exhausted")])
def test_partial_outputs_of_a_stream_are_no_checks(model, seen, reply, outcome):
    async def main():
        async with agent_for().run_stream(model.task(reply)) as stream:
            async for _ in stream.stream_output(debounce_by=None):
                pass
            await stream.get_output()

    with suppress(UnexpectedModelBehavior, ModelRetry):
        asyncio.run(main())
    assert figures(only(seen)) == (outcome, 1, 100)
    assert [check["stage"] for check in steps(only(seen), "check")] == ["schema", "validators"]


def test_a_sync_stream_of_text_is_one_attempt(model, seen):
    with agent_for(str).run_stream_sync(model.task("thirty-six")) as stream:
        assert list(stream.stream_text())[-1] == "thirty-six"
    assert figures(only(seen)) == ("accepted", 1, 100)
    assert vloop.current_run() is None


def test_tool_rounds_are_spend_and_no_attempts(model, seen):
    agent = agent_for()

    @agent.tool_plain
    def birth_year(name: str) -> int:
        return 1815

    rounds = [Reply('{"name": 1}', tool="birth_year"), Reply('{"name": "Ada"}', tool="birth_year")]
    agent.run_sync(model.task(*rounds, NEGATIVE, rounds[1], GOOD))
    assert figures(only(seen)) == ("accepted", 2, 1500)
    assert (len(steps(only(seen), "generate")), len(rejections(only(seen)))) == (2, 1)


@pytest.mark.parametrize(("last", "outcome"), [(GOOD, "accepted"), (Reply("", tool=""), "exhausted")])
def test_a_response_without_an_output_is_a_rejection(model, seen, last, outcome):
    with suppress(UnexpectedModelBehavior):
        agent_for().run_sync(model.task(Reply("", tool=""), Reply("I cannot say", tool=""), last))
    assert figures(only(seen)) == (outcome, 3, 600)


def test_a_validator_that_crashes_is_an_error(model, seen):
    with pytest.raises(ZeroDivisionError):
        agent_for(validator=lambda output: 1 / 0).run_sync(model.task(NOT_A_NUMBER, GOOD))
    assert figures(only(seen)) == ("error", 2, 300)


def test_a_decorated_validator_counts_once(model, seen):
    validator = vloop.verify(not_negative, stage="sign", rejects=ModelRetry)
    agent_for(validator=lambda output: validator(output)).run_sync(model.task(*FAIL_FAIL_PASS))
    assert_fail_fail_pass(only(seen))
    assert [check["stage"] for check in rejections(only(seen))] == ["schema", "sign"]


def test_a_run_that_waits_for_approval_is_paused_and_then_goes_on(model, seen):
    agent = agent_for([Age, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    def open_archive() -> str:
        return "born in 1815"

    waiting = agent.run_sync(model.task(NEGATIVE, Reply("{}", tool="open_archive"), GOOD))
    assert only(seen).outcome == "paused"
    approvals = waiting.output.build_results(approve_all=True)
    agent.run_sync(message_history=waiting.all_messages(), deferred_tool_results=approvals)
    assert figures(only(seen)) == ("accepted", 2, 600)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("afterwards", "expected"), [(0, ("accepted", 1)), (1, ("unverified", 2))])
def test_with_agent_true_only_the_decorated_tools_make_and_check(afterwards, expected, streamed, model, seen):
    agent, files = adapter.instrument(plain_agent(), loop="fix", agent=True), []

    @agent.tool_plain
    @vloop.generate
    def edit():
        files.append("changed")

    @agent.tool_plain
    @vloop.verify(stage="tests")
    def run_tests():
        return bool(files)

    async def stream():
        async with agent.run_stream(prompt) as result:
            await result.get_output()

    names = ["run_tests", "edit", "edit", "edit", "run_tests", *["edit"] * afterwards]
    prompt = model.task(*(Reply("{}", tool=name) for name in names), *[NEGATIVE] * (not streamed), GOOD)
    asyncio.run(stream() if streamed else agent.run(prompt))
    assert figures(only(seen)) == (*expected, model.billed[prompt])
    assert not rejections(only(seen))
