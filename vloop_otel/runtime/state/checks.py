"""A verify call: reads its verdict and applies it to the candidate that it was about."""

from collections.abc import Sequence
from datetime import datetime
from math import isfinite
from typing import Any

from opentelemetry.context import Context

from vloop_otel.model.events import Event
from vloop_otel.model.verdicts import ACCEPTED, Verdict, read_verdict, read_verdicts, rejection
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.options import Args, Kwargs, StepOptions
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.attempts import MOST_CANDIDATES, Attempt
from vloop_otel.runtime.state.candidates import Candidate
from vloop_otel.runtime.state.recording import Recording, new_id
from vloop_otel.runtime.state.steps import Step, record_spend

_UNKNOWN = Verdict(None)
_ROUNDING_NS = 2000  # a float of epoch seconds, or a datetime, holds microseconds


class Check(Step):
    _batch: Sequence[Candidate] = ()  # the candidates, if it was given a list of them
    _candidate: Candidate | None = None
    _certain = True
    _last_item: object = NOTHING

    def __init__(
        self, around: Scope[Recording], options: StepOptions, parent: Context, args: Args, kwargs: Kwargs
    ) -> None:
        recording = self.recording = around.recording
        stage = options.name
        self._arguments = arguments = (*args, *kwargs.values()) if kwargs else args
        with recording.lock:
            attempt = self.attempt = recording.attempt_for_step(generating=False)
            if len(attempt.candidates) > 1 and (batch := recording.attempts.batch(stage, arguments)):
                self._batch = batch
            else:
                self._candidate, self._certain = recording.attempts.tie(stage, arguments)
            # Taken now, since a check that ends while this one runs is not a previous check.
            if self._candidate is not None:
                self._fresh_after = self._candidate.fresh_after(stage)
            else:
                self._fresh_after = max(each.fresh_after(stage) for each in self._batch or attempt.subjects())
        self.begin(around, options, parent, args, kwargs)

    def yielded(self, item: object) -> None:
        self._last_item = item
        self.read_chunk(item)

    def conclude(
        self, event: Event, parts: list[Event], result: object, error: BaseException | None, now: int
    ) -> Event:
        if parts:
            event.update(parts[0])
        self._label(event)
        if result is NOTHING:
            result = self._last_item
        if error is None:
            verdicts = self._read(None if result is NOTHING else result) or [self._unknown(result)]
        else:
            verdicts = self._raised(result, error)
        if len(verdicts) == 1:  # on a list of candidates, it is about the whole attempt
            self._record(event, verdicts[0], self._candidate, now)
        elif verdicts:
            for candidate, verdict in zip(self._batch, verdicts, strict=True):
                self._record(self._sibling() if "id" in event else event, verdict, candidate, now)
        elif error is not None:
            self.fail(event, error, now)
        if len(parts) > 1:
            record_spend(self.recording, parts[1:], self.attempt.number, self.options.name)
        return event

    def fail(self, event: Event, error: BaseException, now: int) -> None:
        self._label(event)
        self.attempt.failure = self.failure(event, error)
        record_check(self.recording, self.attempt, event, self._candidate, now, self._certain)

    def echoes(self, result: object) -> bool:
        return any(argument is result for argument in self._arguments)

    def _raised(self, result: object, error: BaseException) -> list[Verdict]:
        """The verdicts of a check that raised; none if it failed."""
        if isinstance(error, GeneratorExit) and result is not NOTHING:  # the consumer stopped at a verdict, or before
            return self._read(result)
        return [rejection(error)] if self.rejects(error) else []

    def _label(self, event: Event) -> None:
        event["stage"] = self.options.name
        if self.options.kind != "code":
            event["verifier"] = self.options.kind
        if not self.options.gate:
            event["advisory"] = True

    def _sibling(self) -> Event:
        event: Event = {**self.recording.base, "sibling": True}
        self._label(event)
        return event

    def _read(self, result: object) -> list[Verdict]:
        """One verdict, or one for each candidate of a batch; none if the result is no verdict."""
        options = self.options
        validator = False
        try:
            if options.verdict is not None:
                result = options.verdict(result)
            elif options.rejects:
                validator = True
                if not isinstance(result, bool) and self.echoes(result):
                    return [ACCEPTED]
            if self._batch and not validator and (verdicts := read_verdicts(result, len(self._batch))):
                return verdicts
            if not options.gate and (scores := self._scores(result)):
                return scores
            verdict = read_verdict(result, validator=validator)
        except Exception as error:
            contain("a verdict could not be read", error, "It counts as unknown.")
            return [_UNKNOWN]
        return [] if verdict is None else [verdict]

    def _unknown(self, result: object) -> Verdict:
        kind = "None" if result is None or result is NOTHING else f"a {type(result).__name__}"
        contain(
            "a verifier returned something that is not a verdict",
            advice=f"Stage {self.options.name!r} returned {kind}, which counts as unknown. "
            "Return a bool, (ok, reason) or vloop.Verdict, or give vloop.verify a verdict= function or rejects=.",
        )
        return _UNKNOWN

    def _scores(self, result: Any) -> list[Verdict]:
        """A stage that does not gate may give a bare number."""
        batched = self._batch and isinstance(result, list) and len(result) == len(self._batch)
        scores = result if batched else [result]
        if all(isinstance(score, int | float) and not isinstance(score, bool) for score in scores):
            return [Verdict(None, score=score) for score in scores]
        return []

    def _record(self, event: Event, verdict: Verdict, candidate: Candidate | None, now: int) -> None:
        if verdict.accepted is False:
            event["verdict"] = "rejected"
            event.update(self.recording.telemetry.privacy.reason(verdict))
        else:
            event["verdict"] = "accepted" if verdict.accepted else "unknown"
        evidenced = (verdict.score is not None or verdict.evidence_at is not None) and self._weigh(event, verdict)
        self.attempt.failure = None
        record_check(self.recording, self.attempt, event, candidate, now, self._certain, evidenced)

    def _weigh(self, event: Event, verdict: Verdict) -> bool:
        """Add the score, and whether the evidence is stale. True if there is evidence."""
        try:
            if verdict.score is not None and isfinite(verdict.score):
                event["score"] = float(verdict.score)
            if (at := verdict.evidence_at) is None:
                return False
            seconds = at.timestamp() if isinstance(at, datetime) else float(at)
            if verdict.accepted and seconds * 1e9 + _ROUNDING_NS < self._fresh_after:
                event["stale"] = True
        except Exception as error:
            contain("a verdict's score or evidence_at is not a number or a time", error, "It was left out.")
            return False
        return True


