"""Checks a file's rows and gives them the names and types of events."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.errors import InputError
from vloop_otel.model.events import OUTCOMES
from vloop_otel.monitor.transfer.importing import values
from vloop_otel.monitor.transfer.importing.causes import Causes
from vloop_otel.monitor.transfer.importing.checks import with_checks
from vloop_otel.monitor.transfer.importing.columns import DEFAULT_STAGE, REQUIRED, holds_only_labels, listed, require
from vloop_otel.monitor.transfer.importing.conventions import AmbiguousError, Convention
from vloop_otel.monitor.transfer.importing.formats import batches
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.numbers import QUANTITIES, numbers, observe_decimals
from vloop_otel.monitor.transfer.importing.source import Batch, Source
from vloop_otel.monitor.transfer.importing.times import Times, observe_dates
from vloop_otel.monitor.transfer.importing.values import Column

_GIVEN_CAUSE: tuple[str, ...] = ("fingerprint", "template", "signature")
_Fault = tuple[str, pa.Array]  # a field, and a cause for each row that is bad in it


def _dates(batch: Batch, convention: Convention) -> None:
    if "ts" in batch.columns:
        observe_dates(batch.columns["ts"], convention)


def _decimals(batch: Batch, convention: Convention) -> None:
    for field in QUANTITIES.keys() & batch.columns.keys():
        observe_decimals(batch.columns[field], convention)


def _outcome(value: str | float) -> str | None:
    word = values.typed(str(value)).casefold()
    if word and word not in OUTCOMES:
        raise ValueError(f"is not one of {', '.join(OUTCOMES)}.")
    return word or None


class Rows:
    """The good rows of one file, in tables. Each has its `line`, and its `row` number from 1."""

    def __init__(self, source: Source, causes: Causes) -> None:
        self._source, self._causes, self._options = source, causes, source.options
        self._order = Convention(self._options.date_order, partial(self._look_ahead, _dates))
        self._decimal = Convention(self._options.decimal, partial(self._look_ahead, _decimals))
        self._times = Times(self._order, self._options.timezone, lambda text: self._note(f": {text}"))
        self._fields: set[str] = set()
        self._count = 0

    def __iter__(self) -> Iterator[pa.Table]:
        source = self._source
        for batch in batches(source):
            batch.columns = {field: _decoded(column) for field, column in batch.columns.items()}
            self._fields |= batch.columns.keys()
            if not self._count and (batch.lines is None or len(batch.broken) < len(batch.lines)):
                # JSON may have an optional key on later rows only, so a mapped one is missed at the end.
                needed = {field: name for field, name in self._options.mapping.items() if field in REQUIRED}
                first = source.place(batch.lines[0], 1) if batch.lines else source.name
                require(first, self._fields, source.names, replace(self._options, mapping=needed))
            _dates(batch, self._order)
            _decimals(batch, self._decimal)
            for convention, what in ((self._order, "--date-order"), (self._decimal, "--decimal")):
                if convention.contradicted:
                    raise InputError(f"{source.name} changes how it writes dates or numbers. Split it, or add {what}.")
            yield self._table(batch)
        if not self._count:
            self._note(" has no rows.")
        elif self._fields:
            require(source.name, self._fields, source.names, self._options)
        if ignored := [name for name in source.names if name not in source.used]:
            self._note(f": ignored {listed(ignored)}. To use such a column, add --map FIELD=COLUMN.")

    def _note(self, text: str) -> None:
        self._source.ledger.note(self._source.name + text)

    def _look_ahead(self, observe: Callable[[Batch, Convention], None], convention: Convention) -> None:
        for batch in batches(replace(self._source, ledger=Ledger(), names={}, used=set())):
            observe(batch, convention)
            if convention.settled:
                return

    def _convert(self, field: str, column: pa.Array) -> Column:
        if field in QUANTITIES:
            return numbers(column, QUANTITIES[field], self._decimal, self._source.separator)
        converters: dict[str, Callable[[pa.Array], Column]] = {
            "run_id": partial(values.ids, numbered=True),
            "loop": partial(values.ids, numbered=False),
            **dict.fromkeys(("accepted", "correct", "vloop_returned_rejected"), values.flags),
            **dict.fromkeys(("ts", "vloop_started_at"), self._times.read),
            **dict.fromkeys(("reason", "vloop_checks"), Column),
            "candidate_sha": values.hashes,
            "vloop_template": lambda texts: values.each_distinct(texts, lambda text: str(text) or None, pa.string()),
            "vloop_outcome": lambda words: values.each_distinct(words, _outcome, pa.string()),
        }
        return converters.get(field, values.names)(column)

    def _table(self, batch: Batch) -> pa.Table:
        size = len(batch.lines or next(iter(batch.columns.values())))
        lines = np.array(batch.lines or np.zeros(size), np.int64)
        rows = np.arange(size) + self._count + 1
        self._count += size
        only_labels = holds_only_labels(self._fields)
        needed = ["run_id"] if only_labels else [f for f in REQUIRED if f != "loop" or not self._options.loop]

        faults: list[_Fault] = []
        if batch.broken:
            faults.append(("", pa.array([batch.broken.get(index) for index in range(size)], pa.string())))
        columns = {}
        for field, raw in (dict.fromkeys(needed, pa.nulls(size, pa.string())) | batch.columns).items():
            if raw.null_count == size and field not in needed:
                continue
            try:
                column = self._convert(field, raw)
            except AmbiguousError as error:
                place = self._source.place(lines[error.index], rows[error.index])
                raise InputError(f"{place}, field {field}: {error}\nNothing was stored.") from None
            columns[field.removeprefix("vloop_")] = column.values
            if column.causes is not None:
                faults.append((field, column.causes))
            if field in needed and column.values.null_count:
                faults.append((field, _where(pc.is_null(column.values), "it is missing or empty.")))
        self._identify(columns, size)
        if only_labels:
            columns = {name: columns[name] for name in ("loop", "run_id", "correct", "ts") if name in columns}
        else:
            faults += self._as_attempts(columns, size)

        table = pa.table({**columns, "line": lines, "row": rows})
        if not faults:
            return table
        bad = np.logical_or.reduce([pc.is_valid(causes).to_numpy(zero_copy_only=False) for _, causes in faults])
        indices = np.flatnonzero(bad)

        def explain(nth: int) -> str:
            at = indices[nth]
            field, cause = next((field, causes[at].as_py()) for field, causes in faults if causes[at].is_valid)
            return f"{self._source.place(lines[at], rows[at])}{f', field {field}' * bool(field)}: {cause}"

        self._source.ledger.reject(len(indices), explain)
        return table.filter(pa.array(~bad))

    def _identify(self, columns: dict[str, pa.Array], size: int) -> None:
        """Apply --loop and --id-prefix."""
        own = columns["loop"].fill_null("") if "loop" in columns else pa.repeat("", size)
        if self._options.id_prefix:
            name = re.sub(r"(\.\w+)?(\.gz)?$", "", Path(self._source.name).name, count=1)
            parts = [
                own if part == "{loop}" else name if part == "{file}" else part
                for part in re.split(r"(\{loop\}|\{file\})", self._options.id_prefix)
            ]
            columns["run_id"] = pc.binary_join_element_wise(*parts, columns["run_id"], "")
        if self._options.loop and "loop" in columns:
            columns["own_loop"] = own
        columns["loop"] = pa.repeat(self._options.loop, size) if self._options.loop else own

    def _as_attempts(self, columns: dict[str, pa.Array], size: int) -> list[_Fault]:
        faults: list[_Fault] = []
        accepted = columns.pop("accepted").fill_null(False)
        if self._options.zero_based:
            columns["attempt"] = pc.add(columns["attempt"], 1)
        if "cost_usd" in columns:
            columns["usd"] = columns.pop("cost_usd")
        if "correct" in columns:
            columns["correct"] = pc.if_else(accepted, columns["correct"], None)
        columns["verdict"] = pa.DictionaryArray.from_arrays(accepted.cast(pa.int8()), ["rejected", "accepted"])
        if "stage" in columns:
            columns["stage"] = columns["stage"].fill_null(DEFAULT_STAGE)
        else:
            columns["stage"] = pa.DictionaryArray.from_arrays(np.zeros(size, np.int8), [DEFAULT_STAGE])
        given = {field: columns.pop(field) for field in _GIVEN_CAUSE if field in columns}
        columns |= self._causes.columns(columns.get("reason", pa.nulls(size, pa.string())), pc.invert(accepted), given)

        too_low = pc.equal(columns["attempt"], 0)
        if "checks" in columns:
            faults.append(("vloop_checks", with_checks(columns, accepted, self._causes)))
            too_low = pc.and_(too_low, pc.is_null(columns["checks"]))  # a run that ended before its first attempt
        if pc.any(too_low).as_py():
            cause = "attempts count from 1. If this file counts from 0, add --zero-based."
            faults.append(("attempt", _where(too_low, cause)))
        return faults


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _where(mask: pa.Array, cause: str) -> pa.Array:
    return pc.if_else(mask, cause, pa.scalar(None, pa.string()))
