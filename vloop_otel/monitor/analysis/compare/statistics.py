"""Intervals and tests for the difference between two ratios of sums, from independent units.

Variances come from each unit's residual (the delta method), so one formula serves paired, unpaired and partly paired
sides. For a plain mean it is the paired t-test, or Welch's.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from vloop_otel.monitor.analysis.intervals import CONFIDENCE, Estimate, wilson

FEWEST_UNITS = 5
DRAWS = 20_000


@dataclass(frozen=True)
class Sums:
    """One measure. The first axis is the side, and the second the unit, or the bundle of units."""

    part: np.ndarray
    whole: np.ndarray
    units: np.ndarray  # for each side, those that add to `whole`

    @property
    def values(self) -> list[float | None]:
        totals = zip(self.part.sum(1), self.whole.sum(1), strict=True)
        return [float(part / whole) if whole else None for part, whole in totals]


class Contrast:
    """The second side's ratio less the first's. Each side needs `FEWEST_UNITS`."""

    def __init__(self, sums: Sums, *, paired: bool, counts: bool) -> None:
        self._units, totals = sums.units, sums.whole.sum(1)
        self.values = sums.part.sum(1) / totals
        present = ((sums.whole > 0) | (sums.part != 0)).sum(1)
        self._freedoms = np.maximum(np.minimum(present, self._units) - 1, 1)
        residuals = sums.part - self.values[:, None] * sums.whole
        shifts = residuals / totals[:, None] * np.sqrt(present / np.maximum(present - 1, 1))[:, None]
        self._variances = (shifts**2).sum(1)
        self.influence = shifts[1] - shifts[0]
        variance = float(self.influence @ self.influence)
        if paired or not variance:
            self.freedom = float(self._freedoms.min())
        else:
            self.freedom = float(1 / ((self._variances / self._variances.sum()) ** 2 / self._freedoms).sum())
        if not paired:
            # A small side that has met no rare failure yet looks steadier than it is, so it borrows the other's spread.
            pooled = (self._variances * totals**2).sum() / totals.sum() * (1 / totals).sum()
            variance *= max(pooled / self._variances.sum(), 1) if variance else 1
        # Half a unit of doubt on each side, as Agresti and Min add: five passes in five is not certainty.
        self._doubt = 0.5 / self._units**2 if counts else (1e-9 * self.values) ** 2
        self.error = math.sqrt(variance + self._doubt.sum())

    @property
    def difference(self) -> Estimate:
        return _around(float(self.values[1] - self.values[0]), self.error, self.freedom)

    def side(self, side: int, *, share: bool) -> Estimate:
        value, variance = float(self.values[side]), float(self._variances[side])
        if share:
            # As many independent trials as would vary this much, which is the number of runs if each is its own unit.
            freedom = self._freedoms[side]
            trials = value * (1 - value) / variance * (freedom + 1) / freedom if variance > 1e-18 else self._units[side]
            return wilson(value, float(trials))
        wide = _around(value, math.sqrt(variance + self._doubt[side]), float(self._freedoms[side]))
        return Estimate(value, max(wide.low, 0), wide.high)

    def z(self, sign: int, tolerance: float = 0) -> float:
        """The evidence, as a normal score, for a change of this sign beyond a share of the first side's value."""
        beyond = sign * (self.values[1] - self.values[0]) - tolerance * self.values[0]
        if not self.error:
            return 0.0
        return -float(special.ndtri(special.stdtr(self.freedom, -beyond / self.error)))


def _around(value: float, error: float, freedom: float) -> Estimate:
    reach = float(special.stdtrit(freedom, (1 + CONFIDENCE) / 2)) * error
    return Estimate(value, value - reach, value + reach)


def family_p_values(contrasts: list[Contrast], signs: list[int], scores: list[float]) -> list[float]:
    """For each score, the chance that any of these measures would reach it if nothing had changed.

    The measures move together, since more attempts mean more tokens. Dividing the level among them would make the
    gate far stricter than it says, so the largest score is simulated with the correlation that the units show.
    """
    if not contrasts:
        return []
    influences = np.array([sign * contrast.influence for contrast, sign in zip(contrasts, signs, strict=True)])
    errors = np.array([contrast.error or 1 for contrast in contrasts])
    lengths = np.linalg.norm(influences, axis=1)
    varies = lengths > 1e-3 * errors
    directions = influences[varies] / lengths[varies, None]
    spreads, axes = np.linalg.eigh(directions @ directions.T)
    # einsum, since BLAS would start threads that cost more than a product this small.
    draws = np.einsum("ij,jk->ik", axes * np.sqrt(spreads.clip(0)), _noise(len(spreads)))
    largest = draws.max(axis=0, initial=-np.inf)
    alone = special.ndtr(-np.array(scores))
    together = [np.count_nonzero(largest >= score) / DRAWS for score in scores]
    return [float(p) for p in np.clip(together, alone, np.minimum(alone * len(scores), 1))]


@cache
def _noise(measures: int) -> np.ndarray:
    """Seeded, so that the same runs always get the same verdict."""
    return np.random.default_rng(0).standard_normal((measures, DRAWS))
