"""Steps through one loop's history, firing and resolving alerts. Live evaluation and backtests both run this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vloop_otel.detect import silence
from vloop_otel.detect.alert import Alert
from vloop_otel.detect.caps import Attempts, freed_by_higher_cap, lost_to_lower_cap
from vloop_otel.detect.explain import explain
from vloop_otel.detect.firing import Suspect, Trip, trips
from vloop_otel.detect.frame import DAY, HOUR, MINUTE, down, up
from vloop_otel.detect.incidents import incident_of
from vloop_otel.detect.options import AlertOptions
from vloop_otel.detect.recovery import recoveries
from vloop_otel.detect.rules import BY_ID, RULES, UNACCEPTED, Rise, Rule
from vloop_otel.detect.schedule import INSTANT, LOOKBACK_S, Normal, Schedule
from vloop_otel.detect.source import History
from vloop_otel.detect.tasks import sample, spans_tasks
from vloop_otel.detect.watch import Watch
from vloop_otel.detect.windows import minutes_from


@dataclass
class Replay:
    history: History
    options: AlertOptions
    alerts: list[Alert] = field(default_factory=list)  # those already known; `run` brings the list up to date
    normals: Sequence[Normal] = ()
    baselines: dict[float, float] = field(default_factory=dict)  # expected mean attempts, by hour
    baseline_runs: float | None = None  # at the last runs replayed; zero while warming up

    def minutes_needed(self, since: float) -> float:
        """From when `run(since)` will read minutes, so that they can be read for many loops at once."""
        schedule = Schedule(self._resume(since), self.alerts, self.normals)
        return schedule.start if schedule.is_young(self.history.hours(schedule.start)) else minutes_from(since)

    def run(self, since: float) -> None:
        """Judge the runs that ended from the hour of `since` up to the source's time."""
        now, time = self.history.source.now, self._resume(since)
        oldest = min([time, *(alert.since for alert in self.alerts if alert.firing)])
        hours = self.history.hours(down(oldest, DAY) - LOOKBACK_S)
        while time < now:
            # Hours without runs are passed over at once.
            time = max(time, min(hours.start[hours.end > time][:1], default=now))
            self._close(lambda alert, by=min(time, now): silence.ended_by_silence(alert, hours, by), min(time, now))
            if time < now:
                time = self._step(time)
        if silence.NAME not in self.options.disabled:
            known = {(alert.name, alert.since) for alert in self.alerts}
            found = silence.silences(self.history.loop, hours, since, now)
            self.alerts += [alert for alert in found if (alert.name, alert.since) not in known]
        self._close(lambda alert: silence.ended_by_silence(alert, hours, now), now)

    def _resume(self, since: float) -> float:
        """Where to go on. What has fired or resolved stands, so the time before it is not judged again."""
        events = (alert.resolved_at or alert.fired_at for alert in self.alerts if alert.name != silence.NAME)
        return max(down(since, HOUR), max(events, default=0) - INSTANT)

    def _close(self, ended, time: float) -> None:
        """Resolve what a user's `accept` or a lack of runs has ended by this time."""
        for place, alert in enumerate(self.alerts):
            if alert.firing:
                accepted = [n.accepted_at for n in self.normals if alert.fired_at <= n.accepted_at <= time]
                ends = [*(accepted if acceptable(alert) else ()), ended(alert)]
                self.alerts[place] = replace(alert, resolved_at=min(filter(None, ends), default=None))

    def _step(self, time: float) -> float:
        """Go on under one baseline until an alert fires or resolves, or the baseline changes. Returns the time."""
        schedule = Schedule(time, self.alerts, self.normals)
        young = schedule.is_young(self.history.hours(schedule.start))
        now = self.history.source.now
        # An accepted level takes over with the minute in which it was accepted.
        frame = self.history.frame(schedule.start, schedule.start if young else minutes_from(time), schedule.until)
        pool = schedule.pool(frame)
        ticks = frame.end[(frame.end > time) & (frame.start < schedule.until)]
        if not len(ticks):
            return schedule.until
        watch = Watch(frame, schedule, pool, young, time, self.options)
        self.baseline_runs = 0 if watch.warming_up else watch.before.total
        ends = frame.end[watch.windows.ticks]
        stop, changed = schedule.until, False
        for tick, event in sorted(self._events(watch), key=lambda found: found[0]):
            if ends[tick] > time and self._apply(watch, event, round(min(ends[tick], now), 3)):
                stop, changed = ends[tick] - INSTANT, True
                break
        if not watch.warming_up:
            hours = np.unique(ticks[ticks <= up(stop, MINUTE)] - INSTANT) // HOUR * HOUR
            hours = np.unique(hours)
            self.baselines.update(
                zip(hours, np.asarray(watch.mean_attempts(watch.attempts.expected(hours))), strict=True)
            )
        return min(stop, now - INSTANT) if changed else stop

    def _events(self, watch: Watch) -> Iterator[tuple[int, Alert | Trip]]:
        for alert in self.alerts:
            if alert.firing and alert.name != silence.NAME:
                yield from ((int(tick), alert) for tick in recoveries(watch, alert, self.alerts)[:90])
        for rule in RULES:
            taken = {alert.subject for alert in self.alerts if alert.firing and alert.name == rule.name}
            # An alert that names the cause says more than one about stuck runs in general.
            if rule.name not in self.options.disabled and not (rule.key is None and taken - {"standing"}):
                yield from ((trip.tick, trip) for trip in trips(watch, rule, self._floor(watch, rule), taken))

    def _floor(self, watch: Watch, rule: Rule) -> float:
        """Runs before this time were a part of something that is over, and count for nothing new."""
        relative = isinstance(rule.test, Rise)
        over = (a for a in watch.schedule.alerts if a.name == rule.name or (relative and a.severity == "page"))
        return max([-np.inf, *(alert.resolved_at for alert in over if alert.resolved_at is not None)])

    def _apply(self, watch: Watch, event: Alert | Trip, time: float) -> bool:
        if isinstance(event, Alert):
            self.alerts[self.alerts.index(event)] = replace(event, resolved_at=time)
            return True
        suspect = event.suspect(watch)
        if _due_to_cap(watch, suspect):
            return False
        runs = sample(self.history, watch, suspect)
        if not spans_tasks(watch, suspect, runs):
            return False
        alert = explain(self.history, watch, suspect, runs.examples, time)
        if any(alert.id == known.id for known in self.alerts):
            return False
        self.alerts.append(replace(alert, follows=incident_of(watch, suspect, self.alerts)))
        return True


def acceptable(alert: Alert) -> bool:
    """Whether a new baseline ends this alert. One that rests on a fixed limit would only fire again."""
    rule = BY_ID.get(alert.details.get("test", {}).get("rule"))
    return rule is None or isinstance(rule.test, Rise)


def _due_to_cap(watch: Watch, suspect: Suspect) -> bool:
    """Whether a changed `max_attempts` is enough to explain a rise. Attempts themselves are counted to a ceiling."""
    rule = suspect.signal.rule
    if not isinstance(rule.test, Rise) or not (rule is UNACCEPTED or rule.count == "stuck" or rule.table == "reasons"):
        return False
    bins = np.arange(len(watch.frame))
    after = Attempts(watch.frame, (bins >= suspect.first) & (bins <= suspect.last))
    allowance = (lost_to_lower_cap if rule is UNACCEPTED else freed_by_higher_cap)(watch.before, after)
    if not allowance:
        return False
    evidence = suspect.baseline.above(np.array(suspect.seen), np.array(suspect.size), suspect.expected + allowance)
    return bool(evidence < watch.threshold(rule, suspect.first, suspect.last))
