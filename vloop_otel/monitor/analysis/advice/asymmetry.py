"""Checking against generating, for one attempt. A loop pays off when checking is the cheap half."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from vloop_otel.model.units import counted, duration, finite, usd
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding, Level
from vloop_otel.monitor.store.engine import Row

NOTICEABLE_S = 0.1


@dataclass(frozen=True)
class Spread:
    """Over the attempts for which the figure is known."""

    attempts: int
    mean: float
    median: float
    p95: float


@dataclass(frozen=True)
class Balance:
    """One resource, money or time. Each ratio is checking over generating."""

    generate: Spread | None
    verify: Spread | None
    ratio: float | None  # of the totals
    median_ratio: float | None
    p95_ratio: float | None


@dataclass(frozen=True)
class Asymmetry:
    price: Balance
    latency: Balance

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(_balance(row, "usd"), _balance(row, "s"))

    def findings(self) -> list[Finding]:
        waited = self.latency.verify is not None and self.latency.verify.mean >= NOTICEABLE_S
        found = [
            _finding(self.price, "price", usd, "Put a cheap check first, or check only a sample."),
            _finding(self.latency, "time", duration, "A retry waits mostly on its checks." if waited else ""),
        ]
        return [finding for finding in found if finding]


def _finding(balance: Balance, noun: str, show: Callable[[float], str], warning: str) -> Finding | None:
    generate, verify, ratio = balance.generate, balance.verify, balance.ratio
    if not generate or not verify or not verify.mean:
        return None
    verb = "costs" if noun == "price" else "takes"
    if ratio is None:
        if generate.mean:
            return None
        headline = f"Checking {verb} more than generating"
    elif ratio > 1:
        headline = f"Checking {verb} {ratio:,.{0 if ratio >= 10 else 1}f} times the {noun} of generating"
    else:
        headline = f"Checking {verb} {f'{ratio:.0%}' if ratio >= 0.01 else 'under 1%'} of the {noun} of generating"
    detail = (
        "That is over all attempts. "
        f"For one, checking {verb} {show(verify.median)} against {show(generate.median)} at the median, "
        f"and {show(verify.p95)} against {show(generate.p95)} at p95."
    )
    level: Level = "warning" if warning and (ratio is None or ratio > 1) else "note"
    if level == "warning":
        detail += f" {warning}"
    if verify.attempts < ENOUGH:
        detail += f" This rests on only {counted(verify.attempts, 'attempt')}."
    return Finding("asymmetry", level, headline, detail)


def _balance(row: Row, unit: str) -> Balance:
    generate, verify = (
        Spread(n, row[f"{name}_sum"] / n, *row[f"{name}_quantiles"]) if (n := row[f"{name}_n"]) else None
        for name in (f"generate_{unit}", f"verify_{unit}")
    )
    if not generate or not verify:
        return Balance(generate, verify, None, None, None)
    pairs = (
        (row[f"matched_{unit}"], row[f"generate_{unit}_sum"]),
        (verify.median, generate.median),
        (verify.p95, generate.p95),
    )
    return Balance(
        generate, verify, *(finite(part / whole) if part is not None and whole else None for part, whole in pairs)
    )
