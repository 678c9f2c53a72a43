"""Keeps `runs` and the rollups true to the events.

Nothing is added up as it arrives, since a second delivery would count twice. An insert only marks when its runs
started, and `refresh` derives those runs again from their distinct events, and then the rollups of those minutes,
hours and days. So replay, late events and a crash half way all end in the same figures.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.resources import files
from string import Template

from vloop_otel.model.dimensions import DIMENSION_NAMES, DIMENSIONS
from vloop_otel.model.events import CHANGES, MAX_TIME, RANGES
from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.store import causes, figures, places
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.damage import refuse_if_damaged
from vloop_otel.monitor.store.days import sum_days
from vloop_otel.monitor.store.engine import Params, Row
from vloop_otel.monitor.store.migrate import IN_RANGE
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import BY_HOUR, BY_MINUTE, FILTER_FIRST, OPEN_RUNS

ABANDON_AFTER_S = 3600

Progress = Callable[[float, float], None]

# These bound the memory and the SQL text of one pass.
_WORKERS = 2
_BATCH_EVENTS = 150_000
_BATCH_STRETCHES = 100
_LISTED_LOOPS = 200
# Batches run side by side, so each takes one thread. Its groups are nearly as many as its rows, and come in order:
# splitting them into buckets, which serves many threads, only scatters their memory.
_SETTINGS = (
    f"{FILTER_FIRST}, max_threads = 1, max_block_size = 8192, "
    "group_by_two_level_threshold = 0, group_by_two_level_threshold_bytes = 0"
)

# The files of sql/ that give events their true attempt, in order, and the events that call for each.
_CORRECTIONS = {
    "renumber": "resumed",
    "renumber_agents": "resumed",
    "renumber_spend": "kind = 'usage' AND duration_s IS NOT NULL",
}

_MARKS = """
SELECT toString(id) AS mark, max(first) AS first, max(last) AS last, argMax(loops, events) AS names,
    max(events) AS size, max(length(starts)) = 0 AS whole, max(made_at) + {settle:UInt32} <= now() AS settled
FROM marks GROUP BY id HAVING sum(open) > 0
"""
_OVERDUE = """
SELECT toUnixTimestamp(started) AS first, first AS last, groupUniqArray(loop) AS names, sum(runs) AS size,
    false AS whole
FROM open_runs FINAL
WHERE toUnixTimestamp(quiet_since) + {abandon_after:UInt32} < {now:UInt32}
    OR process != '' AND process IN (SELECT process FROM events WHERE loop = '' AND kind = 'exit')
