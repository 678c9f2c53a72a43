"""The runs that advice is drawn from. Each query covers every loop at once, so 200 loops cost no more than one."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from vloop_otel.store import Store
from vloop_otel.store.engine import Row
from vloop_otel.store.selection import Selection

LATEST_RUNS = 20_000

# The checks' cost alone would pass for a bargain where it is generation that has no price.
PRICED = "(generate_usd IS NOT NULL OR verify_usd IS NOT NULL AND unpriced_steps = 0)"
RUN_USD = "(ifNull(generate_usd, 0) + ifNull(verify_usd, 0))"
ATTEMPT_USD = "arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), by_attempt.generate_usd, by_attempt.verify_usd)"
ATTEMPT_S = "arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), by_attempt.generate_s, by_attempt.verify_s)"


@dataclass(frozen=True)
class Scope:
    store: Store
    selection: Selection

    @property
    def runs(self) -> str:
        """A `FROM ... WHERE ...` clause on the runs that have ended."""
        return f"FROM runs FINAL WHERE {self.selection.where()} AND outcome != 'running'"

    def latest_events(self, condition: str) -> str:
        """The same on the events of each loop's latest runs that meet a condition. Events are too many to read all."""
        return f"""FROM events FINAL WHERE (loop, started_at, run_id) IN (
            SELECT loop, started_at, run_id {self.runs} AND {condition}
            ORDER BY loop DESC, started_at DESC LIMIT {LATEST_RUNS} BY loop
        )"""

    def by_loop(self, sql: str, **params: Any) -> dict[str, list[Row]]:
        grouped = defaultdict(list)
        for row in self.store.rows(sql, **self.selection.params, **params):
            grouped[row.pop("loop")].append(row)
        return dict(grouped)
