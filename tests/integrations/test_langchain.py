import asyncio
import json
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError, ToolStrategy
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import vloop_otel as vloop
from tests.integrations.contract import (
    CancellableContract,
    Person,
    assert_fail_fail_pass,
    figures,
    only,
    rejections,
    steps,
)
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, OUTAGE, Reply
from vloop_otel.integrations import langchain as adapter

LOOK_UP = Reply("{}", tool="look_up")


def llm():
    return ChatOpenAI(model=MODEL, max_retries=1, stream_usage=True)


@tool
def look_up():
    """Give the year of birth."""
    return "1815"


def retrying():
    return ModelRetryMiddleware(max_retries=2, retry_on=(Exception,), on_failure="error", initial_delay=0, jitter=False)


STRATEGIES = {
    "tool": lambda: {"response_format": ToolStrategy(Person)},
    "provider": lambda: {"response_format": ProviderStrategy(Person), "middleware": [retrying()]},
}
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def agent_for(strategy="tool", tools=(), **options):
    return adapter.instrument(create_agent(llm(), tools, **STRATEGIES[strategy]() | options), loop="ages")


def ask(prompt):
    return {"messages": prompt}


class TestToolStrategy(CancellableContract):
    adapter = adapter
    shows_its_limit = False

    def build(self, model):
        return create_agent(
            llm(), response_format=ToolStrategy(Person), middleware=[ModelCallLimitMiddleware(run_limit=3)]
        )

    build_async = build

    def solve(self, agent, prompt):
        return agent.invoke(ask(prompt))["structured_response"].age

    async def solve_async(self, agent, prompt):
        return (await agent.ainvoke(ask(prompt)))["structured_response"].age


async def consume(stream):
    return [chunk async for chunk in stream]


CALLS = {
    "invoke": lambda agent, input: agent.invoke(input),
    "ainvoke": lambda agent, input: asyncio.run(agent.ainvoke(input)),
    "batch": lambda agent, input: agent.batch([input]),
    "stream": lambda agent, input: list(agent.stream(input, stream_mode="messages")),
    "astream": lambda agent, input: asyncio.run(consume(agent.astream(input, stream_mode="messages"))),
    "astream_events": lambda agent, input: asyncio.run(consume(agent.astream_events(input))),
}


@each_strategy
@pytest.mark.parametrize("call", CALLS)
def test_each_way_of_calling_has_the_true_total(strategy, call, model, seen):
    CALLS[call](agent_for(strategy), ask(model.task(*FAIL_FAIL_PASS)))
    assert_fail_fail_pass(only(seen))


@each_strategy
def test_rounds_of_tool_calls_are_spend_and_no_attempts(strategy, model, seen):
    bad, good = (Reply(text, tool=None if strategy == "tool" else "") for text in (NEGATIVE, GOOD))
    prompt = model.task(LOOK_UP, bad, LOOK_UP, LOOK_UP, good)
    agent_for(strategy, [look_up]).invoke(ask(prompt))
    assert figures(only(seen)) == ("accepted", 2, model.billed[prompt])
    assert [each["input_tokens"] for each in steps(only(seen), "usage")] == [100, 300, 400]


def test_the_recursion_limit_is_exhaustion(model, seen):
    with pytest.raises(GraphRecursionError):
        agent_for().invoke(ask(model.task(NEGATIVE)), {"recursion_limit": 3})
    assert figures(only(seen)) == ("exhausted", 3, 600)
    assert only(seen).stuck


@pytest.mark.parametrize("strategy", [ProviderStrategy(Person), ToolStrategy(Person, handle_errors=False)])
def test_an_output_that_is_refused_without_a_retry_is_exhaustion(strategy, model, seen):
    with pytest.raises(StructuredOutputValidationError):
        agent_for(response_format=strategy).invoke(ask(model.task(NEGATIVE)))
    assert figures(only(seen)) == ("exhausted", 1, 100)


@pytest.mark.parametrize(
    "strategy",
    [
        ToolStrategy(Person),
        ToolStrategy(Person, handle_errors="Try again."),
        ToolStrategy(Person, handle_errors=lambda error: "Try again."),
        ToolStrategy(Person, handle_errors=StructuredOutputValidationError),
        ProviderStrategy(Person),
        Person,
    ],
)
def test_the_reason_is_the_cause_whatever_the_feedback_and_quotes_no_output(strategy, model, seen):
    with suppress(StructuredOutputValidationError):
        agent_for(response_format=strategy).invoke(ask(model.task('{"age": "MARKER"}', GOOD)))
    assert [each["reason"] for each in rejections(only(seen))] == [
        "1 validation error for Person\nage\n  Input should be a valid integer, unable to parse string as an integer"
        " [type=int_parsing]"
    ]
    assert rejections(only(seen))[0]["template"].startswith("age: ")  # or every field would be one cause
    assert "MARKER" not in json.dumps(seen.events)


