"""Shipping over HTTP, against a backend whose answers are scripted."""

import os
import random
import shutil
import threading
import time
from email.utils import formatdate

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

from tests.support.delivery import T0, check, drain, every_field, ids, lost, numbered
from tests.support.otlp import Backend, attributes_of, events_in, protobuf, records_in
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr("vloop_otel.runtime.shipping.shipper._HURRIED_RETRY_S", 0.001)


def test_every_field_arrives_as_an_attribute_of_a_standard_log_record(open_delivery, backend, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment=eu%20west")
    delivery = open_delivery(backend.url)
    delivery.record(every_field())
    assert delivery.flush(30)
    (post,) = backend.posts
    (record,) = records_in(post.body)
    assert post.path == "/v1/logs"
    assert [(k, type(v), v) for k, v in backend.events[0].items()] == [
        (k, type(v), v) for k, v in every_field().items()
    ]
    assert (record.time_unix_nano, record.event_name, record.severity_number) == (T0 + 1, "vloop.check", 9)
    assert (record.trace_id.hex(), record.span_id.hex()) == ("ab" * 16, "cd" * 8)
    resource = ExportLogsServiceRequest.FromString(post.body).resource_logs[0].resource
    assert attributes_of(resource) == {
        "deployment.environment": "eu west",
        "deployment.environment.name": every_field()["environment"],
        "service.name": every_field()["service"],
    }


def test_events_are_shipped_priced_and_without_a_flush(open_delivery, backend, monkeypatch):
    monkeypatch.setattr("vloop_otel.runtime.shipping.shipper.INTERVAL_S", 0.01)
    open_delivery(backend.url).record(check(1, model="gpt-4o", input_tokens=1000, output_tokens=100))
    assert wait_until(lambda: backend.events)[0]["usd"] > 0


@pytest.mark.parametrize("answer", [429, 502, 503, 504, 500, 401, 404, (302, {"location": "/login"}, b""), None])
def test_a_batch_is_held_and_sent_again_after_a_failure(open_delivery, backend, contained_faults, answer):
    backend.script.extend([answer] * 3)
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    assert [event["id"] for event in backend.events] == ["e1"]
    assert contained_faults.popitem()[1] == 3


def test_a_web_page_is_no_acknowledgement(open_delivery, backend, contained_faults):
    backend.script.append((200, {"content-type": "text/html"}, b"<html>Sign in</html>"))
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    assert len(backend.posts) == 2
    assert contained_faults.pop("the backend does not take events")


def test_a_wrong_token_loses_nothing_however_long_it_lasts(open_delivery, backend, contained_faults, caplog):
    backend.script.extend([protobuf(401, Status(message="bad\x1b token"))] * 30)
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    assert [event["id"] for event in backend.events] == ["e1"]
    assert "HTTP 401 bad  token" in caplog.text
    assert contained_faults.pop("the backend does not take events")


@pytest.mark.parametrize("form", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)], ids=["s", "date"])
def test_even_a_flush_obeys_retry_after(open_delivery, backend, contained_faults, form):
    backend.respond = lambda post: 200 if backend.posts[1:] else (429, {"retry-after": form()}, b"")
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    first, second = backend.posts
    assert second.at - first.at >= 0.9
    assert contained_faults.pop("the backend asks to wait")


def test_a_partial_success_is_not_sent_again_and_becomes_a_loss(open_delivery, backend, contained_faults, caplog):
    partial = ExportLogsServiceResponse(partial_success={"rejected_log_records": 2, "error_message": "over quota"})
    backend.script.append(protobuf(200, partial))
    delivery = open_delivery(backend.url)
    for number in range(5):
        delivery.record(check(number))
    assert not delivery.flush(30)
    assert not delivery.flush(30)
    assert (ids(backend.events), lost(backend.events)) == (numbered(5), {"rejected": 2})
    assert "over quota" in caplog.text
    assert contained_faults.pop("the backend rejected some events")


