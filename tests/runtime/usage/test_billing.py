"""Each billed part has its own rate, or the step has no price and says why."""

import json
import subprocess
import sys
from collections import UserDict
from decimal import Decimal
from types import SimpleNamespace

import pytest
from genai_prices.data import providers
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice, Provider, UsageExtractor, UsageExtractorMapping
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.output_parsers import JsonOutputParser
from prometheus_client import CollectorRegistry

import vloop_otel as vloop
from tests.runtime.usage.answers import SONNET, listed
from tests.support.commands import vloop_json
from tests.support.loops import events, only, write


def chat(model, read=1000, wrote=200, **more):
    head = {name: more.pop(name) for name in ("id", "service_tier", "x_groq", "system_fingerprint") if name in more}
    return {"model": model, "usage": {"prompt_tokens": read, "completion_tokens": wrote, **more}, **head}


def message(model=SONNET, read=1000, wrote=200, **more):
    return {"model": model, "usage": {"input_tokens": read, "output_tokens": wrote, **more}}


def converse(read=1000, wrote=200, **more):
    return {"usage": {"inputTokens": read, "outputTokens": wrote}, **more}


def counts(read=1000, wrote=200, **more):
    return {"input_tokens": read, "output_tokens": wrote, "total_tokens": read + wrote, **more}


def both(first, second):
    return tuple(a + b for a, b in zip(first, second, strict=True))


def spent(seen):
    run = only(seen.runs)
    return pytest.approx((run.input_tokens, run.output_tokens, run.usd))


