"""What the store already has of the runs in a file. Times are in nanoseconds.

A query by `ids` may also give rows of a few other runs, so match its rows afterwards.
"""

import zlib
from collections.abc import Collection, Sequence

import pyarrow as pa

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Params
from vloop_otel.reasons.version import STAMP

OPENED, ENDED = "row-start", "row-end"
UNCHECKED = "unchecked"  # the step and the signature of an attempt whose row with a verdict will replace it
_LISTED_BYTES = 30_000  # a server takes parameters in the address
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
    """Each imported row with these fields, and one with attempt -1 for a run that vloop itself recorded.

    `step` is empty for an attempt, and `OPENED` or `ENDED` for what some row has written besides its own event.
    """
    among, listed = _among(ids)
    sql = f"""
    WITH extract(id, '^row-([0-9]+)(?:$|-step-)') AS number,  -- as it was sent, though spend may have moved on
        id IN ('{OPENED}', '{ENDED}') AS boundary
    SELECT toString(loop) AS loop, run_id, if(startsWith(id, 'row-'), toInt64OrZero(number), -1) AS attempt,
        toUnixTimestamp64Nano(started_at) AS start, toUnixTimestamp64Nano(e.ts) AS ts,
        {", ".join(f"toString({name}) AS {name}" for name in (*texts, "process"))},
        multiIf(boundary, id, number = '', '', signature = '{UNCHECKED}', signature, substring(id, length(number) + 11))
            AS step,
        toString(outcome) AS ending, if(kind = 'attempt' OR step != '', '', signature) AS listed,
        toUInt8(NOT endsWith(signature, '{STAMP}')) AS outdated, {", ".join(numbers)}
    FROM events AS e FINAL
    PREWHERE e.loop IN {{loops:Array(String)}} AND {among}
    WHERE kind != 'label' AND (boundary OR number != '' OR NOT startsWith(id, 'row-'))
    LIMIT 1 BY loop, run_id, attempt, step
    """
    return store.table(sql, loops=loops, **listed)


def stored_labels(store: Store, ids: pa.ChunkedArray) -> pa.Table:
    among, listed = _among(ids)
    return store.table(
        "SELECT toString(loop) AS loop, run_id, toUInt8(correct) AS correct, toUnixTimestamp64Nano(ts) AS at "
        f"FROM labels FINAL WHERE {among}",
        **listed,
    )


def stored_runs(store: Store, ids: pa.ChunkedArray, *, by_first_release: bool = False) -> pa.Table:
    """Each comes a second time without its loop, as a label may name it. Release 0.1 imported with no `process`."""
    which = "startsWith(id, 'row-') AND process = ''" if by_first_release else "kind != 'label'"
    among, listed = _among(ids)
    return store.table(
        f"SELECT DISTINCT arrayJoin([toString(e.loop), '']) AS loop, run_id FROM events AS e WHERE {which} AND {among}",
        **listed,
    )


def stored_starts(store: Store, runs: Collection[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """When each of these runs, given as a loop and an id, started."""
    loops, ids = zip(*runs, strict=True)
    among, listed = _among(pa.chunked_array([ids]))
    rows = store.rows(
        "SELECT loop, run_id, toUnixTimestamp64Nano(max(started_at)) AS start FROM events "
        f"WHERE loop IN {{loops:Array(String)}} AND {among} AND kind != 'label' GROUP BY loop, run_id",
        loops=sorted(set(loops)),
        **listed,
    )
    return {(row["loop"], row["run_id"]): row["start"] for row in rows}


def _among(ids: pa.ChunkedArray) -> tuple[str, Params]:
    """A few ids are found by the index. Many take a scan anyway, and their checksums are far shorter."""
    distinct = ids.unique()
    if distinct.nbytes <= _LISTED_BYTES:
        return "run_id IN {ids:Array(String)}", {"ids": distinct.to_pylist()}
    return f"CRC32(run_id) IN {list(map(zlib.crc32, distinct.cast(pa.binary()).to_pylist()))}", {}
