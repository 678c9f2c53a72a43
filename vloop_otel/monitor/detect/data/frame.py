"""A loop's rollups as arrays."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vloop_otel.model.dimensions import DIMENSIONS

Array = NDArray[Any]
Rows = dict[str, Array]  # columns of equal length, in order of "start"; texts are codes of a `Names`

# The dimensions that say what does the work, the likeliest to have changed first. Attributes say what the work is.
DEPLOYED = tuple(d.name for d in sorted(DIMENSIONS, key=lambda d: d.scope == "process") if d.name != "environment")
ATTRIBUTE = "attributes."  # before an attribute's name, in that of its column


class Names:
    """Numbers the texts of one column, so that rows read at different times agree. The empty text is zero."""

    def __init__(self) -> None:
        self.texts = [""]
        self._codes = {"": 0}

    def code(self, text: str) -> int:
        if text not in self._codes:
            self._codes[text] = len(self.texts)
            self.texts.append(text)
        return self._codes[text]

    def codes(self, texts: Iterable[str]) -> Array:
        return np.array([self.code(text) for text in texts], np.int64)


@dataclass(frozen=True)
class Facts:
    """The rows of `runs`, `reasons` and `stages` for a stretch of time."""

    tables: dict[str, Rows]

    @property
    def runs(self) -> float:
        return float(self.tables["runs"]["runs"].sum(dtype=float))

    def between(self, start: float, end: float = np.inf) -> "Facts":
        cut = {name: slice(*rows["start"].searchsorted((start, end))) for name, rows in self.tables.items()}
        return Facts({name: {k: v[cut[name]] for k, v in rows.items()} for name, rows in self.tables.items()})

    @classmethod
    def joined(cls, parts: Sequence["Facts"]) -> Self:
        """A key that some parts lack is empty there."""
        keys = dict.fromkeys(key for part in parts for key in part.tables["runs"] if _is_work(key))

        def column(rows: Rows, name: str) -> Array:
            return rows[name] if name in rows else np.zeros(len(rows["start"]), np.int32)

        return cls(
            {
                table: {name: np.concatenate([column(p.tables[table], name) for p in parts]) for name in rows | keys}
                for table, rows in parts[0].tables.items()
            }
        )


class Bins:
    """The hours, minutes or instants in which a loop's runs ended, oldest first. None of them is empty."""

    def __init__(self, facts: Facts) -> None:
        runs = facts.tables["runs"]
        first = np.flatnonzero(np.concatenate((runs["start"][:1] > -np.inf, runs["start"][1:] != runs["start"][:-1])))
        self.start: Array = runs["start"][first]
        self.end: Array = runs["end"][first]
        self.runs: Array = np.add.reduceat(runs["runs"], first, dtype=float) if len(first) else np.zeros(0)

    def __len__(self) -> int:
        return len(self.start)

    def touching(self, stretches: Sequence[tuple[float, float]]) -> Array:
        """Which bins overlap any of these stretches of time."""
        touched = np.zeros(len(self), bool)
        for start, end in stretches:
            touched |= (self.end > start) & (self.start < end)
        return touched

    def newest(self, bins: Array, runs: int) -> Array:
        """Those of the marked bins that hold their last so many runs."""
        return np.asarray(bins & ((self.runs * bins)[::-1].cumsum()[::-1] - self.runs < runs))


class Frame(Bins):
    """Facts that can be summed by bin."""

    def __init__(self, facts: Facts, names: dict[str, Names]) -> None:
        super().__init__(facts)
        self.tables, self.names = facts.tables, names
        self.bin_of = {table: self._bins_of(rows["start"]) for table, rows in self.tables.items()}

    @property
    def attributes(self) -> list[str]:
        return [key for key in self.kinds_of_work if key != "task"]

    @cached_property
    def kinds_of_work(self) -> list[str]:
        """The keys that distinguish kinds of work: attributes, and the task where it was read."""
        return self._varying(sorted(filter(_is_work, self.tables["runs"])))

    @cached_property
    def dimensions(self) -> list[str]:
        """The keys by which these runs fall into segments."""
        return [*self._varying(DEPLOYED), *self.attributes]

    def only(self, kept: dict[str, Array]) -> "Frame":
        """The marked rows of each table."""
        tables = {table: {k: v[kept[table]] for k, v in rows.items()} for table, rows in self.tables.items()}
        return Frame(Facts(tables), self.names)

    def segment(self, key: str, value: str) -> "Frame":
        """The rows with this value, in the same bins, of which some are then empty."""
        part, code = copy(self), self.names[key].code(value)
        kept = {table: rows[key] == code for table, rows in self.tables.items()}
        part.tables, part.bin_of = self.only(kept).tables, {name: self.bin_of[name][kept[name]] for name in kept}
        part.runs = part.sums("runs", "runs")
        return part

    def _varying(self, keys: Sequence[str]) -> list[str]:
        rows = self.tables["runs"]
        return [key for key in keys if (rows[key] != rows[key][:1]).any()]

    def _bins_of(self, start: Array) -> Array:
        edges = np.concatenate(([0], start.searchsorted(self.start[1:]), [len(start)]))
        return np.arange(len(edges) - 1).repeat(edges[1:] - edges[:-1])

    def sums(self, table: str, column: str | Array) -> Array:
        """The sum by bin of a column, or of one value for each row."""
        return np.bincount(self.bin_of[table], self._values(table, column), len(self))

    def sums_by(self, table: str, column: str, key: str, codes: Array) -> Array:
        """A row of sums by bin for each of these values of `key`."""
        place = np.full(len(self.names[key].texts), len(codes))
        place[codes] = np.arange(len(codes))
        cells = place[self.tables[table][key]] * len(self) + self.bin_of[table]
        sums = np.bincount(cells, self.tables[table][column], (len(codes) + 1) * len(self))
        return sums.reshape(-1, len(self))[:-1]

    def totals_by(self, table: str, column: str | Array, key: str, bins: Array) -> Array:
        """The sum over the marked bins for every value of `key`, by its code."""
        values = self._values(table, column) * bins[self.bin_of[table]]
        return np.bincount(self.tables[table][key], values, len(self.names[key].texts))

    def _values(self, table: str, column: str | Array) -> Array:
        return self.tables[table][column] if isinstance(column, str) else column


def _is_work(key: str) -> bool:
    return key == "task" or key.startswith(ATTRIBUTE)


def down(time: float, unit: int) -> float:
    return time // unit * unit


def up(time: float, unit: int) -> float:
    return -(-time // unit) * unit


def running(values: Array) -> Array:
    """Running totals along the last axis, starting at zero."""
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    values.cumsum(axis=-1, out=totals[..., 1:])
    return totals


def between(totals: Array, first: Array | int, last: Array | int) -> Array:
    """The sum from bin `first` to bin `last`, given `running` totals."""
    return np.asarray(totals[last + 1] - totals[first])
