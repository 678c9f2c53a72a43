"""What two sides are compared on. Each measure is a ratio of two sums over runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.units import duration, percent, usd
from vloop_otel.monitor.store import figures

Unit = Literal["share", "count", "tokens", "usd", "seconds"]

_SHOW: dict[Unit, Callable[[float], str]] = {
    "share": percent,
    "count": "{:.2f}".format,
    "tokens": "{:,.0f}".format,
    "usd": usd,
    "seconds": duration,
}


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    unit: Unit
    worse: Literal[-1, 0, 1]  # the sign of a change for the worse; 0 where neither way is
    part: str  # SQL on one run, as is `whole`
    whole: str = "1"

    def show(self, value: float) -> str:
        return _SHOW[self.unit](value)

    def show_change(self, change: float) -> str:
        size = f"{abs(change) * 100:.1f}" if self.unit == "share" else self.show(abs(change))
        return f"{'-' if change < 0 else '+'}{size}"


_PRICED_RUNS = f"{figures.IS_PRICED} * {figures.ROW_USD_OR_ZERO}", f"{figures.IS_PRICED} AND {figures.IS_ACCEPTED}"

MEASURES = (
    Measure("first_pass_rate", "first-pass rate", "share", -1, figures.IS_FIRST_PASS),
    Measure("mean_attempts", "mean attempts", "count", 1, "attempts"),
    Measure("acceptance_rate", "acceptance", "share", -1, figures.IS_ACCEPTED),
    # More of these can mean a better reviewer or a worse generator.
    Measure("caught_in_review", "defects caught in review", "count", 0, figures.rejections_by("code", "judge")),
    Measure("caught_by_judge", "defects caught by a judge", "count", 0, figures.rejections_by("judge")),
    Measure("reached_human", "defects at the human gate", "count", 1, figures.rejections_by("human")),
    Measure("wrong_rate", "accepted but wrong", "share", 1, figures.IS_WRONG, figures.IS_LABELLED),
    Measure("tokens", "tokens", "tokens", 1, *figures.if_known(figures.RUN_TOKENS)),
    Measure("usd_per_accepted", "cost per accepted output", "usd", 1, *_PRICED_RUNS),
    # Time depends on the machine and the hour as much as on the loop, so it gates only when asked to.
    Measure("seconds", "time", "seconds", 1, *figures.if_known("duration_s")),
)
GATED = frozenset(measure.name for measure in MEASURES if measure.worse and measure.name != "seconds")
