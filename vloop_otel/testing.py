"""Lets your own tests see what your loops record."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from vloop_otel.model.attributes import decode
from vloop_otel.model.events import Event, Outcome
from vloop_otel.model.pricing import price
from vloop_otel.reasons.deferred import add_fingerprint
from vloop_otel.runtime.export.telemetry import Listener, listeners

__all__ = ["Capture", "CapturedRun", "capture"]


@dataclass(frozen=True)
class CapturedRun:
    """A run as this process saw it. `outcome` is None until it ends; tokens and `usd` are None where unknown."""

    id: str
    loop: str
    outcome: Outcome | None
    attempts: int
    stuck: bool
    input_tokens: float | None
    output_tokens: float | None
    usd: float | None
    events: list[Event]
    environment: str = ""
    attributes: dict[str, str] = field(default_factory=dict)


class Capture:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._stuck: set[str] = set()

    @property
    def events(self) -> list[Event]:
        """Every event so far, in the order recorded, complete as it would be when shipped."""
        events = list({event["id"]: event.copy() for event in self._events[:]}.values())  # an interrupt may repeat one
        for event in events:
            add_fingerprint(event)
            price(event)
        return events

    @property
    def runs(self) -> list[CapturedRun]:
        """Every run so far, in the order started."""
        by_run: dict[str, list[Event]] = {}
        for event in self.events:
            if event["kind"] != "label":
                by_run.setdefault(event["run_id"], []).append(event)
        return [
            CapturedRun(
                id=run_id,
                loop=events[0]["loop"],
                outcome=next((event["outcome"] for event in reversed(events) if "outcome" in event), None),
                attempts=max(event.get("attempt", 0) for event in events),
                stuck=run_id in self._stuck,
                input_tokens=_total(events, "input_tokens"),
                output_tokens=_total(events, "output_tokens"),
                usd=_total(events, "usd"),
                events=events,
                environment=events[0].get("environment", ""),
                attributes=decode(next((each["attributes"] for each in reversed(events) if "attributes" in each), "")),
            )
            for run_id, events in by_run.items()
        ]


@contextmanager
def capture() -> Iterator[Capture]:
    """Collect the events of every thread in memory for a block, and keep them from the journal and the endpoint."""
    seen = Capture()
    listener = Listener(seen._events.append, seen._stuck.add)
    listeners.append(listener)
    try:
        yield seen
    finally:
        listeners.remove(listener)


def _total(events: list[Event], name: Literal["input_tokens", "output_tokens", "usd"]) -> float | None:
    known = [event[name] for event in events if name in event]
    return sum(known) if known else None
