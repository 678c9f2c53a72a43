"""One file to import: what the user said about it, its bytes and lines, and the places in it."""

import difflib
import gzip
import io
import os
import shutil
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import IO, TextIO, cast

import pyarrow as pa

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.settings.encoding import encoding_of
from vloop_otel.monitor.transfer.importing.columns import listed, option, required
from vloop_otel.monitor.transfer.importing.ledger import Ledger

MAX_ROW_CHARS = 32 * 2**20
BATCH_ROWS = 50_000
BATCH_CHARS = 16 * 2**20
_SAMPLE_BYTES = 2**15


@dataclass(frozen=True)
class ImportOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)  # field to the column that holds it, or "" to ignore it
    loop: str | None = None  # for every row, in place of the file's
    environment: str | None = None  # likewise
    id_prefix: str = ""  # `{file}`, `{loop}` and `{environment}` stand for the file's name and the row's own values
    zero_based: bool = False
    date_order: str | None = None  # dmy, mdy or ymd
    decimal: str | None = None  # point or comma
    timezone: tzinfo | None = None  # of times that have no offset
    encoding: str | None = None
    price: bool = False
    skip_bad: bool = False


@dataclass
class Batch:
    """Rows as the file has them."""

    columns: dict[str, pa.Array]  # by field
    lines: list[int] | None  # where each row starts, in a format that has lines
    broken: dict[int, str] = field(default_factory=dict)  # rows that could not be read, by index, with the cause
    as_floats: dict[str, pa.Array] = field(default_factory=dict)  # identifiers that JSON gives as fractions


@dataclass
class Source:
    name: str
    path: Path
    options: ImportOptions
    ledger: Ledger
    content: bytes | None = None  # of a request, which is JSON and has no file
    # Learned while reading.
    names: dict[str, None] = field(default_factory=dict)  # of its columns, in order
    used: set[str] = field(default_factory=set)
    separator: str = ""
    rows_share_lines: bool = False
    share_read: float = 0
    rows_read: int = 0

    def place(self, line: int, row: int) -> str:
        parts = [f"line {line}"] * bool(line) + [f"row {row}"] * (self.rows_share_lines or not line)
        return ", ".join([self.name, *parts])

    def note(self, text: str) -> None:
        self.ledger.note(f"{self.name}: {text}")

    def require(self, where: str, fields: Collection[str], mapping: Mapping[str, str]) -> None:
        """Refuse a file that lacks a column altogether."""
        fields = {*fields, "loop"} if self.options.loop else fields
        has = f"The columns are {listed(self.names)}." if self.names else "It has no columns."
        for name, column in mapping.items():
            if column and name not in fields:
                raise InputError(f"{where}: {option(name, column)} names a column that is not there. {has}")
        if missing := [name for name in required(fields) if name not in fields]:
            near = difflib.get_close_matches(missing[0], [name for name in self.names if name not in fields], 1)
            raise InputError(
                f"{where}: no column for {', '.join(missing)}. {has}\n"
                f"Say which holds it, as in --map {missing[0]}={near[0] if near else 'COLUMN'}"
                + (", or name the loop with --loop NAME." if "loop" in missing else ".")
            )

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, unzipped."""
        if self.content is not None:
            yield io.BytesIO(self.content)
            return
        try:
            with self.path.open("rb") as raw:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name}: the gzip data is damaged or cut short ({error}). Copy it again.") from None

    def text(self, stream: IO[bytes]) -> TextIO:
        """With each line's end as it is, which may be LF, CRLF or CR."""
        encoding = self.options.encoding or encoding_of(_sample(stream))
        if not self.options.encoding and not encoding.startswith("utf"):
            self.note(f"it is not UTF-8, and was read as {encoding}. If that is wrong, give --encoding.")
        stream.seek(0)
        return io.TextIOWrapper(stream, encoding, errors="replace", newline="")

    def lines(self, text: TextIO) -> Iterator[str]:
        for number, line in enumerate(iter(partial(text.readline, MAX_ROW_CHARS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARS:
                raise self.too_long(number)
            if "\ufffd" in line:
                self.note(f"some bytes are not {text.encoding}, and stand as U+FFFD. For another, give --encoding.")
            yield line

    def too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line}: the row is longer than the limit of {MAX_ROW_CHARS // 2**20} MiB. "
            "Write one attempt a line, and shorten its reason."
        )


def _sample(stream: IO[bytes]) -> bytes:
    """A stretch that shows the encoding. A log is mostly ASCII, and its first accent may come late."""
    start = block = stream.read(_SAMPLE_BYTES)
    while block and block.isascii() and stream.tell() < MAX_ROW_CHARS:
        block = stream.read(_SAMPLE_BYTES)
    return start if block.isascii() else block + stream.read(_SAMPLE_BYTES)


def argument(text: str) -> str:
    """A command-line argument as real text, also where the locale could not decode it."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def find(name: str, copy: Path, options: ImportOptions, ledger: Ledger) -> Source:
    """The file of this name. Standard input (`-`) and pipes are saved as `copy`, since they may be read twice."""
    path = Path(name)
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else path.open("rb") as stream:
            if name == "-" or not path.is_file():
                with (path := copy).open("wb") as saved:
                    shutil.copyfileobj(stream, saved)
    except IsADirectoryError:
        raise InputError(f"{name} is a folder. Name the files in it, as in {os.path.join(name, '*.jsonl')}.") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check its name and permissions.") from None
    return Source("standard input" if name == "-" else argument(name), path, options, ledger)
