"""Checks a file's rows and gives them the names and types of events."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.errors import InputError
from vloop_otel.model.events import OUTCOMES
from vloop_otel.monitor.store.queries.imports import UNCHECKED
from vloop_otel.monitor.transfer.importing import values
from vloop_otel.monitor.transfer.importing.checks import RUNNING, SPENT, Causes, with_checks
from vloop_otel.monitor.transfer.importing.columns import (
    ATTRIBUTE,
    DEFAULT_STAGE,
    EVENT_NAME,
    REQUIRED,
    listed,
    required,
)
from vloop_otel.monitor.transfer.importing.formats import batches
from vloop_otel.monitor.transfer.importing.ledger import Ledger
from vloop_otel.monitor.transfer.importing.source import Batch, Source
from vloop_otel.monitor.transfer.importing.times import Times, date_orders
from vloop_otel.monitor.transfer.importing.values import QUANTITIES, AmbiguousError, Column, Convention

_Fault = tuple[str, pa.Array]  # a field, and a cause for each row that is bad in it


class Rows:
    """The good rows of one file, in tables. Each has its `line`, and its `row` number from 1."""

    def __init__(self, source: Source, causes: Causes) -> None:
        self._source, self._causes, self._options = source, causes, source.options
        again = replace(source, ledger=Ledger(), names={}, used=set())
        self._order = Convention(self._options.date_order, date_orders, batches(again))
        self._decimal = Convention(self._options.decimal, values.decimal_marks, batches(again))
        times = Times(self._order, self._options.timezone, source.note)
        self._converters: dict[str, Callable[[pa.Array], Column]] = {
            **dict.fromkeys(("run_id", "loop"), values.ids),
            **dict.fromkeys(("accepted", "correct", "vloop_returned_rejected"), values.flags),
            **dict.fromkeys(("ts", "vloop_started_at"), times.read),
            **dict.fromkeys(("reason", "vloop_checks"), Column),
            "candidate_sha": values.hashes,
            "vloop_attributes": values.attributes,
            **{field: values.attribute for field in self._options.mapping if field.startswith(ATTRIBUTE)},
            "vloop_template": lambda texts: values.each_distinct(texts, lambda text: str(text) or None, pa.string()),
            "vloop_outcome": lambda words: values.each_distinct(words, _outcome, pa.string()),
        }
        self._fields: set[str] = set()

    def __iter__(self) -> Iterator[pa.Table]:
        source, mapping = self._source, self._options.mapping
        for batch in batches(source):
            self._fields |= batch.columns.keys()
            if not source.rows_read and (batch.lines is None or len(batch.broken) < len(batch.lines)):
                # JSON may have an optional key on later rows only, so a mapped one is missed at the end.
                needed = {field: name for field, name in mapping.items() if field in REQUIRED}
                source.require(source.place(batch.lines[0], 1) if batch.lines else source.name, self._fields, needed)
            for convention, option in ((self._order, "--date-order"), (self._decimal, "--decimal")):
                if not convention.observe(batch):
                    raise InputError(
                        f"{source.name} changes how it writes dates or numbers. Split it, or add {option}."
                    )
            yield self._table(batch)
        if not source.rows_read:
            source.ledger.note(f"{source.name} has no rows.")
        elif self._fields:
            source.require(source.name, self._fields, mapping)
        if ignored := [name for name in source.names if name not in source.used]:
            source.note(
                f"ignored {listed(ignored)}. To use such a column, add --map FIELD=COLUMN or --attribute COLUMN."
            )

    def _table(self, batch: Batch) -> pa.Table:
        size = len(batch.lines or next(iter(batch.columns.values())))
        lines, rows = np.array(batch.lines or np.zeros(size), np.int64), np.arange(size) + self._source.rows_read + 1
        self._source.rows_read += size
        only_labels = "loop" not in required(self._fields)
        needed = ["run_id"] if only_labels else [f for f in REQUIRED if f != "loop" or not self._options.loop]

        columns, faults, missing, nothing = {}, [], {}, pa.nulls(size, pa.string())
        if batch.broken:
            faults.append(("", pa.array([batch.broken.get(index) for index in range(size)], pa.string())))
        for field, raw in (dict.fromkeys(needed, nothing) | batch.columns).items():
            if raw.null_count == size and field not in needed:
                continue
            try:
                column = self._convert(field, raw)
            except AmbiguousError as error:
                place = self._source.place(lines[error.index], rows[error.index])
                raise InputError(f"{place}, field {field}: {error}\nNothing was stored.") from None
            columns[EVENT_NAME.get(field, field)] = column.values
            if column.causes is not None:
                faults.append((field, column.causes))
            if field in needed and column.values.null_count:
                missing[field] = len(faults)
                faults.append((field, _where(pc.is_null(column.values), "it is missing or empty.")))
        if "spend" in columns or ("outcome" in columns and "accepted" in missing):
            faults += _as_steps(columns, size, first=int(not self._options.zero_based))
            for field in missing.keys() & {"attempt", "accepted"}:
                faults[missing[field]] = field, pc.if_else(columns["step"].is_null(), faults[missing[field]][1], None)
        self._identify(columns, batch, size)
        if keys := [name for name in columns if name.startswith(ATTRIBUTE)]:
            added = {name.removeprefix(ATTRIBUTE): columns.pop(name) for name in keys}
            columns["attributes"], causes = values.with_attributes(added, columns.get("attributes", nothing))
            if causes is not None:
                faults.append(("vloop_attributes", causes))
        if "attempt" in needed:
            faults += self._as_attempts(columns, size)

        table = pa.table({**columns, "line": lines, "row": rows})
        bad = np.logical_or.reduce([np.asarray(pc.is_valid(causes)) for _, causes in faults])

        def explain(at: int) -> str:
            field, cause = next((field, causes[at].as_py()) for field, causes in faults if causes[at].is_valid)
            return f"{self._source.place(lines[at], rows[at])}{f', field {field}' * bool(field)}: {cause}"

        self._source.ledger.reject(bad, explain)
        return table.filter(~bad) if bad.any() else table

    def _convert(self, field: str, column: pa.Array) -> Column:
        if field in QUANTITIES:
            return values.numbers(column, QUANTITIES[field], self._decimal, self._source.separator)
        return self._converters.get(field, values.names)(column)

    def _identify(self, columns: dict[str, pa.Array], batch: Batch, size: int) -> None:
        """Apply the options that name runs. `old_id` is what release 0.1 made of an id that it took for a number."""
        if "loop" in batch.as_floats:  # as release 0.1 named it, so that a loop keeps its history
            written, columns["loop"] = columns["loop"], values.ids(batch.as_floats["loop"]).values
            if pc.any(pc.not_equal(written, columns["loop"])).as_py():
                self._source.note("a loop that is a JSON number loses its last zeros. To keep them, put it in quotes.")
        if self._options.environment:
            columns["environment"] = pa.repeat(self._options.environment, size)
        ids, nothing = columns["run_id"], pa.nulls(size, pa.string())
        own, environment = (columns.get(name, nothing).fill_null("") for name in ("loop", "environment"))
        old = values.ids(batch.as_floats["run_id"]).values if "run_id" in batch.as_floats else ids
        if old is not ids or pc.any(pc.ends_with(ids, ".0")).as_py():
            columns["old_id"] = pc.coalesce(pc.replace_substring_regex(old, r"^(\d+)\.0$", r"\1"), ids)
        if self._options.id_prefix:
            name = re.sub(r"(\.\w+)?(\.gz)?$", "", Path(self._source.name).name, count=1)
            fills = {"{loop}": own, "{file}": name, "{environment}": environment}
            prefix = [fills.get(part, part) for part in re.split(r"(\{\w+\})", self._options.id_prefix)]
            for column in {"run_id", "old_id"} & columns.keys():
                columns[column] = pc.binary_join_element_wise(*prefix, columns[column], "")
        if self._options.loop and "loop" in columns:
            columns["own_loop"] = own
        columns["loop"] = pa.repeat(self._options.loop, size) if self._options.loop else own

    def _as_attempts(self, columns: dict[str, pa.Array], size: int) -> list[_Fault]:
        faults: list[_Fault] = []
        accepted = columns["verdict"].fill_null(False)
        if self._options.zero_based:
            columns["attempt"] = pc.add(columns["attempt"], 1)
        if "correct" in columns:
            columns["correct"] = pc.if_else(accepted, columns["correct"], None)
        nothing = pa.nulls(size, pa.string())
        is_attempt = columns.get("step", nothing).is_null()
        columns["attempt"] = pc.if_else(is_attempt, columns["attempt"], columns["attempt"].fill_null(0))
        columns["verdict"] = pc.if_else(is_attempt, pc.if_else(accepted, "accepted", "rejected"), None)
        columns["stage"] = pc.if_else(is_attempt, columns.get("stage", nothing).fill_null(DEFAULT_STAGE), None)
        columns |= self._causes.columns(columns, pc.and_not(is_attempt, accepted))

        too_low = pc.and_(is_attempt, pc.equal(columns["attempt"], 0))
        if "checks" in columns:
            faults.append(("vloop_checks", with_checks(columns, accepted, self._causes)))
            too_low = pc.and_(too_low, pc.is_null(columns["checks"]))  # a run that ended before its first attempt
        cause = "attempts count from 1. If this file counts from 0, add --zero-based."
        return [*faults, ("attempt", _where(too_low, cause))]


def _as_steps(columns: dict[str, pa.Array], size: int, first: int) -> list[_Fault]:
    """Give a `step` to each row that has no verdict: a run's start or end, spend, or an attempt that is unchecked."""
    outcome, spend, checks = (columns.get(name, pa.nulls(size, pa.string())) for name in ("outcome", "spend", "checks"))
    bare = pc.and_(columns["attempt"].is_null(), columns["verdict"].is_null())
    needs_verdict = pc.is_in(outcome, pa.array(["accepted", "exhausted", None]))
    unchecked = pc.and_not(
        pc.and_(pc.greater_equal(columns["attempt"], first), columns["verdict"].is_null()), needs_verdict
    )
    outcome = pc.if_else(bare, outcome, None)
    for name in columns.keys() & set(SPENT):  # such as the closing message's
        spend = pc.coalesce(spend, pc.if_else(columns[name].is_valid(), outcome, None))
    boundary = pc.if_else(pc.equal(outcome, RUNNING), "start", "end")
    boundary = pc.coalesce(boundary, _where(unchecked, UNCHECKED))
    columns["step"] = step = pc.coalesce(pc.binary_join_element_wise("spend-", spend, ""), boundary)
    columns.pop("spend", None)
    listing = pc.fill_null(pc.not_equal(values.names(checks).values, ""), False)
    judged = pc.and_(step.is_valid(), pc.or_(columns["verdict"].is_valid(), listing))
    if "checks" in columns:
        columns["checks"] = pc.if_else(step.is_valid(), None, checks)
    return [("vloop_spend", _where(judged, "spend, a start or an ending cannot have accepted or vloop_checks."))]


def _outcome(value: str | float) -> str | None:
    word = values.typed(str(value)).casefold()
    if word and word not in (*OUTCOMES, RUNNING):
        raise ValueError(f"is not one of {', '.join(OUTCOMES)}, {RUNNING}.")
    return word or None


def _where(mask: pa.Array, cause: str) -> pa.Array:
    return pc.if_else(mask, cause, pa.scalar(None, pa.string()))
