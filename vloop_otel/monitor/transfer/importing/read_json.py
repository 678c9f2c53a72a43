"""Reads JSON Lines, a JSON array of any size, and an object that holds the rows."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import orjson
import pyarrow as pa

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.transfer.importing.columns import listed, match
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, Batch, Source
from vloop_otel.monitor.transfer.importing.values import column_of

# What people leave around JSON values: comments, code fences, commas, and the marks of joined files.
FILLER = re.compile(r"(?:[\s,\ufeff\x1a\x1e]++|(?://|#|```)[^\r\n]*+|/\*.*?\*/)*+", re.DOTALL)
_MOST_NAMES = 1000
_TOO_DEEP = "it is nested deeper than the limit of about 1,000 levels."
_LINES_NAME = re.compile(r"\.(?:ndjson|jsonl)(?:\.gz)?$", re.IGNORECASE)
_ROWS_START = re.compile(r"\[\s*(?:\{|\Z)")
_LENIENT = json.JSONDecoder(strict=False)

_Found = tuple[int, int, Any]  # a line, the characters read, and the row or why there is none


class _Unreadable(str):
    """Why a row could not be read."""


class _TooLongError(InputError):
    pass


def read_json(source: Source, content: str, text: Iterator[str]) -> Iterator[Batch]:
    """`content` is the start of `text`, without filler."""
    found = _by_line(source, text) if _has_a_row_a_line(source, content) else _Document(source, text).rows()
    rows: list[Any] = []
    lines: list[int] = []
    total = 0
    for line, size, row in found:
        rows.append(row)
        lines.append(line)
        total += size
        if len(rows) >= BATCH_ROWS or total >= BATCH_CHARS:
            yield _batch(source, rows, lines)
            rows, lines, total = [], [], 0
    if rows:
        yield _batch(source, rows, lines)


def _has_a_row_a_line(source: Source, content: str) -> bool:
    first, *others = re.split(r"[\r\n]+", content, maxsplit=2)
    if first.startswith("["):
        return False
    row = _parse(first)
    if isinstance(row, _Unreadable):
        if not others or first.rstrip().endswith(("[", "{")):
            return False
        return bool(_LINES_NAME.search(source.name)) or isinstance(_parse(others[0]), dict)
    return _held_rows(source, row) is None


def _by_line(source: Source, text: Iterable[str]) -> Iterator[_Found]:
    for number, line in enumerate(source.lines(text), 1):
        try:
            yield number, len(line), orjson.loads(line)
        except orjson.JSONDecodeError:
            if not FILLER.fullmatch(line):
                yield number, len(line), _parse(line)


def _parse(line: str) -> Any:
    """One value, with what Python's own writer allows (NaN, half a surrogate pair) and filler around it."""
    try:
        value, end = _decode(line, _skip(line, 0))
    except json.JSONDecodeError as error:
        return _Unreadable(_invalid(error))
    if FILLER.fullmatch(line, end):
        return value
    return _Unreadable(f"more follows the JSON value, at column {end + 1}. Write one object a line.")


def _skip(text: str, at: int) -> int:
    filler = FILLER.match(text, at)
    return filler.end() if filler else at


def _decode(text: str, at: int) -> tuple[Any, int]:
    for _ in range(1000):
        try:
            return _LENIENT.raw_decode(text, at)
        except RecursionError:
            raise json.JSONDecodeError(_TOO_DEEP, text, at) from None
        except json.JSONDecodeError as error:
            # A comma before a closing bracket is blanked, which keeps every position.
            comma = text.rfind(",", at, error.pos + 1)
            if comma < 0 or comma < error.pos - 200 or not re.match(r",\s*[}\]]", text[comma : error.pos + 200]):
                raise
            text = f"{text[:comma]} {text[comma + 1 :]}"
        except ValueError:
            raise json.JSONDecodeError("A number has too many digits", text, at) from None
    raise json.JSONDecodeError("Too many trailing commas", text, at)


def _invalid(error: json.JSONDecodeError) -> str:
    if error.msg == _TOO_DEEP:
        return _TOO_DEEP
    if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
        return "it is not valid JSON: it ends too soon, so it may be cut short."
    return f"it is not valid JSON: {error.msg.lower()} at {error.doc[error.pos : error.pos + 20].rstrip()!r}."


