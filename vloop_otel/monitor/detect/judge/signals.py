"""A rule's ratio, bin by bin."""

import numpy as np

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, Array, Frame, between, running
from vloop_otel.monitor.detect.judge.rules import Rule
from vloop_otel.reasons.fingerprint import fingerprint

# No model, a rejection without a reason, or what lay beyond a limit on names: nothing to point at.
UNNAMED = ("", fingerprint("").id, "(other)")
_CHUNK = 256  # values of a key that are summed at once, which bounds the memory


class Signal:
    """`count / size` for one value of a rule's key."""

    def __init__(self, rule: Rule, value: str, size: Array, count: Array) -> None:
        self.rule, self.value, self.size, self.count = rule, value, size, count
        self._sizes, self._counts = running(size), running(count)

    def over(self, first: Array | int, last: Array | int) -> tuple[Array, Array]:
        """The ratio and its size from bin `first` to bin `last`."""
        size = between(self._sizes, first, last)
        return between(self._counts, first, last) / np.maximum(size, 1e-9), size


class Signals:
    """Several values of a key, one to a row, with running totals. Rows that share a size have one row of it."""

    def __init__(self, frame: Frame, rule: Rule, values: list[str]) -> None:
        def by_bin(column: str) -> Array:
            if not rule.key:
                return frame.sums(figure.table, column)[None]
            return frame.sums_by(figure.table, column, rule.key, frame.names[rule.key].codes(values))

        self.rule, self.values, figure = rule, values, rule.figure
        self.size, self.count = by_bin(figure.per) if figure.per else frame.runs[None], by_bin(figure.count)
        self.sizes, self.counts = running(self.size), running(self.count)

    def __getitem__(self, row: int) -> Signal:
        return Signal(self.rule, self.values[row], self.size[row % len(self.size)], self.count[row])


class Terms:
    """A signal row by row, so that it can be summed by any key."""

    def __init__(self, frame: Frame, rule: Rule, value: str) -> None:
        figure, rows = rule.figure, frame.tables[rule.figure.table]
        own = rows[rule.key] == frame.names[rule.key].code(value) if rule.key else 1
        self._frame, self._count_table, self._count = frame, figure.table, rows[figure.count] * own
        self._table = figure.table if figure.per else "runs"
        self._size = rows[figure.per] * own if figure.per else frame.tables["runs"]["runs"]

    def by(self, key: str, bins: Array) -> tuple[Array, Array]:
        """The size and the count over the marked bins for every value of `key`, by its code."""
        return self.weigh_by(1, key, bins), self._frame.totals_by(self._count_table, self._count, key, bins)

    def own_levels(self, work: dict[str, Array]) -> Array | int:
        """For each row, how far its kind of work usually lies above the average."""
        rows = self._frame.tables[self._table]
        return sum(np.append(levels, 0).take(rows[key], mode="clip") for key, levels in work.items())

    def weigh(self, levels: Array | int) -> Array:
        """The count in each bin, were each row at its level."""
        return self._frame.sums(self._table, self._size * levels)

    def weigh_by(self, levels: Array | int, key: str, bins: Array) -> Array:
        return self._frame.totals_by(self._table, self._size * levels, key, bins)


def elsewhere(alert: Alert, signal: Signal) -> bool:
    """Whether an alert is about one value of an attribute, and a signal about another."""
    value = (alert.segment or {}).get(signal.rule.dimension, signal.value)
    return signal.rule.key.startswith(ATTRIBUTE) and value != signal.value


def worth_testing(frame: Frame, rule: Rule, first_bin: int) -> list[list[str]]:
    """The values of a rule's key whose count has grown since a bin and is large enough to fire, some at a time."""
    rows = frame.tables[rule.figure.table]
    fresh = slice(frame.bin_of[rule.figure.table].searchsorted(first_bin), None)
    counted = rows[rule.figure.count][fresh] > 0
    if not counted.any():
        return []
    if not rule.key:
        return [[""]]
    keys, texts = rows[rule.key], frame.names[rule.key].texts
    enough = np.bincount(keys, rows[rule.figure.count]) >= rule.least
    codes = np.flatnonzero(enough & (np.bincount(keys[fresh], counted, len(enough)) > 0))
    values = [texts[code] for code in codes if texts[code] not in UNNAMED or rule.key == "stage"]
    return [values[at : at + _CHUNK] for at in range(0, len(values), _CHUNK)]
