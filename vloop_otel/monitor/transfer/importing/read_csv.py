"""Reads CSV with any usual separator, and with the titles, units and totals that stand around a table."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TextIO

import pyarrow as pa

from vloop_otel.monitor.transfer.importing.columns import REQUIRED, match, one_each
from vloop_otel.monitor.transfer.importing.source import BATCH_CHARS, BATCH_ROWS, MAX_ROW_CHARS, Batch, Source

_HEADER_WITHIN = 100
_LONGEST_HEADER = 2**20
_DECORATION = re.compile(r"(?:[\s\x00\x1a:-]*|\s*```\w*\s*)\Z")  # also an end-of-file mark, a rule or a code fence
_TOTAL = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|average|mean)\s*:?\s*\Z", re.IGNORECASE)
_FIGURE = re.compile(r"[\d\s.,:%$]+\Z")
_UNIT = re.compile(r"\s*(?:[(\[]\D*[)\]]|\$|usd|s|secs?|seconds|tokens|count|utc|-)\s*\Z", re.IGNORECASE)
_DIGIT = re.compile(r"\d")


def read_csv(source: Source, text: TextIO) -> Iterator[Batch]:
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = source.lines(text)
    top, line, header = _find_header(source, lines)
    if not any(header):
        return
    found = one_each(source.name, match(header, source.options.mapping))
    source.names, source.used = dict.fromkeys(filter(None, header)), set(found.values())
    if "".join(top[: line - 1]).strip():
        source.note(f"the header is on line {line}; what is above it was ignored.")
    source.require(source.place(line, 0), found, source.options.mapping)

    positions = {field: header.index(name) for field, name in found.items()}
    for rows, starts, broken in _rows(source, chain(top[line:], lines), line, header, positions["run_id"]):
        columns = {field: pa.array([row[at] for row in rows], pa.string()) for field, at in positions.items()}
        yield Batch(columns, starts, broken)


def _find_header(source: Source, lines: Iterable[str]) -> tuple[list[str], int, list[str]]:
    """The lines that were read, and the number and cells of the one that names the most fields.

    The separator is chosen in the same way. `csv.Sniffer` counts characters, so titles and reasons mislead it.
    """
    top, best = [], (-1, 0)
    for number, line in enumerate(lines, 1):
        top.append(line)
        for separator in ",;\t|":
            row = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True))
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            fields = len(match(cells, source.options.mapping))
            if (score := (fields, 0 if fields else sum(map(bool, cells)))) > best:
                best, source.separator, header_line, header = score, separator, number, cells
        if best[0] >= len(REQUIRED) or number == _HEADER_WITHIN or len(line) > _LONGEST_HEADER:
            break
    return (top, header_line, header) if top else (top, 0, [])


def _rows(
    source: Source, lines: Iterable[str], header_line: int, header: list[str], id_at: int
) -> Iterator[tuple[list[list[str]], list[int], dict[int, str]]]:
    """Batches of rows, with the line on which each starts and the cause of each that is broken."""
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
        start, cause = header_line + reader.line_num + 1, ""
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error as error:
            if "limit" in str(error):
                raise source.too_long(start) from None
            # Tab-separated files are often written with no quoting at all.
            row, end = last_line.rstrip("\r\n").split("\t"), header_line + reader.line_num
            if source.separator != "\t" or end > start or len(row) != len(header):
                reach = f" (it takes in the lines up to {end})" * (end > start)
                cause = f'a quoted value is not closed{reach}. Inside one, write " as "".'
        # Only a row whose id has no digit can be anything but data.
        if not cause and (len(row) != width or not _DIGIT.search(row[id_at])):
            if all(map(_DECORATION.match, row)) or _repeats_header(row, header):
                continue
            if what := _aside(row, id_at, first=start == header_line + 1):
                source.ledger.note(f"{source.place(start, 0)}: ignored a row of {what}.")
                continue
            cause = _misfit(source, row, width, ended=last_line.endswith(("\n", "\r")))
            row += [""] * (width - len(row))
        if cause:
            broken[len(rows)], row = cause, [""] * width
        rows.append(row)
        starts.append(start)
        if len(rows) >= BATCH_ROWS or size >= BATCH_CHARS:
            yield rows, starts, broken
            rows, starts, broken, size = [], [], {}, 0
    if rows:
        yield rows, starts, broken


def _repeats_header(row: list[str], header: list[str]) -> bool:
    """As where files were joined."""
    return row[-1].strip() == header[-1] and [cell.strip('\ufeff" ') for cell in row] == header


def _aside(row: list[str], id_at: int, *, first: bool) -> str:
    """What a row is, if it speaks of the table instead of an attempt."""
    word, *rest = (cell for cell in row if cell.strip())
    has_no_id = not "".join(row[id_at : id_at + 1]).strip()
    if _TOTAL.match(word) and (has_no_id or row[id_at] == word) and all(map(_FIGURE.match, rest)):
        return "totals"
    return "units" if first and has_no_id and all(map(_UNIT.match, (word, *rest))) else ""


def _misfit(source: Source, row: list[str], width: int, *, ended: bool) -> str:
    if "".join(row[width:]).strip():
        return f"it has {len(row)} values and the header has {width}. Quote any value that holds {source.separator!r}."
    if len(row) < width and not ended:
        return f"the file ends after {len(row)} of this row's {width} values, so it may be cut short."
    if len(row) < width:
        source.ledger.tally(1, "row", f"{source.name}: shorter than the header, so read with the last columns empty")
    return ""
