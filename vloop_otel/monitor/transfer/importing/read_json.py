"""Reads JSON Lines. Other JSON, such as an array of any size, is first written out again with a row a line."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import IO, Any, Self, TextIO

import orjson
import rapidjson

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.columns import ATTRIBUTE, NAMES, listed, match, option
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, Batch, Source
from vloop_otel.monitor.transfer.importing.values import column_of

# What people leave around JSON values: comments, code fences, commas, and the marks of joined files.
FILLER = re.compile(r"(?:[\s,\ufeff\x1a\x1e]++|(?://|#|```)[^\r\n]*+|/\*.*?\*/)*+", re.DOTALL)
_LINES_NAME = re.compile(r"\.(?:ndjson|jsonl)(?:\.gz)?$", re.IGNORECASE)
# Half a surrogate pair, which Python and JavaScript write and rapidjson refuses.
_HALF_PAIR = re.compile(r"\\u(?<!\\\\u)(?:d[89ab]..(?=[^\\]|\\[^u])|(?<=.{8})(?<!\\ud[89ab]..\\u)d[c-f]..)")
_NOT_JSON = re.compile(r"\n(?:(?:```|#|\x1a).*|\ufeff)")
_EXACT = rapidjson.NM_DECIMAL | rapidjson.NM_NAN  # a Decimal keeps the version 1.10 apart from 1.1
_LENIENT = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
_MOST_NAMES = 1000


class _Unreadable(str):
    """In place of a row: why it could not be read."""


def read_json(source: Source, text: TextIO, head: str) -> Iterator[Batch]:
    """`head` is the start of `text`, without filler."""
    if _has_a_row_a_line(source, head):
        yield from _batches(source, enumerate(source.lines(text), 1))
        return
    source.rows_share_lines = True
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        _Document(source, text, copy, head.startswith("[")).rewrite()
        copy.seek(0)
        yield from _batches(source, ((int(line), row) for line, row in (entry.split(" ", 1) for entry in copy)))


def _has_a_row_a_line(source: Source, head: str) -> bool:
    first, *others = re.split(r"[\r\n]+", head, maxsplit=2)
    if first.startswith("["):
        return False
    if not isinstance(row := _parse_exactly(first), _Unreadable):
        return _held_rows(row, source.options.mapping) is None
    if not others or first.rstrip().endswith(("[", "{")):
        return False
    return bool(_LINES_NAME.search(source.name)) or isinstance(_parse_exactly(others[0]), dict)


def _batches(source: Source, lines: Iterable[tuple[int, str]]) -> Iterator[Batch]:
    rows, numbers, texts, size = [], [], [], 0
    for number, text in lines:
        try:
            rows.append(orjson.loads(text))
        except orjson.JSONDecodeError:
            if FILLER.fullmatch(text):
                continue
            rows.append(_parse_exactly(text))
        numbers.append(number)
        texts.append(text)
        size += len(text)
        if len(rows) >= BATCH_ROWS or size >= BATCH_CHARS:
            yield _batch(source, rows, numbers, texts)
            rows, numbers, texts, size = [], [], [], 0
    if rows:
        yield _batch(source, rows, numbers, texts)


def _parse_exactly(line: str) -> Any:
    """Slower than orjson, but it keeps the digits of numbers, and takes what Python or a person may write."""
    line = line.strip(" \t\r\n,\ufeff\x1a\x1e")
    with suppress(ValueError, ArithmeticError, RecursionError):  # only this one allows a raw tab in text
        return json.loads(line, strict=False, parse_float=Decimal)
    try:
        return rapidjson.loads(line, number_mode=_EXACT, parse_mode=_LENIENT)
    except (ValueError, ArithmeticError, RecursionError) as error:
        return _Unreadable(_cause(error, cut=line.startswith("{") and not line.endswith("}")))


def _cause(error: Exception, *, cut: bool) -> str:
    if isinstance(error, RecursionError):
        return "it is nested deeper than the limit of about 1,000 levels."
    return f"it is not valid JSON{': it ends too soon, so it may be cut short' * cut}. {error}"


def _batch(source: Source, rows: list[Any], lines: list[int], texts: list[str]) -> Batch:
    batch = Batch({}, lines)
    for at in [at for at, row in enumerate(rows) if type(row) is not dict]:
        batch.broken[at] = rows[at] if isinstance(rows[at], _Unreadable) else "it is not a JSON object."
        rows[at] = {}
    names = _names(rows, source.options.mapping)
    if len(source.names) < _MOST_NAMES:
        source.names.update(dict.fromkeys(names[:_MOST_NAMES]))
    for field, spellings in match(names, source.options.mapping).items():
        source.used.update(spellings, (name.partition(".")[0] for name in spellings))
        values = _values(rows, field, spellings, batch)
        is_name = field in ("run_id", "loop", *NAMES) or field.startswith(ATTRIBUTE)
        if is_name and {float, Decimal} & set(map(type, values)):
            # An identifier stays as it is written, even if that is as a number.
            batch.as_floats[field] = column_of(values)
            exact = [_parse_exactly(texts[at]) if type(values[at]) is float else row for at, row in enumerate(rows)]
            values = [str(v) if type(v) is Decimal else v for v in _values(exact, field, spellings, batch)]
        batch.columns[field] = column_of(values)
    return batch


def _values(rows: list[dict[str, Any]], field: str, spellings: list[str], batch: Batch) -> list[Any]:
    values, *others = (
        [_dig(row, name) for row in rows] if "." in name else [row.get(name) for row in rows] for name in spellings
    )
    for at, value in ((at, value) for other in others for at, value in enumerate(other) if value is not None):
        if values[at] not in (None, value):
            batch.broken[at] = f"{listed(spellings)} could each be {field}. Choose with {option(field, 'KEY')}."
        values[at] = value
    return values


class _Document(rapidjson.Decoder):
    """Writes each row to `copy`, after its line number. The parser calls `read` and the `start_` and `end_` hooks."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, number_mode=_EXACT, parse_mode=_LENIENT)  # type: ignore[return-value]

    def __init__(self, source: Source, text: TextIO, copy: IO[str], is_array: bool) -> None:
        self._source, self._pieces, self._copy, self._is_array = source, _pieces(text, is_array), copy, is_array
        self._open: list[tuple[dict[str, Any], int]] = []  # the objects that have begun, with their lines
        self._line, self._piece = 1, b" "

    def rewrite(self) -> None:
        while self._piece:  # one value may follow another
            self._key, self._ended = "", False  # the key is that of the rows in `{"attempts": [...]}`
            self._offset = self._last_row_at = 0
            try:
                value = self(self)  # type: ignore[arg-type]
            except (ValueError, ArithmeticError, RecursionError) as error:
                if "document is empty" in str(error) and not self._piece:
                    return
                unread = self._offset - int(re.findall(r"offset (\d+)|$", str(error))[0] or self._offset)
                line = self._line - self._piece.count(b"\n", len(self._piece) - unread)
                raise InputError(
                    f"{self._source.name}, line {line}: {_cause(error, cut=not self._piece)}\nNothing was stored. "
                    "Fix it there: --skip-bad cannot step over broken JSON, unless it is JSON Lines."
                ) from None
            held = value[self._key] if self._key else _held_rows(value, self._source.options.mapping)
            for row in [value] if held is None else held:
                if row is not ...:
                    self._write(row, self._start if held is None else 0)

    def read(self, _: int) -> bytes:
        if self._ended:
            return b""
        self._piece = next(self._pieces, b"")
        self._line += self._piece.count(b"\n")
        self._offset += len(self._piece)
        if self._offset - self._last_row_at > MAX_ROW_CHARS:
            raise self._source.too_long(self._line)
        return self._piece

    def start_object(self) -> dict[str, Any]:
        self._open.append(({}, self._line))
        return self._open[-1][0]

    def end_object(self, value: dict[str, Any]) -> Any:
        """Moves a row to the copy, and leaves `...` in its place."""
        _, self._start = self._open.pop()
        if not self._open if self._is_array else len(self._open) == 1 and self._is_listed_row(value):
            self._write(value, self._start)
            return ...
        self._ended = not self._open
        return value

    def end_array(self, value: list[Any]) -> list[Any]:
        self._ended = not self._open
        return value

    def _is_listed_row(self, value: dict[str, Any]) -> bool:
        outer, mapping = self._open[0][0], self._source.options.mapping
        key = next(reversed(outer))
        if key != self._key and type(outer[key]) is list and _id_key(value, mapping) and not _id_key(outer, mapping):
            if self._key:
                both = listed([self._key, key])
                raise InputError(f"{self._source.name} holds several lists of rows: {both}. Save each on its own.")
            self._key = key
        return key == self._key

    def _write(self, row: Any, line: int) -> None:
        self._copy.write(f"{line} {rapidjson.dumps(row, number_mode=_EXACT)}\n")
        self._last_row_at = self._offset