def record_refusal(
    recording: Recording, attempt: Attempt, candidate: Candidate, error: BaseException, now: int
) -> Event:
    """Record the rejection of a candidate whose own generate call refused it."""
    check = recording.base.copy()
    check["stage"], check["verdict"] = "generate", "rejected"
    check.update(recording.telemetry.privacy.reason(rejection(error)))
    record_check(recording, attempt, check, candidate, now)
    return check


def record_check(
    recording: Recording,
    attempt: Attempt,
    event: Event,
    candidate: Candidate | None,
    now: int,
    certain: bool = True,
    evidenced: bool = False,
) -> None:
    """Apply a check's event to the attempt, and record it."""
    stage, verdict = event["stage"], event["verdict"]
    event["kind"], event["id"], event["attempt"] = "check", new_id(), attempt.number
    if candidate is not None:
        event["candidate"] = candidate.id
        if certain and candidate.sha:  # a guess must not make a verifier look flaky
            event["candidate_sha"] = candidate.sha
    elif not attempt.number:  # before an agent's first change, it describes the task
        event["kind"] = "usage"
        del event["attempt"]
    if recording.options.required_passes > 1:
        event["required_passes"] = recording.options.required_passes
    with recording.lock:
        attempt.judged = True
        gating = "advisory" not in event
        for subject in attempt.subjects() if candidate is None else (candidate,):
            subject.evidence_after["" if evidenced else stage] = now
            if gating:
                subject.judge(stage, verdict)
        if gating and verdict == "rejected" and len(attempt.rejections) < MOST_CANDIDATES:
            attempt.rejections.append(event)
    recording.emit(event, now)
