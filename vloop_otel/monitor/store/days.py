"""Keeps the daily rollups, which make a question about months as quick as one about a day.

A day is summed once it is over, and again if late events change it. Today's rows would have to be replaced in every
round, so readers take them from the finer rollups.
"""

from collections.abc import Collection

from vloop_otel.model.units import DAY
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.rollups import BY_DAY, DAYS_SUMMED

WORTHWHILE_ROWS = 20_000  # of `runs_1h`. A smaller store is read in milliseconds as it is.
_AT_ONCE = 32 * DAY  # bounds the memory of one pass
_BEGUN = "days_begun_before"
_STATE = f"""SELECT maxIf(value, name = '{DAYS_SUMMED}') AS done, maxIf(value, name = '{_BEGUN}') AS begun,
    (SELECT count() FROM runs_1h) AS hours FROM facts"""


def sum_days(store: Store, now: int, changed: Collection[int], of_loops: str, loops: list[str]) -> None:
    """`changed` are the days on which runs started that have just been derived, and `of_loops` selects their loops."""
    done, begun, hours = store.rows(_STATE)[0].values()
    store.small = not begun and hours < WORTHWHILE_ROWS
    if store.small:
        return
    end = max(begun, now - now % DAY)
    if end > begun:  # announced first, so that a server which changes an hour meanwhile sums its day again too
        store.record(_BEGUN, end)
    passes: dict[int, list[int]] = {}
    for day in sorted(day for day in changed if day < done):
        passes.setdefault(day // _AT_ONCE, []).append(day)
    for days in passes.values():
        _rewrite(store, f"toStartOfDay(started) IN {days} AND {_between(days[0], done)} AND {of_loops}", loops)
    if end > done:
        due = (
            f"SELECT DISTINCT intDiv(toUnixTimestamp(slot), {_AT_ONCE}) AS nth FROM runs_1h WHERE {_between(done, end)}"
        )
        for start in (row["nth"] * _AT_ONCE for row in store.rows(due)):
            _rewrite(store, _between(max(start, done), min(start + _AT_ONCE, end)), [])
        store.record(DAYS_SUMMED, end)


def _between(start: int, end: int) -> str:
    return f"slot >= toDateTime({start}) AND slot < toDateTime({end})"


def _rewrite(store: Store, scope: str, loops: list[str]) -> None:
    revision = store.revision()
    for rollup in BY_DAY:
        store.execute(rollup.rewrite(scope, scope), revision=revision, loops=loops)
