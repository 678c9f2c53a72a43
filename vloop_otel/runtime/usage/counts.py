"""One call's counts, copied from its response, and the event fields that they give.

Only the four totals are worked out here, since spans and the user's own prices need them at once. The rest is
passed on as `billing`, for genai-prices to read on another thread.
"""

from collections.abc import Mapping
from enum import Enum
from itertools import islice
from typing import Any

from vloop_otel.model.billing import Call, billing
from vloop_otel.model.events import MAX_COUNT, Event
from vloop_otel.model.verdicts import member

Counts = dict[str, Any]

# A number counts at the first of its paths that has one.
_INPUT = (
    *("prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount", "inputTokens"),
    *("inputTokenCount", "prompt_eval_count", "total_input_tokens"),
)
_OUTPUT = (
    *("completion_tokens", "output_tokens", "candidates_token_count", "candidatesTokenCount", "outputTokens"),
    *("outputTokenCount", "eval_count", "total_output_tokens", "generation_token_count"),
    *("response_token_count", "responseTokenCount"),
)
_TOTAL = ("total_tokens", "total_token_count", "totalTokenCount", "totalTokens")
_CACHED = (
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),  # OpenAI
    "input_token_details.cached_tokens",
    *("cached_content_token_count", "cachedContentTokenCount", "total_cached_tokens"),  # Gemini
    *(f"input_token_details.{tier}cache_read" for tier in ("", "flex_", "priority_")),  # LangChain
    *("cache_read_tokens", "cached_tokens", "cached_input_tokens", "prompt_cache_hit_tokens"),
)
_WRITTEN = (
    *("prompt_tokens_details.cache_creation_tokens", "prompt_tokens_details.cache_write_tokens"),
    *(f"input_token_details.{tier}cache_creation" for tier in ("", "flex_", "priority_")),
    *("input_tokens_details.cache_write_tokens", "cache_write_tokens"),
)
_COST = ("cost", "cost.total_cost", "estimated_cost", "costUSD")  # OpenRouter, Perplexity, DeepInfra, Claude Code
# Anthropic and Bedrock report these beside the input; all others within it.
_CACHED_BESIDE = ("cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITTEN_BESIDE = (
    *("cache_creation_input_tokens", "cacheCreationInputTokens"),
    *("cacheWriteInputTokens", "cacheWriteInputTokenCount"),
)
# Gemini bills these and reports them apart.
_TOOL_INPUT = ("tool_use_prompt_token_count", "toolUsePromptTokenCount", "total_tool_use_tokens")
_THOUGHTS = ("thoughts_token_count", "thoughtsTokenCount", "total_thought_tokens")
_REASONING = (
    *("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"),
    *("output_token_details.reasoning", "output_tokens_details.thinking_tokens", "reasoning_output_tokens"),
)
_PATHS = (*_INPUT, *_OUTPUT, *_TOTAL, *_CACHED, *_WRITTEN, *_CACHED_BESIDE, *_WRITTEN_BESIDE, *_TOOL_INPUT, *_THOUGHTS)
_TOTALS = frozenset((*_INPUT, *_OUTPUT))

# The shapes of frameworks and gateways, which genai-prices has no extractors for, under its names.
_PARTS = {
    "input_token_details.audio": "input_audio_tokens",
    "output_token_details.audio": "output_audio_tokens",
    "output_token_details.image": "output_image_tokens",
    "completion_tokens_details.image_tokens": "output_image_tokens",
    "input_token_details.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "cache_creation.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens": "cache_write_1h_tokens",
}
_BY_MODALITY = {  # Gemini's interactions and live sessions
    "input_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    **dict.fromkeys(
        ("output_tokens_by_modality", "response_tokens_details", "responseTokensDetails"), "output_{}_tokens"
    ),
}
_TOOLS = {
    "server_tool_use.web_search_requests": "web_searches",
    "server_tool_use.code_execution_requests": "code_executions",
    "prompt_tokens_details.web_search_requests": "web_searches",
    "server_side_tool_usage_details.web_search_calls": "web_searches",
    "server_side_tool_usage_details.x_search_calls": "social_searches",
    "num_search_queries": "web_searches",
    "num_sources_used": "search_sources",
    "prompt_audio_seconds": "audio_seconds",
    "webSearchRequests": "web_searches",
}
# Where a response says that other rates apply, and the price list's word for that.
_CONTEXT = {
    **dict.fromkeys(("service_tier", "serviceTier", "traffic_type", "trafficType"), "service_tier"),
    **{name: name for name in ("speed", "inference_geo", "latency")},
}
_STANDARD = frozenset(
    {"", "default", "standard", "auto", "on_demand", "global", "not_available", "unspecified", "standard_only"}
)
_WORDS = frozenset({*_CONTEXT, "modality", "ttl", "type", "model"})  # the only text that is copied
# Counts that the four totals account for.
_PLAIN = frozenset(
    {*_PATHS, *_REASONING, *_CONTEXT, "cache_creation.ephemeral_5m_input_tokens", "prompt_cache_miss_tokens"}
    | {"prompt_tokens_details.text_tokens", "completion_tokens_details.text_tokens"}
)
_MOST_COPIED = 64  # of one object or list
_LONGEST_BILLING = 8000