REASONING = {"completion_tokens_details": {"reasoning_tokens": 150}}
PRICED = {
    "an output that only the total shows": (
        {"model": "gpt-5", "usage": {"prompt_tokens": 1000, "total_tokens": 1200}},
        listed("gpt-5"),
    ),
    "an input that only the total shows": (
        {"model": "gpt-5", "usage": {"completion_tokens": 200, "total_tokens": 1200}},
        listed("gpt-5"),
    ),
    "a list of responses without ids": (
        [chat("gpt-5", 500, 100) | {"object": "chat.completion"} for _ in range(2)],
        listed("gpt-5"),
    ),
    "a message of LangChain's with only the provider's usage": (
        AIMessage("x", response_metadata={"model_name": "gpt-5", "token_usage": chat("gpt-5")["usage"]}),
        listed("gpt-5"),
    ),
    "reasoning within the completion, from a maker that usually leaves it out": (
        chat("grok-3-mini", total_tokens=1200, num_sources_used=0, queue_time=0.1, **REASONING),
        listed("grok-3-mini"),
    ),
    "thoughts that only the total shows": (
        chat("gemini-2.5-flash", total_tokens=1700),
        listed("gemini-2.5-flash", wrote=700),
    ),
    "cached tokens that only the total includes": (
        chat(SONNET, total_tokens=1800, cache_read_input_tokens=600),
        listed(SONNET, 1600, cache_read_tokens=600),
    ),
    "Perplexity's reasoning, citations and searches": (
        chat("perplexity/sonar-deep-research", reasoning_tokens=90, citation_tokens=50, num_search_queries=4),
        listed(
            "sonar-deep-research",
            wrote=340,
            provider="perplexity",
            output_reasoning_tokens=90,
            output_citation_tokens=50,
            web_searches=4,
        ),
    ),
    "image tokens in": (
        message("gpt-image-1", input_tokens_details={"text_tokens": 100, "image_tokens": 900}),
        listed("gpt-image-1", input_image_tokens=900),
    ),
    "image tokens out": (
        {
            "modelVersion": "gemini-2.5-flash-image",
            "usageMetadata": {
                "promptTokenCount": 1000,
                "candidatesTokenCount": 200,
                "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 190}],
            },
        },
        listed("gemini-2.5-flash-image", output_image_tokens=190),
    ),
    "a realtime session's audio, partly cached": (
        {
            "type": "response.done",
            "model": "gpt-realtime",
            "response": message(
                None,
                input_token_details={
                    "audio_tokens": 900,
                    "cached_tokens": 300,
                    "cached_tokens_details": {"audio_tokens": 300},
                },
                output_token_details={"audio_tokens": 150},
            ),
        },
        listed(
            "gpt-realtime",
            input_audio_tokens=900,
            output_audio_tokens=150,
            cache_read_tokens=300,
            cache_audio_read_tokens=300,
            cache_image_read_tokens=0,
        ),
    ),
    "an interaction with Gemini": (
        {
            "model": "gemini-2.0-flash",
            "usage": {
                "total_input_tokens": 1000,
                "total_output_tokens": 50,
                "total_thought_tokens": 150,
                "grounding_tool_count": [{"type": "google_search", "count": 3}],
                "input_tokens_by_modality": [{"modality": "audio", "tokens": 900}],
            },
        },
        listed("gemini-2.0-flash", input_audio_tokens=900, web_searches=1),
    ),
    "the body of Llama on Bedrock": (
        {"model": "us.meta.llama3-3-70b-instruct-v1:0", "prompt_token_count": 1000, "generation_token_count": 200},
        listed("meta.llama3-3-70b-instruct-v1:0", provider="aws"),
    ),
    "a long context": (message(read=250_000), listed(SONNET, 250_000)),
    "two calls that are long only together": (
        [message(read=150_000) | {"id": name} for name in "ab"],
        both(*[listed(SONNET, 150_000)] * 2),
    ),
    "compaction, which is not in the totals": (
        message(iterations=[{"type": "compaction", **counts(9000, 50)}, {"type": "message", **counts()}]),
        both(listed(SONNET), listed(SONNET, 9000, 50)),
    ),
    "an advisor": (
        message(iterations=[{"type": "advisor_message", "model": "claude-opus-4-6", **counts()}]),
        both(listed(SONNET), listed("claude-opus-4-6")),
    ),
    "a line of a batch's results": (
        {"custom_id": "1", "response": {"body": chat("gpt-5", service_tier="default")}},
        listed("gpt-5", context={"processing": "batch"}),
    ),
    "xAI's own figure": (chat("grok-9", cost_in_usd_ticks=25 * 10**8), (1000, 200, 0.25)),
    "Perplexity's own figure": (chat("sonar", cost={"request_cost": 0.2, "total_cost": 0.25}), (1000, 200, 0.25)),
    "a call that a router gave for free": (chat("gpt-5", cost=0), (1000, 200, 0)),
    "a router's fee and the bill for one's own key": (
        chat("gpt-5", cost=0.05, is_byok=True, cost_details={"upstream_inference_cost": 1}),
        (1000, 200, 1.05),
    ),
    "a host that names itself": (
        chat("llama-3.3-70b-versatile", x_groq={"id": "r"}, service_tier="on_demand"),
        listed("llama-3.3-70b-versatile", provider="groq"),
    ),
    "LangChain's copy of Anthropic's usage": (
        AIMessage(
            "a",
            usage_metadata=counts(input_token_details={"cache_creation": 0, "ephemeral_1h_input_tokens": 500}),
            response_metadata={"model_name": SONNET, "usage": {"server_tool_use": {"web_search_requests": 2}}},
        ),
        listed(SONNET, cache_write_tokens=500, cache_write_1h_tokens=500, web_searches=2),
    ),
    "a hit in LangChain's cache": (
        AIMessage("a", response_metadata={"model_name": "gpt-5"}).model_copy(
            update={"usage_metadata": counts(total_cost=0)}
        ),
        (1000, 200, 0),
    ),
}
UNPRICED = {
    "no rate for service_tier scale": chat("gpt-5", service_tier="scale"),
    "no rate for service_tier flex": chat("gpt-4o", service_tier="flex"),
    "no rate for inference_geo us": message(inference_geo="us"),
    "no rate for speed fast": message(speed="fast"),
    "no rate for latency optimized": converse(model="amazon.nova-pro-v1:0", performanceConfig={"latency": "optimized"}),
    "no rate for input audio tokens": chat("gpt-4o-audio-preview", prompt_tokens_details={"audio_tokens": 9}),
    "no rate for web searches": chat("gpt-4o-search-preview"),
    "no rate for code executions": message("gpt-5") | {"output": [{"type": "code_interpreter_call"}]},
    "no rate for image generations": message("gpt-5") | {"output": [{"type": "image_generation_call"}]},
    "no rate for cache write 1h tokens": message("gpt-5", cache_creation={"ephemeral_1h_input_tokens": 9}),
    "its token counts do not add up, or overlap": chat("gpt-audio-mini", prompt_tokens_details={"audio_tokens": 5000}),
    "the router reported only its own fee": chat("gpt-5", cost=0.05, is_byok=True),
    "a self-hosted model has no list price": chat("deepseek-r1", system_fingerprint="fp_ollama"),
    "the model is not in the price list": chat("deepseek-ai/deepseek-r1"),
}


