"""Streams stored runs out as Parquet or JSON Lines: one row a candidate, or one an attempt in the import format.

The store is read a page at a time, so that memory does not grow with the export's size.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.export import END, START, loop_sizes, page_end, page_sql
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.transfer.importing.checks import CHECK_FIELDS

PAGE_BYTES = 64 * 2**20
_ROWS_AT_ONCE = 10_000
_JSON = ("vloop_checks", "vloop_attributes", "attributes")  # columns whose text is JSON already

_TEXT, _COUNT, _AMOUNT, _FLAG, _TIME = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("ns", "UTC")
_STAGE = pa.struct({"stage": _TEXT, "verdict": _TEXT, "gating": _FLAG, "fingerprint": _TEXT, "score": _AMOUNT})
# Every other column is text.
_TYPES = {
    **dict.fromkeys(("attempt", "candidate", "max_attempts", "vloop_candidates"), _COUNT),
    **dict.fromkeys(("input_tokens", "output_tokens"), _COUNT),
    **dict.fromkeys(("score", "cost_usd", "generate_usd", "verify_usd", "duration_s"), _AMOUNT),
    **dict.fromkeys(("accepted", "correct", "vloop_returned_rejected"), _FLAG),
    **dict.fromkeys(("ts", "vloop_started_at"), _TIME),
    "stages": pa.list_(_STAGE),
}


@dataclass(frozen=True)
class Export:
    store: Store
    selection: Selection
    import_format: bool = False
    verdict: str | None = None  # of the candidates to keep

    @cached_property
    def schema(self) -> pa.Schema:
        params = self.selection.params | START | END
        columns = self.store.rows(f"DESCRIBE ({self._sql})", **params, loops=[""], verdict="")
        return pa.schema((column["name"], _TYPES.get(column["name"], _TEXT)) for column in columns)

    def pages(self, progress: Callable[[float, float], None] = lambda done, total: None) -> Iterator[pa.Table]:
        """The rows of ended runs, by loop and then by start."""
        loops = loop_sizes(self.store, self.selection)
        sizes = {name: size for name, (_, size) in loops.items()}
        done = 0.0
        for names in _grouped(sizes):
            size = sum(sizes[name] for name in names)
            step = max(int(loops[names[0]][0] * PAGE_BYTES / size), 1) if size > PAGE_BYTES else None
            for count, edges in enumerate(self._edges(names, step)):
                progress(done + min(count * PAGE_BYTES, size), sum(sizes.values()))
                if len(page := self.store.table(self._sql, **edges, verdict=self.verdict or "")):
                    yield self._typed(page)
            done += size

    def write(
        self, file: IO[bytes], file_format: str, progress: Callable[[float, float], None] = lambda done, total: None
    ) -> int:
        """As "parquet" or "jsonl". Returns the number of rows."""
        pages = self.pages(progress)
        return write_parquet(file, self.schema, pages) if file_format == "parquet" else write_json_lines(file, pages)

    def _edges(self, loops: list[str], step: int | None) -> Iterator[dict[str, Any]]:
        """The parameters of pages of `step` runs, or of one page of them all."""
        start = {**self.selection.params, "loops": loops, **START}
        while step and (end := page_end(self.store, self.selection, start, step)):
            yield start | end
            start |= {"after": end["last"], "after_id": end["last_id"]}
        yield start | END

    @cached_property
    def _sql(self) -> str:
        return page_sql("attempts" if self.import_format else "candidates", self.selection, CHECK_FIELDS)

    def _typed(self, page: pa.Table) -> pa.Table:
        """In the export's types, with null for empty text."""
        columns = (page[field.name].cast(field.type) for field in self.schema)
        return pa.table(
            [pc.if_else(pc.equal(column, ""), None, column) if column.type == _TEXT else column for column in columns],
            schema=self.schema,
        )


def _grouped(sizes: dict[str, float]) -> Iterator[list[str]]:
    """Small loops together, since planning a page's query costs as much as reading thousands of runs."""
    names: list[str] = []
    total = 0.0
    for name, size in sizes.items():
        if names and total + size > PAGE_BYTES:
            yield names
            names, total = [], 0.0
        names.append(name)
        total += size
    if names:
        yield names


def write_parquet(file: IO[bytes], schema: pa.Schema, pages: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    rows = 0
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for page in pages:
            writer.write_table(page)
            rows += len(page)
    return rows


def write_json_lines(file: IO[bytes], pages: Iterable[pa.Table]) -> int:
    """Returns the number of rows. Every row has the same keys, but for `vloop_` ones that say nothing."""
    rows = 0
    for batch in (batch for page in pages for batch in page.to_batches(_ROWS_AT_ONCE)):
        columns = {
            name: _cells(name, column)
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
            if column.null_count < len(column) or not name.startswith("vloop_")
        }
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        file.write(b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records))
        rows += len(batch)
    return rows


def _cells(name: str, column: pa.Array) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_timestamp(column.type):
        micros = np.asarray(column.cast(pa.int64())) // 1000
        return [f"{text}+00:00" for text in np.datetime_as_string(micros.astype("datetime64[us]")).tolist()]
    cells: list[Any] = column.to_pylist()
    return [text and orjson.Fragment(text) for text in cells] if name in _JSON else cells
