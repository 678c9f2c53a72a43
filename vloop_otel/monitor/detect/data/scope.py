"""What has a baseline and incidents of its own: one loop in one environment."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.alerts.alert import place_of
from vloop_otel.monitor.store import Store

_HANDOVER_S = 2 * DAY  # how long a rolling upgrade may take, from the first run that names an environment
_USUAL_S = 7 * DAY  # over which the rate of runs before that is taken
_MISSED_RUNS = 5  # fewer missing runs are chance, and no sign that their senders now name an environment
_STRAGGLERS = 0.1  # if more than this share of a week's nameless runs still come afterwards, they never stopped
_PRODUCTION = re.compile(r"prod|prd|live", re.IGNORECASE)

_ARRIVALS = """
SELECT loop, environment, toUInt32(min(slot)) AS first FROM runs_1m FINAL
WHERE (loop, environment, toStartOfHour(slot)) IN (
    SELECT loop, environment, min(slot) FROM runs_1h FINAL
    WHERE has({loops:Array(String)}, loop) AND environment != '' GROUP BY loop, environment
) AND slot < {now:UInt32} GROUP BY loop, environment
"""
_AROUND = """
WITH indexOf({loops:Array(String)}, loop) AS place, {firsts:Array(UInt32)}[place] AS first,
    first + {handover:UInt32} AS handover, runs * (environment = '') AS nameless
SELECT loop, toUInt32(minIf(slot, environment = '')) AS oldest,
    sumIf(nameless, slot < first) AS before, sumIf(nameless, slot > first AND slot < handover) AS after,
    sumIf(nameless, slot >= handover) AS later,
    sumIf(nameless, slot + {usual:UInt32} < least(handover, {now:UInt32})) AS last_week,
    sumIf(runs, environment = {environments:Array(String)}[place] AND slot < handover) AS own
FROM runs_1m FINAL
WHERE has({loops:Array(String)}, loop) AND slot >= {start:UInt32} AND slot < {now:UInt32}
    AND slot + {usual:UInt32} >= first AND slot < first + {usual:UInt32}
GROUP BY loop
"""


@dataclass(frozen=True)
class Scope:
    """`handover` is set where a named environment continues the loop's runs that named none.

    Those that ended before it belong to that environment, with their alerts, and only later ones to the nameless.
    """

    loop: str
    environment: str = ""
    handover: float = 0

    @property
    def title(self) -> str:
        return place_of(self.loop, self.environment)

    def holds(self, environment: str, time: float) -> bool:
        return environment == self.environment if environment else (time < self.handover) == bool(self.environment)

    def where(self, time: str) -> str:
        """`holds` as SQL, which needs `params`."""
        nameless = f"{time} {'<' if self.environment else '>='} {self.handover:.0f}"
        return f"loop = {{loop:String}} AND if(environment = '', {nameless}, environment = {{environment:String}})"

    @property
    def params(self) -> dict[str, Any]:
        return {"loop": self.loop, "environment": self.environment}


class _Claim(NamedTuple):
    is_production: bool
    runs: int
    environment: str
    handover: float


def find_scopes(store: Store, present: Collection[tuple[str, str]], now: float) -> list[Scope]:
    """A scope for each of these loops and environments."""
    named = {loop for loop, environment in present if environment}
    heirs = _heirs(store, [loop for loop, environment in present if not environment and loop in named], now)
    return [
        Scope(loop, environment, heir.handover if heir and environment in ("", heir.environment) else 0)
        for loop, environment in sorted({*present, *((loop, heir.environment) for loop, heir in heirs.items())})
        for heir in [heirs.get(loop)]
    ]


def _heirs(store: Store, loops: list[str], now: float) -> dict[str, _Claim]:
    """For each loop, the environment whose runs began as those without one fell off.

    Staging is often upgraded first, while the nameless runs go on, so being the first to appear is not enough.
    """
    arrivals: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in store.rows(_ARRIVALS, loops=loops, now=int(now) + 1) if loops else ():
        arrivals[row["loop"]].append(row)
    claims = defaultdict(list)
    for nth in range(max(map(len, arrivals.values()), default=0)):
        batch = {loop: rows[nth] for loop, rows in arrivals.items() if nth < len(rows)}
        firsts = [row["first"] for row in batch.values()]
        for row in store.rows(
            _AROUND,
            loops=list(batch),
            environments=[row["environment"] for row in batch.values()],
            firsts=firsts,
            start=max(min(firsts) - _USUAL_S, 0),
            now=int(now) + 1,
            usual=_USUAL_S,
            handover=_HANDOVER_S,
        ):
            environment, first = batch[row["loop"]]["environment"], batch[row["loop"]]["first"]
            expected = row["before"] * min(now - first, _HANDOVER_S) / max(first - row["oldest"], MINUTE)
            is_production = bool(_PRODUCTION.match(environment))
            fell_off = row["before"] and row["after"] <= expected / 2
            if not is_production:  # it may only have begun in a pause of theirs, such as a weekend
                missed = row["last_week"] if first - row["oldest"] > _USUAL_S - _HANDOVER_S else expected
                fell_off = fell_off and missed >= _MISSED_RUNS and row["later"] <= row["before"] * _STRAGGLERS
            if fell_off and row["own"] > row["after"]:
                handover = first // HOUR * HOUR + _HANDOVER_S
                claims[row["loop"]].append(_Claim(is_production, row["own"], environment, handover))
    return {loop: max(found) for loop, found in claims.items()}
