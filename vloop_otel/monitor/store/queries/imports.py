"""What the store already has of the runs in a file. Times are in nanoseconds.

A query by `ids` may also give rows of a few other runs, so match its rows afterwards.
"""

import zlib
from collections.abc import Sequence

import pyarrow as pa

from vloop_otel.monitor.store import Store

_LAST_STARTS = """
SELECT loop, toUnixTimestamp64Nano(maxIf(started_at,
    startsWith(id, 'row-') AND toUnixTimestamp64Nano(started_at) < {now:Int64})) AS latest
FROM events WHERE loop IN {loops:Array(String)} AND kind != 'label' GROUP BY loop
"""


def last_imported_starts(store: Store, loops: list[str], now: int) -> dict[str, int]:
    """For each of these loops that is stored, when its last imported run before `now` started, or 0."""
    return {row["loop"]: row["latest"] for row in store.rows(_LAST_STARTS, loops=loops, now=now)}


def stored_attempts(
    store: Store, loops: list[str], ids: pa.ChunkedArray, texts: Sequence[str], numbers: Sequence[str]
) -> pa.Table:
    """Each imported attempt with these fields, and one row with attempt -1 for a run that vloop itself recorded."""
    sql = f"""
    SELECT toString(loop) AS loop, run_id, if(startsWith(id, 'row-'), toInt64(e.attempt), -1) AS attempt,
        toUnixTimestamp64Nano(started_at) AS start, toUnixTimestamp64Nano(e.ts) AS ts,
        {", ".join(f"toString({name}) AS {name}" for name in (*texts, "process"))},
        if(kind = 'attempt', '', signature) AS listed, {", ".join(numbers)}
    FROM events AS e FINAL
    PREWHERE e.loop IN {{loops:Array(String)}} AND {_among(ids)}
    WHERE kind != 'label' AND (id = concat('row-', toString(e.attempt)) OR NOT startsWith(id, 'row-'))
    LIMIT 1 BY loop, run_id, attempt
    """
    return store.table(sql, loops=loops)


def stored_labels(store: Store, ids: pa.ChunkedArray) -> pa.Table:
    return store.table(
        "SELECT toString(loop) AS loop, run_id, toUInt8(correct) AS correct, toUnixTimestamp64Nano(ts) AS at "
        f"FROM labels FINAL WHERE {_among(ids)}"
    )


def stored_runs(store: Store, ids: pa.ChunkedArray, *, by_first_release: bool = False) -> pa.Table:
    """Each comes a second time without its loop, as a label may name it. Release 0.1 imported with no `process`."""
    which = "startsWith(id, 'row-') AND process = ''" if by_first_release else "kind != 'label'"
    return store.table(
        "SELECT DISTINCT arrayJoin([toString(e.loop), '']) AS loop, run_id FROM events AS e "
        f"WHERE {which} AND {_among(ids)}"
    )


def _among(ids: pa.ChunkedArray) -> str:
    """Checksums are far shorter than ids, and are not users' text."""
    return f"CRC32(run_id) IN {list(map(zlib.crc32, ids.unique().cast(pa.binary()).to_pylist()))}"
