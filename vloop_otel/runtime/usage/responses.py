"""Finds the usage in a provider's response or chunk, as an object or as a dict, without importing its SDK."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from inspect import getattr_static
from traceback import walk_tb
from types import FunctionType
from typing import Any, Literal

import orjson

from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import suppress
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.usage.counts import Counts, copied, event_fields, fields_of, is_counted

PLAIN = (str, bytes, int, float, type(None))
_PLAIN_TYPES = frozenset({*PLAIN, bool, type(NOTHING)})


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What one call used. Input includes the tokens read from and written to the provider's cache.

    None means unknown. Give `usd` to set the price yourself; otherwise the tokens are priced by `model`.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    usd: float | None = None
    model: str | None = None
    provider: str | None = None


USAGE_FIELDS = frozenset(field.name for field in fields(Usage))

_USAGE = ("usage", "usage_metadata", "usageMetadata", "tokenUsage")
_MODEL = ("model", "model_version", "modelVersion", "model_name", "model_id")
_ID = ("id", "response_id", "responseId")
_ASKED_FOR = (*_USAGE, "response", "message", "_hidden_params")  # of any object, even if it takes a property
# What holds a response: a stream's event, a raw response, a batch's result, an exception, a framework's result.
_HOLDERS = (
    *("response", "message", "delta", "data", "metadata", "chunk", "x_groq", "meta", "http_response", "_response"),
    *("result", "body", "raw", "completion", "last_completion", "ai_message", "context_wrapper"),
)
_BEDROCK_METRICS = "amazon-bedrock-invocationMetrics"
_BEDROCK_HEADERS = {
    f"x-amzn-bedrock-{words}-token-count": name
    for words, name in {
        "input": "inputTokens",
        "output": "outputTokens",
        "cache-read-input": "cacheReadInputTokens",
        "cache-write-input": "cacheWriteInputTokens",
    }.items()
}
_LOOSE = ("prompt_eval_count", "eval_count", "generation_token_count")  # Ollama, and Llama on Bedrock
_ANY_SIGN = frozenset({*_USAGE, *_LOOSE, _BEDROCK_METRICS, "billed_units", "ResponseMetadata", "_hidden_params"})
_ANY_NAME = frozenset({*_ANY_SIGN, *_HOLDERS, "bytes", "_content"})
_MAY_BE_BILLED = re.compile("token|seconds|characters|usd", re.I)  # in a usage whose shape only the price list knows
# What LangChain keeps only in its copy of the provider's own usage.
_LEFT_OUT = ("cost", "cost_details", "is_byok", "cost_in_usd_ticks", "server_tool_use", "cache_creation")
_TIERS = ("service_tier", "speed", "inference_geo")
_TOOL_CALLS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
_SELLERS_BY_ID = {"msg_bdrk_": "aws.bedrock", "msg_vrtx_": "gcp.vertex_ai", "gen-": "openrouter"}
_SELLERS_BY_SDK = ("groq", "together", "cerebras", "ollama")
_MENTIONS_USAGE = re.compile(rb'"(usage|billed_units|eval_count)')
_PARSERS = ("openai.", "anthropic.", "langchain_core.output_parsers.", "instructor.")


@dataclass(slots=True)
class Reading:
    """What a response or a chunk says of its call."""

    source: object
    counts: Counts
    model: str | None = None
    provider: str | None = None
    id: object = None
    # The whole call; a share that adds to others; the totals so far; or the two ends of a stream of Anthropic's.
    part: Literal["whole", "share", "totals", "start", "last"] = "totals"
    unbilled: bool = False  # a framework answered from its cache

    def events(self) -> list[Event]:
        """The fields of an event for each model that was paid; none if nothing was counted."""
        counts, unpriced = self.counts, "the stream ended before its usage came" * (self.part == "start")
        calls = [(self.model, counts)]
        if self.unbilled:
            return [self._named(self.model, event_fields(counts) | {"usd": 0.0})]
        if not is_counted(counts) and not (self.model and self._is_foreign()):
            return []
        if each_request := counts.pop("request_usage_entries", None):  # the OpenAI Agents SDK's sum
            if len(each_request) == counts.get("requests"):
                calls = [(self.model, each) for each in each_request]
        elif by_model := counts.pop("by_model", None):
            calls = [(each.pop("model"), each) for each in by_model]
        for each in counts.pop("iterations", None) or ():  # of Anthropic's; these two are not in its totals
            if each.get("type") in ("compaction", "advisor_message"):
                calls.append((each.get("model") or self.model, each | {k: counts[k] for k in _TIERS if k in counts}))
            elif each.get("type") == "fallback_message":
                unpriced = "another model took over part of the call"
        return [self._named(model, event_fields(each, unpriced)) for model, each in calls]

    def _is_foreign(self) -> bool:
        return any(map(_MAY_BE_BILLED.search, self.counts)) and event_fields(self.counts).keys() == {"billing"}

    def _named(self, model: str | None, event: Event) -> Event:
        if model:
            event["model"] = clean_name(model)
        if self.provider:
            event["provider"] = clean_name(self.provider)
        return event


def may_hold_usage(result: object) -> bool:
    """A quick no for the commonest results: text, a flag, and (ok, reason)."""
    if type(result) is tuple and len(result) == 2:
        return type(result[0]) not in _PLAIN_TYPES or type(result[1]) not in _PLAIN_TYPES
    return type(result) not in _PLAIN_TYPES


def read(value: object, depth: int = 3) -> Reading | None:
    """What a response or a chunk says, or something that holds one. No stream or body is consumed."""
    if isinstance(value, PLAIN):
        return None
    held = held_by(value)
    if (names := held.keys()).isdisjoint(_ANY_NAME):
        return None
    if not names.isdisjoint(_ANY_SIGN) and (reading := _response(value, held)) is not None:
        return reading
    if (body := json_body(held)) is not None:
        if (reading := read(body, 2)) is not None:
            reading.source = value
        return reading
    for name in _HOLDERS if depth else ():
        if name in held and (reading := read(held[name], depth - 1)) is not None:
            reading.model = reading.model or _text(held, _MODEL)
            reading.provider = reading.provider or ("groq" if name == "x_groq" else None)
            if held.get("type") == "message_start":
                reading.part = "start"
            if "custom_id" in held:  # a line of a batch's results
                reading.counts["service_tier"] = "batch"
            return reading
    return None


def read_bare(usage: object) -> Reading | None:
    """A response's usage, handed over alone."""
    return Reading(usage, counts) if not isinstance(usage, PLAIN) and is_counted(counts := copied(usage)) else None


