"""The segments of a selection of runs: each value of each dimension and attribute, in one pass."""

from collections import defaultdict
from collections.abc import Mapping

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.units import DAY, finite
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import RUNS
from vloop_otel.monitor.store.queries.keys import is_folded
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import FILTER_FIRST
from vloop_otel.monitor.store.selection import Selection

_DIMENSIONS = ", ".join(f"('{name}', toString({name}))" for name in DIMENSION_NAMES)
_PAIRS = f"arrayConcat([{_DIMENSIONS}], JSONExtractKeysAndValues(toString(attributes), 'String'))"


def segments(store: Store, selection: Selection, figures: Mapping[str, str], most: int) -> dict[str, list[Row]]:
    """For each key, its largest values: the `value` and its figures. Rare values may be "(other)"."""
    folded = is_folded(store, selection)
    columns = {"value": "pair.2", "runs": RUNS} | dict(figures)
    reads = {"attributes", *(name for name in ("first_slot", "last_slot") if name in "".join(figures.values()))}
    source = selection.rollup("runs", DAY, reads=reads, from_runs=folded, cut=horizon(store) if folded else 0)
    rows = store.rows(
        f"""SELECT (arrayJoin({_PAIRS}) AS pair).1 AS key, {", ".join(f"{v} AS out_{k}" for k, v in columns.items())}
        {source} GROUP BY pair
        ORDER BY has({list(DIMENSION_NAMES)}, key) DESC, key, out_runs DESC, out_value
        LIMIT {most} BY key {FILTER_FIRST}""",
        **selection.params,
    )
    found = defaultdict(list)
    for row in rows:
        found[row["key"]].append({name: finite(row[f"out_{name}"]) for name in columns})
    return {key: values for key, values in found.items() if any(row["value"] for row in values)}
