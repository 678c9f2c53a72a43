"""Reads Parquet."""

import gzip
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.columns import match, one_each
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, Batch, Source

_MOST_ROWS = 250_000


def read_parquet(source: Source) -> Iterator[Batch]:
    with ExitStack() as stack:
        stream = stack.enter_context(source.open())
        if isinstance(stream, gzip.GzipFile):  # Parquet is read from its end
            unzipped = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unzipped)
            stream = unzipped
        try:
            yield from _batches(source, pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False))
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{source.name}: the Parquet data is damaged or cut short ({error}). Copy it again."
            ) from None


def _batches(source: Source, file: pq.ParquetFile) -> Iterator[Batch]:
    top = file.schema_arrow.names
    nested = [column for column in source.options.mapping.values() if column not in top and "." in column]
    nested = [column for column in nested if any(leaf.path == column for leaf in file.schema)]
    found = one_each(source.name, match(top + nested, source.options.mapping))
    paths = {field: name.split(".") if name in nested else [name] for field, name in found.items()}
    source.names = dict.fromkeys(top)
    source.used = {path[0] for path in paths.values()}

    rows, size = file.metadata.num_rows, source.path.stat().st_size
    unpacked = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
    wanted = sorted(source.used) or top[:1]
    for sample in islice(file.iter_batches(1000, columns=wanted), 1):  # the sizes above count a repeated text once
        unpacked = max(unpacked, sample.nbytes * rows // max(len(sample), 1))
    step = min(max(BATCH_CHARS * rows // max(unpacked, 1), 100), _MOST_ROWS)
    done = 0
    for batch in file.iter_batches(step, columns=wanted, use_threads=False):
        done += batch.num_rows
        source.bytes_read = size * done // rows
        batch.validate(full=True)
        columns = {
            field: pc.struct_field(batch[name], inner) if inner else batch[name]
            for field, (name, *inner) in paths.items()
        }
        yield Batch(columns, None)
