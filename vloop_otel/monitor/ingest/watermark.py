"""Up to when events can be taken as complete, so that their absence means something.

Senders keep their events through an outage and deliver them afterwards. Until they have, an open run looks abandoned
and a loop looks silent. The watermark holds back those two verdicts alone: what has arrived is judged at once.
"""

from itertools import pairwise
from typing import NamedTuple

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.arrivals import read_arrivals, watermarks

# Covers a sender's longest wait between retries: 10 s for our shipper, and 45 s for a Collector's defaults.
SETTLE_S = 120
# These two are multiples of `abandon_after`.
_LATE = 0.25  # an event is late after this long, and a backlog is over after this long without a late event
_PATIENCE = 5  # the longest that a backlog, or hearing from no sender at all, holds the watermark back


class Watermark(NamedTuple):
    complete_until: float  # a run's silence counts towards `abandon_after` only up to this time
    settled: bool  # whether a loop can be called silent. That is only a ticket, so it waits for less.


def complete_until(store: Store) -> float | None:
    """The stored watermark, or None if no monitor has ever waited for senders on this store."""
    return watermarks(store).get("until")


def advance(store: Store, now: float, abandon_after_s: int, rounds: list[float], *, starting: bool) -> Watermark:
    """`rounds` are the times of the latest evaluations, newest first. `starting` is a server's first round."""
    facts, at = watermarks(store), int(now)
    if store.embedded and not facts and not starting:  # its events come only from the journal, which is read whole
        return Watermark(now, settled=True)
    late, patience = int(_LATE * abandon_after_s) + 1, _PATIENCE * abandon_after_s
    settle, outage = min(SETTLE_S, late), _missed(rounds, now, late)
    until = facts.get("until", int(max(rounds, default=0)))
    resumed_at = at if starting or outage else facts.get("resumed_at", 0)
    held_since = facts["held_since"] if facts.get("held_since", 0) > facts.get("moved_at", 0) and not outage else at

    arrivals = read_arrivals(store, max(until - patience, 0), at, late=late, settle=settle, held_since=held_since)
    quiet_s = at - max(resumed_at, arrivals["backlog_at"]) if at < held_since + patience else late
    if quiet_s < late:
        news = {"held_since": held_since}
    else:
        heard = min(arrivals["newest"], arrivals["oldest_arriving"] or at)
        until, news = max(until, heard, at - patience), {"moved_at": at}
    news |= {"until": until, "resumed_at": resumed_at}
    store.insert("facts", [{"name": f"watermark.{key}", "value": value} for key, value in news.items()])
    return Watermark(until, settled=quiet_s >= settle)


def _missed(rounds: list[float], now: float, least_s: float) -> bool:
    """Whether the monitor or its store was down. The usual gap may be anything, since cron can set it."""
    longest = max((later - earlier for later, earlier in pairwise(rounds)), default=0)
    return bool(rounds) and now - rounds[0] > max(1.5 * longest, least_s)