def read_failure(error: BaseException | None) -> Reading | None:
    """The response in an exception or its cause, or in the hands of the SDK's parser that raised it."""
    for _ in range(4):
        if not isinstance(error, Exception):
            break
        held: list[object] = [vars(error)]
        for frame, _ in reversed(list(walk_tb(error.__traceback__))):
            if str(frame.f_globals.get("__name__")).startswith(_PARSERS):
                values = (each[0] if type(each) is list and each else each for each in frame.f_locals.values())
                held += (each for each in values if hasattr(type(each), "__pydantic_fields__"))
        for reading in map(read, held):
            if reading is not None and is_counted(reading.counts):
                return reading
        error = error.__cause__
    return None


def json_body(held: Mapping[str, Any]) -> Any:
    """The JSON in a chunk of Bedrock's, or in an HTTP response that has already been read and mentions usage."""
    body = held.get("bytes")
    if body is None and type(body := held.get("_content")) is bytes and not _MENTIONS_USAGE.search(body):
        return None
    if type(body) is bytes and body[:1] in b"{ \n":
        with suppress(ValueError):
            return orjson.loads(body)
    return None


def held_by(value: object) -> Mapping[str, Any]:
    """The fields of what may be a response, with its usage even if that is a property."""
    if type(value) is dict:
        return value
    kind: type = type(value)
    if _has_plain_fields(kind):
        return fields_of(value) if hasattr(value, "__pydantic_extra__") else value.__dict__
    if isinstance(value, Mapping):  # which may load each value that it is asked for
        known = {name: value[name] for name in _ANY_NAME if name in value}
        return known and {**fields_of(value), **known}
    asked = {name: found for name in _ASKED_FOR if (found := getattr(value, name, None)) is not None}
    if not asked.keys().isdisjoint(_USAGE):
        asked |= {name: getattr(value, name, None) for name in (*_MODEL, *_ID)}
    return {**fields_of(value), **asked}


@lru_cache(maxsize=512)
def _has_plain_fields(kind: type) -> bool:
    """Whether `fields_of` gives all that `getattr` would, which is slow to miss."""
    catches_all = hasattr(kind, "__getattr__") or isinstance(kind.__getattribute__, FunctionType)
    if issubclass(kind, Mapping | type) or (catches_all and not hasattr(kind, "__pydantic_fields__")):
        return False
    return bool(kind.__dictoffset__) and not any(getattr_static(kind, name, None) for name in (*_ASKED_FOR, *_MODEL))


