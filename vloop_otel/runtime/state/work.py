"""What a run with `agent=True` remembers beyond its attempts. Callers hold the run's lock."""

from vloop_otel.model.events import Event
from vloop_otel.runtime.state.candidates import digest


class Work:
    def __init__(self) -> None:
        self.model = ""  # of the latest model call, which is the one that asks for the next change
        self.paid = False  # whether model calls have reported what the changes cost
        self.rejected_first: dict[tuple[int, str], bool] = {}  # by attempt and stage
        self._changes: str | None = None  # a hash of this attempt's, or None if one could not be seen
        self._sha = ""
        self._before: tuple[str | None, str] = (None, "")

    def spent(self, event: Event) -> None:
        self.model = event.get("model", self.model)
        self.paid = self.paid or not event.keys().isdisjoint(("usd", "input_tokens", "output_tokens"))

    def begin_attempt(self) -> None:
        self._before, self._changes, self.rejected_first = (self._changes, self._sha), "", {}

    def change(self, mark: str, attempt: int) -> str:
        """The candidate's hash after a change. Only the previous attempt's changes, made again, give its hash."""
        if not mark or self._changes is None:
            self._changes, self._sha = None, ""
        else:
            self._changes = digest(self._changes + mark)
            self._sha = self._before[1] if self._changes == self._before[0] else digest(f"{attempt} {self._changes}")
        return self._sha
