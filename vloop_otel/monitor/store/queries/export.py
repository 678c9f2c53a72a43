"""Pages of an export. A page holds some loops' runs, from after one start and id up to another."""

from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.events import CHANGES, MAX_TIME
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import CANDIDATES, HAS_ENDED, LABEL
from vloop_otel.monitor.store.queries.runs import IS_STEP, with_labels
from vloop_otel.monitor.store.selection import Selection

START, END = {"after": -1, "after_id": ""}, {"last": 2 * MAX_TIME, "last_id": ""}

_EVENT_BYTES = 600  # about what one takes to group and join, apart from its long texts
# The plain comparisons are there for the index.
_PAGE = """loop IN {loops:Array(String)}
    AND started_at >= fromUnixTimestamp64Nano({after:Int64}) AND started_at <= fromUnixTimestamp64Nano({last:Int64})
    AND (toUnixTimestamp64Nano(started_at), run_id) > ({after:Int64}, {after_id:String})
    AND (toUnixTimestamp64Nano(started_at), run_id) <= ({last:Int64}, {last_id:String})"""


def page_sql(row: str, selection: Selection, check_fields: Iterable[str]) -> str:
    """The query for a page of `attempts` or of `candidates`."""
    runs = f"SELECT * FROM runs FINAL WHERE {_PAGE} AND {selection.where()} AND {HAS_ENDED}"
    # A check as the members of a JSON object, without those that are empty, false or unknown.
    members = ", ".join(
        f"""if(ifNull(toString({name}), '') IN ('', 'false'{", '0'" * (name == "required_passes")}), '',"""
        f""" ',"{name}":' || ifNull({"toString" if name.endswith("_tokens") else "toJSONString"}({name}), ''))"""
        for name in check_fields
    )
    # The model is a step's own, and the service has its place in the format.
    dimensions = ", ".join(f"r.{name} AS {name}" for name in DIMENSION_NAMES if name not in ("model", "service"))
    rest = Template((files(__package__) / f"export_{row}.sql").read_text(encoding="utf-8"))
    return f"""WITH ended AS (
        SELECT loop, started_at, run_id, ended_at, outcome, {", ".join(DIMENSION_NAMES)}, max_attempts, task, trace_id,
            attributes, attempts, returned_rejected, by_attempt.number AS numbers, by_attempt.verdict AS verdicts,
            {LABEL} AS correct
        FROM {with_labels(runs, f"run_id IN (SELECT run_id FROM runs WHERE {_PAGE})")}
    ),
    steps AS (SELECT * FROM events FINAL WHERE {_PAGE} AND {IS_STEP}),
    {rest.substitute(members=members, candidates=CANDIDATES, changes=CHANGES, dimensions=dimensions)}"""


def page_end(store: Store, selection: Selection, start: dict[str, Any], runs: int) -> Row | None:
    """The parameters that end a page of so many runs, unless fewer are left."""
    rows = store.rows(
        f"""SELECT toUnixTimestamp64Nano(started_at) AS last, run_id AS last_id FROM runs
        WHERE {_PAGE} AND {selection.where()} ORDER BY loop, started_at, run_id LIMIT 1 OFFSET {runs - 1}""",
        **start | END,
    )
    return rows[0] if rows else None


def loop_sizes(store: Store, selection: Selection) -> dict[str, tuple[int, float]]:
    """Each loop's runs and bytes, as if all its days were as wordy as the wordiest: some may have captured content."""
    loops = store.rows(
        f"""SELECT loop, count() AS runs, toUnixTimestamp(min(started_at)) AS first
        FROM runs FINAL WHERE {selection.where()} GROUP BY loop ORDER BY loop""",
        **selection.params,
    )
    sized = store.rows(
        f"""SELECT loop, sum(events) * (max(text) + {_EVENT_BYTES}) AS bytes FROM (
            SELECT loop, count() AS events,
                avg(length(reason) + length(context) + length(content) + length(task)) AS text
            FROM events WHERE loop IN {{loops:Array(String)}} AND started_at >= toDateTime({{first:UInt32}})
            GROUP BY loop, toDate(started_at)
        ) GROUP BY loop""",
        loops=[row["loop"] for row in loops],
        first=min((row["first"] for row in loops), default=0),
    )
    sizes = {row["loop"]: row["bytes"] for row in sized}
    return {row["loop"]: (row["runs"], sizes.get(row["loop"], 0)) for row in loops}
