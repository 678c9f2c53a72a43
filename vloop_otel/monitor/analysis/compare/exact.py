"""A permutation test for small samples, where the normal approximation is no guide.

If nothing has changed, each run could as well have been on the other side: a shared task's two runs swap, and the
other runs are dealt anew. For one share, that is McNemar's exact test when paired and Fisher's when not.
"""

import math
from functools import lru_cache
from itertools import combinations, product

import numpy as np

from vloop_otel.monitor.analysis.compare.statistics import DRAWS, Sums


def exact_p_values(present: np.ndarray, measures: list[Sums], signs: list[int], tolerance: float) -> list[float]:
    """For each measure, the chance that any of them would move this far in its direction if nothing had changed.

    `present` says which units each side has, with one run of each. The family is handled by Westfall and Young's
    min-P, with ties broken by the sum of the p-values, so that measures which agree do not cost each other power.
    """
    if not measures:
        return []
    small = int(present[1].sum() < present[0].sum())
    shared = present.all(axis=0)
    groups = (small, shared), (1 - small, shared), (small, present[small] & ~shared), (1 - small, ~present[small])
    sides = np.concatenate([np.full(units.sum(), side) for side, units in groups])
    cells = sides, np.concatenate([np.flatnonzero(units) for _, units in groups])
    dealt = _deals(int(shared.sum()), int((~shared).sum()), int(present[small].sum() - shared.sum()))
    ranks = []
    for sums, sign in zip(measures, signs, strict=True):
        part, whole = sums.part[cells] * np.where(sides == 0, 1 + sign * tolerance, 1), sums.whole[cells]
        changes = (sign if small else -sign) * _differences(part, whole, dealt)
        ranks.append(len(dealt) - np.searchsorted(np.sort(changes), changes))  # deals that go at least as far
    least, total = np.min(ranks, axis=0), np.sum(ranks, axis=0)
    return [float(np.mean((least < rank[0]) | (least == rank[0]) & (total <= total[0]))) for rank in ranks]


def _differences(part: np.ndarray, whole: np.ndarray, dealt: np.ndarray) -> np.ndarray:
    """For each deal, the ratio of the dealt runs less that of the rest; zero where either has none."""
    part = part / (np.abs(part).max() or 1)
    parts, wholes = part[dealt].sum(axis=1), whole[dealt].sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        differences = parts / wholes - (part.sum() - parts) / (whole.sum() - wholes)
    return np.where(np.isfinite(differences), differences, 0).round(9)  # so that equal sums tie


@lru_cache(maxsize=4)
def _deals(pairs: int, singles: int, taken: int) -> np.ndarray:
    """The runs that the smaller side could have had, the observed ones first: all ways, or a seeded sample of them.

    Runs are numbered as its own of each pair, the other's of each pair, its own singles and then the other's.
    """
    if 2**pairs * math.comb(singles, taken) <= DRAWS:
        ways = list(product(product((0, 1), repeat=pairs), combinations(range(singles), taken)))
        swaps, picks = (np.array(half, int) for half in zip(*ways, strict=True))
    else:
        dice = np.random.default_rng(0)
        swaps = dice.integers(2, size=(DRAWS, pairs))
        picks = np.array([dice.choice(singles, taken, replace=False) for _ in range(DRAWS)], int)
        swaps[0], picks[0] = 0, np.arange(taken)
    return np.hstack([np.arange(pairs) + pairs * swaps, 2 * pairs + picks])
