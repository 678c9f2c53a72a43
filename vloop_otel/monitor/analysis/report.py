"""The figures of each loop. Totals come from rollups, so they outlive the raw events."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import DAY, HOUR, MINUTE, iso
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import firing
from vloop_otel.monitor.analysis.alerts import concerning
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import by_loop, together, totals
from vloop_otel.monitor.store.queries.keys import is_folded, require_exact
from vloop_otel.monitor.store.queries.loops import lost_events, running
from vloop_otel.monitor.store.queries.models import spend_by_model, spend_of_model_groups
from vloop_otel.monitor.store.selection import Selection

TREND_POINTS = 24
_MANY_RUNS = 200_000  # beyond this, reading every minute takes too long for a trend
MOST_LISTED = 1000  # reasons of a loop

_LOOP = {
    **figures.sums("runs", "stuck_runs", "returned_rejected_runs", "unpriced_steps", "input_tokens", "output_tokens"),
    **figures.sums("generate_usd", "verify_usd", "discarded_usd", "stuck_usd"),
    "attempts": figures.ATTEMPTS,
    "mean_attempts": figures.MEAN_ATTEMPTS,
    "first_pass_rate": figures.FIRST_PASS,
    "acceptance_rate": figures.ACCEPTANCE,
    "usd_per_accepted": figures.USD_PER_ACCEPTED,
    "running_usd": figures.NO_SPEND,  # unless some runs are open
    "price_ratio": figures.PRICE_RATIO,
    "latency_ratio": figures.LATENCY_RATIO,
    "generate_s": figures.per_run("generate_s"),
    "verify_s": figures.per_run("verify_s"),
    "run_s": figures.per_run("duration_s"),
    "first_at": figures.FIRST_AT,
    "last_at": figures.LAST_AT,
}
_STAGE = {**figures.sums("checks", "rejected", "unknown", "errors", "usd"), "mean_s": figures.MEAN_CHECK_S}


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Over runs that have ended, but for `running` and `running_usd`. Unknown figures are None."""

    runs: int = 0
    attempts: int = 0
    mean_attempts: float | None = None
    first_pass_rate: float | None = None
    acceptance_rate: float | None = None
    outcomes: dict[str, int] = field(default_factory=dict)
    running: int = 0
    running_usd: float | None = None
    stuck_runs: int = 0
    returned_rejected_runs: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    generate_usd: float | None = None
    verify_usd: float | None = None
    discarded_usd: float | None = None
    stuck_usd: float | None = None
    usd_per_accepted: float | None = None
    unpriced_steps: int = 0
    price_ratio: float | None = None  # generation over verification, as is the latency ratio
    latency_ratio: float | None = None
    generate_s: float | None = None  # these three are means for a run
    verify_s: float | None = None
    run_s: float | None = None
    first_at: float | None = None
    last_at: float | None = None

    def to_json(self) -> dict[str, Any]:
        times = {"first_at": self.first_at, "last_at": self.last_at}
        return vars(self) | {name: None if epoch is None else iso(epoch) for name, epoch in times.items()}


@dataclass(frozen=True)
class LoopReport(Figures):
    loop: str
    trend: list[float | None] = field(default_factory=list)  # mean attempts in equal parts of first_at to last_at
    stages: list[Row] = field(default_factory=list)  # each has `stage` and the figures of _STAGE
    reasons: list[Row] = field(default_factory=list)  # each has `fingerprint` and those of figures.REASON
    groups: dict[str, Figures] = field(default_factory=dict)  # by value, the largest first; "" lacks the key
    models: list[Row] = field(default_factory=list)  # each has the `model` that was paid, and figures.BY_MODEL

    def to_json(self) -> dict[str, Any]:
        own: dict[str, Any] = {"loop": self.loop} | super().to_json()
        groups = [{"value": value} | group.to_json() for value, group in own.pop("groups").items()]
        return own | {"groups": groups} if groups else own


@dataclass(frozen=True)
class Report:
    loops: list[LoopReport]
    lost_events: dict[str, int]  # by cause, as journals reported them
    by: str | None = None  # the key of each loop's groups

    def to_json(self) -> dict[str, Any]:
        return {"loops": [loop.to_json() for loop in self.loops], "lost_events": self.lost_events}


