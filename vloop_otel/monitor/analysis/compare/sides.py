"""Works out which runs the two names on a command line stand for."""

import difflib
from dataclasses import replace
from operator import itemgetter

from vloop_otel.model.dimensions import DIMENSION_NAMES, DIMENSIONS
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_time
from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.compare import Sides
from vloop_otel.monitor.store.queries.keys import attributes_with, require_names
from vloop_otel.monitor.store.selection import Selection, stored

LISTED, SEARCHED = 8, 5000

_KINDS = ("loop", *reversed(DIMENSION_NAMES))  # in the order in which a name is tried
# With no names: two loops are a likelier question than two programs that run them.
_PROCESS_WIDE = [dimension.name for dimension in DIMENSIONS if dimension.scope == "process"]
_LIKELIEST = sorted(_KINDS, key=lambda kind: (kind in _PROCESS_WIDE, kind == "loop"))


def resolve(store: Store, names: list[str], by: str | None, selection: Selection, now: float) -> Sides:
    """With no names, the only two variants or the two latest versions."""
    known = _known(store, selection)
    if not known["loop"]:
        raise InputError("There are no runs to compare. `vloop report` lists the loops and when they ran.")
    if by is None and len(names) == 2 and not any(set(names) <= set(values) for values in known.values()):
        by = _attribute(store, selection, names)
    if by is not None and by not in (*_KINDS, "period"):
        require_names(store, Selection(selection.loop), by)
        for name in (names := [stored(by, name) for name in names]):
            require_names(store, Selection(selection.loop, matching={by: name}))
        rows = totals(store, selection, {"first": figures.FIRST_AT}, by=(), split=by, rank=["first"])
        known[by] = [row["value"] for row in reversed(rows)]
    if not names:
        by, names = _obvious(known, by)
    if len(names) != 2 or names[0] == names[1]:
        raise InputError("Name two different things: vloop compare BASELINE CANDIDATE.")
    by = by or _kind(known, names)
    if by != "period" and (missing := [name for name in names if name not in known[by]]):
        raise InputError(f"No run has the {by} {missing[0]!r}. {_nearest(missing[0], {by: known[by]})}")
    sides = Sides(by, (names[0], names[1]), selection, _periods(names, now) if by == "period" else None)
    return sides if by == "loop" or selection.loop is not None else _within_one_loop(store, sides)


def _known(store: Store, selection: Selection) -> dict[str, list[str]]:
    """The values of each column, in the order in which they first ran."""
    rows = totals(store, selection, {"first": figures.FIRST_AT}, by=_KINDS)
    ordered = {kind: sorted(rows, key=itemgetter("first", kind)) for kind in _KINDS}
    return {kind: list(dict.fromkeys(row[kind] for row in ordered[kind])) for kind in _KINDS}


def _attribute(store: Store, selection: Selection, names: list[str]) -> str | None:
    """The attribute of which both names are values."""
    if all(".." in name for name in names):
        return None
    keys = attributes_with(store, selection, [stored("", name) for name in names])
    if len(keys) > 1:
        raise InputError(f"Both are values of several attributes. Choose one with --by: {', '.join(keys)}.")
    return keys[0] if keys else None


def _obvious(known: dict[str, list[str]], by: str | None) -> tuple[str, list[str]]:
    for column in dict.fromkeys([*_LIKELIEST, *known]):
        values = [value for value in known[column] if value]
        latest = column == "version" and len(values) > 2 and len(known["loop"]) == 1
        if by in (None, column) and (len(values) == 2 or latest):
            return column, values[-2:]
    raise InputError(f"Name the two to compare, the baseline first. {_nearest('', known)}")


def _kind(known: dict[str, list[str]], names: list[str]) -> str:
    for column in _KINDS:
        if all(name in known[column] for name in names):
            return column
    if all(".." in name for name in names):
        return "period"
    kinds = [next((column for column in _KINDS if name in known[column]), None) for name in names]
    if all(kinds):
        raise InputError(f"{names[0]!r} is a {kinds[0]} and {names[1]!r} is a {kinds[1]}. Name two of one kind.")
    missing = names[kinds.index(None)]
    raise InputError(
        f"{missing!r} is not a {', '.join(_KINDS[:-1])} or {_KINDS[-1]} here, nor a period such as 14d..7d. "
        + _nearest(missing, known)
    )


def _nearest(name: str, known: dict[str, list[str]]) -> str:
    lines = [
        f"\n  {column}: {', '.join(difflib.get_close_matches(name, named[-SEARCHED:], LISTED, cutoff=0))}"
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
    loops = sides.loops(store)
    if len(loops) > 1:
        raise InputError(f"Both ran in several loops. Choose one with --loop. {_nearest('', {'loop': loops})}")
    return replace(sides, selection=replace(sides.selection, loop=loops[0])) if loops else sides
