"""Reads rollups for the detectors, many loops to a query."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.detect.data.frame import Array, Bins, Facts, Frame, Names, Rows, down
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.figures import IS_PRICED, ROW_USD_OR_ZERO
from vloop_otel.monitor.store.rollups import BY_MINUTE, Rollup

_KEYS = {"runs": (*DIMENSION_NAMES, "outcome"), "reasons": ("fingerprint",), "stages": ("stage",)}
_MEASURES = {
    "runs": {
        "runs": "runs",
        "attempts": "attempts",
        "stuck": "stuck_runs",
        "returned_rejected": "returned_rejected_runs",
        "usd": ROW_USD_OR_ZERO,
        # The share of the row's runs whose cost is known. Where all have an unpriced step, a priced generation serves.
        "known": f"""multiIf(NOT {IS_PRICED}, 0, unpriced_steps >= greatest(attempts, 1) * runs, 1,
            1 - unpriced_steps / greatest(attempts, 1) / runs)""",
    },
    "reasons": {"runs": "runs", "stuck": "stuck_runs"},
    "stages": {
        **{name: name for name in ("checks", "rejected", "errors", "stale", "rechecks", "flips")},
        "passed": "accepted",
    },
}
# A newcomer's first runs, healthy and broken, may all fall in one minute. Such minutes are read run by run.
_FIRST_MINUTES, _FIRST_RUNS, _CROWDED, _TOO_CROWDED = 10, 3000, 20, 30_000
LONGEST_RUN_S = 7 * DAY  # `runs` is ordered by start, so a search by end needs a bound


class History:
    """One loop's rollups up to the source's time. What was not read ahead is read when it is first needed."""

    def __init__(self, source: "Source", loop: str) -> None:
        self.source, self.loop = source, loop
        self.read: dict[int, tuple[float, Facts]] = {}  # by grain: from when, and what

    def facts(self, grain: int, start: float, end: float = np.inf) -> Facts:
        self.source.read_ahead([self], grain, start)
        return self.read[grain][1].between(start, end)

    def hours(self, start: float, end: float = np.inf) -> Bins:
        return Bins(self.facts(HOUR, start, end).tables["runs"])

    def templates(self, fingerprints: list[str], start: float, end: float) -> dict[str, str]:
        """The text of each cause, or else its fingerprint."""
        rows = any(fingerprints) and self.source.store.rows(
            "SELECT fingerprint, min(template) AS text FROM reasons_1h WHERE loop = {loop:String} "
            f"AND slot >= {down(start, HOUR):.0f} AND slot < {np.ceil(end):.0f} "
            "AND fingerprint IN {fingerprints:Array(String)} AND template != '' GROUP BY fingerprint",
            loop=self.loop,
            fingerprints=fingerprints,
        )
        return {name: name for name in fingerprints} | {row["fingerprint"]: row["text"] for row in rows or ()}

    def frame(self, start: float, minutes_from: float, end: float) -> Frame:
        """The runs from `start` to `end`: by the hour before `minutes_from`, and by the minute after."""
        parts = [self.facts(HOUR, start, min(minutes_from, end))]
        if minutes_from < end:
            parts.append(self.facts(MINUTE, max(start, minutes_from), end))
        return Frame(Facts.joined(parts), self.source.names)


class Source:
    """The store as it stood at `now`, which includes the minute that is still open."""

    def __init__(self, store: Store, now: float) -> None:
        self.store, self.now = store, now
        self.names: dict[str, Names] = defaultdict(Names)

    def read_ahead(self, histories: Sequence[History], grain: int, start: float) -> None:
        start = max(down(start, grain), 0)
        wanted = {h.loop: h for h in histories if grain not in h.read or h.read[grain][0] > start}
        if not wanted:
            return
        where = f"loop IN {{loops:Array(String)}} AND slot >= {start:.0f} AND slot < {np.ceil(self.now):.0f}"
        sources = {name: f"{name}_{'1h' if grain == HOUR else '1m'} FINAL WHERE {where}" for name in _KEYS}
        found = self._read(list(wanted), sources, "toUInt32(slot)", grain)
        if grain == MINUTE:
            self._split_first_minutes(found, {name: h for name, h in wanted.items() if _begins_after(h, start)})
        for loop, history in wanted.items():
            history.read[grain] = start, found[loop]

    def _split_first_minutes(self, found: dict[str, Facts], newcomers: dict[str, History]) -> None:
        stretches = {loop: stretch for loop in newcomers if (stretch := _crowded(Bins(found[loop].tables["runs"])))}
        if not stretches:
            return
        where = " OR ".join(
            f"loop = {{loops:Array(String)}}[{place}] AND started_at >= {max(start - LONGEST_RUN_S, 0):.0f} "
            f"AND started_at < {end:.0f} AND ended_at >= {start:.0f} AND ended_at < {end:.0f}"
            for place, (start, end) in enumerate(stretches.values(), 1)
        )
        sources = {rollup.table.removesuffix("_1m"): _by_instant(rollup, where) for rollup in BY_MINUTE}
        exact = self._read(list(stretches), sources, "slot / 1000", 0.001)
        for loop, (start, end) in stretches.items():
            whole = found[loop]
            # Retention may have removed the runs and left their rollups.
            if exact[loop].tables["runs"]["runs"].sum() >= whole.between(start, end).tables["runs"]["runs"].sum():
                parts = whole.between(0, start), exact[loop].between(0, self.now), whole.between(end, np.inf)
                found[loop] = Facts.joined(parts)

    def _read(self, loops: list[str], sources: dict[str, str], start: str, width: float) -> dict[str, Facts]:
        found = {loop: Facts({}) for loop in loops}
        for name, source in sources.items():
            measures = (f"toFloat32({sql}) AS _{column}" for column, sql in _MEASURES[name].items())
            table = self.store.table(
                f"SELECT loop, {start} AS start, {', '.join((*_KEYS[name], *measures))} FROM {source} "
                "SETTINGS output_format_arrow_low_cardinality_as_dictionary = 1",
                loops=loops,
            )
            owner, time = _codes(table, "loop", self.names["loop"]), _numbers(table, "start")
            order = np.argsort(owner * 2.0**32 + time, kind="stable")
            rows = {"start": time[order].astype(float)}
            rows |= {key: _codes(table, key, self.names[key])[order] for key in _KEYS[name]}
            rows |= {column: _numbers(table, f"_{column}")[order] for column in _MEASURES[name]}
            if name == "runs":
                rows |= {"end": np.round(rows["start"] + width, 3), **_by_outcome(rows, self.names["outcome"])}
            elif name == "stages":
                rows["judged"] = rows["passed"] + rows["rejected"]
            owner = owner[order]
            for loop in loops:
                code = self.names["loop"].code(loop)
                own = slice(*owner.searchsorted(np.array((code, code + 1), owner.dtype)))
                found[loop].tables[name] = {column: values[own] for column, values in rows.items()}
        return found


def _begins_after(history: History, start: float) -> bool:
    return HOUR in history.read and not len(history.read[HOUR][1].between(0, start).tables["runs"]["start"])


def _by_instant(rollup: Rollup, where: str) -> str:
    """A subquery with a rollup's own columns, whose slot is the millisecond."""
    keys = {**rollup.keys, "slot": "toUnixTimestamp64Milli(ended_at)"}
    columns = {**keys, **rollup.measures}
    return f"""(
        SELECT {", ".join(f"_{name}_ AS {name}" for name in columns)} FROM (
            SELECT {", ".join(f"{sql} AS _{name}_" for name, sql in columns.items())} FROM {rollup.source}
            WHERE ({where}) AND {rollup.where} GROUP BY {", ".join(keys.values())}
        )
    )"""


