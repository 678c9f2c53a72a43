"""How a file writes dates and decimals: told by the user, or shown by its values, but never guessed."""

from collections.abc import Callable
from dataclasses import dataclass, field


class AmbiguousError(Exception):
    """A value has two readings. It is no bad row: the whole file needs an option."""

    index = 0  # of the row in its batch


@dataclass
class Convention:
    given: str | None
    look_ahead: Callable[["Convention"], None]  # shows it the rest of the file, until it is settled
    _possible: set[str] | None = None
    _relied_on: set[str] = field(default_factory=set)
    _looked: bool = False

    def observe(self, readings: set[str]) -> None:
        """Take in a value that can be read only in these ways."""
        if readings:
            self._possible = readings if self._possible is None else self._possible & readings

    @property
    def settled(self) -> bool:
        return self._possible is not None and len(self._possible) <= 1

    @property
    def contradicted(self) -> bool:
        """Whether rows were read in a way that later rows rule out."""
        return self._possible is not None and not self._relied_on <= self._possible

    def choose(self, readings: set[str], usual: str | None = None) -> str | None:
        """Which of several readings holds here. `usual` serves only where the file shows nothing either way."""
        if self.given:
            return self.given
        if not self.settled and not self._looked:
            self._looked = True
            self.look_ahead(self)
        left = readings if self._possible is None else readings & self._possible
        if len(left) == 1:
            self._relied_on |= left
            return next(iter(left))
        return usual if usual in left else None
