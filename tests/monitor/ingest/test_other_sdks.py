"""Events from any OpenTelemetry SDK, which come without ids, numbers, fingerprints or prices, and with secrets."""

import json

import pytest
from google.protobuf.json_format import MessageToJson, Parse
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from starlette.applications import Starlette
from starlette.testclient import TestClient

import vloop_otel as vloop
from tests.monitor.ingest.ways import MAP, counted_losses, create_logs, export
from tests.support.delivery import T0, as_json, check, stored
from tests.support.otlp import request_of
from vloop_otel.monitor.ingest import finishing
from vloop_otel.monitor.ingest.backfill import backfill
from vloop_otel.monitor.ingest.inbox import take_inbox
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.server.receiver_wire import JSON, PROTOBUF
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.feed import feed_for, install
from vloop_otel.otlp.encode import encode_request

pytestmark = pytest.mark.slow

MS = T0 // 10**6
SECRET = "sk-" + "a1B2c3D4" * 5


def post(store, body, media=PROTOBUF, path="/v1/logs"):
    client = TestClient(Starlette(routes=Receiver(store).routes))
    return client.post(path, content=body, headers={"content-type": media})


@pytest.fixture(params=["protobuf", "json", "feed", "json-feed"])
def send(request, empty_store):
    if "feed" in request.param:
        create_logs(empty_store, MAP if request.param == "feed" else "JSON")
        install(empty_store, feed_for(empty_store, "otel.otel_logs"))

    def send(*events):
        if "feed" in request.param:
            export(empty_store, events, typed=request.param == "json-feed")
            take_inbox(empty_store)
        elif request.param == "json":
            post(empty_store, json.dumps(as_json(events)), JSON).raise_for_status()
        else:
            post(empty_store, request_of(events).SerializeToString()).raise_for_status()

    return send


def small(kind, at=0, run_id="a", **fields):
    return {"kind": kind, "loop": "sql", "run_id": run_id, "ts": MS + at, **fields}


def runs(store):
    refresh(store, T0 / 1e9 + 60)
    return [
        tuple(row.values()) for row in store.rows("SELECT outcome, attempts, stuck FROM runs FINAL ORDER BY run_id")
    ]


def test_causes_secrets_and_prices_come_out_as_from_the_decorators(send, empty_store):
    frames = '  File "app.py", line 3, in f\n    f()\n' * 3000
    reasons = [f"401 for key {SECRET}", f"Traceback (most recent call last):\n{frames}KeyError: 'price'", "", "late"]
    usage = {"input_tokens": 1200, "output_tokens": 300, "cached_tokens": 1000}
    with vloop.testing.capture() as seen, vloop.run("sql", attributes={"key": SECRET}):
        vloop.generate(lambda: vloop.usage(**usage), model="gpt-4o")()
        for reason in reasons:
            vloop.verify(
                lambda reason=reason: vloop.Verdict(False, reason, code="SLOW" if reason == "late" else None)
            )()

    checks = [small("check", n + 2, verdict="rejected", reason=reason) for n, reason in enumerate(reasons)]
    checks[-1]["fingerprint"] = "SLOW"
    start = small("start", attributes=json.dumps({"key": SECRET}))
    send(start, small("generate", 1, model="gpt-4o", content=f"token = '{SECRET}'", **usage), *checks)

    def results(events):
        names = "kind", "usd", "reason", "fingerprint", "template", "signature", "attributes"
        return [[event.get(name) or None for name in names] for event in events]

    assert results(stored(empty_store)) == results(seen.events[:-1])
    assert stored(empty_store)[1]["usd"] > 0
    assert SECRET not in repr(stored(empty_store))


def test_a_task_and_an_error_are_scrubbed_too(send, empty_store):
    send(small("start", task=f"rotate {SECRET}"), small("end", 1, error=f"401 for {SECRET}"))
    start, end = stored(empty_store)
    assert (start["task"], end["error"]) == ("rotate <secret>", "401 for <secret>")


def test_a_run_is_put_together_from_events_that_come_apart_late_and_twice(send, empty_store):
    events = [
        small("start"),
        *(small("generate", 10, duration_s=0.0109), small("check", 20, verdict="rejected", reason="no table")),
        *(small("generate", 30, duration_s=0.0109), small("check", 40, verdict="rejected", reason="no table")),
        *(small("generate", 50), small("check", 60, verdict="accepted"), small("end", 70)),
    ]
    for part in events[5:], events[:3], events[2:6]:
        send(*part)
        runs(empty_store)
    assert runs(empty_store) == [("accepted", 3, True)]
    assert len(stored(empty_store)) == len(events)


def test_steps_within_one_tick_of_the_clock_all_count_in_the_order_sent(send, empty_store):
    tries = [small("generate"), small("check", verdict="rejected")] * 4
    attempts = [small("attempt", run_id="b", verdict=verdict) for verdict in ("rejected", "rejected", "accepted")]
    for _ in range(2):
        send(*tries, small("end"), *attempts, small("end", run_id="c", error="TypeError"))
    assert runs(empty_store) == [("exhausted", 4, False), ("accepted", 3, False), ("error", 0, False)]