@pytest.mark.parametrize("status", [400, 500])
def test_a_batch_refused_for_good_is_set_aside_and_can_be_sent_later(
    open_delivery, backend, directory, contained_faults, status
):
    backend.respond = lambda post: status if b"poison" in post.body else 200
    delivery = open_delivery(backend.url)
    delivery.record(check(1, reason="poison"))
    assert not delivery.flush(30)
    delivery.record(check(2))
    assert delivery.flush(30)
    assert (ids(backend.events), lost(backend.events)) == (["e2"], {"refused": 1})

    backend.respond = lambda post: 200
    (aside,) = (directory / "journal").glob("*.refused")
    aside.rename(aside.with_suffix(".jsonl"))
    assert delivery.flush(30)
    assert ids(backend.events) == ["e2", "e1"]
    assert contained_faults.pop("the backend refused a batch") == 1
    contained_faults.pop("the backend does not take events", None)


@pytest.mark.parametrize("status", [401, 404, 500])
def test_a_collector_whose_upstream_fails_costs_no_event(open_delivery, backend, contained_faults, status):
    backend.respond = lambda post: status if records_in(post.body) and len(backend.posts) < 40 else 200
    delivery = open_delivery(backend.url)
    for number in range(5):
        delivery.record(check(number))
    assert delivery.flush(30)
    assert [event["id"] for event in backend.events] == numbered(5)
    assert contained_faults.pop("the backend does not take events")


@pytest.mark.parametrize("seed", range(3))
def test_a_backend_that_fails_at_random_costs_no_event(open_delivery, backend, contained_faults, seed):
    chance = random.Random(seed)
    backend.script.extend([500] * 8)
    backend.respond = lambda post: 500 if records_in(post.body) and chance.random() < 0.7 else 200
    delivery = open_delivery(backend.url)
    for number in range(10):
        delivery.record(check(number))
        assert delivery.flush(30)
    assert [event["id"] for event in backend.events] == numbered(10)
    assert contained_faults.pop("the backend does not take events")


@pytest.mark.parametrize("status", [400, 403, 500])
def test_only_the_event_that_always_fails_is_set_aside_even_by_a_busy_backend(
    open_delivery, backend, contained_faults, status
):
    def respond(post):
        return 503 if len(backend.posts) in (2, 9, 15) else status if b"poison" in post.body else 200

    backend.respond = respond
    earlier = open_delivery()
    for number in range(32):
        earlier.record(check(number, task="poison" * (number == 31)))
    earlier.close()
    delivery = open_delivery(backend.url)
    assert not delivery.flush(30)
    assert not delivery.flush(30)
    assert (ids(backend.events), lost(backend.events)) == (numbered(31), {"refused": 1})
    assert contained_faults.pop("the backend refused a batch") == 1
    contained_faults.clear()


