"""Shares with their uncertainty."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from vloop_otel.model.units import percent

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def as_percent(self) -> str:
        return f"{percent(self.value)} ({percent(self.low)} to {percent(self.high)})"


def wilson(rate: float, trials: float) -> Estimate:
    """Wilson's interval. `trials` counts independent observations, and so need not be whole."""
    rate, weight = min(max(rate, 0.0), 1.0), _Z**2 / trials
    centre = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return Estimate(rate, min(max(centre - reach, 0.0), rate), max(min(centre + reach, 1.0), rate))


def share(part: int, whole: int) -> Estimate:
    return wilson(part / whole, whole)
