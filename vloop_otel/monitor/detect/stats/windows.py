"""The windows of recent runs that are tested at the end of each bin."""

import numpy as np

from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.detect.data.frame import Array, Bins, down, running, up

LONGEST_S = 7 * DAY  # a third of the baseline, and enough for a loop with two runs an hour
# In runs, so that the method is the same at any rate. With steps of 1.4, one is within a fifth of any length.
_SIZES = np.ceil(8 * 1.4 ** np.arange(60))


def minutes_from(time: float) -> float:
    """How far back a test at this time looks at minutes. Older runs are taken by whole hours."""
    return down(time, HOUR) - HOUR


class Windows:
    """`first[w, t]` is the first bin of window `w` that ends with bin `ticks[t]`.

    A live evaluation has older runs only by the hour, while a backtest has them by the minute. Windows therefore
    start on the hour once they reach that far back, so that both test the very same ones.
    """

    def __init__(self, bins: Bins, since: float, until: float, *, by_hours: bool) -> None:
        self._start = bins.start
        self.ticks = np.arange(*bins.start.searchsorted((since, until)))
        hour = bins.start // HOUR * HOUR
        self._on_the_hour = bins.start.searchsorted(hour)
        self._horizon = hour[self.ticks] - (HOUR if by_hours else np.inf)
        self._oldest = bins.start.searchsorted(hour[self.ticks] - LONGEST_S)
        self.runs = running(bins.runs)
        reach = self.runs[self.ticks + 1]
        sizes = _SIZES[: _SIZES.searchsorted((reach - self.runs[self._oldest]).max(initial=0)) + 1]
        first = np.maximum(self.runs.searchsorted(reach - sizes[:, None], "right") - 1, self._oldest)
        self.first: Array = np.where(bins.start[first] < self._horizon, self._on_the_hour[first], first)

    def after(self, time: float) -> Array:
        """`first`, with every window cut short so that it does not reach back before `time`."""
        return self.first if time == -np.inf else np.maximum(self.first, self.floor(time))

    def floor(self, time: float) -> Array:
        """For each tick, the first bin that a window may start with if it must not reach back before `time`."""
        if time == -np.inf:
            return np.asarray(self._oldest)
        exact, rounded = self._start.searchsorted((time, up(time, HOUR)))
        return np.asarray(np.maximum(np.where(time < self._horizon, rounded, exact), self._oldest))

    def starts(self, tick: int, time: float) -> Array:
        """Every bin that a window ending at one tick could start with, not before `time`."""
        bins = np.arange(self.floor(time)[tick], self.ticks[tick] + 1)
        return np.asarray(bins[(self._start[bins] >= self._horizon[tick]) | (self._on_the_hour[bins] == bins)])
