"""What a generate call and a check have in common: a span, a duration, spend, and a way to fail."""

from collections.abc import Callable
from time import perf_counter, time_ns
from typing import Any

from opentelemetry.context import Context

from vloop_otel.model.billing import BEDROCK_ID
from vloop_otel.model.events import Event, StepVerdict
from vloop_otel.model.interrupts import interrupt_in
from vloop_otel.model.pricing import TOKEN_FIELDS
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.export import spans
from vloop_otel.runtime.faults import contain, contained
from vloop_otel.runtime.options import Args, Kwargs, StepOptions, ask, text_option
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.attempts import Attempt
from vloop_otel.runtime.state.recording import Recording, new_id
from vloop_otel.runtime.state.watch import Watch
from vloop_otel.runtime.usage.responses import may_hold_usage
from vloop_otel.runtime.usage.spend import Spend, add, amount, has_tokens, usage_in

_MEASURED = {"span_id", "duration_s", "model", "provider", "usd", "billing", *TOKEN_FIELDS}
_REQUESTS = frozenset(
    {"messages", "message", "prompt", "file"}
)  # beside one of these, `model` is the one that is called


class Step(Scope[Recording]):
    """The defaults below spare each step the time to set them."""

    attempt: Attempt
    done = False
    host: Scope[Recording] | None = None  # the step that this one runs inside
    last_chunk: object = None
    _spend: Spend | None = None
    adopted: list[Event] | None = None  # what `vloop.spend` calls inside it spent, from when the first begins
    _asked: object = None  # the model in the arguments of an SDK's method, for a response that names none

    def begin(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        recording = self.recording
        self.options = options
        if around is not recording:
            self.host, self.watch = around.step, around.watch
        event = self._event = recording.base.copy()
        if (model := options.model) is not None and (
            type(model) is str or (model := text_option("model", model, args, kwargs))
        ):
            event["model"] = model
        if kwargs:
            self._asked = kwargs.get("modelId" if _REQUESTS.isdisjoint(kwargs) or "modelId" in kwargs else "model")
        telemetry = recording.telemetry
        started = self._started = telemetry.now()
        if options.took is not NOTHING:
            started = max(0, started - int((options.took or 0) * 1e9))
        self._span, self.otel = spans.start(telemetry.tracer, options.span_name, parent, started, event)
        self._began = perf_counter()  # since the system's clock may be set back

    @property
    def step(self) -> "Step | None":  # type: ignore[override]
        return None if self.done else self

    def spend(self) -> Spend:
        """Made when it is first needed, which for most checks is never."""
        if self._spend is None:
            with self.recording.lock:
                if self._spend is None:
                    self._spend = self.recording.new_spend(self.host or self.watch)
        return self._spend

    def emit_as_spend(self, event: Event, now: int) -> None:
        """Record the step as one that neither makes nor judges a candidate."""
        _emit_spend(self.recording, event, self.recording.attempts.last.number, now)

    def finish(self, result: object, error: BaseException | None) -> None:
        if self.done:
            return
        clock, event = self.recording.telemetry.now, self._event
        try:
            self.done = True
            now = clock()
            if (took := self.options.took) is NOTHING:
                event["duration_s"] = (
                    perf_counter() - self._began if clock is time_ns else max(0, now - self._started) / 1e9
                )
            elif took is not None:
                event["duration_s"] = took
            if self.last_chunk is not None:
                self.read_chunk(self.last_chunk)  # LiteLLM fills in its usage after handing it out
            is_free = not self.options.priced and self._spend is None and error is None  # as most steps are
            is_free = is_free and (type(result) is str or not may_hold_usage(result))
            parts = [] if is_free else self._spent(result, error)
            shown = self.conclude(event, parts, result, error, now)
            spans.end(self._span, shown, now, self._spend is not None and not self._spend.spans)
            if self.watch is not None and "kind" in shown:
                self.watch.saw(shown)
        except BaseException as fault:
            if isinstance(fault, Exception) and interrupt_in(fault) is None:
                contain("a step could not be recorded", fault)
                return
            if "ts" not in event:  # for the program, the call has failed
                kept: Any = {name: value for name, value in event.items() if name in _MEASURED}
                self.fail(self.recording.base | kept, fault, clock())
            raise

    def fail(self, event: Event, error: BaseException, now: int) -> None:
        """Record the step as one that raised."""
        raise NotImplementedError

    def conclude(
        self, event: Event, parts: list[Event], result: object, error: BaseException | None, now: int
    ) -> Event:
        """Complete and record the step's events, with what it spent by model, and return the fields for its span."""
        raise NotImplementedError

    def echoes(self, result: object) -> bool:
        """Whether it handed back what it was given, so that a response's tokens are not its own."""
        return False

    def rejects(self, error: BaseException) -> bool:
        """A pause is no rejection, even under `rejects=Exception`."""
        return isinstance(error, self.options.rejects) and self.recording.classify(error) != "paused"

    def failure(self, event: Event, error: BaseException) -> StepVerdict:
        verdict = "cancelled" if isinstance(error, SystemExit) else self.recording.classify(error)
        event["verdict"], event["error"] = verdict, type(error).__name__
        self.recording.step_failed(error, verdict)
        return verdict

    def read_chunk(self, chunk: object) -> None:
        if self.options.usage is None:
            try:
                self.spend().chunk(chunk)
            except Exception as error:
                contain("a chunk of a stream could not be read", error)

    def _spent(self, result: object, error: BaseException | None) -> list[Event]:
        """What the step spent, by model, with the user's own prices applied."""
        options = self.options
        usd, duration = options.usd, self._event.get("duration_s")
        with contained("usage could not be read", "Report it with vloop.usage()."):
            if options.usage is not None:
                if not callable(options.usage):
                    state(self.spend(), options.usage)
                elif result is not NOTHING:
                    self._ask_usage(options.usage, result)
            elif may_hold_usage(result) and not self.echoes(result):
                self.spend().result(result, batch=bool(options.candidates), is_given=self.echoes)
            if isinstance(error, Exception) and (options.usage is None or callable(options.usage)):
                self.spend().failure(error, self.echoes)
            if callable(usd):
                usd = None if result is NOTHING else amount(ask("usd", usd, result))
        fixed = None if usd is None or callable(usd) else float(usd)
        if options.usd_per_hour is not None and duration is not None:
            fixed = (fixed or 0.0) + options.usd_per_hour * duration / 3600
        parts = [] if self._spend is None else self._spend.parts()
        if self.adopted is not None:
            with self.recording.lock:
                parts = [*parts, *self.adopted]
        if usd is not None:  # the price of the whole call, its tokens included
            for part in parts:
                part.setdefault("usd", 0.0)
        if parts:
            asked = clean_name(self._asked) if isinstance(self._asked, str) else ""
            price(self.recording, self.spend(), parts, self._event.get("model", ""), asked)
        if fixed is not None:
            if parts and "usd" in parts[0]:
                parts[0]["usd"] += fixed
            else:
                parts.insert(0, {"usd": fixed})
        return parts

    def _ask_usage(self, usage: Callable[[Any], object], result: object) -> None:
        spend = self.spend()
        additive = self.adopted is not None or self.options.phase == "spend"  # or else it replaces the inner calls'
        if additive and any(result is paid for paid in tuple(spend.counted or ())):
            return
        state(spend, ask("usage", usage, result))
        if spend.enclosing is not None and may_hold_usage(result):
            spend.enclosing.paid_elsewhere(result)


def price(recording: Recording, spend: Spend, parts: list[Event], model: str, asked: str = "") -> None:
    """Get parts of the spend ready to be recorded: give them the declared model, and the user's own prices."""
    for part in parts:
        if has_tokens(part):
            spend.recorded_tokens()
        if model or asked:
            name = part.setdefault("model", model or asked)
            for longer in (asked, model):  # which may also say who was paid: a Bedrock region, or "together/..."
                if name != longer and name in longer:
                    if BEDROCK_ID.match(longer.rpartition("/")[2]):
                        part["model"] = longer
                    elif (seller := longer.partition("/")[0]) not in (longer, "models"):
                        part.setdefault("provider", seller)
        recording.telemetry.price(part, model)
        if "usd" in part:
            part.pop("billing", None)


def state(spend: Spend, given: object) -> None:
    """Add usage that the user or an adapter hands over."""
    if isinstance(given, Watch):
        given.hand_over(spend)
    elif given is not None and (parts := usage_in(given, spend.enclosing)):
        for part in parts:
            add(spend.stated, part)
    elif given is not None and not hasattr(given, "usage") and not hasattr(given, "usage_metadata"):
        contain("usage was given in a form that is not known", advice="Pass a provider's response or a vloop.Usage.")


def record_spend(recording: Recording, parts: list[Event], attempt: int, stage: str | None = None) -> None:
    """Record spend that has no step's event to go on. With a stage it counts as verification."""
    for part in parts:
        event = recording.base | part
        if stage is not None:
            event["stage"] = stage
        _emit_spend(recording, event, attempt, recording.telemetry.now())


def _emit_spend(recording: Recording, event: Event, attempt: int, now: int) -> None:
    event["kind"], event["id"] = "usage", new_id()
    if attempt:
        event["attempt"] = attempt
    if recording.work is not None and "stage" not in event:
        with recording.lock:
            recording.work.spent(event)
    recording.emit(event, now)
