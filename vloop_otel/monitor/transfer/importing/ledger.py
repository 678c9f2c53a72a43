"""The account of one import: what was taken, what was left and why, and what was assumed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted

EXAMPLES = 10


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    return repr(value[:60] + "..." if isinstance(value, str) and len(value) > 63 else value)


@dataclass
class Ledger:
    skip_bad: bool = False
    attempts: int = 0
    runs: int = 0
    labels: int = 0
    already_stored: int = 0
    skipped: int = 0
    expired: int = 0
    loops: set[str] = field(default_factory=set)
    examples: list[str] = field(default_factory=list)  # the first skipped rows
    _notes: Counter[tuple[str, str]] = field(default_factory=Counter)

    def reject(self, bad: NDArray[np.bool_], explain: Callable[[int], str]) -> None:
        """Stop at the first bad row, or count them all. `explain` gives the place and cause of the row at an index."""
        at = np.flatnonzero(bad).tolist()
        if at and not self.skip_bad:
            raise InputError(f"{explain(at[0])}\nNothing was stored. Fix the row, or add --skip-bad to take the rest.")
        self.skipped += len(at)
        self.examples += map(explain, at[: EXAMPLES - len(self.examples)])

    def note(self, text: str) -> None:
        self._notes[text, ""] = 1

    def tally(self, number: int, noun: str, text: str) -> None:
        """Add to a note that reads `text: 3 nouns.`"""
        if number:
            self._notes[text, noun] += int(number)

    @property
    def notes(self) -> list[str]:
        return [f"{text}: {counted(n, noun)}." if noun else text for (text, noun), n in self._notes.items()]
