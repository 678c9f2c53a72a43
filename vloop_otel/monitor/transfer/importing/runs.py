"""Finds the runs in a part, and the rows that the store has for the same runs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.monitor.transfer.importing.spool import Numbers, as_numbers


def _identities(table: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(table["loop"].cast(pa.string()), table["run_id"], "\x00").combine_chunks()


class Runs:
    """Numbers the runs of a part from 0."""

    def __init__(self, part: pa.Table) -> None:
        encoded = pc.dictionary_encode(_identities(part))
        self._identities = encoded.dictionary
        self.count = len(self._identities)
        self.of_rows: Numbers = as_numbers(encoded.indices)
        self.loops: list[str] = pc.unique(part["loop"]).to_pylist()
        self._keys = part["key"]

    def find(self, stored: pa.Table) -> tuple[pa.Table, Numbers]:
        """Those of the stored rows that belong to these runs, and the number of each one's run."""
        if not len(stored):
            return stored, np.zeros(0, np.int64)
        numbers = pc.index_in(_identities(stored), self._identities)
        return stored.filter(pc.is_valid(numbers)), as_numbers(numbers.drop_null())

    def likely(self) -> str:
        """SQL that holds for these runs and few others. Sums are far shorter than ids, and are not users' text."""
        return f"CRC32(run_id) IN {distinct(as_numbers(self._keys) & 0xFFFFFFFF).tolist()}"


def distinct(numbers: Numbers) -> Numbers:
    """Sorted. Several times faster than `np.unique`, which hashes."""
    numbers = np.sort(numbers)
    return np.compress(np.diff(numbers, prepend=-1) != 0, numbers)


def firsts(groups: Numbers) -> Numbers:
    """For sorted group numbers, the index at which each row's group starts."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return np.repeat(starts, np.diff(starts, append=len(groups)))
