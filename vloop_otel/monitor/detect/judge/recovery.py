"""Finds the moment at which a firing alert's figure is back to normal."""

from collections.abc import Sequence

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Array, between
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, Limit, Rule, rule_of
from vloop_otel.monitor.detect.judge.signals import Signal
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.detect.stats.baseline import Baseline

_LEAST_SIZE = 20  # runs; fewer can look healthy by luck
# Runs without a sign of the rise: enough to have shown one of 10%, or fewer if they are all since it fired. They must
# be this many times those that it fired on. A follower's leader has already shown the recovery.
_LONG, _LONG_AT_ONCE, _OUTWEIGHS, _LONG_FOR_FOLLOWER = 1200, 300, 3, 100
_MISSING = 40  # runs of a segment that should have come and have not: no chance pause
_RELAPSE_S, _RELAPSE_MARGIN_S = DAY / 4, 15 * MINUTE  # a fault that is back within a shift is the same one, flapping
_LONGER = 2  # a pause this many times as long as any before it is no longer the same rhythm
_RUNGS = 4  # the window this many steps longer holds about four times the runs
_MORE_ERRORS = 0.1  # a smaller share of runs cannot hide a rise that matters
_NO_SIGN, _FAIRLY_SURE, _SURE = 1, 6, 16  # in evidence: about 1, 2.5 and 4 standard deviations


def recoveries(watch: Watch, alert: Alert, earlier: Sequence[Alert]) -> Array:
    """For each tick, whether some window of runs since the alert fired shows a recovery."""
    tested, windows, frame = alert.details["test"], watch.windows, watch.frame
    rule = rule_of(alert)
    if rule is None or (isinstance(rule.test, Limit) and rule.test.under(watch.options) is None):
        return np.ones(len(windows.ticks), bool)  # its rule is gone, or its limit has been lifted
    if rule.key and rule.key not in frame.tables[rule.figure.table]:
        rule = rule.whole or rule  # no run has that attribute any more
    if watch.warming_up:
        watch.count_attempts_to(tested["ceiling"])
    signal, floor = watch.signal(rule, tested["value"]), windows.floor(alert.fired_at)
    first, last = np.broadcast_arrays(np.minimum(windows.after(alert.fired_at), windows.ticks + 1), windows.ticks)
    leader_recovered = any(other.id == alert.follows and not other.firing for other in earlier)
    hold = 0 if leader_recovered and not isinstance(rule.test, Limit) else _hold(alert, rule.hold_s, earlier)
    lasted = frame.end[last] - frame.start[np.minimum(first, last)] >= hold
    baseline = watch.baseline(signal) or Baseline(watch.family(rule), tested["expected"])
    if rule.key == "fingerprint" and len(causes := watch.renames.of(alert)) > 1:
        signal = Signal(rule, "", signal.size, np.minimum(watch.renames.counts(rule.figure.count, causes), signal.size))
        if not isinstance(rule.test, Limit):
            usual = signal.count @ watch.calm / max(signal.size @ watch.calm, 1)
            baseline = Baseline(watch.family(rule), max(usual, tested["expected"]))
    seen, size = signal.over(first, last)

    if isinstance(rule.test, Limit):
        calm = baseline.level if rule.test.calm is None else rule.test.calm
        recovered = (seen <= baseline.level) & (size >= _LEAST_SIZE) & (baseline.below(seen, size, calm) >= _SURE)
    else:
        # Once the fault that this one came on top of has been accepted, the baseline holds it.
        held = any(not a.names and a.since < alert.since <= a.effective_at for a in watch.schedule.accepts)
        expected = watch.expected(signal, baseline, first, last) + (0 if held else tested.get("beyond", 0))
        bar = watch.bar(rule, expected)
        under = (seen < bar) & (size >= _LEAST_SIZE)
        # The fault's level is taken from just before the window, since it may have eased after it fired. The runs
        # that it fired on were picked for being bad, so only half of their rise is believed.
        longer = first[np.minimum(np.arange(len(first)) + _RUNGS, len(first) - 1)]
        lately, weight = signal.over(longer, first - 1)
        at_firing = tested["size"] * (longer == floor)
        count = (tested["seen"] + tested["expected"]) / 2 * at_firing + lately * weight
        weight = np.maximum(at_firing + weight, 1e-9)
        fault, needed = count / weight, watch.threshold(rule, first, last)
        dropped = baseline.apart(fault, weight, seen, np.maximum(size, 1e-9)) >= needed
        mostly_gone = baseline.below(seen, size, np.maximum(bar, (2 * expected + fault) / 3)) >= _FAIRLY_SURE
        recovered = under & (dropped & mostly_gone | (baseline.below(seen, size, bar) >= np.maximum(needed, _SURE)))
        # Or the rise was chance, or an error of the baseline: many runs later, there is no sign of it.
        many = np.maximum(np.where(first == floor, _LONG_AT_ONCE, _LONG), _OUTWEIGHS * tested["size"])
        doubted = under & (size >= (min(tested["size"], _LONG_FOR_FOLLOWER) if leader_recovered else many))
        recovered[doubted] |= baseline.above(seen[doubted], size[doubted], expected[doubted]) < _NO_SIGN
    if rule.key and rule.figure.per:
        recovered |= _withdrawn(watch, signal, tested["share"], first, last)
    for name, value in (alert.segment or {}).items():
        if ATTRIBUTE + name in frame.tables["runs"]:
            recovered &= _segment_is_well(watch, rule, ATTRIBUTE + name, value, first, last)
    return np.asarray((recovered & lasted & ~_crashing(watch, alert, first, last)).any(axis=0))


