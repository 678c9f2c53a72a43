"""Tokens and dollars: read from every source, and counted once."""

import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

import vloop_otel as vloop
from tests.support.loops import check, events, only, write
from vloop_otel.model.pricing import price

FIELDS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")


def chat(text="a", tokens=100, model="gpt-4o", **more):
    usage = {"prompt_tokens": tokens, "completion_tokens": 10}
    return {"model": model, "choices": [{"message": {"content": text}}], "usage": usage, **more}


def as_objects(value):
    if isinstance(value, dict):
        return SimpleNamespace(**{key: as_objects(each) for key, each in value.items()})
    return list(map(as_objects, value)) if isinstance(value, list) else value


SHAPES = {
    "OpenAI chat": {
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 60}}
    },
    "OpenAI responses": {
        "usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 60}}
    },
    "Anthropic": {"usage": {"input_tokens": 40, "output_tokens": 20, "cache_read_input_tokens": 60}},
    "Gemini": {
        "usageMetadata": {
            "promptTokenCount": 100,
            "candidatesTokenCount": 5,
            "thoughtsTokenCount": 15,
            "cachedContentTokenCount": 60,
        }
    },
    "LiteLLM for Anthropic": {"usage": {"prompt_tokens": 100, "completion_tokens": 20, "cache_read_input_tokens": 60}},
    "LangChain": {
        "usage_metadata": {"input_tokens": 100, "output_tokens": 20, "input_token_details": {"cache_read": 60}}
    },
    "Bedrock": {"usage": {"inputTokens": 40, "outputTokens": 20, "cacheReadInputTokens": 60}},
}


@pytest.mark.parametrize("form", [dict, as_objects, lambda response: ("text", response)])
@pytest.mark.parametrize("provider", SHAPES)
def test_usage_is_read_from_a_response_with_cached_tokens_counted_once(provider, form, seen):
    with vloop.run("sql"):
        write(form(SHAPES[provider]))
    assert [only(events(seen, "generate")).get(field) for field in FIELDS] == [100, 20, 60, None]


def test_each_kind_of_token_has_its_own_price(seen):
    usage = {
        "input_tokens": 5,
        "output_tokens": 0,
        "cache_read_input_tokens": 128_955,
        "cache_creation_input_tokens": 1_253,
    }
    with vloop.run("sql"):
        write({"model": "claude-sonnet-4-20250514", "usage": usage})
    assert only(seen.runs).input_tokens == 130_213
    assert only(seen.runs).usd == pytest.approx((5 * 3 + 128_955 * 0.3 + 1_253 * 3.75) / 1e6)


def test_our_prices_equal_those_of_genai_prices_for_every_model_of_the_large_providers():
    when, compared = datetime(2026, 6, 1, tzinfo=UTC), 0
    providers = {"openai", "anthropic", "google", "deepseek", "perplexity"}
    for provider in (each for each in get_snapshot().providers if each.id in providers):
        for model in (each for each in provider.models if each.is_match(each.id)):
            for size in (1000, 400_000):  # some prices rise in tiers
                event = {"model": model.id, "provider": provider.id, "ts": int(when.timestamp()) * 10**9}
                event |= {"input_tokens": size, "output_tokens": 70, "cached_tokens": 300, "cache_write_tokens": 50}
                price(event)
                usage = Usage(input_tokens=size, output_tokens=70, cache_read_tokens=300, cache_write_tokens=50)
                theirs = calc_price(usage, model.id, provider_id=provider.id, genai_request_timestamp=when)
                assert event.get("usd", 0) == pytest.approx(float(theirs.total_price)), model.id
                compared += 1
    assert compared > 200


@pytest.mark.parametrize("model", ["openai/gpt-4o", "azure/gpt-4o", "GPT-4o", "my-proxy/gpt-4o", "gpt-4o-2024-08-06"])
def test_a_model_is_found_under_the_names_that_routers_give_it(model):
    event = {"model": model, "input_tokens": 10**6}
    price(event)
    assert event["usd"] == 2.5


