"""When events have reached the store, and the watermark that follows from that. Times are epoch seconds."""

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row

_FACTS = "SELECT substring(name, 11) AS key, max(value) AS at FROM facts WHERE name LIKE 'watermark.%' GROUP BY name"
_ARRIVALS = """
WITH toInt64(received_at) AS received, least(toInt64(toDateTime(ts)), received) AS happened,
    received - happened > {late:Int64} AND received > {now:Int64} - {late:Int64} AS arriving
SELECT maxIf(happened, received <= {now:Int64} - {settle:Int64}) AS newest,
    minIf(happened, arriving) AS oldest_arriving,
    maxIf(received, arriving AND happened < {held_since:Int64}) AS backlog_at
FROM events WHERE started_at >= toDateTime({start:Int64}) AND (live OR kind NOT IN ('attempt', 'label', 'exit', 'loss'))
"""


def watermarks(store: Store) -> dict[str, int]:
    """Each is a time that only grows, so monitors that share a store cannot set one another back."""
    return {row["key"]: row["at"] for row in store.rows(_FACTS)}


def read_arrivals(store: Store, start: int, now: int, *, late: int, settle: int, held_since: int) -> Row:
    """The `newest` event that has settled, the `oldest_arriving` late one, and when one of the backlog last came."""
    return store.rows(_ARRIVALS, start=start, now=now, late=late, settle=settle, held_since=held_since)[0]
