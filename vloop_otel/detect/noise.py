"""How much more a loop's figures vary than those of independent runs would.

Runs near each other are alike: they come in batches of related tasks, and the mix of work wanders. The candidate
models below differ in how alike neighbouring runs are and how far that reaches. The baseline's variation at several
scales weighs them, and each window is judged by the worst model that is still plausible. So a short history, which
rules out little, is cautious, and a long calm one is nearly as quick as a test on independent runs.
"""

from dataclasses import dataclass, field

import numpy as np

from vloop_otel.detect.frame import Array, running

_SIZES = 2.0 ** np.arange(0, 31)
_CORRELATION = np.geomspace(1e-5, 1, 30)[:, None]
_REACH = np.repeat(3.0 ** np.arange(1, 16), 2)  # in runs
_DECAY = np.tile([1, 0.5], 15)  # 0.5 stands for causes on several time scales at once

# Strong likeness over a long reach is believed only when the data shows it.
_LOG_PRIOR = -3 * np.log1p(_CORRELATION / (0.02 * np.minimum((20 / _REACH) ** 0.7, 1))) - 2 * (_DECAY < 1)
# Batches vary in length, and the rare long one is what would page, so strong likeness counts for more than its variance.
_TAIL = 1 + 1.0 * _CORRELATION / (_CORRELATION + 0.02)
# A model this far below the best in log probability could not cause a false page.
_IMPLAUSIBLE = 11


@dataclass(frozen=True)
class Noise:
    factors: Array = field(default_factory=lambda: np.ones(len(_SIZES)))

    def dispersion(self, size: Array | float) -> Array:
        """The variance of a mean over so many runs, as a multiple of that of independent runs."""
        return np.asarray(np.interp(size, _SIZES, self.factors))


def measure_noise(residual: Array, size: Array, longest: float) -> Noise:
    """`residual` is each bin's sum of deviations, scaled so that one run has variance one."""
    scales, energy, freedom = _energies(residual, size, longest)
    models = slice(max(int(_REACH.searchsorted(size.sum())), 2))
    step = 2 * scales[:, None] * (_likeness(scales, models) - _likeness(2 * scales, models))
    expected = 1 + _CORRELATION * step[:, None, :]
    misfit = np.log(expected) + energy[:, None, None] / expected
    belief = _LOG_PRIOR[:, models] - np.tensordot(freedom / 2, misfit, 1)
    weight = 1 + (belief - belief.max()) / _IMPLAUSIBLE
    strength, shape = np.nonzero(weight > 0)
    extra = (_CORRELATION * _TAIL)[strength, 0] * _EXTRA[:, shape]
    return Noise(np.maximum(((1 + extra) * weight[strength, shape]).max(axis=1), 1))


def _likeness(size: Array, models: slice) -> Array:
    """The share of the correlation that is left in a mean over so many runs, for each model."""
    return np.asarray((1 + size[:, None] / (2 * _REACH[models])) ** -_DECAY[models])


_EXTRA = (_SIZES[:, None] - 1) * _likeness(_SIZES, slice(None))


def _energies(residual: Array, size: Array, longest: float) -> Array:
    """For growing blocks of runs: their size, the variance between neighbours, and its degrees of freedom.

    Neighbours are compared, and not each block with the mean, so that a step or a trend does not pass for noise.
    """
    sizes, sums = running(size), running(residual)
    found = []
    scale = max(sizes[-1] / len(size), 3)
    while scale <= min(sizes[-1] / 4, longest) or not found:
        edges = np.unique(sizes.searchsorted(np.arange(0, sizes[-1] + 0.5, scale) - 0.5))
        if len(edges) < 3:
            break
        counts = np.maximum(np.diff(sizes[edges]), 1e-9)
        steps = np.diff(np.diff(sums[edges]) / counts) ** 2 / (1 / counts[1:] + 1 / counts[:-1])
        found.append((counts.sum() / len(counts), steps.sum() / len(steps), len(steps) * 2 / 3))
        scale *= 3
    return np.array(found).reshape(-1, 3).T