@pytest.mark.parametrize(
    "event",
    [
        {"model": "home-made", "input_tokens": 5},
        {"model": "gpt-4o"},
        {"input_tokens": 5},
        {"model": 7, "input_tokens": 5},
        {"model": "gpt-4o", "input_tokens": "5"},
    ],
)
def test_what_cannot_be_priced_is_left_unpriced_and_never_zero(event):
    price(event)
    assert "usd" not in event


def test_the_users_prices_come_first_and_cover_dated_releases(seen):
    vloop.configure(prices={"gpt-4o": {"input": 1, "output": 2, "cached": 0}})
    with vloop.run("sql"):
        write(chat(model="gpt-4o-2024-08-06"))
        vloop.generate(lambda: vloop.usage(input_tokens=100, cached_tokens=50), model="gpt-4o")()
    assert [event["usd"] for event in events(seen, "generate")] == pytest.approx([120e-6, 50e-6])


def test_each_phase_has_its_own_price(seen, clock):
    def think(candidate):
        clock.now += 1800
        return True

    with vloop.run("sql"):
        vloop.generate(chat, usd=0.012)()
        check(True, usd=0.0002)
        check(chat(tokens=10**6), stage="judge", verdict=lambda response: True)
        vloop.verify(think, kind="human", usd=1, usd_per_hour=80)("a")
    assert only(events(seen, "generate"))["usd"] == 0.012
    assert [event["usd"] for event in events(seen, "check")] == pytest.approx([0.0002, 2.5001, 41])


def test_usage_adds_up_and_replaces_what_the_response_says(seen):
    @vloop.generate
    def two_calls():
        vloop.usage(input_tokens=30, output_tokens=1)
        vloop.usage(input_tokens=100, output_tokens=10)
        return chat()

    with vloop.run("sql"):
        two_calls()
    event = only(events(seen, "generate"))
    assert (event["input_tokens"], event["output_tokens"], event["model"]) == (130, 11, "gpt-4o")


def test_a_stated_price_stands_for_the_tokens_of_the_response(seen):
    with vloop.run("sql"):
        vloop.generate(lambda: vloop.usage(usd=Decimal("0.5")) or chat())()
    assert (only(seen.runs).input_tokens, only(seen.runs).usd) == (100, 0.5)


def test_a_step_that_uses_two_models_prices_each(seen):
    @vloop.verify
    def panel(candidate):
        vloop.usage(input_tokens=10**6, model="gpt-4o")
        vloop.usage(input_tokens=10**6, model="gpt-4o-mini")
        return True

    with vloop.run("sql"):
        panel(write("a"))
    assert (only(events(seen, "check"))["usd"], only(events(seen, "usage"))["usd"]) == (2.5, 0.15)
    assert only(events(seen, "usage"))["stage"] == "panel"


def test_usage_survives_a_step_that_fails_and_may_come_between_steps(seen):
    with pytest.raises(OSError, match="cut off"), vloop.run("sql"):  # noqa: PT012
        vloop.usage(usd=0.25)
        vloop.generate(lambda: vloop.usage(usd=0.5) or write.__wrapped__(OSError("cut off")))()
    assert (only(seen.runs).usd, only(seen.runs).attempts) == (0.75, 1)


def test_a_usage_function_reads_any_result(seen):
    with vloop.run("sql"):
        vloop.generate(lambda: ("a", 7), usage=lambda result: vloop.Usage(output_tokens=result[1]))()
        vloop.generate(lambda: ("a", 7), usage=lambda result: {"output_tokens": result[1], "usd": 1})()
    assert (only(seen.runs).output_tokens, only(seen.runs).usd) == (14, 1)


def test_a_response_from_litellms_cache_costs_nothing(seen):
    with vloop.run("sql"):
        write(chat(_hidden_params={"cache_hit": True}))
    assert only(seen.runs).usd == 0


