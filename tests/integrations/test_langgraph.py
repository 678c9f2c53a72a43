import asyncio
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from langgraph.cache.memory import InMemoryCache as NodeCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt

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
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, OUTAGE
from vloop_otel.integrations import langgraph as adapter

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    prompt: str
    answer: str
    tries: int
    error: str | None


def llm(**options):
    return ChatOpenAI(model=MODEL, max_retries=1, stream_usage=True, **options)


def write(state):
    return {"answer": llm().invoke(state["prompt"]).content, "tries": state.get("tries", 0) + 1}


async def write_async(state):
    return {"answer": (await llm().ainvoke(state["prompt"])).content, "tries": state.get("tries", 0) + 1}


def check(state):
    try:
        Person.model_validate_json(state["answer"])
    except ValueError as error:
        return {"error": error.errors()[0]["msg"]}
    return {"error": None}


def graph_of(generate=write, verify=check, names=("generate", "verify"), limit=3, retry_policy=None, **compiling):
    builder = StateGraph(State).add_node(names[0], generate, retry_policy=retry_policy).add_node(names[1], verify)
    builder.add_edge(START, names[0]).add_edge(*names)
    builder.add_conditional_edges(names[1], lambda s: names[0] if s.get("error") and s["tries"] < limit else END)
    return builder.compile(**compiling)


def observed(*args, **kwargs):
    return adapter.instrument(graph_of(*args, **kwargs), loop="ages")


def inside_another(graph, **compiling):
    return StateGraph(State).add_node("inner", graph).add_edge(START, "inner").compile(**compiling)


class TestLangGraph(CancellableContract):
    adapter = adapter
    shows_its_limit = False

    def build(self, model):
        return graph_of()

    def build_async(self, model):
        return graph_of(write_async)

    def solve(self, graph, prompt):
        return Person.model_validate_json(graph.invoke({"prompt": prompt})["answer"]).age

    async def solve_async(self, graph, prompt):
        return Person.model_validate_json((await graph.ainvoke({"prompt": prompt}))["answer"]).age


def test_a_rejected_answer_that_is_routed_to_the_end_is_marked(model, seen):
    assert observed().invoke({"prompt": model.task(NEGATIVE)})["answer"] == NEGATIVE
    assert (only(seen).outcome, only(seen).events[-1]["returned_rejected"]) == ("exhausted", True)


def test_the_recursion_limit_is_exhaustion(model, seen):
    with pytest.raises(GraphRecursionError):
        observed(limit=99).invoke({"prompt": model.task(NEGATIVE)}, {"recursion_limit": 4})
    assert figures(only(seen)) == ("exhausted", 2, 300)


def test_nodes_with_other_names_must_be_named(model, seen):
    graph = graph_of(names=("a", "b"))
    with pytest.raises(ValueError, match=r"generate='NODE', verify='NODE'.*nodes are \['a', 'b'\]"):
        adapter.instrument(graph, loop="ages")
    with pytest.raises(ValueError, match="verify='c' names no node"):
        adapter.instrument(graph, loop="ages", generate="a", verify="c")
    adapter.instrument(graph, loop="ages", generate="a", verify=["b"]).invoke({"prompt": model.task(*FAIL_FAIL_PASS)})
    assert_fail_fail_pass(only(seen))
    assert {event["stage"] for event in steps(only(seen), "check")} == {"b"}


def test_one_node_may_do_both(model, seen):
    def both(state):
        return (update := write(state)) | check(update)

    graph = graph_of(both, lambda _: {}, names=("a", "b"))
    adapter.instrument(graph, loop="ages", generate="a", verify="a").invoke({"prompt": model.task(*FAIL_FAIL_PASS)})
    assert_fail_fail_pass(only(seen))


def test_candidates_that_are_sent_out_together_are_one_attempt_with_a_verdict_each(seen):
    class Drafts(TypedDict):
        draft: Annotated[list, operator.add]
        ok: Annotated[bool, operator.or_]

    builder = StateGraph(Drafts).add_node("verify", lambda text: {"ok": text["draft"] == "good"})
    builder.add_node("generate", lambda text: {"draft": [text]}).add_node("gather", lambda _: None)
    builder.add_conditional_edges(START, lambda _: [Send("generate", text) for text in ("good", "bad", "worse")])
    builder.add_edge("generate", "gather")
    builder.add_conditional_edges("gather", lambda state: [Send("verify", {"draft": each}) for each in state["draft"]])
    adapter.instrument(builder.compile(), loop="ages").invoke({"draft": []}, {"max_concurrency": 1})
    assert (only(seen).outcome, only(seen).attempts) == ("accepted", 1)
    assert len({event["candidate"] for event in steps(only(seen), "check")}) == 3


