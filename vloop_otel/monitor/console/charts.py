"""Lays out charts for the template `chart.html`. Positions are percentages, so one drawing fits any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from vloop_otel.model.units import DAY, duration, percent, usd
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.console.links import Links
from vloop_otel.monitor.console.series import STEPS, History
from vloop_otel.monitor.console.templating import number

Kind = Literal["attempts", "outcomes", "cost", "latency"]

_TIME_TICKS, _VALUE_TICKS = 4, 4  # at most
_LABEL_WIDTH, _LABEL_ROWS = 42, 4  # a mark's label takes this share of a phone's chart
_VOLUME_HEIGHT = 16
_VERSIONS_MARKED = 3


class Spec(NamedTuple):
    title: str
    show: Callable[[float | None], str]
    series: dict[str, str]  # the label of each column of a History


SPECS: dict[Kind, Spec] = {
    "attempts": Spec("Mean attempts", lambda mean: number(mean, 2), {"attempts": "observed", "baseline": "baseline"}),
    "outcomes": Spec("Share of runs", percent, {"accepted": "accepted", "first_pass": "first pass", "stuck": "stuck"}),
    "cost": Spec("Cost of a run", usd, {"generate_usd": "generate", "verify_usd": "verify"}),
    "latency": Spec("Time of a run", duration, {"generate_s": "generate", "verify_s": "verify"}),
}


class Mark(NamedTuple):
    """An incident or a new version."""

    label: str
    tone: str
    start: float
    end: float | None = None  # None for a moment
    link: str = ""


@dataclass(frozen=True)
class Chart:
    kind: Kind
    history: History
    marks: Sequence[Mark] = ()

    @property
    def title(self) -> str:
        return SPECS[self.kind].title

    @cached_property
    def series(self) -> dict[str, list[float | None]]:
        """By label, without those of which nothing is known."""
        columns = {label: self.history.points[name] for name, label in SPECS[self.kind].series.items()}
        return {label: values for label, values in columns.items() if any(value is not None for value in values)}

    @property
    def summary(self) -> str:
        """The chart for a reader who cannot see it."""
        show, known = SPECS[self.kind].show, {label: _known(values) for label, values in self.series.items()}
        ranges = (f"{name} from {show(min(v))} to {show(max(v))}, last {show(v[-1])}" for name, v in known.items())
        return f"{self.title} over time: {'; '.join(ranges)}."

    @property
    def value_ticks(self) -> list[tuple[float, str]]:
        step, count = self._scale()
        labels = [SPECS[self.kind].show(step * n).replace(".00", "" if step >= 1 else ".00") for n in range(count + 1)]
        return [(100 - 100 * n / count, label.replace(".0%", "%") if n else "0") for n, label in enumerate(labels)]

    @property
    def time_ticks(self) -> list[tuple[float, str]]:
        """In UTC. The script replaces them with the reader's own."""
        times = self.history.window.times
        step = next((step for step in STEPS if times.stop - times.start <= step * _TIME_TICKS), STEPS[-1])
        ticks = (datetime.fromtimestamp(at, UTC) for at in range(-(-times.start // step) * step, times.stop, step))
        return [(self._x(at.timestamp()), f"{at:%H:%M}" if at.timestamp() % DAY else f"{at:%b %d}") for at in ticks]

    @property
    def lines(self) -> dict[str, tuple[str, str]]:
        """For each series, the path of its line and that of its lone points. Where a value is unknown there is none."""
        step, count = self._scale()
        paths = {}
        for label, values in self.series.items():
            line = dots = ""
            for n, (before, value, after) in enumerate(zip([None, *values], values, [*values[1:], None], strict=False)):
                if value is not None:
                    point = f"{n}.5 {100 - 100 * value / step / count:.1f}"
                    line += f"{'M' if before is None else 'L'}{point}"
                    dots += f"M{point}h0" * (before is None and after is None)
            paths[label] = line, dots
        return paths

    @property
    def volume(self) -> str:
        runs = self.history.points["runs"]
        most = max(_known(runs), default=1)
        return "".join(f"M{n}.5 100v-{max(_VOLUME_HEIGHT * v / most, 1):.0f}" for n, v in enumerate(runs) if v)

    @property
    def placed_marks(self) -> list[dict[str, Any]]:
        """Those in view. Labels that could collide get different rows, while rows last."""
        times, placed = self.history.window.times, []
        taken: list[list[float]] = [[] for _ in range(_LABEL_ROWS)]
        for mark in self.marks:
            if mark.start < times.stop and (mark.end or mark.start) >= times.start:
                x = self._x(mark.start)
                left = x - _LABEL_WIDTH * (x > 50)
                free = (n for n, row in enumerate(taken) if all(abs(left - other) > _LABEL_WIDTH for other in row))
                if (row := next(free, None)) is not None:
                    taken[row].append(left)
                placed.append(
                    {"mark": mark, "x": x, "width": round(self._x(mark.end or mark.start) - x, 2), "row": row}
                )
        return placed

    @property
    def readings(self) -> dict[str, Any]:
        """What the script shows for the step under the pointer."""
        times, show = self.history.window.times, SPECS[self.kind].show
        texts = {label: list(map(show, values)) for label, values in self.series.items()}
        texts["runs"] = [number(runs or 0) for runs in self.history.points["runs"]]
        return {"start": times.start, "step": times.step, "series": list(texts.items())}

    def _x(self, time: float) -> float:
        times = self.history.window.times
        return round(min(max(100 * (time - times.start) / (len(times) * times.step), 0), 100), 2)

    def _scale(self) -> tuple[float, int]:
        """A round step, and how many reach from zero to the highest value."""
        top = max(max((max(_known(values)) for values in self.series.values()), default=0), 1e-6)
        size = 10.0 ** math.floor(math.log10(top / _VALUE_TICKS))
        step = next(size * times for times in (1, 2, 2.5, 5, 10, 20) if size * times * _VALUE_TICKS >= top)
        return step, max(math.ceil(top / step - 1e-9), 1)


def charts(history: History, incidents: Iterable[Incident], links: Links) -> dict[Kind, Chart]:
    """Each kind of chart, marked with these incidents, the first of which matter most, and with new versions."""
    marks = [
        Mark(each.leader.name, each.state, each.leader.since, each.resolved_at or math.inf, links.incident(each.id))
        for each in incidents
        if each.leader.loop
    ]
    versions = sorted(history.versions.items(), key=lambda version: -version[1])[:_VERSIONS_MARKED]
    marks += [Mark(name, "plain", time) for name, time in versions]
    return {kind: Chart(kind, history, marks) for kind in SPECS}


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
