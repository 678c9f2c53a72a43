"""A loop's rollups as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = dict[str, Array]  # columns of equal length, in order of "start"; texts are codes of a `Names`


class Names:
    """Numbers the texts of one column, so that rows read at different times agree."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._codes: dict[str, int] = {}

    def code(self, text: str) -> int:
        if text not in self._codes:
            self._codes[text] = len(self.texts)
            self.texts.append(text)
        return self._codes[text]


@dataclass(frozen=True)
class Facts:
    """The rows of `runs`, `reasons` and `stages` for a stretch of time."""

    tables: dict[str, Rows]

    def between(self, start: float, end: float) -> "Facts":
        cut = {name: slice(*rows["start"].searchsorted((start, end))) for name, rows in self.tables.items()}
        return Facts({name: {k: v[cut[name]] for k, v in rows.items()} for name, rows in self.tables.items()})

    @classmethod
    def joined(cls, parts: Sequence["Facts"]) -> Self:
        return cls(
            {
                name: {column: np.concatenate([part.tables[name][column] for part in parts]) for column in rows}
                for name, rows in parts[0].tables.items()
            }
        )


class Bins:
    """The hours, minutes or instants in which a loop's runs ended, oldest first. None of them is empty."""

    def __init__(self, runs: Rows) -> None:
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


class Frame(Bins):
    """Facts that can be summed by bin."""

    def __init__(self, facts: Facts, names: dict[str, Names]) -> None:
        super().__init__(facts.tables["runs"])
        self.tables, self.names = facts.tables, names
        self.bin_of = {table: self._bins_of(rows["start"]) for table, rows in self.tables.items()}

    def _bins_of(self, start: Array) -> Array:
        edges = np.concatenate(([0], start.searchsorted(self.start[1:]), [len(start)]))
        return np.arange(len(edges) - 1).repeat(edges[1:] - edges[:-1])

    def sums(self, table: str, column: str) -> Array:
        return np.bincount(self.bin_of[table], self.tables[table][column], len(self))

    def sums_by(self, table: str, column: str, key: str, codes: Array) -> Array:
        """A row of sums by bin for each of these values of `key`."""
        place = np.full(len(self.names[key].texts), len(codes))
        place[codes] = np.arange(len(codes))
        cells = place[self.tables[table][key]] * len(self) + self.bin_of[table]
        sums = np.bincount(cells, self.tables[table][column], (len(codes) + 1) * len(self))
        return sums.reshape(-1, len(self))[:-1]

    def totals_by(self, table: str, column: str, key: str, bins: Array) -> Array:
        """The sum over the marked bins for every value of `key`, by its code."""
        rows = self.tables[table]
        return np.bincount(rows[key], rows[column] * bins[self.bin_of[table]], len(self.names[key].texts))


def down(time: float, unit: int) -> float:
    return time // unit * unit


def up(time: float, unit: int) -> float:
    return -(-time // unit) * unit


def running(values: Array) -> Array:
    """Running totals along the last axis, starting at zero, so that bins i to j sum to `totals[j + 1] - totals[i]`."""
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    values.cumsum(axis=-1, out=totals[..., 1:])
    return totals