class _Document:
    """JSON that is not a row a line, read one value of its outer array at a time."""

    def __init__(self, source: Source, text: Iterator[str]) -> None:
        self._source, self._pieces = source, text
        self._text, self._at, self._line = "", 0, 1
        source.rows_share_lines = True

    def rows(self) -> Iterator[_Found]:
        while character := self._next_character():
            if character == "[":
                yield from self._array()
                continue
            line = self._line
            try:
                value, size = self._value()
            except _TooLongError:
                yield from self._large_object()
                continue
            held = _held_rows(self._source, value)
            yield from [(line, size, value)] if held is None else ((0, size // len(held), row) for row in held)

    def _array(self) -> Iterator[_Found]:
        self._advance(self._at + 1)
        while (character := self._next_character()) != "]":
            if not character:
                raise self._broken("the array is never closed, so the file may be cut short.")
            line = self._line
            value, size = self._value()
            yield line, size, value
        self._advance(self._at + 1)

    def _large_object(self) -> Iterator[_Found]:
        """The rows in the arrays of an object that is too long to be read whole."""
        line, found = self._line, False
        if self._next_character() == "{":
            self._advance(self._at + 1)
            while (character := self._next_character()) != "}":
                if character == ":":
                    self._advance(self._at + 1)
                elif _ROWS_START.match(self._text, self._at):
                    found = True
                    yield from self._array()
                else:
                    self._value()
            self._advance(self._at + 1)
        if not found:
            raise self._source.too_long(line)

    def _next_character(self) -> str:
        while (at := _skip(self._text, self._at)) >= len(self._text) or self._text[at] == "/":
            if not self._read_more():
                break
        self._advance(_skip(self._text, self._at))
        return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._text) - 20 or error.msg.startswith("Unterminated")
                if cut and self._read_more():
                    continue
                self._advance(error.pos)
                raise self._broken(_invalid(error)) from None
            size = end - self._at
            self._advance(end)
            return value, size

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is not parsed too many times."""
        pieces = [self._text[self._at :]]
        size = held = len(pieces[0])
        if held > MAX_ROW_CHARS:
            raise _TooLongError(*self._source.too_long(self._line).args)
        while size <= min(2 * held, MAX_ROW_CHARS) and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            size += len(piece)
        self._text, self._at = "".join(pieces), 0
        return size > held

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _broken(self, cause: str) -> InputError:
        return InputError(
            f"{self._source.name}, line {self._line}: {cause}\n"
            "Nothing was stored. Mend it there: --skip-bad cannot step over broken JSON, unless it is JSON Lines."
        )


def _held_rows(source: Source, value: Any) -> list[Any] | None:
    """The rows of an object that is no row itself: `{"attempts": [...]}`, or columns as pandas writes them."""
    if not isinstance(value, dict):
        return None
    mapping = source.options.mapping
    if names := match(_names([value], mapping.values()), mapping).get("run_id"):
        ids = _dig(value, names[0])
        if isinstance(ids, dict) and all(isinstance(column, dict) for column in value.values()):
            return [{name: column.get(key) for name, column in value.items()} for key in ids]
        if isinstance(ids, list) and all(isinstance(c, list) and len(c) == len(ids) for c in value.values()):
            return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
        return None
    lists = {name: rows for name, rows in value.items() if rows and isinstance(rows, list) and type(rows[0]) is dict}
    if len(lists) > 1:
        lists = {n: rows for n, rows in lists.items() if "run_id" in match(_names(rows[:1], mapping.values()), mapping)}
    if len(lists) > 1:
        raise InputError(f"{source.name} holds several lists of rows: {listed(lists)}. Save each in a file of its own.")
    return next(iter(lists.values()), None)


def _names(rows: list[dict[str, Any]], mapped: Iterable[str]) -> list[str]:
    """The keys of these rows, and the mapped paths such as `usage.input` that lead somewhere in them."""
    keys = set().union(*rows)
    paths = [path for path in mapped if path not in keys and any(_dig(row, path) is not None for row in rows)]
    return [*rows[0], *sorted(keys - rows[0].keys()), *paths]


def _dig(row: Any, path: str) -> Any:
    if path in row:
        return row[path]
    for key in path.split("."):
        row = row.get(key) if isinstance(row, dict) else None
    return row


def _batch(source: Source, rows: list[Any], lines: list[int]) -> Batch:
    broken = {}
    for index in [index for index, row in enumerate(rows) if type(row) is not dict]:
        broken[index] = rows[index] if isinstance(rows[index], _Unreadable) else "it is not a JSON object."
        rows[index] = {}
    names = _names(rows, source.options.mapping.values())
    if len(source.names) < _MOST_NAMES:
        source.names.update(dict.fromkeys(names[:_MOST_NAMES]))
    columns: dict[str, pa.Array] = {}
    for field, spellings in match(names, source.options.mapping).items():
        source.used.update(spellings, (name.partition(".")[0] for name in spellings))
        values, *others = (
            [_dig(row, name) for row in rows] if "." in name else [row.get(name) for row in rows] for name in spellings
        )
        for index, value in ((i, v) for other in others for i, v in enumerate(other) if v is not None):
            if values[index] not in (None, value):
                broken[index] = f"{listed(spellings)} could each be {field}. Choose with --map {field}=KEY."
            values[index] = value
        columns[field] = column_of(values)
    return Batch(columns, lines, broken)