@pytest.mark.parametrize("name", PRICED)
def test_what_is_billed_is_priced(name, seen):
    response, right = PRICED[name]
    with vloop.run("sql") as run:
        write(response)
    assert right == spent(seen)
    assert run.usd == pytest.approx(right[2])
    assert not any("billing" in event for event in seen.events)


@pytest.mark.parametrize("why", UNPRICED)
def test_a_part_without_a_rate_leaves_the_step_unpriced_and_says_so(why, seen):
    with vloop.run("sql") as run:
        write(UNPRICED[why])
    assert (spent(seen), run.usd, only(events(seen, "generate"))["unpriced"]) == ((1000, 200, None), None, why)


def test_an_input_that_was_not_counted_is_not_free(seen):
    with vloop.run("sql"):
        write({"model": "gpt-5", "usage": {"completion_tokens": 200}})
    assert (only(seen.runs).usd, only(events(seen, "generate"))["unpriced"]) == (None, "its input was not counted")


ARN = "arn:aws:bedrock:us-east-1:123456789012:"


@pytest.mark.parametrize(
    ("model", "usd"),
    [
        (f"global.anthropic.{SONNET}-v1:0", 3),
        (f"us.anthropic.{SONNET}-v1:0", 3.3),
        (f"bedrock/converse/apac.anthropic.{SONNET}-v1:0", 3.3),
        (f"{ARN}inference-profile/global.anthropic.{SONNET}-v1:0", 3),
        (f"{ARN}foundation-model/amazon.nova-pro-v1:0", 0.8),
        (f"{ARN}application-inference-profile/a1b2c3", None),
    ],
)
def test_bedrock_is_priced_by_its_model_id_even_if_the_response_names_the_makers(model, usd, seen):
    named = {"model": SONNET, "id": "msg_bdrk_1"} if SONNET in model else {}
    with vloop.run("sql"):
        vloop.generate(lambda: converse(1000, 0, **named), model=model)()
    assert only(seen.runs).usd == pytest.approx(usd and usd / 1000)


def test_a_reported_cost_is_on_the_event_at_once_unless_the_user_gives_one(seen, tracing):
    with vloop.run("sql"):
        write(chat("gpt-5", cost=0.25))
        vloop.generate(lambda: write(chat("gpt-5", cost=0.25)), usd=1)()
    assert [span.attributes.get("vloop.usd") for span in tracing.finished()] == [0.25, None, 1, None]


def test_a_declared_model_can_name_its_host(seen):
    with vloop.run("sql"):
        vloop.generate(lambda: chat("llama-3.3-70b-versatile"), model="groq/llama-3.3-70b-versatile")()
    assert listed("llama-3.3-70b-versatile", provider="groq") == spent(seen)


def test_a_provider_that_only_the_price_list_knows_needs_no_code_of_ours(seen):
    mappings = [
        UsageExtractorMapping("tokens_heard", "input_tokens"),
        UsageExtractorMapping("tokens_said", "output_tokens"),
    ]
    model = ModelInfo(
        "acme-1", ClauseEquals("acme-1"), prices=ModelPrice(input_mtok=Decimal(1), output_mtok=Decimal(5))
    )
    extractors = [UsageExtractor("usage", mappings)]
    providers.append(Provider("acme", "Acme", "", model_match=model.match, extractors=extractors, models=[model]))
    try:
        with vloop.run("sql") as run:
            write({"model": "acme-1", "usage": {"tokens_heard": 1000, "tokens_said": 200}})
        assert (spent(seen), run.usd) == ((1000, 200, 0.002), 0.002)
    finally:
        providers.pop()


def chunk(read, wrote, name="a"):
    return AIMessageChunk("x", id=name, usage_metadata=counts(read, wrote))


