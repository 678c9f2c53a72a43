"""What the monitor asks of the store. `totals` answers most questions; the modules here hold the SQL of the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import call
from typing import Any, Literal

from vloop_otel.model.units import DAY, HOUR, MINUTE, finite
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import BASELINE
from vloop_otel.monitor.store.queries.keys import is_folded
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import FILTER_FIRST
from vloop_otel.monitor.store.selection import Selection, key_sql

# How time is cut: a step in seconds, or for each loop a start and a step. Other loops are then left out.
Steps = int | Mapping[str, tuple[int, int]]

_AT_ONCE = 3
_OWN_STEPS = """indexOf({names:Array(String)}, toString(loop)) AS place, {starts:Array(UInt32)}[place] AS start,
    greatest({steps:Array(UInt32)}[place], 1) AS step"""
_BASELINES = "SELECT loop, environment, hour, nullIf(mean_attempts, 0) AS baseline FROM baselines FINAL"


def totals(
    store: Store,
    selection: Selection,
    figures: Mapping[str, str],
    *,
    of: Literal["runs", "stages", "reasons"] = "runs",
    by: Sequence[str] = ("loop",),
    split: str | None = None,
    steps: Steps = HOUR,
    rank: Sequence[str] = (),
    most: int | None = None,
    unfold: str = "",
    **params: Any,
) -> list[Row]:
    """Named figures of the selected runs, from a rollup: a row for each combination of the columns in `by`.

    `split` is a user's key, a dimension or an attribute, that parts the rows further. It comes back as `value`.
    The key `time` is the start of a step, in epoch seconds. Rows come in the order of their keys, after that of the
    figures in `rank`, largest first. `most` limits the rows of each value of the first key.
    A figure that overflows is unknown.
    A figure that names `slot` is exact to the minute; one may instead use `at`, which is exact to `grain` seconds.
    `unfold` is what to ARRAY JOIN. A key in `by` may be the name of a figure, which is then no aggregate.
    """
    if isinstance(steps, int):
        grid, edges, listed = f"0 AS start, {steps} AS step", [steps], "1"
    elif steps:
        starts, widths = map(list, zip(*steps.values(), strict=True))
        grid, edges, listed = _OWN_STEPS, starts + widths, "loop IN {names:Array(String)}"
        params |= {"names": list(steps), "starts": starts, "steps": widths}
    else:
        return []
    named = [*figures.values(), *by, unfold, "attributes" * bool(selection.attributes(split))]
    words = set(re.findall(r"\w+", " ".join(named)))
    coarsest = MINUTE if "slot" in words else HOUR if store.small or words & {"baseline", "hour"} else DAY
    step = math.gcd(coarsest, *edges) if words & {"time", "at"} else coarsest
    folded = is_folded(store, selection, split)
    reads = words & {"attributes", "first_slot", "last_slot"}
    source = selection.rollup(of, step, reads=reads, from_runs=folded, cut=horizon(store) if folded else 0)
    rows = f"""(
        SELECT *, {grid}, toUnixTimestamp(slot) AS at, toStartOfHour(slot) AS hour,
            start + intDiv(at - start, step) * step AS time
        {source} AND {listed} {"AND at >= start" * ("time" in by)}
    ) AS chosen"""
    if unfold:
        rows += f" ARRAY JOIN {unfold}"
    if BASELINE in figures.values():
        rows += f" LEFT JOIN ({_BASELINES}) AS expected USING (loop, environment, hour)"
    # Aliases have a prefix, so that none hides a column.
    groups = {key: key for key in by} | ({} if split is None else {"value": key_sql(split)})
    columns, keys = groups | dict(figures), [f"out_{key}" for key in groups]
    found = store.rows(
        f"""SELECT {", ".join(f"{sql} AS out_{name}" for name, sql in columns.items())} FROM {rows}
        GROUP BY {", ".join(keys)} ORDER BY {", ".join([*(f"out_{name} DESC" for name in rank), *keys])}
        {f"LIMIT {most} BY {keys[0]}" if most else ""} {FILTER_FIRST}""",
        **selection.params | params,
    )
    return [dict(zip(columns, map(finite, row.values()), strict=True)) for row in found]


def together(*reads: Callable[[], Any], worthwhile: bool = True) -> list[Any]:
    """The result of each. Planning a query keeps just one core busy, so several are faster side by side.

    That is `worthwhile` unless the connections that it takes would be opened only for small queries.
    """
    if not worthwhile:
        return [read() for read in reads]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(call, reads))


def by_loop(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    """The rows of each loop, without that column."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.pop("loop")].append(row)
    return grouped
