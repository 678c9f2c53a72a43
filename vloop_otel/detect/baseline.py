"""What a figure is expected to be, and how strongly a window of runs says otherwise.

Evidence is twice the log of a likelihood ratio, so for a steady loop it is like the square of a normal deviate.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from vloop_otel.detect.frame import DAY, Array, running
from vloop_otel.detect.noise import Noise, measure_noise
from vloop_otel.detect.rhythm import Rhythm, learn_rhythm

_TINY = 1e-9
_LASTING_S = 5 * DAY  # an improvement this old is the new level; a shorter one may be a holiday

Values = Array | float


@dataclass(frozen=True)
class Family:
    """How single values scatter: as shares between 0 and 1 (binomial), or as positive amounts (gamma)."""

    bounded: bool = True
    spread: float = 1  # the variance, as a multiple of that of a yes or no, or of the squared mean

    def variance(self, mean: float) -> float:
        return max(self.spread * mean * (1 - mean if self.bounded else mean), _TINY**2)

    def distance(self, seen: Values, mean: Values) -> Array:
        """The evidence that each value gives against `mean`, when their average is `seen`."""
        if self.bounded:
            seen, mean = (np.minimum(np.maximum(share, _TINY), 1 - _TINY) for share in (seen, mean))
            distance = seen * np.log(seen / mean) + (1 - seen) * np.log((1 - seen) / (1 - mean))
        else:
            ratio = np.maximum(seen, _TINY) / np.maximum(mean, _TINY)
            distance = ratio - 1 - np.log(ratio)
        return np.asarray(2 * distance / self.spread)

    def excess(self, seen: Values, size: Values, other: Values, other_size: Values) -> Array:
        """The evidence that the first of two independent samples has the higher mean."""
        both = (seen * size + other * other_size) / (size + other_size)
        evidence = size * self.distance(seen, both) + other_size * self.distance(other, both)
        return np.asarray(evidence * (seen > other))


@dataclass(frozen=True)
class Baseline:
    family: Family
    level: float
    size: float = 1e12  # how many values the level rests on; a fixed limit is exact
    rhythm: Rhythm = field(default_factory=Rhythm)
    noise: Noise = field(default_factory=Noise)

    def expected(self, time: Array) -> Array:
        highest = 1 - (1 - self.level) / 4 if self.family.bounded else np.inf
        return np.clip(self.level + self.rhythm.at(time), self.level / 4, highest)

    def above(self, seen: Array, size: Array, expected: Values) -> Array:
        """The evidence that windows of `size` values lie above `expected`, which is itself an estimate."""
        own = self.size / self.noise.dispersion(self.size)
        return self.family.excess(seen, self._independent(size), expected, own)

    def below(self, seen: Array, size: Array, level: Values) -> Array:
        """The evidence that windows of `size` values lie below a known level."""
        return np.asarray(self._independent(size) * self.family.distance(seen, level) * (seen < level))

    def _independent(self, size: Array) -> Array:
        return size / (self.noise.dispersion(size) * (1 + self.rhythm.error))


def fit(
    family: Family, time: Array, size: Array, total: Array, incident: Array, rhythm: Rhythm | None = None
) -> Baseline:
    """Learn from bins of `size` values that sum to `total`. At least one bin outside `incident` must have values."""
    calm = ~incident & (size > 0)
    variance = family.variance(total[calm].sum() / size[calm].sum())
    rhythm = rhythm or learn_rhythm(time, size, total, variance, incident)
    time, size = time[calm], size[calm]
    total = total[calm] - size * rhythm.at(time)
    count = float(size.sum())
    level = total.sum() / count
    two_days = count * 2 * DAY / max(time[-1] - time[0], 1)
    noise = measure_noise((total - size * level) / np.sqrt(variance), size, two_days)
    return _after_improvement(Baseline(family, float(level), count, rhythm, noise), time, size, total)


def _after_improvement(baseline: Baseline, time: Array, size: Array, total: Array) -> Baseline:
    """Take the level from after a lasting improvement, so that losing the improvement counts as a rise."""
    splits = np.flatnonzero((time > time[0] + DAY) & (time <= time[-1] - _LASTING_S))[::4]
    if not len(splits):
        return baseline
    sizes, totals = running(size), running(total)
    early, late = sizes[splits], sizes[-1] - sizes[splits]
    before, after = totals[splits] / early, (totals[-1] - totals[splits]) / late
    dispersion = baseline.noise.dispersion
    evidence = baseline.family.excess(before, early / dispersion(early), after, late / dispersion(late))
    best = evidence.argmax()
    return replace(baseline, level=float(after[best]), size=float(late[best])) if evidence[best] > 20 else baseline
