"""A decorated loop, the real command and a real Alertmanager. Only PagerDuty is a mock."""

import json
import random
import signal
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import vloop_otel as vloop
from tests.monitor.server.running import scrape, vloop_serve
from tests.support import traffic
from tests.support.commands import vloop_json
from tests.support.flight import run_events
from tests.support.needs import program
from tests.support.paging import ROUTING_KEY, alert, free_port, notifier, pager
from tests.support.waiting import wait_until
from vloop_otel.monitor.alerts.incident import Incident
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.system

MINUTE, HOUR = 60, 3600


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


def test_each_kind_of_fault_reaches_alertmanager_with_its_environment(alertmanager, service, tmp_path):
    now, dice = time.time(), np.random.default_rng(1)

    def runs(hours_ago, hours, mean=1.3, **fields):
        times = now - HOUR * (hours_ago - hours * np.sort(dice.random(30 * hours)))
        played = traffic.play(dice, times, mean)
        if mean == 1:
            played = traffic.Runs(times, np.ones(len(times), int), np.ones(len(times), bool))
        return played.having(**{"environment": "production", "stage": "tests"} | fields)

    loops = {
        "gate": [runs(56, 48), runs(8, 8, 1)],
        "slow": [runs(56, 48, duration_s=2.0), runs(8, 8, duration_s=7.0)],
        "objective": [runs(3, 3, 2.5, environment="prod-eu")],
    }
    events = [
        *(
            run_events("failing", f"{n}", now - HOUR + n * 60, 0, outcome="error", environment="prod")
            for n in range(40)
        ),
        *(run_events("runaway", name, now - 600, 300, 600, environment=name) for name in ("production", "staging")),
    ]
    limits = {"objective": {"max_mean_attempts": 1.2}, "runaway": {"max_usd_per_day": 500}}
    sender = pager(mine=notifier("alertmanager", alertmanager, environments=["prod*"]))
    monitor = Monitor(Settings.model_validate({"loops": limits}), sender, tmp_path / "vloop")
    with monitor.store as store:
        traffic.write(store, loops)
        write_events(store, [event for run in events for event in run])
        monitor.round()

    active = [each["labels"] for each in httpx.get(f"{alertmanager}/api/v2/alerts").json()]
    assert sorted((each["alertname"], each["loop"], each["environment"], each["severity"]) for each in active) == [
        ("LatencyDrift", "slow", "production", "ticket"),
        ("LoopFailing", "failing", "prod", "page"),
        ("ObjectiveMissed", "objective", "prod-eu", "page"),
        ("RunawayRun", "runaway", "production", "page"),  # the budget that it broke is in the same incident
        ("VerifierStoppedRejecting", "gate", "production", "page"),
    ]
    wait_until(lambda: len(service.taken) == len(active))


def test_alertmanager_passes_on_an_incident_that_was_already_over_and_then_its_end(alertmanager, service):
    now, sender = time.time(), pager(mine=notifier("alertmanager", alertmanager))
    over = Incident("abc", alert(fired_at=now - HOUR, resolved_at=now - 600, segment={"tenant.id": "åcme"}))
    for count, incident in enumerate((replace(over, late=True), over), 1):
        assert sender.send(sender.notifiers[0], [incident], time.time()).status == "sent"
        wait_until(lambda count=count: len(service.taken) == count)
    assert [each["event_action"] for each in service.taken] == ["trigger", "resolve"]
    assert "tenant_id = åcme" in service.taken[0]["payload"]["custom_details"]["firing"]
