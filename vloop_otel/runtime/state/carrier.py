"""The state of a run, as text that another process can take up. It holds no prompt, candidate or reason."""

import json
from collections.abc import Mapping

from opentelemetry.context import Context, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from vloop_otel.runtime.export.telemetry import Telemetry
from vloop_otel.runtime.options import LoopOptions
from vloop_otel.runtime.state.attempts import Attempt
from vloop_otel.runtime.state.candidates import Candidate
from vloop_otel.runtime.state.recording import Recording

_KEY = "vloop"
_MOST_CARRIED = 32  # candidates; a carrier should fit in a header


def write(recording: Recording) -> dict[str, str]:
    attempts, options = recording.attempts, recording.options
    with recording.lock:
        last = attempts.last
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
                (each.id, each.sha, each.evidence_after[""], each.latest, each.passes)
                for each in reversed(last.candidates[-_MOST_CARRIED:])
            ],
        }
        carrier = {_KEY: json.dumps(state, separators=(",", ":"))}
    TraceContextTextMapPropagator().inject(carrier, recording.otel)
    return carrier


def read(telemetry: Telemetry, carrier: Mapping[str, str], ends: bool | None) -> tuple[Recording, Context]:
    """A recording that goes on where the carrier's left off, and the parent of its span. Raises on a bad carrier."""
    from vloop_otel.runtime.state.carried import Carried  # pydantic is slow to import, and few programs resume

    state = Carried.model_validate_json(carrier[_KEY])
    recording = Recording(telemetry, LoopOptions(state.loop, state.max_attempts, state.required_passes))
    recording.base.update({"run_id": state.run_id, "started_at": state.started_at, "resumed": True})
    # A paused run's end is recorded after its carrier is taken, and what follows must sort after that.
    recording.ts = state.ts + 1
    recording.ends = state.paused if ends is None else ends
    attempts = recording.attempts
    attempts.last, attempts.over, attempts.stuck = Attempt(state.attempt), state.over, state.stuck
    attempts.last.judged = state.judged
    for identity, sha, made_at, latest, passes in state.candidates:
        candidate = Candidate(identity, made_at=made_at)
        candidate.sha, candidate.latest, candidate.passes = sha, latest, passes
        attempts.last.candidates.append(candidate)
    return recording, TraceContextTextMapPropagator().extract(carrier, get_current())
