"""One request for a view: what it asks for, and how far what it is shown can be trusted."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import MINUTE
from vloop_otel.monitor.alerts.state import last_evaluated
from vloop_otel.monitor.console.links import ALL_TIME, IN_QUERY, PERIODS, Links
from vloop_otel.monitor.console.templating import render
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.keys import require_exact, require_names
from vloop_otel.monitor.store.queries.loops import last_runs
from vloop_otel.monitor.store.selection import Selection, parse_selection

SELECTING = ("since", "until", "environment", "where")
_GRACE_S = 60  # beyond two intervals, before an evaluation is late

Choice = TypeVar("Choice", bound=str)


@dataclass(frozen=True)
class Visit:
    store: Store
    settings: Settings
    links: Links
    interval_s: float
    failing: bool = False  # this server's latest evaluation failed

    @property
    def now(self) -> float:
        return self.links.now

    @cached_property
    def evaluated_at(self) -> float | None:
        return last_evaluated(self.store)

    @property
    def current(self) -> bool:
        """Whether the absence of an alert means anything."""
        late = self.evaluated_at is None or self.now > self.evaluated_at + 2 * self.interval_s + _GRACE_S
        return not (late or self.failing)

    def takes(self, *names: str) -> None:
        """A misspelt filter must not pass for a view in which nothing is wrong."""
        for name, _ in self.links.query:
            if name not in names:
                raise InputError(f"This view has no parameter {name!r}. It takes {', '.join(names) or 'none'}.")
            if name != "where" and len(self.links.values(name)) > 1:
                raise InputError(f"The parameter {name} is given twice.")

    def text(self, name: str) -> str | None:
        """A form sends its empty fields too, so an empty value is no value."""
        return next(iter(self.links.values(name)), None)

    def named(self, in_path: str, parameter: str) -> str:
        """A name that no path can hold comes as this parameter."""
        given = self.text(parameter)
        if given is not None and in_path not in (given, IN_QUERY):
            raise InputError(f"The address names both {in_path!r} and {given!r}.")
        return given or in_path

    def choice(self, name: str, choices: Collection[Choice]) -> Choice | None:
        given = self.text(name)
        if given is not None and given not in choices:
            raise InputError(f"{name} cannot be {given!r}. Choose from: {', '.join(choices)}.")
        return next((choice for choice in choices if choice == given), None)

    def number(self, name: str, least: int = 0) -> int | None:
        if (given := self.text(name)) is None:
            return None
        if not (given.isdecimal() and len(given) < 10 and int(given) >= least):
            raise InputError(f"{name} takes a whole number from {least}, not {given!r}.")
        return int(given)

    def selection(self, loop: str | None = None) -> Selection:
        since = None if self.text("since") == ALL_TIME else self.text("since")
        where = self.links.values("where")
        selection = parse_selection(self.now, loop, since, self.text("until"), self.text("environment"), where)
        if selection.until is not None and (selection.since or 0) >= selection.until:
            raise InputError("The period ends before it begins. Give an `until` that is later than `since`.")
        require_names(self.store, selection)
        return selection

    def recent(self, selection: Selection, shortest: str, last_run: float | None) -> Selection:
        """Unless the reader chose a period, the shortest usual one that holds a run. Its totals are exact."""
        if not (self.text("since") or self.text("until")):
            starts = (self.now - seconds for seconds in PERIODS.values() if seconds >= PERIODS[shortest])
            selection = replace(selection, since=next((at for at in starts if at <= (last_run or self.now)), None))
        require_exact(self.store, selection)
        return selection

    def last_ended(self, selection: Selection) -> tuple[dict[str, int], list[str]]:
        """When each selected loop last ended a run in the selected environment, and all of their environments."""
        places = last_runs(self.store, selection.loop)
        ordered = sorted((at, loop) for (loop, own), at in places.items() if selection.environment in (None, own))
        return {loop: at for at, loop in ordered}, sorted({own for _, own in places if own})

    def extent(self, selection: Selection) -> tuple[float, float]:
        """From the first selected run to the last."""
        rows = totals(self.store, selection, {"first": figures.FIRST_AT, "last": figures.LAST_AT})
        first = min((row["first"] for row in rows), default=self.now)
        return first, max((row["last"] + MINUTE for row in rows), default=self.now)

    def show(self, template: str, **values: Any) -> str:
        return render(template, self.links, visit=self, **values)
