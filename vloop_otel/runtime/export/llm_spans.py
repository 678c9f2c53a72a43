"""Takes token counts from the GenAI and OpenInference spans that an LLM instrumentation makes inside a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from vloop_otel.model.billing import BEDROCK_ID
from vloop_otel.runtime.context import current
from vloop_otel.runtime.faults import contained
from vloop_otel.runtime.usage.counts import copied, is_counted
from vloop_otel.runtime.usage.responses import Reading
from vloop_otel.runtime.usage.spend import Spend, add

_MOST_OPEN = 4096  # spans that never end must not pile up
_MOST_CALLS = 256  # that are kept apart
# Each count, as a response would name it, is at the first of its attributes that a span has.
_ATTRIBUTES = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "total_tokens": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total"),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.input_tokens.cached",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "cache_write_1h_tokens": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
    "input_audio_tokens": ("gen_ai.usage.audio.input_tokens", "llm.token_count.prompt_details.audio"),
    "output_audio_tokens": ("gen_ai.usage.audio.output_tokens", "llm.token_count.completion_details.audio"),
    "output_image_tokens": ("gen_ai.usage.image.output_tokens",),
    "reasoning_output_tokens": ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning"),
    "cost": ("llm.cost.total",),
    "service_tier": (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "anthropic.response.service_tier",
    ),
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "embedding.model_name"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
}
_ANY_COUNT = frozenset(_ATTRIBUTES["input_tokens"] + _ATTRIBUTES["output_tokens"])
_contained = contained("a span of another library could not be read")


@dataclass(slots=True)
class _Open:
    spend: Spend
    parent: "_Open | None"
    covered: bool = False  # a span beneath it has reported these tokens


class _Call(NamedTuple):
    maker: object
    response: object
    read: int | None
    wrote: int | None
    start: int
    end: int

    def repeats(self, earlier: "_Call") -> bool:
        """Whether two instrumentations side by side report one call. They may differ on the cached input."""
        if self.wrote != earlier.wrote:
            return False
        if self.response and earlier.response:
            return self.response == earlier.response
        return self.maker != earlier.maker and (self.read == earlier.read or self.start < earlier.end)


class _Reader(SpanProcessor):
    def __init__(self) -> None:
        self._open: dict[int, _Open] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        made_by = span.instrumentation_scope
        if made_by is not None and made_by.name == "vloop_otel":
            return
        if (scope := current.get()) is None or (spender := scope.spender) is None:
            return
        with _contained:
            if len(self._open) >= _MOST_OPEN:
                self._open.pop(next(iter(self._open.copy())), None)
            parent = self._open.get(span.parent.span_id) if span.parent else None
            self._open[span.get_span_context().span_id] = _Open(spender.spend(), parent)

    def on_end(self, span: ReadableSpan) -> None:
        if not self._open or span.context is None or (entry := self._open.pop(span.context.span_id, None)) is None:
            return
        with _contained:
            attributes = span.attributes or {}
            if entry.covered or _ANY_COUNT.isdisjoint(attributes) or (reading := _read(attributes)) is None:
                return
            above = entry.parent
            while above is not None:
                above.covered, above = True, above.parent
            spend, (part,) = entry.spend, reading.events()
            maker = span.instrumentation_scope and span.instrumentation_scope.name
            tokens = part.get("input_tokens"), part.get("output_tokens")
            call = _Call(maker, attributes.get("gen_ai.response.id"), *tokens, span.start_time or 0, span.end_time or 0)
            if any(map(call.repeats, spend.span_calls)):
                return
            spend.span_calls = (*spend.span_calls[-_MOST_CALLS:], call)
            if len(spend.spans) < _MOST_CALLS:
                spend.spans.append(part)
            else:
                add(spend.spans, part)


def _read(attributes: Mapping[str, Any]) -> Reading | None:
    found = {name: attributes[key] for name, keys in _ATTRIBUTES.items() for key in keys[::-1] if key in attributes}
    model, provider = found.pop("model", None), found.pop("provider", None)
    if "anthropic.usage.compaction.input_tokens" in attributes:  # billed, but not split into cached and fresh
        found["tools"] = {"compaction": 1}
    if not found.get("cost", True):  # as an instrumentation says of a model that it has no price for
        del found["cost"]
    if BEDROCK_ID.match(asked := str(attributes.get("gen_ai.request.model"))):  # whose region decides the price
        model = asked
    return Reading(None, counts, model, provider) if is_counted(counts := copied(found)) else None


_watched: WeakSet[Any] = WeakSet()


def watch(provider: Any) -> None:
    """Add the reader to a tracer provider, once, since a processor cannot be taken off again."""
    if provider not in _watched:
        _watched.add(provider)
        provider.add_span_processor(_Reader())
