"""Distinguishes a change in the mix of work from a change within it.

A kind of work is one value of an attribute, or one task. Each has a level of its own, and a usual volume.
"""

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.detect.data.frame import Array, Bins, down, running, up
from vloop_otel.monitor.detect.stats.noise import by_chance

_MOST_BETWEEN = 0.9  # of the variance may lie between kinds, so that no kind's own level is taken as certain
_LEAST_BURST = 20  # runs in an hour, and twice that in a day; fewer, however hard, are too little evidence for a page
LEAST_NEW = 10  # the same for a new kind of work, which may be harder by nature and does not stop after a day
_BUSIER = 2  # a burst has this many times the runs of a busy day or hour, and this many times the usual share
_BUSY_DAY, _HABIT_DAYS = 0.6, 3  # a busy day is this quantile of the days, or what each of the last three reached
_ONSETS_S, _ONSET_PACE = (5 * MINUTE, 15 * MINUTE), 1.5  # a burst shows in its pace before it fills an hour


def own_levels(size: Array, excess: Array, variance: float) -> Array:
    """How far each kind of work lies above the average, shrunk as far as the differences may be chance.

    `excess` is the sum of a kind's deviations from the average, and `variance` that of one value.
    """
    kinds, total = int(np.count_nonzero(size)) - 1, size.sum()
    if not 0 < kinds <= total / 2:
        return np.zeros(len(size))
    between = ((excess**2 / np.maximum(size, 1e-9)).sum() - by_chance(kinds) * variance) / (total - kinds)
    between = np.clip(between, 0, _MOST_BETWEEN * variance)
    return np.asarray(excess * between / (size * between + variance - between))


def find_bursts(bins: Bins, runs: Array, now: float) -> tuple[Array, float]:
    """The hours and days in which each kind of work came far more than usual, and when later runs change that.

    `runs` has a row of counts by bin for each kind. The bin that `now` lies in, or the next, counts as known.
    """
    during, until = np.zeros(runs.shape, bool), np.inf
    past = int(bins.start.searchsorted(down(now, DAY)))
    current = min(int(bins.end.searchsorted(now, "right")), len(bins) - 1)
    if not past:
        return during, until
    counts = np.vstack([runs, bins.runs])  # the last row is the whole loop
    totals, usual = running(counts), counts[:, :past].sum(axis=1, keepdims=True)
    days = np.unique(bins.start[:past] // DAY, return_index=True)[1]

    def stands_out(so_far: Array, busy: Array, least: int) -> Array:
        new = busy == 0
        unusual = so_far > np.maximum(_BUSIER * busy, np.where(new, LEAST_NEW, least))
        own, rest, arrived = so_far[:-1], so_far[-1] - so_far[:-1], (so_far * new)[:-1].sum(axis=0)
        burst = unusual[:-1] & (own * (usual[-1] - usual[:-1]) > _BUSIER * usual[:-1] * rest)
        # New values that take the old ones' place, as releases or job ids do, are the usual work under other names.
        return np.asarray(burst & (~new[:-1] | (arrived < so_far[-1] / 2) | unusual[-1]))

    for period, least in (HOUR, _LEAST_BURST), (DAY, 2 * _LEAST_BURST):
        cell = bins.start // period
        first, last = cell.searchsorted(cell), cell.searchsorted(cell, "right") - 1
        so_far = totals[:, 1:] - totals[:, first]
        peaks = np.maximum.reduceat(so_far[:, :past], days, axis=1)
        busy = np.sort(peaks, axis=1)[:, int(_BUSY_DAY * len(days)), None]
        busy = np.maximum(busy, peaks[:, -_HABIT_DAYS:].min(axis=1, keepdims=True))
        if not (so_far[:-1] > np.where(busy[:-1], least, LEAST_NEW)).any():
            continue
        burst = stands_out(so_far, busy, least)
        for span in _ONSETS_S if period == HOUR else ():
            lately = totals[:, 1:] - totals[:, bins.start.searchsorted(bins.end - span)]
            onsets = running(stands_out(lately, busy * _ONSET_PACE * span / HOUR, least))
            burst |= onsets[:, 1:] > onsets[:, first]
        known = burst[:, np.minimum(last, current)] & (first <= current)
        changes = np.flatnonzero((burst != known)[:, current:].any(axis=0))
        until = min([until, *bins.start[current + changes[:1]]])
        if period == HOUR and known[:, bins.end - bins.start < HOUR].any():
            until = min(until, up(bins.end[current], HOUR))  # its minutes are soon read as an hour, and judged anew
        # Its first and last runs may lie in the hours on either side, too few to stand out there.
        near = running(known)
        early, late = (bins.start.searchsorted(bins.start // HOUR * HOUR + hours * HOUR) for hours in (-1, 2))
        during |= near[:, late] > near[:, early]
    return during, until
