"""Reads tokens and text from providers' responses and chunks, as objects or as dicts, without importing their SDKs."""

from dataclasses import dataclass, fields
from typing import Any

from vloop_otel.model.verdicts import member
from vloop_otel.runtime.sentinel import NOTHING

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


_OWN_FIELDS = tuple(field.name for field in fields(Usage))

# A number counts at the first of its paths that has one.
_INPUT = ("prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount", "inputTokens")
_OUTPUT = ("completion_tokens", "output_tokens", "candidates_token_count", "candidatesTokenCount", "outputTokens")
_CACHED = (
    "prompt_tokens_details.cached_tokens",  # OpenAI chat, LiteLLM
    "input_tokens_details.cached_tokens",  # OpenAI responses
    "cached_content_token_count",  # Gemini
    "cachedContentTokenCount",
    "input_token_details.cache_read",  # LangChain
    "cache_read_tokens",  # pydantic-ai
    "cached_tokens",
)
_WRITTEN = (
    "prompt_tokens_details.cache_creation_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "input_token_details.cache_creation",
    "cache_write_tokens",
)
# Anthropic and Bedrock report these beside the input; all others within it.
_CACHED_BESIDE = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_BESIDE = ("cache_creation_input_tokens", "cacheWriteInputTokens")
# Gemini bills these and reports them apart.
_TOOL_INPUT = ("tool_use_prompt_token_count", "toolUsePromptTokenCount")
_THOUGHTS = ("thoughts_token_count", "thoughtsTokenCount")


def may_hold_usage(result: object) -> bool:
    """A quick no for the commonest results: text, a flag, and (ok, reason)."""
    if type(result) is tuple and len(result) == 2:
        return type(result[0]) not in _PLAIN_TYPES or type(result[1]) not in _PLAIN_TYPES
    return type(result) not in _PLAIN_TYPES


def response_usage(response: object) -> Usage | None:
    """The usage that a response or a chunk carries."""
    if isinstance(response, PLAIN):
        return None
    counts = _any(response, "usage", "usage_metadata", "usageMetadata")
    hidden = member(response, "_hidden_params")  # LiteLLM's, which has a stream's usage unless that was asked for
    if counts is None and hidden is not None:
        counts = member(hidden, "usage")
    if counts is None:  # a streamed event around a response: OpenAI's, then Anthropic's
        response = _any(response, "response", "message")
        counts = member(response, "usage")
    if counts is None:
        return None
    model = _any(response, "model", "model_version", "modelVersion", "model_name")
    unbilled = member(hidden, "cache_hit") is True  # LiteLLM's own cache
    usage = _counted(counts, model if isinstance(model, str) else None, 0.0 if unbilled else None)
    # No call takes no tokens: zeros are a server's way to say that it does not know.
    return usage if usage and (unbilled or usage.input_tokens or usage.output_tokens) else None


def stated_usage(value: object) -> Usage | None:
    """Usage that the user hands over: a `Usage`, a dict of its fields, a response, or a response's usage alone."""
    if value is None or isinstance(value, Usage):
        return value
    if isinstance(value, dict) and value and all(key in _OWN_FIELDS for key in value):
        return Usage(**value)
    return response_usage(value) or _counted(value, None, None)


def response_id(chunk: object) -> object:
    """What distinguishes the responses in one stream; None for a chunk that does not say."""
    return _any(_any(chunk, "response", "message") or chunk, "id", "response_id", "responseId")


def response_texts(response: object) -> list[str]:
    """The output of each choice in a response, with no ids or counts, which differ even where the output does not."""
    choices = member(response, "choices")  # OpenAI chat, LiteLLM; or the options of a quiz that a model wrote
    if isinstance(choices, list) and all(not isinstance(_any(each, "message", "delta"), PLAIN) for each in choices):
        return [_text(_any(choice, "message", "delta")) for choice in choices]
    if response_usage(response) is None:
        return []
    if isinstance(choices, list):  # OpenAI's older completions
        return [_text(choice) for choice in choices]
    if isinstance(choices := member(response, "candidates"), list):  # Gemini
        return [_text(choice) for choice in choices]
    text = _text(_any(response, "output", "content", "text"))  # OpenAI responses, Anthropic, LangChain
    return [text] if text else []


def chunk_text(chunk: object) -> str:
    """What a chunk adds to the output."""
    if isinstance(chunk, str):
        return chunk
    if (delta := member(chunk, "delta")) is not None:  # OpenAI responses, Anthropic
        return _text(delta)
    return next(iter(response_texts(chunk)), "")


def _any(value: object, *names: str) -> Any:
    for name in names:
        if (found := member(value, name)) is not None:
            return found
    return None


def _number(counts: object, paths: tuple[str, ...]) -> int | None:
    for path in paths:
        group, _, name = path.rpartition(".")
        if type(found := member(member(counts, group) if group else counts, name)) is int:
            return found
    return None


def _counted(counts: object, model: str | None, usd: float | None) -> Usage | None:
    read, wrote = _number(counts, _INPUT), _number(counts, _OUTPUT)
    if read is None and wrote is None:
        return None
    cached, written = _number(counts, _CACHED_BESIDE), _number(counts, _WRITTEN_BESIDE)
    if read is not None:
        if member(counts, "prompt_tokens") is None:  # LiteLLM repeats Anthropic's fields, but has added them in
            read += (cached or 0) + (written or 0)
        read += _number(counts, _TOOL_INPUT) or 0
    if thoughts := _number(counts, _THOUGHTS):
        wrote = (wrote or 0) + thoughts
    return Usage(
        input_tokens=read,
        output_tokens=wrote,
        cached_tokens=cached or _number(counts, _CACHED),
        cache_write_tokens=written or _number(counts, _WRITTEN),
        usd=usd,
        model=model,
    )


_TEXT_PARTS = ("text", "content", "parts", "tool_calls", "function", "arguments", "partial_json", "function_call")


def _text(part: object, depth: int = 6) -> str:
    if isinstance(part, str):
        return part
    if part is None or depth == 0 or member(part, "thought") is True:
        return ""
    if isinstance(part, list):
        return "".join(_text(each, depth - 1) for each in part)
    if isinstance(arguments := _any(part, "input", "args"), dict):  # a tool call of Anthropic's or Gemini's
        return repr(arguments)
    return "".join(_text(member(part, name), depth - 1) for name in _TEXT_PARTS)
