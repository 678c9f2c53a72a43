"""What a generate call and a check have in common: a span, a duration, spend, and a way to fail."""

from time import perf_counter
from typing import Any

from opentelemetry.context import Context

from vloop_otel.core.events import Event, StepVerdict
from vloop_otel.runtime import spans
from vloop_otel.runtime.attempts import Attempt
from vloop_otel.runtime.context import NOTHING, Scope
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.options import StepOptions, ask, text_option
from vloop_otel.runtime.recording import Recording, new_id
from vloop_otel.runtime.responses import PLAIN, stated_usage
from vloop_otel.runtime.spend import Spend, add, amount, usage_fields


class Step(Scope):
    __slots__ = ("_began", "_duration", "_model", "_span", "attempt", "done", "options", "spend", "started")

    attempt: Attempt

    def begin(
        self,
        around: Scope,
        options: StepOptions,
        span_name: str,
        parent: Context,
        call: tuple[tuple[Any, ...], dict[str, Any]],
        duration: float | None,
    ) -> None:
        """`duration` is NOTHING for a call that is starting. Otherwise the step is over, and took that long."""
        recording = self.recording = around.recording
        telemetry, enclosing = recording.telemetry, around.step or recording.enclosing
        self.step, self.options, self.done, self._duration = self, options, False, duration
        self.spend = Spend(enclosing.spend if enclosing is not None else None)
        model = options.model
        self._model = "" if model is None else model if type(model) is str else text_option("model", model, *call)
        self.started = telemetry.now()
        if duration is not NOTHING and duration:
            self.started = max(0, self.started - int(duration * 1e9))
        self._span, self.otel = spans.start(telemetry.tracer, span_name, parent, None, self.started)
        self._began = perf_counter()

    def finish(self, result: object, error: BaseException | None) -> None:
        if self.done:
            return
        self.done = True
        try:
            telemetry, duration = self.recording.telemetry, self._duration
            now = telemetry.now()
            if duration is NOTHING:
                duration = max(0, now - self.started) / 1e9 if telemetry.clock else perf_counter() - self._began
            event = self.recording.base.copy()
            if self._model:
                event["model"] = self._model
            if duration is not None:
                event["duration_s"] = duration
            trace_id, span_id = spans.ids(self._span, self.otel)
            if trace_id:
                event["trace_id"], event["span_id"] = trace_id, span_id
            shown = self.conclude(event, result, error, now)
            spans.end(self._span, shown, now, failed=shown.get("verdict") == "error", tokens=not self.spend.spans)
        except Exception as fault:
            contain("a step could not be recorded", fault)
        finally:
            self.step = None  # no cycle, so that the candidate is freed with the run

    def conclude(self, event: Event, result: object, error: BaseException | None, now: int) -> Event:
        """Complete and record the step's events, and return the fields for its span."""
        raise NotImplementedError

    def failure(self, event: Event, error: BaseException) -> StepVerdict:
        verdict = "cancelled" if isinstance(error, SystemExit) else self.recording.classify(error)
        event["verdict"], event["error"] = verdict, type(error).__name__
        self.recording.step_failed(error, verdict)
        return verdict

    def read_chunk(self, chunk: object) -> None:
        if self.options.usage is None:
            self.spend.chunk(chunk)

    def spent(self, result: object, duration: float | None, *, batch: bool = False) -> list[Event]:
        """What the step spent, by model, with the user's own prices applied."""
        options, spend = self.options, self.spend
        usd = options.usd
        try:
            if options.usage is not None:
                if not callable(options.usage):
                    state(spend, options.usage)
                elif result is not NOTHING:
                    state(spend, ask("usage", options.usage, result))
            elif result is not NOTHING and not isinstance(result, PLAIN):
                spend.result(result, batch=batch)
            if callable(usd):
                usd = None if result is NOTHING else amount(ask("usd", usd, result))
        except Exception as error:
            contain("usage could not be read", error, "Report it with vloop.usage().")
        fixed = None if usd is None or callable(usd) else float(usd)
        if options.usd_per_hour is not None and duration is not None:
            fixed = (fixed or 0.0) + options.usd_per_hour * duration / 3600
        parts = spend.parts()
        for part in parts:
            if self._model:
                part.setdefault("model", self._model)
            if usd is not None:  # the price of the whole call, its tokens included
                part.setdefault("usd", 0.0)
            self.recording.telemetry.price(part, self._model)
        if fixed is not None:
            if parts and "usd" in parts[0]:
                parts[0]["usd"] += fixed
            else:
                parts.insert(0, {"usd": fixed})
        return parts


def state(spend: Spend, given: object) -> None:
    """Add usage that the user or an adapter hands over."""
    if (usage := stated_usage(given)) is not None:
        add(spend.stated, usage_fields(usage))
        if spend.enclosing is not None:
            spend.enclosing.paid_elsewhere(given)
    elif given is not None and not hasattr(given, "usage") and not hasattr(given, "usage_metadata"):
        contain("usage was given in a form that is not known", advice="Pass a provider's response or a vloop.Usage.")


def record_spend(recording: Recording, parts: list[Event], attempt: int, stage: str | None = None) -> None:
    """Record spend that has no step's event to go on. With a stage it counts as verification."""
    for part in parts:
        with recording.lock:
            ts = recording.stamp(recording.telemetry.now())
        event: Event = {**recording.base, **part, "kind": "usage", "id": new_id(), "ts": ts}
        if attempt:
            event["attempt"] = attempt
        if stage is not None:
            event["stage"] = stage
        recording.record_step(event)
