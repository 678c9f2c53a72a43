"""Notices lost rows. ClickHouse sets a broken part aside when it starts, and goes on without it in silence."""

import logging
from functools import cache

from vloop_otel.model.errors import StoreError
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import StoreDamagedError
from vloop_otel.monitor.store.rollups import ROLLUPS

FIGURE_TABLES = {"events", "labels", "marks", "runs", "open_runs", "places", *ROLLUPS}

# A replicated table is left out, since it fetches a broken part again.
_TABLES = """
SELECT name FROM system.tables WHERE database = currentDatabase() AND match(engine, '^(Replacing|Summing|)MergeTree')
"""
_SET_ASIDE_AT_START = f"""
SELECT concat(table, '.', name, '.', toString(toUnixTimestamp(modification_time))) AS part FROM system.detached_parts
WHERE database = currentDatabase() AND startsWith(name, 'broken') AND table IN ({_TABLES})
"""
_SET_ASIDE_BY_US = "SELECT replaceOne(name, 'broken.', '') AS part FROM facts WHERE startsWith(name, 'broken.')"
_NOT_REBUILT = "SELECT DISTINCT part FROM ({}) WHERE concat('rebuilt.', part) NOT IN (SELECT name FROM facts)"

log = logging.getLogger("vloop_otel")


def broken_parts(store: Store) -> dict[str, str]:
    """Each part that has broken since the last rebuild, with its table."""
    try:
        rows = store.rows(_NOT_REBUILT.format(f"{_SET_ASIDE_AT_START} UNION ALL {_SET_ASIDE_BY_US}"))
    except StoreError:
        if can_see_damage(store):
            raise
        rows = store.rows(_NOT_REBUILT.format(_SET_ASIDE_BY_US))
    return {row["part"]: row["part"].partition(".")[0] for row in rows}


def can_see_damage(store: Store) -> bool:
    try:
        store.rows(_SET_ASIDE_AT_START)
    except StoreError as error:
        if "ACCESS_DENIED" in str(error):
            return False
        raise
    return True


def describe(tables: set[str]) -> str:
    effect = "figures would be wrong" if tables & FIGURE_TABLES else "the monitor's own history may have gaps"
    return f"The store is damaged: rows of {', '.join(sorted(tables))} cannot be read, so {effect}."


def refuse_if_damaged(store: Store) -> None:
    """Raise if figures would be wrong. Damage to the other tables is only logged."""
    if tables := set(broken_parts(store).values()):
        message = f"{describe(tables)} Run `vloop rebuild`."
        if tables & FIGURE_TABLES:
            raise StoreDamagedError(message)
        _warn_once(store.description, message)


def set_aside_unreadable_parts(store: Store) -> None:
    """At its start ClickHouse compares only the sizes of files. This reads every checksum."""
    for table in (row["name"] for row in store.rows(_TABLES)):
        for part in store.table(f"CHECK TABLE `{table}` SETTINGS check_query_single_value_result = 0").to_pylist():
            if not part["is_passed"]:
                store.record(f"broken.{table}.{part['part_path']}.{store.revision()}", 1)
                store.execute(f"ALTER TABLE `{table}` DETACH PART '{part['part_path']}'")


def record_rebuilt(store: Store, parts: dict[str, str]) -> None:
    """The parts' files stay where ClickHouse put them, in case someone wants to salvage them."""
    store.insert("facts", [{"name": f"rebuilt.{part}", "value": 1} for part in parts])


@cache
def _warn_once(_store: str, message: str) -> None:
    log.warning(message)