def test_the_model_still_gets_the_users_own_feedback(model, seen):
    strategy = ToolStrategy(Person, handle_errors="Try again.")
    state = agent_for(response_format=strategy).invoke(ask(model.task(NEGATIVE, GOOD)))
    assert state["messages"][2].content == strategy.handle_errors == "Try again."


@pytest.mark.parametrize(
    ("strategy", "reply", "reason"),
    [
        ("tool", Reply("She was 36.", tool=""), "no structured output"),
        ("tool", Reply("age: 36"), "not valid JSON"),
        ("provider", Reply("She was 36."), "expected valid JSON"),
        ("provider", Reply('{"age', finish="length"), "token limit"),
    ],
)
def test_a_response_that_is_no_output_is_rejected_and_paid_for(strategy, reply, reason, model, seen):
    agent_for(strategy).invoke(ask(model.task(reply, GOOD)))
    assert figures(only(seen)) == ("accepted", 2, 300)
    assert reason in rejections(only(seen))[0]["reason"]


def test_a_call_that_middleware_retries_stays_in_its_attempt(model, seen):
    agent_for("provider").invoke(ask(model.task(OUTAGE, OUTAGE, GOOD)))
    assert figures(only(seen)) == ("accepted", 1, 100)
    assert [each.get("verdict") for each in steps(only(seen), "generate")] == ["error", None]


def test_model_calls_of_tools_and_middleware_are_spend(model, seen):
    model.asides["an aside"] = Reply("Yes.", tokens=7)

    @tool("look_up")
    def asking():
        """Give the year of birth."""
        return llm().invoke("an aside").content

    @wrap_model_call
    def routing(request, handler):
        llm().invoke("an aside")
        return handler(request)

    agent_for(tools=[asking], middleware=[routing]).invoke(ask(model.task(LOOK_UP, GOOD)))
    assert figures(only(seen)) == ("accepted", 1, 300 + 3 * 7)


def test_an_answer_without_a_schema_is_unverified(model, seen):
    agent_for(tools=[look_up], response_format=None).invoke(ask(model.task(LOOK_UP, Reply("36", tool=""))))
    assert figures(only(seen)) == ("unverified", 1, 300)


def test_a_wait_for_approval_is_a_pause_in_one_run(model, seen):
    approval = HumanInTheLoopMiddleware({"look_up": True})
    agent = agent_for(tools=[look_up], middleware=[approval], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    agent.invoke(ask(model.task(NEGATIVE, LOOK_UP, GOOD)), thread)
    assert figures(only(seen)) == ("paused", 1, 300)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    assert figures(only(seen)) == ("accepted", 2, 600)


@pytest.mark.parametrize("call", ["invoke", "astream"])
@pytest.mark.parametrize(("afterwards", "expected"), [(0, ("accepted", 1)), (1, ("unverified", 2))])
def test_with_agent_true_only_the_decorated_tools_make_and_check(afterwards, expected, call, model, seen):
    files = []

    @tool
    @vloop.generate
    def edit():
        """Change a file."""
        files.append("changed")

    @tool
    @vloop.verify(stage="tests")
    def run_tests():
        """Run the tests."""
        return bool(files)

    names = ["run_tests", "edit", "edit", "edit", "run_tests", *["edit"] * afterwards]
    prompt = model.task(*(Reply("{}", tool=name) for name in names), NEGATIVE, GOOD)
    agent = create_agent(llm(), [edit, run_tests], response_format=ToolStrategy(Person))
    CALLS[call](adapter.instrument(agent, loop="fix", agent=True), ask(prompt))
    assert figures(only(seen)) == (*expected, model.billed[prompt])
    assert not rejections(only(seen))


def test_a_graph_whose_model_calls_cannot_be_found_keeps_its_cost(model, seen, contained_faults, caplog):
    graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": llm().invoke(state["messages"])})
    adapter.instrument(graph.add_edge(START, "model").compile(), loop="ages").invoke(ask(model.task(GOOD)))
    assert figures(only(seen)) == ("unverified", 0, 100)
    assert contained_faults.pop("an agent's model calls could not be found")
    caplog.clear()
