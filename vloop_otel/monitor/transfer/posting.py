"""Rows of the import format that are sent as they happen. They are read, reconciled and written as in an import."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any, Final

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.errors import InputError, StoreError
from vloop_otel.monitor.ingest.admission import REFUSALS, Admission, describe_adjustment
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.transfer.importing.checks import Causes
from vloop_otel.monitor.transfer.importing.columns import FIELDS, required
from vloop_otel.monitor.transfer.importing.labels import labels_of, new_labels
from vloop_otel.monitor.transfer.importing.ledger import EXAMPLES, Ledger
from vloop_otel.monitor.transfer.importing.reconcile import Reconciler, under_stored_ids
from vloop_otel.monitor.transfer.importing.rows import Rows
from vloop_otel.monitor.transfer.importing.source import ImportOptions, Source
from vloop_otel.monitor.transfer.importing.spool import RUN, column, decoded, first_match, numbers_of, with_columns
from vloop_otel.monitor.transfer.importing.values import QUANTITIES
from vloop_otel.monitor.transfer.importing.write import priced, write_attempts, write_labels
from vloop_otel.otlp.decode import TooLargeError
from vloop_otel.otlp.decode_json import limit_containers

MAX_ROWS: Final = 100_000
_SMALL_BODY: Final = 2**14
# Values of these types mean the same whatever rows stand beside them.
_PLAIN: Final = (
    dict.fromkeys(FIELDS, (str, int))
    | dict.fromkeys((*QUANTITIES, "ts", "vloop_started_at"), (int, float))
    | dict.fromkeys(("accepted", "correct", "vloop_returned_rejected"), (bool,))
    | {"vloop_checks": (list,), "vloop_attributes": (dict,)}
)
_ISO: Final = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)")


@dataclass(eq=False)
class Post:
    """One request, and what became of its rows."""

    source: Source
    # Reading takes 5 ms however few the rows, so plain ones wait to be read with those of other requests.
    plain: list[dict[str, Any]]
    rows: pa.Table | None  # otherwise, the good ones
    stored: int = 0
    labels: int = 0
    refusal: Exception | None = None  # then nothing of it is stored

    def __len__(self) -> int:
        return len(self.plain if self.rows is None else self.rows)

    @property
    def already_stored(self) -> int:
        ledger = self.source.ledger
        return max((len(self.plain) or self.source.rows_read) - self.stored - ledger.skipped - ledger.expired, 0)


def read_post(body: bytes, options: ImportOptions) -> Post:
    limit_containers(body)
    if len(body) > 2 * MAX_ROWS and _row_count(body) > MAX_ROWS:
        raise TooLargeError(f"A request may hold {MAX_ROWS:,} rows.")
    source, plain = _source(body, options), _plain_rows(body) if len(body) < _SMALL_BODY else []
    return Post(source, plain, None if plain else _read(source))


def _source(body: bytes, options: ImportOptions) -> Source:
    return Source("The body", Path(), options, Ledger(options.skip_bad), content=body)


def _read(source: Source) -> pa.Table:
    return _joined([decoded(table) for table in Rows(source, Causes())])


def _plain_rows(body: bytes) -> list[dict[str, Any]]:
    """The rows, if all are as a program writes them, and none is a label alone."""
    try:
        rows = orjson.loads(body if body.startswith(b"[") else b"[%s]" % b",".join(body.splitlines()))
    except ValueError:
        return []

    def is_plain(field: str, value: object) -> bool:
        if type(value) in _PLAIN.get(field, ()) or (value is None and field in _PLAIN):
            return True
        return field in ("ts", "vloop_started_at") and type(value) is str and bool(_ISO.fullmatch(value))

    whole = (type(row) is dict and all(starmap(is_plain, row.items())) and "loop" in required(row) for row in rows)
    return rows if all(whole) else []


def _read_together(posts: list[Post]) -> pa.Table:
    """With the number of its post as each row's `file`."""
    if len(posts) == 1 and posts[0].rows is None:  # alone, so that a fault is told by its own line
        posts[0].rows = _read(posts[0].source)
    read = ((n, post.rows) for n, post in enumerate(posts) if post.rows is not None)
    tables = [with_columns(rows, file=np.full(len(rows), n)) for n, rows in read]
    if plain := [n for n, post in enumerate(posts) if post.rows is None]:
        body = b"\n".join(orjson.dumps(row) for n in plain for row in posts[n].plain)
        rows = _read(_source(body, replace(posts[0].source.options, skip_bad=False, encoding="utf-8")))
        files, numbers = np.array([(n, at + 1) for n in plain for at in range(len(posts[n]))]).T
        tables.append(with_columns(rows, file=files, row=numbers, line=numbers * 0))
    return _joined(tables)