def firing_alerts(store: Store, selection: Selection, now: float, disabled: Collection[str]) -> list[Alert]:
    alerts = (alert for alert in firing(store, now) if alert.loop or alert.name not in disabled)
    return concerning(store, selection, alerts, now)


def build_report(
    store: Store, selection: Selection | None = None, by: str | None = None, *, brief: bool = False
) -> Report:
    """A `brief` one has no reasons and no trend."""
    selection = selection or Selection()
    require_exact(store, selection, by)
    selection = replace(selection, folded=is_folded(store, selection))
    whole = {loop: values[""] for loop, values in _figures(store, selection).items()}
    keys = ("loop", "fingerprint")
    reasons, groups, stages, trends, models = together(
        lambda: by_loop(
            totals(store, selection, figures.REASON, of="reasons", by=keys, rank=["count"], most=MOST_LISTED)
            if not brief
            else ()
        ),
        lambda: {} if by is None else _figures(store, selection, by),
        lambda: by_loop(totals(store, selection, _STAGE, of="stages", by=("loop", "stage"), rank=["checks"])),
        lambda: {} if brief else _trends(store, selection, whole),
        lambda: by_loop(spend_by_model(store, selection)),
        worthwhile=selection.folded or sum(total.runs for total in whole.values()) > _MANY_RUNS,
    )
    if by == "model":
        for loop, rows in by_loop(spend_of_model_groups(store, selection)).items():
            groups[loop] = _as_paid(groups.get(loop, {}), rows)
    loops = [
        LoopReport(
            loop, trends.get(loop, []), stages[loop], reasons[loop], groups.get(loop, {}), models[loop], **vars(total)
        )
        for loop, total in sorted(whole.items())
    ]
    return Report(loops, lost_events(store, selection.since, selection.until), by)


def _figures(store: Store, selection: Selection, split: str | None = None) -> dict[str, dict[str, Figures]]:
    """For each loop, and each value of the key `split`. Without one, the only value is empty."""
    rows: defaultdict[tuple[str, str], Row] = defaultdict(dict)
    ended = totals(store, selection, _LOOP | figures.BY_OUTCOME, split=split, rank=["runs"])
    for row in ended + running(store, selection, split):
        rows[row.pop("loop"), row.pop("value", "")] |= row
    found: defaultdict[str, dict[str, Figures]] = defaultdict(dict)
    for (loop, value), row in rows.items():
        outcomes: dict[str, int] = {outcome: row.pop(outcome, 0) for outcome in OUTCOMES}
        found[loop][value] = Figures(outcomes=outcomes, **row)
    return found


def _as_paid(groups: dict[str, Figures], rows: list[Row]) -> dict[str, Figures]:
    """A run counts under its first model, but its spend and tokens go to those paid, which may have no run."""
    paid = {row["model"]: {name: row[name] for name in figures.BY_MODEL if name != "usd"} for row in rows}
    nothing: Row = dict.fromkeys(figures.BY_MODEL.keys() - {"usd"}) | {"unpriced_steps": 0}
    no_runs = Figures(outcomes=dict.fromkeys(OUTCOMES, 0))
    return {model: replace(groups.get(model, no_runs), **paid.get(model, nothing)) for model in (*groups, *paid)}


def _trends(store: Store, selection: Selection, whole: dict[str, Figures]) -> dict[str, list[float | None]]:
    units = (DAY, HOUR) if sum(total.runs for total in whole.values()) > _MANY_RUNS else ()
    times = {}
    means: dict[tuple[str, int], float | None] = {}
    steps: defaultdict[int, dict[str, tuple[int, int]]] = defaultdict(dict)
    for loop, total in whole.items():
        if total.runs:
            start, end = int(total.first_at or 0), int(total.last_at or 0) + MINUTE
            unit = next((each for each in units if end - start >= each * TREND_POINTS / 4), MINUTE)
            start -= start % unit
            times[loop] = range(start, end, math.ceil((end - start) / unit / TREND_POINTS) * unit)
            steps[unit][loop] = start, times[loop].step
    for alike in steps.values():
        rows = totals(store, selection, {"mean": figures.MEAN_ATTEMPTS}, by=("loop", "time"), steps=alike)
        means |= {(row["loop"], row["time"]): row["mean"] for row in rows}
    return {loop: [means.get((loop, time)) for time in each] for loop, each in times.items()}
