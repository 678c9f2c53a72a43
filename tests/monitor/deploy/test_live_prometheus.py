"""A real Prometheus, with the rendered configuration and rules, scrapes a decorated program and `vloop serve`."""

import itertools
import shutil
import subprocess
from contextlib import ExitStack

import httpx
import pytest
import yaml
from prometheus_client import CollectorRegistry, start_http_server

import vloop_otel as vloop
from tests.monitor.server.running import vloop_serve
from tests.support.grafana import ask_grafana
from tests.support.needs import program
from tests.support.paging import free_port
from tests.support.waiting import wait_until
from vloop_otel.monitor.deploy.prometheus.application import records

LOOP = 'it\'s"odd"\\'


def decorated_loop():
    tries = itertools.count()

    @vloop.generate(model="gpt-4o", usd=0.012)
    def write():
        vloop.usage(input_tokens=100, output_tokens=20)
        return next(tries)

    @vloop.verify(stage="apply", usd=0.0002)
    def apply(candidate):
        return candidate % 3 == 2, "no such column"

    @vloop.loop(LOOP, max_attempts=3)
    def run():
        return next(candidate for candidate in iter(write, None) if apply(candidate)[0])

    return run


def configure(folder, rendered, served, application):
    """The rendered files, with loopback targets, every rule file, and intervals that a test can wait for."""
    (folder / "token").write_text("secret")
    config = yaml.safe_load(rendered["exporters/prometheus.yaml"])
    del config["alerting"]
    config |= {"global": {"scrape_interval": "1s"}, "rule_files": ["*.rules.yaml"]}
    config["scrape_configs"][0]["basic_auth"]["password_file"] = str(folder / "token")
    for job, target in zip(config["scrape_configs"], (served, application), strict=True):
        job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    for name in ("monitor", "incidents", "application"):
        rules = rendered[f"alerts/prometheus/{name}.rules.yaml"].replace("interval: 1m", "interval: 1s")
        (folder / f"{name}.rules.yaml").write_text(rules)


@pytest.fixture
def prometheus(tmp_path, monkeypatch, rendered, played_demo):
    """A client of its API."""
    command = [program("prometheus"), "--config.file=prometheus.yaml", "--storage.tsdb.path=data"]
    shutil.copytree(played_demo[0], tmp_path / ".vloop", symlinks=True)
    monkeypatch.setenv("VLOOP_TOKEN", "secret")
    with ExitStack() as running:
        served = running.enter_context(vloop_serve(tmp_path))
        vloop.configure(directory=tmp_path / "application", registry=(registry := CollectorRegistry()))
        running.callback(vloop.shutdown)
        exposed, _ = start_http_server(0, "127.0.0.1", registry)
        running.callback(exposed.server_close)
        running.callback(exposed.shutdown)
        configure(tmp_path, rendered, f"127.0.0.1:{httpx.URL(served.url).port}", f"127.0.0.1:{exposed.server_port}")
        address = f"127.0.0.1:{free_port()}"
        process = subprocess.Popen(
            [*command, f"--web.listen-address={address}"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        )
        running.callback(process.communicate)
        running.callback(process.kill)
        assert any("ready to receive" in line for line in process.stderr)
        yield running.enter_context(httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60))


@pytest.mark.system
def test_every_panel_and_hourly_record_has_data_and_the_demos_incident_fires(prometheus, boards):
    def query(expr, loop="$__all"):
        expr = ask_grafana(boards["prometheus"], 0, 3600, {"loop": [loop]}, text=expr)
        expr = expr.replace("$__rate_interval", "5m").replace("$__range", "1h")
        result = prometheus.get("/query", params={"query": expr}).raise_for_status().json()["data"]["result"]
        return [float(each["value"][1]) for each in result if each["value"][1] != "NaN"]

    board, run = boards["prometheus"], decorated_loop()
    panels = {panel["title"]: [target["expr"] for target in panel.get("targets", ())] for panel in board["panels"]}
    waiting = [
        *(name for name in records() if name.endswith("1h")),
        *(expr for title, exprs in panels.items() if title != "Spend of open runs" for expr in exprs),
        board["annotations"]["list"][0]["expr"],
        'ALERTS{alertstate="firing", severity="page", incident!=""}',
    ]

    def all_have_data():
        run()
        while waiting and query(waiting[0]):
            waiting.pop(0)
        return not waiting

    wait_until(all_have_data, 90)

    assert query(panels["Mean attempts by loop"][0], LOOP) == pytest.approx([3], rel=0.3)
    assert query(panels["Price ratio"][0], LOOP) == pytest.approx([60], rel=0.3)
    assert query(panels["Mean attempts by loop"][0], "another") == []
    selector = board["templating"]["list"][1]["query"].removeprefix("label_values(").removesuffix(", loop)")
    selector = ask_grafana(board, 0, 3600, {}, text=selector)
    loops = prometheus.get("/label/loop/values", params={"match[]": selector}).json()["data"]
    assert {LOOP} < set(loops)
    groups = prometheus.get("/rules").json()["data"]["groups"]
    assert [rule["lastError"] for group in groups for rule in group["rules"] if rule["health"] == "err"] == []
