"""What a figure is expected to be, and how strongly a window of runs says otherwise.

Evidence is twice the log of a likelihood ratio, so for a steady loop it is like the square of a normal deviate.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from vloop_otel.model.units import DAY
from vloop_otel.monitor.detect.data.frame import Array, running
from vloop_otel.monitor.detect.stats.noise import Noise, measure_noise
from vloop_otel.monitor.detect.stats.rhythm import Rhythm, learn_rhythm

_TINY = 1e-9  # keeps logarithms and ratios finite
_LEAST_SIDE = 150  # runs before a split of a young baseline; fewer give too rough a level to keep
FIRST_DAYS_S = 2 * DAY  # the least in which a daily rhythm can be seen to repeat
_LASTING_S = 5 * DAY  # an improvement this old is the new level; a shorter one may be a holiday
# The evidence that a baseline holds a step. Set by simulation: a young one loses little by a wrong split.
_EARLY_STEP, _LASTING_STEP = 8, 25
_RHYTHM_REACH = 4  # a rhythm may move a level by this factor at most, so that no hour expects nothing
_SPARE_RUNS = 0.2  # added to a window in which every run failed, so that its odds are finite

Values = Array | float


@dataclass(frozen=True)
class Family:
    """How single values scatter: as shares between 0 and 1 (binomial), or as positive amounts (gamma)."""

    bounded: bool = True
    spread: float = 1  # the variance, as a multiple of that of a yes or no, or of the squared mean

    # Third cumulant over variance. Where a few runs take far more attempts than most, high means are not so unlikely.
    skew: float = 0

    def variance(self, mean: float) -> float:
        return max(self.spread * mean * (1 - mean if self.bounded else mean), _TINY**2)

    def distance(self, seen: Values, mean: Values) -> Array:
        """The evidence that each value gives against `mean`, when their average is `seen`."""
        if self.bounded:
            seen, mean = (np.minimum(np.maximum(share, _TINY), 1 - _TINY) for share in (seen, mean))
            distance = seen * np.log(seen / mean) + (1 - seen) * np.log((1 - seen) / (1 - mean))
            if self.skew > 0:
                rate = self.spread * mean * (1 - mean) / self.skew**2
                rise = np.maximum(seen - mean, 0) / (rate * self.skew)
                skewed = self.spread * rate * ((1 + rise) * np.log1p(rise) - rise)
                distance = np.where(rise > 0, np.minimum(distance, skewed), distance)
        else:
            ratio = np.maximum(seen, _TINY) / np.maximum(mean, _TINY)
            distance = ratio - 1 - np.log(ratio)
        return np.asarray(2 * distance / self.spread)

    def odds_times(self, mean: Array, factor: float) -> Array:
        return np.asarray(factor * mean / (1 + (factor - 1) * mean * self.bounded))

    def log_odds(self, seen: Values, size: Values) -> Array:
        rest = np.maximum(1 - seen, _SPARE_RUNS / size + _TINY) if self.bounded else 1
        return np.asarray(np.log(np.maximum(seen, _TINY) / rest))

    def excess(self, seen: Values, size: Values, other: Values, other_size: Values) -> Array:
        """The evidence that the first of two independent samples has the higher mean."""
        both = (seen * size + other * other_size) / (size + other_size)
        evidence = size * self.distance(seen, both) + other_size * self.distance(other, both)
        return np.asarray(evidence * (seen > other))


@dataclass(frozen=True)
class Baseline:
    family: Family
    level: float
    size: Values = 1e12  # how many values the level rests on; a fixed limit is exact
    rhythm: Rhythm = field(default_factory=Rhythm)
    noise: Noise = field(default_factory=Noise)
    # A rare event shows too little of how bursty it is, so it is taken to be at least as bursty as this figure.
    like: "Baseline | None" = None
    work: dict[str, Array] = field(default_factory=dict)  # by key and code, what each kind of work adds to the level
    unfamiliar: bool = False  # it stands in for work that has no past of its own

    def expected(self, time: Array) -> Array:
        highest = 1 - (1 - self.level) / _RHYTHM_REACH if self.family.bounded else np.inf
        return np.clip(self.level + self.rhythm.at(time), self.level / _RHYTHM_REACH, highest)

    def above(self, seen: Array, size: Array, expected: Values) -> Array:
        """The evidence that windows of `size` values lie above `expected`, which is itself an estimate."""
        own = self.noise.independent(self.size)
        scaled = self.family.excess(seen, self._independent(size), expected, own)
        # A hard batch multiplies the odds, which reaches further than a wider spread of the same variance does.
        alone = self.family.excess(seen, size / (1 + self.rhythm.error), expected, own)
        swing = np.maximum(self._swing(size, expected), self.like._swing(size, self.like.level) if self.like else 0)
        gap = (self.family.log_odds(seen, size) - self.family.log_odds(expected, np.inf) + swing / 2) ** 2
        return np.asarray(np.minimum(scaled, alone * gap / (gap + alone * swing + _TINY)))

    def below(self, seen: Array, size: Array, level: Values) -> Array:
        """The evidence that windows of `size` values lie below a known level."""
        return np.asarray(self._independent(size) * self.family.distance(seen, level) * (seen < level))

    def apart(self, high: Values, high_size: Array, low: Values, low_size: Array) -> Array:
        """The evidence that one window lies above another."""
        return self.family.excess(high, self.noise.independent(high_size), low, self.noise.independent(low_size))

    def _swing(self, size: Array, mean: Values) -> Array:
        """The variance of a window's log odds, beyond that of independent runs."""
        slope = np.maximum(mean * (1 - mean), _TINY) if self.family.bounded else 1
        return np.asarray(np.log1p((self.noise.dispersion(size) - 1) * self.family.spread / (size * slope)))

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
    day = size.sum() * DAY / max(time[-1] - time[0], 1)

    def noise_around(level: Values) -> Noise:
        return measure_noise((total - size * level) / np.sqrt(variance), size, day)

    whole = Baseline(family, float(total.sum() / size.sum()), float(size.sum()), rhythm)
    whole = replace(whole, noise=noise_around(whole.level))
    side = _better_side(whole, time, size, total)
    if side is None:
        return whole
    level, other = (float(total[part].sum() / size[part].sum()) for part in (side, ~side))
    # A lasting step is not noise. What looks like a rise in a short history may well be, so there the noise stays.
    noise = whole.noise if side[0] else noise_around(np.where(side, level, other))
    return replace(whole, level=level, size=float(size[side].sum()), noise=noise)


def _better_side(whole: Baseline, time: Array, size: Array, total: Array) -> Array | None:
    """Where the level has clearly moved within the baseline, the bins on the side to take it from.

    After a lasting improvement that is the later side, so that losing the improvement counts as a rise. In a loop's
    first days it is the side before a rise, which a baseline that is learned again so often would otherwise follow.
    """
    sizes, totals = running(size), running(total)
    new = time[-1] - time[0] < FIRST_DAYS_S
    if new:
        splits = np.flatnonzero(sizes[:-1] >= _LEAST_SIDE)
    else:
        splits = np.flatnonzero((time > time[0] + DAY) & (time <= time[-1] - _LASTING_S))
    if not len(splits):
        return None
    sides = [(totals[splits], sizes[splits]), (totals[-1] - totals[splits], sizes[-1] - sizes[splits])]
    (low, low_size), (high, high_size) = ((sums / n, n) for sums, n in (sides if new else sides[::-1]))
    evidence = whole.apart(high, high_size, low, low_size)
    if evidence.max() < (_EARLY_STEP if new else _LASTING_STEP):
        return None
    return np.asarray((np.arange(len(size)) < splits[evidence.argmax()]) == new)
