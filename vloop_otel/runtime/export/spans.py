"""Spans, for drill-down. Nothing is counted from them, so a tracer that fails costs no event."""

import logging
import sys
from functools import partial
from traceback import walk_stack, walk_tb
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer, get_current_span, set_span_in_context

from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import interrupt_in
from vloop_otel.runtime.faults import contain

# By event field, those that most spans lack. Attempts and cost have no name in the GenAI conventions.
_RARER = {
    "task": "vloop.task",
    **{each.name: each.span_attribute for each in DIMENSIONS if each.scope == "run" and each.span_attribute},
    "returned_rejected": "vloop.returned_rejected",
    "stale": "vloop.stale",
    "usd": "vloop.usd",
    "provider": "gen_ai.provider.name",
    "score": "gen_ai.evaluation.score.value",
}
_OF_STEPS = {each.name: each.span_attribute for each in DIMENSIONS if each.scope == "generate"}.items()
_TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
}


def start(tracer: Tracer | None, name: str, parent: Context, at: int, event: Event) -> tuple[Span | None, Context]:
    """A new span, and the context in which it is current. Its ids go into `event`."""
    try:
        if tracer is None:
            span, context = None, parent
            identity = get_current_span(parent).get_span_context()
        else:
            span = tracer.start_span(name, parent, start_time=at)
            context = set_span_in_context(span, parent)
            identity = span.get_span_context()
        if trace_id := identity[0]:  # by position, since the properties are slow
            event["trace_id"], event["span_id"] = trace_id.to_bytes(16).hex(), identity[1].to_bytes(8).hex()
    except Exception as error:
        contain("a span could not be started", error)
        return None, parent
    return span, context


def end(span: Any, event: Any, at: int, tokens: bool = False, own: dict[str, str] | None = None) -> None:
    """End a span with an event's fields. Leave `tokens` out where a span beneath has them, or backends sum both.

    `own` is given for a run's span, and holds the run's attributes.
    """
    if span is None:
        return
    try:
        if span.is_recording():
            attributes = {"vloop.run_id": event["run_id"], "vloop.loop": event["loop"]}
            if "attempt" in event:
                attributes["vloop.attempt"] = event["attempt"]
            for field, name in _OF_STEPS:
                if field in event:
                    attributes[name] = event[field]
            if "stage" in event:
                attributes["gen_ai.evaluation.name"] = event["stage"]
                attributes["gen_ai.evaluation.score.label"] = event["verdict"]
                if explanation := event.get("reason") or event.get("template"):
                    attributes["gen_ai.evaluation.explanation"] = explanation
            elif "outcome" in event:
                attributes["vloop.outcome"] = event["outcome"]
            if own is not None:
                if "environment" in event:  # the resource may be the program's own, and lack it
                    attributes["vloop.environment"] = event["environment"]
                for key, value in own.items():
                    attributes["vloop.attribute." + key] = value
            if not event.keys().isdisjoint(_RARER):
                attributes |= {name: event[field] for field, name in _RARER.items() if field in event}
            if tokens:
                attributes |= {name: event[field] for field, name in _TOKENS.items() if field in event}
            if "error" in event and "error" in (event.get("verdict"), event.get("outcome")):
                attributes["error.type"] = event["error"]
                span.set_status(StatusCode.ERROR, event["error"])  # the type alone: a message may quote a prompt
            span.set_attributes(attributes)
        span.end(at)
    except Exception as error:
        contain("a span could not be ended", error)


def _log_or_reraise(log: Any, *args: Any, **kwargs: Any) -> None:
    """The SDK logs and drops whatever is raised in a span processor. An interrupt in work of ours must go on."""
    if (interrupt := interrupt_in(sys.exception())) is not None:
        frames = (*walk_stack(sys._getframe(1)), *walk_tb(interrupt.__traceback__))
        if any(frame.f_globals.get("__package__") == __package__ for frame, _ in frames):
            raise interrupt
    log(*args, **{"stacklevel": 2} | kwargs)


# Not a filter, which a logger that is turned off never calls.
for _name in ("opentelemetry.sdk.trace", "opentelemetry.sdk.trace.export", "opentelemetry.context"):
    _logger = logging.getLogger(_name)
    _logger.exception = partial(_log_or_reraise, _logger.exception)  # type: ignore[method-assign]
