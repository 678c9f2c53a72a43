"""What every adapter promises. A framework's tests inherit these, and say how to build and call its loop."""

import asyncio
import json
import runpy
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from pydantic import BaseModel, Field

import vloop_otel as vloop
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, NOT_A_NUMBER, OUTAGE
from tests.support.needs import ROOT


class Person(BaseModel):
    age: int = Field(ge=0)


def chat(prompt):
    return [{"role": "user", "content": prompt}]


def ask(model, prompt):
    """The model's response as a dict, for loops that bring their own client."""
    body = json.dumps({"model": MODEL, "messages": chat(prompt)}).encode()
    with urllib.request.urlopen(f"{model.url}/chat/completions", body) as response:
        return json.load(response)


def text_of(response):
    return response["choices"][0]["message"]["content"]


def ask_and_report(model, prompt):
    response = ask(model, prompt)
    vloop.usage(input_tokens=response["usage"]["prompt_tokens"], output_tokens=10, model=MODEL)
    return text_of(response)


def figures(run):
    return run.outcome, run.attempts, run.input_tokens


def only(seen):
    (run,) = seen.runs
    return run


def steps(run, kind):
    return [event for event in run.events if event["kind"] == kind]


def rejections(run):
    return [event for event in steps(run, "check") if event["verdict"] == "rejected"]


def run_example(name):
    runpy.run_path(str(ROOT / "examples" / "frameworks" / f"with_{name}.py"), run_name="__main__")


def assert_fail_fail_pass(run):
    assert figures(run) == ("accepted", 3, 600)
    assert [(event["attempt"], event["input_tokens"]) for event in steps(run, "generate")] == [
        (1, 100),
        (2, 200),
        (3, 300),
    ]
    assert [event["attempt"] for event in rejections(run)] == [1, 2]
    assert len({event["fingerprint"] for event in rejections(run)}) == 2
    assert not run.stuck


class Contract:
    """`build(model)` gives the framework's object, with a limit of three attempts; `solve(target, prompt)` calls it."""

    adapter = None
    shows_its_limit = True

    def script(self, model, *replies):
        return model.task(*replies)

    def instrumented(self, model, **options):
        return self.adapter.instrument(self.build(model), loop="ages", **options)

    def test_fail_fail_pass_is_one_accepted_run_of_three_attempts(self, model, seen):
        assert self.solve(self.instrumented(model), self.script(model, *FAIL_FAIL_PASS)) == 36
        run = only(seen)
        assert_fail_fail_pass(run)
        assert (run.loop, run.output_tokens) == ("ages", 30)
        assert run.usd == pytest.approx((600 * 0.15 + 30 * 0.60) / 1e6)
        assert run.events[0].get("max_attempts") == (3 if self.shows_its_limit else None)

    def test_three_rejections_are_exhausted_and_stuck(self, model, seen):
        with suppress(Exception):
            self.solve(self.instrumented(model), self.script(model, NEGATIVE))
        assert figures(only(seen)) == ("exhausted", 3, 600)
        assert only(seen).stuck

    def test_a_provider_error_is_no_rejection(self, model, seen):
        with suppress(Exception):
            self.solve(self.instrumented(model), self.script(model, OUTAGE))
        assert figures(only(seen)) == ("error", 1, None)
        assert not steps(only(seen), "check")

    def test_a_provider_error_after_a_rejection_is_no_exhaustion(self, model, seen):
        with suppress(Exception):
            self.solve(self.instrumented(model), self.script(model, NEGATIVE, OUTAGE))
        assert figures(only(seen)) == ("error", 2, 100)
        assert len(rejections(only(seen))) == 1

    def test_a_transport_retry_is_no_attempt(self, model, seen):
        self.solve(self.instrumented(model), self.script(model, OUTAGE, GOOD))
        assert figures(only(seen)) == ("accepted", 1, 100)

    def test_instrumenting_twice_counts_once_under_the_later_name(self, model, seen):
        twice = self.adapter.instrument(self.instrumented(model), loop="again")
        self.solve(twice, self.script(model, *FAIL_FAIL_PASS))
        assert_fail_fail_pass(only(seen))
        assert only(seen).loop == "again"

    def test_the_target_itself_is_left_as_it_was(self, model, seen):
        target = self.build(model)
        assert isinstance(self.adapter.instrument(target, loop="ages"), type(target))
        with vloop.run("outer"):
            assert self.solve(target, self.script(model, GOOD)) == 36
        assert only(seen).loop == "outer"
        assert not steps(only(seen), "check")

    def test_the_options_of_a_loop_are_passed_on(self, model, seen):
        options = {"version": "v2", "variant": "b", "max_attempts": 7}
        self.solve(self.instrumented(model, task=lambda *_, **__: "t1", **options), self.script(model, GOOD))
        assert only(seen).events[0].items() >= (options | {"task": "t1"}).items()

    def test_a_wrong_target_or_option_fails_at_once(self, model):
        with pytest.raises(TypeError, match=r"adapter takes .*, not a str"):
            self.adapter.instrument("client", loop="ages")
        with pytest.raises(TypeError, match="no option 'versoin'"):
            self.instrumented(model, versoin="v2")
        with pytest.raises(ValueError, match="max_attempts must be 1 or more"):
            self.instrumented(model, max_attempts=0)

    def test_the_example_runs(self, model, seen):
        self.script(model, *FAIL_FAIL_PASS)
        run_example(self.adapter.__name__.rpartition(".")[2])
        assert (only(seen).outcome, only(seen).attempts) == ("accepted", 3)


