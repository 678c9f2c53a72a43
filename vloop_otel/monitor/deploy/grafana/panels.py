"""The four kinds of panel, built with grafanalib and given the options that today's Grafana reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grafanalib import core

from vloop_otel.monitor.deploy.grafana.sql import Target

Panel = Any  # grafanalib has no type hints
Json = dict[str, Any]

COUNT, NUMBER, SHARE, SECONDS, USD, TIMES = "short", "none", "percentunit", "s", "currencyUSD", "suffix:x"
UNKNOWN = "-"
OUTCOME_COLORS = {
    "accepted": "green",
    "exhausted": "red",
    "escalated": "orange",
    "unverified": "yellow",
    "error": "purple",
    "cancelled": "gray",
    "paused": "blue",
    "abandoned": "dark-red",
}
PHASE_COLORS = {"generate": "blue", "verify": "orange"}
_DECIMALS = {NUMBER: 2, SHARE: 1, TIMES: 2}


@dataclass(frozen=True)
class Column:
    """How a table shows one column of its query."""

    unit: str | None = None
    width: int | None = None
    link: Json | None = None
    colors: Mapping[str, str] | None = None  # by the cell's text
    limits: Mapping[float, str] | None = None  # by the cell's value, from each limit up
    wrap: bool = False
    hidden: bool = False

    def properties(self) -> Json:
        properties = {
            "unit": self.unit,
            "decimals": _DECIMALS.get(self.unit or ""),
            "custom.width": self.width,
            "links": self.link and [self.link],
        }
        if self.colors:
            options = {text: {"color": color} for text, color in self.colors.items()}
            properties["mappings"] = [{"type": "value", "options": options}]
        if self.limits:
            properties["thresholds"] = {"mode": "absolute", "steps": _steps(self.limits)}
        if self.colors or self.limits:
            properties["custom.cellOptions"] = {"type": "color-text"}
        # Grafana 11 reads the first name of each pair, and later versions the second.
        if self.wrap:
            properties |= {"custom.cellOptions": {"type": "auto", "wrapText": True}, "custom.wrapText": True}
        if self.hidden:
            properties |= {"custom.hidden": True, "custom.hideFrom.viz": True}
        return {name: value for name, value in properties.items() if value is not None}


def stat(
    title: str,
    description: str,
    targets: list[Target],
    unit: str,
    *,
    limits: Mapping[float, str] | None = None,
    no_value: str = UNKNOWN,
) -> Panel:
    return core.Stat(
        **_common(title, description, targets, height=4),
        format=unit,
        decimals=_DECIMALS.get(unit),
        color={"mode": "thresholds"},
        graphMode="none",
        noValue=no_value,
        reduceCalc="lastNotNull",
        thresholds=_steps(limits),
    )


def lines(
    title: str,
    description: str,
    targets: list[Target],
    unit: str,
    *,
    colors: Mapping[str, str] | None = None,
    dashed: Sequence[str] = (),
) -> Panel:
    """For ratios and durations. Series whose names match a pattern in `dashed` are dashed."""
    dashes = [_override(name, {"custom.lineStyle": {"fill": "dash", "dash": [8, 6]}}, "byRegexp") for name in dashed]
    return _time_series(
        title, description, targets, unit, [*_colored(colors), *dashes], lineWidth=2, pointSize=3, spanNulls=True
    )


def stacked(
    title: str, description: str, targets: list[Target], unit: str, *, colors: Mapping[str, str] | None = None
) -> Panel:
    """For amounts in each interval. Bars leave a gap where nothing happened, which a line would bridge."""
    return _time_series(
        title,
        description,
        targets,
        unit,
        _colored(colors),
        drawStyle="bars",
        barAlignment=1,
        fillOpacity=80,
        showPoints="never",
        stacking={"mode": "normal", "group": "A"},
    )


def bars(
    title: str,
    description: str,
    targets: list[Target],
    unit: str,
    *,
    colors: Mapping[str, str] | None = None,
    stack: bool = False,
) -> Panel:
    """A group of bars for each row, named by the first column."""
    return core.BarChart(
        **_common(title, description, targets, height=8),
        barWidth=0.8,
        overrides=[_text_as_text(), *_colored(colors)],
        stacking="normal" if stack else "none",
        thresholdSteps=_steps(None),
        tooltipMode="multi",
        extraJson={"fieldConfig": {"defaults": {"unit": unit, "min": 0}}},
    )


def table(
    title: str,
    description: str,
    targets: list[Target],
    columns: Mapping[str, Column],
    *,
    empty: str = UNKNOWN,
    height: int = 8,
) -> Panel:
    # Grafana shows one text for an empty table and for an unknown cell, unless the cell's is overridden.
    unknown = _override(".*", {"noValue": UNKNOWN}, "byRegexp")
    return core.Table(
        **_common(title, description, targets, height=height),
        overrides=[
            unknown,
            _text_as_text(),
            *(_override(name, column.properties()) for name, column in columns.items()),
        ],
        thresholds=_steps(None),
        unit="locale",
        extraJson={
            "options": {"cellHeight": "sm"},
            "fieldConfig": {
                "defaults": {
                    "color": {"mode": "thresholds"},
                    "custom": {"displayMode": None, "cellOptions": {"type": "auto"}, "inspect": True, "minWidth": 80},
                    "noValue": empty,
                }
            },
        },
    )


def _time_series(
    title: str, description: str, targets: list[Target], unit: str, overrides: list[Json], **style: Any
) -> Panel:
    return core.TimeSeries(
        **_common(title, description, targets, height=8),
        **style,
        axisSoftMin=0,
        interval="1m",
        maxDataPoints=160,  # so that a week is drawn by the hour, from the hourly rollups
        overrides=overrides,
        thresholds=_steps(None),
        tooltipMode="multi",
        tooltipSort="desc",
        unit=unit,
        extraJson={"options": {"legend": {"showLegend": True}}},
    )


def _common(title: str, description: str, targets: list[Target], height: int) -> Json:
    return {"title": title, "description": description, "targets": targets, "gridPos": core.GridPos(height, 0, 0, 0)}


def _steps(limits: Mapping[float, str] | None) -> list[Json]:
    steps = [{"color": color, "value": value} for value, color in sorted((limits or {}).items())]
    return [{"color": "text", "value": None}, *steps]


def _text_as_text() -> Json:
    """A panel's unit would also format text that looks like a number: the run 12345 as 12.3 K."""
    return _override("string", {"unit": "string"}, "byType")


def _colored(colors: Mapping[str, str] | None) -> list[Json]:
    return [
        _override(name, {"color": {"mode": "fixed", "fixedColor": color}}) for name, color in (colors or {}).items()
    ]


def _override(name: str, properties: Json, matcher: str = "byName") -> Json:
    return {
        "matcher": {"id": matcher, "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }
