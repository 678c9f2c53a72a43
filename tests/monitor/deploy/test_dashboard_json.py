"""The dashboards as Grafana loads them."""

import copy
import json
import re
from itertools import combinations

import jsonschema
import pytest

from tests.support.needs import tool
from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions

PLUGIN = {"type": "grafana-clickhouse-datasource", "uid": "vloop"}
MACROS = {"fromTime", "toTime", "timeFilter", "timeInterval", "interval_s"}


@pytest.fixture(scope="module")
def schemas():
    return json.loads(tool("grafana/schema.json").read_text())["properties"]


def panels(*boards):
    return [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]


def faults(value, schema):
    """The schema's complaints, and the keys that it does not know."""
    unknown = value.keys() - schema.get("properties", {}).keys()
    return [*unknown, *(error.message for error in jsonschema.Draft7Validator(schema).iter_errors(value))]


def test_dashboards_and_panel_options_fit_grafanas_schema(boards, schemas):
    for board in boards.values():
        assert faults(board, schemas["dashboard"]) == []
    for panel in panels(*boards.values()):
        own = schemas[panel["type"]]["properties"]
        assert faults(panel, schemas["dashboard"]["properties"]["panels"]["items"]["anyOf"][0]) == []
        assert faults(panel["options"], own["options"]) == []
        assert faults(panel["fieldConfig"]["defaults"]["custom"], own["custom"]) == []


def test_the_schema_refuses_what_grafanalib_writes_uncorrected(boards, schemas):
    board = copy.deepcopy(boards["fleet"])
    board["panels"][0]["datasource"] = "vloop"

    assert faults(board, schemas["dashboard"])


def test_panels_fill_the_grid_without_overlap(boards):
    for board in boards.values():
        places = [panel["gridPos"] for panel in board["panels"]]
        cells = [
            {(x, y) for x in range(at["x"], at["x"] + at["w"]) for y in range(at["y"], at["y"] + at["h"])}
            for at in places
        ]
        assert not any(one & other for one, other in combinations(cells, 2))
        assert set().union(*cells) == {(x, y) for x in range(24) for y in range(places[-1]["y"] + places[-1]["h"])}
        assert len({panel["id"] for panel in board["panels"]}) == len(places)


def test_every_panel_has_its_own_title_a_unit_and_a_description(boards):
    for board in boards.values():
        assert len({panel["title"] for panel in panels(board)}) == len(panels(board))
        for panel in panels(board):
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert len(panel["description"]) > 40
            assert panel["fieldConfig"]["defaults"]["thresholds"]["steps"][0]["value"] is None


def test_targets_are_as_the_clickhouse_plugin_expects(boards):
    for panel in panels(*(board for name, board in boards.items() if name != "prometheus")):
        (target,) = panel["targets"]
        shape = ("timeseries", 0) if panel["type"] == "timeseries" else ("table", 1)
        assert panel["datasource"] == target["datasource"] == PLUGIN
        assert (target["queryType"], target["format"]) == shape
        assert (target["refId"], target["editorType"], target["pluginVersion"]) == ("A", "sql", "4.20.0")
        assert set(re.findall(r"\$__(\w+)", target["rawSql"])) <= MACROS
        assert not re.search(r"\bSETTINGS\b|\bavg\w*\(|\$(?!__|\{\w+:(sqlstring|percentencode)\})", target["rawSql"])


def test_no_link_dangles_and_no_variable_is_unknown(boards):
    variables = {board["uid"]: [each["name"] for each in board["templating"]["list"]] for board in boards.values()}
    for board in boards.values():
        text = json.dumps(board)
        assert set(re.findall(r"\$\{?([a-z]\w*)", text)) == set(variables[board["uid"]])
        for uid, query in re.findall(r'"url": "/d/([\w-]+)([^"]*)"', text):
            assert set(re.findall(r"var-(\w+)=", query)) <= set(variables[uid])
        # Grafana resolves variables in order, so each may use only those before it.
        for place, variable in enumerate(board["templating"]["list"]):
            assert set(re.findall(r"\$\{(\w+)", variable["query"])) <= set(variables[board["uid"]][:place])


def test_the_clickhouse_dashboards_link_to_each_other_and_share_variables_and_annotations(boards):
    linked = [board for name, board in boards.items() if name != "prometheus"]
    assert len(linked) == 5
    for board in linked:
        assert {link["url"] for link in board["links"]} == {f"/d/{each['uid']}" for each in linked if each is not board}
        names = [each["name"] for each in board["templating"]["list"][:8]]
        assert names == ["environment", "service", "loop", "model", "version", "attribute", "value", "exact"]
        assert [each["name"] for each in board["annotations"]["list"]] == ["Alerts", "Versions"]


def test_options_reach_every_data_source_table_and_link():
    options = RenderOptions(
        clickhouse_uid="ch", prometheus_uid="prom", database="my-db", trace_url="https://traces.example/t/{trace_id}"
    )
    files = generate(options)
    text = "".join(text for path, text in files.items() if path.endswith((".json", "grafana/rules.yaml")))

    assert set(re.findall(r'"datasource": \{\s*"type": "[\w-]+",\s*"uid": "([\w-]+)"', text)) == {"ch", "prom"}
    assert set(re.findall(r"FROM (\S+)\.\w+", text)) == {"`my-db`"}
    assert "https://traces.example/t/${__value.raw:percentencode}" in files["dashboards/rejections.json"]
