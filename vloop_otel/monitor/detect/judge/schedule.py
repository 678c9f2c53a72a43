"""Which runs make up a loop's baseline at a given moment, and when it is next learned.

The answer depends only on what came before that moment, so it is the same whenever and wherever it is worked out.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.alerts.accepts import Accept, Normal
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import Array, Bins, down
from vloop_otel.monitor.detect.data.source import History

LOOKBACK_S = 21 * DAY  # three of each weekday, so that a weekly rhythm can be seen to repeat
WARM_RUNS = 200  # gives mean attempts to about 5%
_LEAST_POOL = 50  # runs that must be left of those after a fault has cut the baseline short: about 10%
RELEARN = 1.5 ** np.arange(60)  # a young level is learned again each time its runs have grown by half
# The newest runs stay out of the baseline, so that it does not follow a change that has not been noticed yet.
_GUARD_S, _GUARD_RUNS, _GUARD_SHARE = 2 * DAY, 500, 0.2
# Until a loop has this much, its hours are too few to show its noise, and the baseline is learned from minutes.
_GROWN_RUNS, _GROWN_HOURS, _GROWN_HOURS_IF_SPARSE = 1500, 8, 48
_RECENT_S = 3 * HOUR  # after this long, whole hours are enough to show an accepted level
INSTANT = 0.0005  # times are kept to the millisecond, so this much before a bin's end is inside the bin


def as_accepted(alert: Alert, accepts: Sequence[Accept]) -> Alert:
    """For the detectors, an accepted alert ends with the last runs that the user can have seen."""
    return next((replace(alert, resolved_at=each.effective_at) for each in accepts if each.resolved(alert)), alert)


class Schedule:
    """The baseline's extent at time `now`, given the alerts and accepted levels known by then."""

    def __init__(
        self,
        history: History,
        now: float,
        alerts: Sequence[Alert],
        normals: Sequence[Normal],
        accepts: Sequence[Accept],
    ) -> None:
        self.history, self.now = history, now
        resets = [normal for normal in normals if normal.accepted_at <= now]
        dropped = {normal.accepted_at for normal in resets}
        accepts, upcoming = [a for a in accepts if a.effective_at <= now], [a for a in accepts if a.effective_at > now]
        self.accepted = {alert.id: accept for accept in accepts for alert in alerts if accept.resolved(alert)}
        self.alerts = [as_accepted(alert, accepts) for alert in alerts if alert.resolved_at not in dropped]
        self.pages = [alert for alert in self.alerts if alert.paging]
        self.incidents = [self.stretch(alert) for alert in self.alerts if alert.severity == "page" and not alert.firing]
        # While a page fires, the baseline stays as it was when the page began.
        self._moment = min([now, *(page.fired_at - INSTANT for page in self.pages)])
        self._fault = min((page.since for page in self.pages), default=np.inf)
        self.start = max([down(self._moment, DAY) - LOOKBACK_S, *(normal.since for normal in resets)])
        changes = [*(n.accepted_at for n in normals if n.accepted_at > now), *(a.effective_at for a in upcoming)]
        self.until = min([down(now, DAY) + DAY, *changes])
        self.accepts = sorted((a for a in accepts if a.since > self.start - LOOKBACK_S), key=lambda a: a.since)
        self._grown_at = self._first_grown(history.hours(self.start))
        self._change_at(self._grown_at)
        self.young = self._moment < self._grown_at  # the baseline needs minutes

    def stretch(self, alert: Alert) -> tuple[float, float]:
        """The time whose runs were not normal, by an alert's account."""
        return alert.since, self.accepted[alert.id].since if alert.id in self.accepted else alert.end

    def is_recent(self, accept: Accept) -> bool:
        return down(self.now, DAY) <= accept.effective_at + _RECENT_S

    def minutes_from(self, usual: float) -> float:
        """From when the baseline needs minutes, where windows need them from `usual`."""
        starts = [self.start if self.young else usual]
        for accept in self.accepts:
            # Another page may have cut short the runs that show the accepted level.
            brief = accept.since < self._fault < accept.since + _RECENT_S
            if brief or self.is_recent(accept):
                brief |= accept.effective_at < accept.since + _RECENT_S
                starts.append(down(accept.since if brief else accept.effective_at, HOUR))
        return max(min(starts), min(self.start, usual)) if len(starts) > 1 else starts[0]

    def pool(self, bins: Bins) -> Array:
        """Which bins the baseline is learned from, past incidents included. None, while the loop is warming up."""
        calm = ~bins.touching(self.incidents)
        runs = (bins.runs * calm).cumsum()
        if not self.young:
            cut = max(self._grown_at, down(self._moment, DAY))
            latest = cut - HOUR
        else:
            crossings = runs.searchsorted(WARM_RUNS * RELEARN)
            cuts = bins.end[crossings[crossings < len(bins)]]
            self._change_at(min(cuts[cuts > self._moment], default=np.inf))
            latest = cut = max(cuts[cuts <= self._moment], default=-np.inf)
        total = runs[bins.end <= cut].max(initial=0)
        newest = total - runs[bins.end <= cut - _GUARD_S].max(initial=0)
        guard = min(_GUARD_SHARE * total, max(newest, _GUARD_RUNS))
        pool = (runs - bins.runs / 2 <= total - guard) & (bins.end <= min(latest, self._fault))
        return np.asarray(pool & (bins.runs @ (pool & calm) >= _LEAST_POOL))

    def _first_grown(self, hours: Bins) -> float:
        usable = ~hours.touching(self.incidents)
        count = np.arange(1, np.count_nonzero(usable) + 1)
        enough = (hours.runs[usable].cumsum() >= _GROWN_RUNS) & (count >= _GROWN_HOURS)
        return float(min(hours.end[usable][enough | (count >= _GROWN_HOURS_IF_SPARSE)][:1], default=np.inf))

    def _change_at(self, time: float) -> None:
        if self._fault == np.inf and time > self._moment:
            self.until = min(self.until, float(time))
