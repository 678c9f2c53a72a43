"""The figures of each loop. Totals come from rollups, so they outlive the raw events."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import finite, iso
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import firing
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.selection import Selection

TREND_POINTS = 24
REASONS_LISTED = 1000


@dataclass(frozen=True)
class Stage:
    stage: str
    checks: int
    rejected: int
    unknown: int
    errors: int
    usd: float | None
    mean_s: float | None


@dataclass(frozen=True)
class Reason:
    fingerprint: str
    template: str
    count: int
    runs: int
    stuck_runs: int


@dataclass(frozen=True)
class LoopReport:
    """Over runs that have ended. Unknown figures are None."""

    loop: str
    runs: int
    attempts: int
    mean_attempts: float | None
    first_pass_rate: float | None
    acceptance_rate: float | None
    outcomes: dict[str, int]
    running: int
    stuck_runs: int
    returned_rejected_runs: int
    input_tokens: int | None
    output_tokens: int | None
    generate_usd: float | None
    verify_usd: float | None
    discarded_usd: float | None
    stuck_usd: float | None
    usd_per_accepted: float | None
    unpriced_steps: int
    price_ratio: float | None  # generation over verification, as is the latency ratio
    latency_ratio: float | None
    generate_s: float | None  # these three are means for a run
    verify_s: float | None
    run_s: float | None
    first_at: float | None
    last_at: float | None
    trend: list[float | None] = field(default_factory=list)  # mean attempts in equal parts of first_at to last_at
    stages: list[Stage] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        times = {"first_at": self.first_at, "last_at": self.last_at}
        return dict(finite(asdict(self))) | {
            name: None if epoch is None else iso(epoch) for name, epoch in times.items()
        }


@dataclass(frozen=True)
class Report:
    loops: list[LoopReport]
    lost_events: dict[str, int]  # by cause, as journals reported them

    def to_json(self) -> dict[str, Any]:
        return {"loops": [loop.to_json() for loop in self.loops], "lost_events": self.lost_events}


def firing_alerts(store: Store, selection: Selection, now: float, disabled: Collection[str]) -> list[Alert]:
    """Those of the selected loop, and of the monitor itself."""
    alerts = firing(store, None if "MonitorDown" in disabled else now)
    return [alert for alert in alerts if selection.loop is None or alert.loop in (selection.loop, "")]


def build_report(store: Store, selection: Selection | None = None) -> Report:
    selection = selection or Selection()
    totals, stages, reasons = (_by_loop(store.rows(sql, **selection.params)) for sql in _queries(selection))
    running = {
        row["loop"]: row["n"]
        for row in store.rows(
            f"SELECT loop, sum(runs) AS n FROM open_runs FINAL WHERE {selection.where('quiet_since')} GROUP BY loop",
            **selection.params,
        )
    }
    trends = _trends(store, selection, {loop: rows[0] for loop, rows in totals.items()})
    loops = [
        _loop_report(
            loop,
            totals[loop][0] if loop in totals else defaultdict(lambda: None),
            running=running.get(loop, 0),
            trend=trends.get(loop, []),
            stages=[Stage(**row) for row in stages[loop]],
            reasons=[Reason(**row) for row in reasons[loop]],
        )
        for loop in sorted(totals.keys() | running.keys())
    ]
    losses = store.rows(
        f"SELECT error, sum(count) AS n FROM events FINAL WHERE loop = '' AND kind = 'loss' "
        f"AND {Selection(None, selection.since, selection.until).where('ts')} GROUP BY error ORDER BY error"
    )
    return Report(loops, {row["error"]: row["n"] for row in losses})


def _queries(selection: Selection) -> tuple[str, str, str]:
    sums = ", ".join(
        f"sum(t.{name}) AS {name}"
        for name in (
            *("runs", "stuck_runs", "returned_rejected_runs", "unpriced_steps", "input_tokens", "output_tokens"),
            *("generate_usd", "verify_usd", "discarded_usd", "stuck_usd", "generate_s", "verify_s", "duration_s"),
        )
    )
    outcomes = ", ".join(f"sumIf(t.runs, outcome = '{outcome}') AS {outcome}" for outcome in OUTCOMES)
    return (
        f"""SELECT loop, {sums}, {outcomes}, sum(t.attempts * t.runs) AS attempts,
            sumIf(t.runs, outcome = 'accepted' AND t.attempts <= 1) AS first_passes,
            toUnixTimestamp(min(slot)) AS first_at, toUnixTimestamp(max(slot)) AS last_at
        FROM (SELECT * {selection.rollup("runs", step=60)}) AS t GROUP BY loop""",
        f"""SELECT loop, stage, sum(t.checks) AS checks, sum(rejected) AS rejected, sum(unknown) AS unknown,
            sum(errors) AS errors, sum(usd) AS usd, sum(duration_s) / checks AS mean_s
        FROM (SELECT * {selection.rollup("stages")}) AS t GROUP BY loop, stage ORDER BY checks DESC, stage""",
        f"""SELECT loop, fingerprint, max(template) AS template, sum(rejections) AS count, sum(runs) AS runs,
            sum(stuck_runs) AS stuck_runs
        {selection.rollup("reasons")} GROUP BY loop, fingerprint
        ORDER BY count DESC, fingerprint LIMIT {REASONS_LISTED} BY loop""",
    )


def _by_loop(rows: list[Row]) -> defaultdict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.pop("loop")].append(row)
    return grouped


def _trends(store: Store, selection: Selection, totals: dict[str, Row]) -> dict[str, list[float | None]]:
    if not totals:
        return {}
    firsts = [row["first_at"] for row in totals.values()]
    spans = [row["last_at"] - row["first_at"] + 60 for row in totals.values()]
    steps = [math.ceil(span / 60 / TREND_POINTS) * 60 for span in spans]
    trends: dict[str, list[float | None]] = {
        loop: [None] * math.ceil(span / step) for loop, span, step in zip(totals, spans, steps, strict=True)
    }
    for row in store.rows(
        f"""WITH indexOf({{names:Array(String)}}, loop) AS at, greatest({{steps:Array(UInt32)}}[at], 1) AS step
        SELECT loop, sum(attempts * runs) / sum(runs) AS mean,
            intDiv(toUnixTimestamp(slot) - {{firsts:Array(UInt32)}}[at], step) AS part
        {selection.rollup("runs", step=60)} AND at > 0 GROUP BY loop, part""",
        **selection.params,
        names=list(totals),
        firsts=firsts,
        steps=steps,
    ):
        if 0 <= row["part"] < len(trends[row["loop"]]):  # runs may have arrived since the totals were read
            trends[row["loop"]][row["part"]] = row["mean"]
    return trends


def _loop_report(loop: str, total: Row, **parts: Any) -> LoopReport:
    runs, accepted = total["runs"] or 0, total["accepted"] or 0
    generate_usd, verify_usd = total["generate_usd"], total["verify_usd"]
    # The checks' cost alone would pass for a bargain where it is generation that has no price.
    known = generate_usd is not None or (verify_usd is not None and not total["unpriced_steps"])
    parts |= {name: total[name] or 0 for name in ("attempts", "stuck_runs", "returned_rejected_runs", "unpriced_steps")}
    parts |= {name: total[name] for name in ("input_tokens", "output_tokens", "first_at", "last_at")}
    parts |= {name: total[name] for name in ("generate_usd", "verify_usd", "discarded_usd", "stuck_usd")}
    return LoopReport(
        loop=loop,
        runs=runs,
        mean_attempts=_ratio(total["attempts"], runs),
        first_pass_rate=_ratio(total["first_passes"], runs),
        acceptance_rate=_ratio(accepted, runs),
        outcomes={outcome: total[outcome] or 0 for outcome in OUTCOMES},
        usd_per_accepted=_ratio((generate_usd or 0) + (verify_usd or 0), accepted) if known else None,
        price_ratio=_ratio(generate_usd, verify_usd),
        latency_ratio=_ratio(total["generate_s"], total["verify_s"]),
        generate_s=_ratio(total["generate_s"], runs),
        verify_s=_ratio(total["verify_s"], runs),
        run_s=_ratio(total["duration_s"], runs),
        **parts,
    )


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
