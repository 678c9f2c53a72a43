"""Reads an export from the store a page at a time, so that memory does not grow with its size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from string import Template
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.model.validation import MAX_TIME
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.transfer.importing.checks import CHECK_FIELDS

PAGE_BYTES = 64 * 2**20
_EVENT_BYTES = 600  # about what one takes to group and join, apart from its long texts

_TEXT, _COUNT, _AMOUNT, _FLAG, _TIME = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("ns", "UTC")
_STAGE = pa.struct({"stage": _TEXT, "verdict": _TEXT, "gating": _FLAG, "fingerprint": _TEXT, "score": _AMOUNT})
# Every other column is text.
_TYPES = {
    **dict.fromkeys(("attempt", "candidate", "max_attempts", "vloop_candidates"), _COUNT),
    **dict.fromkeys(("input_tokens", "output_tokens"), _COUNT),
    **dict.fromkeys(("score", "cost_usd", "generate_usd", "verify_usd", "duration_s"), _AMOUNT),
    **dict.fromkeys(("accepted", "correct", "vloop_returned_rejected"), _FLAG),
    **dict.fromkeys(("ts", "vloop_started_at"), _TIME),
    "stages": pa.list_(_STAGE),
}
# A check as the members of a JSON object, without those that are empty, false or unknown.
_MEMBERS = ", ".join(
    f"""if(ifNull(toString({name}), '') IN ('', 'false'{", '0'" * (name == "required_passes")}), '',"""
    f""" ',"{name}":' || ifNull({"toString" if name.endswith("_tokens") else "toJSONString"}({name}), ''))"""
    for name in CHECK_FIELDS
)
# The plain comparisons are there for the index.
_PAGE = """loop IN {loops:Array(String)}
    AND started_at >= fromUnixTimestamp64Nano({after:Int64}) AND started_at <= fromUnixTimestamp64Nano({last:Int64})
    AND (toUnixTimestamp64Nano(started_at), run_id) > ({after:Int64}, {after_id:String})
    AND (toUnixTimestamp64Nano(started_at), run_id) <= ({last:Int64}, {last_id:String})"""
# Each loop's size, as if all its days were as wordy as the wordiest: content capture may have been on for some only.
_SIZES = f"""
SELECT loop, sum(events) * (max(text) + {_EVENT_BYTES}) AS bytes
FROM (
    SELECT loop, count() AS events, avg(length(reason) + length(context) + length(content) + length(task)) AS text
    FROM events WHERE loop IN {{loops:Array(String)}} AND started_at >= toDateTime({{first:UInt32}})
    GROUP BY loop, toDate(started_at)
) GROUP BY loop
"""
_START, _END = {"after": -1, "after_id": ""}, {"last": 2 * MAX_TIME, "last_id": ""}


@dataclass(frozen=True)
class Export:
    store: Store
    selection: Selection
    import_format: bool = False
    verdict: str | None = None  # of the candidates to keep

    @cached_property
    def schema(self) -> pa.Schema:
        columns = self.store.rows(f"DESCRIBE ({self._sql})", loop="", loops=[""], verdict="", **_START, **_END)
        return pa.schema((column["name"], _TYPES.get(column["name"], _TEXT)) for column in columns)

    def pages(self, progress: Callable[[float, float], None] = lambda done, total: None) -> Iterator[pa.Table]:
        """The rows of ended runs, by loop and then by start."""
        loops = self.store.rows(
            "SELECT loop, count() AS runs, toUnixTimestamp(min(started_at)) AS first "
            f"FROM runs FINAL WHERE {self.selection.where()} GROUP BY loop ORDER BY loop",
            **self.selection.params,
        )
        if not loops:
            return
        runs = {loop["loop"]: loop["runs"] for loop in loops}
        sized = self.store.rows(_SIZES, loops=list(runs), first=min(loop["first"] for loop in loops))
        sizes = dict.fromkeys(runs, 0.0) | {loop["loop"]: loop["bytes"] for loop in sized}
        done = 0.0
        for names in _grouped(sizes):
            size = sum(sizes[name] for name in names)
            step = max(int(runs[names[0]] * PAGE_BYTES / size), 1) if size > PAGE_BYTES else None
            for count, edges in enumerate(self._edges(names, step)):
                progress(done + min(count * PAGE_BYTES, size), sum(sizes.values()))
                if len(page := self.store.table(self._sql, **edges, verdict=self.verdict or "")):
                    yield self._typed(page)
            done += size

    def _edges(self, loops: list[str], step: int | None) -> Iterator[dict[str, Any]]:
        """The parameters of pages of `step` runs, or of one page of them all."""
        start = {**self.selection.params, "loops": loops, **_START}
        while step and (
            ends := self.store.rows(
                "SELECT toUnixTimestamp64Nano(started_at) AS last, run_id AS last_id FROM runs "
                f"WHERE {_PAGE} AND {self.selection.where()} ORDER BY loop, started_at, run_id "
                f"LIMIT 1 OFFSET {step - 1}",
                **start,
                **_END,
            )
        ):
            yield start | ends[0]
            start |= {"after": ends[0]["last"], "after_id": ends[0]["last_id"]}
        yield start | _END

    @cached_property
    def _sql(self) -> str:
        names = ("page", "attempts" if self.import_format else "candidates")
        text = "".join((files(__package__) / f"{name}.sql").read_text(encoding="utf-8") for name in names)
        return Template(text).substitute(page=_PAGE, selected=self.selection.where(), members=_MEMBERS)

    def _typed(self, page: pa.Table) -> pa.Table:
        """In the export's types, with null for empty text."""
        columns = (page[field.name].cast(field.type) for field in self.schema)
        return pa.table(
            [pc.if_else(pc.equal(column, ""), None, column) if column.type == _TEXT else column for column in columns],
            schema=self.schema,
        )


def _grouped(sizes: dict[str, float]) -> Iterator[list[str]]:
    """Small loops together, since planning a page's query costs as much as reading thousands of runs."""
    names: list[str] = []
    total = 0.0
    for name, size in sizes.items():
        if names and total + size > PAGE_BYTES:
            yield names
            names, total = [], 0.0
        names.append(name)
        total += size
    yield names
