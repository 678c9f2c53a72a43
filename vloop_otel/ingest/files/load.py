"""An import from start to end. Nothing is written until every file has been read and checked."""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.core.errors import InputError
from vloop_otel.ingest.files.causes import Causes
from vloop_otel.ingest.files.columns import listed
from vloop_otel.ingest.files.labels import LABEL_COLUMNS, count_unmatched, label_events, settle_labels
from vloop_otel.ingest.files.layout import Layout
from vloop_otel.ingest.files.ledger import Ledger
from vloop_otel.ingest.files.options import ImportOptions
from vloop_otel.ingest.files.rows import Rows
from vloop_otel.ingest.files.settle import Settler
from vloop_otel.ingest.files.source import Source, find
from vloop_otel.ingest.files.spool import Shelf, Spool
from vloop_otel.ingest.files.times import SECOND
from vloop_otel.ingest.files.write import priced, write_attempts
from vloop_otel.store import Store
from vloop_otel.store.retention import horizon
from vloop_otel.store.write import write_table

_ROW_BITS = 40  # a row's `order` is its file's number, then its own
_CLOCK_SKEW = 3600 * SECOND
_STORED_LOOPS = """
SELECT loop, toUnixTimestamp64Nano(maxIf(started_at,
    startsWith(id, 'row-') AND toUnixTimestamp64Nano(started_at) < {now:Int64})) AS latest
FROM events WHERE loop IN {loops:Array(String)} AND kind != 'label' GROUP BY loop
"""

Progress = Callable[[float, float], None]


def load(
    store: Store, names: Sequence[str], options: ImportOptions, now: float, progress: Progress = lambda done, of: None
) -> Ledger:
    """Store the attempts and labels of these files; `-` is standard input. The caller then derives the figures."""
    ledger = Ledger(options.skip_bad)
    try:
        with tempfile.TemporaryDirectory(prefix="vloop-import-") as name:
            folder = Path(name)
            sources = [find(name, folder / f"copy-{n}", options, ledger) for n, name in enumerate(names)]
            job = _Import(store, sources, folder, options, ledger, round(now * 10**6) * 1000)
            job.read(lambda share: progress(share, 3))
            job.settle(lambda share: progress(1 + share, 3))
            job.write(lambda share: progress(2 + share, 3))
    except OSError as error:
        raise InputError(
            f"The import stopped: {error}. It works in {tempfile.gettempdir()}; set TMPDIR to use another disk."
        ) from error
    return ledger


class _Import:
    def __init__(
        self, store: Store, sources: list[Source], folder: Path, options: ImportOptions, ledger: Ledger, now: int
    ) -> None:
        self._store, self._sources, self._options, self._ledger, self._now = store, sources, options, ledger, now
        self._attempts, self._labels = Spool(folder / "attempts"), Spool(folder / "labels")
        self._new_attempts, self._new_labels = Shelf(folder / "new-attempts"), Shelf(folder / "new-labels")
        self._layout = Layout(now)

    def read(self, progress: Callable[[float], None]) -> None:
        causes = Causes()
        total = sum(source.path.stat().st_size for source in self._sources) or 1
        for number, source in enumerate(self._sources):
            for rows in Rows(source, causes):
                table = rows.append_column("order", pc.add(rows["row"], number << _ROW_BITS)).drop_columns("row")
                if "correct" in table.column_names:
                    labels = table.select([name for name in LABEL_COLUMNS if name in table.column_names])
                    self._labels.add(labels.filter(pc.is_valid(table["correct"])))
                if "attempt" in table.column_names:
                    self._attempts.add(table)
                progress(sum(source.bytes_read for source in self._sources) / total)
        for alike in _alike(self._attempts.loops):
            self._ledger.note(f"The loops {listed(alike)} differ only in case or punctuation, and were kept apart.")

    def settle(self, progress: Callable[[float], None]) -> None:
        loops, earliest = list(self._attempts.loops), horizon(self._store) * SECOND
        latest = {row["loop"]: row["latest"] for row in self._store.rows(_STORED_LOOPS, loops=loops, now=self._now)}
        settler = Settler(self._store, self._ledger, self._place, set(latest), earliest, self._options.price)
        done = 0
        for part in self._attempts.parts():
            if len(new := settler.settle(part)):
                self._layout.add(new)
                self._new_attempts.add(new.drop_columns(["line", "order"]))
            done += len(part)
            progress(done / self._attempts.rows)
        self._layout.plan(loops, latest, earliest, self._ledger)
        for part in self._labels.parts():
            if len(new := settle_labels(self._store, part, self._now, self._ledger, self._place)):
                self._new_labels.add(new)

    def write(self, progress: Callable[[float], None]) -> None:
        ledger = self._ledger
        for index in range(len(self._new_attempts)):
            part = priced(self._layout.apply(self._new_attempts[index]), ledger, fill=self._options.price)
            write_attempts(self._store, part)
            ledger.attempts += len(part)
            ledger.runs += pc.count_distinct(part["first"]).as_py()
            ledger.loops.update(pc.unique(part["loop"]).to_pylist())
            ahead = pc.sum(pc.greater(part["ts"], self._now + _CLOCK_SKEW)).as_py()
            ledger.tally(ahead, "attempt", "Stored with a time in the future (check the time zone and date order)")
            progress((index + 1) / len(self._new_attempts))
        for index in range(len(self._new_labels)):
            labels = self._new_labels[index]
            write_table(self._store, label_events(labels))
            ledger.labels += len(labels)
            ledger.tally(count_unmatched(self._store, labels), "label", "Kept for runs that are not in the store yet")

    def _place(self, table: pa.Table, index: int) -> str:
        file, row = divmod(table["order"][index].as_py(), 2**_ROW_BITS)
        return str(self._sources[file].place(table["line"][index].as_py(), row))


def _alike(names: Iterable[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .,;")
        groups.setdefault(plain, []).append(name)
    return [group for group in groups.values() if len(group) > 1]
