"""Takes token counts from the `gen_ai.*` spans that an LLM instrumentation makes inside a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from vloop_otel.runtime.context import current
from vloop_otel.runtime.faults import contained
from vloop_otel.runtime.usage.responses import Usage
from vloop_otel.runtime.usage.spend import Spend, add, usage_fields

_MOST_OPEN = 4096  # spans that never end must not pile up
_MOST_RESPONSES = 256
_contained = contained("a span of another library could not be read")


@dataclass(slots=True)
class _Open:
    spend: Spend
    parent: "_Open | None"
    covered: bool = False  # a span beneath it has reported these tokens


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
            if entry.covered or (usage := _usage(attributes)) is None:
                return
            above = entry.parent
            while above is not None:
                above.covered, above = True, above.parent
            spend, response = entry.spend, attributes.get("gen_ai.response.id")
            if response:  # two instrumentations side by side report the same call
                if (response, usage.output_tokens) in spend.span_responses:
                    return
                spend.span_responses = (*spend.span_responses[-_MOST_RESPONSES:], (response, usage.output_tokens))
            add(spend.spans, usage_fields(usage))


def _usage(attributes: Mapping[str, Any]) -> Usage | None:
    def first(*names: str) -> Any:
        return next((attributes[key] for name in names if (key := f"gen_ai.{name}") in attributes), None)

    read = first("usage.input_tokens", "usage.prompt_tokens")
    wrote = first("usage.output_tokens", "usage.completion_tokens")
    if read is None and wrote is None:
        return None
    cached = first("usage.cache_read.input_tokens", "usage.cache_read_input_tokens")
    written = first("usage.cache_creation.input_tokens", "usage.cache_creation_input_tokens")
    if read is not None and read < (beside := (cached or 0) + (written or 0)):
        read += beside  # it passed on Anthropic's own count, which leaves them out
    return Usage(
        input_tokens=read,
        output_tokens=wrote,
        cached_tokens=cached,
        cache_write_tokens=written,
        model=first("response.model", "request.model"),
        provider=first("provider.name", "system"),
    )


_watched: WeakSet[Any] = WeakSet()


def watch(provider: Any) -> None:
    """Add the reader to a tracer provider, once, since a processor cannot be taken off again."""
    if provider not in _watched:
        _watched.add(provider)
        provider.add_span_processor(_Reader())
