"""Sets attempts against each other and against the store: which are new, which repeat, and which conflict."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vloop_otel.model.units import when
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.transfer.importing.ledger import Ledger, shown
from vloop_otel.monitor.transfer.importing.runs import Runs, distinct, firsts
from vloop_otel.monitor.transfer.importing.spool import Numbers, as_numbers

NO_TIME = np.iinfo(np.int64).max
_ATTEMPT_BITS = 20
_TEXTS = ("verdict", "reason", "model", "task", "version", "variant", "stage", "candidate_sha")
_COMPARED = (*_TEXTS, "listed", "own_loop", "ts", "usd", "input_tokens", "output_tokens", "duration_s")
_AS_IN_THE_FILE = {"verdict": "accepted", "usd": "cost_usd", "own_loop": "loop", "listed": "vloop_checks"}
_STORED = f"""
SELECT toString(loop) AS loop, run_id, attempt, startsWith(id, 'row-') AS imported,
    toUnixTimestamp64Nano(started_at) AS start, toUnixTimestamp64Nano(e.ts) AS ts,
    {", ".join(f"toString({name}) AS {name}" for name in _TEXTS)},
    if(kind = 'attempt', '', signature) AS listed, usd, input_tokens, output_tokens, duration_s
FROM events AS e FINAL
PREWHERE e.loop IN {{loops:Array(String)}} AND $likely
WHERE kind != 'label' AND (id = concat('row-', toString(attempt)) OR NOT imported)
LIMIT 1 BY loop, run_id, if(imported, attempt, -1)
"""

Mask = NDArray[np.bool_]


@dataclass
class Settler:
    store: Store
    ledger: Ledger
    place: Callable[[pa.Table, int], str]
    stored_loops: set[str]
    horizon: int  # nanoseconds
    price: bool

    def settle(self, part: pa.Table) -> pa.Table:
        """The rows to write, with `started_at` null where their run has no time, and `first` its first row.

        A row marked `refill` is stored already, but with a cost that was unknown.
        """
        if "checks" in part.column_names:
            part = part.append_column(
                "listed", pc.if_else(pc.is_valid(part["checks"]), part["signature"].cast(pa.string()), None)
            )
        runs = Runs(part)
        slots = runs.of_rows << _ATTEMPT_BITS | as_numbers(part["attempt"])
        order = np.lexsort((as_numbers(part["order"]), slots))
        part, slots = part.take(order), slots[order]
        run = slots >> _ATTEMPT_BITS

        keep = self._without_repeats(part, slots, run)
        starts = np.full(runs.count, NO_TIME)
        for name in {"ts", "started_at"} & set(part.column_names):
            np.minimum.at(starts, run[keep], as_numbers(part[name], NO_TIME)[keep])
        known, refill = slots[keep], np.zeros(len(part), np.bool_)
        if loops := sorted(self.stored_loops.intersection(runs.loops)):
            stored, stored_run = runs.find(self.store.table(_STORED.replace("$likely", runs.likely()), loops=loops))
            if len(stored):
                starts[stored_run] = as_numbers(stored["start"])
                stored_slots = stored_run << _ATTEMPT_BITS | as_numbers(stored["attempt"])
                new, refill = self._against_stored(part, slots, keep, stored, stored_slots)
                keep &= new | refill
                known = distinct(np.concatenate([known, stored_slots]))

        expired = keep & (starts[run] < self.horizon)
        self.ledger.expired += int(expired.sum())
        self.ledger.tally(
            expired.sum(),
            "attempt",
            f"Left out, since retention has removed all that started before {when(self.horizon / 1e9)}",
        )
        keep &= ~expired
        self._note_gaps(known, np.bincount(run[keep], minlength=runs.count) > 0)

        first = np.full(runs.count, NO_TIME)
        np.minimum.at(first, run, as_numbers(part["order"]))
        part = part.drop_columns([n for n in ("started_at", "listed", "own_loop") if n in part.column_names])
        part = part.append_column("started_at", pa.array(starts[run], mask=starts[run] == NO_TIME))
        part = part.append_column("first", pa.array(first[run])).append_column("refill", pa.array(refill))
        return part if keep.all() else part.filter(pa.array(keep))

    def _without_repeats(self, part: pa.Table, slots: Numbers, run: Numbers) -> Mask:
        original = firsts(slots)
        keep: Mask = original == np.arange(len(part))
        if "own_loop" in part.column_names:  # --loop must not join two runs just because their attempts differ
            earliest = firsts(run)
            strangers = _differ(part["own_loop"], part["own_loop"].take(earliest), "own_loop")
            keep &= ~strangers
            original = np.where(strangers, earliest, original)
        if len(repeats := np.flatnonzero(~keep)):
            originals = part.take(original[repeats])
            same = self._reject_conflicts(part.take(repeats), originals, lambda at: f"at {self.place(originals, at)}")
            self.ledger.tally(same.sum(), "row", "Counted once, as exact repeats of other rows")
        return keep

    def _against_stored(
        self, part: pa.Table, slots: Numbers, keep: Mask, stored: pa.Table, stored_slots: Numbers
    ) -> tuple[Mask, Mask]:
        """Which rows are new, and which may bring a cost that the store lacks."""
        imported = as_numbers(stored["imported"]) == 1
        recorded = keep & np.isin(slots >> _ATTEMPT_BITS, stored_slots[~imported] >> _ATTEMPT_BITS)
        self.ledger.already_stored += int(recorded.sum())
        self.ledger.tally(recorded.sum(), "attempt", "Left as they are, since vloop itself recorded runs of these ids")

        at = pc.index_in(pa.array(slots), pa.array(np.where(imported, stored_slots, -1)))
        again = np.flatnonzero(keep & ~recorded & (as_numbers(at, -1) >= 0))
        rows, before = part.take(again), stored.take(at.take(again))
        same = self._reject_conflicts(rows, before, lambda _: "in the store")
        self.ledger.already_stored += int(same.sum())
        new, refill = ~recorded, np.zeros_like(keep)
        offered = self.price or np.asarray(pc.is_valid(_column(rows, "usd", pa.float64())))
        new[again], refill[again] = False, same & offered & np.asarray(pc.is_null(before["usd"]))
        return new, refill

    def _reject_conflicts(self, rows: pa.Table, others: pa.Table, where: Callable[[int], str]) -> Mask:
        """Which rows say the same as their counterparts. The rest are bad."""
        differences = {
            name: _differ(_column(rows, name, others[name].type), others[name], name)
            for name in _COMPARED
            if name in others.column_names
        }
        same: Mask = ~np.logical_or.reduce(list(differences.values()))
        bad = np.flatnonzero(~same)
        bad = bad[np.argsort(as_numbers(rows["order"])[bad])]

        def explain(nth: int) -> str:
            at = bad[nth]
            name = next(name for name in ("own_loop", *_COMPARED) if name in differences and differences[name][at])
            row, other = (table.slice(at, 1).to_pylist()[0] for table in (rows, others))
            return (
                f"{self.place(rows, at)}, field {_AS_IN_THE_FILE.get(name, name)}: attempt {row['attempt']} of run "
                f"{shown(row['run_id'])} in loop {shown(row['loop'])} is a duplicate that conflicts: it has "
                f"{_value(row, name)} here and {_value(other, name)} {where(at)}. If these are different runs, tell "
                f"them apart with --id-prefix '{{{'loop' if name == 'own_loop' else 'file'}}}/'."
            )

        self.ledger.reject(len(bad), explain)
        return same

    def _note_gaps(self, slots: Numbers, written: Mask) -> None:
        runs = len(written)
        run, attempt = slots >> _ATTEMPT_BITS, slots & (2**_ATTEMPT_BITS - 1)
        highest = np.zeros(runs, np.int64)
        np.maximum.at(highest, run, attempt)
        gaps = (highest > np.bincount(run[attempt > 0], minlength=runs))[written]
        self.ledger.tally(gaps.sum(), "run", "Counted by their highest attempt, though an earlier one has no row")


def _column(table: pa.Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    return table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table), kind)])


def _differ(ours: pa.ChunkedArray, theirs: pa.ChunkedArray, name: str) -> Mask:
    if not pa.types.is_primitive(ours.type):
        return np.asarray(pc.not_equal(*(side.cast(pa.string()).fill_null("") for side in (ours, theirs))))
    if name in ("ts", "usd"):  # the store's may have been laid out or priced; formats differ in precision
        apart = pc.greater(pc.abs(pc.subtract(ours, theirs)), 10**6 if name == "ts" else 1e-12)
        return np.asarray(apart.fill_null(False))
    return np.asarray(pc.not_equal(*(side.cast(pa.float64()).fill_null(-1) for side in (ours, theirs))))


def _value(row: dict[str, object], name: str) -> str:
    value = row.get(name)
    if value in (None, ""):
        return "no value"
    if name == "ts" and isinstance(value, int):
        return datetime.fromtimestamp(value / 1e9, UTC).isoformat()
    return {"verdict": str(value == "accepted").lower(), "listed": f"the checks {value}"}.get(name) or shown(value)
