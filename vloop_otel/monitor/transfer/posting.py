"""Rows of the import format that are sent as they happen. They are read, settled and written as an import's are."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.ingest.admission import REFUSALS, Admission, describe_adjustment
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.transfer.importing.checks import Causes
from vloop_otel.monitor.transfer.importing.labels import labels_of, new_labels
from vloop_otel.monitor.transfer.importing.ledger import EXAMPLES, Ledger
from vloop_otel.monitor.transfer.importing.rows import Rows
from vloop_otel.monitor.transfer.importing.settle import Settler, under_stored_ids
from vloop_otel.monitor.transfer.importing.source import ImportOptions, Source
from vloop_otel.monitor.transfer.importing.spool import RUN, column, decoded, first_match, numbers_of, with_columns
from vloop_otel.monitor.transfer.importing.times import SECOND
from vloop_otel.monitor.transfer.importing.write import priced, write_attempts, write_labels
from vloop_otel.otlp.decode import TooLargeError
from vloop_otel.otlp.decode_json import limit_containers

MAX_ROWS: Final = 100_000


@dataclass(eq=False)
class Post:
    """The good rows of one request, and what became of them."""

    source: Source
    rows: pa.Table
    stored: int = 0
    labels: int = 0
    refusal: InputError | None = None  # then nothing of it is stored

    def __len__(self) -> int:
        return len(self.rows)


def read_post(body: bytes, options: ImportOptions) -> Post:
    limit_containers(body)
    if len(body) > 2 * MAX_ROWS and _row_count(body) > MAX_ROWS:
        raise TooLargeError(f"A request may hold {MAX_ROWS:,} rows.")
    source = Source("The body", Path(), options, Ledger(options.skip_bad), content=body)
    rows = _joined([decoded(table) for table in Rows(source, Causes())])
    if "attempt" in rows.column_names:
        # A sender that gives several attempts of a run at once sends whole runs, or has few of them under way.
        run, is_attempt = first_match(rows, rows, RUN), np.asarray(pc.is_null(column(rows, "step", pa.string())))
        rows = with_columns(rows, live=np.bincount(run[is_attempt], minlength=len(rows))[run] == 1)
    return Post(source, rows)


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
        """Together if all their rows are good. Otherwise in halves, until each fault is with its own request."""
        try:
            if len(posts) == 1 or len({(p.source.options.price, "attempt" in p.rows.schema.names) for p in posts}) == 1:
                self._save(posts)
                return
        except InputError as error:
            if len(posts) == 1:
                posts[0].refusal = error
                return
        self.save(posts[: len(posts) // 2])
        self.save(posts[len(posts) // 2 :])

    def _save(self, posts: list[Post]) -> None:
        def place(table: pa.Table, at: int) -> str:
            file, line, row = (int(table[name][at].as_py()) for name in ("file", "line", "row"))
            return posts[file].source.place(line, row)

        now, options = round(self._clock() * 10**6) * 1000, posts[0].source.options
        rows = _joined([post.rows for post in posts])
        files = np.repeat(np.arange(len(posts)), list(map(len, posts)))
        rows = under_stored_ids(self._store, with_columns(rows, file=files, order=np.arange(len(rows))))
        ledger = Ledger(options.skip_bad and len(posts) == 1)
        loops = set(pc.unique(rows["loop"]).to_pylist())
        settler = Settler(self._store, ledger, place, loops, horizon(self._store) * SECOND, options.price)
        new = settler.attempts(rows) if "attempt" in rows.column_names else None
        labels = labels_of(rows)
        if labels is not None:
            labels = new_labels(settler, labels, now)
        if ledger.expired and len(posts) > 1:
            raise InputError  # to learn whose they are

        if new is not None and len(new):
            times = {name: column(new, name, pa.int64()).fill_null(now) for name in ("started_at", "ts")}
            new = priced(with_columns(new, **times), ledger, fill=options.price)
            refused, adjusted = write_attempts(self._admission, new)
            for at, file in enumerate(new["file"].to_pylist()):
                account = posts[file].source.ledger
                if at in adjusted:
                    account.note(f"{place(new, at)}: {describe_adjustment(adjusted[at])}.")
                if at in refused:
                    account.skipped += 1
                    account.examples.append(f"{place(new, at)}: {REFUSALS[refused[at]]}.")
                else:
                    posts[file].stored += 1
        if labels is not None:
            write_labels(self._admission, labels)
            for file in numbers_of(labels["file"]):
                posts[file].labels += 1
                posts[file].stored += new is None
        account = posts[0].source.ledger
        account.skipped, account.expired = account.skipped + ledger.skipped, ledger.expired
        account.examples = (account.examples + ledger.examples)[:EXAMPLES]