def test_a_nodes_own_cache_and_timeout_still_work(model, seen):
    builder = StateGraph(State).add_node("generate", write_async, timeout=60, cache_policy=CachePolicy())
    builder.add_node("verify", check).add_edge(START, "generate").add_edge("generate", "verify")
    graph, prompt = adapter.instrument(builder.compile(cache=NodeCache()), loop="ages"), model.task(GOOD)
    for _ in range(2):
        asyncio.run(graph.ainvoke({"prompt": prompt}))
    assert [len(steps(run, "generate")) for run in seen.runs] == [1, 0]


def test_an_edges_decorated_function_may_do_the_checking(model, seen):
    @vloop.verify
    def passes(state):
        error = check(state)["error"]
        return vloop.Verdict(error is None, error)

    builder = StateGraph(State).add_node("generate", write).add_edge(START, "generate")
    builder.add_conditional_edges("generate", lambda state: END if passes(state) else "generate")
    adapter.instrument(builder.compile(), loop="ages", verify=()).invoke({"prompt": model.task(*FAIL_FAIL_PASS)})
    assert_fail_fail_pass(only(seen))


def test_a_verdict_function_reads_any_output(model, seen):
    graph = adapter.instrument(graph_of(), loop="ages", verdict=lambda update: (False, "never enough"))
    graph.invoke({"prompt": model.task(GOOD)})
    assert [event["reason"] for event in rejections(only(seen))] == ["never enough"]


def test_an_output_without_a_verdict_is_unverified_and_warned_of(model, seen, caplog, contained_faults):
    observed(verify=lambda _: {"tries": 1}).invoke({"prompt": model.task(GOOD)})
    assert only(seen).outcome == "unverified"
    assert "verdict= function" in caplog.text
    caplog.clear()
    assert contained_faults.pop("no verdict could be read from a node's output")


def test_a_stream_is_the_same_and_its_consumer_is_outside_the_run(model, seen):
    expected = list(graph_of().stream({"prompt": model.task(*FAIL_FAIL_PASS)}))
    chunks = [(chunk, vloop.current_run()) for chunk in observed().stream({"prompt": model.task(*FAIL_FAIL_PASS)})]
    assert chunks == [(chunk, None) for chunk in expected]
    assert_fail_fail_pass(only(seen))


def test_a_stream_that_is_left_early_is_cancelled(model, seen):
    next(observed().stream({"prompt": model.task(GOOD)}))
    assert figures(only(seen)) == ("cancelled", 1, 100)


def test_an_event_stream_is_the_same(model, seen):
    async def events(graph):
        stream = graph.astream_events({"prompt": model.task(*FAIL_FAIL_PASS)})
        return sorted([(event["event"], event["name"]) async for event in stream])

    assert asyncio.run(events(observed(write_async))) == asyncio.run(events(graph_of(write_async)))
    assert_fail_fail_pass(only(seen))


def test_a_configured_copy_is_still_observed_and_drawn_alike(model, seen):
    graph = observed().with_config(tags=["nightly"])
    graph.batch([{"prompt": model.task(GOOD)}, {"prompt": model.task(*FAIL_FAIL_PASS)}])
    assert sorted(map(figures, seen.runs)) == [("accepted", 1, 100), ("accepted", 3, 600)]
    assert graph.get_graph().draw_mermaid() == graph_of().get_graph().draw_mermaid()


def test_a_nodes_retry_policy_makes_no_attempts(model, seen):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    observed(retry_policy=policy).invoke({"prompt": model.task(OUTAGE, OUTAGE, GOOD)})
    assert figures(only(seen)) == ("accepted", 1, 100)


def test_a_judges_tokens_are_spent_on_its_check(model, seen):
    def judge(state):
        llm().invoke(state["prompt"])
        return {"error": None}

    observed(verify=judge).invoke({"prompt": model.task(GOOD)})
    assert [event["input_tokens"] for event in only(seen).events[1:3]] == [100, 200]
    assert only(seen).events[2]["kind"] == "check"


def test_a_hit_in_the_models_cache_is_free(model, seen):
    cached, prompt = llm(cache=InMemoryCache()), model.task(GOOD)
    graph = observed(lambda state: {"answer": cached.invoke(state["prompt"]).content})
    for _ in range(2):
        graph.invoke({"prompt": prompt})
    assert [run.input_tokens for run in seen.runs] == [100, 0]


