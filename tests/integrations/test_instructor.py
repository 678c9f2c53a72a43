import asyncio
import json
import signal

import instructor
import openai
import pytest
from instructor.cache import AutoCache
from instructor.core import Hooks, IncompleteOutputException, InstructorRetryException
from pydantic import BaseModel, field_validator

import vloop_otel as vloop
from tests.integrations.contract import (
    CancellableContract,
    Person,
    assert_fail_fail_pass,
    chat,
    figures,
    only,
    rejections,
    steps,
)
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE, Reply
from vloop_otel.integrations import instructor as adapter


def request(prompt, response_model=Person, **more):
    return {"model": MODEL, "messages": chat(prompt), "response_model": response_model, "max_retries": 2, **more}


class TestInstructor(CancellableContract):
    adapter = adapter

    def build(self, model):
        return instructor.from_openai(openai.OpenAI(max_retries=1))

    def build_async(self, model):
        return instructor.from_openai(openai.AsyncOpenAI(max_retries=1))

    def solve(self, client, prompt):
        return client.chat.completions.create(**request(prompt)).age

    async def solve_async(self, client, prompt):
        return (await client.chat.completions.create(**request(prompt))).age


@pytest.fixture
def client(model):
    return adapter.instrument(instructor.from_openai(openai.OpenAI()), loop="ages")


def test_create_with_completion_keeps_the_users_hooks_and_instructors_totals(model, seen, client):
    heard, hooks = [], Hooks()
    client.on("parse:error", heard.append)
    hooks.on("parse:error", heard.append)
    _, completion = client.create_with_completion(**request(model.task(*FAIL_FAIL_PASS), hooks=hooks))
    assert (len(heard), completion.usage.prompt_tokens) == (4, 600)
    assert_fail_fail_pass(only(seen))


def test_a_patched_function_is_a_target_too(model, seen):
    create = adapter.instrument(instructor.patch(create=openai.OpenAI().chat.completions.create), loop="first")
    adapter.instrument(create, loop="ages")(**request(model.task(*FAIL_FAIL_PASS)))
    assert_fail_fail_pass(only(seen))


def test_a_patched_client_is_a_target_and_an_unpatched_one_is_not(model, seen):
    with pytest.raises(TypeError, match="from_openai"):
        adapter.instrument(openai.OpenAI(), loop="ages")
    patched = instructor.patch(openai.OpenAI())
    for client in (adapter.instrument(patched, loop="ages"), patched):
        client.chat.completions.create(**request(model.task(*FAIL_FAIL_PASS)))
    assert_fail_fail_pass(only(seen))


def test_a_reason_does_not_quote_the_output(model, seen, client):
    client.create(**request(model.task('{"age": "MARKER"}', "MARKER is no JSON", GOOD)))
    assert len(rejections(only(seen))) == 2
    assert "MARKER" not in json.dumps(seen.events)


def test_a_truncated_output_is_a_rejection_that_was_paid_for(model, seen, client):
    with pytest.raises(IncompleteOutputException):
        client.create(**request(model.task(Reply('{"ag', finish="length"))))
    assert figures(only(seen)) == ("exhausted", 1, 100)
    assert "max_tokens" in rejections(only(seen))[0]["reason"]


def test_a_validator_that_crashes_is_an_error(model, seen, client):
    class Fragile(BaseModel):
        age: int

        @field_validator("age")
        @classmethod
        def look_up(cls, age):
            return {}[age]

    with pytest.raises(InstructorRetryException):
        client.create(**request(model.task(GOOD), Fragile))
    assert only(seen).outcome == "error"
    assert [(check["verdict"], check["error"]) for check in steps(only(seen), "check")] == [("error", "KeyError")]


def test_a_decorated_validator_counts_once(model, seen, client):
    @vloop.verify(stage="sign", rejects=ValueError)
    def positive(age):
        if age < 0:
            raise ValueError("is negative")
        return age

    class Checked(BaseModel):
        age: int
        _positive = field_validator("age")(lambda age: positive(age))

    client.create(**request(model.task(*FAIL_FAIL_PASS), Checked))
    assert_fail_fail_pass(only(seen))
    assert [check["stage"] for check in rejections(only(seen))] == ["schema", "sign"]


def test_a_cache_hit_and_a_call_without_a_schema_are_no_runs(model, seen, client):
    prompt, cache = model.task(GOOD), AutoCache()
    for _ in range(2):
        assert client.create(**request(prompt, cache=cache)).age == 36
    client.create(**request(prompt, None))
    assert figures(only(seen)) == ("accepted", 1, 100)


def test_a_stream_ends_its_run_when_it_has_been_read(model, seen, client):
    stream = client.create_partial(**request(model.task(GOOD)))
    assert (only(seen).outcome, vloop.current_run()) == (None, None)
    assert list(stream)[-1].age == 36
    assert figures(only(seen)) == ("accepted", 1, None)


def test_a_stream_that_is_dropped_is_cancelled(model, seen, client):
    client.create_partial(**request(model.task(GOOD)))
    assert only(seen).outcome == "cancelled"


def test_a_bad_item_in_an_async_stream_is_a_rejection(model, seen):
    client = adapter.instrument(instructor.from_openai(openai.AsyncOpenAI()), loop="ages")

    async def main():
        return [each async for each in client.create_iterable(**request(model.task(f'{{"tasks": [{NEGATIVE}]}}')))]

    with pytest.raises(ValueError, match="greater than"):
        asyncio.run(main())
    assert figures(only(seen)) == ("exhausted", 1, None)


def test_a_time_limit_that_lands_in_our_hook_reaches_the_program(model, seen):
    class Timeout(Exception):
        pass

    def handler(signum, frame):
        raise Timeout

    client = instructor.from_openai(openai.OpenAI(api_key="none"))
    client = adapter.instrument(client, loop="ages", task=lambda **_: signal.raise_signal(signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(Timeout):
            client.create(**request(model.task(GOOD)))
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert vloop.current_run() is None
