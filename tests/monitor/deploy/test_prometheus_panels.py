"""The Prometheus dashboard where a figure is unknown, evaluated by promtool."""

import re
import subprocess

import pytest
import yaml

from tests.support.grafana import ask_grafana
from tests.support.needs import program
from vloop_otel.monitor.deploy.text import quoted

BEAT = "vloop_last_evaluation_timestamp_seconds"
CHECKS_ONLY = {
    'vloop_runs_total{loop="a", outcome="accepted"}': "0+1x20",
    'vloop_cost_usd_total{loop="a", phase="verify"}': "0+0.5x20",
}
PRICED = CHECKS_ONLY | {'vloop_cost_usd_total{loop="a", phase="generate"}': "0+1.5x20"}
STAGING = '{loop="a", environment="staging"}'
UNKNOWN = {'{severity="unknown", alert="Alerts are not being evaluated"}': 1}


@pytest.mark.parametrize(
    ("title", "series", "expected"),
    [
        ("Cost per accepted output", CHECKS_ONLY, {}),
        ("Cost per accepted output", PRICED, {"{}": 2}),
        ("Cost per accepted output by loop", CHECKS_ONLY, {}),
        ("Cost per accepted output by loop", PRICED, {'{loop="a"}': 2}),
        ("Spend of open runs", {}, {}),
        ("Spend of open runs", {f"vloop_loop_running_usd{STAGING}": "7x20"}, {STAGING: 7}),
        ("Since the last evaluation", {BEAT: "0x20"}, {}),
        ("Since the last evaluation", {BEAT: "60x20"}, {"{}": 1140}),
        ("Firing alerts", {}, UNKNOWN),
        ("Firing alerts", {BEAT: "60x20"}, UNKNOWN),
        ("Firing alerts", {BEAT: "0+60x20"}, {}),
    ],
)
def test_a_panel_shows_a_figure_only_where_it_is_known(boards, tmp_path, title, series, expected):
    check_panel(boards, tmp_path, title, series, expected)


@pytest.mark.parametrize("name", ["a`b", "`quoted` name", 'it\'s "odd" (a|b)\\'])
def test_a_name_picked_from_the_list_selects_its_own_series(boards, tmp_path, name):
    places = [(name, name), (name, "other"), ("other", name), ("ab", name)]
    labels = [f"{{loop={quoted(loop)}, environment={quoted(environment)}}}" for loop, environment in places]
    # A variable's pattern makes each name's value. JavaScript names its groups without the P.
    chosen = {
        each["name"]: [re.match(each["regex"].strip("/").replace("(?<", "(?P<"), name)["value"]]
        for each in boards["prometheus"]["templating"]["list"]
    }

    series = {f"vloop_loop_running{each}": "3x20" for each in labels}
    check_panel(boards, tmp_path, "Open runs", series, {labels[0]: 3}, **chosen)


def check_panel(boards, tmp_path, title, series, expected, **chosen):
    (target,) = next(panel["targets"] for panel in boards["prometheus"]["panels"] if panel["title"] == title)
    expr = ask_grafana(boards["prometheus"], 0, 1200, chosen, text=target["expr"])
    check = {
        "expr": f"round({expr.replace('$__range', '10m').replace('$__rate_interval', '10m')}, 0.5)",
        "eval_time": "20m",
        "exp_samples": [{"labels": labels, "value": value} for labels, value in expected.items()],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (file := tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [case]}))

    result = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
