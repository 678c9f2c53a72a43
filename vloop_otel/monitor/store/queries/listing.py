"""Pages of runs, in an order that stays put while more arrive."""

from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.causes.lineage import ids_of
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import HAS_ENDED, IS_OPEN, IS_PRICED, ROW_USD_OR_ZERO
from vloop_otel.monitor.store.queries.runs import AMONG, COST, KEY
from vloop_otel.monitor.store.rollups import FILTER_FIRST
from vloop_otel.monitor.store.selection import Selection, text_sql

Sort = Literal["newest", "cost", "attempts"]
Position = tuple[int, int, str, str]  # a run's rank, start in nanoseconds, loop and id; the largest comes first

# Whole numbers, so that a position survives being text. The bits of a positive float sort as it does.
_RANKS: dict[Sort, str] = {
    "newest": "0",
    "cost": f"if({IS_PRICED}, reinterpretAsInt64({ROW_USD_OR_ZERO}), -1)",
    "attempts": "attempts",
}
_MOST_CANDIDATES = 4000  # in one query
_LAST_REJECTION = "arrayLast((it, verdict) -> verdict = 'rejected', checks.{}, checks.verdict)"
_COLUMNS = f"""run_id, loop, outcome, attempts, {COST} AS usd, started_at, ended_at,
    duration_s, stuck, task, trace_id, by_attempt.verdict AS verdicts,
    toString({_LAST_REJECTION.format("fingerprint")}) AS fingerprint,
    toString({_LAST_REJECTION.format("template")}) AS template, {", ".join(DIMENSION_NAMES)}, attributes"""


@dataclass(frozen=True)
class RunFilter:
    """What a run did, beside where and when."""

    outcome: str | None = None  # also "running", or "ended" for any other
    fingerprint: str | None = None  # it was rejected for this cause
    stuck: bool | None = None
    stage: str | None = None  # it was rejected at this stage
    min_attempts: int | None = None
    max_attempts: int | None = None
    stuck_on: str | None = None  # a fingerprint

    def where(self) -> str:
        conditions = ["1"]
        if self.outcome is not None:
            named = {"running": IS_OPEN, "ended": HAS_ENDED}
            conditions.append(named.get(self.outcome) or f"outcome = {text_sql(self.outcome)}")
        for column, value in (("fingerprint", self.fingerprint), ("stage", self.stage)):
            if value is not None:
                values = ids_of(value) if column == "fingerprint" else f"[{text_sql(value)}]"
                rejected = f"(it, verdict) -> verdict = 'rejected' AND has({values}, it)"
                conditions.append(f"hasAny(checks.{column}, {values})")  # much faster, and rules out most
                conditions.append(f"arrayExists({rejected}, checks.{column}, checks.verdict)")
        if self.stuck is not None:
            conditions.append("stuck" if self.stuck else "NOT stuck")
        if self.stuck_on is not None:
            conditions.append(f"stuck AND has({ids_of(self.stuck_on)}, stuck_fingerprint)")
        limits = ((">=", self.min_attempts), ("<=", self.max_attempts))
        return " AND ".join(conditions + [f"attempts {sign} {limit:d}" for sign, limit in limits if limit is not None])


def runs_after(
    store: Store, selection: Selection, wanted: RunFilter, sort: Sort, after: Position | None, count: int
) -> list[tuple[Position, Row]]:
    """The next `count` runs, or all that are left.

    FINAL would read and merge every run. So candidates come from all versions of each row, and only they are read with
    FINAL, which drops those that a later version has replaced.
    """
    where, rank = f"{selection.where()} AND {wanted.where()}", f"toInt64({_RANKS[sort]})"
    order = ", ".join(f"{each} DESC" for each in ("rank", "started_at", "loop", "run_id")[sort == "newest" :])
    found: list[tuple[Position, Row]] = []
    batch = count + 20
    while len(found) < count:
        candidates = store.rows(
            f"""SELECT {rank} AS rank, toUnixTimestamp64Nano(started_at) AS start, loop, run_id
            FROM runs WHERE {where} AND {_before(after, sort)} ORDER BY {order} LIMIT {batch}""",
            **selection.params,
        )
        positions: list[Position] = list(dict.fromkeys(tuple(row.values()) for row in candidates))
        if not positions:
            break
        current = {}
        for row in store.rows(
            f"SELECT {rank} AS rank, {KEY} AS key, {_COLUMNS} FROM runs FINAL WHERE {AMONG} AND {where} "
            + FILTER_FIRST,
            **selection.params,
            keys=[(loop, start, run_id) for _, start, loop, run_id in positions],
        ):
            loop, start, run_id = row.pop("key")
            current[row.pop("rank"), start, loop, run_id] = row
        found += [(position, current[position]) for position in positions if position in current]
        if len(candidates) < batch:
            break
        after, batch = positions[-1], min(batch * 4, _MOST_CANDIDATES)
    return found[:count]


def _before(position: Position | None, sort: Sort) -> str:
    if position is None:
        return "1"
    rank, start, loop, run_id = position
    moment = f"fromUnixTimestamp64Nano(toInt64({start:d}), 'UTC')"
    tie = f"(toString(loop), run_id) < ({text_sql(loop)}, {text_sql(run_id)})"
    older = f"started_at <= {moment} AND (started_at < {moment} OR {tie})"
    return older if sort == "newest" else f"(rank < {rank:d} OR rank = {rank:d} AND {older})"
