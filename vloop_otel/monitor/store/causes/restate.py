"""Writes rejections again, as today's rules describe them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.engine import Params, Row
from vloop_otel.reasons.version import PREFIX, STAMP

if TYPE_CHECKING:
    from vloop_otel.reasons.reread import Description

_CURRENT = f"endsWith(signature, '{STAMP}')"
# A signature in another form is a producer's own.
_STALE = f"verdict = 'rejected' AND NOT {_CURRENT} AND match(signature, '^[0-9a-f]{{16}}(~[0-9]{{1,3}})?$')"
_UNSURE = "SELECT loop, former FROM causes WHERE fingerprint = ''"
_SENT = f"{_CURRENT} AND startsWith(fingerprint, '{PREFIX}') AND loop IN (SELECT loop FROM ({_UNSURE}))"
DUE: Final = f"({_STALE} OR {_SENT})"

_AT_ONCE = 50_000  # rejections, which bounds memory
# Most causes do not change. So where there are many reasons, each cause is first tried on a sample of its own.
_SAMPLE, _LEAST_EACH = 2000, 20
_KEY = "cityHash64(loop, fingerprint, template, signature, reason)"
_REASONS = f"""
SELECT {_KEY} AS key, toString(any(loop)) AS name, toString(any(fingerprint)) AS former,
    toString(any(template)) AS words, any(signature) AS mark, any(reason) AS text, toUInt32(max(started_at)) AS at
FROM (SELECT * FROM events FINAL WHERE $scope AND {_STALE}) GROUP BY key
"""
_COMMONEST = "ORDER BY text != '' DESC, count() DESC, key"
_AMONG = "fingerprint IN {formers:Array(String)}"
_IDS_AT_ONCE = 2000  # a server takes parameters in the address


def reread_all(store: Store) -> None:
    for start, end in _stretches(store):
        reread(store, f"started_at >= toDateTime({start}) AND started_at < toDateTime({end})", {})


def _stretches(store: Store) -> Iterator[tuple[int, int]]:
    minutes = store.rows(
        f"SELECT toUInt32(toStartOfMinute(started_at)) AS at, count() AS size FROM events WHERE {_STALE} "
        "GROUP BY at ORDER BY at"
    )
    start, size = 0, 0
    for minute in minutes:
        start, size = start if size else minute["at"], size + minute["size"]
        if size >= _AT_ONCE or minute is minutes[-1]:
            yield start, minute["at"] + 60
            size = 0


def reread(store: Store, scope: str, params: Params) -> None:
    """Read the scope's outdated rejections again, and write those that change."""
    counts = f"SELECT uniq(loop, fingerprint) AS ids, uniq({_KEY}) AS reasons FROM events WHERE {scope} AND {_STALE}"
    ids, reasons = store.rows(counts, **params)[0].values()
    if not ids:
        return
    each = max(_SAMPLE // ids, _LEAST_EACH) if reasons > _SAMPLE else 2 * _SAMPLE
    query = _REASONS.replace("$scope", scope)
    changes, notes = _read(store.rows(f"{query} {_COMMONEST} LIMIT {each} BY name, former", **params))
    known = store.rows(f"SELECT DISTINCT former FROM causes WHERE fingerprint != '' AND former != '{STAMP}'")
    formers = sorted({former for former, _ in changes.values()} | {row["former"] for row in known})
    store.insert("causes", notes)
    for at in range(0, len(formers), _IDS_AT_ONCE):
        among, some = f"{scope} AND {_AMONG}", {**params, "formers": formers[at : at + _IDS_AT_ONCE]}
        if reasons > _SAMPLE:
            changes, notes = _read(store.rows(_REASONS.replace("$scope", among), **some))
            store.insert("causes", notes)  # first, since a rejection that is written forgets what it was
        if changes:
            _write(store, among, some, {key: found for key, (_, found) in changes.items()})


def _read(rows: list[Row]) -> tuple[dict[int, tuple[str, "Description"]], list[Row]]:
    """For each key that changes, its former fingerprint and its description now; and rows for `causes`."""
    from vloop_otel.reasons.reread import Description, reread  # slow to import, and most stores never need it

    changes, notes = {}, {}
    for row in sorted(rows, key=lambda row: row["at"]):
        stored = Description(row["former"], row["words"], row["mark"])
        found, certain = reread(stored, row["text"])
        if found != stored:
            changes[row["key"]] = stored.fingerprint, found
        if found.fingerprint != stored.fingerprint:
            notes[row["name"], stored.fingerprint, found.fingerprint] = found.template, row["at"]
        if not certain:
            notes[row["name"], found.fingerprint, ""] = "", row["at"]
    columns = ("loop", "former", "fingerprint", "template", "seen_at")
    return changes, [dict(zip(columns, (*key, *rest), strict=True)) for key, rest in notes.items()]


def _write(store: Store, scope: str, params: Params, changes: dict[int, "Description"]) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc

    events = store.table(f"SELECT *, {_KEY} AS key FROM events FINAL WHERE {scope} AND {_STALE}", **params)
    place = pc.index_in(events["key"], pa.array(changes, pa.uint64()))
    events = events.drop_columns("key").filter(place.is_valid())
    for name in ("fingerprint", "template", "signature"):
        values = pa.array([getattr(found, name) for found in changes.values()], pa.string())
        events = events.set_column(events.column_names.index(name), name, values.take(place.drop_null()))
    store.insert("events", events)


def note_sent(store: Store, scope: str, params: Params) -> None:
    store.execute(
        f"""INSERT INTO causes (loop, former, fingerprint, seen_at)
        SELECT loop, '{STAMP}', fingerprint, min(started_at) FROM events WHERE {scope} AND {_SENT}
            AND (loop, fingerprint) NOT IN (SELECT loop, fingerprint FROM causes WHERE former = '{STAMP}')
        GROUP BY loop, fingerprint""",
        **params,
    )


def follow_twins(store: Store) -> None:
    """A rejection that cannot be read again has the cause of any up-to-date one with the same signature."""
    twins = f"""
        FROM (SELECT * FROM events FINAL WHERE (loop, fingerprint) IN ({_UNSURE}) AND {_STALE}) AS old
        JOIN (
            SELECT loop AS of_loop, left(signature, 16) AS mark, any(fingerprint) AS cause, any(template) AS words
            FROM events WHERE {_SENT} AND received_at > now() - INTERVAL 1 DAY GROUP BY of_loop, mark
        ) AS new ON old.loop = of_loop AND left(old.signature, 16) = mark
        WHERE old.fingerprint != cause"""
    store.execute(
        f"INSERT INTO causes SELECT loop, fingerprint, cause, any(words), max(started_at) {twins} "
        "GROUP BY loop, fingerprint, cause"
    )
    columns = [row["name"] for row in store.rows("DESCRIBE events")]
    values = {"fingerprint": "cause", "template": "if(old.template = '', '', words)"}
    copies = ", ".join(values.get(name, f"old.{name}") for name in columns)
    store.execute(f"INSERT INTO events ({', '.join(columns)}) SELECT {copies} {twins}")
