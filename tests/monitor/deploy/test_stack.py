"""Rule files and exporters/, checked by the programs that read them wherever those can be installed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.needs import program
from vloop_otel.monitor.deploy.files import write
from vloop_otel.monitor.deploy.options import RenderOptions

SECRETS = ("VLOOP_CLICKHOUSE_PASSWORD", "VLOOP_READER_PASSWORD", "VLOOP_TOKEN", "GRAFANA_ADMIN_PASSWORD")
STRICT = RenderOptions(
    contact=["pagerduty", "slack"],
    runbook_url="https://wiki.example/runbooks",
    database="loops",
    monitor_down_minutes=30,
    min_runs=5000,
    z_score=10,
    min_shift=2,
    min_cost_shift=2,
    slow_attempts=15,
    stuck_share=0.9,
)


@pytest.fixture(scope="module", params=[RenderOptions(), STRICT], ids=["default", "strict"])
def out(request, tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("rendered"), request.param)
    return folder


def run(name, *args, code=0, **environment):
    result = subprocess.run(
        [program(name), *args], capture_output=True, text=True, env={"PATH": os.environ["PATH"], **environment}
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_promtool_accepts_the_rules_and_their_tests_pass(out):
    assert (
        run("promtool", "check", "rules", "--lint-fatal", *out.glob("alerts/prometheus/*.yaml")).count("SUCCESS") == 3
    )
    assert run("promtool", "test", "rules", *out.glob("alerts/prometheus/tests/*.yaml")).count("SUCCESS") == 3


@pytest.mark.parametrize("name", ["monitor", "incidents", "application"])
def test_each_rule_has_a_firing_case_and_a_quiet_one(rendered, name):
    (group,) = yaml.safe_load(rendered[f"alerts/prometheus/{name}.rules.yaml"])["groups"]
    cases = yaml.safe_load(rendered[f"alerts/prometheus/tests/{name}.test.yaml"])["tests"]
    for rule in (rule for rule in group["rules"] if "alert" in rule):
        checks = [each for case in cases for each in case["alert_rule_test"] if each["alertname"] == rule["alert"]]
        fired = [alert["exp_labels"] for each in checks for alert in each["exp_alerts"]]
        assert any(labels.items() >= rule["labels"].items() for labels in fired)
        assert any(not each["exp_alerts"] for each in checks)


def test_prometheus_and_alertmanager_accept_their_files_and_route_by_severity(out):
    alertmanager = out / "exporters/alertmanager.yaml"

    assert "1 rule files found" in run("promtool", "check", "config", out / "exporters/prometheus.yaml")
    for severity in ("page", "ticket"):
        routed = run("amtool", "config", "routes", "test", f"--config.file={alertmanager}", f"severity={severity}")
        assert routed.split()[0] == severity


def test_compose_accepts_the_stack_which_mounts_real_files_and_listens_on_loopback(out):
    # Debian 12 has only the first Compose, which cannot read this file.
    if not shutil.which("docker-compose") or run("docker-compose", "version", "--short").startswith("1."):
        pytest.skip("docker-compose 2 or later is not installed; conda-forge has it")
    command = ("docker-compose", "--file", out / "exporters/compose.yaml", "config", "--format", "json")
    assert "choose a" in run(*command, code=1)

    stack = json.loads(run(*command, **dict.fromkeys(SECRETS, "secret")))

    services = stack["services"].values()
    mounts = [each["source"] for service in services for each in service.get("volumes", ()) if each["type"] == "bind"]
    assert mounts
    assert all(Path(source).exists() for source in mounts)
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    for name in ("prometheus", "alertmanager"):
        words = (out / f"exporters/{name}.yaml").read_text().split()
        needed = {word for word in words if word.startswith("/run/secrets/")}
        assert needed == {each["target"] for each in stack["services"][name].get("secrets", ())}


@pytest.mark.parametrize("name", ["collector", "collector-clickhouse"])
def test_a_collector_defines_what_it_uses_and_keeps_no_events_in_memory(rendered, name):
    config = yaml.safe_load(rendered[f"exporters/{name}.yaml"])
    for pipeline in config["service"]["pipelines"].values():
        assert all(set(parts) <= config[kind].keys() for kind, parts in pipeline.items())
    logs = config["service"]["pipelines"]["logs"]

    assert "processors" not in logs
    assert config["exporters"][logs["exporters"][0]]["sending_queue"] == {"enabled": False}


def test_clickhouse_parses_the_read_only_user(rendered, store):
    script = rendered["exporters/clickhouse-reader.sql"].replace("{password:String}", "'secret'")
    code = " ".join(line for line in script.splitlines() if not line.startswith("--"))

    user, grant = (store.value("SELECT formatQuerySingleLine({sql:String})", sql=sql) for sql in code.split(";")[:-1])

    assert user.endswith("SETTINGS readonly = 1, max_execution_time = 60 CHANGEABLE_IN_READONLY")
    assert grant == "GRANT SELECT ON vloop.* TO vloop_reader"
