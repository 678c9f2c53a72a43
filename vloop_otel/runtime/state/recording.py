"""One run as this process records it: its identity, its attempts, its start and its end."""

import itertools
import os
import threading
from collections.abc import Mapping
from traceback import walk_tb
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import Span, get_current_span, set_span_in_context

from vloop_otel.model.attributes import as_json
from vloop_otel.model.events import EVENT_VERSION, Event, Outcome, StepVerdict
from vloop_otel.model.pricing import price_if_reported
from vloop_otel.runtime.context import Scope, current
from vloop_otel.runtime.export import spans
from vloop_otel.runtime.export.telemetry import Telemetry, listeners
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.options import TEXT_OPTIONS, LoopOptions, ask, text_option
from vloop_otel.runtime.privacy import NAME_LIMIT, clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.attempts import Attempt, Attempts
from vloop_otel.runtime.state.work import Work
from vloop_otel.runtime.usage.spend import Spend
from vloop_otel.runtime.usage.total import Total

# By name, since their libraries may be absent: asyncio's, concurrent.futures', trio's and gevent's.
_CANCELLATIONS = frozenset({"CancelledError", "Cancelled", "GreenletExit", "KeyboardInterrupt", "GeneratorExit"})
# How LangGraph and pydantic-ai stop to wait for a person.
_PAUSES = frozenset({"GraphInterrupt", "ApprovalRequired"})
_MOST_FAILURES = 16
_MOST_ATTEMPTS = 2**31 - 1  # some frameworks spell "no limit" as sys.maxsize

_process = os.urandom(5).hex()
_serial = itertools.count()


def _after_fork() -> None:
    global _process
    _process = os.urandom(5).hex()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def new_id() -> str:
    """An event id that no other process makes."""
    return f"{_process}{next(_serial)}"


