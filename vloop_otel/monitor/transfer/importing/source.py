"""One file to import: its bytes, its text, and the places in it."""

import codecs
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.ingest import encoding
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.options import ImportOptions

MAX_ROW_CHARS = 32 * 2**20
BATCH_ROWS = 50_000
BATCH_CHARS = 16 * 2**20
_CHUNK_BYTES = 2**20


@dataclass
class Batch:
    """Rows as the file has them."""

    columns: dict[str, pa.Array]  # by field
    lines: list[int] | None  # where each row starts, in a format that has lines
    broken: dict[int, str] = field(default_factory=dict)  # rows that could not be read, by index, with the cause


@dataclass
class Source:
    name: str
    path: Path
    options: ImportOptions
    ledger: Ledger
    # Learned while reading.
    names: dict[str, None] = field(default_factory=dict)  # of its columns, in order
    used: set[str] = field(default_factory=set)
    header_line: int = 0
    separator: str = ""
    rows_share_lines: bool = False
    bytes_read: int = 0

    def place(self, line: int, row: int) -> str:
        parts = [f"line {line}"] * bool(line) + [f"row {row}"] * (self.rows_share_lines or not line)
        return ", ".join([self.name, *parts])

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unzipped."""
        try:
            with self.path.open("rb") as raw:
                zipped = raw.peek(2).startswith(b"\x1f\x8b")
                self._raw = raw
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if zipped else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: the gzip data is damaged or cut short ({error}). Copy it again.") from None

    def text(self) -> Iterator[str]:
        """The content in pieces. Its encoding is settled by the first piece that is not ASCII."""
        with self.open() as stream:
            data = stream.read(_CHUNK_BYTES)
            name = self.options.encoding or encoding.marked(data)
            while data and not name and data.isascii():
                self.bytes_read = self._raw.tell()
                yield data.decode("ascii")
                data = stream.read(_CHUNK_BYTES)
            data += stream.read(_CHUNK_BYTES)
            name = name or self._guess(data)
            decoder = codecs.getincrementaldecoder(name)()
            while True:
                self.bytes_read = self._raw.tell()
                state = decoder.getstate()
                try:
                    yield decoder.decode(data, not data)
                except UnicodeError:
                    self.ledger.note(
                        f"{self.name}: some bytes are not {name} and were read as U+FFFD. "
                        "If it has another encoding, give --encoding."
                    )
                    decoder.setstate(state)
                    decoder.errors = "replace"
                    yield decoder.decode(data, not data)
                if not data:
                    return
                data = stream.read(_CHUNK_BYTES)

    def _guess(self, data: bytes) -> str:
        # A log can hold a character that was cut in half and still be UTF-8.
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
        invalid = text.count("\ufffd") - data.count("\ufffd".encode())
        if len(text) - len(text.encode("ascii", "ignore")) >= 3 * invalid:
            return "utf-8"
        name = encoding.legacy(data)
        self.ledger.note(f"{self.name} is not UTF-8 and was read as {name}. If that is wrong, give --encoding.")
        return name

    def lines(self, text: Iterable[str]) -> Iterator[str]:
        """Lines with their ends, which may be LF, CRLF or CR."""
        rest, number = "", 0
        for piece in text:
            if "\n" in piece or "\r" in piece:
                *whole, rest = io.StringIO(rest + piece, newline="").readlines()
                number += len(whole)
                yield from whole
                if rest.endswith("\n"):
                    number += 1
                    yield rest
                    rest = ""
            else:
                rest += piece
            if len(rest) > MAX_ROW_CHARS:
                raise self.too_long(number + 1)
        yield from io.StringIO(rest, newline="")

    def too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line}: the row is longer than the limit of {MAX_ROW_CHARS // 2**20} MiB. "
            "Write one attempt a line, and shorten its reason."
        )


def find(name: str, copy: Path, options: ImportOptions, ledger: Ledger) -> Source:
    """The file of this name. Standard input (`-`) and pipes are saved as `copy`, since they may be read twice."""
    path = Path(name)
    try:
        if name == "-":
            with copy.open("wb") as saved:
                shutil.copyfileobj(sys.stdin.buffer, saved)
            return Source("standard input", copy, options, ledger)
        with path.open("rb") as stream:
            if not path.is_file():
                with copy.open("wb") as saved:
                    shutil.copyfileobj(stream, saved)
                path = copy
    except IsADirectoryError:
        raise InputError(f"{name} is a folder. Name the files in it, as in {os.path.join(name, '*.jsonl')}.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check its name and permissions.") from None
    return Source(encoding.argument(name), path, options, ledger)
