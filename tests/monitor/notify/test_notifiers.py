"""Each service's message, and what its answers mean."""

import json
import logging
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from email.utils import formatdate

import pytest

from tests.support.paging import KINDS, NOW, ROUTING_KEY, alert, notifier, pager
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.alerts.incident import Incident

FIRING = Incident("abc", alert(explanation="Mostly model gpt-x."), (alert("CostDrift", summary="costs more"),))
RESOLVED = Incident("abc", replace(FIRING.leader, resolved_at=NOW + 1800))
UNRULY = "<!channel> <https://evil.example|click> & @here *b* \x1b[2J " + "é<" * 4000


def send(kind, url, *incidents, waits=None, **options):
    sender = pager(waits, "https://vloop.example/", mine=notifier(kind, url, **options))
    return [sender.send(sender.notifiers[0], [incident], NOW + 1800) for incident in incidents or [FIRING]]


def test_pagerduty_triggers_and_resolves_under_one_key(service):
    send("pagerduty", service.url, FIRING, RESOLVED)
    trigger, resolve = service.taken
    assert resolve == {"routing_key": ROUTING_KEY, "dedup_key": trigger["dedup_key"], "event_action": "resolve"}
    assert (trigger["event_action"], trigger["routing_key"]) == ("trigger", ROUTING_KEY)
    payload = trigger["payload"]
    assert payload["summary"] == "AttemptsDrift in migration: 1.3 to 2.9"
    assert (payload["source"], payload["severity"]) == ("migration", "critical")
    assert payload["custom_details"]["explanation"] == "Mostly model gpt-x.\nAlso CostDrift: costs more"
    assert [link["href"] for link in trigger["links"]] == [
        "https://vloop.example/incidents/abc",
        "https://vloop.example/runbooks#attemptsdrift",
        "https://vloop.example/?loop=migration",
    ]


def test_pagerduty_is_sent_no_more_than_it_takes(service):
    send("pagerduty", service.url, Incident("abc", alert(summary=UNRULY, explanation=UNRULY * 100)))
    assert len(service.taken[0]["payload"]["summary"].encode()) <= 1024
    assert len(json.dumps(service.taken[0])) < 512_000


@pytest.mark.parametrize("path", ["/am", "/am/", "/am/api/v2/alerts"])
def test_alertmanager_resolves_with_the_labels_that_fired(service, path):
    send("alertmanager", service.url + path, FIRING, RESOLVED, labels={"team": "data"})
    (firing,), (resolved,) = service.taken
    assert {request.path for request in service.requests} == {"/am/api/v2/alerts"}
    assert firing["labels"] == resolved["labels"]
    assert firing["labels"].items() >= {"alertname": "AttemptsDrift", "severity": "page", "team": "data"}.items()
    assert firing["startsAt"] == resolved["startsAt"] < resolved["endsAt"] < firing["endsAt"]


def test_every_service_gets_the_environment_and_the_segment(service):
    segment = {"tenant.id": "acme", "team": "theirs"}
    leader = alert(environment="staging", segment=segment, summary="migration [staging]: 1.3 to 2.9")
    title, text = "AttemptsDrift in migration [staging]: 1.3 to 2.9", "team=theirs, tenant.id=acme"
    send("alertmanager", service.url, Incident("abc", leader), FIRING, labels={"environment": "eu", "team": "data"})
    for kind in KINDS[1:]:
        send(kind, service.url, Incident("abc", leader))
    (named,), (plain,), duty, chat, hook = service.taken
    released = {"alertname": "AttemptsDrift", "loop": "migration", "severity": "page", "incident": "abc"}
    assert plain["labels"] == released | {"source": "vloop", "environment": "eu", "team": "data"}
    assert named["labels"] == plain["labels"] | {"environment": "staging", "segment": text, "tenant_id": "acme"}
    assert named["annotations"]["summary"] == duty["payload"]["summary"] == hook["title"] == title
    assert (duty["payload"]["group"], duty["payload"]["custom_details"]["segment"]) == ("staging", segment)
    assert chat["text"] == f"[PAGE] {title}\nSegment: {text}"
    assert (hook["environment"], hook["segment"]) == ("staging", segment)


def test_alertmanager_is_never_sent_an_end_before_the_start_or_in_the_future(service):
    send("alertmanager", service.url, Incident("abc", alert(fired_at=NOW + 1860, resolved_at=NOW + 1920)))
    assert service.taken[0][0]["startsAt"] == service.taken[0][0]["endsAt"] == "2026-09-21T14:50:00+00:00"


def test_in_slack_a_reason_forms_no_mention_link_or_markup(service):
    send("slack", service.url, Incident("abc", alert(loop="a>|<!here>", summary=UNRULY, explanation=UNRULY)))
    message = service.taken[0]
    *sections, links = message["blocks"]
    for text in (section["text"] for section in sections):
        assert text["type"] == "plain_text"
        assert len(text["text"]) <= 3000
        assert "&lt;!channel&gt; &lt;https://evil.example|click&gt; &amp; " in text["text"]
    assert not set("<>") & set(message["text"])
    assert message["mrkdwn"] is False
    assert links["elements"][0]["text"].endswith("<https://vloop.example/?loop=a%3E%7C%3C%21here%3E|Report>")


