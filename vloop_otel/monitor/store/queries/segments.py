"""The segments of a selection of runs: each value of each dimension and attribute, in one pass."""

from collections import defaultdict
from collections.abc import Mapping

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import RUNS
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection

_DIMENSIONS = ", ".join(f"('{name}', toString({name}))" for name in DIMENSION_NAMES)
_PAIRS = f"arrayConcat([{_DIMENSIONS}], JSONExtractKeysAndValues(toString(attributes), 'String'))"


def segments(store: Store, selection: Selection, figures: Mapping[str, str], most: int) -> dict[str, list[Row]]:
    """For each key, its largest values: the `value` and its figures. Rare values may be "(other)"."""
    columns = {"key": "pair.1", "value": "pair.2", "runs": RUNS, **figures}
    rows = totals(store, selection, columns, by=("key", "value"), rank=["runs"], most=most, unfold=f"{_PAIRS} AS pair")
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["key"] not in DIMENSION_NAMES, row["key"])):
        found[row.pop("key")].append(row)
    return {key: values for key, values in found.items() if any(row["value"] for row in values)}
