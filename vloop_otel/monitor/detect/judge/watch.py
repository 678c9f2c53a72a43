"""One scope over a stretch of time in which its baseline stays the same."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.detect.data.frame import DEPLOYED, Array, Frame, between, down
from vloop_otel.monitor.detect.judge.accepted import Accepted
from vloop_otel.monitor.detect.judge.renames import Renames
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, FAILING, RETRIES, RULES, Limit, Rule
from vloop_otel.monitor.detect.judge.schedule import Schedule
from vloop_otel.monitor.detect.judge.signals import Signal, Signals, Terms
from vloop_otel.monitor.detect.stats.baseline import FIRST_DAYS_S, Baseline, Family, Values, fit
from vloop_otel.monitor.detect.stats.caps import Attempts
from vloop_otel.monitor.detect.stats.mix import own_levels
from vloop_otel.monitor.detect.stats.windows import LONGEST_S, Windows
from vloop_otel.monitor.settings.alerts import AlertOptions

_ALL = 0.999  # the highest share that can be expected
_MONTH = 30 * DAY  # over which false pages are budgeted
# Overlapping windows give a healthy loop more chances to page than separate ones would. Set by simulation.
_OVERLAP = 50
_DEPLOYS, _LOOKS = 10, 10  # in a month, at least; and how many separate chances the growing runs of one are worth
_MOST_AT_FIRST = 0.4  # caution in a loop's first days must not ask a share to pass 100%
NEW_SEGMENT_RUNS = 5  # a segment with fewer in the baseline is held to the loop's level
_SKEW_SHARE = 0.75  # a bounded figure's tail falls faster than its skew alone would say. Set by simulation.
# Unfamiliar work may have this many times the usual odds of failing. In public logs of real loops, a batch drawn
# mostly from the hardest tasks has about three.
_HARDER = 4
_WIDEST_SPREAD = 4  # of one run, in squared means. Bins that vary more than this are wandering, which is noise.
_LEAST_VARIANCE = 0.3  # the share of it that is left even where each task has always gone the same way


class Watch:
    """`in_burst` is for the frame that still holds a burst's runs, of which less is expected."""

    def __init__(self, frame: Frame, schedule: Schedule, options: AlertOptions, *, in_burst: bool = False) -> None:
        self.history = history = schedule.history
        self.frame, self.schedule, self.options, self.in_burst = frame, schedule, options, in_burst
        self.pool = pool = schedule.pool(frame)
        self.calm = pool & ~frame.touching(schedule.incidents)
        self.renames = Renames(frame, history.source.lineages[history.scope.loop], self.calm, pool, schedule.alerts)
        self.accepted = Accepted(frame, schedule, self.renames)
        self.windows = Windows(frame, down(schedule.now, HOUR), schedule.until, by_hours=not schedule.young)
        self.warming_up = not pool.any()
        self.ceiling, self.first_days = 2, False
        self._baselines: dict[tuple[str, str], Baseline | None] = {}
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

    def rules(self) -> Iterator[Rule]:
        """Each rule that applies, on the whole loop and then on the segments of each dimension."""
        for rule in filter(self._applies, RULES):
            yield rule
            yield from (rule.by(key) for key in self.frame.dimensions if rule.by_segment)

    def signal(self, rule: Rule, value: str = "") -> Signal:
        return Signals(self.frame, rule, [value])[0]

    @cached_property
    def errors(self) -> Signal:
        return self.signal(FAILING)

    @cached_property
    def attempts(self) -> Baseline:
        """The baseline of the whole loop's attempts, as a share of the way from one attempt to the ceiling."""
        signal = self.signal(ATTEMPTS)
        return self._as_accepted(signal, self._fit(signal, ~self._calm_for(ATTEMPTS)))

    def baseline(self, signal: Signal) -> Baseline | None:
        """What a signal is compared with. None if there is too little to go by."""
        if (key := (signal.rule.id, signal.value)) not in self._baselines:
            self._baselines[key] = self._baseline(signal)
        return self._baselines[key]

    def family(self, rule: Rule) -> Family:
        return self._attempts_family if rule.figure is RETRIES and not self.warming_up else rule.figure.family

    def expected(self, signal: Signal, baseline: Baseline, first: Array | int, last: Array | int) -> Array:
        """What the baseline expects of the ratio from bin `first` to bin `last`, given the mix of work in them."""
        level = Signal(signal.rule, signal.value, signal.size, self._counts(signal, baseline)).over(first, last)[0]
        if isinstance(signal.rule.test, Limit):
            return level
        if signal.rule.key == "fingerprint":
            inherited = self.renames.inherited(signal.rule.figure.count, signal.value, first, last)
            level = np.minimum(level + inherited, _ALL)
        level = np.maximum(level, max(signal.rule.test.floor, baseline.level / _HARDER))
        return baseline.family.odds_times(level, _HARDER if self.in_burst or baseline.unfamiliar else 1)

    def bar(self, rule: Rule, expected: Values) -> Values:
        """The lowest level that matters."""
        if isinstance(rule.test, Limit):
            return np.maximum(rule.test.bar, expected)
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
        runs = between(self.windows.runs, first, last)
        pace = 0 if self.warming_up else self.runs_a_day / DAY
        chances = np.clip(pace * _MONTH / np.maximum(runs, 1), _MONTH / LONGEST_S, _MONTH / MINUTE)
        budget = self.options.false_pages_per_month * rule.test.budget
        if rule.whole:
            budget *= rule.by_segment / self._segments
        return np.asarray(2 * np.log(_OVERLAP * chances / budget))

    @cached_property
    def deploy_threshold(self) -> float:
        """The evidence needed of all the runs of a new model or version, whose known start leaves fewer chances."""
        chances = _LOOKS * max(self._segments, _DEPLOYS)
        return float(2 * np.log(chances / self.options.false_pages_per_month))

    def is_deploy(self, signal: Signal) -> bool:
        """Whether this is the attempts of a model or version that the baseline has not seen."""
        rule = signal.rule
        return rule.whole is ATTEMPTS and rule.key in DEPLOYED and float(signal.size @ self.calm) < NEW_SEGMENT_RUNS

    def mean_attempts(self, share: Values) -> Values:
        """A level of `attempts` in attempts, with those beyond the ceiling added back."""
        beyond = self.before.mean(np.maximum(self.before.attempts - self.ceiling, 0))
        return 1 + share * (self.ceiling - 1) + beyond

    def _applies(self, rule: Rule) -> bool:
        if rule.name in self.options.disabled:
            return False
        if self.in_burst and rule.severity != "page" and rule.figure.table != "stages":
            return False
        if isinstance(rule.test, Limit):
            return rule.test.under(self.options) is not None and (self.warming_up or not rule.test.only_warming)
        return not self.warming_up

    @cached_property
    def _segments(self) -> int:
        """How many share the segments' budget: those of the baseline, and one that may yet come."""
        sizes = (self.frame.totals_by("runs", "runs", key, self.calm) for key in self.frame.dimensions)
        return 1 + sum(count for size in sizes if (count := int((size >= NEW_SEGMENT_RUNS).sum())) > 1)

    @cached_property
    def _attempts_family(self) -> Family:
        return self._family_of(self.before)

    def _family_of(self, attempts: Attempts) -> Family:
        runs, total = attempts.histogram, attempts.total
        retries = self._retries(np.arange(len(runs)))
        # Half a run at each end keeps a spotless baseline from making every retry a surprise.
        mean, square, cube = ((runs @ retries**power + 0.5) / (total + 1) for power in (1, 2, 3))
        variance = max(square - mean**2, mean * (1 - mean) / 2 / (self.ceiling - 1))
        skew = _SKEW_SHARE * (cube - 3 * mean * square + 2 * mean**3) / variance
        return Family(spread=variance / (mean * (1 - mean)), skew=skew)

    def _retries(self, attempts: Array) -> Array:
        return np.asarray((np.clip(attempts, 1, self.ceiling).astype(float) - 1) / (self.ceiling - 1))

    def _baseline(self, signal: Signal) -> Baseline | None:
        rule = signal.rule
        if isinstance(rule.test, Limit):
            level = rule.test.under(self.options)
            lifted = rule.key == "fingerprint" and not self.warming_up and self.accepted.lifts(signal)
            return None if level is None or lifted else Baseline(rule.figure.family, level)
        if self.warming_up:
            return None
        if rule is ATTEMPTS:
            return self.attempts
        learned = self._learned(signal)
        return learned and self._as_accepted(signal, learned)

    def _as_accepted(self, signal: Signal, baseline: Baseline) -> Baseline:
        if not self.schedule.accepts:
            return baseline
        moved = self.accepted.moved(signal, baseline, self._counts(signal, baseline), self._calm_for(signal.rule))
        if moved is baseline or signal.rule.figure is not RETRIES or (bins := self.accepted.bins(ATTEMPTS)) is None:
            return moved
        # Attempts scatter more at a higher level.
        spread = self._family_of(Attempts(self.frame, bins)).spread
        return replace(moved, family=replace(moved.family, spread=max(moved.family.spread, spread)))

    def _calm_for(self, rule: Rule) -> Array:
        return np.asarray(self.calm & self.accepted.era(rule, self.calm)) if self.schedule.accepts else self.calm

    def _counts(self, signal: Signal, baseline: Baseline) -> Array:
        """The count that a baseline expects in each bin."""
        count = signal.size * baseline.expected(self.frame.start)
        if baseline.work:
            terms = Terms(self.frame, signal.rule, signal.value)
            count = count + terms.weigh(terms.own_levels(baseline.work))
        return np.asarray(count)

    def _learned(self, signal: Signal) -> Baseline | None:
        rule = signal.rule
        tickets = (a for a in self.schedule.alerts if a.name == rule.name and a.severity == "ticket" == rule.severity)
        incident = ~self._calm_for(rule) | self.frame.touching([self.schedule.stretch(alert) for alert in tickets])
        size = signal.size @ ~incident
        if not rule.whole:
            return self._fit(signal, incident) if size >= rule.least_size else None
        whole = self.baseline(self.signal(rule.whole))
        if whole and size < max(NEW_SEGMENT_RUNS, rule.least_size * (not rule.figure.family.bounded)):
            # A new model or version should do as well as the old. A new tenant's work may be harder by nature.
            return replace(whole, unfamiliar=rule.key not in DEPLOYED) if rule.severity == "page" else None
        return whole and self._fit(signal, incident, whole)

    def _fit(self, signal: Signal, incident: Array, whole: Baseline | None = None) -> Baseline:
        rule, used = signal.rule, self.pool & (signal.size > 0)
        if self.schedule.accepts:
            used &= self.accepted.era(rule, self.calm)
        family, count = self.family(rule), signal.count
        work: dict[str, Array] = {}
        if self.frame.kinds_of_work:
            terms, calm = Terms(self.frame, rule, signal.value), ~incident
            mean = signal.count @ calm / (signal.size @ calm)
            for key in self.frame.kinds_of_work:
                size, total = terms.by(key, calm)
                known = terms.weigh_by(terms.own_levels(work), key, calm)
                if (levels := own_levels(size, total - size * mean - known, family.variance(mean))).any():
                    work[key] = levels
            by_row = terms.own_levels(work)
            count = count - terms.weigh(by_row)
            if family.bounded:
                explained = terms.weigh(by_row**2) @ calm / (signal.size @ calm)
                left = max(1 - explained / family.variance(mean), _LEAST_VARIANCE)
                family = replace(family, spread=family.spread * left)
        if not family.bounded:  # a few runs may cost many times the mean, which only the baseline itself can show
            size, total = signal.size[~incident], count[~incident]
            mean = max(total.sum() / size.sum(), 1e-12)
            spread = ((total / mean - size) ** 2).sum() / size.sum()
            family = replace(family, spread=float(np.clip(spread, family.spread, _WIDEST_SPREAD)))
        bins = self.frame.start[used], signal.size[used], count[used], incident[used]
        # A segment shares the loop's rhythm, which it may be too new or too small to have shown.
        baseline = fit(family, *bins, whole.rhythm if whole and rule.figure.family.bounded else None)
        like = self.attempts if rule is not ATTEMPTS and rule.severity == "page" else None
        return replace(baseline, level=max(baseline.level, 1e-9), like=like, work=work)
