"""Spend by the model that was paid. A run's own `model` is that of its first call, whatever it went on to use."""

from collections.abc import Sequence

from vloop_otel.monitor.store import Store, figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection


def spend_by_model(
    store: Store, selection: Selection, by: Sequence[str] = ("loop",), paid: str = "paid.1"
) -> list[Row]:
    """The figures of `BY_MODEL` for each `model`, the most expensive first. It is empty for steps that name none."""
    named = figures.BY_MODEL | {"payee": paid}
    rows = totals(store, selection, named, by=(*by, "payee"), rank=["usd"], unfold=f"{figures.PAID} AS paid")
    return [{"model": row.pop("payee")} | row for row in rows]


def spend_of_model_groups(store: Store, selection: Selection) -> list[Row]:
    """The same, but what names no model, such as a test's time, stays with the model of its run."""
    return spend_by_model(store, selection, paid="if(paid.1 = '', model, paid.1)")
