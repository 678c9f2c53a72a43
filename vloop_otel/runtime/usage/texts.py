"""Reads the output of a provider's response or chunk, with no ids or counts: those differ where the output does not."""

from collections.abc import Callable
from functools import partial
from typing import Any

from vloop_otel.model.verdicts import member
from vloop_otel.runtime.usage.counts import fields_of, is_counted
from vloop_otel.runtime.usage.responses import PLAIN, held_by, json_body, read

_TEXT_PARTS = (
    *("text", "content", "parts", "message", "tool_calls", "function", "arguments", "partial_json", "function_call"),
    "toolUse",
)


def response_texts(response: object) -> list[str]:
    """The output of each choice in a response."""
    choices = _getter(response)("choices")  # OpenAI chat, LiteLLM; or the options of a quiz that a model wrote
    if isinstance(choices, list) and all(not isinstance(_any(each, "message", "delta"), PLAIN) for each in choices):
        return [_text(_any(choice, "message", "delta")) for choice in choices]
    if (reading := read(response)) is None or not (is_counted(reading.counts) or reading.part == "share"):
        return []
    if reading.source is not response:
        held = fields_of(response)
        if "http_response" in held or "_response" in held:  # an SDK's raw response
            return response_texts(json_body(fields_of(reading.source)))
        if "parsing_error" in held:  # LangChain's structured output
            return response_texts(reading.source)
    if isinstance(choices, list):  # OpenAI's older completions
        return [_text(choice) for choice in choices]
    if isinstance(choices := _any(response, "candidates"), list):  # Gemini
        return [_text(choice) for choice in choices]
    own = ("message", "response") if reading.source is response else ()  # Cohere, Ollama
    text = _text(_any(response, "output", "content", "text", *own))  # OpenAI responses, Bedrock, Anthropic, LangChain
    return [text] if text else []


def chunk_text(chunk: object) -> str:
    """What a chunk adds to the output."""
    if isinstance(chunk, str):
        return chunk
    held = held_by(chunk)
    if (body := json_body(fields_of(held.get("chunk")))) is not None:  # Bedrock passes on the model's own
        return chunk_text(body)
    if not isinstance(inner := _any(held, "data", "contentBlockDelta"), PLAIN):  # Mistral, Bedrock
        return chunk_text(inner)
    if (delta := _any(chunk, "delta")) is not None:  # OpenAI responses, Anthropic, Cohere
        return _text(delta)
    if "done" in held:  # Ollama
        return _text(_any(held, "message", "response"))
    if held.get("type") == "AIMessageChunk":
        return _text(held.get("content"))
    return next(iter(response_texts(chunk)), "")


def _any(value: object, *names: str) -> Any:
    get = _getter(value)
    for name in names:
        if (found := get(name)) is not None:
            return found
    return None


def _getter(value: object) -> Callable[[str], Any]:
    """A pydantic model takes microseconds to say that it lacks an attribute."""
    if type(value) is dict or hasattr(type(value), "__pydantic_fields__"):
        return fields_of(value).get
    return partial(member, value)


def _text(part: object, depth: int = 7) -> str:
    if isinstance(part, str):
        return part
    if part is None or depth == 0 or _any(part, "thought") is True:
        return ""
    if isinstance(part, list):
        return "".join(_text(each, depth - 1) for each in part)
    if isinstance(arguments := _any(part, "input", "args"), dict):  # a tool call of Anthropic's or Gemini's
        return repr(arguments)
    return "".join(_text(each, depth - 1) for each in map(_getter(part), _TEXT_PARTS) if each is not None)
