"""`vloop check`, `vloop test-page` and `vloop doctor`."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from tests.monitor.store.histories import Run, retried
from tests.support import commands
from tests.support.needs import ROOT
from tests.support.paging import KINDS, ROUTING_KEY, pager
from vloop_otel.journal.files import loss_event
from vloop_otel.monitor.doctor import VARIABLES
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.write import write_events


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def vloop(*args, **options):
    return commands.vloop(".", *args, **options)


def configure(text):
    Path("vloop.toml").write_text(text, encoding="utf-8")


def doctor(code):
    findings = json.loads(vloop("doctor", "--json", code=code).stdout)["findings"]
    return "\n".join(f"{each['status']} {each['area']}: {each['message']} {each['mend']}" for each in findings)


def test_a_test_page_goes_through_every_notifier_and_resolves(new_service, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_ROUTING_KEY", ROUTING_KEY)
    services = {kind: new_service() for kind in KINDS}
    configure("".join(f'[notifiers.{kind}]\nurl = "{each.url}"\n' for kind, each in services.items()))
    vloop("test-page", "--hold", "0")
    assert [len(each.taken) for each in services.values()] == [2] * 4
    assert services["pagerduty"].statuses() == ["firing", "resolved"]
    assert not Path(".vloop").exists()


def test_a_test_page_that_fails_says_why_and_exits_with_1(service, dead_url):
    service.usual = (404, {}, "no_service")
    configure(f'[notifiers.slack]\nurl = "{service.url}"\n[notifiers.webhook]\nurl = "{dead_url}"')
    assert re.fullmatch(r"slack: FAILED: \S+ answered 404 no_service\n", vloop("test-page", "slack", code=1).stdout)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["test-page"], "No notifier is set"),
        (["test-page", "slak", "--alertmanager", "http://a.invalid"], "There are: alertmanager"),
        (["check", "--alertmanager", "localhost:9093"], "takes a URL"),
        (["serve", "--interval", "0"], "Try 30s or 5m"),
    ],
)
def test_a_wrong_option_is_refused_with_what_to_do(args, message):
    assert message in vloop(*args, code=2).stderr


def test_check_exits_with_1_while_a_page_fires_and_doctor_shows_what_it_could_not_send(service):
    now = time.time()
    configure(f'[notifiers.webhook]\nurl = "{service.url}"\n[loops.migraton]')
    with open_store(Path(".vloop")) as store:  # each run is stuck on one cause
        runs = (Run(str(n), loop="migration", at=now - 1500 + 30 * n, task=str(n)) for n in range(45))
        stuck = (run.generate(model="own").reject("no table").generate().reject("no table") for run in runs)
        write_events(store, [event for run in stuck for event in run.end("exhausted")])
        write_events(store, [loss_event("one", "journal_full", 7, int(now * 1e9))])

    service.script += [(404, {}, "")]
    alerts = json.loads(vloop("check", "--json", code=1).stdout)["alerts"]
    assert ("RepeatedRejection", "migration", "page") in [(a["name"], a["loop"], a["severity"]) for a in alerts]
    said = doctor(code=1)
    assert re.search("problem paging: webhook has not been notified .* answered 404", said)
    assert "the loop migraton, which has no runs. The nearest loop is migration." in said
    assert "Lost in the last week: 7 events (journal_full). Raise VLOOP_JOURNAL_MAX_BYTES" in said
    assert "no price in migration (own)" in said

    shown = vloop("check", code=1)
    assert "RepeatedRejection" in shown.stdout
    assert "/runbooks" in shown.stderr
    assert service.statuses() == ["firing"]


def test_check_on_an_empty_store_passes_and_says_that_it_is_empty():
    result = vloop("check", "--json")
    assert json.loads(result.stdout)["alerts"] == []
    assert "No runs are stored" in result.stderr


@pytest.mark.parametrize("name", ["VLOOP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"])
def test_check_does_not_pass_an_empty_store_when_events_go_elsewhere(name, dead_url):
    result = vloop("check", "--json", env={name: dead_url.replace("//", "//me:s3cret@")}, code=2)
    assert (result.stdout, "VLOOP_CLICKHOUSE_URL" in result.stderr, "s3cret" in result.stderr) == ("", True, False)


def test_check_says_when_the_local_store_may_hold_only_some_runs(dead_url):
    with open_store(Path(".vloop")) as store:
        write_events(store, retried("one", at=time.time() - 60))
    assert "not to this store" in vloop("check", env={"VLOOP_ENDPOINT": dead_url}).stderr


def test_check_passes_on_the_empty_store_of_a_new_server_on_this_machine(dead_url):
    monitor = Monitor(Settings(), pager(), Path(".vloop"), share=True)
    with monitor.store:
        monitor.round()
    assert "not to this store" not in vloop("check", env={"VLOOP_ENDPOINT": dead_url}).stderr


@pytest.mark.parametrize(
    ("reply", "code", "expected"),
    [
        ((200, {}, ""), 0, "takes events"),
        ((401, {}, ""), 1, "answers 401. Set VLOOP_TOKEN"),
        ((503, {}, ""), 1, "Its store is down"),
        ((200, {}, "<html>"), 1, "answers with a web page"),
    ],
)
def test_doctor_tries_the_endpoint_and_makes_no_store_on_a_machine_that_only_sends(
    service, monkeypatch, reply, code, expected
):
    monkeypatch.setenv("VLOOP_ENDPOINT", service.url)
    monkeypatch.setenv("VLOOP_TOKEN", "s3cret")
    service.usual = reply
    said = doctor(code)
    assert (expected in said, "s3cret" in said, service.requests[0].headers["authorization"]) == (
        True,
        False,
        "Bearer s3cret",
    )
    assert os.listdir() == []


def test_doctor_names_every_fault_along_the_path_at_once(dead_url, monkeypatch):
    configure(
        f'[notifiers.alertmanager]\nurl = "{dead_url}"\n[notifiers.slack]\n[notifiers.pagerduty]\nrouting_key = "k"'
    )
    monkeypatch.setenv("VLOOP_ENDPOINT", dead_url)
    monkeypatch.setenv("VLOOP_TOKN", "s3cret")
    monkeypatch.setenv("VLOOP_CLICKHOUSE_URL", dead_url.replace("//", "//me:s3cret@"))
    monkeypatch.setenv("VLOOP_DIR", "vloop.toml")
    said = doctor(code=1)
    for expected in (
        "warning settings: Nothing reads VLOOP_TOKN. The nearest variable is VLOOP_TOKEN",
        "problem journal: .* is not a folder",
        "problem endpoint: .* cannot be reached.* Start `vloop serve`",
        "problem paging: alertmanager: .* Start Alertmanager",
        "problem paging: .* SLACK_WEBHOOK_URL, which is not set",
        "warning paging: The secret of pagerduty is written in the settings file",
        "problem store: .* Start ClickHouse",
    ):
        assert re.search(expected, said)
    assert "s3cret" not in said


def test_doctor_goes_on_after_a_broken_settings_file():
    configure("[alert]")
    said = " ".join(vloop("doctor", code=1).stdout.split())
    assert "The nearest is alerts" in said
    assert "Call vloop.configure()" in said


def test_doctor_and_the_reference_know_every_variable_that_the_code_reads():
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "vloop_otel").rglob("*.py"))
    read = set(re.findall(r"""(?:environ\.get\(|environ\[|getenv\()["'](VLOOP_\w+)""", code))
    reference = (ROOT / "docs/reference/settings.md").read_text(encoding="utf-8")
    assert read <= set(VARIABLES) == set(re.findall(r"^\| `(VLOOP_\w+)`", reference, re.MULTILINE))