def fields_of(value: Any) -> Mapping[str, Any]:
    """What an object or a mapping holds, without running any property: one might read a body that is the user's."""
    if type(value) is dict:
        return value
    if value is None:
        return {}
    if isinstance(value, Mapping):
        return {key: value[key] for key in islice(value, _MOST_COPIED)}
    own = getattr(value, "__dict__", None) or {}
    if hasattr(type(value), "__pydantic_fields__") and (value.__pydantic_extra__ or value.__pydantic_private__):
        return own | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    return own


def copied(usage: object) -> Counts:
    """The numbers in a response's usage. They are copied at once, since some frameworks go on to change them."""
    counts = _copy(usage, 3, zeros=True)
    if _TOTALS.isdisjoint(counts) and type(usage) is not dict:  # perhaps it has slots or properties
        for path in _PATHS:
            group, _, name = path.rpartition(".")
            if type(found := member(member(usage, group) if group else usage, name)) is int:
                (counts.setdefault(group, {}) if group else counts)[name] = found
    return counts


def _copy(value: object, depth: int, zeros: bool = False) -> Counts:
    counts: Counts = {}
    for key, each in fields_of(value).items():
        if each is None or type(key) is not str or key[:1] == "_":
            continue
        if type(each) in (int, float, bool):
            if (each or zeros) and 0 <= each < 2**63:
                counts[key] = each
        elif isinstance(each, str):
            if key in _WORDS:
                counts[key] = (each.value if isinstance(each, Enum) else each)[:100]
        elif depth and isinstance(each, list):
            counts[key] = [_copy(item, depth - 1, zeros=True) for item in each[:_MOST_COPIED]]
        elif depth and not callable(each) and (inner := _copy(each, depth - 1)):
            counts[key] = inner
        if len(counts) == _MOST_COPIED:
            break
    return counts


def input_of(counts: Counts) -> int | None:
    return _first(counts, _INPUT)


def is_counted(counts: Counts) -> bool:
    """No call takes no tokens: zeros are a server's way to say that it does not know."""
    return any(counts[name] for name in _TOTALS.intersection(counts))


def merge(counts: Counts, later: Counts, *, adding: bool) -> None:
    """Take in a later chunk's counts, which are either its own share or running totals."""
    for key, new in later.items():
        old: Any = counts.get(key)
        if type(old) is dict and type(new) is dict:
            merge(old, new, adding=adding)
        elif type(old) in (int, float) and type(new) in (int, float):
            counts[key] = old + new if adding else max(old, new)
        else:
            counts[key] = new


