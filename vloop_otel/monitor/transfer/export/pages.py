"""Reads an export from the store a page at a time, so that memory does not grow with its size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.export import END, START, loop_sizes, page_end, page_sql
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.transfer.importing.checks import CHECK_FIELDS

PAGE_BYTES = 64 * 2**20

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


@dataclass(frozen=True)
class Export:
    store: Store
    selection: Selection
    import_format: bool = False
    verdict: str | None = None  # of the candidates to keep

    @cached_property
    def schema(self) -> pa.Schema:
        params = self.selection.params | START | END
        columns = self.store.rows(f"DESCRIBE ({self._sql})", **params, loops=[""], verdict="")
        return pa.schema((column["name"], _TYPES.get(column["name"], _TEXT)) for column in columns)

    def pages(self, progress: Callable[[float, float], None] = lambda done, total: None) -> Iterator[pa.Table]:
        """The rows of ended runs, by loop and then by start."""
        loops = loop_sizes(self.store, self.selection)
        sizes = {name: size for name, (_, size) in loops.items()}
        done = 0.0
        for names in _grouped(sizes):
            size = sum(sizes[name] for name in names)
            step = max(int(loops[names[0]][0] * PAGE_BYTES / size), 1) if size > PAGE_BYTES else None
            for count, edges in enumerate(self._edges(names, step)):
                progress(done + min(count * PAGE_BYTES, size), sum(sizes.values()))
                if len(page := self.store.table(self._sql, **edges, verdict=self.verdict or "")):
                    yield self._typed(page)
            done += size

    def _edges(self, loops: list[str], step: int | None) -> Iterator[dict[str, Any]]:
        """The parameters of pages of `step` runs, or of one page of them all."""
        start = {**self.selection.params, "loops": loops, **START}
        while step and (end := page_end(self.store, self.selection, start, step)):
            yield start | end
            start |= {"after": end["last"], "after_id": end["last_id"]}
        yield start | END

    @cached_property
    def _sql(self) -> str:
        return page_sql("attempts" if self.import_format else "candidates", self.selection, CHECK_FIELDS)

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
    if names:
        yield names
