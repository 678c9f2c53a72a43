"""Keeps a changed `max_attempts` from passing for a change in the loop.

The cap is read from the runs, as the attempt at which they give up, since imported logs do not declare one.
"""

import numpy as np

from vloop_otel.monitor.detect.data.frame import Array, Frame

_MOST = 10_000  # bounds the histogram of attempts
# The oldest or newest runs from which a cap is read: enough to hold some that gave up.
_EDGE_SHARE, _EDGE_RUNS = 0.1, 100
_NEARLY_ALL = 0.98  # runs beyond this quantile are stragglers, whose attempts would be mostly noise
_STRAYS = 0.25  # a cap counts as lowered when at most this share of the usual runs still pass it, as in a rollout


class Attempts:
    """How many of some bins' runs took each number of attempts."""

    def __init__(self, frame: Frame, bins: Array) -> None:
        rows = frame.tables["runs"]
        chosen = np.flatnonzero(bins[frame.bin_of["runs"]])
        self.attempts = rows["attempts"][chosen].clip(1, _MOST).astype(np.int64)
        self.runs = rows["runs"][chosen].astype(float)
        self.accepted = rows["accepted"][chosen]
        self.gave_up = rows["gave_up"][chosen]
        self.total = float(self.runs.sum())
        self.histogram = np.bincount(self.attempts, self.runs)
        self.edge = max(self.total * _EDGE_SHARE, _EDGE_RUNS)

    def mean(self, values: Array) -> float:
        return float((self.runs * values).sum() / self.total)

    def cap(self, part: Array | slice = slice(None)) -> float:
        """The most attempts that any run took, if runs gave up there."""
        most = self.attempts[part].max()
        return float(most) if self.gave_up[part][self.attempts[part] == most].any() else np.inf

    def ceiling(self) -> int:
        """Attempts are counted up to this: the lowest cap in force, or less if only stragglers go further."""
        position = self.runs.cumsum()
        caps = self.cap(position - self.runs < self.edge), self.cap(position > self.total - self.edge)
        median, nearly_all = (self.histogram.cumsum() / self.total).searchsorted((0.5, _NEARLY_ALL))
        return int(max(min(*caps, max(nearly_all, 2 * median + 2)), 2))


def lost_to_lower_cap(before: Attempts, after: Attempts) -> float:
    """The share of runs that used to be accepted at attempts that are no longer made."""
    if not after.gave_up.any():
        return 0
    beyond = np.bincount(after.attempts, after.runs * after.gave_up).argmax()
    if after.mean(after.attempts > beyond) > before.mean(before.attempts > beyond) * _STRAYS:
        return 0
    return float(before.accepted[before.attempts > beyond].sum() / before.total)


def freed_by_higher_cap(before: Attempts, after: Attempts) -> float:
    """The share of runs that used to give up and now go on, so that they may get stuck or meet another reason."""
    cap = before.cap(before.runs.cumsum() - before.runs < before.edge)
    return before.mean(before.gave_up) if (after.attempts > cap).any() else 0
