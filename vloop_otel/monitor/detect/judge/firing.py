"""Finds the moments at which a rule's figure is too high."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vloop_otel.model.units import HOUR
from vloop_otel.monitor.detect.data.frame import Array
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, RETRIED, SEGMENTS, Limit, Rise, Rule
from vloop_otel.monitor.detect.judge.signals import Signal, Signals
from vloop_otel.monitor.detect.judge.watch import NEW_SEGMENT_RUNS, Watch
from vloop_otel.monitor.detect.stats.baseline import Baseline

# A lasting shift too small to matter would sooner or later reach the bar by chance, so a window must also be
# clearly above the point halfway to the bar. This is the share of the threshold that it needs for that.
_HALFWAY = 0.45
_NOTABLE = 6  # well below the evidence that it takes to fire
NEARLY = 0.8  # the share of the threshold that a rough or a second look at the same runs must reach
_MEAN_TOO = (
    0.35  # the share of the threshold by which mean attempts must back a rise in retried runs. Set by simulation.
)
_ROUNDING = 1 - 1e-9


@dataclass(frozen=True)
class Suspect:
    """Bins `first` to `last` are too high. `first` is the best estimate of where the change began."""

    signal: Signal
    baseline: Baseline
    first: int
    last: int
    seen: float
    size: float
    expected: float


@dataclass(frozen=True)
class Trip:
    """A tick at which some window of a signal passes its rule's test."""

    signal: Signal
    baseline: Baseline
    tick: int
    floor: float

    def suspect(self, watch: Watch) -> Suspect:
        rule, last = self.signal.rule, int(watch.windows.ticks[self.tick])
        whole = isinstance(rule.test, Limit) and rule.test.whole
        first = np.zeros(1, int) if whole else watch.windows.starts(self.tick, self.floor)
        seen, size = self.signal.over(first, last)
        expected = watch.expected(self.signal, self.baseline, first, last)
        # Without the noise model, whose caution about long windows would pull the start towards the present.
        evidence = size * self.baseline.family.distance(seen, expected)
        high = (seen >= watch.bar(rule, expected) * _ROUNDING) & (seen * size >= rule.least * _ROUNDING)
        # Of equals take the latest: a new version's change did not begin before its first run.
        best = -1 - int(np.where(high & (size >= rule.least_size), evidence, -1)[::-1].argmax())
        figures = float(seen[best]), float(size[best]), float(expected[best])
        return Suspect(self.signal, self.baseline, int(first[best]), last, *figures)


def as_mean_attempts(watch: Watch, suspect: Suspect) -> Suspect:
    """The same runs, seen by their mean attempts."""
    signal, first, last = watch.signal(ATTEMPTS, ""), np.array([suspect.first]), suspect.last
    seen, size = signal.over(first, last)
    expected = watch.expected(signal, watch.attempts, first, last)
    return Suspect(signal, watch.attempts, suspect.first, last, seen.item(), size.item(), expected.item())


def trips(watch: Watch, rule: Rule, floor: float, taken: set[str]) -> Iterator[Trip]:
    """Where a rule trips on runs after `floor`, for every subject that is not `taken`."""
    limit = rule.test if isinstance(rule.test, Limit) else None
    if (limit.only_warming and not watch.warming_up) if limit else watch.warming_up:
        return
    windows = watch.windows
    for signals in watch.signals(rule):
        whole = limit and limit.whole
        first = np.zeros((1, len(windows.ticks)), int) if whole else windows.after(floor)
        for row, starts, ticks in _screen(watch, rule, signals, first):
            signal = signals.one(rule, row)
            if rule.subject(signal.value) not in taken and (baseline := watch.baseline(signal)):
                passed = _test(watch, signal, baseline, starts, windows.ticks[ticks])
                for tick in _thinned(watch, np.unique(ticks[passed])) if passed.any() else ():
                    yield Trip(signal, baseline, int(tick), floor)


