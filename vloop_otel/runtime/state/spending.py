"""A paid call that makes no candidate, such as planning or a closing message."""

from opentelemetry.context import Context

from vloop_otel.model.events import Event
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.options import Args, Kwargs, StepOptions
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.state.steps import Step, record_spend


class Spending(Step):
    """Inside a generate call or a check it is a part of that step. Around them it only watches, so they still count."""

    follows_streams = True

    _inside_s = 0.0  # the time of the steps inside it, which is theirs

    def __init__(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        self.recording = around.recording
        self.begin(around, options, parent, args, kwargs)
        self.spend()
        self._outer = self.watch
        if not isinstance(self.host, Step):
            self.watch = self
            return
        with self.recording.lock:
            if self.host.adopted is None:
                self.host.adopted = []

    @property
    def step(self) -> Step | None:  # type: ignore[override]
        return None if self.done or self.host is None else self

    def saw(self, event: Event) -> None:
        with self.recording.lock:
            self._inside_s += event.get("duration_s", 0.0)
        if self._outer is not None:
            self._outer.saw(event)

    def yielded(self, item: object) -> None:
        self.read_chunk(item)
        self.last_chunk = item

    def conclude(
        self, event: Event, parts: list[Event], result: object, error: BaseException | None, now: int
    ) -> Event:
        self.watch = self._outer
        if "model" in event:
            parts = [{"model": event["model"], **part} for part in parts]
        with self.recording.lock:
            if isinstance(host := self.host, Step) and host.adopted is not None and not host.done:
                host.adopted += parts
                return event
        if parts:
            event.update(parts[0])
        if "duration_s" in event:
            event["duration_s"] = max(0.0, event["duration_s"] - self._inside_s)
        if error is None or isinstance(error, GeneratorExit):
            self.emit_as_spend(event, now)
        else:
            self.fail(event, error, now)
        record_spend(self.recording, parts[1:], event.get("attempt", 0))
        return event

    def fail(self, event: Event, error: BaseException, now: int) -> None:
        self.watch = self._outer
        self.failure(event, error)
        self.emit_as_spend(event, now)