def event_fields(counts: Counts, unpriced: str = "") -> Event:
    """The token fields, and `billing` if the price depends on more. Under `tools` are those that the output shows."""
    flat = _flat(counts)
    tokens = _tokens(flat)
    if not unpriced and "input_tokens" not in tokens and tokens.get("output_tokens") and "eval_count" not in flat:
        unpriced = "its input was not counted"  # whereas Ollama leaves out a prompt that it had in its cache
    call: Call = {"unpriced": unpriced} if unpriced else {}
    if context := _context(flat):
        call["context"] = context
    if rest := [key for key in flat.keys() - _PLAIN if flat[key] and not _is_text(flat[key])]:
        if tools := counts.get("tools", {}) | {_TOOLS[key]: flat[key] for key in rest if key in _TOOLS}:
            call["tools"] = tools
        call["usage"] = counts | {_PARTS[key]: flat[key] for key in rest if key in _PARTS}
        for key in _BY_MODALITY.keys() & rest:
            for each in flat[key]:
                unit = _BY_MODALITY[key].format(each.get("modality", "").lower())
                call["usage"][unit] = _first(each, ("tokens", "token_count", "tokenCount")) or 0
        # A total has settled whether reasoning is a part of the output, which an extractor can only assume.
        if "total_tokens" in flat and "completion_tokens_details.reasoning_tokens" in flat:
            call["usage"]["completion_tokens_details"] = counts["completion_tokens_details"] | {"reasoning_tokens": 0}
    call |= _reported(flat)
    if call:
        text = billing([call | tokens])  # type: ignore[operator]
        if len(text) > _LONGEST_BILLING:
            text = billing([tokens | {"unpriced": "its usage could not be read"}])  # type: ignore[list-item]
        tokens["billing"] = text
    return tokens


def _flat(counts: Counts, prefix: str = "") -> Counts:
    flat: Counts = {}
    for key, value in counts.items():
        if type(value) is dict:
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _first(flat: Counts, paths: tuple[str, ...]) -> int | None:
    for path in paths:
        if path in flat and type(flat[path]) in (int, float):
            return min(int(flat[path]), MAX_COUNT)
    return None


def _is_text(value: object) -> bool:
    """Gemini lists its tokens by modality, even if there is only text."""
    return type(value) is list and all(each.get("modality") in ("TEXT", "text") for each in value)


def _tokens(flat: Counts) -> Event:
    read, wrote = _first(flat, _INPUT), _first(flat, _OUTPUT)
    cached, written = _first(flat, _CACHED_BESIDE) or 0, _first(flat, _WRITTEN_BESIDE) or 0
    beside = 0 if "prompt_tokens" in flat else cached + written  # LiteLLM repeats those fields, but has added them in
    by_lifetime = sum(flat.get(f"input_token_details.ephemeral_{each}_input_tokens", 0) for each in ("5m", "1h"))
    cached, written = cached or _first(flat, _CACHED) or 0, written or _first(flat, _WRITTEN) or by_lifetime
    if thoughts := _first(flat, _THOUGHTS):
        wrote = (wrote or 0) + thoughts
    total = _first(flat, _TOTAL)
    if read is None and wrote is not None and total is not None and total > wrote:
        read, beside = total - wrote, 0
    if read is not None:
        read += beside + (_first(flat, _TOOL_INPUT) or 0)
        missing = (total or 0) - read - (wrote or 0)
        if read < cached + written or 0 < missing == cached + written:  # a gateway passed on Anthropic's own count
            read, missing = read + cached + written, missing - cached - written
        if missing > 0 and not flat.get("prompt_audio_seconds"):
            wrote = (wrote or 0) + missing  # such as reasoning, which xAI leaves out of the completion
        elif wrote is not None and (reasoning := _first(flat, _REASONING) or 0) > wrote:
            wrote += reasoning
    tokens: Any = {"input_tokens": read, "output_tokens": wrote, "cached_tokens": cached or None}
    tokens["cache_write_tokens"] = written or None
    return {name: min(count, MAX_COUNT) for name, count in tokens.items() if count is not None}  # type: ignore[return-value]


def _context(flat: Counts) -> dict[str, str]:
    context = {}
    for key in _CONTEXT.keys() & flat.keys():
        if type(flat[key]) is str:
            value = flat[key].lower().removeprefix("on_demand_").removeprefix("traffic_type_")
            if value not in _STANDARD:
                context["processing" if value == "batch" else _CONTEXT[key]] = value
    return context


def _reported(flat: Counts) -> Call:
    """What the provider says that it charged."""
    if flat.get("cost_in_usd_ticks"):  # xAI
        return {"usd": flat["cost_in_usd_ticks"] / 1e10}
    for key in _COST:
        if type(usd := flat.get(key, "")) in (int, float):
            if not flat.get("is_byok"):
                return {"usd": usd}
            if upstream := flat.get("cost_details.upstream_inference_cost"):  # `cost` is then only OpenRouter's fee
                return {"usd": usd + upstream}
            return {"unpriced": "the router reported only its own fee"}
    return {}
