"""The one step between any way in and the store: ranges, retention and the limits on names.

Each event is stored, perhaps with a field adjusted, or else refused and counted as a loss. It works on Arrow columns,
so its cost hardly grows with a batch. `store.feed` derives SQL from the same ranges, for events that never pass Python.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Final, Literal, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.attributes import MAX_ATTRIBUTES, MAX_VALUE, OTHER, decode, encode
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.events import EVENT_VERSION, MEASURES, RANGES, Event
from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.write import FORGET_AFTER_S, MAX_LOOPS, as_table, read_names, write_table

MAX_VALUES: Final = 250  # of each field in `_FOLDED`, within one loop: each multiplies rollup rows and series
ATTRIBUTES_RULE: Final = f"a JSON object of up to {MAX_ATTRIBUTES} texts of {MAX_VALUE} characters, with valid keys"

# A loss's `error` is a label of its series. Environments that were folded would share a baseline and incidents.
_FOLDED: Final = {*DIMENSION_NAMES, "stage", "error"} - {"environment"}

Refusal = Literal["out_of_range", "too_old", "too_many_loops", "too_many_environments"]
REFUSALS: Final[dict[Refusal, str]] = {
    "out_of_range": f"a number is out of range, such as an attempt over {RANGES['attempt'].most:,}",
    "too_old": "the run is older than the store's retention",
    "too_many_loops": f"there are already {MAX_LOOPS:,} loops; keep ids and other values out of the name",
    "too_many_environments": f"the loop already has {MAX_VALUES} environments; keep ids out of the name",
}
_LIMITED: Final[dict[str, Refusal]] = {"loop": "too_many_loops", "environment": "too_many_environments"}


class Admitted(NamedTuple):
    """What became of the rows that were not stored as they came."""

    refused: dict[int, Refusal]
    adjusted: dict[int, str]  # a field that was made unknown or folded


def describe_adjustment(name: str) -> str:
    if name in MEASURES:
        return f"{name} is not from {MEASURES[name].least:,} to {MEASURES[name].most:,}, so it is stored as unknown"
    if name == "attributes":
        return f"attributes must be {ATTRIBUTES_RULE}, so others are cut or left out"
    return f"a loop has over {MAX_VALUES} values of {name}, so further ones are stored as {OTHER}"


def loss(cause: str, of: bytes, now: float, count: int = 1) -> Event:
    """A record of refused events. Its key stays the same all day, so a replay of `of` is not counted again."""
    name, second = f"{cause}-{hashlib.sha256(of).hexdigest()[:32]}", int(now)
    ts, day = second * 10**9, (second - second % DAY) * 10**9
    return Event(v=EVENT_VERSION, kind="loss", id=name, ts=ts, started_at=day, error=cause, count=count)


class Admission:
    """For one thread at a time. A file that a user chose to import is not held to the limits on names."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time, *, limit_names: bool = True) -> None:
        self._store, self._clock = store, clock
        self._names = _Names(store) if limit_names else None
        self._earliest, self._review_at = 0, 0.0

    def write(self, events: pa.Table, counted_by_sender: Callable[[int], bool] = lambda row: False) -> Admitted:
        """Store well-typed events, given as columns of `SCHEMA`, and a loss for each that is refused."""
        now = self._clock()
        if now >= self._review_at:
            self._earliest, self._review_at = horizon(self._store) * 10**9, now + MINUTE
        refused = self._refusals(events, now)
        losses = [
            loss(cause, repr(_key(events, row)).encode(), now)
            for row, cause in refused.items()
            if not counted_by_sender(row)
        ]
        events, adjusted = self._adjust(events, refused, now)
        if refused:
            events = events.filter([row not in refused for row in range(len(events))])
        if self._names:
            self._names.save()
        write_table(self._store, events)
        if losses:
            write_table(self._store, as_table(losses))
        return Admitted(refused, adjusted)

    def _refusals(self, events: pa.Table, now: float) -> dict[int, Refusal]:
        refused: dict[int, Refusal] = {}
        for name in (RANGES.keys() - MEASURES.keys()) & set(events.column_names):
            refused |= dict.fromkeys(_rows(_outside(events[name], name)), "out_of_range")
        if self._earliest and "started_at" in events.column_names:
            refused |= dict.fromkeys(_rows(pc.less(events["started_at"].cast(pa.int64()), self._earliest)), "too_old")
        for name, cause in _LIMITED.items():
            if self._names and name in events.column_names:
                refused |= dict.fromkeys(_rows(self._names.over_limit(events, name, refused, now)), cause)
        return refused

    def _adjust(self, events: pa.Table, refused: dict[int, Refusal], now: float) -> tuple[pa.Table, dict[int, str]]:
        """Keep the step and give up the field, so that counts stay exact: say, with a request id as the variant."""
        adjusted: dict[int, str] = {}
        for index, name in enumerate(events.column_names):
            if name in MEASURES:
                wrong, replacement = _outside(events[name], name), None
            elif name == "attributes":
                wrong, replacement = _attributes(events[name])
                events = events.set_column(index, name, replacement)
            elif name in _FOLDED and self._names:
                wrong, replacement = self._names.over_limit(events, name, refused, now), OTHER
            else:
                continue
            if rows := _rows(wrong):
                events = events.set_column(index, name, pc.if_else(wrong, replacement, events[name]))
                adjusted |= {row: name for row in rows if row not in refused}
        if adjusted:
            events = events.append_column("adjusted", [[adjusted.get(row, "") for row in range(len(events))]])
        return events, adjusted


