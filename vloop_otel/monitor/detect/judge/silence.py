"""What follows from a loop having no runs. It is judged by whole hours."""

from collections.abc import Iterator

import numpy as np

from vloop_otel.model.units import DAY, HOUR, duration, when
from vloop_otel.monitor.alerts.alert import Alert, place_of
from vloop_otel.monitor.detect.data.frame import Bins, up
from vloop_otel.monitor.store.detection.scope import Scope

NAME = "LoopSilent"
EXPIRY_S = 7 * DAY  # an alert is resolved once its loop has had no runs for this long
_HABIT_S = 14 * DAY  # holds two weekends
_REGULAR_HOURS, _REGULAR_SPAN_S = 7, DAY  # a loop with fewer active hours, or a shorter life, was someone's trial
_MISSED_RUNS = 30  # at its usual rate, a pause that long does not happen by chance
_LONGEST_CHANCE_S = DAY / 2  # but a sparse loop is not given longer for them, so that it is missed the same day
_LONGER = 2  # times its longest pause, which may well be passed by a little


def silences(scope: Scope, hours: Bins, since: float, now: float) -> Iterator[Alert]:
    """An alert for each pause, not over before `since`, that is far longer than any in the two weeks before it."""
    resumed = np.append(hours.start[1:], now)[: len(hours)]
    for last in np.flatnonzero((resumed - hours.end >= HOUR) & (resumed >= since)):
        quiet = float(hours.end[last])
        first = hours.start.searchsorted(quiet - _HABIT_S)
        span, runs = quiet - hours.start[first], hours.runs[first : last + 1].sum()
        if last - first + 1 < _REGULAR_HOURS or span < _REGULAR_SPAN_S:
            continue
        longest = float((resumed - hours.end)[first:last].max())
        patience = max(_LONGER * longest, min(_MISSED_RUNS * span / runs, _LONGEST_CHANCE_S), HOUR)
        deadline = up(quiet + patience, HOUR)
        if deadline <= resumed[last] and patience < EXPIRY_S:
            pause = f"never paused for more than {duration(longest + 2 * HOUR)}" if longest else "ran in every hour"
            yield Alert(
                name=NAME,
                loop=scope.loop,
                environment=scope.environment,
                severity="ticket",
                fired_at=float(deadline),
                since=quiet,
                summary=f"{place_of(scope.loop, scope.environment)}: no runs since {when(quiet)}",
                explanation=f"In the {duration(span)} before that it had {runs:,.0f} runs and {pause}.",
                details={"runs_a_day": runs * DAY / span, "longest_pause_s": longest},
            )


def ended_by_silence(alert: Alert, hours: Bins) -> float:
    """When a firing alert ends, if no other runs come: for want of runs or, for LoopSilent, because they came back."""
    later = hours.end > (alert.since if alert.name == NAME else alert.fired_at - HOUR)
    ends, starts = hours.end[later], np.append(hours.start[later], np.inf)
    if alert.name == NAME:
        ended = max(min(starts[0], alert.since + EXPIRY_S), alert.fired_at)
    else:
        ends = np.append(up(alert.fired_at, HOUR), ends)
        ended = ends[(starts - ends >= EXPIRY_S).argmax()] + EXPIRY_S
    return float(ended)
