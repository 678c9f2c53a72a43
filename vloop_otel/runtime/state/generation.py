"""A generate call: one event for each candidate that it makes."""

from collections.abc import Iterable, Iterator, Mapping

from opentelemetry.context import Context

from vloop_otel.model.events import Event
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.faults import contain, contained
from vloop_otel.runtime.options import Args, Kwargs, StepOptions, ask
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.candidates import Candidate
from vloop_otel.runtime.state.checks import record_refusal
from vloop_otel.runtime.state.recording import Recording, new_id
from vloop_otel.runtime.state.steps import Step, record_spend
from vloop_otel.runtime.usage.responses import PLAIN
from vloop_otel.runtime.usage.spend import add
from vloop_otel.runtime.usage.texts import chunk_text, response_texts

_MOST_STREAMED = 4_000_000  # characters kept of a stream; a longer one gets no hash


class Generation(Step):
    follows_streams = True

    _context = ""
    _pieces: list[str] | None = None
    _size = 0

    def __init__(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        recording = self.recording = around.recording
        self.begin(around, options, parent, args, kwargs)
        # Inside another step, such as a judge's, it is a model call of that step and makes no candidate.
        if self.host is None:
            with recording.lock:
                self.attempt = recording.attempt_for_step(generating=True)
            self._made: list[tuple[Candidate, object]] = []  # with their values, which a candidate may not keep
        if recording.telemetry.privacy.content == "full":
            self._context = recording.telemetry.privacy.call(args, kwargs)

    def yielded(self, item: object) -> None:
        try:
            if self._pieces is None:
                self._pieces = []
            if self.options.candidates and self.host is None:
                self.spend().result(item, batch=True)
                self._make(item, self.recording.telemetry.now())  # its check may come before the next one
                return
            self.read_chunk(item)
            self.last_chunk = item
            if self._size <= _MOST_STREAMED and (text := chunk_text(item)):
                self._pieces.append(text)
                self._size += len(text)
        except Exception as error:
            contain("a chunk of a stream could not be read", error)

    def conclude(
        self, event: Event, parts: list[Event], result: object, error: BaseException | None, now: int
    ) -> Event:
        if self.host is not None:
            for part in parts:
                add(self.host.spend().read, part)
            return event
        if parts:
            event.update(parts[0])
        if self._context:
            event["context"] = self._context
        # A stream that is closed early is a candidate: the consumer had read enough.
        if error is None or (isinstance(error, GeneratorExit) and self._pieces is not None):
            if not self._made:
                for value in (result,) if type(result) is str else self._values(result):
                    self._make(value, now)
            self._record_candidates(event, now)
        elif self.rejects(error):
            event = self._refused(event, error, now)
        else:
            self.fail(event, error, now)
        if len(parts) > 1:
            record_spend(self.recording, parts[1:], self.attempt.number)
        return event

    def _refused(self, event: Event, error: BaseException, now: int) -> Event:
        """A candidate that we never see, and its rejection."""
        self._make(NOTHING, now)
        self._record_candidates(event, now)
        return event | record_refusal(self.recording, self.attempt, self._made[-1][0], error, now)

    def fail(self, event: Event, error: BaseException, now: int) -> None:
        if self.host is not None:
            return
        recording = self.recording
        self._record_candidates(recording.base.copy(), now)  # those that it yielded first
        self.attempt.failure = self.failure(event, error)
        event["kind"], event["id"], event["attempt"] = "generate", new_id(), self.attempt.number
        recording.emit(event, now)

    def _values(self, result: object) -> list[object]:
        """The candidates in a result; always at least one, since the call's time and spend need an event."""
        if result is NOTHING:
            return ["".join(self._pieces) if self._pieces and self._size <= _MOST_STREAMED else NOTHING]
        split, batch = self.options.candidates, result
        with contained("the candidates in a result could not be read", "The result counts as one."):
            if callable(split):
                batch = ask("candidates", split, result)
                if batch is result and isinstance(batch, Iterator):  # reading it would leave the user none
                    return [result]
                return (list(batch) if isinstance(batch, Iterable) else []) or [result]
            if split and isinstance(batch, list | tuple | set | frozenset):
                return list(batch) or [NOTHING]
            if not isinstance(result, PLAIN) and len(texts := response_texts(result)) > 1:  # asked for with n=
                return list(texts)
            if split and isinstance(batch, Mapping):
                return list(batch.values()) or [NOTHING]
        return [result]

    def _make(self, value: object, now: int) -> None:
        candidate = Candidate(new_id(), value, now)
        self._made.append((candidate, value))
        with self.recording.lock:
            self.recording.attempts.add(self.attempt, candidate)

    def _record_candidates(self, event: Event, now: int) -> None:
        """The first candidate's event is the one given, which has the call's time and spend."""
        recording = self.recording
        privacy = recording.telemetry.privacy
        for candidate, value in self._made:
            if "id" in event:
                model, event = event.get("model"), {**recording.base, "sibling": True}
                if model:
                    event["model"] = model
            event["kind"], event["attempt"] = "generate", self.attempt.number
            event["id"] = event["candidate"] = candidate.id
            if candidate.sha:
                event["candidate_sha"] = candidate.sha
            if privacy.content == "full" and value is not NOTHING:
                event["content"] = privacy.text(value if candidate.text is None else candidate.text)
            recording.emit(event, now)
