"""The table `inbox`. Each row holds the records of one insert of the Collector."""

from itertools import groupby

from vloop_otel.monitor.store import Store

_BATCH_RECORDS = 20_000
_WAITING = f"""
SELECT toString(id) AS name,
    intDiv(sum(max(length(records)) + 50) OVER (ORDER BY min(made_at), id), {_BATCH_RECORDS}) AS batch
FROM inbox GROUP BY id HAVING sum(open) > 0 ORDER BY batch
"""


def waiting(store: Store) -> list[list[str]]:
    """The ids of the rows that are not yet taken, oldest first, in batches that fit in memory."""
    return [[row["name"] for row in rows] for _, rows in groupby(store.rows(_WAITING), lambda row: row["batch"])]


def records(store: Store, ids: list[str]) -> list[list[str]]:
    sql = "SELECT records FROM inbox WHERE id IN {ids:Array(UUID)} AND open > 0 ORDER BY made_at"
    return [row["records"] for row in store.rows(sql, ids=ids)]


def close(store: Store, ids: list[str]) -> None:
    store.insert("inbox", [{"id": each, "open": -1} for each in ids])
