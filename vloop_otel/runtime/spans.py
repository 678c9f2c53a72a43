"""Spans, for drill-down. Nothing is counted from them, so a tracer that fails costs no event."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, StatusCode, Tracer, get_current_span, set_span_in_context

from vloop_otel.core.events import Event
from vloop_otel.runtime.faults import contain

# By event field. Attempts and cost have no name in the GenAI conventions.
_ATTRIBUTES = {
    "attempt": "vloop.attempt",
    "outcome": "vloop.outcome",
    "task": "vloop.task",
    "version": "vloop.version",
    "variant": "vloop.variant",
    "returned_rejected": "vloop.returned_rejected",
    "stale": "vloop.stale",
    "usd": "vloop.usd",
    "fingerprint": "vloop.fingerprint",
    "model": "gen_ai.request.model",
    "provider": "gen_ai.provider.name",
    "stage": "gen_ai.evaluation.name",
    "verdict": "gen_ai.evaluation.score.label",
    "score": "gen_ai.evaluation.score.value",
    "reason": "gen_ai.evaluation.explanation",
    "error": "error.type",
}
_WITH_TOKENS = _ATTRIBUTES | {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}


def start(
    tracer: Tracer | None, name: str, parent: Context, attributes: dict[str, Any] | None, at: int
) -> tuple[Span, Context]:
    """A new span, and the context in which it is current."""
    if tracer is not None:
        try:
            span = tracer.start_span(name, parent, attributes=attributes, start_time=at)
            return span, set_span_in_context(span, parent)
        except Exception as error:
            contain("a span could not be started", error)
    return INVALID_SPAN, parent


def ids(span: Span, context: Context) -> tuple[str, str]:
    """The trace id and span id in hex, or empty."""
    identity = (get_current_span(context) if span is INVALID_SPAN else span).get_span_context()
    if not identity.trace_id:
        return "", ""
    return identity.trace_id.to_bytes(16).hex(), identity.span_id.to_bytes(8).hex()


def end(span: Span, event: Event, at: int, *, failed: bool, tokens: bool = True) -> None:
    """End a span with an event's fields. Leave `tokens` out where a span beneath has them, or backends sum both."""
    try:
        if span.is_recording():
            names = _WITH_TOKENS if tokens else _ATTRIBUTES
            attributes: dict[str, Any] = {names[field]: value for field, value in event.items() if field in names}
            if failed:
                span.set_status(StatusCode.ERROR, event.get("error"))  # the type alone: a message may quote a prompt
            elif "error" in event:
                del attributes["error.type"]
            span.set_attributes(attributes)
        span.end(at)
    except Exception as error:
        contain("a span could not be ended", error)
