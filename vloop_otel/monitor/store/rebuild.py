"""Derives everything again from what remains. Rows are replaced and no table is emptied, so a kill loses nothing."""

from dataclasses import dataclass

from vloop_otel.monitor.store import damage
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.derive import Progress, derive_marked
from vloop_otel.monitor.store.figures import HAS_ENDED
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.rollups import BY_DAY, BY_HOUR

# Whole hours, and those of `runs` too: a run whose events are lost is still true, and still counts.
_MARK_ALL = """
INSERT INTO marks (id, open, first, last, loops, events, made_at)
SELECT generateUUIDv4(), 1, hour, hour + 3599, groupUniqArray(toString(loop)), count(), toDateTime(0)
FROM (
    SELECT loop, started_at FROM events WHERE kind NOT IN ('label', 'exit', 'loss')
    UNION ALL SELECT loop, started_at FROM runs
    UNION ALL SELECT loop, started FROM open_runs FINAL
)
GROUP BY intDiv(toUnixTimestamp(started_at), 3600) * 3600 AS hour
"""
_LABELS = "INSERT INTO labels SELECT run_id, loop, correct, ts FROM events WHERE kind = 'label'"


@dataclass(frozen=True)
class Rebuilt:
    runs: int  # that have ended, since `kept_before`
    damaged_tables: list[str]
    lost_tables: list[str]  # those of them that could not be derived again in full
    kept_before: int  # the epoch second before which the events have expired, or zero


def rebuild(store: Store, now: float | None, abandon_after: int, progress: Progress) -> Rebuilt:
    damage.set_aside_unreadable_parts(store)
    parts, expired = damage.broken_parts(store), horizon(store)
    damaged = set(parts.values())
    lost = damaged - (damage.FIGURE_TABLES - {"events"})
    store.execute(_MARK_ALL)
    store.execute(_LABELS)
    derive_marked(store, now, abandon_after, progress)
    # Where the events have expired, all that can be done is to count the hours and days from their minutes.
    old = f"started < toDateTime({expired})"
    for rollup in BY_HOUR + BY_DAY if expired else ():
        minutes = f"{rollup.table.partition('_')[0]}_1m"
        if minutes in damaged:
            lost |= damaged & {minutes, rollup.table}
        elif rollup.table in damaged:
            store.execute(rollup.rewrite(old, old), revision=store.revision())
    damage.record_rebuilt(store, parts)
    runs = store.value(f"SELECT count() FROM runs FINAL WHERE {HAS_ENDED}")
    return Rebuilt(runs, sorted(damaged), sorted(lost), expired)
