"""Two segments of a loop side by side: by default its two latest versions."""

from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.console.series import SUMMARY
from vloop_otel.monitor.console.visit import Visit
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import together, totals
from vloop_otel.monitor.store.queries.keys import require_exact, require_names
from vloop_otel.monitor.store.queries.segments import segments
from vloop_otel.monitor.store.selection import Selection

if TYPE_CHECKING:
    from vloop_otel.monitor.analysis.compare import Comparison

VALUES_OFFERED, REASONS_READ, REASONS_SHOWN = 200, 1000, 12
TESTED_RUNS = 10_000  # of each side, the latest: the test reads the runs themselves
_VALUE = {"first": figures.FIRST_AT, "environments": "groupUniqArray(toString(environment))"}


def side_by_side(visit: Visit, selection: Selection) -> dict[str, Any]:
    store = visit.store
    found = segments(store, selection, _VALUE, VALUES_OFFERED)
    named = {key: [row for row in rows if row["value"] not in ("", OTHER)] for key, rows in found.items()}
    offered = {key: sorted(rows, key=itemgetter("first", "runs")) for key, rows in named.items() if len(rows) > 1}
    by = visit.text("by") or next(
        (key for key in ("version", "variant", "model", *offered) if key in offered), "version"
    )
    require_names(store, Selection(selection.loop), by)
    require_exact(store, selection, by)
    places = {row["value"]: set(row["environments"]) for row in offered.get(by, ())}
    values = list(places)
    b = visit.text("b") or next((value for value in reversed(values) if value != visit.text("a")), None)
    # The one before it in the same environment: what staging tries is no baseline for production.
    others = sorted((one for one in values if one != b), key=lambda one: bool(places[one] & places.get(b, set())))
    a = visit.text("a") or next(reversed(others), None)
    shown: dict[str, Any] = {"keys": list(offered), "by": by, "values": values, "a": a, "b": b, "sides": []}
    if a is None or b is None or a == b:
        return shown
    for value in (a, b):
        require_names(store, Selection(selection.loop, matching={by: value}))
    parts = [replace(selection, matching={**selection.matching, by: value}) for value in (a, b)]
    sides = [row | {"selection": part} for part in parts for row in totals(store, part, SUMMARY)]
    if len(sides) < 2:
        return shown
    tested, reasons = together(lambda: _tested(visit, selection, by, sides), lambda: _reasons(visit, sides))
    return shown | {"sides": sides, "reasons": reasons, "tested": tested}


def _reasons(visit: Visit, sides: list[Row]) -> list[Row]:
    """The share of each side's runs that met each cause, the largest difference first."""
    found: dict[str, Row] = {}
    for name, side in zip(("before", "after"), sides, strict=True):
        keys, part = ("loop", "fingerprint"), side["selection"]
        for row in totals(visit.store, part, figures.REASON, of="reasons", by=keys, rank=["runs"], most=REASONS_READ):
            found.setdefault(row["fingerprint"], row | {"before": 0, "after": 0})[name] = row["runs"] / side["runs"]
    return sorted(found.values(), key=lambda row: -abs(row["after"] - row["before"]))[:REASONS_SHOWN]


def _tested(visit: Visit, selection: Selection, by: str, sides: list[Row]) -> "Comparison | None":
    """What `vloop compare` finds, or None once retention has left only rollups."""
    from vloop_otel.monitor.analysis.compare import build_comparison  # slow to import, and few pages need it
    from vloop_otel.monitor.store.queries.compare import Sides

    first, second = (_latest(visit, side) for side in sides)
    names = first.matching[by], second.matching[by]
    with suppress(InputError):
        return build_comparison(visit.store, Sides(by, names, selection, periods=(first, second)))
    return None


def _latest(visit: Visit, side: Row) -> Selection:
    """As many of the side's last hours as hold enough runs to test."""
    whole: Selection = side["selection"]
    hours = totals(visit.store, whole, {"runs": figures.RUNS}, by=("time",))[::-1] * (side["runs"] > TESTED_RUNS)
    counts = accumulate(hour["runs"] for hour in hours)
    enough = (hour["time"] for hour, runs in zip(hours, counts, strict=True) if runs >= TESTED_RUNS)
    return replace(whole, since=max(next(enough, 0), whole.since or 0))
