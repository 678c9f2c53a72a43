"""Writes an export's pages as Parquet or JSON Lines."""

from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

_ROWS_AT_ONCE = 10_000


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
    return [text and orjson.Fragment(text) for text in cells] if name == "vloop_checks" else cells