def test_attempts_that_are_numbered_from_zero_all_count(send, empty_store):
    for number, verdict in enumerate(("rejected", "rejected", "accepted")):
        at = 20 * number
        send(small("generate", at, attempt=number), small("check", at + 10, attempt=number, verdict=verdict))
        send(small("attempt", at, run_id="b", attempt=number, verdict=verdict))
    send(small("end", 60))
    assert runs(empty_store) == [("accepted", 3, False)] * 2


def test_a_time_may_be_in_any_unit_and_a_whole_number_may_be_a_double(send, empty_store):
    times = [T0 // 10**9, T0 / 1e9, MS, float(MS), T0 // 1000, float(T0), str(T0), "2026-09-21T16:13:20+02:00"]
    for n, at in enumerate(times):  # a JSON column gives one type to a whole insert
        send(small("attempt", run_id=str(n), ts=at, started_at=at, attempt=2.0, input_tokens=7.0))
    events = stored(empty_store)
    assert [(e["ts"], e["started_at"], e["attempt"], e["input_tokens"]) for e in events] == [(T0, T0, 2, 7)] * len(
        times
    )


def test_what_cannot_be_derived_is_counted_as_lost(send, empty_store):
    send(small("check", run_id=""), small("check", ts="soon"), small("guess"))
    assert counted_losses(empty_store) == {"malformed": 3}


def test_a_backfill_finishes_records_and_the_inbox_keeps_none(empty_store):
    create_logs(empty_store)
    export(empty_store, [small("attempt", verdict="rejected", reason=SECRET)])
    for _ in range(2):
        assert backfill(empty_store, feed_for(empty_store, "otel.otel_logs")).events == 1
    assert runs(empty_store) == [("exhausted", 1, False)]
    empty_store.execute("OPTIMIZE TABLE inbox FINAL")
    assert empty_store.value("SELECT count() FROM inbox") == 0


@pytest.mark.parametrize(("scope", "set_aside"), [("vloop_otel", 0), ("my-app", 1)])
def test_the_feed_trusts_only_our_own_shipper_to_have_scrubbed(empty_store, scope, set_aside):
    create_logs(empty_store)
    empty_store.execute(f"ALTER TABLE otel.otel_logs ADD COLUMN ScopeName String DEFAULT '{scope}'")
    install(empty_store, feed_for(empty_store, "otel.otel_logs"))
    empty_store.execute(
        "INSERT INTO otel.otel_logs (Timestamp, LogAttributes) SELECT now64(9), "
        "JSONExtract({given:String}, 'Map(String, String)')",
        given=json.dumps({f"vloop.{name}": str(value) for name, value in check(1, content=SECRET).items()}),
    )
    assert len(stored(empty_store)) == 1 - set_aside
    take_inbox(empty_store)
    assert [SECRET in event["content"] for event in stored(empty_store)] == [not set_aside]


def test_only_what_our_own_shipper_left_undone_is_looked_at_again(empty_store, monkeypatch):
    seen, finish = [], finishing._clean
    monkeypatch.setattr(finishing, "_clean", lambda event: (seen.append(event["id"]), finish(event)))
    done = check(1, verdict="rejected", reason="no", fingerprint="f", template="no", model="m", input_tokens=1, usd=1.0)
    post(empty_store, encode_request([done, check(2, verdict="rejected", reason="no")], {}))
    assert seen == ["e2"]


def other_signals():
    spans, points = traces.ExportTraceServiceRequest(), metrics.ExportMetricsServiceRequest()
    for name in "abc":
        spans.resource_spans.add().scope_spans.add().spans.add(name=name)
    scope = points.resource_metrics.add().scope_metrics.add()
    for data in scope.metrics.add().sum, scope.metrics.add().exponential_histogram:
        data.data_points.add()
        data.data_points.add()
    return {
        "traces": (spans, traces.ExportTraceServiceResponse, "rejected_spans", 3),
        "metrics": (points, metrics.ExportMetricsServiceResponse, "rejected_data_points", 4),
    }


@pytest.mark.parametrize("media", [PROTOBUF, JSON])
@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_the_reply_says_that_other_signals_are_dropped(empty_store, signal, media):
    request, response, field, count = other_signals()[signal]
    body = MessageToJson(request) if media == JSON else request.SerializeToString()
    reply = post(empty_store, body, media, f"/v1/{signal}").raise_for_status()
    partial = (Parse(reply.text, response()) if media == JSON else response.FromString(reply.content)).partial_success
    assert getattr(partial, field) == count
    assert f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT" in partial.error_message
    assert post(empty_store, b"\xff\xff", media, f"/v1/{signal}").status_code == 400
