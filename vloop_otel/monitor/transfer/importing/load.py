"""An import from start to end. Nothing is written until every file has been read and checked."""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import HOUR
from vloop_otel.monitor.ingest.admission import Admission
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.imports import last_imported_starts, stored_runs
from vloop_otel.monitor.transfer.importing.checks import Causes
from vloop_otel.monitor.transfer.importing.columns import listed
from vloop_otel.monitor.transfer.importing.labels import labels_of, new_labels
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.reconcile import Reconciler, under_stored_ids
from vloop_otel.monitor.transfer.importing.rows import Rows
from vloop_otel.monitor.transfer.importing.source import ImportOptions, Source, find
from vloop_otel.monitor.transfer.importing.spool import RUN, Spool, column, first_match, with_columns
from vloop_otel.monitor.transfer.importing.times import SECOND
from vloop_otel.monitor.transfer.importing.write import Layout, priced, timeless_runs, write_attempts, write_labels

_CLOCK_SKEW = HOUR * SECOND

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
            yield Import(sources, folder, progress)
    except OSError as error:
        raise InputError(
            f"The import stopped: {error}. It works in {tempfile.gettempdir()}; set TMPDIR to use another disk."
        ) from error


class Import:
    """Checked rows, waiting on disk."""

    def __init__(self, sources: list[Source], folder: Path, progress: Progress) -> None:
        self._sources, self._folder = sources, folder
        self._options, self._ledger = sources[0].options, sources[0].ledger
        self._attempts, self._labels = Spool(folder), Spool(folder)
        causes, sizes = Causes(), [source.path.stat().st_size for source in sources]
        for number, source in enumerate(sources):
            for rows in Rows(source, causes):
                rows = rows.append_column("file", pa.repeat(number, len(rows)))
                if (labels := labels_of(rows)) is not None:
                    self._labels.add(labels)
                if "attempt" in rows.column_names:
                    self._attempts.add(with_columns(rows, order=np.arange(len(rows)) + self._attempts.rows))
                progress(sum(sizes[:number]) + sizes[number] * source.share_read, sum(sizes))
        for alike in _alike(self._attempts.loops | self._labels.loops):
            self._ledger.note(f"The loops {listed(alike)} differ only in case or punctuation, and were kept apart.")

    def save(self, store: Store, now: float, progress: Progress = lambda done, total: None) -> Ledger:
        """Write what the store lacks, unless a row conflicts. The caller then derives the figures."""
        ledger, loops, now_ns = self._ledger, list(self._attempts.loops), round(now * 10**6) * 1000
        latest = last_imported_starts(store, loops, now_ns)
        reconciler = Reconciler(store, ledger, self._sources, latest)
        attempts, timeless, done = [], [np.zeros(0, np.int64)], 0
        for part in self._attempts.parts():
            if len(new := reconciler.attempts(under_stored_ids(store, part))):
                timeless.append(np.unique(timeless_runs(new)))
                attempts.append(self._set_aside(new.drop_columns(["file", "line", "row", "order"])))
            done += len(part)
            progress(done / self._attempts.rows, 3)
        follow = [latest.get(loop, 0) for loop in loops]
        layout = Layout(np.concatenate(timeless), follow, reconciler.horizon, now_ns, ledger)
        label_parts = (under_stored_ids(store, part) for part in self._labels.parts())
        labels = [self._set_aside(new_labels(reconciler, part, now_ns)) for part in label_parts]

        admission = Admission(store, limit_names=False)
        for done, part in enumerate(map(feather.read_table, attempts), 1):
            part = priced(layout.apply(part), ledger, fill=self._options.price)
            write_attempts(admission, part)
            self._count(part, now_ns)
            progress(1 + 2 * done / len(attempts), 3)
        for part in filter(len, map(feather.read_table, labels)):
            write_labels(admission, part)
            ledger.labels += len(part)
            unmatched = first_match(part, stored_runs(store, part["run_id"]), RUN) < 0
            ledger.tally(unmatched.sum(), "label", "Kept for runs that are not in the store yet")
        return ledger

    def _set_aside(self, table: pa.Table) -> str:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            feather.write_feather(table, file, "lz4")
        return file.name

    def _count(self, written: pa.Table, now: int) -> None:
        ledger, refill = self._ledger, written["refill"]
        other = pc.or_(written["only_outcome"], pc.is_valid(column(written, "step")))
        new = written.select(["loop", "first", "ts"]).filter(pc.invert(pc.or_(refill, other)))
        ledger.tally(pc.sum(refill).as_py(), "attempt", "Already stored, and now given the cost that was unknown")
        ledger.tally(pc.sum(pc.and_not(other, refill)).as_py(), "row", "Stored with no verdict, as spend or an outcome")
        ledger.attempts += len(new)
        ledger.runs += pc.count_distinct(new["first"]).as_py()
        ledger.loops.update(pc.unique(new["loop"]).to_pylist())
        ahead = pc.sum(pc.greater(new["ts"], now + _CLOCK_SKEW)).as_py()
        ledger.tally(ahead, "attempt", "Stored with a time in the future (check the time zone and date order)")


def _alike(names: Iterable[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" .,;")
        groups.setdefault(plain, []).append(name)
    return [group for group in groups.values() if len(group) > 1]