def _any(held: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if (found := held.get(name)) is not None:
            return found
    return None


def _text(held: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    return found if isinstance(found := _any(held, names), str) and found else None


def _response(response: object, held: Mapping[str, Any]) -> Reading | None:
    hidden = fields_of(held.get("_hidden_params"))  # LiteLLM's, which has a stream's usage unless that was asked for
    about = held.get("response_metadata")  # LangChain's
    headers = fields_of(fields_of(held["ResponseMetadata"]).get("HTTPHeaders")) if "ResponseMetadata" in held else {}
    usage = _any(held, (_BEDROCK_METRICS, *_USAGE, "billed_units"))
    if usage is None:
        usage = about.get("token_usage") or None if type(about) is dict else hidden.get("usage")
    if usage is None:
        usage = {name: held[name] for name in _LOOSE if held.get(name) is not None}
        usage |= {"prompt_token_count": held.get("prompt_token_count")} if usage else {}
        usage |= {name: int(headers[key]) for key, name in _BEDROCK_HEADERS.items() if key in headers}
        if not usage and not about:
            return None
    counts = {} if isinstance(usage, PLAIN) else copied(usage)
    reading = Reading(response, counts, _text(held, _MODEL), _seller(response, held, hidden), _text(held, _ID))
    if "billed_units" in counts:  # Cohere also counts a preamble that it does not bill
        counts = reading.counts = counts["billed_units"]
        reading.part = "whole"
    elif _BEDROCK_METRICS in held:
        reading.counts = {key: count for key, count in counts.items() if "Token" in key}
        reading.part = "last"
    elif "inputTokens" in counts or "eval_count" in counts or "billed_units" in held:
        reading.part = "whole"
    elif held.get("type") == "message_delta":
        reading.part = "last"
    elif reading.id is None and _text(held, ("object", "type")) in ("chat.completion", "response", "message"):
        reading.part = "whole"
    reading.unbilled = hidden.get("cache_hit") is True
    if type(about) is dict:
        _from_langchain(reading, held, about)
        held = {**about, "output": held.get("content"), "candidates": [about]}
    if (tier := _any(held, ("service_tier", "serviceTier")) or headers.get("x-amzn-bedrock-service-tier")) is not None:
        reading.counts["service_tier"] = tier if isinstance(tier, str) else fields_of(tier).get("type", "")
    if latency := held.get("performanceConfigLatency") or fields_of(held.get("performanceConfig")).get("latency"):
        reading.counts["latency"] = latency
    if type(usd := held.get("total_cost_usd")) in (int, float):  # Claude Code, whose `usage` has only the main model
        by_model = fields_of(_any(held, ("modelUsage", "model_usage"))).items()
        counts |= {"cost": usd, "by_model": [copied(each) | {"model": name} for name, each in by_model]}
    if tools := _tools(held, reading.model or "", counts.pop("grounding_tool_count", [])):
        reading.counts["tools"] = tools
    return reading if reading.counts or about else None


def _from_langchain(reading: Reading, message: Mapping[str, Any], about: dict[str, Any]) -> None:
    counts, own = reading.counts, fields_of(_any(about, ("token_usage", "usage")))
    counts |= copied({name: each[name] for each in (own, about) for name in (*_LEFT_OUT, *_TIERS) if name in each})
    for tier in counts.get("input_token_details", {}).keys() & {"flex", "priority"}:
        counts.setdefault("service_tier", tier)
    reading.model = reading.model or _text(about, _MODEL)
    if (provider := _text(about, ("model_provider",))) != "openai":  # as it calls any host with that interface
        reading.provider = reading.provider or provider
    reading.unbilled = counts.get("total_cost") == 0
    reading.part = "share" if message.get("type") == "AIMessageChunk" else "whole"


def _seller(response: object, held: Mapping[str, Any], hidden: Mapping[str, Any]) -> str | None:
    """Who was paid, where the model's name would not say."""
    if "eval_count" in held or held.get("system_fingerprint") == "fp_ollama":
        return "ollama"
    if (sdk := type(response).__module__.partition(".")[0]) in _SELLERS_BY_SDK:
        return sdk
    if held.get("x_groq") is not None:
        return "groq"
    name = _text(held, _ID) or ""
    by_id = next((seller for prefix, seller in _SELLERS_BY_ID.items() if name.startswith(prefix)), None)
    return by_id or _text(hidden, ("custom_llm_provider",))


def _tools(held: Mapping[str, Any], model: str, listed: list[Counts]) -> dict[str, int]:
    """The provider's own tools, as Gemini's interactions list them, or where only the output shows that they ran."""
    tools = {each.get("type", "").replace("google_search", "web_searches"): each.get("count", 0) for each in listed}
    if type(output := held.get("output")) is list:  # OpenAI, which does not bill the opening of a page that it found
        for item in map(fields_of, output):
            tool = _TOOL_CALLS.get(str(item.get("type")))
            if (
                tool
                and item.get("status") != "failed"
                and fields_of(item.get("action")).get("type") in (None, "search")
            ):
                tools[tool] = tools.get(tool, 0) + 1
    if type(candidates := held.get("candidates")) is list:
        for candidate in map(fields_of, candidates):
            grounding = fields_of(_any(candidate, ("grounding_metadata", "groundingMetadata")))
            if queries := set(filter(None, _any(grounding, ("web_search_queries", "webSearchQueries")) or ())):
                tools["web_searches"] = len(queries)
    if "gemini-2" in model and tools.get("web_searches"):  # billed by the prompt until Gemini 3
        tools["web_searches"] = 1
    if model.startswith("gpt-") and "-search-" in model:  # these search at every call
        tools.setdefault("web_searches", 1)
    return tools
