"""Reads an export from the store a page at a time, so that memory does not grow with its size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from string import Template
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.core.validation import MAX_TIME
from vloop_otel.ingest.files.checks import CHECK_FIELDS
from vloop_otel.store import Store
from vloop_otel.store.selection import Selection

FIRST_PAGE_RUNS = 500
_MOST_PAGE_RUNS = 30_000
_PAGE_BYTES = 24 * 2**20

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
_PAGE = """loop = {loop:String}
    AND started_at >= fromUnixTimestamp64Nano({after:Int64}) AND started_at <= fromUnixTimestamp64Nano({last:Int64})
    AND (toUnixTimestamp64Nano(started_at), run_id) > ({after:Int64}, {after_id:String})
    AND (toUnixTimestamp64Nano(started_at), run_id) <= ({last:Int64}, {last_id:String})"""
_START, _END = {"after": -1, "after_id": ""}, {"last": 2 * MAX_TIME, "last_id": ""}


@dataclass(frozen=True)
class Export:
    store: Store
    selection: Selection
    import_format: bool = False
    verdict: str | None = None  # of the candidates to keep

    @cached_property
    def schema(self) -> pa.Schema:
        columns = self.store.rows(f"DESCRIBE ({self._sql})", loop="", verdict="", **_START, **_END)
        return pa.schema((column["name"], _TYPES.get(column["name"], _TEXT)) for column in columns)

    def pages(self, progress: Callable[[float, float], None] = lambda done, total: None) -> Iterator[pa.Table]:
        """The rows of ended runs, by loop and then by start."""
        selected = self.selection.where()
        loops = self.store.rows(
            f"SELECT loop, count() AS runs FROM runs WHERE {selected} GROUP BY loop ORDER BY loop",
            **self.selection.params,
        )
        done, total, size = 0, sum(loop["runs"] for loop in loops), FIRST_PAGE_RUNS
        for loop in loops:
            edges: dict[str, Any] = {"loop": loop["loop"], **_START}
            left, size = loop["runs"], min(size, 4 * FIRST_PAGE_RUNS)  # the next loop's rows may be far larger
            while True:
                [end] = self.store.rows(
                    f"SELECT toUnixTimestamp64Nano(started_at) AS last, run_id AS last_id FROM runs "
                    f"WHERE {_PAGE} AND {selected} ORDER BY started_at, run_id LIMIT 1 OFFSET {size - 1}",
                    **edges,
                    **_END,
                ) or [_END]
                page = self.store.table(self._sql, **edges, **end, verdict=self.verdict or "")
                if len(page):
                    yield self._typed(page)
                done, left = done + min(size, left), max(left - size, 0)
                progress(done, total)
                if end is _END:
                    break
                edges |= {"after": end["last"], "after_id": end["last_id"]}
                size = max(min(size * _PAGE_BYTES // max(page.nbytes, 1), size * 8, _MOST_PAGE_RUNS), 1)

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
