"""Removes old rows. Events and runs go first; rollups, which every total comes from, can stay much longer."""

from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.rollups import BY_HOUR, BY_MINUTE


def horizon(store: Store) -> int:
    """The epoch second before which events have been removed. Runs that started earlier can no longer be counted."""
    return int(store.value("SELECT max(value) FROM facts WHERE name = 'events_removed_before'"))


def expire(store: Store, now: float, *, events_days: int | None, rollups_days: int | None) -> None:
    """Apply retention; None keeps rows for ever. It cuts at midnight UTC, so calling it often costs nothing."""
    rollups = [rollup.table for rollup in (*BY_MINUTE, *BY_HOUR)]
    for fact, days, column, tables in (
        ("events_removed_before", events_days, "started_at", ["events", "runs"]),
        ("rollups_removed_before", rollups_days, "slot", rollups),
    ):
        if days is None:
            continue
        cut = max(int(now) // DAY - days, 0) * DAY
        if cut > store.value("SELECT max(value) FROM facts WHERE name = {name:String}", name=fact):
            # Recorded first, so that no refresh derives rollups from half-removed events.
            with store.deriving():
                store.insert("facts", [{"name": fact, "value": cut}])
            for table in tables:
                store.execute(
                    f"ALTER TABLE {store.local(table)} DELETE WHERE {column} < toDateTime({cut}) "
                    f"SETTINGS mutations_sync = {int(store.embedded)}"
                )
