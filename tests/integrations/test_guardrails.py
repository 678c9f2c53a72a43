import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from guardrails import AsyncGuard, Guard
from guardrails.errors import ValidationError
from guardrails.validators import FailResult, PassResult, Validator, register_validator
from pydantic import BaseModel, Field

from tests.integrations.contract import (
    CancellableContract,
    Person,
    ask,
    ask_and_report,
    assert_fail_fail_pass,
    chat,
    figures,
    only,
    rejections,
    steps,
    text_of,
)
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE
from vloop_otel.integrations import guardrails as adapter

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Could not obtain an event loop")


@register_validator("tests/age", data_type="string")
class HasAge(Validator):
    def _validate(self, value, metadata):
        try:
            Person.model_validate_json(value)
        except ValueError as error:
            return FailResult(
                error_message=error.errors()[0]["msg"], fix_value=GOOD if self.on_fail_descriptor == "fix" else None
            )
        return PassResult()


@register_validator("tests/sign", data_type="integer")
class NotNegative(Validator):
    def _validate(self, value, metadata):
        return FailResult(error_message="is negative") if value < 0 else PassResult()


def guard_of(on_fail="reask", kind=Guard):
    return kind().use(HasAge(on_fail=on_fail))


def observed(*args):
    return adapter.instrument(guard_of(*args), loop="ages")


def request(prompt):
    """Guardrails leaves the first prompt out when it asks again, so the task travels as the `user` too."""
    return {"model": f"openai/{MODEL}", "messages": chat(prompt), "user": prompt, "num_reasks": 2, "max_retries": 1}


def own_model(model, prompt, asking=ask_and_report):
    def llm_api(*, messages, **_):
        return asking(model, prompt)

    return llm_api


class TestGuardrails(CancellableContract):
    adapter = adapter

    def build(self, model):
        return guard_of()

    def build_async(self, model):
        return guard_of(kind=AsyncGuard)

    def solve(self, guard, prompt):
        return Person.model_validate_json(guard(**request(prompt)).validated_output).age

    async def solve_async(self, guard, prompt):
        return Person.model_validate_json((await guard(**request(prompt))).validated_output).age


def test_a_custom_model_may_report_its_usage(model, seen):
    guard = observed()
    guard(own_model(model, model.task(*FAIL_FAIL_PASS)), messages=chat("How old?"), num_reasks=2)
    assert_fail_fail_pass(only(seen))
    assert len(guard.history.last.iterations) == 3


def test_an_async_custom_model_counts_alike(model, seen):
    prompt = model.task(*FAIL_FAIL_PASS)

    async def llm_api(*, messages, **_):
        return ask_and_report(model, prompt)

    asyncio.run(observed("reask", AsyncGuard)(llm_api=llm_api, messages=chat("How old?"), num_reasks=2))
    assert_fail_fail_pass(only(seen))


def test_a_custom_models_tokens_are_otherwise_unknown(model, seen):
    observed()(own_model(model, model.task(GOOD), lambda *args: text_of(ask(*args))), messages=chat("How old?"))
    assert figures(only(seen)) == ("accepted", 1, None)


def test_a_custom_model_that_fails_is_an_error(model, seen):
    with pytest.raises(Exception, match="500"):
        observed()(own_model(model, model.task(NEGATIVE, 500)), messages=chat("How old?"))
    assert figures(only(seen)) == ("error", 2, 100)
    assert len(steps(only(seen), "generate")) == 2


def test_more_calls_at_once_than_the_history_keeps_stay_apart(model, seen):
    guard, model.together = observed(), threading.Barrier(12)
    with ThreadPoolExecutor(12) as pool:
        for prompt in [model.task(NEGATIVE, GOOD) for _ in range(12)]:
            pool.submit(guard, own_model(model, prompt), messages=chat("How old?"))
    assert list(map(figures, seen.runs)) == [("accepted", 2, 300)] * 12


def test_the_schema_and_a_fields_validator_are_stages(model, seen):
    class Age(BaseModel):
        age: int = Field(json_schema_extra={"validators": [NotNegative(on_fail="reask")]})

    guard = adapter.instrument(Guard.for_pydantic(Age), loop="ages")
    guard(own_model(model, model.task("no idea", NEGATIVE, GOOD)), messages=chat("How old?"), num_reasks=2)
    assert_fail_fail_pass(only(seen))
    assert [(event["stage"], event["reason"]) for event in rejections(only(seen))] == [
        ("schema", "Output is not parseable as JSON"),
        ("NotNegative", "$.age: is negative"),
    ]


@pytest.mark.parametrize(("on_fail", "outcome"), [("noop", "exhausted"), ("refrain", "exhausted"), ("fix", "accepted")])
def test_the_outcome_follows_the_guards_own(seen, on_fail, outcome):
    assert observed(on_fail).validate(NEGATIVE).validation_passed == (outcome == "accepted")
    assert (only(seen).outcome, len(rejections(only(seen)))) == (outcome, 1)


def test_a_guard_that_raises_on_a_rejection_is_exhausted(model, seen):
    with pytest.raises(ValidationError):
        observed("exception")(**request(model.task(NEGATIVE)))
    assert figures(only(seen)) == ("exhausted", 1, 100)


def test_a_validator_that_crashes_is_an_error(seen):
    with pytest.raises(TypeError):
        adapter.instrument(Guard().use(NotNegative()), loop="ages").parse("text")
    assert (only(seen).outcome, steps(only(seen), "check")[-1]["verdict"]) == ("error", "error")


def test_a_stream_passes_unrecorded(model, seen):
    chunks = observed("noop")(**request(model.task(GOOD)), stream=True)
    assert "".join(chunk.raw_llm_output for chunk in chunks) == GOOD
    assert not seen.events
