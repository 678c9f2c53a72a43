"""Compares attempts with each other and with the store: which are new, which repeat, and which conflict."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.attributes import OTHER
from vloop_otel.model.events import NULLABLE
from vloop_otel.model.units import when
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.imports import ENDED, OPENED, UNCHECKED, stored_attempts, stored_runs
from vloop_otel.monitor.store.retention import horizon
from vloop_otel.monitor.transfer.importing.checks import RUNNING
from vloop_otel.monitor.transfer.importing.columns import EVENT_NAME, MEASURES, NAMES
from vloop_otel.monitor.transfer.importing.ledger import Ledger, shown
from vloop_otel.monitor.transfer.importing.source import Source
from vloop_otel.monitor.transfer.importing.spool import (
    ATTEMPT,
    RUN,
    Mask,
    Numbers,
    column,
    first_match,
    numbers_of,
    with_columns,
)
from vloop_otel.monitor.transfer.importing.times import RECENT, SECOND
from vloop_otel.monitor.transfer.importing.values import each_distinct

# The `process` of imported events. Release 0.1 left it empty, and read some ids and times differently.
PROCESS = "import"
_NO_TIME = np.iinfo(np.int64).max
_TEXTS = ("verdict", "reason", "attributes", *NAMES)
_NUMBERS = [EVENT_NAME[field] for field in MEASURES]
# Two rows must agree in all their fields; `correct` is compared with the labels. The store is compared in those
# that it keeps on the attempt's own event, less the fingerprint, which a later release may work out differently.
_IN_THE_STORE = (*_TEXTS, "listed", "ending", "ts", *_NUMBERS)
_IN_FILES = ("own_loop", *(name for name in EVENT_NAME.values() if name not in (*ATTEMPT, "correct")))
_FIELD = {name: field for field, name in EVENT_NAME.items()} | {"own_loop": "loop", "listed": "vloop_checks"}
_FIELD |= {"attributes": "attributes", "ending": "vloop_outcome"}
_CHANGED = r"<secret>|<email>|\[\.\.\. cut \.\.\.\]"
_TOLERANCE = {"ts": 10**6, "started_at": 10**6, "usd": 1e-12}  # formats differ in precision


def under_stored_ids(store: Store, part: pa.Table) -> pa.Table:
    """Release 0.1 stored the run `7.0` as `7`. Rows of such a run keep that id, so that none is stored twice."""
    if "old_id" not in part.column_names:
        return with_columns(part, process=pa.repeat(PROCESS, len(part)))
    old = with_columns(part, run_id=pc.coalesce(part["old_id"], part["run_id"]))
    found = first_match(old, stored_runs(store, old["run_id"], by_first_release=True), RUN) >= 0
    ids, process = pc.if_else(found, old["run_id"], part["run_id"]), pc.if_else(found, "", PROCESS)
    return with_columns(part.drop_columns("old_id"), run_id=ids, process=process)


class Reconciler:
    def __init__(self, store: Store, ledger: Ledger, sources: Sequence[Source], stored_loops: Iterable[str]) -> None:
        """A row's `file` is its index in `sources`. Only `stored_loops` are looked up in the store."""
        self.store, self.ledger = store, ledger
        self.horizon = horizon(store) * SECOND
        self._sources, self._stored_loops = sources, set(stored_loops)

    def place(self, rows: pa.Table, at: int) -> str:
        file, line, row = (int(rows[name][at].as_py()) for name in ("file", "line", "row"))
        return self._sources[file].place(line, row)

    def attempts(self, part: pa.Table) -> pa.Table:
        """The rows to write, with `started_at` null where their run has no time, and `first` its first row.

        A row marked `refill` is stored already, but with a cost that was unknown. One marked `only_outcome` is too,
        but for its outcome.
        """
        run = first_match(part, part, RUN)  # a run is known by the index of its first row
        good = np.ones(len(part), np.bool_)
        if "environment" in part.column_names:
            theirs = part["environment"].take(run)
            good = self._in_one_environment(part, good, theirs, lambda at: f"at {self.place(part, run[at])}")
        original = _originals(part, run, good)
        part = _with_endings(part, original)
        new = self._without_repeats(part, original) & good
        refill, known = np.zeros(len(part), np.bool_), new & _superseded(part, part)
        opened = ended = np.zeros(0, np.int64)
        starts = np.full(len(part), _NO_TIME)
        for name in ("ts", "started_at"):
            np.minimum.at(starts, run[new], numbers_of(column(part, name, pa.int64()), _NO_TIME)[new])

        earlier = np.zeros((2, 0), np.int64)  # the run and number of each stored attempt
        if loops := sorted(self._stored_loops.intersection(pc.unique(part["loop"]).to_pylist())):
            stored = stored_attempts(self.store, loops, part["run_id"], _TEXTS, _NUMBERS)
            stored_run = first_match(stored, part, RUN)
            if (ours := stored_run >= 0).any():
                stored, stored_run = stored.filter(ours), stored_run[ours]
                earlier = np.array([stored_run, numbers_of(stored["attempt"])])[:, _is_attempt(stored)]
                starts[stored_run] = numbers_of(stored["start"])
                new &= self._in_stored_environment(part, new, stored)
                recorded = new & np.isin(run, earlier[0][earlier[1] < 0])
                self.ledger.already_stored += int(recorded.sum())
                self.ledger.tally(
                    recorded.sum(), "attempt", "Left as they are, since vloop itself recorded runs of these ids"
                )
                known = (known | _superseded(part, stored)) & new & ~recorded
                new, same, refill = self._against_stored(part, new & ~recorded & ~known, stored)
                known |= same
                opened = stored_run[_holds(stored, "step", OPENED, "start")]
                ended = stored_run[_holds(stored, "step", ENDED, "end")]

        opens = _holds(part, "outcome", RUNNING)
        only_outcome = known & (_is_ending(part) & ~np.isin(run, ended) | opens & ~np.isin(run, opened))
        self.ledger.already_stored += int((known & ~only_outcome).sum())
        new, refill = new & ~known, refill & ~only_outcome

        keep = new | refill | only_outcome
        expired = keep & (starts[run] < self.horizon)
        self.ledger.expired += int(expired.sum())
        text = f"Left out, since retention has removed all that started before {when(self.horizon / SECOND)}"
        self.ledger.tally(expired.sum(), "attempt", text)
        keep, new = keep & ~expired, new & ~expired & _is_attempt(part)
        self._note_gaps(np.hstack([[run[new], numbers_of(part["attempt"])[new]], earlier]), run[keep], len(part))

        started_at = pa.array(starts[run], mask=starts[run] == _NO_TIME)
        first = numbers_of(part["order"])[run]
        part = with_columns(part, started_at=started_at, first=first, refill=refill, only_outcome=only_outcome)
        return part if keep.all() else part.filter(keep)

    def _in_one_environment(
        self, rows: pa.Table, compared: Mask, theirs: pa.ChunkedArray, where: Callable[[int], str]
    ) -> Mask:
        """An id names one run of a loop, to labels and `show` too. `theirs` is the environment of each row's run."""

        def explain(at: int) -> str:
            row = rows.slice(at, 1).to_pylist()[0]
            return (
                f"{self.place(rows, at)}, field environment: run {shown(row['run_id'])} in loop "
                f"{shown(row['loop'])} has {_value('environment', row.get('environment'))} here and "
                f"{_value('environment', theirs[at].as_py())} {where(at)}. If these are different runs, keep them "
                "apart with --id-prefix '{environment}/'."
            )

        elsewhere = compared & _differ("environment", column(rows, "environment"), theirs)
        self.ledger.reject(elsewhere, explain)
        return ~elsewhere

    def _in_stored_environment(self, part: pa.Table, new: Mask, stored: pa.Table) -> Mask:
        stored = stored.filter(pc.invert(_before_environments(stored)))
        at = first_match(part, stored, RUN)
        theirs = stored["environment"].take(pa.array(at, mask=at < 0))
        return self._in_one_environment(part, new & (at >= 0), theirs, lambda _: "in the store")

    def _without_repeats(self, part: pa.Table, original: Numbers) -> Mask:
        first: Mask = original == np.arange(len(part))
        if not first.all():
            rows, originals = part.filter(~first), part.take(original[~first])
            found = {
                name: _differ(name, rows[name], originals[name]) for name in _IN_FILES if name in part.column_names
            }
            same = self._reject_conflicts(rows, originals, found, lambda at: f"at {self.place(originals, at)}")
            self.ledger.tally(same.sum(), "row", "Counted once, as exact repeats of other rows")
        return first

    def _against_stored(self, part: pa.Table, new: Mask, stored: pa.Table) -> tuple[Mask, Mask, Mask]:
        """Which rows are still new, which are stored as they are, and which of those may bring an unknown cost."""
        part = with_columns(part, step=column(part, "step").fill_null(""))
        at = first_match(part, stored, (*ATTEMPT, "step"))
        again, stored_as_is, refill = new & (at >= 0), np.zeros_like(new), np.zeros_like(new)
        if not again.any():
            return new, stored_as_is, refill
        rows, before = part.filter(again), stored.take(at[again])
        if "outcome" in rows.column_names:
            rows = with_columns(rows, ending=pc.if_else(pc.equal(rows["step"], "end"), rows["outcome"], None))
        if "checks" in rows.column_names:
            rows = with_columns(rows, listed=pc.if_else(pc.is_valid(rows["checks"]), rows["signature"], None))
        found = {name: _differ_from_stored(name, rows, before) for name in _IN_THE_STORE if name != "environment"}
        stored_as_is[again] = same = self._reject_conflicts(rows, before, found, lambda _: "in the store")
        offered = self._sources[0].options.price or np.asarray(pc.is_valid(column(rows, "usd", pa.float64())))
        refill[again] = same & offered & np.asarray(pc.is_null(before["usd"]))
        return new & ~again, stored_as_is, refill

    def _reject_conflicts(
        self, rows: pa.Table, others: pa.Table, differences: dict[str, Mask], where: Callable[[int], str]
    ) -> Mask:
        """Which rows say the same as their counterparts. The rest are bad."""
        same: Mask = ~np.logical_or.reduce(list(differences.values()))

        def explain(at: int) -> str:
            name = next(name for name, differs in differences.items() if differs[at])
            row, other = (table.slice(at, 1).to_pylist()[0] for table in (rows, others))
            what = f"attempt {row['attempt']}"
            if row.get("step") not in (None, "", UNCHECKED):
                what = f"the {row['step'].replace('-', ' ', 1)}"
            return (
                f"{self.place(rows, at)}, field {_FIELD[name]}: {what} of run "
                f"{shown(row['run_id'])} in loop {shown(row['loop'])} is a duplicate that conflicts: it has "
                f"{_value(name, row.get(name))} here and {_value(name, other[name])} {where(at)}. If these are "
                f"different runs, keep them apart with --id-prefix '{{{'loop' if name == 'own_loop' else 'file'}}}/'."
            )

        self.ledger.reject(~same, explain)
        return same

    def _note_gaps(self, attempts: Numbers, written: Numbers, size: int) -> None:
        run, number = attempts
        highest = np.zeros(size, np.int64)
        np.maximum.at(highest, run, number)
        gaps = (highest > np.bincount(run[number > 0], minlength=size)) & (np.bincount(written, minlength=size) > 0)
        self.ledger.tally(gaps.sum(), "run", "Counted by their highest attempt, though an earlier one has no row")


