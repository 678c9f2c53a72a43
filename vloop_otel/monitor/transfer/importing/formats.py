"""Tells a file's format from its content."""

import re
from collections.abc import Iterator
from itertools import chain

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.read_csv import read_csv
from vloop_otel.monitor.transfer.importing.read_json import FILLER, read_json
from vloop_otel.monitor.transfer.importing.read_parquet import read_parquet
from vloop_otel.monitor.transfer.importing.source import Batch, Source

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


def batches(source: Source) -> Iterator[Batch]:
    with source.open() as stream:
        start = stream.read(16)
    if start.startswith(b"PAR1"):
        return read_parquet(source)
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{source.name} is {what}.")
    text = source.text()
    head = next(text, "").removeprefix("\ufeff")
    content = FILLER.sub("", head, count=1)
    if _JSON_START.match(content) or _JSON_NAME.search(source.name):
        return read_json(source, content, chain([head], text))
    return read_csv(source, chain([head], text))
