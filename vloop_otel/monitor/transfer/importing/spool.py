"""Holds rows on disk, hands them back in parts that fit in memory and never split a run, and matches them up."""

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import feather

PART_ROWS = 300_000
PART_BYTES = 96 * 2**20
RUN, ATTEMPT = ("loop", "run_id"), ("loop", "run_id", "attempt")
_SAMPLE_EVERY = 64
_TEXT = pa.string()

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Spool:
    """Rows gain a `key`, by which parts are cut: their loop's number, then the CRC-32 of their run id."""

    def __init__(self, folder: Path) -> None:
        self.loops: dict[str, int] = {}
        self.rows = self._bytes = 0
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._files: dict[Path, Numbers] = {}  # with a sorted sample of each one's keys

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        loops = pc.dictionary_encode(table["loop"].combine_chunks())
        numbers = np.array([self.loops.setdefault(name, len(self.loops)) for name in loops.dictionary.to_pylist()])
        # Without the zeros and points at their ends, so that the ids that release 0.1 merged share a part.
        ids = pc.ascii_rtrim(table["run_id"], "0.").cast(pa.binary()).to_pylist()
        keys = numbers[numbers_of(loops.indices)] << 32 | np.fromiter(map(zlib.crc32, ids), np.int64, len(ids))
        path = self._folder / str(len(self._files))
        feather.write_feather(table.append_column("key", pa.array(keys)), path, "uncompressed", chunksize=len(table))
        self._files[path] = np.append(np.sort(keys)[::_SAMPLE_EVERY], keys.max())
        sample = decoded(table.take(np.arange(0, len(table), _SAMPLE_EVERY)))
        self.rows += len(table)
        self._bytes += sample.nbytes * len(table) // len(sample)

    def parts(self) -> Iterator[pa.Table]:
        """Each has its rows in the order in which they were added."""
        if not self.rows:
            return
        step = max(min(PART_ROWS, PART_BYTES * self.rows // self._bytes) // _SAMPLE_EVERY, 1)
        cuts = np.unique(np.sort(np.concatenate(list(self._files.values())))[step::step])
        for start, end in pairwise([0, *cuts, 2**62]):
            pieces = []
            for path in (path for path, keys in self._files.items() if keys[0] < end and keys[-1] >= start):
                table = feather.read_table(path, memory_map=True)
                keys = np.asarray(table["key"])
                pieces.append(decoded(table.take(np.flatnonzero((keys >= start) & (keys < end)))))
            if sum(map(len, pieces)):
                yield pa.concat_tables(pieces, promote_options="default").combine_chunks()
        for path in self._files:
            path.unlink()  # to make room for what comes of the parts


def decoded(table: pa.Table) -> pa.Table:
    """With text in place of dictionaries, which hold each reason only once on disk."""
    return table.cast(
        pa.schema(f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in table.schema)
    )


def first_match(rows: pa.Table, others: pa.Table, names: Sequence[str]) -> Numbers:
    """For each row, the index of the first of `others` that is equal in these columns, or -1."""

    def joined(table: pa.Table) -> pa.Array:
        return pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in names), "\x00").combine_chunks()

    if not len(rows) or not len(others):
        return np.full(len(rows), -1)
    ours = joined(rows)
    return numbers_of(pc.index_in(ours, ours if others is rows else joined(others)), -1)


def numbers_of(column: pa.Array | pa.ChunkedArray, missing: int = 0) -> Numbers:
    return np.asarray(column.cast(pa.int64()).fill_null(missing))


def column(table: pa.Table, name: str, kind: pa.DataType = _TEXT) -> pa.ChunkedArray:
    """A file may lack any optional column."""
    return table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table), kind)])


def with_columns(table: pa.Table, **columns: object) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)
