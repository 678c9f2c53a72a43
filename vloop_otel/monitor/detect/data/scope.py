"""Finds the scopes of loops, and with them the environment that continues the runs that named none."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.scope import Scope, environment_arrivals
from vloop_otel.monitor.store.engine import Row

_HANDOVER_S = 2 * DAY  # how long a rolling upgrade may take, from the first run that names an environment
_USUAL_S = 7 * DAY  # over which the rate of runs before that is taken
_FELL_TO = 0.5  # of that rate: on average, what is left of the old senders in an upgrade that takes the whole time
_MISSED_RUNS = 5  # fewer missing runs are chance, and no sign that their senders now name an environment
_STRAGGLERS = 0.1  # if more than this share of a week's nameless runs still come afterwards, they never stopped
_PRODUCTION = re.compile(r"prod|prd|live", re.IGNORECASE)


class Scopes:
    """Says which of some scopes a run, an alert or an accept belongs to."""

    def __init__(self, scopes: Iterable[Scope]) -> None:
        self.by_loop: dict[str, list[Scope]] = defaultdict(list)
        for scope in scopes:
            self.by_loop[scope.loop].append(scope)

    def of(self, loop: str, environment: str, time: float) -> Scope:
        """Where no run has ended yet, there is no scope among the known ones."""
        known = (scope for scope in self.by_loop.get(loop, ()) if scope.holds(environment, time))
        return next(known, Scope(loop, environment))

    def group(self, records: Iterable[Any], time: str) -> defaultdict[Scope, list[Any]]:
        """The records of each scope. They have a `loop`, an `environment` and an attribute named `time`."""
        found = defaultdict(list)
        for record in records:
            found[self.of(record.loop, record.environment, getattr(record, time))].append(record)
        return found


def find_scopes(store: Store, present: Collection[tuple[str, str]], now: float) -> list[Scope]:
    """A scope for each of these loops and environments."""
    named = {loop for loop, environment in present if environment}
    loops = [loop for loop, environment in present if not environment and loop in named]
    arrivals = environment_arrivals(store, loops, int(now) + 1, _USUAL_S, _HANDOVER_S)
    arrivals.sort(key=lambda row: (bool(_PRODUCTION.match(row["named"])), row["own"], row["named"]))
    successors = {row["loop"]: row for row in arrivals if _took_over(row, now)}  # of several, the last
    handovers = {
        (loop, environment): row["first"] // HOUR * HOUR + _HANDOVER_S
        for loop, row in successors.items()
        for environment in ("", row["named"])
    }
    return [Scope(*place, handovers.get(place, 0)) for place in sorted({*present, *handovers})]


def _took_over(row: Row, now: float) -> bool:
    """Whether an environment's runs began as those without one fell off.

    Staging is often upgraded first, while the nameless runs go on, so being the first to appear is not enough.
    """
    age = row["first"] - row["oldest"]
    expected = row["before"] * min(now - row["first"], _HANDOVER_S) / max(age, MINUTE)
    if not _PRODUCTION.match(row["named"]):  # it may only have begun in a pause of theirs, such as a weekend
        missed = row["last_week"] if age > _USUAL_S - _HANDOVER_S else expected
        if missed < _MISSED_RUNS or row["later"] > row["before"] * _STRAGGLERS:
            return False
    return bool(row["before"] and row["after"] <= expected * _FELL_TO and row["own"] > row["after"])
