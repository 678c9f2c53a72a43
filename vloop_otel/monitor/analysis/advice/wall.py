"""The stages that a candidate must get past, and the cheapest order to put them in."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vloop_otel.model.units import duration, percent, usd
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding
from vloop_otel.monitor.analysis.intervals import Estimate, share
from vloop_otel.monitor.store.engine import Row

WORTH_SAVING = 0.05
NOTICEABLE_S = 0.001


@dataclass(frozen=True)
class Stage:
    stage: str
    kind: str
    gate: bool
    position: float  # its mean place among an attempt's stages, from 1
    checks: int  # that gave a verdict
    rejected: int
    again: int  # checks after its first in an attempt
    survival: Estimate
    usd_per_check: float | None
    seconds_per_check: float | None


@dataclass(frozen=True)
class Reordering:
    order: list[str]
    unit: str  # "usd" or "seconds"
    before: float  # the expected cost of checking one candidate
    after: float


@dataclass(frozen=True)
class Wall:
    stages: list[Stage]
    better_order: Reordering | None

    def findings(self) -> list[Finding]:
        findings = [
            Finding(
                "asymmetry",
                "suggestion",
                f"Human review in {stage.stage} has no price",
                f"It takes {duration(stage.seconds_per_check)} a check and is missing from every cost here. "
                "Give the stage usd_per_hour.",
            )
            for stage in self.stages
            if stage.kind == "human" and stage.usd_per_check is None and stage.seconds_per_check
        ]
        chain = _chain(self.stages)
        rates = ", ".join(f"{stage.stage} passes {percent(stage.survival.value)}" for stage in chain)
        if better := self.better_order:
            show = usd if better.unit == "usd" else duration
            detail = (
                f"Today {rates}. In the new order, checking a candidate would take about {show(better.after)} "
                f"instead of {show(better.before)}, {percent(1 - better.after / better.before)} less. That assumes "
                "that the stages reject independently, stop at the first rejection, and do not need each other."
            )
            findings.append(
                Finding("wall", "suggestion", f"Reorder the stages: {', then '.join(better.order)}", detail)
            )
        elif len(chain) > 1 and any(stage.usd_per_check or stage.seconds_per_check for stage in chain):
            findings.append(Finding("wall", "note", "No other order of stages is clearly cheaper", f"Today {rates}."))
        elif sum(stage.gate for stage in self.stages) > 1 and sum(s.checks >= ENOUGH for s in self.stages) < 2:
            detail = f"It takes {ENOUGH} checks by each stage."
            findings.append(Finding("wall", "note", "Too few runs to judge the order of stages", detail))
        return findings


def build_wall(rows: list[Row]) -> Wall:
    stages = [Stage(**row, survival=share(row["checks"] - row["rejected"], row["checks"])) for row in rows]
    return Wall(stages, _reorder(_chain(stages)))


def _chain(stages: list[Stage]) -> list[Stage]:
    """The gating stages that follow one another. Of two that share a place, only the busier is kept."""
    chain: list[Stage] = []
    for stage in stages:
        if not stage.gate or stage.checks < ENOUGH:
            continue
        if not chain or stage.position - chain[-1].position >= 0.5:
            chain.append(stage)
        elif stage.checks > chain[-1].checks:
            chain[-1] = stage
    return chain


def _price(stage: Stage) -> float:
    return stage.usd_per_check or 0.0


def _time(stage: Stage) -> float:
    return stage.seconds_per_check or 0.0


def _reorder(chain: list[Stage]) -> Reordering | None:
    """By money if that saves any, or else by time if that costs no money."""
    # A judge or a person whose price is unknown is not free.
    priced = all(stage.kind == "code" or stage.usd_per_check is not None for stage in chain)
    timed = all(stage.seconds_per_check is not None for stage in chain)
    for unit, cost, known, least in (("usd", _price, priced, 0), ("seconds", _time, timed, NOTICEABLE_S)):
        order = sorted(chain, key=lambda stage: _cost_per_rejection(stage, cost))
        before, after = _expected(chain, cost), _expected(order, cost)
        # The saving must outlast doubt about the rates: stages that move up at their worst, the others at their best.
        doubted = {
            stage.stage: stage.survival.high if order.index(stage) < place else stage.survival.low
            for place, stage in enumerate(chain)
        }
        sure = _expected(order, cost, doubted) < _expected(chain, cost, doubted)
        no_pricier = _expected(order, _price) <= _expected(chain, _price) * 1.001
        if known and sure and no_pricier and before - after > max(before * WORTH_SAVING, least):
            return Reordering([stage.stage for stage in order], unit, before, after)
    return None


def _cost_per_rejection(stage: Stage, cost: Callable[[Stage], float]) -> float:
    if not cost(stage):
        return 0
    return cost(stage) * stage.checks / stage.rejected if stage.rejected else math.inf


def _expected(order: Sequence[Stage], cost: Callable[[Stage], float], rates: dict[str, float] | None = None) -> float:
    total, alive = 0.0, 1.0
    for stage in order:
        total += alive * cost(stage)
        alive *= rates[stage.stage] if rates else stage.survival.value
    return total
