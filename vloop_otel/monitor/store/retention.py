"""Removes old rows. Events, and all that quotes them, go first. Rollups, which every total comes from, can stay."""

from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.rollups import ROLLUPS

# A label may be younger than its run. One that names no loop stays while a run of that id does.
_OF_EXPIRED_RUN = """(
    (loop, run_id) IN (SELECT arrayJoin([toString(loop), '']), run_id FROM runs WHERE started_at < $cut)
    AND (loop, run_id) NOT IN (SELECT arrayJoin([toString(loop), '']), run_id FROM runs WHERE started_at >= $cut)
)"""
# A ticket that outlives its page is notified under its own id.
_KEPT_INCIDENTS = "SELECT arrayJoin([incident, id]) FROM alerts FINAL WHERE resolved_at IS NULL OR resolved_at >= $cut"

# In order, since some read a table that a later one changes.
_WITH_EVENTS = [
    ("labels", f"DELETE WHERE ts < $cut OR {_OF_EXPIRED_RUN}"),
    ("events", f"DELETE WHERE kind = 'label' AND started_at >= $cut AND {_OF_EXPIRED_RUN}"),
    ("events", "DELETE WHERE started_at < $cut"),
    ("runs", "DELETE WHERE started_at < $cut"),
    ("open_runs", "DELETE WHERE started < $cut"),
    ("places", "DELETE WHERE day < toUnixTimestamp($cut)"),
    ("names", "DELETE WHERE seen_at < $cut"),
    # Until a merge, the row from when an alert fired stands beside the resolved one.
    ("alerts", "DELETE WHERE resolved_at IS NULL AND id IN (SELECT id FROM alerts FINAL WHERE resolved_at < $cut)"),
    # Detectors still need to know when an alert fired, and on which test.
    (
        "alerts",
        """UPDATE summary = 'Its text has expired', explanation = '',
        details = if(JSONHas(details, 'test'), concat('{"test":', JSONExtractRaw(details, 'test'), '}'), '')
        WHERE resolved_at < $cut AND summary != 'Its text has expired'""",
    ),
    ("notifications", "UPDATE error = '' WHERE tried_at < $cut AND error != ''"),  # it may quote what was refused
    ("deliveries", "UPDATE error = '' WHERE tried_at < $cut AND error != ''"),
]
_WITH_ROLLUPS = [
    *((table, "DELETE WHERE slot < $cut") for table in ROLLUPS),
    ("notifications", f"DELETE WHERE tried_at < $cut AND incident NOT IN ({_KEPT_INCIDENTS})"),
    ("deliveries", f"DELETE WHERE tried_at < $cut AND incident NOT IN ({_KEPT_INCIDENTS})"),
    ("alerts", "DELETE WHERE resolved_at < $cut"),
    ("silences", "DELETE WHERE ends_at < $cut"),
    ("accepts", "DELETE WHERE accepted_at < $cut"),
    ("evaluations", "DELETE WHERE evaluated_at < $cut"),
    ("loop_status", "DELETE WHERE evaluated_at < $cut"),
    ("baselines", "DELETE WHERE hour < $cut"),
    ("causes", "DELETE WHERE seen_at < $cut"),
    ("normals", "DELETE WHERE accepted_at < $cut"),
]


def horizon(store: Store) -> int:
    """The epoch second before which events have been removed. Runs that started earlier can no longer be counted."""
    return store.fact("events_removed_before")


def expire(store: Store, now: float, *, events_days: int | None, rollups_days: int | None) -> None:
    """Apply retention; None keeps rows for ever. It cuts at midnight UTC, so calling it often costs nothing."""
    for kind, days, changes in (("events", events_days, _WITH_EVENTS), ("rollups", rollups_days, _WITH_ROLLUPS)):
        begun = store.fact(f"{kind}_removed_before")
        cut = max(begun, 0 if days is None else (int(now) // DAY - days) * DAY)
        if cut <= store.fact(f"{kind}_removal_finished"):
            continue
        # Recorded first, so that no refresh derives rollups from half-removed events.
        with store.deriving():
            store.record(f"{kind}_removed_before", cut)
        for table, change in changes:
            _alter(store, table, change.replace("$cut", f"toDateTime({cut})"))
        store.record(f"{kind}_removal_finished", cut)


def _alter(store: Store, table: str, change: str) -> None:
    """A server finishes a change by itself, so it is waited for only if it reads a table that changes next."""
    if store.value(f"SELECT 1 FROM {table} WHERE {change.partition('WHERE')[2]} LIMIT 1"):
        settings = f"mutations_sync = {int(store.embedded or 'SELECT' in change)}, allow_nondeterministic_mutations = 1"
        store.execute(f"ALTER TABLE {store.local(table)} {change} SETTINGS {settings}")
