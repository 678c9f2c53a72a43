"""Which runs a question is about, as SQL."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import HOUR, MINUTE, parse_time
from vloop_otel.monitor.store.rollups import BY_MINUTE

KEYS = ("loop", *DIMENSION_NAMES)  # any other key is an attribute


def key_sql(key: str) -> str:
    """A key to filter or group by, on `runs` and on every rollup. It is empty for runs that lack the key."""
    return key if key in KEYS else f"JSONExtractString(attributes, {text_sql(key)})"


def has_value(key: str, value: str) -> str:
    """A condition. Searching the attributes' text rules out most runs at a fifth of the cost of parsing it."""
    exact = f"{key_sql(key)} = {text_sql(value)}"
    if key in KEYS:
        return exact
    return f"(position(attributes, {text_sql(value)}) > 0 OR position(attributes, char(92)) > 0) AND {exact}"


def stored(key: str, value: str) -> str:
    """A value as the store has it. An attribute's was scrubbed, so `user=ann@example.com` must be too."""
    if key in KEYS:
        return value
    from vloop_otel.model.attributes import stored_value
    from vloop_otel.reasons.scrub import scrub  # slow to import, and most commands match no attribute

    return stored_value(value, scrub)


def text_sql(text: str) -> str:
    """A user's text as a constant. In hex it needs no escaping, and no parameter to be passed along with it."""
    return f"unhex('{text.encode(errors='surrogatepass').hex()}')"


@dataclass(frozen=True)
class Selection:
    """Runs of one loop or of all, that ended from `since` up to `until` (epoch seconds, taken to the minute)."""

    loop: str | None = None
    since: float | None = None
    until: float | None = None
    matching: Mapping[str, str] = field(default_factory=dict)  # the value that each dimension or attribute must have

    @property
    def params(self) -> dict[str, Any]:
        return {"loop": self.loop or ""}

    @property
    def environment(self) -> str | None:
        return self.matching.get("environment")

    def attributes(self, *more_keys: str | None) -> list[str]:
        """The attributes among the keys that are matched, and among these."""
        return [key for key in (*self.matching, *more_keys) if key is not None and key not in KEYS]

    def rollup(self, name: str, step: int = HOUR, *, from_runs: bool | None = None, cut: int = 0) -> str:
        """A `FROM ... WHERE ...` clause on the coarsest rollup (`runs`, `stages`, `reasons`) that is still exact.

        Rollups fold an attribute's rarer values together. So with `from_runs`, which is the default where an
        attribute is matched, the same columns are summed from `runs`: all but those that started before `cut`, of
        which retention has left only the rollups.
        """
        if self.attributes() if from_runs is None else from_runs:
            [rollup] = (rollup for rollup in BY_MINUTE if rollup.table == f"{name}_1m")
            columns = ", ".join(rollup.keys | rollup.measures)
            return f"""FROM (
                SELECT {columns} FROM {rollup.select(f"{self.where()} AND started_at >= toDateTime({cut})")}
                UNION ALL
                SELECT {columns} FROM {rollup.table} FINAL WHERE {self.where("slot")} AND started < toDateTime({cut})
            ) WHERE 1"""
        hourly = all(int(edge or 0) % HOUR < MINUTE for edge in (self.since, self.until, step))
        return f"FROM {name}_{'1h' if hourly else '1m'} FINAL WHERE {self.where('slot')}"

    def where(self, time: str = "ended_at") -> str:
        """A condition on `runs`, or on another table with the dimensions and this time column. It needs `params`."""
        conditions = [has_value(key, value) for key, value in self.matching.items()]
        if self.loop is not None:
            conditions.append("loop = {loop:String}")
        return " AND ".join([*conditions, self.period(time)])

    def period(self, time: str = "ended_at") -> str:
        """The condition on time alone."""
        edges = ((">=", self.since), ("<", self.until))
        bounds = [f"{time} {sign} toDateTime({int(at) // MINUTE * MINUTE})" for sign, at in edges if at is not None]
        return " AND ".join(bounds) or "1"


def parse_selection(
    now: float,
    loop: str | None = None,
    since: str | None = None,
    until: str | None = None,
    environment: str | None = None,
    where: Iterable[str] = (),
) -> Selection:
    """The runs that a command's options, or a request's parameters, ask for."""
    matching = {key: value for key, value in (("loop", loop), ("environment", environment)) if value is not None}
    for condition in where:
        key, equals, text = condition.partition("=")
        if not key or not equals:
            raise InputError(f"--where takes KEY=VALUE, as in tenant=acme, not {condition!r}.")
        if matching.setdefault(key, value := stored(key, text)) != value:
            raise InputError(f"A run has only one {key}, so none has both {matching[key]!r} and {value!r}.")
    return Selection(matching.pop("loop", None), parse_time(since, now), parse_time(until, now), matching)
