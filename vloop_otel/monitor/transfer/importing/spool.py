"""Holds checked rows on disk, and hands them back in parts that fit in memory and never split a run."""

import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

PART_ROWS = 300_000
PART_BYTES = 96 * 2**20
_SAMPLE_EVERY = 64
# Held as dictionaries, since copying these for every row would take most of an import's time and disk.
_REPETITIVE = ("loop", "own_loop", "model", "stage", "verdict", "reason", "fingerprint", "template", "signature")
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())

Numbers = NDArray[np.int64]


def as_numbers(column: pa.Array | pa.ChunkedArray, missing: int = 0) -> Numbers:
    return np.asarray(column.cast(pa.int64()).fill_null(missing))


class Shelf:
    """Tables in a file, each with its own columns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: list[int] = []
        path.touch()

    def add(self, table: pa.Table) -> None:
        with self._path.open("ab") as file:
            self._offsets.append(file.tell())
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> pa.Table:
        # Mapped anew each time, so that the pages leave this process's memory with the table.
        with pa.memory_map(str(self._path)) as file:
            file.seek(self._offsets[index])
            return pa.ipc.open_stream(file).read_all()


class Spool:
    """Rows gain a `key`: their loop's number, then the CRC-32 of their run id, which ClickHouse can also compute."""

    def __init__(self, path: Path) -> None:
        self.loops: dict[str, int] = {}
        self.rows = 0
        self._path, self._shelf = path, Shelf(path)
        self._samples: list[Numbers] = []
        self._spans: list[tuple[int, int]] = []
        self._bytes = 0

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        table = _recoded(table, lambda column: pc.dictionary_encode(column).cast(_DICTIONARY))
        loops = _compact(table["loop"]).combine_chunks()
        numbers = np.array([self.loops.setdefault(name, len(self.loops)) for name in loops.dictionary.to_pylist()])
        sums = np.fromiter(map(zlib.crc32, table["run_id"].cast(pa.binary()).to_pylist()), np.int64, len(table))
        keys = numbers[as_numbers(loops.indices)] << 32 | sums
        order = np.argsort(keys)
        keys = keys[order]
        self._shelf.add(table.take(order).append_column("key", pa.array(keys)).combine_chunks())
        self._samples.append(keys[::_SAMPLE_EVERY].copy())
        self._spans.append((keys[0], keys[-1]))
        self.rows += len(table)
        self._bytes += _plain(sample := table.take(order[::_SAMPLE_EVERY])).nbytes * len(table) // len(sample)

    def parts(self) -> Iterator[pa.Table]:
        if not self.rows:
            return
        rows = min(PART_ROWS, PART_BYTES * self.rows // self._bytes)
        step = max(rows // _SAMPLE_EVERY, 1)
        cuts = np.unique(np.sort(np.concatenate(self._samples))[step::step])
        for start, end in pairwise([0, *cuts, 2**62]):
            pieces = []
            for index, (low, high) in enumerate(self._spans):
                if low < end and high >= start:
                    table = self._shelf[index]
                    first, last = np.searchsorted(np.asarray(table["key"].chunk(0)), [start, end])
                    pieces.append(_recoded(table.take(np.arange(first, last)), _compact))
            if sum(map(len, pieces)):
                yield pa.concat_tables(pieces, promote_options="default").unify_dictionaries().combine_chunks()
        self._path.unlink()  # to make room for what comes of the parts


def _recoded(table: pa.Table, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    return pa.table({name: change(table[name]) if name in _REPETITIVE else table[name] for name in table.column_names})


def _compact(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With only the values that it uses."""
    whole = column.combine_chunks()
    used = pc.dictionary_encode(whole.indices)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(used.indices, whole.dictionary.take(used.dictionary))])


def _plain(table: pa.Table) -> pa.Table:
    """With text in place of dictionaries."""
    return _recoded(table, lambda column: column.cast(pa.string()))
