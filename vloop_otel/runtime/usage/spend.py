"""Gathers what a step spent from every source that reports it, and counts it once."""

from collections import deque
from collections.abc import Iterable
from math import isfinite
from numbers import Real
from typing import Any

from vloop_otel.model.events import Event
from vloop_otel.model.pricing import TOKEN_FIELDS
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.usage.responses import PLAIN, Usage, response_id, response_usage

_MOST_TOKENS = 2**32 - 1


def amount(value: Any) -> float | None:
    """A finite number that is not negative. Anything else but None is a fault, and unknown."""
    if value is None or (type(value) in (int, float) and 0 <= value < 1e300):
        return value  # type: ignore[no-any-return]
    if (isinstance(value, int | float | Real) or hasattr(value, "as_tuple")) and isfinite(value) and value >= 0:
        return float(value)
    contain("a token count, price or duration was not a number of zero or more", advice="It was left out.")
    return None


def usage_fields(usage: Usage) -> Event:
    fields: Event = {}
    for name in TOKEN_FIELDS:
        if (count := getattr(usage, name)) is not None and (count := amount(count)) is not None:
            fields[name] = min(int(count), _MOST_TOKENS)
    if (usd := amount(usage.usd)) is not None:
        fields["usd"] = float(usd)
    if usage.model:
        fields["model"] = clean_name(usage.model)
    if usage.provider:
        fields["provider"] = clean_name(usage.provider)
    return fields


def has_tokens(fields: Event) -> bool:
    return "input_tokens" in fields or "output_tokens" in fields


def add(parts: list[Event], new: Event) -> None:
    """Add to the part that will be priced in the same way, or start one."""
    for part in parts:
        if part.get("model") == new.get("model") and ("usd" in part) == ("usd" in new):
            for name in TOKEN_FIELDS:
                if name in new:
                    part[name] = min(part.get(name, 0) + new[name], _MOST_TOKENS)
            if "usd" in new:
                part["usd"] += new["usd"]
            return
    parts.append(new.copy())


class Spend:
    """The sources, best first: what the user states, what responses carry, what LLM instrumentations' spans say."""

    def __init__(self, enclosing: "Spend | None") -> None:
        self.enclosing = enclosing
        self.stated: list[Event] = []
        self.read: list[Event] = []
        self.spans: list[Event] = []
        self.span_responses: tuple[object, ...] = ()
        self.trusts_spans = True
        self.tokens_inside = False  # a step inside this one has recorded some
        self.counted: deque[object] | None = None  # responses that a step inside this one has paid for
        self._stream: Event | None = None
        self._stream_id: object = None

    def result(self, value: object, *, batch: bool) -> None:
        """Read a return value: a response, or a list or tuple that holds responses or chunks."""
        if type(value) not in (list, tuple):
            self._response(value)
            return
        items: Iterable[object] = value  # type: ignore[assignment]
        for item in items:
            (self._response if batch else self.chunk)(item)

    def chunk(self, chunk: object) -> None:
        """Read one chunk. Its counts are running totals, so the highest of each stands until a new response begins."""
        fields = self._take(chunk)
        if fields is None:
            return
        if isinstance(identity := response_id(chunk), str) and identity != self._stream_id:
            self._stream, self._stream_id = None, identity
        if self._stream is None:
            self._stream = fields
            self.read.append(fields)
            return
        for name in TOKEN_FIELDS:
            if name in fields:
                self._stream[name] = max(self._stream.get(name, 0), fields[name])

    def parts(self) -> list[Event]:
        """What was spent, by model."""
        found = self.read or (self.spans if self.trusts_spans else [])
        if not self.stated and len(found) < 2:
            return found
        if len(self.stated) == 1 and not found:
            return self.stated
        parts: list[Event] = []
        model = next((part["model"] for part in (*self.stated, *found) if "model" in part), None)
        sources = self.stated
        if found and not any(map(has_tokens, self.stated)):  # at most a price or a model was stated
            sources = [part for part in self.stated if "usd" in part]
            overrides: Event = {"usd": 0.0} if sources else {}
            if model and any("model" in part for part in self.stated):
                overrides["model"] = model
            sources = [part | overrides for part in found] + sources
        for part in sources:
            add(parts, {"model": model, **part} if model else part)
        return parts

    def paid_elsewhere(self, response: object) -> None:
        """Keep this step, and those around it, from paying for a response again when they hand it on."""
        spend: Spend | None = self
        while spend is not None:
            if spend.counted is None:
                spend.counted = deque(maxlen=256)
            spend.counted.append(response)
            spend = spend.enclosing

    def recorded_tokens(self) -> None:
        spend = self.enclosing
        while spend is not None:
            spend.tokens_inside, spend = True, spend.enclosing

    def _response(self, response: object) -> None:
        if (fields := self._take(response)) is not None:
            self.read.append(fields)

    def _take(self, response: object) -> Event | None:
        if isinstance(response, PLAIN) or (usage := response_usage(response)) is None:
            return None
        if self.counted and any(response is paid for paid in tuple(self.counted)):
            return None
        if self.enclosing is not None:
            self.enclosing.paid_elsewhere(response)
        return usage_fields(usage)
