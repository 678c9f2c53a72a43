"""Looks at the single runs behind an alert that is about to fire, for what rollups cannot show."""

import numpy as np

from vloop_otel.monitor.detect.judge.firing import NEARLY, Suspect
from vloop_otel.monitor.detect.judge.rules import Limit
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.store.detection.runs import Sample

_EXAMPLES = 3  # what fits in a notification
_USUAL_RUNS = 5000  # how much of the baseline is read to learn which tasks are always there
_TASKS = 500  # only the most repeated can count for too much
_LEAST_TASKS = 5  # for their median number of runs to mean something
_SURPLUS = 2  # a task counts for at most this many times its usual runs, and one more, which chance can give
_LEAST_EARLIER_RUNS = 50  # for a level to compare with
_EARLY = 0.1  # the quantile of starts that is taken for a batch's beginning, so that one old run does not move it
# Latency has risen only if this share of runs is this many times as slow as the mean was. One hung call is no drift.
_SLOW_SHARE, _SLOW = 0.5, 1.3
_PENDING_SHARE = 0.5  # of the rejections that a stage is missing, how many may be in open runs
_QUICK_SHARE = 0.2  # of the runs that began together: if fewer ended before the window, it is no mere tail


class Confirmation:
    """The runs of a suspect window, by task, beside the newest runs of the baseline."""

    def __init__(self, watch: Watch, suspect: Suspect) -> None:
        frame, history, rule = watch.frame, watch.history, suspect.signal.rule
        self._watch, self._suspect, self._rule = watch, suspect, rule
        start, end = frame.start[suspect.first], min(frame.end[suspect.last], history.now)
        usual = frame.newest(watch.calm & (frame.end <= start), _USUAL_RUNS)
        self._usual_runs = float(frame.runs @ usual)
        oldest, usual_end = (frame.start[usual][0], frame.end[usual][-1]) if usual.any() else (start, 0)
        counted = rule.figure.table, rule.figure.count, suspect.signal.value, rule.dimension if rule.whole else ""
        self._sample = Sample(history.store, history.scope, oldest, start, end, *counted, watch.ceiling)
        self._tasks = self._sample.by_task(usual_end, _EARLY, _TASKS)

    @property
    def examples(self) -> list[dict[str, str]]:
        """The runs that show the fault most, each of another task."""
        worst = sorted(((*row["worst"], row["name"]) for row in self._tasks), reverse=True)[:_EXAMPLES]
        return [{"run_id": run, "trace_id": trace, "task": task} for hit, _, run, trace, task in worst if hit]

    def confirms(self) -> bool:
        rule = self._rule
        if rule.figure.unit == "seconds":
            found = self._sample.slower_than(_SLOW * self._suspect.expected)
            return bool(found["slow"] >= _SLOW_SHARE * found["timed"])
        if self._tasks and rule.figure.count.endswith("passed"):
            return self._none_pending()
        if not self._tasks or rule.figure.table == "stages" or not rule.figure.family.bounded:
            return True
        return (rule.severity != "page" or self._spans_tasks()) and self._holds_by_start()

    def _none_pending(self) -> bool:
        """Whether the missing rejections cannot be in runs that have yet to end: those that pass at once end first."""
        one_batch = max(row["late"] for row in self._tasks) < min(row["first_end"] for row in self._tasks)
        missing = self._suspect.size * (1 - self._suspect.expected) or np.inf
        return bool(not one_batch and self._sample.pending() <= missing * _PENDING_SHARE)

    def _spans_tasks(self) -> bool:
        """Whether the rise is still there when no task counts for much more than it usually does."""
        suspect = self._suspect
        runs, hits, usual = (np.array([row[key] for row in self._tasks], float) for key in ("runs", "hits", "usual"))
        in_window = self._watch.frame.runs[suspect.first : suspect.last + 1].sum()
        # Some loops run every task several times, and some run the same few tasks for ever.
        typical = np.median(runs) if len(runs) >= _LEAST_TASKS else 1
        allowed = _SURPLUS * np.maximum(typical, usual / max(self._usual_runs, 1) * in_window) + 1
        surplus = np.maximum(1 - allowed / runs, 0)
        if not surplus.any() or (self._watch.warming_up and suspect.first == 0):
            return True
        return self._still_high(suspect.seen * suspect.size - hits @ surplus, suspect.size - runs @ surplus)

    def _holds_by_start(self) -> bool:
        """Whether the rise is still there among all the runs that began together.

        Of runs launched side by side, those with the most attempts end last, so the tail of any batch looks bad.
        """
        early = float(np.quantile([row["early"] for row in self._tasks], _EARLY))
        if early >= self._sample.start * 1000:
            return True
        found = self._sample.by_start(early, max(row["late"] for row in self._tasks))
        if found["quick"] < found["runs"] * _QUICK_SHARE:
            return True
        if isinstance(self._rule.test, Limit):
            return self._still_high(found["hits"], found["runs"])
        # A young baseline may itself be only the quick runs of a batch.
        return found["earlier"] >= _LEAST_EARLIER_RUNS and self._still_high(
            found["hits"], found["runs"], found["earlier_hits"] / found["earlier"]
        )

    def _still_high(self, count: float, size: float, least_expected: float = 0) -> bool:
        watch, suspect, rule = self._watch, self._suspect, self._rule
        sizes, expected = np.array(max(size, 1)), max(suspect.expected, least_expected)
        return bool(
            count >= rule.least
            and count / sizes >= watch.bar(rule, expected)
            and suspect.baseline.above(count / sizes, sizes, expected)
            >= NEARLY * watch.threshold(rule, suspect.first, suspect.last)
        )
