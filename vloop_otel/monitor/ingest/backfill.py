"""Copies the events that the Collector's table held before its feed was installed."""

from collections.abc import Callable
from typing import NamedTuple

from vloop_otel.model.units import DAY
from vloop_otel.monitor.ingest.inbox import take_inbox
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.feed import Feed
from vloop_otel.monitor.store.retention import horizon


class Backfilled(NamedTuple):
    events: int
    malformed: int
    newer: int


def backfill(
    store: Store, feed: Feed, since: float = 0, progress: Callable[[int, int], None] = lambda done, total: None
) -> Backfilled:
    """A day at a time. Copying a record twice is harmless."""
    start = max(int(since), horizon(store))
    days = feed.census(store, start)
    for done, day in enumerate(days):
        progress(done, len(days))
        for statement in feed.backfill(max(day["day"], start), day["day"] + DAY) if day["good"] else ():
            store.execute(statement)
        take_inbox(store)
    records, good, newer = (sum(day[count] for day in days) for count in ("records", "good", "newer"))
    return Backfilled(events=good, malformed=records - good - newer, newer=newer)
