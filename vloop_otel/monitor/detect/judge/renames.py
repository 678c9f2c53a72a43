"""Distinguishes a known cause under a new fingerprint from a new cause.

The store gives history today's fingerprints where it can. Where it cannot, as when reasons were not captured, the
counts still show it: a known cause gains only what the old fingerprints lose.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import Array, Frame, between, running
from vloop_otel.monitor.store.causes.lineage import Lineage

_FADED = 0.75  # a fingerprint that is still sent has given rejections away if less than this is left of its rate
_SETTLED_RUNS = 100  # since the first up-to-date sender, enough to show what a cause has inherited
# An alert's cause passes to fingerprints that gained at least this share of the first so many runs that it lost.
_SUCCESSOR_SHARE, _FIRST_LOST = 1 / 8, 30


class Renames:
    """`calm` and `pool` mark the baseline's bins, without and with past incidents."""

    def __init__(self, frame: Frame, lineage: Lineage, calm: Array, pool: Array, alerts: Sequence[Alert]) -> None:
        self._frame, self._lineage, self._calm, self._pool, self._alerts = frame, lineage, calm, pool, alerts
        self._names = frame.names["fingerprint"]
        self._since = min(lineage.sent.values(), default=np.inf)
        self._of_alerts: dict[tuple[str, float], set[str]] = {}
        self._pools: dict[str, tuple[set[str], set[str]]] = {}

    def of(self, alert: Alert) -> set[str]:
        """The fingerprints that an alert's cause has now, its own among them."""
        if (key := (alert.subject, alert.fired_at)) not in self._of_alerts:
            found = self._successors(alert)
            self._of_alerts[key] = found | self._took_over(found, alert) if self.in_doubt(alert) else found
        return self._of_alerts[key]

    def in_doubt(self, alert: Alert) -> bool:
        return bool(self._lineage.sent and self._successors(alert) & self._lineage.unsure.keys())

    def counts(self, column: str, values: set[str]) -> Array:
        """The sum by bin of these causes."""
        rows = self._frame.tables["reasons"]
        return self._frame.sums("reasons", rows[column] * np.isin(rows["fingerprint"], self._names.codes(values)))

    def inherited(self, column: str, value: str, first: Array | int, last: Array | int) -> Array | float:
        """How much of a cause's rate above its baseline, from bin `first` to bin `last`, came from old fingerprints."""
        if value not in self._lineage.sent or not self._calm.any():
            return 0
        runs, (losers, gainers) = self._frame.runs, self._losers_and_gainers(column)
        groups = (({value}, 1), (losers - {value}, -1), (gainers | {value}, 1))
        shifts = [sign * self._beyond_baseline(self.counts(column, values)) for values, sign in groups]
        size = np.maximum(between(running(runs), first, last), 1)
        own, lost, gained = (between(running(shift), first, last) / size for shift in shifts)

        def before_window(bins: Array) -> tuple[Array, list[Array]]:
            size = running(runs * bins)[first]
            known = size >= _SETTLED_RUNS
            return known, [known * running(shift * bins)[first] / np.maximum(size, 1) for shift in shifts]

        # What was handed over before the window is known. What is lost within it is shared among all that gain.
        _, (own_before, lost_before, gained_before) = before_window(self._settled)
        more = np.maximum(own - own_before, 0)
        share = np.clip((lost - lost_before) / np.maximum(np.maximum(gained - gained_before, more), 1e-9), 0, 1)
        meanwhile = np.maximum(np.minimum(own_before, lost_before), 0) + more * share
        # Once the last old sender has gone, nothing more is handed over.
        gone = self._frame.start > max(self._lineage.unsure.values(), default=0)
        complete, (own_since, lost_since, _) = before_window(self._settled & gone)
        return np.where(complete, np.maximum(np.minimum(own_since, lost_since), 0), meanwhile)

    @cached_property
    def _settled(self) -> Array:
        """The bins after the baseline in which up-to-date senders ran, and no page fired."""
        pages = [(a.since, a.end) for a in self._alerts if a.severity == "page"]
        return np.asarray((self._frame.start >= self._since) & ~self._pool & ~self._frame.touching(pages))

    def _losers_and_gainers(self, column: str) -> tuple[set[str], set[str]]:
        if column not in self._pools:
            frame, lineage = self._frame, self._lineage
            both = list(lineage.unsure.keys() & lineage.sent.keys())
            codes = self._names.codes(both)
            usual, now = (self._rates(column, bins) for bins in (self._calm, ~self._pool & (frame.end > self._since)))
            kept = {value for value, code in zip(both, codes, strict=True) if now[code] >= _FADED * usual[code]}
            losers = lineage.unsure.keys() - kept
            self._pools[column] = losers, lineage.sent.keys() - losers
        return self._pools[column]

    def _took_over(self, values: set[str], alert: Alert) -> set[str]:
        frame, column = self._frame, "stuck" if alert.name == "RepeatedRejection" else "runs"
        after = frame.end > max(self._since, alert.fired_at)
        before = (frame.end > alert.since) & ~after
        sent, own = list(self._lineage.sent), self.counts(column, values)
        lost = ((own @ before / max(frame.runs @ before, 1) * frame.runs - own) * after).cumsum()
        after &= np.maximum.accumulate(np.append(0, lost[:-1])) < _FIRST_LOST
        if not after.any() or (total := lost[after][-1]) <= 0:
            return set()
        codes = self._names.codes(sent)
        gained = (self._rates(column, after) - self._rates(column, before)) * (frame.runs @ after)
        return {value for value, code in zip(sent, codes, strict=True) if gained[code] >= _SUCCESSOR_SHARE * total}

    def _beyond_baseline(self, counts: Array) -> Array:
        runs = self._frame.runs
        return np.asarray(counts - runs * (counts @ self._calm) / (runs @ self._calm))

    def _rates(self, column: str, bins: Array) -> Array:
        totals = self._frame.totals_by("reasons", column, "fingerprint", bins)
        return np.asarray(totals / max(self._frame.runs @ bins, 1))

    def _successors(self, alert: Alert) -> set[str]:
        return {alert.subject, *self._lineage.successors.get(alert.subject, ())}
