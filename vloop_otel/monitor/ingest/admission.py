"""Which well-formed events the store takes: none older than its retention, and only so many distinct names."""

from typing import Any, Final, cast

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.otlp.decode import Decoded

MAX_LOOPS: Final = 1000
MAX_VALUES: Final = 250  # of each dimension, within one loop: each multiplies rollup rows and series
FORGET_AFTER_S: Final = 86_400
OTHER: Final = "(other)"

_DIMENSIONS: Final = ("service", "model", "version", "variant", "stage")
_REVIEW_EVERY_S: Final = 60
_BUSIEST_LOOPS: Final = """
SELECT loop FROM events WHERE loop != '' AND started_at > toDateTime({since:UInt32})
GROUP BY loop ORDER BY count() DESC LIMIT {most:UInt32}
"""


class Admission:
    """For one thread at a time. A name that has not been seen for a day gives up its place."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loops: dict[str, float] = {}  # when each was last seen
        self._values: dict[tuple[str, str], dict[int, float]] = {}  # by hash, as a value can be long
        self._earliest = 0
        self._review_at: float | None = None

    def admit(self, decoded: Decoded, now: float) -> int:
        """Reject what cannot be taken, and give the number of events that had a value folded into `OTHER`.

        Folding keeps a loop's totals exact when, say, a request id is passed as its variant.
        """
        self._review(now)
        if cut := self._earliest:
            recent = [event for event in decoded.events if event.get("started_at", cut) >= cut]
            decoded.keep(recent, "the run is older than the store's retention")
        loops = {event.get("loop"): None for event in decoded.events}  # in order, so that a replay admits the same
        if over := {loop for loop in loops if loop and not self._admit_loop(loop, now)}:
            known = [event for event in decoded.events if event.get("loop") not in over]
            decoded.keep(known, f"there are already {MAX_LOOPS:,} loops; keep ids and other values out of the name")
        events = cast(list[dict[str, Any]], decoded.events)
        return len({id(event) for dimension in _DIMENSIONS for event in self._fold(events, dimension, now)})

    def _admit_loop(self, loop: str, now: float) -> bool:
        if loop in self._loops or len(self._loops) < MAX_LOOPS:
            self._loops[loop] = now
        return loop in self._loops

    def _fold(self, events: list[dict[str, Any]], dimension: str, now: float) -> list[dict[str, Any]]:
        over = set()
        for loop, value in {(event.get("loop"), event[dimension]): None for event in events if dimension in event}:
            seen = self._values.setdefault((loop if loop in self._loops else "", dimension), {})
            if hash(value) in seen or len(seen) < MAX_VALUES:
                seen[hash(value)] = now
            elif value:
                over.add((loop, value))
        folded = [event for event in events if (event.get("loop"), event.get(dimension)) in over] if over else []
        for event in folded:
            event[dimension] = OTHER
        return folded

    def _review(self, now: float) -> None:
        cut = now - FORGET_AFTER_S
        if self._review_at is None:
            # Established loops keep their places through a restart, whatever arrives first.
            rows = self._store.rows(_BUSIEST_LOOPS, since=max(int(cut), 0), most=MAX_LOOPS)
            self._loops = {row["loop"]: now for row in rows}
        elif now < self._review_at:
            return
        self._earliest = horizon(self._store) * 10**9
        self._loops = {loop: seen for loop, seen in self._loops.items() if seen > cut}
        recent = ((key, {value: at for value, at in seen.items() if at > cut}) for key, seen in self._values.items())
        self._values = {key: seen for key, seen in recent if seen}
        self._review_at = now + _REVIEW_EVERY_S
