"""Works out which runs the two names on a command line stand for."""

import difflib
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_time
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection

Column = Literal["loop", "variant", "version", "model", "service"]
By = Literal["loop", "variant", "version", "model", "service", "period"]
COLUMNS: tuple[Column, ...] = get_args(Column)
LISTED = 8


@dataclass(frozen=True)
class Sides:
    """Two sets of runs with none in common. The first is the baseline, and the second the candidate."""

    by: By
    names: tuple[str, str]
    selection: Selection
    periods: tuple[Selection, Selection] | None = None

    @property
    def params(self) -> dict[str, Any]:
        return self.selection.params | {"name0": self.names[0], "name1": self.names[1]}

    def condition(self, side: int, time: str = "ended_at") -> str:
        return f"({self.periods[side].where(time)})" if self.periods else f"({self.by} = {{name{side}:String}})"


def resolve(store: Store, names: list[str], by: By | None, selection: Selection, now: float) -> Sides:
    """With no names, the only two variants or the two latest versions."""
    known = _known(store, selection)
    if not known["loop"]:
        raise InputError("There are no runs to compare. `vloop report` lists the loops and when they ran.")
    if not names:
        by, names = _obvious(known, by)
    if len(names) != 2 or names[0] == names[1]:
        raise InputError("Name two different things: vloop compare BASELINE CANDIDATE.")
    by = by or _kind(known, names)
    if by != "period" and (missing := [name for name in names if name not in known[by]]):
        raise InputError(f"No run has the {by} {missing[0]!r}. {_nearest(missing[0], {by: known[by]})}")
    sides = Sides(by, (names[0], names[1]), selection, _periods(names, now) if by == "period" else None)
    return sides if by == "loop" or selection.loop is not None else _within_one_loop(store, sides)


def _known(store: Store, selection: Selection) -> dict[Column, list[str]]:
    """The values of each column, in the order in which they first ran."""
    rows = store.rows(
        f"""SELECT pair.1 AS column, pair.2 AS value FROM (
            SELECT {", ".join(COLUMNS)}, min(slot) AS first {selection.rollup("runs", 60)} GROUP BY ALL
        ) ARRAY JOIN [{", ".join(f"('{name}', toString({name}))" for name in COLUMNS)}] AS pair
        GROUP BY pair ORDER BY min(first), value""",
        **selection.params,
    )
    return {name: [row["value"] for row in rows if row["column"] == name] for name in COLUMNS}


def _obvious(known: dict[Column, list[str]], by: By | None) -> tuple[By, list[str]]:
    for column in ("variant", "version", "model", "loop", "service"):
        values = [value for value in known[column] if value]
        latest = column == "version" and len(values) > 2 and len(known["loop"]) == 1
        if by in (None, column) and (len(values) == 2 or latest):
            return column, values[-2:]
    raise InputError(f"Name the two to compare, the baseline first. {_nearest('', known)}")


def _kind(known: dict[Column, list[str]], names: list[str]) -> By:
    for column in COLUMNS:
        if all(name in known[column] for name in names):
            return column
    if all(".." in name for name in names):
        return "period"
    kinds = [next((column for column in COLUMNS if name in known[column]), None) for name in names]
    if all(kinds):
        raise InputError(f"{names[0]!r} is a {kinds[0]} and {names[1]!r} is a {kinds[1]}. Name two of one kind.")
    missing = names[kinds.index(None)]
    raise InputError(
        f"{missing!r} is not a loop, variant, version, model or service here, nor a period such as 14d..7d. "
        + _nearest(missing, known)
    )


def _nearest(name: str, known: dict[Column, list[str]]) -> str:
    lines = [
        f"\n  {column}: {', '.join(difflib.get_close_matches(name, named, LISTED, cutoff=0))}"
        + f" and {len(named) - LISTED} more" * (len(named) > LISTED)
        for column, values in known.items()
        if (named := [value for value in values if value])
    ]
    return "There are:" + "".join(lines) if lines else "No run has one."


def _periods(names: list[str], now: float) -> tuple[Selection, Selection]:
    periods = []
    for name in names:
        start, dots, end = name.partition("..")
        period = Selection(None, parse_time(start or None, now), parse_time(None if end in ("", "now") else end, now))
        if not dots or (period.until is not None and (period.since or 0) >= period.until):
            raise InputError(
                f"{name!r} is not a period. Write START..END, the earlier first: 14d..7d, 7d.., ..2026-03-04."
            )
        periods.append(period)
    earlier, later = sorted(periods, key=lambda period: period.since or 0)
    if earlier.until is None or earlier.until // 60 > (later.since or 0) // 60:
        raise InputError(
            f"The periods {names[0]} and {names[1]} overlap. Let one end where the other starts: 14d..7d 7d.."
        )
    return periods[0], periods[1]


def _within_one_loop(store: Store, sides: Sides) -> Sides:
    """Loops differ too much to pool: a shift in traffic between them would pass for a change in quality."""
    rows = store.rows(
        f"""SELECT loop {sides.selection.rollup("runs", 60)} GROUP BY loop
        HAVING max({sides.condition(0, "slot")}) AND max({sides.condition(1, "slot")}) ORDER BY loop""",
        **sides.params,
    )
    loops = [row["loop"] for row in rows]
    if len(loops) > 1:
        raise InputError(f"Both ran in several loops. Choose one with --loop. {_nearest('', {'loop': loops})}")
    return replace(sides, selection=replace(sides.selection, loop=loops[0])) if loops else sides
