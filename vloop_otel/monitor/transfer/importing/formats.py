"""Recognises a file's format by its content, and reads Parquet."""

import gzip
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.columns import match, one_each
from vloop_otel.monitor.transfer.importing.read_csv import read_csv
from vloop_otel.monitor.transfer.importing.read_json import FILLER, read_json
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, Batch, Source

_UNREAD = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it: zstdcat FILE | vloop import -",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or pipe it: xzcat FILE | vloop import -",
    b"BZh9": "compressed with bzip2. Unpack it, or pipe it: bzcat FILE | vloop import -",
    b"\x1f\x8b": "gzipped twice. Unpack it once",
    b"SQLite format 3": "an SQLite database. Export the table as CSV",
    b"ARROW1": "an Arrow file. Save it as Parquet",
}
_JSON_START = re.compile(r"\{|\[\s*(?:[{\]]|/[/*]|$)")
_JSON_NAME = re.compile(r"\.(?:nd)?jsonl?(?:\.gz)?$", re.IGNORECASE)
_PARQUET_BATCH_ROWS = 250_000


def batches(source: Source) -> Iterator[Batch]:
    with source.open() as stream:
        start = stream.read(16)
        stream.seek(0)
        for magic, what in _UNREAD.items():
            if start.startswith(magic):
                raise InputError(f"{source.name} is {what}.")
        if start.startswith(b"PAR1") and source.content is None:
            yield from _read_parquet(source, stream)
            return
        text = source.text(stream)
        head = FILLER.sub("", text.read(2**20), count=1)
        text.seek(0)
        if source.content is not None:
            yield from read_json(source, text, head)
            return
        is_json = _JSON_START.match(head) or _JSON_NAME.search(source.name)
        for batch in read_json(source, text, head) if is_json else read_csv(source, text):
            source.share_read = os.lseek(stream.fileno(), 0, os.SEEK_CUR) / source.path.stat().st_size
            yield batch


def _read_parquet(source: Source, stream: IO[bytes]) -> Iterator[Batch]:
    with tempfile.TemporaryFile() as unzipped:
        if isinstance(stream, gzip.GzipFile):  # Parquet is read from its end
            shutil.copyfileobj(stream, unzipped)
            stream = unzipped
        try:
            yield from _parquet_batches(source, pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False))
        except (pa.ArrowException, OSError) as error:
            cause = f"the Parquet data is damaged or cut short ({error})"
            raise InputError(f"{source.name}: {cause}. Copy it again.") from None


def _parquet_batches(source: Source, file: pq.ParquetFile) -> Iterator[Batch]:
    top, mapping = file.schema_arrow.names, source.options.mapping
    nested = [leaf.path for leaf in file.schema if leaf.path in mapping.values() and leaf.path not in top]
    found = one_each(source.name, match(top + nested, mapping))
    paths = {field: name.split(".") if name in nested else [name] for field, name in found.items()}
    source.names, source.used = dict.fromkeys(top), {path[0] for path in paths.values()}

    rows, wanted = file.metadata.num_rows, sorted(source.used) or top[:1]
    unpacked = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
    for sample in islice(file.iter_batches(1000, columns=wanted), 1):  # the sizes above count a repeated text once
        unpacked = max(unpacked, sample.nbytes * rows // max(len(sample), 1))
    step = min(max(BATCH_CHARS * rows // max(unpacked, 1), 100), _PARQUET_BATCH_ROWS)
    for batch in file.iter_batches(step, columns=wanted, use_threads=False):
        batch.validate(full=True)
        source.share_read += len(batch) / rows
        columns = {}
        for field, (name, *inner) in paths.items():
            column = pc.struct_field(batch[name], inner) if inner else batch[name]
            columns[field] = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        yield Batch(columns, None)