def _with_live(rows: pa.Table) -> pa.Table:
    """A sender that gives several attempts of a run at once sends whole runs, or has few of them under way."""
    run, is_attempt = first_match(rows, rows, (*RUN, "file")), np.asarray(column(rows, "step").is_null())
    return with_columns(rows, live=np.bincount(run[is_attempt], minlength=len(rows))[run] == 1)


def _row_count(body: bytes) -> int:
    with suppress(ValueError):
        value = orjson.loads(body)
        lists = value.values() if isinstance(value, dict) else [value]  # an object may hold the rows
        return max((len(rows) for rows in lists if isinstance(rows, list)), default=1)
    return len(list(filter(bytes.strip, body.split(b"\n", 3 * MAX_ROWS))))


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive").combine_chunks() if tables else pa.table({})


class Poster:
    """For one thread at a time, so that of two requests that begin a run, the second finds its start."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store, self._clock, self._admission = store, clock, Admission(store, clock)

    def save(self, posts: list[Post]) -> None:
        groups = defaultdict(list)
        for post in posts:
            groups[repr(post.source.options), post.rows is None or "attempt" in post.rows.column_names].append(post)
        for group in groups.values():
            self._save_alike(group)

    def _save_alike(self, posts: list[Post]) -> None:
        """Together if all their rows are good. Otherwise in halves, until each fault is with its own request."""
        try:
            self._save(posts)
        except StoreError:
            raise
        except Exception as error:
            if len(posts) == 1:
                posts[0].refusal = error
            else:
                self._save_alike(posts[: len(posts) // 2])
                self._save_alike(posts[len(posts) // 2 :])

    def _save(self, posts: list[Post]) -> None:
        now, options = round(self._clock() * 10**6) * 1000, posts[0].source.options
        if not len(rows := _read_together(posts)):
            return
        rows = under_stored_ids(self._store, with_columns(rows, order=np.arange(len(rows))))
        ledger = Ledger(options.skip_bad and len(posts) == 1)
        sources, loops = [post.source for post in posts], pc.unique(rows["loop"]).to_pylist()
        reconciler = Reconciler(self._store, ledger, sources, loops)
        new = reconciler.attempts(_with_live(rows)) if "attempt" in rows.column_names else None
        labels = labels_of(rows)
        if labels is not None:
            labels = new_labels(reconciler, labels, now)
        if ledger.expired and len(posts) > 1:
            raise InputError  # to learn whose they are

        if new is not None and len(new):
            times = {name: column(new, name, pa.int64()).fill_null(now) for name in ("started_at", "ts")}
            new = priced(with_columns(new, **times), ledger, fill=options.price)
            refused, adjusted = write_attempts(self._admission, new)
            for at, file in enumerate(new["file"].to_pylist()):
                account = sources[file].ledger
                if at in adjusted:
                    account.note(f"{reconciler.place(new, at)}: {describe_adjustment(adjusted[at])}.")
                if at in refused:
                    account.skipped += 1
                    account.examples.append(f"{reconciler.place(new, at)}: {REFUSALS[refused[at]]}.")
                else:
                    posts[file].stored += 1
        if labels is not None:
            write_labels(self._admission, labels)
            for file in numbers_of(labels["file"]):
                posts[file].labels += 1
                posts[file].stored += new is None
        account = sources[0].ledger
        account.skipped, account.expired = account.skipped + ledger.skipped, ledger.expired
        account.examples = (account.examples + ledger.examples)[:EXAMPLES]