@pytest.mark.parametrize("states_usage", [False, True])
def test_decorated_nodes_count_once(model, seen, states_usage):
    @vloop.generate
    def generate(state):
        update = write(state)
        if states_usage:
            vloop.usage(input_tokens=100 * update["tries"], output_tokens=10)
        return update

    verify = vloop.verify(check, stage="own", verdict=lambda update: (not update["error"], update["error"]))
    observed(generate, lambda state: verify(state)).invoke({"prompt": model.task(*FAIL_FAIL_PASS)})
    assert figures(only(seen)) == ("accepted", 3, 600)
    assert len(steps(only(seen), "generate")) == 3
    assert [event["stage"] for event in steps(only(seen), "check")] == ["own"] * 3


@pytest.mark.parametrize("nested", [False, True])
def test_an_interrupt_pauses_the_run_and_resuming_goes_on_with_it(model, seen, nested):
    def review(state):
        return {"error": interrupt("Is it right?") or None}

    if nested:
        graph = inside_another(observed(verify=review), checkpointer=InMemorySaver())
    else:
        graph = observed(verify=review, checkpointer=InMemorySaver())
    graph.invoke({"prompt": model.task(NEGATIVE, GOOD)}, THREAD)
    assert figures(only(seen)) == ("paused", 1, 100)
    graph.invoke(Command(resume="too young"), THREAD)
    graph.invoke(Command(resume=""), THREAD)
    assert figures(only(seen)) == ("accepted", 2, 300)


def test_a_breakpoint_pauses_the_run_and_new_input_starts_another(model, seen):
    graph = observed(checkpointer=InMemorySaver(), interrupt_before=["verify"])

    async def main():
        for given in ({"prompt": model.task(GOOD)}, {"prompt": model.task(GOOD)}, None):
            await graph.ainvoke(given, THREAD)

    asyncio.run(main())
    assert list(map(figures, seen.runs)) == [("paused", 1, 100), ("accepted", 1, 100)]


def test_a_subgraph_that_hands_over_to_its_parent_has_not_failed(model, seen):
    graph = inside_another(observed(verify=lambda _: Command(graph=Command.PARENT, update={"error": None})))
    graph.invoke({"prompt": model.task(GOOD)})
    assert figures(only(seen)) == ("accepted", 1, 100)


def test_an_observed_graph_inside_another_pays_for_its_own_calls(model, seen):
    outer = adapter.instrument(inside_another(observed()), loop="outer", generate="inner", verify=())
    outer.invoke({"prompt": model.task(*FAIL_FAIL_PASS)})
    assert list(map(figures, seen.runs)) == [("unverified", 1, None), ("accepted", 3, 600)]


@pytest.mark.parametrize(
    ("update", "verdict", "reason"),
    [
        ({"ok": True, "error": "of the last try"}, "accepted", None),
        ({"is_valid": False, "feedback": "too long"}, "rejected", "too long"),
        ({"tests_passed": True, "feedback": "well done"}, "accepted", None),
        ({"status": "FAILED", "error_message": "no table"}, "rejected", "no table"),
        ({"verdict": "pass"}, "accepted", None),
        ({"error": "yes"}, "rejected", ""),
        ({"error": "no"}, "accepted", None),
        ({"has_errors": False}, "accepted", None),
        ({"validation_errors": ["no id", "no name"]}, "rejected", "no id\nno name"),
        ({"errors": []}, "accepted", None),
        ({"result": (False, "too slow")}, "rejected", "too slow"),
        ({"anything": vloop.Verdict(False, "odd")}, "rejected", "odd"),
        (Command(update={"feedback": "again"}, goto="generate"), "rejected", "again"),
    ],
)
def test_the_usual_forms_of_a_verdict_are_read(seen, update, verdict, reason):
    builder = StateGraph(dict).add_node("generate", lambda _: {"answer": "x"}).add_node("verify", lambda _: update)
    graph = builder.add_edge(START, "generate").add_edge("generate", "verify").compile()
    with suppress(GraphRecursionError):
        adapter.instrument(graph, loop="ages").invoke({}, {"recursion_limit": 3})
    (event,) = steps(only(seen), "check")
    assert (event["verdict"], event.get("reason", None if reason is None else "")) == (verdict, reason)


def test_an_adapter_whose_own_steps_are_the_attempts_refuses_the_agent_option():
    with pytest.raises(TypeError, match="has no option 'agent'"):
        adapter.instrument(object(), loop="ages", agent=True)
