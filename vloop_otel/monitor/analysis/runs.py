"""The list of runs, as the console, the API and `vloop runs` show it."""

import base64
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from vloop_otel.model.attributes import decode
from vloop_otel.model.errors import InputError
from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import finite, iso
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.listing import Position, RunFilter, Sort, runs_after
from vloop_otel.monitor.store.selection import Selection

__all__ = ["RunFilter", "RunPage", "Sort", "list_runs"]

PAGE, LARGEST_PAGE = 50, 1000
OUTCOME_FILTERS = (*OUTCOMES, "running", "ended")

_Int64 = Annotated[int, Field(ge=-1, lt=2**63)]
_CURSOR: TypeAdapter[tuple[Sort, Position]] = TypeAdapter(tuple[Sort, tuple[_Int64, _Int64, str, str]])


@dataclass(frozen=True)
class RunPage:
    """Times are epoch seconds. An open run has no `ended_at`, and its `attempts` and `usd` are those so far."""

    runs: list[Row]
    next: str | None  # the cursor of the page after this one

    def to_json(self) -> dict[str, Any]:
        times = ("started_at", "ended_at")
        runs = [run | {name: iso(run[name]) for name in times if run[name] is not None} for run in self.runs]
        return {"runs": runs, "next": self.next}


def list_runs(
    store: Store,
    selection: Selection,
    wanted: RunFilter | None = None,
    sort: Sort = "newest",
    limit: int = PAGE,
    cursor: str | None = None,
) -> RunPage:
    """The newest is the last to start. The period goes by a run's end, as in every figure, or by its latest event."""
    wanted = wanted or RunFilter()
    if wanted.outcome not in (None, *OUTCOME_FILTERS):
        raise InputError(f"There is no outcome {wanted.outcome!r}. Choose from: {', '.join(OUTCOME_FILTERS)}.")
    if sort not in get_args(Sort):
        raise InputError(f"Runs cannot be sorted by {sort!r}. Choose from: {', '.join(get_args(Sort))}.")
    if not 1 <= limit <= LARGEST_PAGE:
        raise InputError(f"The limit is from 1 to {LARGEST_PAGE} runs, not {limit}. The cursor leads to more.")
    found = runs_after(store, selection, wanted, sort, None if cursor is None else _position(cursor, sort), limit + 1)
    more = _cursor(found[limit - 1][0], sort) if len(found) > limit else None
    return RunPage([_listed(row) for _, row in found[:limit]], more)


def _listed(row: Row) -> Row:
    run: Row = finite(row)
    return run | {
        "started_at": row["started_at"].timestamp(),
        "ended_at": None if row["outcome"] == "running" else row["ended_at"].timestamp(),
        "attributes": decode(row["attributes"]),
    }


def _cursor(position: Position, sort: Sort) -> str:
    return base64.urlsafe_b64encode(_CURSOR.dump_json((sort, position))).decode().rstrip("=")


def _position(cursor: str, sort: Sort) -> Position:
    try:
        made_for, position = _CURSOR.validate_json(base64.urlsafe_b64decode(f"{cursor}=="))
    except ValueError:
        raise InputError("That cursor is not one of ours. Give the `next` of the page before, unchanged.") from None
    if made_for != sort:
        raise InputError(f"That cursor belongs to runs sorted by {made_for}. Keep the order, or start again.")
    return position
