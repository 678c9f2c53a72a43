"""How an accepted level changes what a figure is expected to be.

The baseline keeps what it has learned of the loop's rhythm, noise and mix of work, so the loop stays watched. Only
the level moves, and only that of figures which changed with the incident.
"""

from dataclasses import replace

import numpy as np

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.alerts.accepts import Accept
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import Array, Frame, down
from vloop_otel.monitor.detect.judge.renames import Renames
from vloop_otel.monitor.detect.judge.rules import Rule
from vloop_otel.monitor.detect.judge.schedule import RELEARN, WARM_RUNS, Schedule
from vloop_otel.monitor.detect.judge.signals import Signal, elsewhere
from vloop_otel.monitor.detect.stats.baseline import Baseline

LEAST_RUNS = 20  # fewer give no level
# In evidence. That something rose is already known, so a hint is enough: or its other signs would page one by one.
_ROSE, _FELL = 1, 16


class Accepted:
    """The accepts that are in force over one `Watch`."""

    def __init__(self, frame: Frame, schedule: Schedule, renames: Renames) -> None:
        self._frame, self._schedule, self._renames = frame, schedule, renames
        self._levels = [(accept, self._learned(accept)) for accept in reversed(schedule.accepts)]

    def era(self, rule: Rule, calm: Array) -> Array:
        """The longest stretch of the baseline between two accepted changes, since a step would pass for noise."""
        eras = np.searchsorted(sorted(accept.since for accept, _ in self._of(rule)), self._frame.start, "right")
        return np.asarray(eras == np.bincount(eras, self._frame.runs * calm).argmax())

    def bins(self, rule: Rule) -> Array | None:
        """The runs that show the latest accepted level."""
        return next((bins for _, bins in self._of(rule) if self._frame.runs @ bins >= LEAST_RUNS), None)

    def lifts(self, signal: Signal) -> bool:
        """Whether an alert on this very signal was accepted, which a limit that no user set must not raise again."""
        return any(self._was_about(accept, signal) for accept, _ in self._levels)

    def moved(self, signal: Signal, baseline: Baseline, expected: Array, calm: Array) -> Baseline:
        """The baseline at the accepted level. It `expected` this count in each bin, and rests on the `calm` ones."""
        frame = self._frame
        for accept, bins in self._of(signal.rule):
            if signal.size @ (calm & (frame.start >= accept.effective_at)) > signal.size @ calm / 2:
                break  # it has learned the new level in the usual way
            bins = bins & ~self._other_incidents(accept, signal)
            if frame.runs @ bins < LEAST_RUNS or not signal.size @ bins:
                if not self._was_about(accept, signal) or self._still_fires(signal):
                    continue
                bins = self._seen(accept, frame.end > accept.since)  # it never showed without another fault
            if size := float(signal.size @ bins):
                seen, usual = signal.count @ bins / size, expected @ bins / size
                rose = baseline.family.excess(seen, size, usual, baseline.size) >= _ROSE
                fell = not accept.incident and baseline.family.excess(usual, baseline.size, seen, size) >= _FELL
                if rose or fell:
                    level = np.clip(baseline.level + seen - usual, 1e-9, 1 - 1e-9 if baseline.family.bounded else None)
                    return replace(baseline, level=float(level), size=size, unfamiliar=False)
        return baseline

    def _of(self, rule: Rule) -> list[tuple[Accept, Array]]:
        """Newest first."""
        return [(accept, bins) for accept, bins in self._levels if not accept.names or rule.name in accept.names]

    def _learned(self, accept: Accept) -> Array:
        """The runs that the user accepted and, step by step, later ones. None was a part of another page."""
        frame, schedule = self._frame, self._schedule
        usable = (frame.start >= accept.since) & ~self._other_incidents(accept)
        seen = self._seen(accept, usable)
        usable = seen | usable & (frame.start >= accept.effective_at)
        runs = (frame.runs * usable).cumsum()
        # The level is learned again at each of these, always from the runs of the one before.
        steps = max(float(frame.runs @ seen), LEAST_RUNS) * RELEARN
        reached = runs.searchsorted(steps[1:])
        ends = frame.end[reached[reached < len(frame)]]
        if schedule.is_recent(accept):
            known = schedule.now
            schedule.until = min([schedule.until, *ends[ends > known][:1]])
        else:
            known = down(schedule.now, DAY) - HOUR
        passed = np.count_nonzero(ends <= known)
        return np.asarray(usable & (runs - frame.runs < steps[passed - 1]) | seen if passed else seen)

    def _seen(self, accept: Accept, bins: Array) -> Array:
        """Of these bins, the last day's before an accept, or more if that has few runs. A long incident may creep."""
        frame = self._frame
        bins = bins & (frame.start < accept.effective_at)
        recent = frame.start >= down(frame.start[bins].max(initial=0) - DAY, HOUR)
        return np.asarray(bins & (recent | frame.newest(bins, WARM_RUNS) | (not accept.incident)))

    def _other_incidents(self, accept: Accept, signal: Signal | None = None) -> Array:
        """The bins of other pages or, given a signal, of the tickets on its figure."""
        schedule = self._schedule
        others = (
            alert
            for alert in schedule.alerts
            if (alert.severity == "page" if signal is None else alert.name == signal.rule.name)
            and not accept.concerns(alert)
            # An earlier accept made that level normal.
            and not (alert.id in schedule.accepted and alert.since <= accept.since)
        )
        return self._frame.touching([(alert.since, self._fault_ended(alert, accept)) for alert in others])

    def _fault_ended(self, alert: Alert, accept: Accept) -> float:
        """A level that began within another incident shows once that one's leader is over.

        Its followers cannot say so: the accepted level keeps them firing until it has been learned.
        """
        leaders = (a for a in self._schedule.alerts if a.id == alert.follows and a.fired_at <= accept.since)
        return min([alert.end, *(a.end for a in leaders if a.end > accept.effective_at)])

    def _was_about(self, accept: Accept, signal: Signal) -> bool:
        own = (alert for alert in self._schedule.alerts if self._schedule.accepted.get(alert.id) is accept)
        return any(self._is_about(alert, signal) for alert in own)

    def _still_fires(self, signal: Signal) -> bool:
        """Whether another incident is about this signal. It must be left the level that it is to return to."""
        return any(a.firing and self._is_about(a, signal) and not elsewhere(a, signal) for a in self._schedule.alerts)

    def _is_about(self, alert: Alert, signal: Signal) -> bool:
        return alert.name == signal.rule.name and signal.rule.subject(signal.value) in self._renames.of(alert)