def _screen(watch: Watch, rule: Rule, signals: Signals, first: Array) -> Iterator[tuple[int, Array, Array]]:
    """For each signal, the windows that stand out from its plain average. Only they are worth a full baseline."""
    ticks, width = watch.windows.ticks, signals.counts.shape[1]
    rows, at = signals.count[:, ticks].nonzero()  # a figure can only become too high where it grows
    first, after, own = first.take(at, axis=1), ticks[at] + 1, rows * width
    y = signals.counts.take(own + after) - signals.counts.take(own + first)
    if y.max(initial=0) < rule.least * _ROUNDING:
        return
    own *= len(signals.size) > 1
    n = signals.sizes.take(own + after) - signals.sizes.take(own + first)
    level, known = _plain_average(watch, rule, signals)
    bar = (watch.bar(rule, level) + 0 * level) * _ROUNDING
    found = (y >= n * bar[rows]) & (y >= rule.least * _ROUNDING) & (n >= rule.least_size)
    if not found.any():
        return
    entry = found.nonzero()[1]
    n, y, first, rows, at = n[found], y[found], first[found], rows[entry], at[entry]
    if isinstance(rule.test, Rise):
        keep = n * watch.family(rule).distance(y / n, level[rows]) >= _NOTABLE
        if rule is not ATTEMPTS and keep.any():
            n, y, first, rows, at = n[keep], y[keep], first[keep], rows[keep], at[keep]
            evidence = watch.family(rule).excess(y / n, n, level[rows], known[rows])
            keep = evidence >= NEARLY * watch.threshold(rule, first, ticks[at])
    else:
        keep = n * rule.family.distance(y / n, level[rows]) >= rule.test.evidence * _ROUNDING - 1e-9
    for row in sorted(set(rows[keep].tolist()), key=signals.values.__getitem__):
        chosen = keep & (rows == row)
        yield row, first[chosen], at[chosen]


def _plain_average(watch: Watch, rule: Rule, signals: Signals) -> tuple[Array, Array]:
    """Each signal's usual level, without its rhythm, and how many values that rests on."""
    ones = np.ones(len(signals.count))
    if isinstance(rule.test, Limit):
        return ones * rule.test.level(watch.options), ones
    known = np.maximum(signals.size[:, watch.calm].sum(axis=1), 1e-9) * ones
    level = signals.count[:, watch.calm].sum(axis=1) / known
    if rule is ATTEMPTS:
        level = ones * watch.attempts.expected(watch.frame.start).min()
    elif rule.key in SEGMENTS:
        new = known < NEW_SEGMENT_RUNS
        level[new], known[new] = watch.attempts.level, watch.attempts.size
    level[level > rule.test.highest] = np.nan
    return np.maximum(level, rule.test.floor), known


def _test(watch: Watch, signal: Signal, baseline: Baseline, first: Array, last: Array, share: float = 1) -> Array:
    """Which of these windows are too high, on this share of the evidence that the rule needs."""
    rule = signal.rule
    seen, size = signal.over(first, last)
    expected = watch.expected(signal, baseline, first, last)
    bar = watch.bar(rule, expected)
    passed = seen >= bar * _ROUNDING
    at = np.flatnonzero(passed)
    seen, size, expected, bar = seen[at], size[at], expected[at], np.broadcast_to(bar, len(passed))[at]
    needed = share * watch.threshold(rule, first[at], last[at])
    passed[at] = baseline.above(seen, size, expected) >= needed
    if isinstance(rule.test, Rise) and passed.any():
        passed[at] &= baseline.above(seen, size, (expected + bar) / 2) >= _HALFWAY * needed
    if rule is RETRIED and passed.any():  # more retries matter only if the mean has risen with them
        passed &= _test(watch, watch.signal(ATTEMPTS, ""), watch.attempts, first, last, share=_MEAN_TOO)
    return passed


def _thinned(watch: Watch, ticks: Array) -> Array:
    """The first, second, fourth, eighth... of each hour, since every trip that is turned down costs a query."""
    hour = watch.frame.start[watch.windows.ticks[ticks]] // HOUR
    rank = np.arange(len(ticks)) - hour.searchsorted(hour) + 1
    return np.asarray(ticks[rank & (rank - 1) == 0])
