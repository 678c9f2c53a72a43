"""A decorated loop, the real command and a real Alertmanager. Only PagerDuty is a mock."""

import json
import random
import signal
import subprocess
import time
from types import SimpleNamespace

import httpx
import pytest

import vloop_otel as vloop
from tests.monitor.server.running import scrape, vloop_serve
from tests.support.commands import vloop_json
from tests.support.needs import program
from tests.support.paging import ROUTING_KEY, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.system

MINUTE = 60


@pytest.fixture
def alertmanager(service, tmp_path):
    """Its URL. It sends pages to `service` as to PagerDuty."""
    receiver = {"name": "duty", "pagerduty_configs": [{"routing_key": ROUTING_KEY, "url": service.url}]}
    route = {"receiver": "duty", "group_by": ["incident"], "group_wait": "0s", "group_interval": "1s"}
    (tmp_path / "alertmanager.yaml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
    address = f"127.0.0.1:{free_port()}"
    process = subprocess.Popen(
        [
            program("prometheus-alertmanager", "alertmanager"),
            f"--config.file={tmp_path / 'alertmanager.yaml'}",
            f"--storage.path={tmp_path / 'alertmanager'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        ],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        assert any("Listening" in line for line in process.stderr)
        yield f"http://{address}"
    finally:
        process.kill()
        process.communicate()


def work(url, folder, began, minutes, rejected):
    """Run a loop every 15 s of these minutes, and ship its events. Its check rejects this share of candidates."""
    clock, chance = SimpleNamespace(now=began), random.Random(minutes[0])
    vloop.configure(directory=folder, endpoint=url, clock=lambda: clock.now)

    @vloop.generate(model="gpt-4o")
    def write_sql():
        return f"SELECT {chance.random()}"

    @vloop.verify(stage="apply")
    def apply(sql):
        return chance.random() >= rejected, f"{chance.randrange(10**6)} rows break a constraint"

    @vloop.loop("migration")
    def migrate():
        while not apply(sql := write_sql())[0]:
            pass
        return sql

    try:
        for second in range(minutes[0] * MINUTE, minutes[1] * MINUTE, 15):
            clock.now = began + second
            migrate()
        assert vloop.flush(60)
    finally:
        vloop.shutdown()


def test_a_drift_pages_once_across_a_kill_and_resolves_after_recovery(alertmanager, service, new_service, tmp_path):
    chat, began = new_service(), time.time() // MINUTE * MINUTE - 300 * MINUTE
    (tmp_path / "vloop.toml").write_text(
        f'[alerts]\ndisabled = ["LoopSilent"]\n[notifiers.slack]\nurl = "{chat.url}"\nseverities = ["page"]'
    )
    options = "--alertmanager", alertmanager, "--interval", "1s"

    with vloop_serve(tmp_path, *options) as server:
        work(server.url, tmp_path / "app", began, (0, 170), rejected=0.15)
        work(server.url, tmp_path / "app", began, (170, 200), rejected=0.6)
        (trigger,) = wait_until(lambda: service.taken)
        assert (trigger["event_action"], trigger["routing_key"]) == ("trigger", ROUTING_KEY)
        assert "migration" in trigger["payload"]["custom_details"]["firing"]
        (active,) = httpx.get(f"{alertmanager}/api/v2/alerts").json()
        assert httpx.get(active["annotations"]["runbook_url"]).status_code == 200
        wait_until(lambda: "Notified slack" in server.log.read_text())

    with vloop_serve(tmp_path, *options) as server, httpx.Client(base_url=server.url, timeout=60) as client:
        firing = vloop_json(tmp_path, "check", code=1)["alerts"]  # beside the server, on the store that it holds
        assert "AttemptsDrift" in [alert["name"] for alert in firing]
        work(server.url, tmp_path / "app", began, (200, 300), rejected=0.15)
        wait_until(lambda: len(service.taken) > 1 and len(chat.taken) > 1)
        wait_until(lambda: scrape(client)["vloop_loop_runs_total", "migration", "accepted"] == 1200)
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
        assert "AttemptsDrift has resolved" in server.log.read_text()
        assert "Traceback" not in server.log.read_text()

    assert [(each["event_action"], each["dedup_key"]) for each in service.taken] == [
        ("trigger", trigger["dedup_key"]),
        ("resolve", trigger["dedup_key"]),
    ]
    assert chat.statuses() == ["firing", "resolved"]
