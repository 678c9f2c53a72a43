"""How much more a loop's figures vary than those of independent runs would.

Neighbouring runs are correlated: they come in batches of related tasks, and the mix of work wanders. The candidate
models below differ in how strong that is and how far that reaches. The baseline's variation at several
scales weighs them, and each window is judged by the worst model that is still plausible. So a short history, which
rules out little, is cautious, and a long calm one is nearly as quick as a test on independent runs.
"""

from dataclasses import dataclass, field

import numpy as np

from vloop_otel.monitor.detect.data.frame import Array, running

# The numbers of runs at which noise is worked out, up to any store's. Between them it is interpolated.
_SIZES = np.append(2.0 ** np.arange(0, 14), 4.0 ** np.arange(7, 16))
# A model has a quick part, of any strength and reach (in runs), and a weak slow part that lasts about half a day.
_STRENGTH = np.geomspace(2e-5, 0.7, 26)
_REACH = 3.0 ** np.arange(1, 16)
_SLOW_STRENGTH = np.array([0, 0.001, 0.004, 0.016])
# A model this far below certainty, in log probability, could not cause a false page.
_IMPLAUSIBLE = 12
_NEIGHBOURS = 2  # in log probability: each model of the grid stands for about seven near ones
# The next three groups were set on simulated batches and wandering mixes, to keep the budget of false pages.
# The prior: a model is likely while its strength times its reach is under _USUAL_WEIGHT, and falls off by this power.
_USUAL_WEIGHT, _SHORTEST_REACH, _USUAL_STRENGTH, _PRIOR_POWER = 0.4, 9, 0.0002, 4
# From this many runs on, the prior widens, up to twice.
_SUSPICIOUS_RUNS = 750
# The allowance for a rare long batch: its size, the strength at which half of it applies, and how it fades.
_TAIL, _TAIL_STRENGTH, _TAIL_FADE = 0.8, 0.02, 0.3
# Blocks grow by this factor. The history must hold so many of the largest, and so many of the longest reach.
_BLOCK_STEP, _LEAST_BLOCKS, _LEAST_REACHES = 3, 4, 3
_LONGEST_DAYS = 2  # variation that is slower than this is left to the baseline's own level
_OVERLAP_FREEDOM = 2 / 3  # degrees of freedom of a step between neighbours, since consecutive steps share a block


@dataclass(frozen=True)
class Noise:
    factors: Array = field(default_factory=lambda: np.ones(len(_SIZES)))
    likely_factors: Array = field(default_factory=lambda: np.ones(len(_SIZES)))

    def dispersion(self, size: Array | float) -> Array:
        """The variance of a mean over so many runs, as a multiple of that of independent runs."""
        return np.asarray(np.interp(size, _SIZES, self.factors))

    def independent(self, size: Array | float) -> Array:
        """How many independent runs so many runs are most likely worth."""
        return np.asarray(size / np.interp(size, _SIZES, self.likely_factors))


def measure_noise(residual: Array, size: Array, day: float) -> Noise:
    """`residual` is each bin's sum of deviations, scaled so that one run has variance one. A day has `day` runs."""
    scales, energy, freedom = _energies(residual, size, _LONGEST_DAYS * day)
    longest = min(size.sum() / _LEAST_REACHES, _LONGEST_DAYS * day)
    reach, slow_reach = _REACH[: max(int(_REACH.searchsorted(longest)), 3)], np.array([min(day / 2, longest)])

    def between_neighbours(reach: Array) -> Array:
        return np.asarray(2 * scales[:, None] * (_correlation(scales, reach) - _correlation(2 * scales, reach)))

    # The axes are scale, slow strength, strength and reach.
    quick = _STRENGTH[:, None] * between_neighbours(reach)[:, None, None, :]
    expected = 1 + quick + (_SLOW_STRENGTH * between_neighbours(slow_reach))[:, :, None, None]
    misfit = np.einsum("s,sabc->abc", freedom / 2, np.log(expected) + energy[:, None, None, None] / expected)
    # A few hundred runs cannot rule out batches. To suspect them there would make a loop's first day blind.
    suspicion = min(max(size.sum() / _SUSPICIOUS_RUNS, 1), 2)
    belief = _log_prior(_STRENGTH[:, None] / suspicion, reach) - misfit
    belief += _log_prior(_SLOW_STRENGTH, slow_reach)[:, None, None]
    belief -= belief.max()
    belief -= np.log(np.exp(belief).sum())

    plausible = belief > -_IMPLAUSIBLE
    slow, strength, shape = np.nonzero(plausible)
    others, kept = _SIZES[:, None] - 1, _correlation(_SIZES, reach)
    quick = (others * kept)[:, shape] * _STRENGTH[strength]
    factors = 1 + quick + others * _correlation(_SIZES, slow_reach) * _SLOW_STRENGTH[slow]
    # Batches vary in length, and the rare long one is what would page. That matters less the more a window holds.
    tail = quick * (_STRENGTH / (_STRENGTH + _TAIL_STRENGTH))[strength] * (kept**_TAIL_FADE)[:, shape] * _TAIL
    weight = 1 + np.minimum(belief[plausible] + _NEIGHBOURS, 0) / _IMPLAUSIBLE
    likely = np.einsum("sm,m->s", factors, np.exp(belief[plausible]))
    return Noise(np.maximum(((factors + tail) * weight).max(axis=1), 1), np.maximum(likely, 1))


def by_chance(terms: int) -> float:
    """What a sum of so many squared deviates of variance one may reach: two standard deviations above its mean."""
    return float(terms + 2 * np.sqrt(2 * terms))


def _log_prior(strength: Array, reach: Array) -> Array:
    """Strong correlation over a long reach is believed only when the data shows it."""
    usual = _USUAL_WEIGHT / np.maximum(reach, _SHORTEST_REACH) + _USUAL_STRENGTH
    return np.asarray(-_PRIOR_POWER * np.log1p(strength / usual))


def _correlation(size: Array, reach: Array) -> Array:
    """The share of an exponentially fading correlation that is left in a mean over so many runs."""
    span = size[:, None] / reach
    return np.asarray(2 * (span + np.expm1(-span)) / span**2)


def _energies(residual: Array, size: Array, longest: float) -> Array:
    """For growing blocks of runs: their size, the variance between neighbours, and its degrees of freedom.

    Neighbours are compared, and not each block with the mean, so that a step or a trend does not pass for noise.
    """
    sizes, sums = running(size), running(residual)
    found: list[tuple[float, float, float]] = []
    scale = max(sizes[-1] / len(size), _BLOCK_STEP)
    while scale <= min(sizes[-1] / _LEAST_BLOCKS, longest) or not found:
        edges = sizes.searchsorted(np.arange(0, sizes[-1] + 0.5, scale) - 0.5)
        wide = edges[1:] > edges[:-1]
        left, right = edges[:-1][wide], edges[1:][wide]
        if len(left) < 2:
            break
        counts = sizes[right] - sizes[left]
        means = (sums[right] - sums[left]) / counts
        steps = (means[1:] - means[:-1]) ** 2 / (1 / counts[1:] + 1 / counts[:-1])
        found.append((counts.sum() / len(counts), steps.sum() / len(steps), len(steps) * _OVERLAP_FREEDOM))
        scale *= _BLOCK_STEP
    return np.array(found).reshape(-1, 3).T
