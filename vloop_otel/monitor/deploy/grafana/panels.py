"""The kinds of panel, built with grafanalib and given the options that today's Grafana reads."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self

from grafanalib import core

from vloop_otel.monitor.deploy.text import Json

Panel = Any  # grafanalib has no type hints


class Unit(StrEnum):
    COUNT = "short"
    NUMBER = "none"
    SHARE = "percentunit"
    SECONDS = "s"
    USD = "currencyUSD"
    TIMES = "suffix:x"


UNKNOWN = "-"
_DECIMALS = {Unit.NUMBER: 2, Unit.SHARE: 1, Unit.TIMES: 2}


@dataclass(frozen=True)
class Column:
    """A column or series of a query: its SQL or PromQL, and how every kind of panel shows it."""

    title: str
    expr: str = ""  # empty where the query's source has a column of this title
    unit: Unit = Unit.COUNT
    _: KW_ONLY
    color: str | None = None  # of its line or bars
    dashed: str | None = None  # a pattern for the names of series to dash
    colors: Mapping[str, str] | None = None  # by a cell's text, or by the name of each series that it splits into
    limits: Mapping[float, str] | None = None  # the color of a value, from each limit up
    width: int | None = None
    link: Json | None = None
    wrap: bool = False
    hidden: bool = False

    def named(self, title: str) -> Self:
        return replace(self, title=title)


class Query(NamedTuple):
    columns: Sequence[Column]  # a graph takes its unit from the last
    targets: list[Json]


def stat(description: str, query: Query, no_value: str = UNKNOWN) -> Panel:
    (column,) = query.columns
    return core.Stat(
        **_common(column.title, description, query, height=4),
        format=column.unit,
        decimals=_DECIMALS.get(column.unit),
        color={"mode": "thresholds"},
        graphMode="none",
        noValue=no_value,
        reduceCalc="lastNotNull",
        thresholds=_steps(column.limits),
    )


def lines(title: str, description: str, query: Query) -> Panel:
    """For ratios and durations."""
    return _time_series(title, description, query, lineWidth=2, pointSize=3, spanNulls=True)


def stacked(title: str, description: str, query: Query) -> Panel:
    """For amounts in each interval. Bars leave a gap where nothing happened, which a line would bridge."""
    style = {"drawStyle": "bars", "barAlignment": 1, "fillOpacity": 80, "showPoints": "never"}
    return _time_series(title, description, query, **style, stacking={"mode": "normal", "group": "A"})


def bars(title: str, description: str, query: Query, *, stack: bool = False) -> Panel:
    """A group of bars for each row, named by the first column."""
    return core.BarChart(
        **_common(title, description, query),
        barWidth=0.8,
        overrides=[_text_as_text(), *_series_styles(query)],
        stacking="normal" if stack else "none",
        thresholdSteps=_steps(),
        tooltipMode="multi",
        extraJson={"fieldConfig": {"defaults": {"unit": query.columns[-1].unit, "min": 0}}},
    )


def table(title: str, description: str, query: Query, *, empty: str = UNKNOWN, height: int = 8) -> Panel:
    # Grafana shows one text for an empty table and for an unknown cell, unless the cell's is overridden.
    unknown = _override(".*", {"noValue": UNKNOWN}, "byRegexp")
    styles = {column.title: _cell_style(column) for column in query.columns}
    cells = {"displayMode": None, "cellOptions": {"type": "auto"}, "inspect": True, "minWidth": 80}
    defaults = {"color": {"mode": "thresholds"}, "custom": cells, "noValue": empty}
    return core.Table(
        **_common(title, description, query, height),
        overrides=[unknown, _text_as_text(), *(_override(name, style) for name, style in styles.items() if style)],
        thresholds=_steps(),
        unit="locale",
        extraJson={"options": {"cellHeight": "sm"}, "fieldConfig": {"defaults": defaults}},
    )


def _time_series(title: str, description: str, query: Query, **style: Any) -> Panel:
    return core.TimeSeries(
        **_common(title, description, query),
        **style,
        axisSoftMin=0,
        interval="1m",
        maxDataPoints=160,  # so that a week is drawn by the hour, from the hourly rollups
        overrides=_series_styles(query),
        thresholds=_steps(),
        tooltipMode="multi",
        tooltipSort="desc",
        unit=query.columns[-1].unit,
        extraJson={"options": {"legend": {"showLegend": True}}},
    )


def _common(title: str, description: str, query: Query, height: int = 8) -> Json:
    size = core.GridPos(height, 0, 0, 0)
    return {"title": title, "description": description, "targets": query.targets, "gridPos": size}


def _cell_style(column: Column) -> Json:
    style = {
        "unit": None if column.unit is Unit.COUNT else column.unit,  # a table has room for all of a count's digits
        "decimals": _DECIMALS.get(column.unit),
        "custom.width": column.width,
        "links": column.link and [column.link],
    }
    if column.colors:
        options = {text: {"color": color} for text, color in column.colors.items()}
        style["mappings"] = [{"type": "value", "options": options}]
    if column.limits:
        style["thresholds"] = {"mode": "absolute", "steps": _steps(column.limits)}
    if column.colors or column.limits:
        style["custom.cellOptions"] = {"type": "color-text"}
    # Grafana 11 reads the first name of each pair, and later versions the second.
    if column.wrap:
        style |= {"custom.cellOptions": {"type": "auto", "wrapText": True}, "custom.wrapText": True}
    if column.hidden:
        style |= {"custom.hidden": True, "custom.hideFrom.viz": True}
    return {name: value for name, value in style.items() if value is not None}


def _series_styles(query: Query) -> list[Json]:
    styles = []
    for column in query.columns:
        colors = {column.title: column.color} if column.color else column.colors or {}
        styles += [_override(name, {"color": {"mode": "fixed", "fixedColor": each}}) for name, each in colors.items()]
        if column.dashed:
            styles.append(_override(column.dashed, {"custom.lineStyle": {"fill": "dash", "dash": [8, 6]}}, "byRegexp"))
    return styles


def _steps(limits: Mapping[float, str] | None = None) -> list[Json]:
    steps = [{"color": color, "value": value} for value, color in sorted((limits or {}).items())]
    return [{"color": "text", "value": None}, *steps]


def _text_as_text() -> Json:
    """A panel's unit would also format text that looks like a number: the run 12345 as 12.3 K."""
    return _override("string", {"unit": "string"}, "byType")


def _override(name: str, properties: Json, matcher: str = "byName") -> Json:
    return {
        "matcher": {"id": matcher, "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }
