"""Which keys and values runs have, and whether the rollups still tell an attribute's values apart."""

from collections.abc import Iterable
from dataclasses import replace

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.errors import InputError, NotFoundError
from vloop_otel.model.units import DAY, MINUTE, iso, when
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.selection import KEYS, Selection, has_value, key_sql, text_sql

_CANDIDATES = 1000  # of a key's values, among which the nearest names are looked for
_SAMPLE = 100_000  # rows of each table from which those are taken
_ATTRIBUTE_KEYS = "arrayJoin(JSONExtractKeys(attributes))"


def is_folded(store: Store, selection: Selection, split: str | None = None) -> bool:
    """Whether an attribute that is matched or grouped by has "(other)" in the rollups, for runs that may be meant."""
    keys = selection.attributes(split)
    if not keys:
        return False
    if selection.folded is not None and keys == selection.attributes():
        return selection.folded
    folded = " OR ".join(map(_folded, keys))
    # A row that has since been replaced can only send a reader to `runs`, which is exact too.
    rows = _may_match(selection).replace(" FINAL ", " ")
    return bool(store.value(f"SELECT 1 {rows} AND ({folded}) LIMIT 1", **selection.params))


def require_exact(store: Store, selection: Selection, split: str | None = None) -> None:
    """Refuse totals that must be summed from runs, if retention has removed some of those."""
    keys = selection.attributes(split)
    if not (keys and (cut := horizon(store))):
        return
    gone = f"started < toDateTime({cut}) AND ({' OR '.join(map(_folded, keys))})"
    query = f"SELECT toUnixTimestamp(max(slot)) {_may_match(selection, MINUTE)} AND {gone}"
    if last := store.value(query, **selection.params):
        raise InputError(
            f"Figures by {' and '.join(dict.fromkeys(keys))} would be too low. With so many "
            f"values they are summed from single runs, and retention has removed those from before {when(cut)}. "
            f"Use --since {iso(last + MINUTE)} or later."
        )


def require_names(store: Store, selection: Selection, split: str | None = None) -> None:
    """Refuse a loop, a key or a value that no run has. Time is left aside: a quiet day is no mistake."""
    within = Selection(selection.loop)
    found = {k: v for k, v in selection.matching.items() if _has(store, within, key_sql(k), has_value(k, v))}
    # A value that was found vouches for its loop and its key.
    if not (selection.loop is None or found or _has(store, Selection(), "loop", has_value("loop", selection.loop))):
        raise NotFoundError(
            f"No loop is named {selection.loop!r}. {_nearest(store, Selection(), 'loop', selection.loop)}"
        )
    no_run = "No run" if selection.loop is None else f"No run of {selection.loop}"
    for key in selection.attributes(split):
        if not (found.get(key) or _has(store, within, _ATTRIBUTE_KEYS, f"simpleJSONHas(attributes, {text_sql(key)})")):
            nearest = _nearest(store, within, _ATTRIBUTE_KEYS, key, KEYS)
            raise NotFoundError(f"{no_run} has the key {key!r}. {nearest}")
    for key, value in selection.matching.items():
        if key not in found:
            message = f"{no_run} has the {key} {value!r}. {_nearest(store, within, key_sql(key), value)}"
            if is_folded(store, replace(within, matching={key: value})) and (cut := horizon(store)):
                message += f" Retention has removed the runs from before {when(cut)}, which may have had it."
            raise NotFoundError(message)


def has_runs(store: Store) -> bool:
    return any(store.value(f"SELECT 1 FROM {table} LIMIT 1") for table in ("runs_1h", "runs"))


def loops_with(store: Store, selection: Selection) -> set[str]:
    """The loops with ended runs that are selected, or that may be where the rollups have folded them."""
    return {row["loop"] for row in store.rows(f"SELECT DISTINCT loop {_may_match(selection)}", **selection.params)}


def attributes_with(store: Store, selection: Selection, values: list[str]) -> list[str]:
    """The attributes that have each of these values in some run."""
    rows = store.rows(
        f"""SELECT pair.1 AS key FROM runs FINAL ARRAY JOIN JSONExtractKeysAndValues(attributes, 'String') AS pair
        WHERE {selection.where()} AND pair.2 IN ({", ".join(map(text_sql, values))})
        GROUP BY key HAVING uniqExact(pair.2) = {len(set(values))} ORDER BY key""",
        **selection.params,
    )
    return [row["key"] for row in rows]


def _folded(key: str) -> str:
    """On a row of a rollup. Keys beyond a loop's limit are folded too, so a missing one may be among those."""
    return f"({key_sql(key)} = '{OTHER}' OR {key_sql(key)} = '' AND simpleJSONHas(attributes, '{OTHER}'))"


def _may_match(selection: Selection, step: int = DAY) -> str:
    """The rows of the runs' rollup that hold selected runs, or could, since they are folded."""
    keys = selection.attributes()
    dimensions = replace(selection, matching={k: v for k, v in selection.matching.items() if k not in keys})
    loose = (f"({key_sql(key)} = {text_sql(selection.matching[key])} OR {_folded(key)})" for key in keys)
    return " AND ".join([dimensions.rollup("runs", step, reads=["attributes"]), *loose])


def _sources(within: Selection, sql: str) -> tuple[str, str]:
    """The rollups outlive retention. Only `runs` has open runs and every value, but it is slower to search.

    A replaced row's name is no typing error either, so `runs` is read without FINAL.
    """
    return within.rollup("runs", DAY, reads=[] if sql in KEYS else ["attributes"]), f"FROM runs WHERE {within.where()}"


def _has(store: Store, within: Selection, sql: str, condition: str) -> bool:
    queries = (f"SELECT 1 {source} AND {condition} LIMIT 1" for source in _sources(within, sql))
    return any(store.value(query, **within.params) for query in queries)


def _nearest(store: Store, within: Selection, sql: str, name: str, also: Iterable[str] = ()) -> str:
    import difflib  # only a mistake needs it

    samples = (f"(SELECT {sql} AS name {source} LIMIT {_SAMPLE})" for source in _sources(within, sql))
    rows = store.rows(
        f"""SELECT DISTINCT name FROM ({" UNION ALL ".join(samples)}) WHERE name NOT IN ('', '{OTHER}')
        ORDER BY ngramDistanceCaseInsensitive(toString(name), {text_sql(name[:200])}) LIMIT {_CANDIDATES}""",
        **within.params,
    )
    nearest = difflib.get_close_matches(name, {*also, *(row["name"] for row in rows)}, n=5, cutoff=0)
    return f"Nearest: {', '.join(nearest)}." if nearest else "The store has no runs with one."