def _originals(part: pa.Table, run: Numbers, good: Mask) -> Numbers:
    """For each row, the first that is about the same attempt or step. A bad row matches no other."""
    keys = run << 32 | numbers_of(part["attempt"])  # far cheaper to match than ids
    if "step" in part.column_names:
        steps = with_columns(part.select(["attempt"]), run=run, step=part["step"].fill_null(""))
        keys = first_match(steps, steps, steps.column_names)
    matched = pa.array(np.where(good, keys, -1 - np.arange(len(part))))
    original = numbers_of(pc.index_in(matched, matched))
    if "own_loop" in part.column_names:  # --loop must not join two runs just because their attempts differ
        original = np.where(_differ("own_loop", part["own_loop"], part["own_loop"].take(run)), run, original)
    return original


def _with_endings(part: pa.Table, original: Numbers) -> pa.Table:
    """A row may come again with the ending that was not known the first time."""
    if "outcome" not in part.column_names:
        return part
    ends, source = _is_ending(part), np.arange(len(part))
    ending = np.full(len(part), -1)
    ending[original[ends]] = source[ends]
    return with_columns(
        part, outcome=part["outcome"].take(np.where(ends | (ending[original] < 0), source, ending[original]))
    )


def _superseded(part: pa.Table, others: pa.Table) -> Mask:
    """The unchecked attempts whose verdict is among `others`."""
    unchecked = _holds(part, "step", UNCHECKED)
    if unchecked.any():
        unchecked &= first_match(part, others.filter(_is_attempt(others)), ATTEMPT) >= 0
    return unchecked