def test_a_reply_that_drips_does_not_hold_up_shipping(open_delivery, backend, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1000")
    backend.script.append((200, {}, backend.drip(0.01)))
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(20)


@pytest.mark.parametrize("ships", [False, True])
def test_flush_is_false_from_a_failed_write_until_later_events_are_safe(
    open_delivery, backend, directory, contained_faults, ships
):
    delivery = open_delivery(backend.url * ships)
    shutil.rmtree(directory, ignore_errors=True)
    directory.write_text("a file in the way")
    delivery.record(check(1))
    assert [delivery.flush(30), delivery.flush(30)] == [False, False]
    directory.unlink()
    delivery.record(check(2))
    assert delivery.flush(30)
    assert lost(backend.events if ships else drain(directory)) == {"write_failed": 1}
    assert contained_faults.pop("the journal cannot be written")


def test_flush_is_false_if_the_folder_was_deleted_with_events_in_it(open_delivery, backend, directory, monkeypatch):
    monkeypatch.setattr("vloop_otel.runtime.shipping.shipper.INTERVAL_S", 600)
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    shutil.rmtree(directory)
    assert delivery.flush(30)
    delivery.record(check(2))
    shutil.rmtree(directory)
    assert not delivery.flush(30)


def test_flush_is_false_if_another_process_dropped_our_events_at_the_cap(open_delivery, contained_faults):
    ours, theirs = open_delivery(max_bytes=2**16), open_delivery(max_bytes=2**16)
    for number in range(20):
        ours.record(check(number))
    assert ours.flush(30)
    for number in range(600):
        theirs.record(check(number))
    assert not ours.flush(30)
    assert contained_faults.pop("the journal is full")


def test_a_backend_that_refuses_everything_does_not_hear_of_it_forever(open_delivery, backend, contained_faults):
    backend.respond = lambda post: 400
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    for _ in range(4):
        assert not delivery.flush(30)
    assert len(backend.posts) == contained_faults.pop("the backend refused a batch") == 2


def test_a_batch_that_is_too_large_is_split_down_to_the_event_at_fault(open_delivery, backend, contained_faults):
    backend.respond = lambda post: 413 if len(post.body) > 3000 else 200
    delivery = open_delivery(backend.url)
    for number in range(40):
        delivery.record(check(number, content="x" * 5000 * (number == 39)))
    assert not delivery.flush(30)
    assert not delivery.flush(30)
    assert (ids(backend.events), lost(backend.events)) == (numbered(39), {"refused": 1})
    assert contained_faults.pop("the backend refused a batch") == 1


def test_a_large_batch_is_split_for_a_gateway_that_hangs_up_on_it(open_delivery, backend):
    backend.respond = lambda post: None if len(post.body) > 1_000_000 else 200
    delivery = open_delivery(backend.url)
    for number in range(20):
        delivery.record(check(number, content="x" * 60_000))
    assert delivery.flush(30)
    assert ids(backend.events) == numbered(20)


def test_flush_returns_by_its_deadline_on_a_hung_backend_and_a_command_still_reads(open_delivery, backend, directory):
    released = threading.Event()
    backend.respond = lambda post: released.wait(60) and 200
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert not delivery.flush(0.1)
    wait_until(lambda: backend.posts)
    assert ids(drain(directory)) == ["e1"]
    released.set()
    assert delivery.flush(30)


def test_a_command_takes_nothing_away_from_a_backend_that_is_down(
    open_delivery, backend, dead_url, directory, contained_faults
):
    earlier = open_delivery(dead_url, service="earlier")
    earlier.record(check(1))
    earlier.close()
    assert contained_faults.pop("the backend cannot be reached")
    assert [event["kind"] for event in drain(directory)] == ["check", "exit"]
    assert drain(directory) == []

    assert open_delivery(backend.url).flush(30)
    assert [(event["kind"], event["service"]) for event in backend.events] == [
        ("check", "earlier"),
        ("exit", "earlier"),
    ]
    assert os.listdir(directory / "journal") == []


def test_what_the_cap_drops_after_a_command_stored_it_is_a_loss_only_to_the_backend(
    open_delivery, backend, directory, contained_faults, monkeypatch
):
    monkeypatch.setattr("vloop_otel.runtime.shipping.shipper.INTERVAL_S", 600)
    delivery = open_delivery(backend.url, max_bytes=2**16)
    stored = []
    for number in range(1000):
        delivery.record(check(number))
        if number % 100 == 99:
            stored += drain(directory)
    assert not delivery.flush(30)
    assert (ids(stored), lost(stored)) == (numbered(1000), {})
    assert ids(backend.events) == numbered(lost(backend.events)["unsent"], 1000)
    assert contained_faults.pop("the journal is full")


def test_a_live_writer_is_shipped_only_to_its_own_destination(open_delivery, backend):
    with Backend() as other:
        open_delivery().record(check(1))
        theirs = open_delivery(other.url)
        theirs.record(check(2))
        assert open_delivery(backend.url).flush(30)
        theirs.close()
    assert (ids(backend.events), ids(other.events)) == ([], ["e2"])


def test_shippers_that_share_a_folder_send_each_event_once(open_delivery, backend):
    for number in range(150):
        gone = open_delivery()
        gone.record(check(number))
        gone.close()
    shippers = [open_delivery(backend.url) for _ in range(3)]
    threads = [threading.Thread(target=shipper.flush, args=(30,)) for shipper in shippers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(ids(backend.events)) == sorted(numbered(150))
    assert len(backend.of_kind("exit")) == 150
    assert max(len(events_in(post.body)) for post in backend.posts) > 20


def test_with_no_writable_folder_events_are_still_shipped(
    open_delivery, backend, directory, contained_faults, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(directory.parent))
    directory.write_text("a file in the way")
    delivery = open_delivery(backend.url)
    delivery.record(check(1))
    assert delivery.flush(30)
    assert ids(backend.events) == ["e1"]
    assert contained_faults.pop("the journal's folder cannot be written")
