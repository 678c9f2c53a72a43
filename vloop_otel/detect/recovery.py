"""Finds the moment at which a firing alert's figure is back to normal."""

from collections.abc import Sequence

import numpy as np

from vloop_otel.detect.alert import Alert
from vloop_otel.detect.baseline import Baseline
from vloop_otel.detect.frame import DAY, MINUTE, Array
from vloop_otel.detect.rules import ATTEMPTS, BY_ID, SEGMENTS, Limit
from vloop_otel.detect.watch import Signal, Watch

_LEAST_SIZE = 20
_NO_SIGN, _FAIRLY_SURE, _SURE = 3, 6, 16  # in evidence: about 1.7, 2.5 and 4 standard deviations


def recoveries(watch: Watch, alert: Alert, earlier: Sequence[Alert]) -> Array:
    """For each tick, whether some window of runs since the alert fired shows a recovery."""
    tested, windows, frame = alert.details["test"], watch.windows, watch.frame
    rule = BY_ID.get(tested["rule"])
    if rule is None:  # stored by a version that had other rules
        return np.ones(len(windows.ticks), bool)
    if rule.count == ATTEMPTS.count and watch.warming_up:
        watch.count_attempts_to(tested["ceiling"])
    signal, floor = watch.signal(rule, tested["value"]), windows.floor(alert.fired_at)
    first, last = np.broadcast_arrays(np.minimum(np.maximum(windows.first, floor), windows.ticks + 1), windows.ticks)
    lasted = frame.end[last] - frame.start[np.minimum(first, last)] >= _hold(alert, rule.hold_s, earlier)
    baseline = watch.baseline(signal) or Baseline(watch.family(rule), tested["expected"])
    seen, size = signal.over(first, last)

    if isinstance(rule.test, Limit):
        calm = baseline.level if rule.test.calm is None else rule.test.calm
        recovered = (seen <= baseline.level) & (baseline.below(seen, size, calm) >= _SURE)
    else:
        expected = watch.expected(signal, baseline, first, last)
        bar = watch.bar(rule, expected)
        since, since_size = signal.over(np.minimum(floor, first), first - 1)
        fault = (tested["seen"] * tested["size"] + since * since_size) / (tested["size"] + since_size)
        # Clearly better than during the fault is not enough: most of the rise must be gone.
        recovered = (
            (seen < bar)
            & (baseline.below(seen, size, np.maximum(bar, expected + (fault - expected) / 4)) >= _FAIRLY_SURE)
            & (baseline.below(seen, size, fault) >= np.maximum(watch.threshold(rule, first, last) - 4, _SURE))
        )
        # Or the rise was chance, or an error of the baseline: many runs later, there is no sign of it.
        doubted = (first == floor) & (size >= 3 * tested["size"]) & (size >= 5 * _LEAST_SIZE)
        recovered[doubted] |= baseline.above(seen[doubted], size[doubted], expected[doubted]) < _NO_SIGN
    recovered &= size >= _LEAST_SIZE
    if rule.key and rule.per:
        recovered |= _withdrawn(watch, signal, tested["share"], first, last)
    return np.asarray((recovered & lasted).any(axis=0))


def _withdrawn(watch: Watch, signal: Signal, share: float, first: Array, last: Array) -> Array:
    """Where a model, version or stage that the alert was about no longer runs, as after a rollback."""
    runs = watch.windows.runs[last + 1] - watch.windows.runs[first]
    gone = (signal.over(first, last)[1] == 0) & (runs * min(share, 1) >= 2 * _LEAST_SIZE)
    if signal.rule.key in SEGMENTS and gone.any() and not watch.warming_up:  # its successor may have the same fault
        whole = watch.signal(ATTEMPTS, "")
        seen, size = whole.over(first, last)
        expected = watch.expected(whole, watch.attempts, first, last)
        gone &= watch.attempts.below(seen, size, watch.bar(ATTEMPTS, expected)) >= _FAIRLY_SURE
    return np.asarray(gone)


def _hold(alert: Alert, least: float, earlier: Sequence[Alert]) -> float:
    """How long a recovery must last. A fault that has come back once must stay away for longer than it did then."""
    pauses = [
        alert.fired_at - other.resolved_at
        for other in earlier
        if (other.name, other.subject) == (alert.name, alert.subject) and other.resolved_at is not None
    ]
    pause = min(pauses, default=np.inf)
    return max(least, 2 * pause + 15 * MINUTE if pause < DAY / 4 else 0)
