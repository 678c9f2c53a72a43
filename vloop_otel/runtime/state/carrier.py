"""The state of a run, as text that another process can take up. It holds no prompt, candidate or reason."""

import json
from collections.abc import Mapping

from opentelemetry.context import Context, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from vloop_otel.model.attributes import updated
from vloop_otel.model.events import changes_name
from vloop_otel.runtime.export.telemetry import Telemetry
from vloop_otel.runtime.options import LoopOptions
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.state.attempts import Attempt
from vloop_otel.runtime.state.candidates import Candidate
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.usage.total import Total

_KEY = "vloop"
_MOST_CARRIED = 32  # candidates; a carrier should fit in a header
_MOST_UNPRICED = 1500  # characters about calls that have no price yet; more are priced first


def write(recording: Recording) -> dict[str, str]:
    attempts, options = recording.attempts, recording.options
    recording.share()
    with recording.lock:
        last, previous, total = attempts.last, attempts.previous, recording.total or Total()
        if len(str(total.unpriced)) > _MOST_UNPRICED:
            total.priced()
        state = {
            "v": 1,
            "loop": options.name,
            "run_id": recording.base["run_id"],
            "started_at": recording.base["started_at"],
            "ts": recording.ts,
            "max_attempts": options.max_attempts,
            "required_passes": options.required_passes,
            "attempt": last.number,
            "judged": last.judged and not attempts.held,
            "over": attempts.over,
            "stuck": attempts.stuck,
            "paused": recording.marked == "paused",
            # Newest first: if this process never hears the verdicts, the older ones have had theirs elsewhere.
            "candidates": [
                ("" if options.agent else each.id, each.sha, each.evidence_after[""], each.latest, each.passes)
                for each in reversed(last.candidates[-_MOST_CARRIED:])
            ],
        }
        optional = {
            "environment": recording.base.get("environment"),
            "attributes": recording.attributes,
            "whole": last.whole and (last.whole.latest, last.whole.passes),
            "rejections": last.marks()[:_MOST_CARRIED],
            "previous": previous.marks()[:_MOST_CARRIED] if previous else None,
            "agent": recording.work and (recording.work.model, recording.work.paid),
            "usd": total.usd,
            "unpriced": list(total.unpriced.items()),
        }
        state |= {name: value for name, value in optional.items() if value or value == 0}
        carrier = {_KEY: json.dumps(state, separators=(",", ":"))}
    TraceContextTextMapPropagator().inject(carrier, recording.otel)
    return carrier


def read(telemetry: Telemetry, carrier: Mapping[str, str], ends: bool | None) -> tuple[Recording, Context]:
    """A recording that goes on where the carrier's left off, and the parent of its span. Raises on a bad carrier."""
    from vloop_otel.runtime.state.carried import Carried  # pydantic is slow to import, and few programs resume

    state = Carried.model_validate_json(carrier[_KEY])
    options = LoopOptions(state.loop, state.max_attempts, state.required_passes, agent=state.agent is not None)
    recording = Recording(telemetry, options)
    if recording.work and state.agent:
        recording.work.model, recording.work.paid = clean_name(state.agent[0]), state.agent[1]
    recording.base.update({"run_id": state.run_id, "started_at": state.started_at, "resumed": True})
    # A paused run's end is recorded after its carrier is taken, and what follows must sort after that.
    recording.ts = state.ts + 1
    recording.ends = state.paused if ends is None else ends
    if state.environment:  # a run stays where it began
        recording.base["environment"] = clean_name(state.environment)
    recording.attributes, recording.total = updated({}, state.attributes, None, None), Total()
    recording.total.usd, recording.total.unpriced = state.usd, dict(state.unpriced)
    attempts = recording.attempts
    attempts.last, attempts.over, attempts.stuck = Attempt(state.attempt), state.over, state.stuck
    attempts.last.judged = state.judged
    attempts.last.restore(state.rejections)
    if state.previous:
        attempts.previous = Attempt(state.attempt - 1)
        attempts.previous.restore(state.previous)
    if state.whole:
        attempts.last.whole = Candidate()
        attempts.last.whole.latest, attempts.last.whole.passes = state.whole
    for identity, sha, made_at, latest, passes in state.candidates:
        candidate = Candidate(changes_name(state.run_id, state.attempt) if options.agent else identity, made_at=made_at)
        candidate.sha, candidate.latest, candidate.passes = sha, latest, passes
        attempts.last.candidates.append(candidate)
    return recording, TraceContextTextMapPropagator().extract(carrier, get_current())
