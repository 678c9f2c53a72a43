"""The SQL that rewrites each rollup for a stretch of start time."""

from dataclasses import dataclass, replace

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.monitor.store.figures import HAS_ENDED, ROW_USD, sums

_RUN_KEYS = {
    "loop": "loop",
    "slot": "toStartOfMinute(ended_at)",
    "started": "toStartOfMinute(started_at)",
    **{name: name for name in DIMENSION_NAMES},
    "attributes": "attributes",
    "unfinished": "unfinished",
}
# Safe, since ClickHouse moves only conditions on the sort key ahead of FINAL.
FILTER_FIRST = "SETTINGS optimize_move_to_prewhere_if_final = 1"
_NOT_SUMMED = {"template": "min", "first_slot": "min", "last_slot": "max", "by_model": "sumMap"}


@dataclass(frozen=True)
class Rollup:
    """Sums over `runs`. Keys and measures map each column to its expression."""

    table: str
    keys: dict[str, str]
    measures: dict[str, str]
    where: str
    source: str = "runs FINAL"

    def rewrite(self, source_scope: str, own_scope: str, folded: str | None = None) -> str:
        """One insert that writes the new rows and marks every old one deleted, a revision lower.

        `folded` is the SQL that stands for a run's attributes.
        """
        keys = self.keys | ({"attributes": "folded"} if folded else {})
        columns = keys | self.measures
        return f"""
            INSERT INTO {self.table} ({", ".join(columns)}, revision, deleted)
            {f"WITH {folded} AS folded" if folded else ""}
            SELECT {", ".join(columns.values())}, {{revision:UInt64}}, 0
            FROM {self.source} WHERE {source_scope} AND {self.where}
            GROUP BY {", ".join(keys.values())}
            UNION ALL
            SELECT {", ".join(columns)}, toUInt64({{revision:UInt64}} - 1), 1
            FROM {self.table} FINAL WHERE {own_scope}
        """

    def select(self, where: str, **more_keys: str) -> str:
        """A subquery with this rollup's columns, taken from its source, with further or different keys."""
        keys = self.keys | more_keys
        columns = keys | self.measures
        return f"""(
            SELECT {", ".join(f"_{name}_ AS {name}" for name in columns)} FROM (
                SELECT {", ".join(f"{sql} AS _{name}_" for name, sql in columns.items())} FROM {self.source}
                WHERE ({where}) AND {self.where} GROUP BY {", ".join(keys.values())}
            )
        )"""

    def coarser(self, table: str, start_of: str, without: str = "") -> "Rollup":
        """This rollup's rows summed further."""
        keys = {name: f"{start_of}({name})" if name in ("slot", "started") else name for name in self.keys}
        keys.pop(without, None)
        measures = {name: f"{_NOT_SUMMED.get(name, 'sum')}({name})" for name in self.measures}
        return Rollup(table, keys, measures, where="1", source=f"{self.table} FINAL")


_RUNS = Rollup(
    "runs_1m",
    {**_RUN_KEYS, "max_attempts": "max_attempts", "outcome": "outcome", "attempts": "attempts"},
    {
        "runs": "count()",
        "stuck_runs": "countIf(stuck)",
        "returned_rejected_runs": "countIf(returned_rejected)",
        **sums("candidates", "input_tokens", "output_tokens", "unpriced_steps"),
        **sums("generate_usd", "verify_usd", "discarded_usd", "stuck_usd", "generate_s", "verify_s", "duration_s"),
        "by_model": "sumMap(by_model)",
        "priced_runs": f"countIf(unpriced_steps = 0 AND {ROW_USD} IS NOT NULL)",
        **{f"priced_{name}": f"sumIf({name}, unpriced_steps = 0)" for name in ("generate_usd", "verify_usd")},
    },
    HAS_ENDED,
)
_STAGES = Rollup(
    "stages_1m",
    {**_RUN_KEYS, "stage": "checks.stage", "verifier": "checks.verifier", "advisory": "checks.advisory"},
    {
        "checks": "count()",
        "accepted": "countIf(checks.verdict = 'accepted')",
        "rejected": "countIf(checks.verdict = 'rejected')",
        "unknown": "countIf(checks.verdict = 'unknown')",
        "errors": "countIf(checks.verdict = 'error')",
        "stale": "countIf(checks.stale)",
        "rechecks": "countIf(checks.recheck)",
        "flips": "countIf(checks.flip)",
        "usd": "sum(checks.usd)",
        "duration_s": "sum(checks.duration_s)",
    },
    HAS_ENDED,
    "runs FINAL ARRAY JOIN checks",
)
_STUCK_ON_IT = "nth = 1 AND stuck AND cause = stuck_fingerprint"
_REASONS = Rollup(
    "reasons_1m",
    {**_RUN_KEYS, "stage": "stage", "advisory": "advisory", "fingerprint": "cause"},
    {
        "template": "min(template)",
        "rejections": "count()",
        "runs": "countIf(nth = 1)",
        "stuck_runs": f"countIf({_STUCK_ON_IT})",
        "stuck_usd": f"sumIf(stuck_usd, {_STUCK_ON_IT})",
    },
    f"{HAS_ENDED} AND verdict = 'rejected'",
    """runs FINAL ARRAY JOIN
        checks.stage AS stage, checks.advisory AS advisory, checks.verdict AS verdict, checks.fingerprint AS cause,
        checks.template AS template, arrayEnumerateUniq(checks.fingerprint, checks.verdict) AS nth""",
)

BY_MINUTE = (_RUNS, _STAGES, _REASONS)
BY_HOUR = tuple(rollup.coarser(rollup.table.replace("_1m", "_1h"), "toStartOfHour") for rollup in BY_MINUTE)
_RUNS_SPLIT = _RUNS.coarser("runs_1d_split", "toStartOfDay")
_RUNS_SPLIT = replace(
    _RUNS_SPLIT, measures=_RUNS_SPLIT.measures | {"first_slot": "min(slot)", "last_slot": "max(slot)"}
)
_STAGES_SPLIT = BY_HOUR[1].coarser("stages_1d_split", "toStartOfDay")
BY_DAY = (
    _RUNS_SPLIT,
    _STAGES_SPLIT,
    _RUNS_SPLIT.coarser("runs_1d", "toStartOfDay", without="attributes"),
    _STAGES_SPLIT.coarser("stages_1d", "toStartOfDay", without="attributes"),
    BY_HOUR[2].coarser("reasons_1d", "toStartOfDay", without="attributes"),
)
DAYS_SUMMED = "days_summed_before"  # the fact that says where the daily rollups end
ROLLUPS = {rollup.table: rollup for rollup in BY_MINUTE + BY_HOUR + BY_DAY}  # each after its source
OPEN_RUNS = Rollup(
    "open_runs",
    {"loop": "loop", "started": "toStartOfMinute(started_at)", "process": "process"},
    {"runs": "count()", "quiet_since": "min(ended_at)"},
    "(outcome = 'running' OR unfinished)",
)
