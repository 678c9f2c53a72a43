"""Reads CSV with any usual separator, and whatever stands above its header."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pyarrow as pa

from vloop_otel.monitor.transfer.importing.columns import match, one_each, require
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, Batch, Source

HEADER_WITHIN = 100
_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 2**20
_DECORATION = re.compile(r"(?:[\s\x00\x1a:-]*|\s*```\w*\s*)\Z")  # also an end-of-file mark, a rule or a code fence
_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|average|mean)\s*:?\s*\Z", re.IGNORECASE)


_has_digit = re.compile(r"\d").search
_FIGURE = re.compile(r"[\d\s.,:%$]+\Z")
_UNIT = re.compile(r"\s*(?:[(\[]\D*[)\]]|\$|usd|s|secs?|seconds|tokens|count|utc|-)\s*\Z", re.IGNORECASE)


def read_csv(source: Source, text: Iterable[str]) -> Iterator[Batch]:
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = source.lines(text)
    top: list[str] = []
    for line in islice(lines, HEADER_WITHIN):
        top.append(line)
        if len(line) > _LONGEST_HEADER:
            break
    if not any(line.strip() for line in top):
        return
    source.header_line, source.separator, header = _header(source, top)
    found = one_each(source.name, match(header, source.options.mapping))
    source.names = dict.fromkeys(name for name in header if name)
    source.used = set(found.values())
    require(source.place(source.header_line, 0), found, source.names, source.options)
    if any(line.strip() for line in top[: source.header_line - 1]):
        source.ledger.note(f"{source.name}: the header is on line {source.header_line}; what is above it was ignored.")

    positions = {field: header.index(name) for field, name in found.items()}
    for rows, starts, broken in _rows(source, chain(top[source.header_line :], lines), header, positions["run_id"]):
        columns = {field: pa.array([row[at] for row in rows], pa.string()) for field, at in positions.items()}
        yield Batch(columns, starts, broken)


def _header(source: Source, top: list[str]) -> tuple[int, str, list[str]]:
    """The line and separator that name the most fields."""
    best: tuple[int, str, list[str]] = (1, ",", [])
    most = (-1, 0)
    for number, line in enumerate(top, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True))
            cells = [cell.strip() for cell in cells]
            fields = len(match(cells, source.options.mapping))
            score = (fields, len(cells) if not fields else 0)
            if score > most:
                best, most = (number, separator, cells), score
        if most[0] >= 4:
            break
    return best


def _rows(
    source: Source, lines: Iterable[str], header: list[str], id_at: int
) -> Iterator[tuple[list[list[str]], list[int], dict[int, str]]]:
    last_line, size = "", 0

    def watched() -> Iterator[str]:
        nonlocal last_line, size
        for last_line in lines:
            size += len(last_line)
            yield last_line

    reader = csv.reader(watched(), delimiter=source.separator, skipinitialspace=True, strict=True)
    width = max(at for at, name in enumerate(header, 1) if name)
    rows: list[list[str]] = []
    starts: list[int] = []
    broken: dict[int, str] = {}
    while True:
        start, cause = source.header_line + reader.line_num + 1, ""
        try:
            row = next(reader, None)
        except csv.Error as error:
            end = source.header_line + reader.line_num
            if "limit" in str(error):
                raise source.too_long(start) from None
            # Tab-separated files are often written with no quoting at all.
            row = last_line.rstrip("\r\n").split("\t")
            if source.separator != "\t" or end > start or len(row) != len(header):
                reach = f" (it takes in the lines up to {end})" * (end > start)
                cause = f'a quoted value is not closed{reach}. Inside one, write " as "".'
        if row is None:
            break
        # Only a row whose id has no digit can be anything but data.
        if cause or len(row) != width or not _has_digit(row[id_at]):
            if not cause and _is_no_data(row, header):
                continue
            if not cause and (what := _aside(row, id_at, first=start == source.header_line + 1)):
                source.ledger.note(f"{source.place(start, 0)}: ignored a row of {what}.")
                continue
            cause = cause or _misfit(source, row, width, ended=last_line.endswith(("\n", "\r")))
            row = [""] * width if cause else row + [""] * (width - len(row))
        if cause:
            broken[len(rows)] = cause
        rows.append(row)
        starts.append(start)
        if len(rows) >= BATCH_ROWS or size >= BATCH_CHARS:
            yield rows, starts, broken
            rows, starts, broken, size = [], [], {}, 0
    if rows:
        yield rows, starts, broken


def _is_no_data(row: list[str], header: list[str]) -> bool:
    """An empty row, or the header again where files were joined."""
    if all(map(_DECORATION.match, row)):
        return True
    return row[-1].strip() == header[-1] and [cell.strip('\ufeff" ') for cell in row] == header


def _aside(row: list[str], id_at: int, *, first: bool) -> str:
    """What a row is, if it speaks of the table instead of an attempt."""
    word, *rest = (cell for cell in row if cell.strip())
    has_no_id = not "".join(row[id_at : id_at + 1]).strip()
    if _TOTAL.match(word) and (has_no_id or row[id_at] == word) and all(map(_FIGURE.match, rest)):
        return "totals"
    return "units" if first and has_no_id and all(map(_UNIT.match, (word, *rest))) else ""


def _misfit(source: Source, row: list[str], width: int, *, ended: bool) -> str:
    if len(row) > width and any(cell.strip() for cell in row[width:]):
        return f"it has {len(row)} values and the header has {width}. Quote any value that holds {source.separator!r}."
    if len(row) < width and not ended:
        return f"the file ends after {len(row)} of this row's {width} values, so it may be cut short."
    if len(row) < width:
        source.ledger.tally(1, "row", f"{source.name}: shorter than the header, so read with the last columns empty")
    return ""