def test_a_webhook_gets_every_alert_as_it_is_with_headers_from_the_environment(service, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", "t0ken\n")
    unruly = replace(FIRING, leader=alert(summary=UNRULY))
    send("webhook", service.url, unruly, RESOLVED, headers={"Authorization": "Bearer ${HOOK_TOKEN}"})
    assert [(body["status"], body["incident"]) for body in service.taken] == [("firing", "abc"), ("resolved", "abc")]
    assert [each["summary"] for each in service.taken[0]["alerts"]] == [UNRULY, "costs more"]
    assert service.requests[0].headers["authorization"] == "Bearer t0ken"


@pytest.mark.parametrize("kind", KINDS)
class TestAnswers:
    def test_429_and_5xx_are_tried_again_after_the_wait_that_was_asked_for(self, kind, service):
        waits = []
        service.script += [(429, {"Retry-After": "3"}, ""), (503, {}, "")]
        assert send(kind, service.url, waits=waits)[0].status == "sent"
        assert service.bodies == service.taken * 3
        assert waits == [3, 2]

    def test_400_is_never_tried_again(self, kind, service):
        service.usual = (400, {}, "Invalid\x1b routing key")
        (reply,) = send(kind, service.url)
        assert (reply.status, len(service.bodies)) == ("refused", 1)
        assert reply.error.endswith("answered 400 Invalid routing key")

    def test_a_service_that_is_down_is_a_failure(self, kind, dead_url):
        assert send(kind, dead_url)[0].status == "failed"

    def test_secrets_stay_out_of_errors_and_logs_even_if_the_service_repeats_them(
        self, kind, service, monkeypatch, caplog
    ):
        path = "/services/T000/s3cret-s3cret-s3cret"
        monkeypatch.setenv("HOOK", service.url.replace("//", "//me:pa55word@") + path)
        service.usual = (500, {}, f"no {path} for pa55word {ROUTING_KEY * (kind == 'pagerduty')}")
        sender, saved = pager(mine=notifier(kind, "${HOOK}")), []
        with caplog.at_level(logging.DEBUG, "vloop_otel"):
            sender.deliver(sender.notifiers[0], [FIRING], {}, saved.extend, NOW)
        said = f"{caplog.text} {saved} {sender.notifiers[0].options!r}"
        assert "answered 500" in caplog.text
        assert not [secret for secret in ("s3cret", "pa55word", ROUTING_KEY) if secret in said]


@pytest.mark.parametrize(("header", "seconds"), [("120", 120), ("date", 120), ("9" * 400, 3600), ("soon", 0)])
def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour(service, header, seconds):
    header = formatdate(time.time() + 120, usegmt=True) if header == "date" else header
    service.usual = (429, {"Retry-After": header}, "")
    assert send("webhook", service.url)[0].retry_after == pytest.approx(seconds, abs=20)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("scheme", "start", "said"),
    [
        ("https", b"\x16\x03\x03\x40\x00", "did not answer"),  # a long record of the handshake
        ("http", b"HTTP/1.1 200 OK\r\nX-Slow: ", "did not answer"),
        ("http", b"HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n1;", "answered 404"),
        ("http", b"HTTP/1.1 404 No\r\n\r\n", "answered 404"),
        ("http", b"HTTP/1.1 200 OK\r\n\r\n", ""),
    ],
    ids=["tls", "headers", "chunk", "endless error", "endless success"],
)
def test_a_reply_that_comes_a_byte_at_a_time_is_cut_off(monkeypatch, scheme, start, said):
    def drip():
        with suppress(OSError), listener.accept()[0] as caller:
            caller.recv(65536)
            caller.sendall(start)
            while caller.send(b"a"):
                time.sleep(0.05)

    # Where a status is to be read, a busy machine needs time for it.
    monkeypatch.setattr("vloop_otel.monitor.notify.notifier.TIMEOUT_S", 0.5 if said == "did not answer" else 3)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        (reply,) = send("webhook", f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
    assert (reply.status, said in reply.error) == ("failed" if said else "sent", True)


def test_a_redirect_is_not_followed(service, new_service):
    elsewhere = new_service()
    service.usual = (307, {"Location": elsewhere.url}, "")
    assert (send("webhook", service.url)[0].status, elsewhere.bodies) == ("failed", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "slack"}, "notifiers.mine.url needs the environment variable SLACK_WEBHOOK_URL"),
        ({"type": "webhook", "url": "${BAD}"}, "must be a URL"),
        ({"type": "webhook", "url": "http://a.invalid", "headers": {"X": "${BAD}"}}, "printable ASCII"),
    ],
)
def test_a_missing_or_broken_secret_is_refused_before_any_page(monkeypatch, options, message):
    monkeypatch.setenv("BAD", "s3cret\r\nInjected: 1")
    with pytest.raises(InputError, match=message) as refused:
        pager(mine=options)
    assert "s3cret" not in str(refused.value)
