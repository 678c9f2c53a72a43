"""The example for the OpenAI Agents SDK, which needs no adapter."""

import asyncio
import json
import runpy

import pytest
from agents import function_tool
from agents.models import openai_provider
from openai import InternalServerError

from tests.integrations.contract import assert_fail_fail_pass, figures, only, rejections, run_example
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, NEGATIVE, OUTAGE, Reply
from tests.support.needs import ROOT


@pytest.fixture
def example(model, monkeypatch):
    monkeypatch.setattr(openai_provider, "_http_client", None, raising=False)  # it belongs to one event loop
    return runpy.run_path(str(ROOT / "examples/frameworks/with_openai_agents.py"))


def test_the_schema_and_the_guardrail_reject_and_every_call_is_paid_for(model, seen):
    model.task(*FAIL_FAIL_PASS)
    run_example("openai_agents")
    assert_fail_fail_pass(only(seen))
    assert [check["stage"] for check in rejections(only(seen))] == ["generate", "plausible"]
    assert rejections(only(seen))[1]["reason"] == "No one has that age."
    assert only(seen).usd == pytest.approx((600 * 0.15 + 30 * 0.60) / 1e6)


def test_a_guardrail_that_always_trips_leaves_the_run_exhausted_and_stuck(example, model, seen):
    assert asyncio.run(example["extract"](model.task(NEGATIVE))) is None
    assert figures(only(seen)) == ("exhausted", 3, 600)
    assert only(seen).stuck


def test_rounds_of_tool_calls_are_spend_of_their_attempt(example, model, seen):
    example["agent"].tools.append(function_tool(lambda: "1815", name_override="look_up"))
    asyncio.run(example["extract"](model.task(Reply("{}"), Reply(NEGATIVE, tool=""), Reply(GOOD, tool=""))))
    assert figures(only(seen)) == ("accepted", 2, 600)


def test_a_refused_output_is_not_quoted(example, model, seen):
    asyncio.run(example["extract"](model.task('{"age": "MARKER"}', GOOD)))
    assert len(rejections(only(seen))) == 1
    assert "MARKER" not in json.dumps(seen.events)


def test_an_outage_is_an_error(example, model, seen):
    with pytest.raises(InternalServerError):
        asyncio.run(example["extract"](model.task(NEGATIVE, OUTAGE)))
    assert figures(only(seen)) == ("error", 2, 100)
