"""Rule files and exporters/, checked by the programs that read them wherever those can be installed."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from tests.support.cli import app
from tests.support.needs import program, tool
from vloop_otel.model.catalog.alerts import BY_NAME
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


def compose(folder, **options):
    file = folder / "exporters/compose.yaml"
    return run(tool("compose/env/bin/docker-compose"), "--file", file, "config", "--format", "json", **options)


def settings_in(stack):
    """The vloop.toml that the stack's server reads. Compose prints a dollar doubled."""
    service = stack["services"]["vloop"]
    (config,) = service["configs"]
    assert config.get("target", f"/{config['source']}") == service["environment"]["VLOOP_CONFIG"]
    return tomllib.loads(stack["configs"][config["source"]]["content"].replace("$$", "$"))


@pytest.mark.system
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


def test_the_commented_route_keeps_staging_from_the_pager(rendered, tmp_path):
    text = re.sub(r"# (?=- receiver|  matchers)", "", rendered["exporters/alertmanager.yaml"])
    (file := tmp_path / "alertmanager.yaml").write_text(text)

    for labels, receiver in ((["environment=staging"], "ticket"), (["environment=production"], "page"), ([], "page")):
        routed = run("amtool", "config", "routes", "test", f"--config.file={file}", "severity=page", *labels)
        assert routed.split()[0] == receiver


def test_compose_accepts_the_stack_which_mounts_real_files_and_listens_on_loopback(out):
    assert "choose a" in compose(out, code=1)

    stack = json.loads(compose(out, **dict.fromkeys(SECRETS, "secret")))

    services = stack["services"].values()
    mounts = [each["source"] for service in services for each in service.get("volumes", ()) if each["type"] == "bind"]
    assert mounts
    assert all(Path(source).exists() for source in mounts)
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    for name in ("prometheus", "alertmanager"):
        words = (out / f"exporters/{name}.yaml").read_text().split()
        needed = {word for word in words if word.startswith("/run/secrets/")}
        assert needed == {each["target"] for each in stack["services"][name].get("secrets", ())}


def test_links_lead_to_the_published_ports_or_to_the_addresses_given(out):
    def addresses(**environment):
        stack = json.loads(compose(out, **dict.fromkeys(SECRETS, "secret"), **environment))
        services = stack["services"]
        found = {
            name: dict(flag.split("=", 1) for flag in services[name]["command"])["--web.external-url"]
            for name in ("prometheus", "alertmanager")
        }
        grafana = services["grafana"]["environment"]["GF_SERVER_ROOT_URL"]
        return services, found | {"vloop": settings_in(stack)["public_url"], "grafana": grafana}

    services, found = addresses()
    assert found == {name: f"http://localhost:{services[name]['ports'][0]['published']}" for name in found}

    given = {name: f"https://ops.example/{name}" for name in found}
    assert addresses(**{f"{name.upper()}_PUBLIC_URL": url for name, url in given.items()})[1] == given


@pytest.fixture
def render_with(tmp_path, monkeypatch):
    """Renders beside a vloop.toml, and gives the names of the Grafana and Prometheus rules."""

    def render(settings):
        monkeypatch.chdir(tmp_path)
        Path("vloop.toml").write_text(settings)
        CliRunner().invoke(app, ["render", "."], catch_exceptions=False)
        groups = [yaml.safe_load(path.read_text())["groups"][0] for path in Path("alerts").glob("*/*rules.yaml")]
        return {rule.get("alert") or rule.get("title", "-").split()[0] for group in groups for rule in group["rules"]}

    return render


@pytest.mark.parametrize("disabled", [["MonitorDown"], list(BY_NAME)], ids=["one", "all"])
def test_a_disabled_alert_has_no_rule_and_grafana_deletes_the_one_it_had(render_with, grafana_rules, disabled):
    names = render_with(f"[alerts]\ndisabled = {disabled}")

    assert names & BY_NAME.keys() == BY_NAME.keys() - set(disabled)
    deleted = yaml.safe_load(Path("alerts/grafana/rules.yaml").read_text())["deleteRules"]
    had = {rule["uid"] for title, rule in grafana_rules.items() if title.split()[0] in disabled}
    assert {rule["uid"] for rule in deleted} == had
    run("promtool", "check", "rules", *Path().glob("alerts/prometheus/*.yaml"))


@pytest.mark.system
def test_a_loops_own_list_of_disabled_alerts_holds_in_prometheus_and_in_the_stack(render_with, tmp_path):
    settings = """
        alerts.disabled = ["AttemptsDrift", "LoopSilent", "MonitorDown"]
        loops.decayed.disabled = ["CostDrift"]
        loops.'a"$1\\é'.disabled = []
    """
    assert "MonitorDown" not in render_with(settings)

    run("promtool", "test", "rules", *Path().glob("alerts/prometheus/tests/*.yaml"))
    case, *_ = yaml.safe_load(Path("alerts/prometheus/tests/application.test.yaml").read_text())["tests"]
    fired = {each["alertname"]: bool(each["exp_alerts"]) for each in case["alert_rule_test"]}
    assert (fired["AttemptsDrift"], fired["CostDrift"], fired["LoopSilent"]) == (True, False, False)
    stack = json.loads(compose(tmp_path, **dict.fromkeys(SECRETS, "secret")))
    assert settings_in(stack).items() >= tomllib.loads(settings).items()


@pytest.mark.parametrize("name", ["collector", "collector-clickhouse"])
def test_a_collector_defines_what_it_uses_and_keeps_no_events_in_memory(rendered, name):
    config = yaml.safe_load(rendered[f"exporters/{name}.yaml"])
    for pipeline in config["service"]["pipelines"].values():
        assert all(set(parts) <= config[kind].keys() for kind, parts in pipeline.items())
    logs = config["service"]["pipelines"]["logs"]

    assert "processors" not in logs
    assert not {name.partition("/")[0] for name in config["exporters"]} & {"otlp", "otlphttp"}, "deprecated in 0.144"
    assert config["exporters"][logs["exporters"][0]]["sending_queue"] == {"enabled": False}


def test_clickhouse_parses_the_read_only_user(rendered, store):
    script = rendered["exporters/clickhouse-reader.sql"].replace("{password:String}", "'secret'")
    code = " ".join(line for line in script.splitlines() if not line.startswith("--"))

    user, grant = (store.value("SELECT formatQuerySingleLine({sql:String})", sql=sql) for sql in code.split(";")[:-1])

    assert user.endswith("SETTINGS readonly = 1, max_execution_time = 60 CHANGEABLE_IN_READONLY")
    assert grant == "GRANT SELECT ON vloop.* TO vloop_reader"
