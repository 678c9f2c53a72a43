"""The steps of a run with `agent=True`, where all changes between two checks are one candidate.

The first of them is the attempt's `generate` event. The others, and the checks before any, are `usage` events.
"""

from collections.abc import Iterable
from os import PathLike

from opentelemetry.context import Context

from vloop_otel.model.events import Event, changes_name
from vloop_otel.model.verdicts import Verdict
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.options import Args, Kwargs, StepOptions
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.candidates import Candidate, digest, text_of
from vloop_otel.runtime.state.checks import Check, record_refusal
from vloop_otel.runtime.state.generation import Generation
from vloop_otel.runtime.state.recording import Recording, new_id
from vloop_otel.runtime.state.steps import Step, record_spend
from vloop_otel.runtime.state.work import Work


def open_change(around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs) -> Step:
    """Inside another step, a generate call is a model call of that step, as in any loop."""
    if isinstance(host := around.step, Change):
        host.applied = False  # if it has run a check, it now changes the work again
    return (Change if host is None else Generation)(around, options, parent, args, kwargs)


class Change(Step):
    """It takes effect when it ends, since a check that began earlier may not have seen it."""

    follows_streams = True

    applied = False

    def __init__(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        recording = self.recording = around.recording
        self._mark = _mark_of_arguments((*args, *kwargs.values()))
        self.begin(around, options, parent, args, kwargs)
        if recording.telemetry.privacy.content == "full":
            self._event["context"] = recording.telemetry.privacy.call(args, kwargs)

    def yielded(self, item: object) -> None:
        self.read_chunk(item)
        self.last_chunk = item
        if self.options.candidates:  # its check may come before the next one
            self.apply_now()

    def apply_now(self) -> None:
        """Take effect before the call is over. Its time and spend follow when it is."""
        self.applied = True
        event = self.recording.base.copy()
        if "model" in self._event:
            event["model"] = self._event["model"]
        self._apply(event, "", self.recording.telemetry.now(), paid=True)

    def conclude(
        self, event: Event, parts: list[Event], result: object, error: BaseException | None, now: int
    ) -> Event:
        recording = self.recording
        if parts:
            event.update(parts[0])
        shown: Event = {"kind": "generate"}
        if error is not None and self.rejects(error):
            candidate = self._apply(event, "", now)
            shown = record_refusal(recording, self.attempt, candidate, error, now)
        elif error is not None and not (isinstance(error, GeneratorExit) and self.last_chunk is not None):
            self.fail(event, error, now)
        elif self.applied:
            self.emit_as_spend(event, now)
        else:
            privacy, text = recording.telemetry.privacy, text_of(result)
            if privacy.content == "full" and result is not NOTHING and result is not None:
                event["content"] = privacy.text(result if text is None else text)
            made = _mark(result if text is None else text)
            self._apply(event, self._mark and made and f"{self.options.name} {self._mark} {made}", now)
        record_spend(recording, parts[1:], event.get("attempt", 0))
        return event | shown

    def fail(self, event: Event, error: BaseException, now: int) -> None:
        """A tool that raises has changed nothing."""
        self.failure(event, error)
        self.emit_as_spend(event, now)

    def _apply(self, event: Event, mark: str, now: int, *, paid: bool = False) -> Candidate:
        recording, work = self.recording, _work(self.recording)
        with recording.lock:
            attempt = self.attempt = recording.attempt_for_step(generating=True)
            event["kind"], event["id"], event["attempt"] = "usage", new_id(), attempt.number
            if not attempt.candidates:
                name = changes_name(event["run_id"], attempt.number)
                attempt.candidates.append(Candidate(name))
                work.begin_attempt()
                event["kind"] = "generate"
                if "resumed" not in event:
                    event["id"] = name
            candidate = attempt.candidates[0]
            candidate.evidence_after[""] = now
            candidate.sha = work.change("" if recording.shared else mark, attempt.number)
            event["candidate"] = candidate.id
            if event.keys().isdisjoint(("usd", "input_tokens", "output_tokens")):
                if paid or work.paid:
                    event["sibling"] = True
                if work.model and event["kind"] == "generate":
                    event.setdefault("model", work.model)
        recording.emit(event, now)
        return candidate


class AgentCheck(Check):
    _exact = False  # whether the candidate's hash is that of the whole work

    def __init__(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        host = around.step
        while isinstance(host, Step) and host.host is not None:
            host = host.host
        if isinstance(host, Change) and not host.applied:  # a tool that edits and then tests
            host.apply_now()
        recording = self.recording = around.recording
        self._arguments = (*args, *kwargs.values())
        with recording.lock:  # it is about the work as it stands now, whatever its arguments
            attempt = self.attempt = recording.attempts.last
            attempt.judged, self._candidate = True, next(iter(attempt.candidates), None)
            self._fresh_after = (self._candidate or attempt.subjects()[0]).fresh_after(options.name)
            if args and options.took is not NOTHING and self._candidate:  # `run.checked(candidate=)` gives the work
                self._candidate.sha, self._exact = digest(args[0]), True
        self.begin(around, options, parent, args, kwargs)

    def _record(self, event: Event, verdict: Verdict, candidate: Candidate | None, now: int) -> None:
        # The same changes twice may give different work, as appending does. So a pass after them is no flip.
        key, rejected_first = (self.attempt.number, self.options.name), _work(self.recording).rejected_first
        self._certain = self._exact or (
            verdict.accepted is not None and rejected_first.setdefault(key, not verdict.accepted)
        )
        super()._record(event, verdict, candidate, now)


def _work(recording: Recording) -> Work:
    assert recording.work is not None
    return recording.work


def _mark(value: object) -> str:
    """A hash, or empty if the value's content cannot be seen."""
    if value is None or isinstance(value, bool):
        return str(value)
    return digest(str(value) if isinstance(value, PathLike) else value)


def _mark_of_arguments(arguments: Iterable[object]) -> str:
    """Empty unless all can be seen but the first, which is often `self` or a framework's context."""
    marks = list(map(_mark, arguments))
    return " ".join(marks) if all(marks[1:]) else ""