def _crowded(minutes: Bins) -> tuple[float, float] | None:
    runs = minutes.runs[:_FIRST_MINUTES]
    total = runs.cumsum()
    crowded = np.flatnonzero((runs >= _CROWDED) & (total - runs < _FIRST_RUNS) & (total < _TOO_CROWDED))
    return (minutes.start[crowded[0]], minutes.end[crowded[-1]]) if len(crowded) else None


def _by_outcome(rows: Rows, outcomes: Names) -> Rows:
    def runs(outcome: str) -> Array:
        return np.asarray(rows["runs"] * (rows["outcome"] == outcomes.code(outcome)))

    accepted, settled = runs("accepted"), rows["runs"] - runs("cancelled") - runs("paused")
    return {
        "accepted": accepted,
        "retried": rows["runs"] * (rows["attempts"] > 1),
        "gave_up": runs("exhausted") + runs("escalated") > 0,
        "settled": settled,
        "unaccepted": settled - accepted,
        "unchecked": np.maximum(runs("unverified"), rows.pop("returned_rejected")),
        "attempts_to_pass": accepted * rows["attempts"],
        "priced": accepted * rows["known"] * (rows["usd"] > 0),  # an unknown cost is not a cost of zero
        "priced_runs": rows["runs"] * rows.pop("known"),
    }


def _numbers(table: pa.Table, column: str) -> Array:
    return np.from_dlpack(table[column].combine_chunks()) if table.num_rows else np.zeros(0)


def _codes(table: pa.Table, column: str, names: Names) -> Array:
    if not table.num_rows:
        return np.zeros(0, np.int32)
    encoded = pc.dictionary_encode(table[column]).combine_chunks()
    codes = np.array([names.code(text) for text in encoded.dictionary.to_pylist()], np.int32)
    return codes.take(np.asarray(np.from_dlpack(encoded.indices), np.int64))