def _crashing(watch: Watch, alert: Alert, first: Array, last: Array) -> Array:
    """Where more runs end in errors than before. A run that crashes shows no retries or rejections, fault or not."""
    errors, faulty = watch.errors, watch.frame.touching([(alert.since, alert.fired_at)])
    usual = max(errors.count @ bins / max(errors.size @ bins, 1) for bins in (watch.calm, faulty))
    return np.asarray(errors.over(first, last)[0] > usual + _MORE_ERRORS)


def _segment_is_well(watch: Watch, rule: Rule, key: str, value: str, first: Array, last: Array) -> Array:
    """Where the work that had the fault has run without it, or stayed away for far longer than it ever did.

    The loop as a whole looks healthy whenever a tenant that is stuck happens not to run.
    """
    frame, rule = watch.frame, rule.whole or rule
    signal = watch.signal((rule if rule.by_segment else ATTEMPTS).by(key), value)
    present = np.flatnonzero(signal.size)
    pause = np.diff(frame.start[present]).max(initial=HOUR)
    seen, size = signal.over(first, last)
    gone = (size == 0) & (frame.end[last] - frame.start[np.minimum(first, last)] > _LONGER * pause)
    well = size >= rule.least_size
    if baseline := watch.baseline(signal):
        well &= baseline.above(seen, np.maximum(size, 1), watch.expected(signal, baseline, first, last)) < _FAIRLY_SURE
    return np.asarray(gone | well)


def _withdrawn(watch: Watch, signal: Signal, share: float, first: Array, last: Array) -> Array:
    """Where a segment or stage that the alert was about no longer runs, as after a rollback."""
    runs = between(watch.windows.runs, first, last)
    gone = (signal.over(first, last)[1] == 0) & (runs * min(share, 1) >= _MISSING)
    rule = signal.rule.whole
    if rule and gone.any() and (baseline := watch.baseline(whole := watch.signal(rule))):  # a successor may be as bad
        bar = watch.bar(rule, watch.expected(whole, baseline, first, last))
        gone &= baseline.below(*whole.over(first, last), bar) >= _FAIRLY_SURE
    return np.asarray(gone)


def _hold(alert: Alert, least: float, earlier: Sequence[Alert]) -> float:
    """How long a recovery must last. A fault that has come back once must stay away for longer than it did then."""
    ended = (a.end for a in earlier if (a.name, a.subject) == (alert.name, alert.subject) and not a.firing)
    pause = alert.fired_at - max(ended, default=-np.inf)
    return max(least, _LONGER * pause + _RELAPSE_MARGIN_S if pause < _RELAPSE_S else 0)
