"""What the detectors ask of single runs, since rollups cannot show it."""

from dataclasses import dataclass
from math import ceil

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.scope import Scope
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import HAS_ENDED, IS_ACCEPTED, ROW_USD_OR_ZERO
from vloop_otel.monitor.store.selection import KEYS, text_sql

_LONGEST_RUN_S = 7 * DAY  # `runs` is ordered by start, so a search by end needs a bound
_IN_STAGE = "arrayExists((stage, it) -> stage = {{value:String}} AND it = {1}, checks.stage, checks.{0})".format

# For each table and column that a rule can count: how far one run shows it. For a share, from 0 to 1.
HITS = {
    "runs": {
        "errors": "outcome = 'error'",
        "unaccepted": "outcome NOT IN ('accepted', 'cancelled', 'paused')",
        "unchecked": "outcome = 'unverified' OR returned_rejected",
        "stuck": "stuck",
        "retried": "attempts > 1",
        "retries": "(least(greatest(attempts, 1), {ceiling:UInt32}) - 1) / ({ceiling:UInt32} - 1)",
        "all_attempts": "attempts",
        "attempts_to_pass": f"if({IS_ACCEPTED}, 1 - 1 / greatest(attempts, 1), 0)",
        "usd": ROW_USD_OR_ZERO,
        "seconds": "ifNull(generate_s, 0) / greatest(attempts, 1)",
    },
    "reasons": {
        "runs": "has(arrayZip(checks.fingerprint, checks.verdict), ({value:String}, 'rejected'))",
        "stuck": "stuck AND stuck_fingerprint = {value:String}",
    },
    "stages": {
        **dict.fromkeys(("passed", "gate_passed"), _IN_STAGE("verdict", "'accepted'")),
        "rejected": _IN_STAGE("verdict", "'rejected'"),
        "errors": _IN_STAGE("verdict", "'error'"),
        "flips": _IN_STAGE("flip", "true"),
        "stale": _IN_STAGE("stale", "true"),
        "seconds": """arrayAvg(arrayMap(s -> ifNull(s, 0),
            arrayFilter((s, stage) -> stage = {value:String}, checks.duration_s, checks.stage)))""",
    },
}


@dataclass(frozen=True)
class Sample:
    """A scope's runs that ended from `oldest` up to `end`, of which those from `start` on are the recent ones.

    These three are in seconds, and the times in rows in milliseconds.
    """

    store: Store
    scope: Scope
    oldest: float
    start: float
    end: float
    table: str
    column: str
    value: str  # of the stage, the cause or the segment
    segment: str  # the key whose value the runs must have, if any
    ceiling: int  # of attempts

    def by_task(self, usual_end: float, quantile: float, most: int) -> list[Row]:
        """The most repeated tasks of the recent runs, each with its `usual` runs, which ended before `usual_end`.

        `early` is this quantile of their starts and `late` the last. A run with no task stands alone.
        """
        return self._rows(
            f"""any(task) AS name, countIf(recent) AS runs, sumIf(hit, recent) AS hits, countIf(NOT recent) AS usual,
            quantileExactIf({quantile})(began, recent) AS early, maxIf(began, recent) AS late,
            minIf(ended, recent) AS first_end, maxIf((hit, ended, run_id, trace_id), recent) AS worst""",
            f"""(recent OR ended >= {self.oldest * 1000:.0f} AND ended < {usual_end * 1000:.0f})
            GROUP BY task, if(task = '' AND recent, run_id, '') HAVING runs > 0
            ORDER BY runs DESC, worst DESC LIMIT {most}""",
        )

    def by_start(self, early: float, late: int) -> Row:
        """The `runs` that began between these times, of which the `quick` are not recent, and the `earlier` ones."""
        together, before = f"began BETWEEN {early:.0f} AND {late}", f"began < {early:.0f}"
        return self._rows(
            f"""countIf({together}) AS runs, sumIf(hit, {together}) AS hits,
            countIf({together} AND NOT recent) AS quick,
            countIf({before}) AS earlier, sumIf(hit, {before}) AS earlier_hits""",
            f"ended >= {min(self.oldest * 1000, early):.0f}",
        )[0]

    def slower_than(self, seconds: float) -> Row:
        """How many recent runs are so `slow`, and how many were `timed`."""
        return self._rows(f"countIf(hit > {seconds:f}) AS slow, countIf(hit > 0) AS timed", "recent")[0]

    def pending(self) -> int:
        """How many runs began with the recent ones, or in the hour before, and had yet to end."""
        began = f"started_at >= {self.start - HOUR:.0f} AND started_at < {self.end:.0f}"
        where = f"{began} AND (NOT {HAS_ENDED} OR unfinished OR ended_at >= {ceil(self.end)})"
        return int(self.store.value(f"SELECT count() FROM runs FINAL WHERE {self.scope.where('ended_at')} AND {where}"))

    def _rows(self, columns: str, where: str) -> list[Row]:
        key = self.segment if self.segment in KEYS else f"JSONExtractString(attributes, {text_sql(self.segment)})"
        return self.store.rows(
            f"""WITH toUnixTimestamp64Milli(started_at) AS began, toUnixTimestamp64Milli(ended_at) AS ended,
                ended >= {self.start * 1000:.0f} AS recent, toFloat64({HITS[self.table][self.column]}) AS hit
            SELECT {columns} FROM runs FINAL
            WHERE {self.scope.where("ended_at")} AND {HAS_ENDED} AND NOT unfinished AND ended < {self.end * 1000:.0f}
                AND started_at BETWEEN {max(self.oldest - _LONGEST_RUN_S, 0):.0f} AND {ceil(self.end)}
                AND {f"{key} = {{value:String}}" if self.segment else "1"} AND {where}""",
            value=self.value,
            ceiling=self.ceiling,
        )


def ended_between(start: float, end: float, column: str = "ended_at") -> str:
    began = f"started_at >= {max(start - _LONGEST_RUN_S, 0):.0f} AND started_at < {ceil(end)}"
    return f"{began} AND {column} >= {start:.0f} AND {column} < {ceil(end)}"


def commonest_error(store: Store, scope: Scope, start: float, end: float) -> str:
    """The type of exception that ended most of the runs between two times, if any did."""
    where = f"{scope.where('ts')} AND kind = 'end' AND error != '' AND {ended_between(start, end, 'ts')}"
    query = f"SELECT error FROM events FINAL WHERE {where} GROUP BY error ORDER BY count() DESC, error LIMIT 1"
    return str(store.value(query) or "")


def repeating_loops(store: Store, loops: list[str], start: float, times: int) -> set[str]:
    """Those that have had several tasks in some environment, and on average run each at least so many times."""
    rows = loops and store.rows(
        f"""SELECT loop FROM runs WHERE has({{loops:Array(String)}}, loop) AND started_at >= {start:.0f} AND task != ''
        GROUP BY loop, environment HAVING uniq(task) BETWEEN 2 AND count() / {times}""",
        loops=loops,
    )
    return {row["loop"] for row in rows or ()}
