"""Gathers what a step spent from every source that reports it, and counts it once."""

from collections import deque
from collections.abc import Callable, Iterable
from math import isfinite
from numbers import Real
from typing import Any
from weakref import WeakValueDictionary

from vloop_otel.model.billing import billing, calls_of
from vloop_otel.model.events import MAX_COUNT, Event
from vloop_otel.model.pricing import TOKEN_FIELDS
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.usage.counts import input_of, is_counted, merge
from vloop_otel.runtime.usage.responses import USAGE_FIELDS, Reading, Usage, read, read_bare, read_failure

_MOST_BILLING = 8000  # characters; further calls go on another event
# Responses that some step has paid for, by their id(). A parser that fails on one later has not paid again.
_paid: WeakValueDictionary[int, object] = WeakValueDictionary()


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
            fields[name] = min(int(count), MAX_COUNT)
    if (usd := amount(usage.usd)) is not None:
        fields["usd"] = float(usd)
    if usage.model:
        fields["model"] = clean_name(usage.model)
    if usage.provider:
        fields["provider"] = clean_name(usage.provider)
    return fields


def has_tokens(fields: Event) -> bool:
    return "input_tokens" in fields or "output_tokens" in fields


def usage_in(value: object, enclosing: "Spend | None" = None) -> list[Event]:
    """The fields of an event for each model in a `Usage`, its fields, a response, its usage, or a list of chunks."""
    if isinstance(value, dict) and value and value.keys() <= USAGE_FIELDS:
        value = Usage(**value)
    if isinstance(value, Usage):
        return [usage_fields(value)]
    spend = Spend(enclosing)
    spend.result(value, batch=False)
    return spend.parts() or (bare.events() if (bare := read_bare(value)) else [])


def add(parts: list[Event], new: Event) -> None:
    """Add to the part that will be priced in the same way, or start one."""
    for part in reversed(parts):
        if all(part.get(name) == new.get(name) for name in ("model", "provider")) and ("usd" in part) == ("usd" in new):
            if "usd" in new:
                part["usd"] += new["usd"]
            elif len(part.get("billing", "")) > _MOST_BILLING:
                break
            elif "billing" in part or "billing" in new or ("input_tokens" in part and "input_tokens" in new):
                # Rates rise with the size of one call, and some fees are by the call.
                part["billing"] = billing([call for call in calls_of(part) + calls_of(new) if call])
            for name in TOKEN_FIELDS:
                if name in new:
                    part[name] = min(part.get(name, 0) + new[name], MAX_COUNT)
            return
    parts.append(new.copy())


class Spend:
    """The sources, best first: what the user states, what responses carry, what LLM instrumentations' spans say."""

    def __init__(self, enclosing: "Spend | None") -> None:
        self.enclosing = enclosing
        self.stated: list[Event] = []
        self.read: list[Event] = []
        self.spans: list[Event] = []
        self.span_calls: tuple[Any, ...] = ()  # the latest, to know one that is reported twice
        self.trusts_spans = True
        self.tokens_inside = False  # a step inside this one has recorded some
        self.counted: deque[object] | None = None  # responses that a step inside this one has paid for
        self._stream: Reading | None = None  # the call whose chunks are coming
        self._last_chunk: object = None

    def result(self, value: object, *, batch: bool, is_given: Callable[[object], bool] | None = None) -> None:
        """Read a return value: a response, or a list or tuple that holds responses or chunks.

        `is_given` knows the responses that the step got as arguments, and so did not pay for.
        """
        items: Iterable[object] = value if type(value) in (list, tuple) else (value,)  # type: ignore[assignment]
        for item in items:
            if (reading := read(item)) is None or (is_given and (is_given(item) or is_given(reading.source))):
                continue
            if items is value and not batch:
                self._follow(reading, item)
            elif self._take(reading, item):
                self.read += reading.events()

    def failure(self, error: BaseException, is_given: Callable[[object], bool]) -> None:
        """Read an exception: a call is billed even if its answer cannot be parsed."""
        reading = read_failure(error) if self._stream is None else None
        if reading is None or id(reading.source) in _paid or is_given(reading.source):
            return
        if self._take(reading, None):
            self.read += reading.events()

    def chunk(self, chunk: object) -> None:
        """Read one chunk. The last may be read twice."""
        if (reading := read(chunk)) is not None:
            self._follow(reading, chunk)

    def _follow(self, new: Reading, chunk: object) -> None:
        if not self._take(new, chunk):
            return
        stream, again, self._last_chunk = self._stream, chunk is self._last_chunk, chunk
        if again and stream is not None:
            merge(stream.counts, new.counts, adding=False)
        elif stream is None or _is_next_call(stream, new):
            self._end_stream()
            self._stream = new
        else:
            merge(stream.counts, new.counts, adding=_is_share(stream, new))
            stream.model, stream.provider = new.model or stream.model, new.provider or stream.provider
            stream.part, stream.id = new.part, new.id or stream.id

    def _end_stream(self) -> None:
        if self._stream is not None:
            stream, self._stream = self._stream, None
            if stream.counts.get("by_model"):  # a command's last line sums up all the others
                self.read.clear()
            self.read += stream.events()

    def parts(self) -> list[Event]:
        """What was spent, by model."""
        self._end_stream()
        found = _with_unread(self.read, self.spans) if self.spans and self.trusts_spans else self.read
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

    def _take(self, reading: Reading, returned: object) -> bool:
        """Whether the response is this step's to pay for. `returned` holds it, and is None for an exception."""
        response = reading.source
        if self.counted and any(response is paid for paid in tuple(self.counted)):
            return False
        if self.enclosing is not None:
            self.enclosing.paid_elsewhere(response)
            if returned is not response and returned is not None:
                self.enclosing.paid_elsewhere(returned)
        if returned is not None and type(response).__weakrefoffset__:
            _paid[id(response)] = response
        return True


def _is_next_call(stream: Reading, new: Reading) -> bool:
    if new.part == "start" or new.counts.get("by_model"):
        return new.id is None or new.id != stream.id or stream.part != "start"
    if new.part == "share" and not (input_of(new.counts) and input_of(stream.counts)):
        return stream.part == "whole"  # the chunks of one call may differ in their ids
    if new.id is None:
        return new.part == "whole" and stream.part not in ("start", "last") and is_counted(stream.counts)
    return new.id != stream.id and (stream.id is not None or is_counted(stream.counts))


def _is_share(stream: Reading, new: Reading) -> bool:
    """Running totals repeat the input, whereas of a call's shares only one has it."""
    before, now = input_of(stream.counts), input_of(new.counts)
    if new.part == "share":
        return not now or now != before
    if new.part != "totals" or now or not before:
        return False
    # If the input is merely left out, a running total shows in that it grows.
    return now == 0 or 0 < new.counts.get("completion_tokens", 0) <= stream.counts.get("completion_tokens", 0)


def _with_unread(responses: list[Event], spans: list[Event]) -> list[Event]:
    """The responses, and the step's other calls, which only spans show. Unless all match, none can be told apart."""
    if not any(map(has_tokens, responses)):
        return spans
    unread = spans.copy()
    for response in responses:
        # Some instrumentations leave the cached tokens out of the input, so that only breaks a tie.
        alike = [each for each in unread if each.get("output_tokens") == response.get("output_tokens")]
        if not alike:
            return responses
        same = (each for each in alike if each.get("input_tokens") == response.get("input_tokens"))
        unread.remove(next(same, alike[-1]))
    return responses + unread
