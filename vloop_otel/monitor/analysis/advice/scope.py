"""The runs that advice is drawn from. Each query covers every loop at once, so 200 loops cost no more than one."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.selection import Selection

RUNS_WITH_EVENTS = 20_000

# The checks' cost alone would pass for a bargain where it is generation that has no price.
PRICED = "(generate_usd IS NOT NULL OR verify_usd IS NOT NULL AND unpriced_steps = 0)"
RUN_USD = "(ifNull(generate_usd, 0) + ifNull(verify_usd, 0))"
ATTEMPT_USD = "arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), by_attempt.generate_usd, by_attempt.verify_usd)"
ATTEMPT_S = "arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), by_attempt.generate_s, by_attempt.verify_s)"


class Scope:
    """The selected runs that have ended; with `latest`, only as many of each loop's last hours as hold that many."""

    def __init__(self, store: Store, selection: Selection, latest: int | None = None) -> None:
        self.store, self.selection = store, selection
        # Runs are selected by their end but stored by their start, which the rollups know.
        loops = store.rows(
            f"""SELECT loop, toUnixTimestamp(min(hour)) AS first,
                toUnixTimestamp(minIf(hour, newer < {latest or 0})) AS cut
            FROM (
                SELECT loop, toStartOfHour(started) AS hour,
                    sum(sum(runs)) OVER (PARTITION BY loop ORDER BY hour DESC) - sum(runs) AS newer
                {selection.rollup("runs")} GROUP BY loop, hour
            ) GROUP BY loop""",
            **selection.params,
        )
        cuts = {row["loop"]: row["cut"] for row in loops if row["cut"] > row["first"]}
        self._params = selection.params | {f"cut{n}": loop for n, loop in enumerate(cuts)}
        bounds = [
            f"started_at >= toDateTime({min((row['first'] for row in loops), default=0)})",
            *(f"(loop != {{cut{n}:String}} OR started_at >= toDateTime({at}))" for n, at in enumerate(cuts.values())),
        ]
        self.started = " AND ".join(bounds)  # a condition on `runs` or `events`
        self.runs = f"FROM runs FINAL WHERE {selection.where()} AND {self.started} AND outcome != 'running'"

    def latest_events(self, condition: str = "1") -> str:
        """Like `runs`, on the events of the latest runs that meet a condition. It is for `of_loops`."""
        return f"""FROM events FINAL WHERE (loop, started_at, run_id) IN (
            SELECT loop, started_at, run_id {self.runs} AND loop IN {{loops:Array(String)}} AND {condition}
            ORDER BY loop DESC, started_at DESC LIMIT {RUNS_WITH_EVENTS} BY loop
        )"""

    def by_loop(self, sql: str, **params: Any) -> dict[str, list[Row]]:
        grouped = defaultdict(list)
        for row in self.store.rows(sql, **self._params, **params):
            grouped[row.pop("loop")].append(row)
        return dict(grouped)

    def of_loops(self, loops: Collection[str], sql: str) -> dict[str, list[Row]]:
        """For a question that only some loops raise, and often none."""
        return self.by_loop(sql, loops=list(loops)) if loops else {}