GROUP BY started
"""
_TOUCHED = """
SELECT groupUniqArray(start) FROM (
    SELECT arrayJoin(starts) AS start FROM marks
    WHERE first < {end:UInt32} AND last >= {start:UInt32}
        AND id IN (SELECT id FROM marks GROUP BY id HAVING sum(open) > 0)
    UNION ALL
    SELECT toUnixTimestamp64Nano(started_at) FROM runs FINAL
    WHERE toStartOfMinute(started_at) IN ($overdue) AND (outcome = 'running' OR unfinished)
)
WHERE start >= {start:UInt32} * 1000000000 AND start < {end:UInt32} * 1000000000
"""


@dataclass
class _Batch:
    stretches: list[tuple[int, int]] = field(default_factory=list)  # whole minutes, the end left out
    loops: set[str] = field(default_factory=set)
    events: int = 0
    whole: bool = False  # a mark does not say which runs it is about

    def add(self, start: int, end: int, marks: list[Row], events: int) -> None:
        if self.stretches and start <= self.stretches[-1][1] + 10 * MINUTE:
            start = self.stretches.pop()[0]
        self.stretches.append((start, end))
        self.loops.update(name for mark in marks for name in mark["names"])
        self.whole |= any(mark["whole"] for mark in marks)
        self.events += events

    def scope(self, column: str, grain: int = MINUTE) -> str:
        joined: list[list[int]] = []
        for start, end in self.stretches:
            if not joined or start - start % grain > joined[-1][1]:
                joined.append([start - start % grain, 0])
            joined[-1][1] = end + -end % grain
        times = " OR ".join(f"{column} >= toDateTime({a}) AND {column} < toDateTime({b})" for a, b in joined)
        return f"({times}) AND {self.of_loops()}"

    def of_loops(self) -> str:
        return "loop IN {loops:Array(String)}" if len(self.loops) <= _LISTED_LOOPS else "1"

    def rollup_scope(self, grain: int) -> str:
        start = self.stretches[0][0]
        return f"{self.scope('started', grain)} AND slot >= toDateTime({start - start % grain})"


@dataclass(frozen=True)
class _Minutes:
    """The minutes of a batch in which runs have changed, as conditions."""

    params: Params
    runs: str
    rows: str  # of a rollup


def refresh(
    store: Store,
    now: float | None = None,
    *,
    abandon_after: int = ABANDON_AFTER_S,
    progress: Progress = lambda done, total: None,
) -> bool:
    """Bring the derived tables up to date, or raise `StoreDamagedError` if their figures cannot be trusted.

    A run becomes abandoned if it has had no event for `abandon_after` seconds by `now`. Returns whether there was work.
    """
    refuse_if_damaged(store)
    return derive_marked(store, now, abandon_after, progress)


def derive_marked(store: Store, now: float | None, abandon_after: int, progress: Progress) -> bool:
    limits = {"now": int(time.time() if now is None else now), "abandon_after": abandon_after}
    with store.deriving(), causes.kept_together(store, limits["now"]) as restate:
        marks, overdue = store.rows(_MARKS, settle=store.settle_s), store.rows(_OVERDUE, **limits)
        batches = list(_batches(marks + overdue, horizon(store))) if marks + overdue else []
        runs = partial(_derive_runs, store, restate, limits, [row["first"] for row in overdue])
        # Two batches may share a day's places or an hour, so each step is finished for all before the next.
        with ThreadPoolExecutor(_WORKERS) as pool:
            minutes = []
            for each in pool.map(runs, batches):
                minutes.append(each)
                progress(len(minutes) * 0.7, len(batches))
            folds = [places.assign(store, each.runs, each.params) for each in minutes]
            for done, _ in enumerate(pool.map(partial(_derive_minutes, store), minutes, folds), 1):
                progress(len(batches) * 0.7 + done * 0.2, len(batches))
            for done, _ in enumerate(pool.map(partial(_derive_hours, store), batches), 1):
                progress(len(batches) * 0.9 + done * 0.1, len(batches))
        every = _Batch(loops={loop for batch in batches for loop in batch.loops})
        days = {day for batch in batches for a, b in batch.stretches for day in range(a - a % DAY, b, DAY)}
        sum_days(store, limits["now"], days, every.of_loops(), sorted(every.loops)[:_LISTED_LOOPS])
        # A young mark stays open for another pass: its events may not have reached this replica yet.
        store.insert("marks", [{"id": mark["mark"], "open": -1} for mark in marks if mark["settled"]])
    return bool(batches)


def _batches(work: list[Row], earliest: int) -> Iterator[_Batch]:
    """Share the marked minutes out, each to one batch. Before `earliest` the events are gone and the rollups final."""
    hours: dict[int, list[Row]] = {}
    for mark in work:
        if mark["first"] >= earliest:
            hours.setdefault(mark["first"] // HOUR, []).append(mark)
    batch = _Batch()
    for _, marks in sorted(hours.items()):
        first, last = min(mark["first"] for mark in marks) // MINUTE, max(mark["last"] for mark in marks) // MINUTE
        each = sum(mark["size"] for mark in marks) // (last - first + 1) + 1
        step = max(_BATCH_EVENTS // each, 1)
        for minute in range(first, last + 1, step):
            end = min(minute + step, last + 1)
            batch.add(minute * MINUTE, end * MINUTE, marks, each * (end - minute))
            if batch.events >= _BATCH_EVENTS or len(batch.stretches) >= _BATCH_STRETCHES:
                yield batch
                batch = _Batch()
    if batch.stretches:
        yield batch


def _derive_runs(
    store: Store, restate: causes.Restate, limits: dict[str, int], overdue: list[int], batch: _Batch
) -> _Minutes:
    params = {**limits, **_params(store, batch)}
    if batch.whole or _mostly_new(store, batch, params):
        runs = minutes = batch.scope("started_at")
        own = "1"
    else:
        starts = _touched(store, batch, overdue)
        listed = ", ".join(map(str, sorted({start // 10**9 // MINUTE * MINUTE for start in starts})))
        batch = replace(batch, stretches=[(batch.stretches[0][0], batch.stretches[-1][1])])  # the lists are exact
        span, own = batch.scope("started_at"), f"started IN ({listed})"
        runs = f"{span} AND started_at IN (SELECT fromUnixTimestamp64Nano(arrayJoin({starts}), 'UTC'))"
        minutes = f"{span} AND toStartOfMinute(started_at) IN ({listed})"
    needed = ", ".join(f"countIf({condition}) AS {name}" for name, condition in _CORRECTIONS.items())
    counts = store.rows(f"SELECT {needed}, countIf({causes.DUE}) AS due FROM events WHERE {runs}", **params)[0]
    if counts["due"]:
        restate(runs, params)
    for name in (*filter(counts.get, _CORRECTIONS), "runs"):
        store.execute(_statement(name).substitute(scope=runs), **params)
    store.execute(OPEN_RUNS.rewrite(minutes, f"{batch.scope('started')} AND {own}"), **params)
    return _Minutes(params, minutes, f"{batch.rollup_scope(MINUTE)} AND {own}")


def _derive_minutes(store: Store, minutes: _Minutes, folded: str | None) -> None:
    params = {**minutes.params, "revision": store.revision()}
    for rollup in BY_MINUTE:
        store.execute(rollup.rewrite(minutes.runs, minutes.rows, folded) + _SETTINGS, **params)


def _mostly_new(store: Store, batch: _Batch, params: Params) -> bool:
    """Then, as in an import, deriving the batch's whole stretches costs less than listing its runs."""
    stored = f"SELECT 1 FROM events WHERE {batch.scope('started_at')} LIMIT {2 * batch.events}"
    return bool(store.value(f"SELECT count() FROM ({stored})", **params) < 2 * batch.events)