class CallContract(Contract):
    """For loops that run in the caller's process. `build_async` and `solve_async` are as their sync namesakes."""

    def overlapping(self, model):
        """Prompts whose first requests are all in flight at once, and the figures of their runs."""
        scripts = [(GOOD,), (NOT_A_NUMBER, GOOD), FAIL_FAIL_PASS, (NEGATIVE,)]
        model.together = threading.Barrier(len(scripts))
        expected = [("accepted", 1, 100), ("accepted", 2, 300), ("accepted", 3, 600), ("exhausted", 3, 600)]
        return [self.script(model, *script) for script in scripts], expected

    def test_calls_in_threads_stay_apart(self, model, seen):
        target, (prompts, expected) = self.instrumented(model), self.overlapping(model)
        with ThreadPoolExecutor(len(prompts)) as pool:
            for prompt in prompts:
                pool.submit(self.solve, target, prompt)
        assert sorted(map(figures, seen.runs)) == expected

    def test_calls_in_tasks_stay_apart(self, model, seen):
        target = self.adapter.instrument(self.build_async(model), loop="ages")
        prompts, expected = self.overlapping(model)

        async def main():
            await asyncio.gather(*(self.solve_async(target, prompt) for prompt in prompts), return_exceptions=True)

        asyncio.run(main())
        assert sorted(map(figures, seen.runs)) == expected
        assert not any("parent_run_id" in run.events[0] for run in seen.runs)

    def test_an_async_call_counts_alike_and_leaves_nothing_current(self, model, seen):
        target = self.adapter.instrument(self.build_async(model), loop="ages")

        async def main():
            return await self.solve_async(target, self.script(model, *FAIL_FAIL_PASS)), vloop.current_run()

        assert asyncio.run(main()) == (36, None)
        assert_fail_fail_pass(only(seen))

    def test_a_generate_step_takes_as_long_as_its_request(self, model, seen):
        model.delay_s = 0.05
        self.solve(self.instrumented(model), self.script(model, *FAIL_FAIL_PASS))
        run = only(seen)
        durations = [event["duration_s"] for event in steps(run, "generate")]
        assert min(durations) >= 0.05
        assert sum(durations) <= (run.events[-1]["ts"] - run.events[0]["ts"]) / 1e9

    def test_a_run_inside_another_is_its_child(self, model, seen):
        with vloop.run("outer") as outer:
            self.solve(self.instrumented(model), self.script(model, GOOD))
            assert vloop.current_run() is outer
        assert seen.runs[1].events[0]["parent_run_id"] == outer.id
        assert [run.input_tokens for run in seen.runs] == [None, 100]

    def test_spans_around_requests_nest_under_the_run_and_add_no_tokens(self, model, seen, traced, monkeypatch):
        tracer, exporter = traced
        connect = socket.socket.connect

        def traced_connect(connection, address):  # where an LLM instrumentation's span would be open
            tracer.start_span("chat", attributes={"gen_ai.usage.input_tokens": 100}).end()
            return connect(connection, address)

        monkeypatch.setattr(socket.socket, "connect", traced_connect)
        self.solve(self.instrumented(model), self.script(model, GOOD))
        spans = {span.name: span for span in exporter.get_finished_spans()}
        assert spans["chat"].context.trace_id == spans["loop ages"].context.trace_id
        assert only(seen).input_tokens == 100


class CancellableContract(CallContract):
    def test_a_cancelled_call_is_cancelled(self, model, seen):
        target = self.adapter.instrument(self.build_async(model), loop="ages")
        prompt, model.together = self.script(model, GOOD), threading.Barrier(2)

        async def main():
            call = asyncio.create_task(self.solve_async(target, prompt))
            while not model.together.n_waiting and not call.done():
                await asyncio.sleep(0.005)
            call.cancel()
            await asyncio.wait([call])
            model.together.wait()
            assert call.cancelled()

        asyncio.run(main())
        assert only(seen).outcome == "cancelled"
        assert not rejections(only(seen))
