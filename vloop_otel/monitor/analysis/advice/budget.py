"""The retry budget: what each attempt yields, and what each `max_attempts` would have given.

A run that its own cap cut short says nothing about later attempts, so the runs that did go on stand in for it (the
Aalen-Johansen estimate). A run that ended early for another reason would have ended under any cap.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from vloop_otel.model.units import counted, duration, percent, usd
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding
from vloop_otel.monitor.analysis.intervals import Estimate, share, wilson
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.advice import MOST_ATTEMPTS, MOST_TIMED

KEEP = 0.99
PAYOFF = 5
RULE = (
    f"the lowest cap that keeps {KEEP:.0%} of accepted outputs and saves a share of attempts "
    f"at least {PAYOFF} times the share of outputs that it loses"
)
FEWEST_STAND_INS = 10


@dataclass(frozen=True)
class Attempt:
    attempt: int
    reached: int
    accepted: int
    chance: Estimate
    usd: float | None  # of making this attempt once
    usd_per_accepted: float | None


@dataclass(frozen=True)
class Cap:
    """What the loop would have given under one `max_attempts`."""

    max_attempts: int
    acceptance: Estimate
    mean_attempts: float
    usd_per_run: float | None
    usd_per_accepted: float | None
    p95_s: float | None


@dataclass(frozen=True)
class Budget:
    runs: int
    max_attempts: int | None  # the recommendation; None with too few runs
    declared_max_attempts: int | None  # of the latest run
    cut_short_runs: int  # by a lower cap than other runs had
    by_attempt: list[Attempt]
    caps: list[Cap]

    def findings(self) -> list[Finding]:
        if self.max_attempts is None:
            detail = f"{counted(self.runs, 'run')} made an attempt, and it takes {ENOUGH}."
            return [Finding("budget", "note", "Too few runs to recommend max_attempts", detail)]
        if not any(row.accepted for row in self.by_attempt):
            detail = f"None of {self.runs:,} runs was accepted, so no cap helps. See whether the checks can be passed."
            return [Finding("budget", "warning", "Retrying has never paid off", detail)]
        widest, declared = self.caps[-1], self.declared_max_attempts
        if self.max_attempts < widest.max_attempts:
            return [self._lower(self.caps[self.max_attempts - 1], widest)]
        last = self.by_attempt[widest.max_attempts - 1]
        detail = (
            f"Attempt {last.attempt} was accepted in {last.accepted:,} of {counted(last.reached, 'run')}, "
            f"{last.chance.as_percent()}, for an acceptance of {widest.acceptance.as_percent()} in all. "
            f"{'No run' if last is self.by_attempt[-1] else 'Too few runs'} went further, "
            f"so nothing is claimed about later attempts.{self._caveat}"
        )
        if declared and declared < self.max_attempts:
            return [Finding("budget", "suggestion", f"Raise max_attempts from {declared} to {last.attempt}", detail)]
        return [Finding("budget", "note", f"Keep max_attempts at {self.max_attempts}", detail)]

    @property
    def _caveat(self) -> str:
        stopped = counted(self.cut_short_runs, "run")
        return f" This estimates how the {stopped} that met a lower cap would have gone on." * bool(self.cut_short_runs)

    def _lower(self, cap: Cap, widest: Cap) -> Finding:
        lost = wilson(widest.acceptance.value - cap.acceptance.value, self.runs)
        gains = [f"{percent(1 - cap.mean_attempts / widest.mean_attempts)} of attempts"]
        if cap.usd_per_run is not None and widest.usd_per_run:
            gains.append(f"{usd((widest.usd_per_run - cap.usd_per_run) * 1000)} in 1,000 runs")
        if cap.p95_s and widest.p95_s and cap.p95_s < 0.95 * widest.p95_s:
            gains.append(f"{duration(widest.p95_s - cap.p95_s)} of the {duration(widest.p95_s)} that a p95 run takes")
        detail = (
            f"Against a cap of {widest.max_attempts}, it saves {' and '.join(gains)}. Acceptance would be "
            f"{percent(cap.acceptance.value)} against {percent(widest.acceptance.value)}: "
            f"it loses {lost.as_percent()} of runs.{self._caveat}"
        )
        if cap.max_attempts == self.declared_max_attempts:
            return Finding("budget", "note", f"Keep max_attempts at {cap.max_attempts}", detail)
        return Finding("budget", "suggestion", f"Set max_attempts to {cap.max_attempts}", detail)


def plan_budget(ends: list[Row], steps: list[Row]) -> Budget:
    declared = max(ends, key=lambda row: (row["latest"], row["declared"]))["declared"] or None
    ended = {row["attempts"]: row for row in ends if row["attempts"]}
    spent: Counter[int] = Counter()
    for step in steps:
        spent[step["number"]] += step["usd"]
    runs, priced = (sum(row[name] for row in ended.values()) for name in ("runs", "priced"))
    longest, reached, by_attempt = max(ended, default=0), runs, []
    for number in range(1, min(longest, MOST_ATTEMPTS) + 1):
        end = ended.get(number, Counter())
        cost = spent[number] / priced if priced else None
        chance = share(end["accepted"], reached)
        by_attempt.append(Attempt(number, reached, end["accepted"], chance, cost, _per(cost, chance.value)))
        reached, priced = reached - end["runs"], priced - end["priced"]
    caps = _caps(by_attempt, ended, steps)
    cut_short = sum(row["capped"] for number, row in ended.items() if number < longest)
    recommended = _recommend(caps, declared, longest) if runs >= ENOUGH else None
    return Budget(runs, recommended, declared, cut_short, by_attempt, caps)


def _caps(by_attempt: list[Attempt], ended: dict[int, Row], steps: list[Row]) -> list[Cap]:
    caps: list[Cap] = []
    weights: dict[int, float] = {}  # the share of all runs that one run at each attempt stands for
    going, acceptance, attempts = 1.0, 0.0, 0.0
    cost: float | None = 0.0
    for row in by_attempt:
        weight = weights[row.attempt] = going / row.reached
        if row.reached < FEWEST_STAND_INS and weight > 2 * weights[1]:
            break
        acceptance += weight * row.accepted
        attempts += going
        cost = None if cost is None or row.usd is None else cost + going * row.usd
        tail = _tail(steps, weights, row.attempt) if row.attempt <= MOST_TIMED else None
        caps.append(Cap(row.attempt, wilson(acceptance, 1 / weight), attempts, cost, _per(cost, acceptance), tail))
        if end := ended.get(row.attempt):
            going -= weight * (end["runs"] - end["capped"])
    return caps


def _tail(steps: list[Row], weights: dict[int, float], cap: int) -> float | None:
    """The 95th percentile of a run's time: runs that ended before the cap, mixed with all that reached it."""
    parts = [s for s in steps if s["timed"] and (s["number"] == cap or (s["number"] < cap and s["final"]))]
    if not parts:
        return None
    seconds = np.array([part["elapsed"] for part in parts])
    mass = np.repeat([weights[part["number"]] * part["timed"] for part in parts], seconds.shape[1])
    return float(np.quantile(seconds.ravel(), 0.95, weights=mass, method="inverted_cdf"))


def _recommend(caps: list[Cap], declared: int | None, longest: int) -> int:
    widest = caps[-1]
    for cap in caps[:-1]:
        lost = 1 - cap.acceptance.value / widest.acceptance.value if widest.acceptance.value else 0
        if lost <= 1 - KEEP + 1e-9 and 1 - cap.mean_attempts / widest.mean_attempts >= PAYOFF * lost:
            return cap.max_attempts
    # A cap that no run has met costs nothing, so there is no reason to lower it.
    return max(widest.max_attempts, declared or 0) if widest.max_attempts == longest else widest.max_attempts


def _per(cost: float | None, accepted: float) -> float | None:
    return cost / accepted if cost is not None and accepted else None
