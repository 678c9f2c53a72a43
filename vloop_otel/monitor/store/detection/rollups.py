"""The rows that the detectors sum, as Arrow tables: many loops to a query."""

from collections.abc import Iterator, Sequence
from math import ceil

import pyarrow as pa

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.units import HOUR
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.runs import ended_between
from vloop_otel.monitor.store.figures import IS_PRICED, ROW_USD_OR_ZERO
from vloop_otel.monitor.store.rollups import ROLLUPS
from vloop_otel.monitor.store.selection import has_value

# The name of each, its keys, and its rows: `loop`, `start`, those keys, and each of its `MEASURES` after a "_".
Tables = Iterator[tuple[str, tuple[str, ...], pa.Table]]

KEYS = {"runs": "outcome", "reasons": "fingerprint", "stages": "stage"}  # each table's own, beside the dimensions
MEASURES = {
    "runs": {
        "runs": "runs",
        "attempts": "attempts",
        "stuck": "stuck_runs",
        "returned_rejected": "returned_rejected_runs",
        "usd": ROW_USD_OR_ZERO,
        # The share of the row's runs whose cost is known. Where all have an unpriced step, a priced generation serves.
        "known": f"""multiIf(NOT {IS_PRICED}, 0, unpriced_steps >= greatest(attempts, 1) * runs, 1,
            1 - unpriced_steps / greatest(attempts, 1) / runs)""",
        "seconds": "ifNull(generate_s, 0)",
    },
    "reasons": {"runs": "runs", "stuck": "stuck_runs"},
    "stages": {
        **{name: name for name in ("checks", "rejected", "errors", "stale", "rechecks", "flips", "advisory")},
        "passed": "accepted",
        "seconds": "ifNull(duration_s, 0)",
    },
}


def read_rollups(store: Store, loops: list[str], grain: int, start: float, end: float) -> Tables:
    """By the hour or by the minute."""
    where = f"loop IN {{loops:Array(String)}} AND slot >= {start:.0f} AND slot < {ceil(end)} AND NOT unfinished"
    for name in KEYS:
        yield name, *_read(store, name, f"{name}_{'1h' if grain == HOUR else '1m'} FINAL WHERE {where}", loops=loops)


def sum_runs(store: Store, stretches: Sequence[tuple[str, float, float]], width: float) -> Tables:
    """The same sums from `runs`, for each loop between two times: by task too, and in bins of any width."""
    where = " OR ".join(f"{has_value('loop', loop)} AND {ended_between(start, end)}" for loop, start, end in stretches)
    slot = f"intDiv(toUnixTimestamp64Milli(ended_at), {width * 1000:.0f}) * {width * 1000:.0f} / 1000"
    for name in KEYS:
        source = ROLLUPS[f"{name}_1m"].select(f"({where}) AND NOT unfinished", slot=slot, task="task")
        yield name, *_read(store, name, source, "task")


def _read(store: Store, name: str, source: str, *more: str, **params: object) -> tuple[tuple[str, ...], pa.Table]:
    keys = (*DIMENSION_NAMES, KEYS[name], "attributes", *more)
    measures = (f"toFloat32({sql}) AS _{column}" for column, sql in MEASURES[name].items())
    return keys, store.table(
        f"SELECT loop, toFloat64(slot) AS start, {', '.join((*keys, *measures))} FROM {source} "
        "SETTINGS output_format_arrow_low_cardinality_as_dictionary = 1",
        **params,
    )


def templates(store: Store, loop: str, fingerprints: list[str], start: float, end: float) -> dict[str, str]:
    """The text that each cause had in the hours of these times, or else its fingerprint."""
    rows = any(fingerprints) and store.rows(
        f"""SELECT fingerprint, min(template) AS text FROM reasons_1h
        WHERE {has_value("loop", loop)} AND slot >= {start // HOUR * HOUR:.0f} AND slot < {ceil(end)}
            AND fingerprint IN {{fingerprints:Array(String)}} AND template != '' GROUP BY fingerprint""",
        fingerprints=fingerprints,
    )
    return {name: name for name in fingerprints} | {row["fingerprint"]: row["text"] for row in rows or ()}
