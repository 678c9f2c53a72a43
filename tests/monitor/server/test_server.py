"""What the server's port offers, and to whom."""

import socket
import subprocess
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.monitor.server.running import otlp, scrape, served
from tests.monitor.store.histories import retried
from tests.support.needs import ROOT, program
from tests.support.paging import NOW, alert, notifier, pager
from tests.support.waiting import wait_until
from vloop_otel.journal.files import loss_event
from vloop_otel.model.catalog.alerts import ALERTS
from vloop_otel.model.catalog.metrics import APPLICATION_METRICS
from vloop_otel.model.catalog.monitor import MONITOR_METRICS
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.alerts.state import save
from vloop_otel.monitor.server.listening import listen
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.engine import StoreDamagedError

LOOP = 'sql "</script>'
EVENTS = [
    *retried("a", loop=LOOP, at=NOW - 300),
    *retried("b", "no table", "no table", loop=LOOP, at=NOW - 200),
    *retried("old", loop="old", at=NOW - 40 * 86400),
    loss_event("one", "journal_full", 7, NOW * 10**9),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server that was sent every event twice, and has had one round."""
    clock = SimpleNamespace(now=NOW)
    settings = Settings.model_validate({"retention": {"events": "30d"}})
    monitor = Monitor(settings, pager(), tmp_path_factory.mktemp("site"), clock=lambda: clock.now)
    with monitor.store, served(monitor, names=["vloop.example"]) as client:
        for _ in range(2):
            client.post("/v1/logs", json=otlp(EVENTS)).raise_for_status()
        # On a slow machine a scrape stops waiting, and shows what has been counted so far.
        wait_until(lambda: scrape(client).get(("vloop_loop_attempts_total", LOOP)))
        monitor.catch_up()
        before_any_round = scrape(client)
        monitor.round()
        yield SimpleNamespace(monitor=monitor, client=client, clock=clock, before_any_round=before_any_round)


def test_a_scrape_counts_what_has_just_arrived_and_each_event_once(site):
    expected = {
        ("vloop_loop_runs_total", LOOP, "accepted"): 2,
        ("vloop_loop_runs_total", LOOP, "exhausted"): 0,
        ("vloop_loop_attempts_total", LOOP): 4,
        ("vloop_loop_first_pass_runs_total", LOOP): 1,
        ("vloop_loop_stuck_runs_total", LOOP): 1,
        ("vloop_loop_mean_attempts", LOOP): 2,
        ("vloop_loop_rejections_total", LOOP, "tests"): 2,
        ("vloop_loop_cost_usd_total", LOOP, "generate"): 0.048,
        ("vloop_loop_tokens_total", "input", LOOP): 400,
        ("vloop_loop_tokens_total", "output", LOOP): None,  # unknown is not zero
        ("vloop_loop_mean_attempts", "old"): None,
        ("vloop_loop_last_run_timestamp_seconds", LOOP): NOW - 240,
        ("vloop_lost_events_total", "journal_full"): 7,
        ("vloop_receiver_responses_total", "200"): 2,
        ("vloop_last_evaluation_timestamp_seconds",): 0,
    }
    assert {key: site.before_any_round.get(key) for key in expected} == expected


def test_retention_removes_old_events_and_keeps_their_totals(site):
    assert site.monitor.store.value("SELECT count() FROM events WHERE loop = 'old'") == 0
    assert scrape(site.client)["vloop_loop_runs_total", "old", "accepted"] == 1


def test_an_incident_keeps_one_series_after_its_leader_resolves(site):
    leader = alert()
    follower = alert("AcceptanceDrop", follows=leader.id)
    save(site.monitor.store, [replace(leader, resolved_at=NOW), follower])
    seen = wait_until(lambda: [key for key in scrape(site.client) if key[0].startswith("vloop_alert_")])
    assert seen == [
        ("vloop_alert_firing", "AcceptanceDrop", "migration", "follower", "page", ""),
        ("vloop_alert_incident_open", "AttemptsDrift", leader.id, "migration", "page"),
    ]


def test_the_metrics_are_those_of_the_catalog_and_the_docs_and_pass_promtool(site):
    text, docs = site.client.get("/metrics").text, (ROOT / "docs/reference/metrics.md").read_text(encoding="utf-8")
    names = {metric.name for metric in MONITOR_METRICS}
    assert {line.split()[2] for line in text.splitlines() if line.startswith("# TYPE")} == names
    assert not names & {metric.name for metric in APPLICATION_METRICS}
    labelled = (each.name + f"{{{','.join(each.labels)}}}" * bool(each.labels) for each in MONITOR_METRICS)
    assert [name for name in labelled if f"`{name}`" not in docs] == []
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_health_fails_once_evaluation_is_overdue(site, monkeypatch):
    assert site.client.get("/healthz").json() == {"status": "ok", "evaluated_at": "2026-09-21T14:20:00+00:00"}
    monkeypatch.setattr(site.clock, "now", NOW + 661)
    assert site.client.get("/healthz").status_code == 503


def test_the_report_takes_a_loop_and_refuses_a_bad_time(site):
    page = site.client.get("/", params={"loop": LOOP, "since": "24h"})
    assert (page.status_code, "no table" in page.text, LOOP in page.text) == (200, True, False)
    refused = site.client.get("/", params={"since": "<b>"})
    assert (refused.status_code, "&lt;b&gt;" in refused.text, "<b>" in refused.text) == (400, True, False)


def test_every_alert_has_a_runbook_to_link_to(site):
    page = site.client.get("/runbooks").text
    assert [kind.name for kind in ALERTS if f'id="{kind.name.lower()}"' not in page] == []
    assert "<code>vloop doctor</code>" in page


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:4318", 200),
        ("[::1]:4318", 200),
        ("VLOOP.example", 200),
        ("rebound.example:4318", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost.rebound.example", 403),
        ("[", 403),
    ],
)
def test_without_a_token_a_request_must_name_this_machine(site, host, status):
    assert site.client.get("/runbooks", headers={"host": host}).status_code == status


def test_with_a_token_everything_but_health_needs_it(site):
    with served(site.monitor, token="s3cret") as client:
        for wrong in (b"", b"Bearer", b"Bearer s3cre", b"Bearer \xe9", b"Basic \xe9", b"Basic czNjcmV0", b"s3cret"):
            assert client.get("/runbooks", headers={b"authorization": wrong}).status_code == 401
        assert {client.get(path).status_code for path in ("/", "/metrics", "/healthz/", "/nothing")} == {401}
        assert client.post("/v1/logs", json={}).status_code == 401
        assert client.get("/").headers["www-authenticate"].startswith("Basic")
        assert client.get("/healthz").status_code == 200
        assert client.get("/runbooks", auth=("anyone", "s3cret"), headers={"host": "any.example"}).status_code == 200
        assert client.post("/v1/logs", json={}, headers={"authorization": "bearer s3cret"}).status_code == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0"])
def test_listening_beyond_loopback_needs_a_token(host):
    with pytest.raises(InputError, match="VLOOP_TOKEN"):
        listen(host, 0, None)


def test_a_reply_is_sent_without_waiting_for_an_acknowledgement():
    with (
        listen("127.0.0.1", 0, None) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_port_in_use_is_named():
    with listen("localhost", 0, None) as taken, pytest.raises(InputError, match=r"in use.*another --port"):
        listen("localhost", taken.getsockname()[1], None)


def test_a_journal_that_cannot_be_read_is_counted_and_stops_no_evaluation(site, monkeypatch, caplog):
    def unreadable(*_):
        raise OSError("the disk fails")

    monkeypatch.setattr("vloop_otel.monitor.server.monitor.take_journal", unreadable)
    beats = site.monitor.store.value("SELECT count() FROM evaluations")
    site.monitor.round()
    assert scrape(site.client)["vloop_evaluation_failures_total",] == 1
    assert site.monitor.store.value("SELECT count() FROM evaluations") == beats + 1
    assert caplog.text.count("Cannot take in the journal: the disk fails") == 1


def test_a_damaged_store_shows_no_figures(site, monkeypatch):
    monkeypatch.setattr(site.monitor, "error", StoreDamagedError("A part of runs_1h is broken."))
    with served(site.monitor) as client:
        assert (client.get("/").status_code, client.get("/healthz").status_code) == (503, 503)
        assert scrape(client)["vloop_store_up",] == 0


@pytest.mark.system
def test_a_store_that_is_down_at_start_gives_503_pages_and_is_then_taken_up(http_clickhouse, service, tmp_path):
    http_clickhouse.stop()
    clock = SimpleNamespace(now=NOW)
    duty = pager(duty=notifier("pagerduty", service.url))
    monitor = Monitor(Settings(), duty, tmp_path, http_clickhouse.url, clock=lambda: clock.now)
    rounds = threading.Thread(target=monitor.run, args=(0.5,), daemon=True)
    rounds.start()
    with monitor.store, served(monitor) as client:
        try:
            answers = client.post("/v1/logs", json=otlp(EVENTS)), client.get("/healthz"), client.get("/")
            assert [answer.status_code for answer in answers] == [503] * 3
            assert scrape(client)["vloop_store_up",] == 0
            assert monitor.evaluated.wait(60)
            clock.now += 600
            assert wait_until(service.statuses) == ["firing"]
            http_clickhouse.start()
            wait_until(lambda: service.statuses() == ["firing", "resolved"])
        finally:
            monitor.stop()
            rounds.join()
        assert client.post("/v1/logs", json=otlp(EVENTS)).status_code == 200
        wait_until(lambda: scrape(client).get(("vloop_loop_attempts_total", LOOP)) == 4)
        http_clickhouse.stop()
        wait_until(lambda: client.get("/healthz").status_code == 503 and scrape(client)["vloop_store_up",] == 0)