def _pieces(text: TextIO, is_array: bool) -> Iterator[bytes]:
    """The text, cut wherever an object may begin, to know its line, and wherever the outer value may end."""
    cut = re.compile(rb"[^{\]]+.?|." if is_array else rb"[^{}]+.?|.", re.DOTALL)
    blocks = iter(lambda: text.read(2**16) + text.readline(2**16), "")
    for block in chain([FILLER.sub(lambda filler: "\n" * filler[0].count("\n"), next(blocks, ""), count=1)], blocks):
        yield from cut.findall(_HALF_PAIR.sub("?", _NOT_JSON.sub("\n", block)).encode())


def _held_rows(value: Any, mapping: Mapping[str, str]) -> list[Any] | None:
    """The rows of a value that is no row itself: a list, `{"attempts": [...]}`, or columns as pandas writes them."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if not (key := _id_key(value, mapping)):
        return next((rows for rows in value.values() if rows and type(rows) is list and type(rows[0]) is dict), None)
    ids = _dig(value, key)
    if isinstance(ids, dict) and all(isinstance(column, dict) for column in value.values()):
        return [{name: column.get(index) for name, column in value.items()} for index in ids]
    if isinstance(ids, list) and all(type(column) is list and len(column) == len(ids) for column in value.values()):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    return None


def _id_key(row: dict[str, Any], mapping: Mapping[str, str]) -> str:
    return match(_names([row], mapping), mapping).get("run_id", [""])[0]


def _names(rows: list[dict[str, Any]], mapping: Mapping[str, str]) -> list[str]:
    """The keys of these rows, and the mapped paths such as `usage.input` that lead somewhere in them."""
    keys = set().union(*rows)
    paths = [path for path in mapping.values() if path not in keys and any(_dig(row, path) is not None for row in rows)]
    return [*rows[0], *sorted(keys - rows[0].keys()), *paths]


def _dig(row: Any, path: str) -> Any:
    if path in row:
        return row[path]
    for key in path.split("."):
        row = row.get(key) if isinstance(row, dict) else None
    return row