STREAMS = {
    "shares, with the input first": [chunk(1000, 0), chunk(0, 100), chunk(0, 100, "other")],
    "shares, with the input last": [chunk(0, 100), chunk(0, 50), chunk(1000, 50)],
    "shares that the program has added up": [chunk(1000, 50), chunk(1000, 120), chunk(1000, 200)],
    "shares of two calls": [chunk(500, 50), chunk(0, 50), chunk(500, 50, "b"), chunk(0, 50, "b")],
    "shares in OpenAI's shape": [chat("gpt-5", 1000, 50), chat("gpt-5", 0, 50), chat("gpt-5", 0, 100)],
    "shares that leave the input out": [chat("gpt-5", 1000, 100), {"usage": {"completion_tokens": 100}}],
    "running totals that leave it out": [chat("gpt-5", 1000, 100), {"usage": {"completion_tokens": 200}}],
    "running totals": [chat("gpt-5", wrote=wrote, id="a") for wrote in (50, 120, 200)],
    "two calls without ids": [{"metadata": converse(500, 100)} for _ in range(2)],
    "a last total whose input is zero": [
        {"type": "message_start", "message": message("gpt-5", 1000, 1)},
        {"type": "message_delta", "usage": {"input_tokens": 0, "output_tokens": 200}},
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_shares_are_added_and_running_totals_are_not(name, seen):
    with vloop.run("sql"):
        list(vloop.generate(lambda: (yield from STREAMS[name]), model="gpt-5")())
    assert listed("gpt-5") == spent(seen)


def test_the_users_prices_cover_all_tokens_and_the_list_adds_the_tools(seen):
    vloop.configure(prices={name: {"input": 1, "output": 5} for name in (SONNET, "own")})
    searches = {"server_tool_use": {"web_search_requests": 2}}
    with vloop.run("sql"):
        write(message(service_tier="priority", cost=9))
        write(message(**searches))
        write(message("own", **searches))
        vloop.generate(lambda: message("own", cost=9, **searches), usd=0.5)()
    assert [event.get("usd") for event in events(seen, "generate")] == pytest.approx([0.002, 0.022, None, 0.5])


def test_a_response_that_is_changed_afterwards_keeps_its_price(seen):
    response = chat("gpt-audio-mini", prompt_tokens_details={"audio_tokens": 900})
    with vloop.run("sql"):
        write(response)
        response["usage"]["prompt_tokens_details"]["audio_tokens"] = 1
    assert listed("gpt-audio-mini", input_audio_tokens=900) == spent(seen)


def test_what_a_resumed_run_has_spent_includes_every_part(seen):
    with vloop.run("sql") as run:
        write(chat("gpt-5", service_tier="flex"))
        carrier = json.loads(json.dumps(run.carrier()))
    assert vloop.resume(carrier).usd == pytest.approx(only(seen.runs).usd)


def test_a_long_step_keeps_the_price_of_each_call(seen):
    with vloop.run("sql") as run:
        vloop.generate(lambda: [vloop.usage(model=SONNET, input_tokens=1000) for _ in range(900)])()
    assert run.usd == pytest.approx(only(seen.runs).usd) == 2.7


def test_a_check_does_not_pay_for_the_response_that_it_hands_back_or_fails_to_parse(seen):
    with vloop.run("sql"):
        reply = write(AIMessage("no JSON", usage_metadata=counts(), response_metadata={"model_name": "gpt-5"}))
        vloop.verify(lambda given: (True, given))(reply)
        with pytest.raises(ValueError, match="Invalid json"):
            vloop.verify(JsonOutputParser().invoke, rejects=ValueError)(reply)
    assert listed("gpt-5") == spent(seen)


def test_a_billed_call_is_found_in_the_cause_of_an_exception(seen):
    cut_short = ValueError()
    cut_short.completion = chat("gpt-5")

    def extract():
        raise RuntimeError("gave up") from cut_short

    with vloop.run("sql"), pytest.raises(RuntimeError):
        vloop.generate(vloop.generate(extract))()
    assert listed("gpt-5") == spent(seen)


def test_a_body_that_is_read_by_a_property_is_left_alone(seen):
    class Download(SimpleNamespace):
        data = body = raw = property(lambda self: pytest.fail("it was read"))

    with vloop.run("sql"):
        write(Download())
    assert only(seen.runs).input_tokens is None


def test_data_that_only_looks_like_a_response_is_not_one(seen):
    class Archive(UserDict):
        def __getitem__(self, key):
            pytest.fail("it was loaded")

    with vloop.run("sql"):
        vloop.generate(lambda: {"model": "Civic", "usage": {"km": 90, "cost": 5}}, model="gpt-5")()
        vloop.verify(lambda: Archive(big=1), verdict=lambda _: True)()
    assert (only(events(seen, "generate"))["model"], only(seen.runs).usd) == ("gpt-5", None)


def test_usage_is_read_from_slots_and_properties(seen):
    class Counts:
        __slots__ = ()
        prompt_tokens, completion_tokens = property(lambda _: 1000), property(lambda _: 200)

    class Response:
        model, usage = "gpt-5", property(lambda _: Counts())

    with vloop.run("sql"):
        write(Response())
    assert listed("gpt-5") == spent(seen)


def test_two_instrumentations_may_disagree_on_the_input_of_one_call(seen, tracing):
    @vloop.generate
    def call():
        both = [
            tracing.get_tracer(str(read)).start_span("chat", attributes=gen_ai("gpt-5", read)) for read in (1000, 4)
        ]
        for each in both:
            each.end()
        return chat("gpt-5")

    with vloop.run("sql"):
        call()
    assert listed("gpt-5") == spent(seen)


def span(tracing, maker="instrumentation", **attributes):
    tracing.get_tracer(maker).start_span("chat", attributes=attributes).end()


def gen_ai(model, read=1000, **more):
    tokens = {"input_tokens": read, "output_tokens": 200, **more}
    return {"gen_ai.request.model": model} | {f"gen_ai.usage.{name}": count for name, count in tokens.items()}


def open_inference(model, **more):
    tokens = {"prompt": 1000, "completion": 200, **more}
    return {"llm.model_name": model} | {f"llm.token_count.{name}": count for name, count in tokens.items()}


@pytest.mark.parametrize(
    "attributes",
    [
        gen_ai(SONNET, **{"cache_write.input_tokens": 500}),
        gen_ai(SONNET, **{"cache_creation.input_tokens": 500}),
        open_inference(SONNET, **{"prompt_details.cache_write": 500}),
    ],
)
def test_cache_writes_are_read_from_each_kind_of_span(attributes, seen, tracing):
    with vloop.run("sql"):
        vloop.generate(lambda: span(tracing, **attributes))()
    assert listed(SONNET, cache_write_tokens=500) == spent(seen)


def test_a_span_that_leaves_out_cached_tokens_does_not_hide_the_steps_other_calls(seen, tracing):
    @vloop.generate
    def plan_and_write():
        for read, wrote in ((5000, 600), (10, 200)):
            tokens = {"gen_ai.usage.input_tokens": read, "gen_ai.usage.output_tokens": wrote}
            span(tracing, **{"gen_ai.request.model": SONNET}, **tokens)
        return message(read=10, cache_read_input_tokens=990)

    with vloop.run("sql"):
        plan_and_write()
    assert both(listed(SONNET, 5000, 600), listed(SONNET, cache_read_tokens=990)) == spent(seen)


def test_each_call_counts_once_among_two_instrumentations_and_the_response(seen, tracing):
    @vloop.generate
    def plan_and_write():
        for model in ("gpt-5-mini", "gpt-5-mini"):
            span(tracing, "otel", **gen_ai(model, 50))
            span(tracing, "openinference", **open_inference(model, prompt=50))
        span(tracing, "otel", **gen_ai("gpt-5"))
        span(tracing, "openinference", **open_inference("gpt-5"))
        return chat("gpt-5")

    with vloop.run("sql"):
        plan_and_write()
    assert both(listed("gpt-5"), both(*[listed("gpt-5-mini", 50)] * 2)) == spent(seen)


def test_the_cost_metric_goes_by_the_model_that_was_paid(seen):
    vloop.configure(registry=(registry := CollectorRegistry()))
    with vloop.run("sql"):
        write([chat("gpt-5", id="a", service_tier="flex"), chat("own", id="b", cost=0.25)])
    vloop.flush(60)
    names = ("gpt-5", "own")
    paid = [registry.get_sample_value("vloop_model_cost_usd_total", {"loop": "sql", "model": each}) for each in names]
    assert paid == pytest.approx([listed("gpt-5", context={"service_tier": "flex"})[2], 0.25])


KILLED = """
import os, sys, vloop_otel as vloop
vloop.configure()
with vloop.run("sql"):
    usage = {"prompt_tokens": 1000, "completion_tokens": 200}
    vloop.generate(lambda: {"model": "gpt-5", "service_tier": "flex", "usage": usage})()
os._exit("genai_prices" in sys.modules)
"""


def test_another_process_prices_what_one_that_died_never_did(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, check=True)
    right = listed("gpt-5", context={"service_tier": "flex"})[2]
    assert vloop_json(tmp_path, "report")["loops"][0]["generate_usd"] == pytest.approx(right)
