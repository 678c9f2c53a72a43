"""Up to when events can be taken as complete, so that their absence means something.

Senders keep their events through an outage and deliver them afterwards. Until they have, an open run looks abandoned
and a loop looks silent. The watermark holds back those two verdicts alone: what has arrived is judged at once.
"""

from itertools import pairwise
from typing import NamedTuple

from vloop_otel.monitor.store import Store

# Covers a sender's longest wait between retries: 10 s for our shipper, and 45 s for a Collector's defaults.
SETTLE_S = 120
# These two are multiples of `abandon_after`.
_LATE = 0.25  # an event is late after this long, and a backlog is over after this long without a late event
_PATIENCE = 5  # the longest that a backlog, or hearing from no sender at all, holds the watermark back

_FACTS = "SELECT substring(name, 11) AS key, max(value) AS at FROM facts WHERE name LIKE 'watermark.%' GROUP BY name"
_ARRIVALS = """
WITH toInt64(received_at) AS received, least(toInt64(toDateTime(ts)), received) AS happened,
    received - happened > {late:Int64} AND received > {now:Int64} - {late:Int64} AS arriving
SELECT maxIf(happened, received <= {now:Int64} - {settle:Int64}) AS newest,
    minIf(happened, arriving) AS oldest_arriving,
    maxIf(received, arriving AND happened < {held_since:Int64}) AS backlog_at
FROM events WHERE started_at >= toDateTime({start:Int64}) AND (live OR kind NOT IN ('attempt', 'label', 'exit', 'loss'))
"""


class Watermark(NamedTuple):
    complete_until: float  # a run's silence counts towards `abandon_after` only up to this time
    settled: bool  # whether a loop can be called silent. That is only a ticket, so it waits for less.


def complete_until(store: Store) -> float | None:
    """The stored watermark, or None if no monitor has ever waited for senders on this store."""
    return _facts(store).get("until")


def advance(store: Store, now: float, abandon_after_s: int, rounds: list[float], *, starting: bool) -> Watermark:
    """`rounds` are the times of the latest evaluations, newest first. `starting` is a server's first round."""
    facts, at = _facts(store), int(now)
    if store.embedded and not facts and not starting:  # its events come only from the journal, which is read whole
        return Watermark(now, settled=True)
    late, patience = int(_LATE * abandon_after_s) + 1, _PATIENCE * abandon_after_s
    settle, outage = min(SETTLE_S, late), _missed(rounds, now, late)
    until = facts.get("until", int(max(rounds, default=0)))
    resumed_at = at if starting or outage else facts.get("resumed_at", 0)
    held_since = facts["held_since"] if facts.get("held_since", 0) > facts.get("moved_at", 0) and not outage else at

    start = max(until - patience, 0)
    (arrivals,) = store.rows(_ARRIVALS, now=at, late=late, settle=settle, held_since=held_since, start=start)
    quiet_s = at - max(resumed_at, arrivals["backlog_at"]) if at < held_since + patience else late
    if quiet_s < late:
        news = {"held_since": held_since}
    else:
        heard = min(arrivals["newest"], arrivals["oldest_arriving"] or at)
        until, news = max(until, heard, at - patience), {"moved_at": at}
    news |= {"until": until, "resumed_at": resumed_at}
    store.insert("facts", [{"name": f"watermark.{key}", "value": value} for key, value in news.items()])
    return Watermark(until, settled=quiet_s >= settle)


def _facts(store: Store) -> dict[str, int]:
    """Each is a time that only grows, so monitors that share a store cannot set one another back."""
    return {row["key"]: row["at"] for row in store.rows(_FACTS)}


def _missed(rounds: list[float], now: float, least_s: float) -> bool:
    """Whether the monitor or its store was down. The usual gap may be anything, since cron can set it."""
    longest = max((later - earlier for later, earlier in pairwise(rounds)), default=0)
    return bool(rounds) and now - rounds[0] > max(1.5 * longest, least_s)
