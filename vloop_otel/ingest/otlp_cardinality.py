"""Bounds the names that senders can bring into the store, since each one multiplies rollup rows and series."""

import threading
from collections.abc import Iterable
from typing import Any, Final, cast

from vloop_otel.ingest.otlp import Decoded

MAX_LOOPS: Final = 1000
MAX_VALUES: Final = 250  # of each dimension, within one loop
FORGET_AFTER_S: Final = 86_400
OTHER: Final = "(other)"

_DIMENSIONS: Final = ("service", "model", "version", "variant", "stage")
_SWEEP_EVERY_S: Final = 600

_LastSeen = dict[int, float]  # by hash, as a name can be long


class Cardinality:
    """A name that has not been seen for a day gives up its place."""

    def __init__(self, loops: Iterable[str], now: float) -> None:
        """`loops` keep their places through a restart, whatever arrives first."""
        self._lock = threading.Lock()
        self._loops = dict.fromkeys(loops, now)
        self._values: dict[tuple[str, str], _LastSeen] = {}
        self._sweep_at = now + _SWEEP_EVERY_S

    def admit(self, decoded: Decoded, now: float) -> int:
        """Reject the events of loops over the limit, and give the number of others that had a value folded.

        Folding keeps a loop's totals exact when, say, a request id is passed as its variant.
        """
        with self._lock:
            self._forget(now)
            events = cast(list[dict[str, Any]], decoded.events)
            if over := {loop for loop in _distinct(events, "loop") if not self._admit_loop(loop, now)}:
                decoded.events = [event for event in decoded.events if event.get("loop") not in over]
                for _ in range(len(events) - len(decoded.events)):
                    decoded.reject(f"there are already {MAX_LOOPS:,} loops; keep ids and other values out of the name")
                events = cast(list[dict[str, Any]], decoded.events)
            return len({id(event) for dimension in _DIMENSIONS for event in self._fold(events, dimension, now)})

    def _admit_loop(self, loop: str, now: float) -> bool:
        if loop in self._loops or len(self._loops) < MAX_LOOPS:
            self._loops[loop] = now
        return loop in self._loops

    def _fold(self, events: list[dict[str, Any]], dimension: str, now: float) -> list[dict[str, Any]]:
        over = set()
        for loop, value in {(event.get("loop", ""), event[dimension]): None for event in events if dimension in event}:
            seen = self._values.setdefault((loop, dimension), {})
            if hash(value) in seen or len(seen) < MAX_VALUES:
                seen[hash(value)] = now
            elif value:
                over.add((loop, value))
        folded = [event for event in events if (event.get("loop", ""), event.get(dimension)) in over] if over else []
        for event in folded:
            event[dimension] = OTHER
        return folded

    def _forget(self, now: float) -> None:
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY_S
            cut = now - FORGET_AFTER_S
            self._loops = {loop: seen for loop, seen in self._loops.items() if seen > cut}
            recent = ((key, {v: at for v, at in seen.items() if at > cut}) for key, seen in self._values.items())
            self._values = {key: seen for key, seen in recent if seen}


def _distinct(events: list[dict[str, Any]], field: str) -> list[str]:
    """In order of arrival, so that a replay admits the same ones."""
    return [value for value in {event.get(field): None for event in events} if value]