def _touched(store: Store, batch: _Batch, overdue: list[int]) -> list[int]:
    """When the batch's runs that have new events, or may now be abandoned, started. In nanoseconds."""
    start, end = batch.stretches[0][0], batch.stretches[-1][1]
    minutes = [start, *(minute for minute in overdue if start < minute < end)]
    query = _TOUCHED.replace("$overdue", ", ".join(map(str, minutes)))
    return [*store.value(query, start=start, end=end), *(minute * 10**9 for minute in minutes)]


def _derive_hours(store: Store, batch: _Batch) -> None:
    params, hours = _params(store, batch), batch.rollup_scope(HOUR)
    for rollup in BY_HOUR:
        store.execute(rollup.rewrite(hours, hours) + _SETTINGS, **params)


def _params(store: Store, batch: _Batch) -> Params:
    return {"loops": sorted(batch.loops)[:_LISTED_LOOPS], "revision": store.revision()}


@cache
def _statement(name: str) -> Template:
    """A file of sql/ with all but `$scope` filled in."""
    of_attempt = [
        f"argMinIf({d.name}, precedence, (kind IN ('generate', 'attempt') OR spending) AND {d.name} != '') "
        f"AS a_{d.name}"
        if d.scope == "generate"
        else f"max({d.name}) AS a_{d.name}"
        for d in DIMENSIONS
    ]
    text = Template((files(__package__) / "sql" / f"{name}.sql").read_text(encoding="utf-8")).safe_substitute(
        IN_RANGE,
        elapsed_in_range=RANGES["duration_s"].sql("elapsed"),
        settings=_SETTINGS,
        max_time=MAX_TIME,
        changes=CHANGES,
        candidates=figures.CANDIDATES,
        dimensions=", ".join(DIMENSION_NAMES),
        dimensions_of_attempt=", ".join(of_attempt),
        dimensions_of_run=", ".join(f"argMinIf(a_{d}, number, a_{d} != '') AS {d}" for d in DIMENSION_NAMES),
        run_usd=figures.ROW_USD,
        attempt_usd=figures.ATTEMPT_USD.replace("by_attempt.", "a."),
    )
    return Template(text)