def _holds(rows: pa.Table, name: str, *texts: str | None) -> Mask:
    """Which rows have one of these texts in a column."""
    return np.array(pc.is_in(column(rows, name), pa.array(texts, pa.string())))


def _is_ending(rows: pa.Table) -> Mask:
    return ~_holds(rows, "outcome", RUNNING, None)


def _is_attempt(rows: pa.Table) -> Mask:
    return _holds(rows, "step", "", None)


def _differ(name: str, ours: pa.ChunkedArray, theirs: pa.ChunkedArray) -> Mask:
    if not pa.types.is_primitive(ours.type):
        return np.asarray(pc.not_equal(ours.fill_null(""), theirs.fill_null("")))
    one, other = (
        side.cast(pa.float64(), safe=False).fill_null(-1 if name in NULLABLE else 0) for side in (ours, theirs)
    )
    return np.asarray(pc.greater(pc.abs(pc.subtract(one, other)), _TOLERANCE.get(name, 0)))


def _before_environments(stored: pa.Table) -> pa.ChunkedArray:
    """The rows that release 0.1 imported. It ignored a file's environment column."""
    imported = pc.and_(pc.equal(stored["process"], ""), pc.greater_equal(stored["attempt"], 0))
    return pc.and_(imported, pc.equal(stored["environment"], ""))