class _Names:
    """The names that hold a place. They are kept in the store, so all processes share the limits through restarts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # For a loop and a field, when each value was last recorded.
        self._places: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        self._loaded_at = 0.0
        self._unsaved: list[dict[str, object]] = []

    def over_limit(self, events: pa.Table, field: str, refused: dict[int, Refusal], now: float) -> pa.Array:
        """Give each new value of `field` a place while there is one, and mark the rows whose value has none."""
        in_loop = field != "loop" and "loop" in events.column_names
        loops, values = (
            column.fill_null("").combine_chunks().dictionary_encode()
            for column in (events["loop"] if in_loop else pa.chunked_array([pa.repeat("", len(events))]), events[field])
        )
        # One number for each pair of loop and value, so that Python sees only the distinct pairs, in order.
        loop_names, value_names = loops.dictionary.to_pylist(), values.dictionary.to_pylist()
        pairs = pc.add(pc.multiply(loops.indices.cast(pa.int64()), len(value_names)), values.indices)
        wanted = pairs.filter([row not in refused for row in range(len(events))]) if refused else pairs
        over = []
        for pair in wanted.unique().to_pylist():
            loop, value = divmod(pair, len(value_names))
            if value_names[value] and not self._take(loop_names[loop], field, value_names[value], now):
                over.append(pair)
        return pc.is_in(pairs, pa.array(over, pa.int64()))

    def save(self) -> None:
        self._store.insert("names", self._unsaved)
        self._unsaved = []

    def _take(self, loop: str, field: str, value: str, now: float) -> bool:
        if now >= self._loaded_at + MINUTE and not self._unsaved:
            self._places.clear()
            self._load(since=now - FORGET_AFTER_S)  # a name that was not seen since gives up its place
            self._loaded_at = now
        held, most = self._places[loop, field], MAX_LOOPS if field == "loop" else MAX_VALUES
        if value not in held and len(held) < most and not self._unsaved:
            self._load(since=self._loaded_at - MINUTE)  # other processes may have taken places meanwhile
        if value not in held and len(held) >= most:
            return False
        if now >= held.get(value, 0) + HOUR:
            held[value] = now
            self._unsaved.append({"loop": loop, "field": field, "value": value, "seen_at": int(now)})
        return True

    def _load(self, since: float) -> None:
        for row in read_names(self._store, since):
            self._places[row["loop"], row["field"]][row["value"]] = row["at"]


def _attributes(column: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Which rows lose something, and each row's attributes in their one valid spelling."""
    distinct = column.fill_null("").combine_chunks().dictionary_encode()
    changed, texts = [], []
    for text in distinct.dictionary.to_pylist():
        try:
            given = orjson.loads(text or "{}")
        except ValueError:
            given = None
        kept = encode(given, refused=lambda _: None) if isinstance(given, dict) else ""
        changed.append(decode(kept) != given)
        texts.append("{}" if text and given == {} else kept)  # which removes a run's earlier ones
    return pa.array(changed, pa.bool_()).take(distinct.indices), pa.array(texts, pa.string()).take(distinct.indices)


def _outside(column: pa.ChunkedArray, name: str) -> pa.Array:
    numbers = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
    inside = pc.and_(pc.greater_equal(numbers, RANGES[name].least), pc.less_equal(numbers, RANGES[name].most))
    return pc.invert(inside.fill_null(True)).combine_chunks()


def _rows(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _key(events: pa.Table, row: int) -> list[str]:
    return [events[name][row].as_py() for name in ("loop", "run_id", "id") if name in events.column_names]
