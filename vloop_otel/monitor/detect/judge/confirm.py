"""Looks at the single runs behind an alert that is about to fire, for what rollups cannot show."""

import numpy as np

from vloop_otel.model.units import HOUR
from vloop_otel.monitor.detect.data.frame import ATTRIBUTE
from vloop_otel.monitor.detect.data.source import LONGEST_RUN_S, History
from vloop_otel.monitor.detect.judge.firing import NEARLY, Suspect
from vloop_otel.monitor.detect.judge.rules import Limit
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.store.engine import Row

_EXAMPLES = 3  # what fits in a notification
_USUAL_RUNS = 5000  # how much of the baseline is read to learn which tasks are always there
_TASKS = 500  # only the most repeated can count for too much
_LEAST_TASKS = 5  # for their median number of runs to mean something
_LEAST_EARLIER_RUNS = 50  # for a level to compare with
_EARLY = 0.1  # the quantile of starts that is taken for a batch's beginning, so that one old run does not move it
# Latency has risen only if this share of runs is this many times as slow as the mean was. One hung call is no drift.
_SLOW_SHARE, _SLOW = 0.5, 1.3
_PENDING_SHARE = 0.5  # of the rejections that a stage is missing, how many may be in open runs
_QUICK_SHARE = 0.2  # of the runs that began together: if fewer ended before the window, it is no mere tail


class Sample:
    """The runs of a suspect window, by task, beside the newest runs of the baseline."""

    def __init__(self, history: History, watch: Watch, suspect: Suspect) -> None:
        self._history, self._watch, self._suspect = history, watch, suspect
        frame, self._rule = watch.frame, suspect.signal.rule
        self._start, self._end = frame.start[suspect.first], min(frame.end[suspect.last], history.source.now)
        usual = watch.calm & (frame.end <= self._start)
        usual &= (frame.runs * usual)[::-1].cumsum()[::-1] - frame.runs < _USUAL_RUNS
        self._usual_runs = float(frame.runs @ usual)
        self._oldest, usual_end = (frame.start[usual][0], frame.end[usual][-1]) if usual.any() else (self._start, 0)
        self._tasks = self._query(
            f"""any(task) AS name, countIf(recent) AS runs, sumIf(hit, recent) AS hits, countIf(NOT recent) AS usual,
            quantileExactIf({_EARLY})(began, recent) AS early, maxIf(began, recent) AS late,
            minIf(ended, recent) AS first_end, maxIf((hit, ended, run_id, trace_id), recent) AS worst""",
            f"""AND (recent OR ended >= {self._oldest * 1000:.0f} AND ended < {usual_end * 1000:.0f})
            GROUP BY task, if(task = '' AND recent, run_id, '') HAVING runs > 0
            ORDER BY runs DESC, worst DESC LIMIT {_TASKS}""",
        )

    @property
    def examples(self) -> list[dict[str, str]]:
        """The runs that show the fault most, each of another task."""
        worst = sorted(((*row["worst"], row["name"]) for row in self._tasks), reverse=True)[:_EXAMPLES]
        return [{"run_id": run, "trace_id": trace, "task": task} for hit, _, run, trace, task in worst if hit]

    def confirms(self) -> bool:
        rule = self._rule
        if rule.unit == "seconds":
            slow = f"countIf(hit > {_SLOW * self._suspect.expected:f}) AS slow, countIf(hit > 0) AS timed"
            (found,) = self._query(slow, "AND recent")
            return bool(found["slow"] >= _SLOW_SHARE * found["timed"])
        if self._tasks and rule.count.endswith("passed"):
            return self._none_pending()
        if not self._tasks or rule.table == "stages" or not rule.family.bounded:
            return True
        return (rule.severity != "page" or self._spans_tasks()) and self._holds_by_start()

    def _none_pending(self) -> bool:
        """Whether the missing rejections cannot be in runs that have yet to end: those that pass at once end first."""
        scope, suspect = self._history.scope, self._suspect
        pending = self._history.source.store.value(
            f"""SELECT count() FROM runs FINAL WHERE {scope.where("ended_at")}
            AND started_at >= {self._start - HOUR:.0f} AND started_at < {self._end:.0f}
            AND (outcome = 'running' OR unfinished OR ended_at >= {np.ceil(self._end):.0f})""",
            **scope.params,
        )
        one_batch = max(row["late"] for row in self._tasks) < min(row["first_end"] for row in self._tasks)
        missing = suspect.size * (1 - suspect.expected) or np.inf
        return bool(not one_batch and pending <= missing * _PENDING_SHARE)

    def _spans_tasks(self) -> bool:
        """Whether the rise is still there when no task counts for much more than it usually does."""
        suspect = self._suspect
        runs, hits, usual = (np.array([row[key] for row in self._tasks], float) for key in ("runs", "hits", "usual"))
        in_window = self._watch.frame.runs[suspect.first : suspect.last + 1].sum()
        # Some loops run every task several times, and some run the same few tasks for ever.
        typical = np.median(runs) if len(runs) >= _LEAST_TASKS else 1
        allowed = 2 * np.maximum(typical, usual / max(self._usual_runs, 1) * in_window) + 1
        surplus = np.maximum(1 - allowed / runs, 0)
        if not surplus.any() or (self._watch.warming_up and suspect.first == 0):
            return True
        return self._still_high(suspect.seen * suspect.size - hits @ surplus, suspect.size - runs @ surplus)

    def _holds_by_start(self) -> bool:
        """Whether the rise is still there among all the runs that began together.

        Of runs launched side by side, those with the most attempts end last, so the tail of any batch looks bad.
        """
        early, late = (
            np.quantile([row["early"] for row in self._tasks], _EARLY),
            max(row["late"] for row in self._tasks),
        )
        if early >= self._start * 1000:
            return True
        together, before = f"began BETWEEN {early:.0f} AND {late}", f"began < {early:.0f}"
        (found,) = self._query(
            f"""countIf({together}) AS runs, sumIf(hit, {together}) AS hits,
            countIf({together} AND NOT recent) AS quick,
            countIf({before}) AS earlier, sumIf(hit, {before}) AS earlier_hits""",
            f"AND ended >= {min(self._oldest * 1000, early):.0f}",
        )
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

    def _query(self, columns: str, rest: str) -> list[Row]:
        rule, scope, key = self._rule, self._history.scope, self._rule.key or ""
        column = "JSONExtractString(attributes, {attribute:String})" if key.startswith(ATTRIBUTE) else key
        segment = f"{column} = {{value:String}}" if rule.whole else "1"
        return self._history.source.store.rows(
            f"""
            WITH toUnixTimestamp64Milli(started_at) AS began, toUnixTimestamp64Milli(ended_at) AS ended,
                 ended >= {self._start * 1000:.0f} AS recent, toFloat64({rule.hit}) AS hit
            SELECT {columns} FROM runs FINAL
            WHERE {scope.where("ended_at")} AND outcome != 'running' AND NOT unfinished
              AND ended < {self._end * 1000:.0f}
              AND started_at BETWEEN {max(self._oldest - LONGEST_RUN_S, 0):.0f} AND {np.ceil(self._end):.0f}
              AND {segment} {rest}
            """,
            **scope.params,
            attribute=key.removeprefix(ATTRIBUTE),
            value=self._suspect.signal.value,
            ceiling=self._watch.ceiling,
        )
