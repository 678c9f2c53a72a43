"""What two sides are compared on. Each measure is a ratio of two sums over runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.units import duration, percent, usd
from vloop_otel.monitor.analysis.advice.labels import LABELLED, WRONG
from vloop_otel.monitor.analysis.advice.scope import PRICED, RUN_USD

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


def _rejections(by: str) -> str:
    return f"arrayCount((verdict, kind) -> verdict = 'rejected' AND kind {by}, checks.verdict, checks.verifier)"


_ACCEPTED = "outcome = 'accepted'"
_TOKENS = "ifNull(input_tokens, 0) + ifNull(output_tokens, 0)"

MEASURES = (
    Measure("first_pass_rate", "first-pass rate", "share", -1, f"{_ACCEPTED} AND attempts <= 1"),
    Measure("mean_attempts", "mean attempts", "count", 1, "attempts"),
    Measure("acceptance_rate", "acceptance", "share", -1, _ACCEPTED),
    # More of these can mean a better reviewer or a worse generator.
    Measure("caught_in_review", "defects caught in review", "count", 0, _rejections("!= 'human'")),
    Measure("caught_by_judge", "defects caught by a judge", "count", 0, _rejections("= 'judge'")),
    Measure("reached_human", "defects at the human gate", "count", 1, _rejections("= 'human'")),
    Measure("wrong_rate", "accepted but wrong", "share", 1, WRONG, LABELLED),
    Measure("tokens", "tokens", "tokens", 1, _TOKENS, "coalesce(input_tokens, output_tokens) IS NOT NULL"),
    Measure(
        "usd_per_accepted", "cost per accepted output", "usd", 1, f"{PRICED} * {RUN_USD}", f"{PRICED} AND {_ACCEPTED}"
    ),
    # Time depends on the machine and the hour as much as on the loop, so it gates only when asked to.
    Measure("seconds", "time", "seconds", 1, "ifNull(duration_s, 0)", "duration_s IS NOT NULL"),
)
GATED = frozenset(measure.name for measure in MEASURES if measure.worse and measure.name != "seconds")
