"""Which runs a question is about, as SQL."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import HOUR, MINUTE

KEYS = ("loop", *DIMENSION_NAMES)


def key_sql(key: str) -> str:
    """A key to filter or group by, as an expression on `runs` and on every rollup."""
    if key not in KEYS:
        raise InputError(f"Runs have no {key!r}. Choose from: {', '.join(KEYS)}.")
    return key


def _parameter(value: str) -> str:
    """Named after its value, so that the conditions of several selections can stand in one query."""
    return f"value_{hashlib.sha256(ascii(value).encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class Selection:
    """Runs of one loop or of all, that ended from `since` up to `until` (epoch seconds, taken to the minute)."""

    loop: str | None = None
    since: float | None = None
    until: float | None = None
    matching: Mapping[str, str] = field(default_factory=dict)  # the value that each of these dimensions must have

    @property
    def params(self) -> dict[str, Any]:
        return {"loop": self.loop or ""} | {_parameter(value): value for value in self.matching.values()}

    def rollup(self, name: str, step: int = HOUR) -> str:
        """A `FROM ... WHERE ...` clause on the coarsest rollup (`runs`, `stages`, `reasons`) that is still exact."""
        hourly = all(int(edge or 0) % HOUR < MINUTE for edge in (self.since, self.until, step))
        return f"FROM {name}_{'1h' if hourly else '1m'} FINAL WHERE {self.where('slot')}"

    def where(self, time: str = "ended_at") -> str:
        """A condition on `runs`, or on another table with the dimensions and this time column. It needs `params`."""
        conditions = [f"{key_sql(key)} = {{{_parameter(value)}:String}}" for key, value in self.matching.items()]
        if self.loop is not None:
            conditions.append("loop = {loop:String}")
        return " AND ".join([*conditions, self.period(time)])

    def period(self, time: str = "ended_at") -> str:
        """The condition on time alone."""
        edges = ((">=", self.since), ("<", self.until))
        bounds = [f"{time} {sign} toDateTime({int(at) // MINUTE * MINUTE})" for sign, at in edges if at is not None]
        return " AND ".join(bounds) or "1"