def test_usage_of_zeros_is_unknown_and_litellms_late_usage_is_read(seen):
    @vloop.generate(model="gpt-4o")
    def stream():
        hidden = {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
        yield {"choices": [], "_hidden_params": hidden}
        hidden["usage"] = {"prompt_tokens": 8, "completion_tokens": 5}

    with vloop.run("sql"):
        write(chat() | {"usage": {"prompt_tokens": 0, "completion_tokens": 0}})
        list(stream())
    assert [event.get("input_tokens") for event in events(seen, "generate")] == [None, 8]


def test_a_response_is_paid_for_once_however_it_is_handed_on(seen):
    inner = vloop.loop(lambda: write(chat()), name="inner")
    with vloop.run("outer"):
        response = vloop.generate(lambda: inner(), model="gpt-4o")()
        vloop.verify(lambda given: given, rejects=ValueError)(response)
        vloop.generate(lambda: write(chat(tokens=7)))()
    assert {run.loop: run.input_tokens for run in seen.runs} == {"outer": 7, "inner": 100}


def test_responses_with_the_same_text_are_the_same_candidate_and_choices_are_several(seen):
    with vloop.run("sql"):
        for n in range(2):
            check((False, f"{n} failed"), write(chat("same", id=f"r{n}")))
        write(chat() | {"choices": [{"message": {"content": text}} for text in "ab"]})
    assert only(seen.runs).stuck
    assert [event["attempt"] for event in events(seen, "generate")] == [1, 2, 3, 3]


def llm_span(tracing, tokens=100, **more):
    attributes = {"gen_ai.usage.input_tokens": tokens, "gen_ai.request.model": "gpt-4o", **more}
    return tracing.get_tracer("instrumentation").start_as_current_span("chat", attributes=attributes)


def test_tokens_come_from_child_spans_when_only_text_is_returned(seen, tracing):
    @vloop.generate
    def agent():
        with llm_span(tracing, 300), tracing.get_tracer("app").start_as_current_span("tool"):  # a framework's sum
            with llm_span(tracing, 100), llm_span(tracing, 100):  # two instrumentations, one inside the other
                pass
            for _ in range(2):  # and side by side
                with llm_span(tracing, 200, **{"gen_ai.response.id": "r1"}):
                    pass
        return "text"

    with vloop.run("sql"):
        agent()
    assert (only(seen.runs).input_tokens, only(seen.runs).usd) == (300, pytest.approx(0.00075))
    assert "gen_ai.usage.input_tokens" not in tracing.finished()[-2].attributes


@pytest.mark.parametrize("answer", [chat, lambda: vloop.usage(input_tokens=100), lambda: "text"])
def test_the_total_is_the_same_with_an_instrumentation_active(answer, seen, tracing):
    @vloop.generate
    def call():
        with llm_span(tracing):
            return answer()

    with vloop.run("outer"):
        vloop.generate(vloop.loop(call, name="inner"))()
    assert {run.loop: run.input_tokens for run in seen.runs} == {"outer": None, "inner": 100}


def test_a_run_that_a_hook_feeds_inside_a_step_is_not_counted_again_from_spans(seen, tracing):
    @vloop.generate
    def framework():
        run = vloop.run("inner").start()
        with llm_span(tracing):
            run.generated("a", usage=chat())
        run.end()

    with vloop.run("outer"):
        framework()
    assert {run.loop: run.input_tokens for run in seen.runs} == {"outer": None, "inner": 100}


OFF_THREAD = """
import sys, threading, prometheus_client, vloop_otel as vloop
class Watch:
    def find_spec(self, name, *_):
        if name == "genai_prices":
            print("imported by", threading.current_thread().name)
sys.meta_path.insert(0, Watch())
vloop.configure(registry=prometheus_client.REGISTRY)
with vloop.run("sql") as run:
    run.generated("a", model="gpt-4o", usage=vloop.Usage(input_tokens=10**6))
vloop.flush(60)
print(prometheus_client.REGISTRY.get_sample_value("vloop_cost_usd_total", {"loop": "sql", "phase": "generate"}))
"""


def test_the_cost_metric_gets_list_prices_that_the_calling_thread_never_loads():
    output = subprocess.check_output([sys.executable, "-c", OFF_THREAD], text=True)
    assert output.splitlines() == ["imported by vloop-prices", "2.5"]
