"""Finds the moments at which a rule's figure is too high."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import DEPLOYED, Array
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, COVERS, RETRIED, Limit, Rise, Rule
from vloop_otel.monitor.detect.judge.signals import Signal, Signals, elsewhere, worth_testing
from vloop_otel.monitor.detect.judge.watch import NEW_SEGMENT_RUNS, Watch
from vloop_otel.monitor.detect.stats.baseline import Baseline, Values

# A lasting shift too small to matter would sooner or later reach the bar by chance, so a window must also be
# clearly above the point halfway to the bar. This is the share of the threshold that it needs for that.
_HALFWAY = 0.45
_NOTABLE = 6  # well below the evidence that it takes to fire
NEARLY = 0.8  # the share of the threshold that a rough or a second look at the same runs must reach
_MEAN_TOO = 0.35  # the share of it by which mean attempts must back a rise in retried runs. Set by simulation.
# A further rise is this many times the smallest that matters, against at least so many runs and so long a stretch of
# the incident. A fault's slowest runs end last, so its first minutes understate it.
_FURTHER, LEAST_MEANWHILE, _SETTLING_S = 1.5, 30, 15 * MINUTE
_SHARED = 0.3  # where the other runs show this much of a segment's rise, the fault is not the segment's
_FEW_OTHERS = 0.25  # nor is it where they are fewer than this share of its runs, which is too few to compare
_OUT_OF_REACH = 1e9  # a bar that no figure passes, and that is finite
_ROUNDING = 1 - 1e-9  # so that a sum of floats reaches a level that it equals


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
    beyond: float = 0  # in a further rise, how much of `expected` the earlier fault accounts for

    @property
    def bins(self) -> Array:
        bins = np.arange(len(self.signal.size))
        return (bins >= self.first) & (bins <= self.last)


@dataclass(frozen=True)
class Comparison:
    """A signal against its baseline or, given `incident_at`, against its own runs since an alert fired then."""

    watch: Watch
    signal: Signal
    baseline: Baseline
    floor: float  # windows do not reach back before this time
    incident_at: float | None = None
    loop_wide: bool = False  # that incident is in no one segment

    def passes(self, first: Array, last: Array, share: float = 1) -> Array:
        """Which of these windows are too high, on this share of the evidence that the rule needs."""
        watch, rule = self.watch, self.signal.rule
        seen, size = self.signal.over(first, last)
        expected, bar, baseline, _ = self._reference(first, last)
        needed = share * watch.threshold(rule, first, last)
        if watch.is_deploy(self.signal) and self.incident_at is None:
            from_its_start = self.signal.over(0, first - 1)[1] < NEW_SEGMENT_RUNS
            needed = np.where(from_its_start, np.minimum(needed, watch.deploy_threshold), needed)
        passed = (seen >= bar * _ROUNDING) & (baseline.above(seen, size, expected) >= needed)
        if isinstance(rule.test, Rise) and passed.any():
            passed &= baseline.above(seen, size, (expected + bar) / 2) >= _HALFWAY * needed
        if rule is RETRIED and passed.any():  # more retries matter only if the mean has risen with them
            mean = replace(self, signal=watch.signal(ATTEMPTS), baseline=watch.attempts)
            passed &= mean.passes(first, last, _MEAN_TOO)
        return np.asarray(passed)

    def suspect(self, tick: int) -> Suspect:
        """Of the windows that end at this tick, the one that most likely begins where the change did."""
        rule, windows = self.signal.rule, self.watch.windows
        whole = isinstance(rule.test, Limit) and rule.test.whole
        return self.over(np.zeros(1, int) if whole else windows.starts(tick, self.floor), int(windows.ticks[tick]))

    def over(self, first: Array, last: int) -> Suspect:
        rule, (seen, size) = self.signal.rule, self.signal.over(first, last)
        expected, bar, baseline, beyond = self._reference(first, np.full(len(first), last))
        # Without the noise model, whose caution about long windows would pull the start towards the present.
        evidence = baseline.family.excess(seen, size, expected, baseline.size)
        high = (seen >= bar * _ROUNDING) & (seen * size >= rule.least * _ROUNDING)
        high &= size > np.append(size[1:], 0)  # a new version's change did not begin before its first run
        best = -1 - int(np.where(high & (size >= rule.least_size), evidence, -1)[::-1].argmax())
        figures = (float(values[best]) for values in (seen, size, expected, beyond))
        return Suspect(self.signal, self.baseline, int(first[best]), last, *figures)

    def _reference(self, first: Array, last: Array) -> tuple[Array, Values, Baseline, Array]:
        """For each window: what is expected, the bar, what that rests on, and the part that an incident adds."""
        watch, signal, baseline = self.watch, self.signal, self.baseline
        expected = watch.expected(signal, baseline, first, last)
        if self.incident_at is None:
            return expected, watch.bar(signal.rule, expected), baseline, 0 * expected
        began = np.minimum(watch.windows.floor(self.incident_at)[last - watch.windows.ticks[0]], first)
        working = 2 * watch.errors.count <= watch.errors.size

        def meanwhile(signal: Signal, baseline: Baseline) -> tuple[Array, Array]:
            seen, size = signal.over(began, first - 1)
            # An outage hides the fault for a while, and its return is no further rise.
            between_outages = Signal(signal.rule, signal.value, signal.size * working, signal.count * working)
            seen = np.maximum(seen, between_outages.over(began, first - 1)[0])
            return np.maximum(seen - watch.expected(signal, baseline, began, first - 1), 0), size

        beyond, size = meanwhile(signal, baseline)
        rule, day_before = signal.rule.whole, watch.frame.start.searchsorted(self.incident_at - DAY)
        if rule and (usual := watch.baseline(whole := watch.signal(rule))):
            # A segment that is too new or too small to have shown the incident's level is given the whole loop's.
            arrived = (signal.over(int(day_before), first - 1)[1] == 0) & (signal.rule.key in DEPLOYED)
            borrows = arrived | (self.loop_wide & (size < LEAST_MEANWHILE))
            beyond, size = np.where(borrows, meanwhile(whole, usual), (beyond, size))
        expected = expected + beyond
        bar = expected + _FURTHER * (watch.bar(signal.rule, expected) - expected)
        bar = np.where(size < LEAST_MEANWHILE, _OUT_OF_REACH, np.minimum(bar, _OUT_OF_REACH))
        return expected, bar, replace(baseline, size=np.maximum(size, 1)), beyond


def trips(watch: Watch, rule: Rule) -> Iterator[tuple[Comparison, int]]:
    """Each tick at which some window of a signal is too high, given the alerts so far."""
    windows, floor = watch.windows, _floor(watch, rule)
    whole = isinstance(rule.test, Limit) and rule.test.whole
    for values in worth_testing(watch.frame, rule, windows.ticks[0]):
        signals = Signals(watch.frame, rule, values)
        first = np.zeros((1, len(windows.ticks)), int) if whole else windows.after(floor)
        for row, starts, ticks in _screen(watch, signals, first):
            if test := _comparison(watch, signals[row], floor):
                late = (starts >= windows.floor(test.floor)[ticks]) | (test.incident_at is None)
                passed = ticks[late][test.passes(starts[late], windows.ticks[ticks[late]])]
                yield from ((test, int(tick)) for tick in _thinned(watch, np.unique(passed)))


def _comparison(watch: Watch, signal: Signal, floor: float) -> Comparison | None:
    """With the baseline or, where an alert already says this, with the incident. None if it can say nothing new."""
    rule, schedule, same = signal.rule, watch.schedule, _covering(watch, signal)
    if rule.key == "fingerprint" and any(a.subject != signal.value and watch.renames.in_doubt(a) for a in same):
        return None  # it has no history of its own in the incident, to rise further from
    can_rise_further = isinstance(rule.test, Rise) and rule.severity == "page" and rule.figure.table != "stages"
    if (same and not can_rise_further) or not (baseline := watch.baseline(signal)):
        return None
    if not same:
        return Comparison(watch, signal, baseline, floor)
    accepted = (a for a in schedule.alerts if a.id in schedule.accepted and a.severity == "page")
    at = max(alert.fired_at for alert in (*same, *(page for page in schedule.pages if page.leads), *accepted))
    named = any(a.firing and (rule.dimension, signal.value) in (a.segment or {}).items() for a in schedule.alerts)
    loop_wide = not named and not any(alert.segment for alert in same)
    return Comparison(watch, signal, baseline, max(floor, at + _SETTLING_S), at, loop_wide)


def as_shown(test: Comparison, suspect: Suspect) -> Suspect:
    """The same runs under the rule that describes them best.

    Retried runs are shown by their mean attempts, and a segment that merely tripped first as the whole loop.
    """
    watch, rule = test.watch, suspect.signal.rule
    other = ATTEMPTS if rule is RETRIED else rule.whole
    if other is None or not (baseline := watch.baseline(signal := watch.signal(other))):
        return suspect
    whole = replace(test, signal=signal, baseline=baseline).over(np.array([suspect.first]), suspect.last)
    rise, rest = suspect.seen - suspect.expected, whole.size - suspect.size
    rest_rose = (whole.seen - whole.expected) * whole.size - rise * suspect.size >= _SHARED * rise * rest
    shared = whole.seen >= watch.bar(other, whole.expected) and (rest_rose or rest < suspect.size * _FEW_OTHERS)
    return whole if shared or rule is RETRIED else suspect


def _floor(watch: Watch, rule: Rule) -> float:
    """Runs before this time were a part of something that is over, and count for nothing new."""
    relative = isinstance(rule.test, Rise)
    over = (a for a in watch.schedule.alerts if a.name == rule.name or (relative and a.severity == "page"))
    return max((alert.end for alert in over if not alert.firing), default=-np.inf)


def _covering(watch: Watch, signal: Signal) -> list[Alert]:
    """The firing alerts that already say what this signal would."""
    rule, subject = signal.rule, signal.rule.subject(signal.value)
    # An alert that names the cause says more than one about stuck runs in general.
    general = rule.name == "RepeatedRejection" and rule.key != "fingerprint"
    return [
        alert
        for alert in watch.schedule.alerts
        if alert.firing
        and alert.name in (rule.name, COVERS.get(rule.name))
        and (subject in watch.renames.of(alert) or (general and alert.severity == "page"))
        and not elsewhere(alert, signal)
    ]


def _screen(watch: Watch, signals: Signals, first: Array) -> Iterator[tuple[int, Array, Array]]:
    """For each signal, the windows that stand out from its plain average. Only they are worth a full baseline."""
    rule, ticks, width = signals.rule, watch.windows.ticks, signals.counts.shape[1]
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
        if rule is not ATTEMPTS and keep.any() and "task" not in watch.frame.kinds_of_work:
            n, y, first, rows, at = n[keep], y[keep], first[keep], rows[keep], at[keep]
            evidence = watch.family(rule).excess(y / n, n, level[rows], known[rows])
            needed = NEARLY * watch.threshold(rule, first, ticks[at])
            if rule.whole is ATTEMPTS and rule.key in DEPLOYED:
                needed = np.minimum(needed, watch.deploy_threshold)
            keep = evidence >= needed
    else:
        keep = n * rule.figure.family.distance(y / n, level[rows]) >= rule.test.evidence * _ROUNDING - 1e-9
    for row in sorted(set(rows[keep].tolist()), key=signals.values.__getitem__):
        chosen = keep & (rows == row)
        yield row, first[chosen], at[chosen]


def _plain_average(watch: Watch, rule: Rule, signals: Signals) -> tuple[Array, Array]:
    """Each signal's usual level, without its rhythm, and how many values that rests on."""
    ones = np.ones(len(signals.count))
    if isinstance(rule.test, Limit):
        return ones * (rule.test.under(watch.options) or 0), ones
    calm = watch.calm.astype(float)
    known = np.maximum(np.einsum("vb,b->v", signals.size, calm), 1e-9) * ones
    level = np.einsum("vb,b->v", signals.count, calm) / known
    if rule is ATTEMPTS:
        level = ones * watch.attempts.expected(watch.frame.start).min()
    elif rule.whole and (new := known < NEW_SEGMENT_RUNS).any():
        whole = watch.signal(rule.whole)
        known[new] = max(whole.size @ watch.calm, 1e-9)
        level[new] = whole.count @ watch.calm / known[new]
    level[level > rule.test.highest] = np.nan
    return np.maximum(level, rule.test.floor), known


def _thinned(watch: Watch, ticks: Array) -> Array:
    """The first, second, fourth, eighth... of each hour, since every trip that is turned down costs a query."""
    hour = watch.frame.start[watch.windows.ticks[ticks]] // HOUR
    rank = np.arange(len(ticks)) - hour.searchsorted(hour) + 1
    return np.asarray(ticks[rank & (rank - 1) == 0])
