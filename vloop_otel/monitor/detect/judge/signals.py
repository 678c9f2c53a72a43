"""A rule's ratio, bin by bin."""

from dataclasses import dataclass

import numpy as np

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Array, Frame, running
from vloop_otel.monitor.detect.judge.rules import Rule
from vloop_otel.reasons.fingerprint import fingerprint

# No model, a rejection without a reason, or what lay beyond a limit on names: nothing to point at.
UNNAMED = ("", fingerprint("").id, "(other)")
_CHUNK = 256  # values of a key that are summed at once


class Signal:
    """`count / size` for one value of a rule's key."""

    def __init__(self, rule: Rule, value: str, size: Array, count: Array) -> None:
        self.rule, self.value, self.size, self.count = rule, value, size, count
        self._sizes, self._counts = running(size), running(count)

    def over(self, first: Array | int, last: Array | int) -> tuple[Array, Array]:
        """The ratio and its size from bin `first` to bin `last`."""
        size = self._sizes[last + 1] - self._sizes[first]
        return (self._counts[last + 1] - self._counts[first]) / np.maximum(size, 1e-9), size


class Terms:
    """A signal row by row, so that it can be summed by any key."""

    def __init__(self, frame: Frame, rule: Rule, value: str) -> None:
        rows = frame.tables[rule.table]
        own = rows[rule.key] == frame.names[rule.key].code(value) if rule.key else 1
        self.frame, self.count_table, self.count = frame, rule.table, rows[rule.count] * own
        self.size_table = rule.table if rule.per else "runs"
        self.size = rows[rule.per] * own if rule.per else frame.tables["runs"]["runs"]

    def by(self, key: str, bins: Array) -> tuple[Array, Array]:
        """The size and the count over the marked bins for every value of `key`, by its code."""
        sides = (self.size_table, self.size), (self.count_table, self.count)
        size, count = (self.frame.totals_by(table, values, key, bins) for table, values in sides)
        return size, count


@dataclass(frozen=True)
class Signals:
    """Several values of a key, one to a row, with running totals. Rows that share a size have one row of it."""

    values: list[str]
    size: Array
    count: Array
    sizes: Array
    counts: Array

    @classmethod
    def of(cls, frame: Frame, rule: Rule, values: list[str]) -> "Signals":
        def by_bin(column: str) -> Array:
            if rule.key is None:
                return frame.sums(rule.table, column)[None]
            codes = [frame.names[rule.key].code(value) for value in values]
            return frame.sums_by(rule.table, column, rule.key, np.array(codes))

        size, count = by_bin(rule.per) if rule.per else frame.runs[None], by_bin(rule.count)
        return cls(values, size, count, running(size), running(count))

    def one(self, rule: Rule, row: int) -> Signal:
        return Signal(rule, self.values[row], self.size[row % len(self.size)], self.count[row])


def elsewhere(alert: Alert, signal: Signal) -> bool:
    """Whether an alert is about one value of an attribute, and a signal about another."""
    key = signal.rule.key or ""
    value = (alert.segment or {}).get(key.removeprefix(ATTRIBUTE), signal.value)
    return key.startswith(ATTRIBUTE) and value != signal.value


def worth_testing(frame: Frame, rule: Rule, first_bin: int) -> list[list[str]]:
    """The values of a rule's key whose count has grown since a bin and is large enough to fire, some at a time."""
    rows = frame.tables[rule.table]
    fresh = slice(frame.bin_of[rule.table].searchsorted(first_bin), None)
    counted = rows[rule.count][fresh] > 0
    if not counted.any():
        return []
    if rule.key is None:
        return [[""]]
    keys, texts = rows[rule.key], frame.names[rule.key].texts
    enough = np.bincount(keys, rows[rule.count]) >= rule.least
    codes = np.flatnonzero(enough & (np.bincount(keys[fresh], counted, len(enough)) > 0))
    values = [texts[code] for code in codes if texts[code] not in UNNAMED or rule.key == "stage"]
    return [values[at : at + _CHUNK] for at in range(0, len(values), _CHUNK)]
