"""Lays panels out as a dashboard, and corrects what grafanalib writes for a Grafana of years ago."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from string import ascii_uppercase
from typing import Any

import attr
from grafanalib import core

from vloop_otel.monitor.deploy.grafana.panels import Panel
from vloop_otel.monitor.deploy.text import GENERATED, Json

# Each section has a title, or none, and lines of panels. The panels of a line share its width.
Sections = dict[str, list[list[Panel]]]

GRID_WIDTH = 24
_TITLES = {
    "fleet": "Fleet",
    "loop": "Loop",
    "rejections": "Rejections",
    "cost": "Cost and latency",
    "verifiers": "Verifiers and monitor",
    "prometheus": "Prometheus only",
}
_OBSOLETE = {
    "dashboard": ("__inputs", "hideControls", "rows", "sharedCrosshair", "style", "timepicker"),
    "panel": ("color", "columns", "editable", "error", "fontSize", "mappings"),
    "variable": ("auto", "auto_count", "auto_min", "useTags"),
}


def uid(name: str) -> str:
    return f"vloop-{name}"


def dashboard(
    name: str,
    description: str,
    sections: Sections,
    datasource: dict[str, str],
    variables: Sequence[Json],
    annotations: Sequence[Json],
    linked: Sequence[str] = (),
) -> Json:
    tab = partial(core.DashboardLink, type="link", icon="dashboard", includeVars=True)
    board = core.Dashboard(
        title=f"vloop / {_TITLES[name]}",
        uid=uid(name),
        description=f"{description} {GENERATED}",
        tags=["vloop"],
        annotations=core.Annotations(list(annotations)),
        templating=core.Templating(list(variables)),
        links=[tab(title=_TITLES[other], uri=f"/d/{uid(other)}") for other in linked if other != name],
        panels=list(_placed(sections, datasource)),
        graphTooltip=core.GRAPH_TOOLTIP_MODE_SHARED_CROSSHAIR,
        refresh="1m",
        schemaVersion=39,
        time=core.Time("now-24h", "now"),
        timezone="utc",  # as alerts give their times
        version=1,
    ).auto_panel_ids()
    data = _without(_plain(board), "dashboard")
    for index, panel in enumerate(data["panels"]):
        row_keys = ("collapsed", "gridPos", "id", "panels", "title", "type")
        data["panels"][index] = {key: panel[key] for key in row_keys} if "panels" in panel else _without(panel, "panel")
    return data


def choice(name: str, description: str, query: str | Json, datasource: dict[str, str], all_value: str) -> Json:
    """A variable that selects any number of a query's values, and all of them at first."""
    template = core.Template(
        name=name,
        label=name.capitalize(),
        query=query,
        dataSource=datasource,
        allValue=all_value,
        includeAll=True,
        multi=True,
        refresh=core.REFRESH_ON_TIME_RANGE_CHANGE,
        sort=0,
    )
    return _without(_plain(template), "variable") | {
        "allowCustomValue": False,
        "current": {"selected": True, "text": ["All"], "value": ["$__all"]},
        "description": description,
    }


def box(name: str, label: str, description: str) -> Json:
    """A variable for free text."""
    empty = {"query": "", "current": {"text": "", "value": ""}}
    return {"type": "textbox", "name": name, "label": label, "description": description, **empty}


def _placed(sections: Sections, datasource: dict[str, str]) -> Iterator[Panel]:
    top = 0
    for title, lines in sections.items():
        if title:
            yield core.RowPanel(title=title, gridPos=core.GridPos(1, GRID_WIDTH, 0, top))
            top += 1
        for line in lines:
            width, height = GRID_WIDTH // len(line), max(panel.gridPos.h for panel in line)
            for place, panel in enumerate(line):
                targets = [
                    {"refId": letter, "datasource": datasource, **target}
                    for letter, target in zip(ascii_uppercase, panel.targets, strict=False)
                ]
                position = core.GridPos(height, width, place * width, top)
                yield attr.evolve(panel, dataSource=datasource, targets=targets, gridPos=position)
            top += height


def _plain(built: Any) -> Json:
    """Plain JSON without nulls. Only a threshold's lowest step has a use for one."""
    text = json.dumps(built, default=lambda part: part.to_json_data())
    data: Json = json.loads(
        text, object_hook=lambda part: {k: v for k, v in part.items() if v is not None or k == "value"}
    )
    return data


def _without(data: Json, kind: str) -> Json:
    return {key: value for key, value in data.items() if key not in _OBSOLETE[kind]}
