"""A loop's daily and weekly rhythm. An effect counts only as far as it repeats."""

from dataclasses import dataclass, field

import numpy as np

from vloop_otel.model.units import HOUR
from vloop_otel.monitor.detect.data.frame import Array, running
from vloop_otel.monitor.detect.stats.noise import by_chance

_WEEK = 168  # hours
_MONDAY = 96  # the hour of the epoch at which its first Monday began
_OFFSETS = np.arange(-12, 13)  # the weekend is local, and the time zone is not known
_SATURDAY, _WEEKEND, _DOUBTFUL = 120, 48, 2  # in hours: its start, its length, and how roughly its edges are known
_LEAST_SPAN_S = 30 * HOUR  # a day, and enough of the next for some hours to repeat
_FEW_REPEATS = 2.5  # two days may agree by luck, so up to here chance is allowed twice as much
_LEAST_DAYS = 3, 2  # weekdays and days of a weekend, before the two are compared
# The evidence at which an effect begins to count: three standard deviations, and a little less for the one weekend.
_CLEAR_HOUR, _CLEAR_WEEKEND = 9, 7


@dataclass(frozen=True)
class Rhythm:
    by_hour: Array = field(default_factory=lambda: np.zeros(_WEEK))  # added to the level, from Monday 00:00 UTC
    error: float = 0  # the variance of the effects, as a share of the variance of a window

    def at(self, time: Array) -> Array:
        return np.asarray(self.by_hour[_hour(time) % _WEEK])


def learn_rhythm(time: Array, size: Array, total: Array, variance: float, incident: Array) -> Rhythm:
    """Fit bins of `size` runs whose values sum to `total`. One run's value has this variance.

    Bins of past incidents are fitted after the rest, and count only where they come back at the same time of the day
    or week. Otherwise a nightly batch that once paged would stay out of the baseline and page every night.
    """
    if time[-1] - time[0] < _LEAST_SPAN_S:
        return Rhythm()
    hour = _hour(time)
    hour -= hour[0] // _WEEK * _WEEK
    length = (hour[-1] // _WEEK + 1) * _WEEK
    week = np.arange(length) % _WEEK
    effects, error = np.zeros(_WEEK), 0.0
    for second in (False, True)[: 1 + bool(incident.any())]:
        used = second | ~incident
        sizes, totals = (np.bincount(hour, values * used, length) for values in (size, total))
        for period in (24, None, _WEEK):
            residual = totals - sizes * effects[week]
            residual -= sizes * (residual.sum() / sizes.sum())
            if period:
                found, doubt = _repeats(residual.reshape(-1, period), sizes.reshape(-1, period), variance)
            else:
                found, doubt = _weekend(residual, sizes, variance)
            effects, error = effects + found[week[:_WEEK] % len(found)], error + doubt
    return Rhythm(effects, error)


def _hour(time: Array) -> Array:
    return (time // HOUR).astype(np.int64) - _MONDAY


def _repeats(residual: Array, size: Array, variance: float) -> tuple[Array, float]:
    """The effect of each column, shrunk by how well the rows (days or weeks) agree on it."""
    repeats = np.count_nonzero(size, axis=0)
    seen = repeats > 1
    effects = np.zeros(len(seen))
    if not seen.any():
        return effects, 0
    residual, size, repeats = residual[:, seen], size[:, seen], repeats[seen]
    runs = size.sum(axis=0)
    mean = residual.sum(axis=0) / runs
    scatter = (residual**2 / np.maximum(size, 1e-9)).sum(axis=0) - runs * mean**2
    noise = max(scatter.sum() / (repeats - 1).sum(), variance)
    # A few hours may stand out clearly, or all of them may differ a little.
    trust = 1 - _CLEAR_HOUR * np.maximum(scatter / (repeats - 1), noise) / np.maximum(runs * mean**2, 1e-300)
    chance = by_chance(len(mean)) * noise * (1 if repeats.mean() > _FEW_REPEATS else 2)
    between = max(runs @ mean**2 - chance, 0) / runs.sum()
    trust = np.maximum(trust, between / (between + noise / runs))
    effects[seen] = trust * mean
    return effects, float(runs @ (trust / repeats) / runs.sum())


def _weekend(residual: Array, size: Array, variance: float) -> tuple[Array, float]:
    """The weekend's effect, in the time zone where it is clearest."""
    days = np.arange(-1, len(size) // 24 + 1)
    edges = np.clip(np.append(days, days[-1] + 1) * 24 + _OFFSETS[:, None], 0, len(size))
    sums, sizes = (np.diff(running(values)[edges]) for values in (residual, size))
    kinds = np.stack([days % 7 < 5, days % 7 >= 5], axis=1).astype(float)
    counted = (sizes > 0) @ kinds
    runs = np.maximum(sizes @ kinds, 1e-9)
    mean = sums @ kinds / runs
    scatter = (sums**2 / np.maximum(sizes, 1e-9)).sum(axis=1) - (runs * mean**2).sum(axis=1)
    noise = np.maximum(scatter / np.maximum(counted.sum(axis=1) - 2, 1), variance)
    gap = mean[:, 1] - mean[:, 0]
    clarity = gap**2 / (noise * (1 / runs).sum(axis=1)) * ((counted >= _LEAST_DAYS).all(axis=1))
    best = int(clarity.argmax())
    trust = max(1 - _CLEAR_WEEKEND / max(clarity[best], 1e-9), 0)
    # The harder side gets the doubtful hours.
    margin = _DOUBTFUL if gap[best] > 0 else -_DOUBTFUL
    weekend = (np.arange(_WEEK) - _OFFSETS[best] - _SATURDAY + margin) % _WEEK < _WEEKEND + 2 * margin
    return trust * gap[best] * weekend, trust / max(counted[best, 1], 1) / 2
