"""What has a baseline and incidents of its own, and which of those have runs to judge."""

from dataclasses import dataclass

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection, has_value

_ARRIVALS = """
SELECT loop, environment, toUInt32(min(slot)) AS first FROM runs_1m FINAL
WHERE (loop, environment, toStartOfHour(slot)) IN (
    SELECT loop, environment, min(slot) FROM runs_1h FINAL
    WHERE has({loops:Array(String)}, loop) AND environment != '' GROUP BY loop, environment
) AND slot < {now:UInt32} GROUP BY loop, environment
"""
_AROUND = """
WITH first + {handover:UInt32} AS handover, runs * (environment = '') AS nameless
SELECT loop, named, first, toUInt32(minIf(slot, environment = '')) AS oldest,
    sumIf(nameless, slot < first) AS before, sumIf(nameless, slot > first AND slot < handover) AS after,
    sumIf(nameless, slot >= handover) AS later,
    sumIf(nameless, slot + {usual:UInt32} < least(handover, {now:UInt32})) AS last_week,
    sumIf(runs, environment = named AND slot < handover) AS own
FROM runs_1m FINAL JOIN (
    SELECT (arrayJoin({arrivals:Array(Tuple(String, String, UInt32))}) AS it).1 AS of_loop, it.2 AS named, it.3 AS first
) AS arrival ON loop = of_loop
WHERE has({loops:Array(String)}, loop) AND slot >= {start:UInt32} AND slot < {now:UInt32}
    AND slot + {usual:UInt32} >= first AND slot < first + {usual:UInt32}
GROUP BY loop, named, first
"""
_CHANGES = """
SELECT loop, environment, max(revision) AS newest, toUInt32(max(slot)) AS latest,
    toUInt32(any(evaluated_at)) AS evaluated, toUInt32(minIf(slot, revision > seen)) AS changed
FROM (
    SELECT toString(loop) AS loop, toString(environment) AS environment, slot, max(revision) AS revision
    FROM runs_1h WHERE slot >= {start:UInt32} AND slot < {now:Float64} GROUP BY ALL
) AS hours LEFT JOIN (
    SELECT toString(loop) AS loop, toString(environment) AS environment, evaluated_at, seen FROM loop_status FINAL
) AS status USING (loop, environment)
GROUP BY loop, environment
"""


@dataclass(frozen=True)
class Scope:
    """One loop in one environment. `handover` is set where a named environment continues the runs that named none.

    Those that ended before it belong to that environment, with their alerts, and only later ones to the nameless.
    """

    loop: str
    environment: str = ""
    handover: float = 0

    def holds(self, environment: str, time: float) -> bool:
        return environment == self.environment if environment else (time < self.handover) == bool(self.environment)

    def where(self, time: str) -> str:
        """`holds` as SQL."""
        nameless = f"{time} {'<' if self.environment else '>='} {self.handover:.0f}"
        named = has_value("environment", self.environment)
        return f"{has_value('loop', self.loop)} AND if(environment = '', {nameless}, {named})"


def environment_arrivals(store: Store, loops: list[str], now: int, usual: int, handover: int) -> list[Row]:
    """For each `named` environment of these loops, the runs within `usual` seconds of the minute of its `first`.

    Those that name none are counted from the `oldest`: `before` it, `after` it within the handover, and `later`.
    `last_week` is how many came in the same days as `after`, `usual` earlier. `own` are its own within the handover.
    """
    arrivals = [tuple(row.values()) for row in store.rows(_ARRIVALS, loops=loops, now=now)] if loops else []
    if not arrivals:
        return []
    start = max(min(first for *_, first in arrivals) - usual, 0)
    return store.rows(_AROUND, loops=loops, arrivals=arrivals, start=start, now=now, usual=usual, handover=handover)


def changes(store: Store, start: float, now: float) -> list[Row]:
    """For each loop and environment with runs between these times: its `latest` hour and its `newest` revision.

    `evaluated` is when it last was, and `changed` the oldest hour that has been rewritten since. Zero is none.
    """
    return store.rows(_CHANGES, start=max(int(start), 0), now=now)


def active_hours(store: Store, loop: str | None) -> list[Row]:
    """For each loop and environment: in how many `hours` it has had runs, and `since` which."""
    return totals(store, Selection(loop), {"since": "min(at)", "hours": "uniqExact(at)"}, by=("loop", "environment"))
