"""Which runs a question is about, as SQL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.model.events import MAX_TIME
from vloop_otel.model.units import DAY, HOUR, MINUTE, parse_time
from vloop_otel.monitor.store.rollups import DAYS_SUMMED, ROLLUPS

KEYS = ("loop", *DIMENSION_NAMES)  # any other key is an attribute


def key_sql(key: str) -> str:
    """A key to filter or group by, on `runs` and on every rollup. It is empty for runs that lack the key."""
    # Attributes are always flat and compact, so this function serves, at a seventh of the cost of JSONExtractString.
    return key if key in KEYS else f"simpleJSONExtractString(attributes, {text_sql(key)})"


def has_value(key: str, value: str) -> str:
    """A condition. A value that JSON never escapes is looked for in the attributes' text too, which has an index."""
    exact = f"{key_sql(key)} = {text_sql(value)}"
    if key in KEYS or not re.fullmatch(r"[\w .:-]+", value, re.ASCII):
        return exact
    pattern = '%"' + value.replace("_", r"\_") + '"%'
    return f"{exact} AND attributes LIKE {text_sql(pattern)}"


def stored(key: str, value: str) -> str:
    """A value as the store has it. An attribute's was scrubbed, so `user=ann@example.com` must be too."""
    if key in KEYS:
        return value
    from vloop_otel.model.attributes import stored_value
    from vloop_otel.reasons.scrub import scrub_attribute  # slow to import, and most commands match no attribute

    return stored_value(key, value, scrub_attribute)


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
    folded: bool | None = None  # what `is_folded` found, for a selection that many queries will use

    @property
    def params(self) -> dict[str, Any]:
        return {"loop": self.loop or ""}

    @property
    def environment(self) -> str | None:
        return self.matching.get("environment")

    def attributes(self, *more_keys: str | None) -> list[str]:
        """The attributes among the keys that are matched, and among these."""
        return [key for key in (*self.matching, *more_keys) if key is not None and key not in KEYS]

    def rollup(
        self, name: str, step: int = HOUR, *, reads: Iterable[str] = (), from_runs: bool | None = None, cut: int = 0
    ) -> str:
        """A `FROM ... WHERE ...` clause on the rollups of `runs`, `stages` or `reasons`.

        Each part of the period comes from the coarsest one whose `grain` divides `step`, and that has the columns
        in `reads`. So a month is read as days, with hours and minutes only at its ends.

        Rollups fold an attribute's rarer values together. So with `from_runs`, which is the default where an
        attribute is matched, the same columns are summed from `runs`: all but those that started before `cut`, of
        which retention has left only the rollups.
        """
        finest = ROLLUPS[f"{name}_1m"]
        own = [*finest.keys, *finest.measures]
        minutes = f"SELECT {', '.join(own)}, slot AS first_slot, slot AS last_slot, {MINUTE} AS grain"
        if self.attributes() if from_runs is None else from_runs:
            runs = f"{self.where()} AND started_at >= toDateTime({cut})"
            if self.attributes():  # under FINAL the index of attributes rules out little, so it only lists the runs
                runs += f" AND (loop, started_at) IN (SELECT loop, started_at FROM runs WHERE {self.where()})"
            parts = [f"{minutes} FROM {finest.select(runs)}"]
            if cut:
                older = f"{self.where('slot')} AND started < toDateTime({cut})"
                parts.append(f"{minutes} FROM {finest.table} FINAL WHERE {older}")
            return f"FROM ({' UNION ALL '.join(parts)}) WHERE 1"
        needed = {*reads, *["attributes"] * bool(self.attributes())}
        # Planning a part takes longer than reading it, so one that can hold no row is left out.
        parts, rest, minutes_left = [], self.where("slot"), True
        since, until = (int(edge or 0) // MINUTE * MINUTE for edge in (self.since, self.until))
        for suffix, grain in (("1d_split" if "attributes" in needed else "1d", DAY), ("1h", HOUR)):
            rollup = ROLLUPS.get(f"{name}_{suffix}")
            fits = self.until is None or since + -since % grain + grain <= until
            if rollup and fits and step % grain == 0 and needed <= {*rollup.keys, *rollup.measures}:
                start, end = self._whole(grain)
                ends = (
                    "first_slot, last_slot"
                    if "first_slot" in rollup.measures
                    else "slot AS first_slot, slot AS last_slot"
                )
                source = f"FROM {rollup.table} FINAL WHERE {rest} AND slot >= {start} AND slot < {end}"
                parts.append(f"SELECT {', '.join(own)}, {ends}, {grain} AS grain {source}")
                rest += f" AND (slot < {start} OR slot >= {end})"
                minutes_left = grain != HOUR or bool(since % HOUR or until % HOUR)
        if minutes_left:
            parts.append(f"{minutes} FROM {finest.table} FINAL WHERE {rest}")
        return f"FROM ({' UNION ALL '.join(parts)}) WHERE 1"

    def _whole(self, grain: int) -> tuple[str, str]:
        """Where the period's whole hours, or its whole days that have been summed, begin and end."""
        since = int(self.since or 0) // MINUTE * MINUTE
        end = str(int(MAX_TIME // 10**9 if self.until is None else self.until) // grain * grain)
        if grain == DAY:
            end = f"least({end}, (SELECT ifNull(max(value), 0) FROM facts WHERE name = '{DAYS_SUMMED}'))"
        return f"toDateTime({since + -since % grain})", f"toDateTime({end})"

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