def _differ_from_stored(name: str, rows: pa.Table, stored: pa.Table) -> Mask:
    ours, theirs = column(rows, name, stored[name].type), stored[name]
    differs = _differ(name, ours, theirs)
    if name in ("ts", "usd"):  # the store's may have been laid out or priced, and may be filled in
        differs = differs & np.asarray(pc.and_(pc.is_valid(ours), pc.is_valid(theirs)))
    if differs.any() and name in NAMES:  # a value beyond a server's limit on names
        differs = differs & np.asarray(pc.not_equal(theirs, OTHER))
    if differs.any() and name == "reason":  # earlier rules may have scrubbed or cut the same text differently
        changed = (
            pc.match_substring_regex(side.cast(pa.string()), _CHANGED).fill_null(False) for side in (ours, theirs)
        )
        differs = differs & ~np.asarray(pc.and_(pc.or_(*changed), stored["outdated"].cast(pa.bool_())))
    if differs.any() and name in ("ts", *NAMES):
        # Release 0.1 read 202603040930 as a time in 1976, and the JSON number 1.10 as the name 1.1.
        as_number = (
            None if name == "ts" else each_distinct(ours.combine_chunks(), lambda text: str(float(text)), pa.string())
        )
        misread = pc.less(theirs, RECENT.start) if as_number is None else pc.equal(as_number.values, theirs)
        differs = differs & ~np.asarray(pc.and_(pc.equal(stored["process"], ""), misread).fill_null(False))
    return differs


def _value(name: str, value: Any) -> str:
    if value in (None, ""):
        return "no value"
    if name in ("ts", "started_at"):
        return datetime.fromtimestamp(value / SECOND, UTC).isoformat()
    return {"verdict": str(value == "accepted").lower(), "listed": f"the checks {value}"}.get(name) or shown(value)
