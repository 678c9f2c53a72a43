"""One loop over a stretch of time in which its baseline stays the same."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.detect.data.frame import Array, Frame, down
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, SEGMENTS, Limit, Rise, Rule
from vloop_otel.monitor.detect.judge.schedule import Schedule
from vloop_otel.monitor.detect.judge.signals import Signal, Signals, worth_testing
from vloop_otel.monitor.detect.stats.baseline import FIRST_DAYS_S, Baseline, Family, Values, fit
from vloop_otel.monitor.detect.stats.caps import Attempts
from vloop_otel.monitor.detect.stats.windows import LONGEST_S, Windows
from vloop_otel.monitor.settings.alerts import AlertOptions

_MONTH = 30 * DAY
# Overlapping windows give a healthy loop more chances to page than separate ones would. Set by simulation.
_OVERLAP = 50
_MOST_AT_FIRST = 0.4  # caution in a loop's first days must not ask a share to pass 100%
NEW_SEGMENT_RUNS = 5  # a segment with fewer in the baseline is held to the loop's level
_SKEW_SHARE = 0.75  # a bounded figure's tail falls faster than its skew alone would say. Set by simulation.


class Watch:
    def __init__(self, frame: Frame, schedule: Schedule, pool: Array, young: bool, now: float, options: AlertOptions):
        self.frame, self.schedule, self.pool, self.options = frame, schedule, pool, options
        self.calm = pool & ~frame.touching(schedule.incidents)
        self.windows = Windows(frame, down(now, HOUR), schedule.until, by_hours=not young)
        self.warming_up = not pool.any()
        self.ceiling, self.first_days = 2, False
        if self.warming_up:
            return
        self.before = Attempts(frame, self.calm)
        self.count_attempts_to(self.before.ceiling())
        span = frame.end[pool][-1] - frame.start[pool][0]
        self.runs_a_day = float(frame.runs @ pool * DAY / max(span, HOUR))
        self.first_days = span < FIRST_DAYS_S

    def count_attempts_to(self, ceiling: int) -> None:
        self.ceiling, rows = ceiling, self.frame.tables["runs"]
        rows["retries"] = rows["runs"] * self._retries(rows["attempts"])

    def signal(self, rule: Rule, value: str) -> Signal:
        return Signals.of(self.frame, rule, [value]).one(rule, 0)

    def signals(self, rule: Rule) -> Iterator[Signals]:
        for values in worth_testing(self.frame, rule, self.windows.ticks[0]):
            yield Signals.of(self.frame, rule, values)

    @cached_property
    def attempts(self) -> Baseline:
        """The baseline of the whole loop's attempts, as a share of the way from one attempt to the ceiling."""
        signal = self.signal(ATTEMPTS, "")
        return self._fit(signal, ~self.calm)

    def baseline(self, signal: Signal) -> Baseline | None:
        """What a signal is compared with. None if there is too little to go by."""
        rule = signal.rule
        if isinstance(rule.test, Limit):
            return Baseline(rule.family, rule.test.level(self.options))
        if self.warming_up:
            return None
        own = [
            (alert.since, np.inf if alert.resolved_at is None else alert.resolved_at)
            for alert in self.schedule.alerts
            if alert.name == rule.name and alert.severity == "ticket" == rule.severity
        ]
        incident = ~self.calm | self.frame.touching(own)
        size = signal.size @ ~incident
        if rule is ATTEMPTS or (rule.key in SEGMENTS and size < NEW_SEGMENT_RUNS):
            return self.attempts
        if size < (NEW_SEGMENT_RUNS if rule.key in SEGMENTS else rule.least_size):
            return None
        return self._fit(signal, incident)

    def family(self, rule: Rule) -> Family:
        return self._attempts_family if rule.count == ATTEMPTS.count and not self.warming_up else rule.family

    def expected(self, signal: Signal, baseline: Baseline, first: Array, last: Array | int) -> Array:
        """What the baseline expects of the ratio from bin `first` to bin `last`."""
        by_bin = Signal(signal.rule, signal.value, signal.size, signal.size * baseline.expected(self.frame.start))
        floor = signal.rule.test.floor if isinstance(signal.rule.test, Rise) else 0
        return np.maximum(by_bin.over(first, last)[0], floor)

    def bar(self, rule: Rule, expected: Values) -> Values:
        """The lowest level that matters."""
        if isinstance(rule.test, Limit):
            return max(rule.test.bar, rule.test.level(self.options))
        if rule.test.bar:
            rise = rule.test.bar(expected, self.options) - expected
        else:
            rise = self.options.min_shift * (expected + 1 / (self.ceiling - 1))
        if self.first_days:
            rise = np.minimum(rise * rule.test.at_first, np.maximum(rise, _MOST_AT_FIRST))
        return expected + rise

    def threshold(self, rule: Rule, first: Array | int, last: Array | int) -> Values:
        """The evidence needed. A month holds fewer long windows than short ones, so a long one needs less."""
        if isinstance(rule.test, Limit):
            return rule.test.evidence
        runs = self.windows.runs[last + 1] - self.windows.runs[first]
        pace = 0 if self.warming_up else self.runs_a_day / DAY
        chances = np.clip(pace * _MONTH / np.maximum(runs, 1), _MONTH / LONGEST_S, _MONTH / 60)
        return np.asarray(2 * np.log(_OVERLAP * chances / (self.options.false_pages_per_month * rule.test.budget)))

    def mean_attempts(self, share: Values) -> Values:
        """A level of `attempts` in attempts, with those beyond the ceiling added back."""
        beyond = self.before.mean(np.maximum(self.before.attempts - self.ceiling, 0))
        return 1 + share * (self.ceiling - 1) + beyond

    @cached_property
    def _attempts_family(self) -> Family:
        runs, total = self.before.histogram, self.before.total
        retries = self._retries(np.arange(len(runs)))
        # Half a run at each end keeps a spotless baseline from making every retry a surprise.
        mean, square, cube = ((runs @ retries**power + 0.5) / (total + 1) for power in (1, 2, 3))
        variance = max(square - mean**2, mean * (1 - mean) / 2 / (self.ceiling - 1))
        skew = _SKEW_SHARE * (cube - 3 * mean * square + 2 * mean**3) / variance
        return Family(spread=variance / (mean * (1 - mean)), skew=skew)

    def _retries(self, attempts: Array) -> Array:
        return np.asarray((np.clip(attempts, 1, self.ceiling).astype(float) - 1) / (self.ceiling - 1))

    def _fit(self, signal: Signal, incident: Array) -> Baseline:
        rule, used = signal.rule, self.pool & (signal.size > 0)
        # A model or version shares the loop's rhythm, which it may be too new to have shown.
        rhythm = self.attempts.rhythm if rule.key in SEGMENTS else None
        bins = self.frame.start[used], signal.size[used], signal.count[used], incident[used]
        baseline = fit(self.family(rule), *bins, rhythm)
        like = self.attempts if rule is not ATTEMPTS and rule.severity == "page" else None
        return replace(baseline, level=max(baseline.level, 1e-9), like=like)