class Recording(Scope["Recording"]):
    _span: Span | None = None
    marked: Outcome | None = None
    ends = True  # false for a part of a run that another process will end
    enclosing: "Scope[Recording] | None" = None  # the step or watch of another run that this one is inside
    handle: Any = None  # a weak reference to the user's `Run`, once they have asked for it
    total: Total | None = None  # once it has spent something
    work: Work | None = None  # if it is an agent's
    _attributes_changed = False  # since the last event that had them
    shared = False  # with another process, whose later attributes this one's must not replace
    _failures: tuple[tuple[object, StepVerdict], ...] = ()
    _last_item: object = NOTHING
    _counted_stuck = False

    def __init__(self, telemetry: Telemetry, options: LoopOptions) -> None:
        self.telemetry = telemetry
        self.options = options
        self.lock = threading.RLock()  # a generator that is collected finishes its step wherever the thread was
        self.attempts = Attempts(options.required_passes)
        if options.agent:
            self.work = Work()
            self.attempts.await_change()
        self.base: Event = {
            "v": EVENT_VERSION,
            "service": telemetry.service,
            "loop": options.name,
            "run_id": os.urandom(16).hex(),
        }
        self.ts = 0  # of the latest event
        self.ended = False
        self.attributes: dict[str, str] = {}
        self._details: Event = {}
        self._process = _process

    @property
    def recording(self) -> "Recording":  # type: ignore[override]
        return self

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any], parent: Context | None = None) -> None:
        """Open the run's span and, unless this is a resumed part, record its start."""
        telemetry, base, around = self.telemetry, self.base, current.get()
        now = telemetry.now()
        base.setdefault("started_at", now)
        if telemetry.tracer is None or telemetry.metrics is None:
            telemetry.find_providers()
        if telemetry.environment:
            base.setdefault("environment", telemetry.environment)
        parent = get_current() if parent is None else parent
        self._span, self.otel = spans.start(telemetry.tracer, f"loop {base['loop']}", parent, now, base)
        self._describe(args, kwargs)
        if around is not None:
            self.enclosing = around.spender
        if "resumed" in base:
            self.shared, self._counted_stuck = True, self.attempts.is_stuck()
            return
        if around is not None:
            self._details["parent_run_id"] = around.recording.base["run_id"]
        event = base | self._details
        event["kind"], event["id"] = "start", new_id()
        if telemetry.delivery is not None:
            event["process"] = telemetry.delivery.process
        try:
            self.emit(event, now)
        except BaseException as interrupt:
            self.finish(NOTHING, interrupt)
            raise

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        options = self.options
        details: Any = self._details
        if options.max_attempts is not None:
            details["max_attempts"] = min(options.max_attempts, _MOST_ATTEMPTS)
        for name in TEXT_OPTIONS:
            if (given := getattr(options, name)) is not None and (
                text := text_option(name, given, args, kwargs, self._task if name == "task" else clean_name)
            ):
                details[name] = text
        if (given := options.attributes) is not None and (
            not callable(given) or (given := ask("attributes", given, *args, **kwargs)) is not None
        ):
            self.set_attributes(given)

    def set_attributes(self, given: Mapping[str, object]) -> None:
        with self.lock:
            attributes = self.telemetry.privacy.attributes(self.attributes, given)
            if attributes != self.attributes and not self.ended:
                self.attributes, self._attributes_changed = attributes, True

    def share(self) -> None:
        """Another process is about to go on with the run."""
        self.shared = True
        if self.work is not None:
            for candidate in self.attempts.last.candidates:
                candidate.sha = ""  # it may be changed there
        self._record_attributes()

    def _record_attributes(self) -> None:
        """Where new attributes cannot wait for the next event, they go on one that spends nothing."""
        if self._attributes_changed:
            self.emit({**self.base, "kind": "usage", "id": new_id()}, self.telemetry.now())

    def _task(self, value: object) -> str:
        return self.telemetry.privacy.text(str(value), NAME_LIMIT)

    def context_here(self) -> Context:
        """The current OpenTelemetry context, baggage and all, with the run's span as its span."""
        return set_span_in_context(get_current_span(self.otel), get_current())

    def emit(self, event: Event, now: int, counted: Event | None = None) -> None:
        """Record an event. Once it has its `ts` it is recorded, whatever interrupts this."""
        if self._attributes_changed:
            self._attributes_changed = False
            event["attributes"] = as_json(self.attributes)
        try:
            # The store orders steps by their time, so it rises even if the clock does not. With no call in this line,
            # no other thread or signal can come between its parts.
            self.ts = event["ts"] = now if now > self.ts else self.ts + 1
            if "usd" in event or "input_tokens" in event or "output_tokens" in event or "billing" in event:
                if "billing" in event:
                    price_if_reported(event)
                with self.lock:
                    self.total = self.total or Total()
                    self.total.add(event, now)
            self.telemetry.record(event, counted)
        except BaseException:
            if "ts" in event:
                self.telemetry.record(event, counted)  # a repeat has the same id, and counts once
            raise

    def new_spend(self, inside: "Scope[Recording] | None" = None) -> Spend:
        enclosing = inside or self.enclosing
        return Spend(enclosing.spend() if enclosing is not None else None)

    def notice_fork(self) -> None:
        """In a forked child, this copy sees only a part of the run."""
        if self._process is not _process:
            self._process, self.lock = _process, threading.RLock()
            self.base["resumed"] = self.shared = True

    def attempt_for_step(self, *, generating: bool) -> Attempt:
        attempts = self.attempts
        if attempts.over or (generating and attempts.last.judged and not attempts.held):
            attempts.open()
            if attempts.stuck:
                self._count_stuck()
        return attempts.last

    def classify(self, error: BaseException) -> StepVerdict:
        """What an exception that is no rejection means: an error, a cancellation or a pause."""
        if isinstance(error, self.options.pauses):
            return "paused"
        if isinstance(error, BaseExceptionGroup):
            kinds = {self.classify(each) for each in error.exceptions}
            return "error" if "error" in kinds else "paused" if "paused" in kinds else "cancelled"
        names = {kind.__name__ for kind in type(error).__mro__}
        return "paused" if names & _PAUSES else "cancelled" if names & _CANCELLATIONS else "error"

    def step_failed(self, error: BaseException, verdict: StepVerdict) -> None:
        if not self.ended:
            self._failures = (*self._failures[-_MOST_FAILURES:], (_identity(error), verdict))

    def yielded(self, item: object) -> None:
        self._last_item = item

    def finish(self, result: object, error: BaseException | None) -> None:
        unsent = False
        try:
            self.notice_fork()
            with self.lock:
                if self.ended or not self.ts:  # which means that an interrupt came before its start
                    return
                now, event = self.telemetry.now(), self.base | self._details
                event["kind"], event["id"] = "end", new_id()
                if self.attributes and not self.shared:
                    self._attributes_changed = True  # the start may have been lost
                self._conclude(event, self._last_item if result is NOTHING else result, error)
                shown = event | {"attempt": self.attempts.last.number} if self.ends else self.base
                self.ended, unsent, self._last_item = True, self.ends, NOTHING
            if self.ends:
                self.emit(event, now, shown)
            else:
                self._record_attributes()
            spans.end(self._span, shown, now, own=self.attributes)
            if self.attempts.stuck:
                self._count_stuck()
        except Exception as fault:
            contain("the end of a run could not be recorded", fault)
            self.ended = True
        finally:
            if unsent and "ts" not in event:
                self.emit(event, now, shown)

    def _conclude(self, event: Event, result: object, error: BaseException | None) -> None:
        standing = self.attempts.close()
        if error is not None and not self._is_return(error, standing):
            event["error"] = type(error).__name__
        else:
            event["returned"], error = True, None
            if result is not NOTHING and result is not None and self.attempts.is_rejected(result):
                event["returned_rejected"] = True
        event["outcome"] = self.marked or self._outcome(standing, error)

    def _is_return(self, error: BaseException, standing: StepVerdict) -> bool:
        if isinstance(error, GeneratorExit):
            return standing == "accepted"  # the consumer had what it came for
        return isinstance(error, SystemExit) and not error.code and not self._blamed(error)

    def _outcome(self, standing: StepVerdict, error: BaseException | None) -> Outcome:
        if error is None:
            if standing != "unknown":
                return "accepted" if standing == "accepted" else "exhausted"
            last = self.attempts.last
            if last.failure is None or ((last.candidates or self.work) and last.failure != "paused"):
                return "unverified"
            return "paused" if last.failure == "paused" else "error"
        verdict = self.classify(error)
        if verdict == "error" and (blamed := self._blamed(error)):
            # A timeout cancels the step from within the run, which then fails.
            verdict = "error" if blamed == "cancelled" and not isinstance(error, SystemExit) else blamed
        elif verdict == "error" and standing == "rejected":
            return "exhausted"
        return _ENDINGS[verdict]

    def _blamed(self, error: BaseException | None, depth: int = 8) -> StepVerdict | None:
        """How the step ended whose own exception this is, or was raised from."""
        if error is None or depth == 0:
            return None
        for failure, verdict in self._failures:
            if failure == _identity(error):
                return verdict
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else (error.__cause__ or error.__context__,)
        return next(filter(None, (self._blamed(each, depth - 1) for each in inner)), None)

    def _count_stuck(self) -> None:
        if not self._counted_stuck:
            self._counted_stuck = True
            for listener in tuple(listeners):
                listener.stuck(self.base["run_id"])
            for metrics in self.telemetry.metrics or ():
                metrics.stuck(self.base["loop"])


def _identity(error: BaseException) -> object:
    """Stands for an exception without keeping its frames alive, whose locals may hold a GPU's memory."""
    raised_at = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)][-1:]
    return id(error), type(error), raised_at or error


_ENDINGS: dict[StepVerdict, Outcome] = {"error": "error", "cancelled": "cancelled", "paused": "paused"}
