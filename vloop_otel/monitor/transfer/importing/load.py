"""An import from start to end. Nothing is written until every file has been read and checked."""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.store.write import write_table
from vloop_otel.monitor.transfer.importing.causes import Causes
from vloop_otel.monitor.transfer.importing.columns import listed
from vloop_otel.monitor.transfer.importing.labels import LABEL_COLUMNS, count_unmatched, label_events, settle_labels
from vloop_otel.monitor.transfer.importing.layout import Layout
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.options import ImportOptions
from vloop_otel.monitor.transfer.importing.rows import Rows
from vloop_otel.monitor.transfer.importing.settle import Settler
from vloop_otel.monitor.transfer.importing.source import Source, find
from vloop_otel.monitor.transfer.importing.spool import Shelf, Spool
from vloop_otel.monitor.transfer.importing.times import SECOND
from vloop_otel.monitor.transfer.importing.write import priced, write_attempts

_ROW_BITS = 40  # a row's `order` is its file's number, then its own
_CLOCK_SKEW = 3600 * SECOND
_STORED_LOOPS = """
SELECT loop, toUnixTimestamp64Nano(maxIf(started_at,
    startsWith(id, 'row-') AND toUnixTimestamp64Nano(started_at) < {now:Int64})) AS latest
FROM events WHERE loop IN {loops:Array(String)} AND kind != 'label' GROUP BY loop
"""

Progress = Callable[[float, float], None]


@contextmanager
def read_files(
    names: Sequence[str], options: ImportOptions, progress: Progress = lambda done, total: None
) -> Iterator["Import"]:
    """Read and check files, of which `-` is standard input. This needs no store, so it holds none up."""
    ledger = Ledger(options.skip_bad)
    try:
        with tempfile.TemporaryDirectory(prefix="vloop-import-") as scratch:
            folder = Path(scratch)
            sources = [find(name, folder / f"copy-{n}", options, ledger) for n, name in enumerate(names)]
            yield Import(sources, folder, options, ledger, progress)
    except OSError as error:
        raise InputError(
            f"The import stopped: {error}. It works in {tempfile.gettempdir()}; set TMPDIR to use another disk."
        ) from error


class Import:
    """Checked rows, waiting on disk."""

    def __init__(
        self, sources: list[Source], folder: Path, options: ImportOptions, ledger: Ledger, progress: Progress
    ) -> None:
        self._sources, self._options, self._ledger = sources, options, ledger
        self._attempts, self._labels = Spool(folder / "attempts"), Spool(folder / "labels")
        self._new_attempts, self._new_labels = Shelf(folder / "new-attempts"), Shelf(folder / "new-labels")
        self._read(progress)

    def save(self, store: Store, now: float, progress: Progress = lambda done, total: None) -> Ledger:
        """Write what the store lacks, unless a row conflicts. The caller then derives the figures."""
        now_ns = round(now * 10**6) * 1000
        layout = self._settle(store, now_ns, progress)
        self._write(store, layout, now_ns, progress)
        return self._ledger

    def _read(self, progress: Progress) -> None:
        causes = Causes()
        total = sum(source.path.stat().st_size for source in self._sources)
        for number, source in enumerate(self._sources):
            for rows in Rows(source, causes):
                table = rows.append_column("order", pc.add(rows["row"], number << _ROW_BITS)).drop_columns("row")
                if "correct" in table.column_names:
                    labels = table.select([name for name in LABEL_COLUMNS if name in table.column_names])
                    self._labels.add(labels.filter(pc.is_valid(table["correct"])))
                if "attempt" in table.column_names:
                    self._attempts.add(table)
                progress(sum(source.bytes_read for source in self._sources), total)
        for alike in _alike(self._attempts.loops):
            self._ledger.note(f"The loops {listed(alike)} differ only in case or punctuation, and were kept apart.")

    def _settle(self, store: Store, now: int, progress: Progress) -> Layout:
        loops, earliest, layout = list(self._attempts.loops), horizon(store) * SECOND, Layout(now)
        latest = {row["loop"]: row["latest"] for row in store.rows(_STORED_LOOPS, loops=loops, now=now)}
        settler = Settler(store, self._ledger, self._place, set(latest), earliest, self._options.price)
        done = 0
        for part in self._attempts.parts():
            if len(new := settler.settle(part)):
                layout.add(new)
                self._new_attempts.add(new.drop_columns(["line", "order"]))
            done += len(part)
            progress(done / self._attempts.rows, 3)
        layout.plan(loops, latest, earliest, self._ledger)
        for part in self._labels.parts():
            if len(new := settle_labels(store, part, now, self._ledger, self._place)):
                self._new_labels.add(new)
        return layout

    def _write(self, store: Store, layout: Layout, now: int, progress: Progress) -> None:
        ledger = self._ledger
        for index in range(len(self._new_attempts)):
            part = priced(layout.apply(self._new_attempts[index]), ledger, fill=self._options.price)
            write_attempts(store, part)
            new = part.select(["loop", "first", "ts"]).filter(pc.invert(part["refill"]))
            ledger.tally(len(part) - len(new), "attempt", "Already stored, and now given the cost that was unknown")
            ledger.attempts += len(new)
            ledger.runs += pc.count_distinct(new["first"]).as_py()
            ledger.loops.update(pc.unique(new["loop"]).to_pylist())
            ahead = pc.sum(pc.greater(new["ts"], now + _CLOCK_SKEW)).as_py()
            ledger.tally(ahead, "attempt", "Stored with a time in the future (check the time zone and date order)")
            progress(1 + 2 * (index + 1) / len(self._new_attempts), 3)
        for index in range(len(self._new_labels)):
            labels = self._new_labels[index]
            write_table(store, label_events(labels))
            ledger.labels += len(labels)
            ledger.tally(count_unmatched(store, labels), "label", "Kept for runs that are not in the store yet")

    def _place(self, table: pa.Table, index: int) -> str:
        file, row = divmod(table["order"][index].as_py(), 2**_ROW_BITS)
        return str(self._sources[file].place(table["line"][index].as_py(), row))


def _alike(names: Iterable[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .,;")
        groups.setdefault(plain, []).append(name)
    return [group for group in groups.values() if len(group) > 1]
