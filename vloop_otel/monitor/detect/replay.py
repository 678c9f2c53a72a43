"""Steps through one scope's history, firing and resolving alerts. Live evaluation and backtests both run this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.alerts.accepts import Accept, Normal
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import Bins, Frame, down
from vloop_otel.monitor.detect.data.source import History
from vloop_otel.monitor.detect.explain.story import explain
from vloop_otel.monitor.detect.judge import silence
from vloop_otel.monitor.detect.judge.bursts import without_bursts
from vloop_otel.monitor.detect.judge.confirm import Confirmation
from vloop_otel.monitor.detect.judge.firing import Comparison, Suspect, as_shown, trips
from vloop_otel.monitor.detect.judge.incidents import incident_of, same_fault
from vloop_otel.monitor.detect.judge.recovery import recoveries
from vloop_otel.monitor.detect.judge.rules import UNACCEPTED, Rise, acceptable
from vloop_otel.monitor.detect.judge.schedule import INSTANT, LOOKBACK_S, Schedule, as_accepted
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.detect.stats.caps import Attempts, freed_by_higher_cap, lost_to_lower_cap
from vloop_otel.monitor.detect.stats.windows import minutes_from
from vloop_otel.monitor.settings.alerts import AlertOptions


@dataclass
class Replay:
    history: History
    options: AlertOptions
    alerts: list[Alert] = field(default_factory=list)  # those already known; `run` brings the list up to date
    normals: Sequence[Normal] = ()
    accepts: Sequence[Accept] = ()
    baselines: dict[float, float] = field(default_factory=dict)  # expected mean attempts, by hour
    baseline_runs: float | None = None  # at the last runs replayed; zero while warming up

    def minutes_needed(self, since: float) -> float:
        """From when `run(since)` will read minutes, so that they can be read for many loops at once."""
        return self._schedule(self._resume(since)).minutes_from(minutes_from(since))

    def run(self, since: float, *, judge_silence: bool = True) -> None:
        """Judge the runs that ended from the hour of `since` up to the source's time."""
        now, time = self.history.now, self._resume(since)
        oldest = min([time, *(alert.since for alert in self.alerts if alert.firing)])
        hours = self.history.hours(down(oldest, DAY) - LOOKBACK_S)
        while (time := max(time, min(hours.start[hours.end > time][:1], default=now))) < now:
            self._close(hours, time)
            time = self._step(time)
        if judge_silence and silence.NAME not in self.options.disabled:
            known = {(alert.name, alert.since) for alert in self.alerts}
            found = silence.silences(self.history.scope, hours, since, now)
            self.alerts += [alert for alert in found if (alert.name, alert.since) not in known]
        self._close(hours, now)

    def _resume(self, since: float) -> float:
        """Where to go on. What has fired or resolved stands, so the time before it is not judged again."""
        alerts = (as_accepted(alert, self.accepts) for alert in self.alerts if alert.name != silence.NAME)
        events = (alert.resolved_at or alert.fired_at for alert in alerts)
        return max(down(since, HOUR), max(events, default=0) - INSTANT)

    def _schedule(self, time: float) -> Schedule:
        return Schedule(self.history, time, self.alerts, self.normals, self.accepts)

    def _close(self, hours: Bins, time: float) -> None:
        """Resolve what has ended by this time without a recovery: accepted, disabled, or for want of runs."""
        for place, alert in enumerate(self.alerts):
            if alert.firing:
                ends = [silence.ended_by_silence(alert, hours)]
                ends += [n.accepted_at for n in self.normals if n.accepted_at >= alert.fired_at and acceptable(alert)]
                ends += [self.history.now] * (alert.name in self.options.disabled)
                if min(ends) <= time:
                    self.alerts[place] = replace(alert, resolved_at=min(ends))
                elif accept := self._accept_of(alert, time):
                    self.alerts[place] = replace(alert, resolved_at=accept.accepted_at)

    def _accept_of(self, alert: Alert, time: float) -> Accept | None:
        """The accept that ends an alert which was not stored at the time, as in a backtest."""
        outage = any(other.name == "LoopFailing" and other.incident == alert.incident for other in self.alerts)
        found = (a for a in self.accepts if a.effective_at <= time and a.concerns(alert) and (a.incident or not outage))
        return next(found, None) if acceptable(alert) and not alert.reopened else None

    def _step(self, time: float) -> float:
        """Go on under one baseline until an alert fires or resolves, or the baseline changes. Returns the time."""
        schedule, now = self._schedule(time), self.history.now
        frame = self.history.frame(schedule.start, schedule.minutes_from(minutes_from(time)), schedule.until)
        if not ((frame.end > time) & (frame.start < schedule.until)).any():
            schedule.pool(frame)
            return schedule.until
        watches = self._watches(frame, schedule)
        stop, events = schedule.until, (event for watch in watches for event in self._events(watch, time))
        for end, apply in sorted(events, key=lambda event: event[0]):
            if apply(round(min(end, now), 3)):
                stop = min(end, now) - INSTANT  # others may fire on the same runs
                break
        watch = watches[0]
        self.baseline_runs = 0 if watch.warming_up else watch.before.total
        if not watch.warming_up:
            starts = frame.start[watch.windows.ticks]
            hours = np.unique(starts[starts < stop] // HOUR * HOUR)
            means = np.asarray(watch.mean_attempts(watch.attempts.expected(hours)))
            self.baselines.update(zip(hours.tolist(), means.tolist(), strict=True))
        return stop

    def _watches(self, frame: Frame, schedule: Schedule) -> list[Watch]:
        """The usual work and, if a burst has runs to judge, all of the work, of which less is then expected."""
        if any(page.details.get("test", {}).get("in_burst") for page in schedule.pages):
            return [Watch(frame, schedule, self.options)]  # the burst holds a real fault, which has yet to end
        usual = without_bursts(frame, schedule)
        watches = [Watch(usual, schedule, self.options)]
        if frame.runs @ (frame.end > schedule.now) > usual.runs @ (usual.end > schedule.now):
            watches.append(Watch(frame, schedule, self.options, in_burst=True))
        return watches

    def _events(self, watch: Watch, time: float) -> Iterator[tuple[float, Callable[[float], bool]]]:
        """Each recovery and each trip after this time: the end of its bin, and what applies it if it holds."""
        ends = watch.frame.end[watch.windows.ticks]
        due = (ends > time) & (watch.frame.start[watch.windows.ticks] < watch.schedule.until)
        if not due.any():
            return
        for alert in self.alerts:
            if alert.firing and alert.name != silence.NAME and not watch.in_burst:
                for end in ends[recoveries(watch, alert, self.alerts) & due][:1]:
                    yield float(end), partial(self._resolve, alert)
        for rule in watch.rules():
            for test, tick in trips(watch, rule):
                if due[tick]:
                    yield float(ends[tick]), partial(self._fire, test, tick)

    def _resolve(self, alert: Alert, time: float) -> bool:
        self.alerts[self.alerts.index(alert)] = replace(alert, resolved_at=time)
        return True

    def _fire(self, test: Comparison, tick: int, time: float) -> bool:
        watch, suspect, further = test.watch, test.suspect(tick), test.incident_at is not None
        if _due_to_cap(watch, suspect) or not (runs := Confirmation(watch, suspect)).confirms():
            return False
        follows = "" if further else incident_of(watch, suspect, self.alerts)
        alert = explain(watch, as_shown(test, suspect), runs.examples, time, follows)
        if alert.leads and (page := same_fault(watch, suspect, alert)):
            if further:
                return False
            alert = replace(alert, follows=page.incident)
        if any(alert.id == known.id for known in self.alerts):
            return False
        self.alerts.append(alert)
        return True


def _due_to_cap(watch: Watch, suspect: Suspect) -> bool:
    """Whether a changed `max_attempts` is enough to explain a rise. Attempts themselves are counted to a ceiling."""
    rule, figure = suspect.signal.rule, suspect.signal.rule.figure
    if not isinstance(rule.test, Rise) or not (figure.count in ("unaccepted", "stuck") or figure.table == "reasons"):
        return False
    allowed_for = lost_to_lower_cap if figure is UNACCEPTED else freed_by_higher_cap
    allowance = allowed_for(watch.before, Attempts(watch.frame, suspect.bins))
    if not allowance:
        return False
    evidence = suspect.baseline.above(np.array(suspect.seen), np.array(suspect.size), suspect.expected + allowance)
    return bool(evidence < watch.threshold(rule, suspect.first, suspect.last))
