"""The OTLP/HTTP receiver, in front of a real store."""

import asyncio
import gzip
import json
import logging
import socket
import threading
import zlib

import httpx
import pytest
import uvicorn
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.monitor.ingest.ways import counted_losses, stored_checks
from tests.support.delivery import T0, as_json, check, every_field, numbered, stored, stored_ids
from tests.support.otlp import request_of
from vloop_otel.model.errors import StoreError
from vloop_otel.model.validation import well_typed
from vloop_otel.monitor.ingest.admission import FORGET_AFTER_S, MAX_LOOPS, MAX_VALUES
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.server.receiver_wire import JSON, MAX_BODY, PROTOBUF
from vloop_otel.monitor.store.retention import expire
from vloop_otel.otlp.encode import encode_request


class Door:
    """A receiver with a clock that the test sets."""

    def __init__(self, store):
        self.now = T0 / 1e9
        self.receiver = Receiver(store, lambda: self.now)
        self.app = Starlette(routes=self.receiver.routes)

    def post(self, body, media=PROTOBUF, path="/v1/logs", **headers):
        if isinstance(body, list):
            body = request_of(body).SerializeToString() if media == PROTOBUF else json.dumps(as_json(body))
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return TestClient(self.app).post(path, content=body, headers={"content-type": media, **headers})


@pytest.fixture
def door(empty_store):
    return Door(empty_store)


def partial(response):
    assert response.status_code == 200
    return ExportLogsServiceResponse.FromString(response.content).partial_success


@pytest.mark.parametrize(("media", "success"), [(PROTOBUF, b""), (f"{JSON}; charset=utf-8", b"{}")])
def test_every_field_is_stored_as_it_was_sent_and_a_replay_adds_nothing(door, empty_store, media, success):
    for _ in range(2):
        response = door.post([every_field()], media)
        assert (response.status_code, response.content) == (200, success)
        assert media.startswith(response.headers["content-type"])
    assert stored(empty_store) == [every_field() | {"adjusted": ""}]
    assert (door.receiver.counts["stored"], door.receiver.responses[200]) == (2, 2)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("identity", bytes),
    ],
)
def test_a_compressed_body_is_read(door, empty_store, encoding, compress):
    body = compress(request_of([check(1)]).SerializeToString())
    assert door.post(body, content_encoding=encoding).status_code == 200
    assert stored_ids(empty_store) == ["e1"]


def test_json_takes_hex_ids_numbers_either_way_and_unknown_fields(door, empty_store):
    event = check(1)
    del event["ts"]
    request = as_json([event]) | {"later": 1}
    request["resourceLogs"][0]["resource"] = {"attributes": [{"key": "service.name", "value": {"stringValue": "s"}}]}
    record = request["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0]
    record |= {"traceId": "AB" * 16, "spanId": "cd" * 8, "timeUnixNano": str(T0 + 5), "severityNumber": 9, "later": {}}
    record["attributes"] += [
        {"key": "vloop.input_tokens", "value": {"intValue": 12}},
        {"key": "vloop.usd", "value": {"doubleValue": "NaN"}},
        {"key": "vloop.later", "value": {"arrayValue": {}}},
    ]
    assert door.post(json.dumps(request), JSON).json() == {}
    expected = {
        "trace_id": "ab" * 16,
        "span_id": "cd" * 8,
        "ts": T0 + 5,
        "service": "s",
        "input_tokens": 12,
        "usd": None,
    }
    assert stored(empty_store)[0].items() >= expected.items()


@pytest.mark.parametrize("path", ["/v1/logs", "/v1/traces", "/v1/metrics"])
@pytest.mark.parametrize(("media", "body"), [(PROTOBUF, b""), (JSON, b"{}")])
def test_an_empty_request_and_other_signals_succeed(door, path, media, body):
    response = door.post(body, media, path)
    assert (response.status_code, response.content) == (200, body)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"attempt": "two"}, "vloop.attempt must be a whole number"),
        ({"attempt": -1}, "vloop.attempt must be a whole number"),
        ({"input_tokens": 1.5}, "vloop.input_tokens must be a whole number"),
        ({"ts": 2**63 - 1}, "vloop.ts must be a whole number"),
        ({"usd": "free"}, "vloop.usd must be a number"),
        ({"stale": 1}, "vloop.stale must be true or false"),
        ({"reason": 5}, "vloop.reason must be text"),
        ({"kind": "guess"}, "vloop.kind must be one of"),
        ({"run_id": ""}, "vloop.run_id is missing"),
        ({"run_id": "x" * 2000}, "vloop.run_id must be at most"),
    ],
)
def test_a_bad_event_is_a_partial_success_that_names_the_attribute(door, empty_store, fault, named):
    events = [check(1), check(2) | fault, check(3)]
    answer = partial(door.post(events))
    assert (answer.rejected_log_records, stored_checks(empty_store)) == (1, ["e1", "e3"])
    assert counted_losses(empty_store) == {"malformed": 1}
    assert named in answer.error_message
    in_json = {"rejectedLogRecords": "1", "errorMessage": answer.error_message}
    assert door.post(events, JSON).json() == {"partialSuccess": in_json}


def test_an_absurd_measure_is_a_warning_in_the_answer_and_its_step_is_kept(door, empty_store):
    answer = partial(door.post([check(1, input_tokens=-1)]))
    assert (answer.rejected_log_records, stored(empty_store)[0]["input_tokens"]) == (0, None)
    assert answer.error_message == "input_tokens is not from 0 to 4,294,967,295, so it is stored as unknown"
    assert +door.receiver.counts == {"stored": 1, "out_of_range": 1}


def test_the_shipper_passes_on_a_step_whose_measures_no_request_could_hold(door, empty_store):
    event = well_typed(check(1, input_tokens=-1, output_tokens=1e300, max_attempts=10**30, usd=10**400))
    assert partial(door.post(encode_request([event], {}))).rejected_log_records == 0
    unknown = {"input_tokens": None, "output_tokens": None, "max_attempts": 0, "usd": None}
    assert stored(empty_store)[0].items() >= unknown.items()


def test_the_store_counts_a_rejection_once_and_leaves_that_to_our_own_shipper(door, empty_store):
    events = [check(1, attempt=10**6), check(2, usd="free")]
    assert partial(door.post(events, user_agent="vloop-otel")).rejected_log_records == 2
    assert counted_losses(empty_store) == {}
    for _ in range(2):
        door.now += 1
        assert partial(door.post(events)).rejected_log_records == 2
    assert counted_losses(empty_store) == {"out_of_range": 1, "malformed": 1}


def test_an_event_of_a_later_release_is_refused_for_now_and_its_neighbours_are_stored(door, empty_store):
    response = door.post([check(1, v=2, kind="novel", attempt="other type"), check(2)])
    assert (response.status_code, stored_ids(empty_store)) == (503, ["e2"])
    assert "upgrade" in Status.FromString(response.content).message


@pytest.mark.parametrize(
    ("status", "body", "media", "headers"),
    [
        (400, lambda: b"\xff\xff\xff", PROTOBUF, {}),
        (400, lambda: b"{", JSON, {}),
        (400, lambda: b"[]", JSON, {}),
        (400, lambda: b'{"resourceLogs": 5}', JSON, {}),
        (400, lambda: b"[" * 100_000, JSON, {}),
        (400, lambda: b"plain", PROTOBUF, {"content_encoding": "gzip"}),
        (400, lambda: gzip.compress(b"{}")[:-4], JSON, {"content_encoding": "gzip"}),
        (415, lambda: b"", "text/plain", {}),
        (415, lambda: b"", PROTOBUF, {"content_encoding": "br"}),
        (413, lambda: b"", PROTOBUF, {"content_length": str(MAX_BODY + 1)}),
        (413, lambda: iter([bytes(MAX_BODY), b"x"]), PROTOBUF, {}),
        (413, lambda: gzip.compress(bytes(2 * MAX_BODY), 1), PROTOBUF, {"content_encoding": "gzip"}),
        (413, lambda: b"\x0a\x00" * 100_001, PROTOBUF, {}),
        (413, lambda: b"[" + b"{}," * 1_000_000 + b"{}]", JSON, {}),
    ],
)
def test_a_bad_request_gets_its_status_and_a_reason_in_its_own_encoding(door, status, body, media, headers):
    response = door.post(body(), media, **headers)
    assert response.status_code == status
    assert Status.FromString(response.content).message if media == PROTOBUF else response.json()["message"]


def test_while_the_store_fails_the_answer_is_503_and_afterwards_the_batch_is_taken(door, empty_store):
    assert door.post([check(0)]).status_code == 200
    empty_store.execute("DETACH TABLE events")
    try:
        responses = [door.post([check(1)]), Door(empty_store).post([check(1)])]
    finally:
        empty_store.execute("ATTACH TABLE events")
    assert [(response.status_code, response.headers["retry-after"]) for response in responses] == [(503, "2")] * 2
    assert door.post([check(1)]).status_code == 200
    assert stored_ids(empty_store) == ["e0", "e1"]


def at_once(door, batches):
    async def post_all():
        transport = httpx.ASGITransport(door.app)
        async with httpx.AsyncClient(transport=transport, base_url="http://receiver") as client:
            bodies = [request_of(batch).SerializeToString() for batch in batches]
            posts = (client.post("/v1/logs", content=body, headers={"content-type": PROTOBUF}) for body in bodies)
            return await asyncio.gather(*posts)

    return asyncio.run(post_all())


def test_requests_that_share_an_insert_are_acknowledged_only_if_it_succeeds(door, empty_store, monkeypatch):
    insert, sizes = empty_store.insert, []

    def fail_the_first_shared_one(name, rows):
        sizes.append(len(rows))
        if len(rows) > 1 and sum(size > 1 for size in sizes) == 1:
            raise StoreError("too many parts")
        insert(name, rows)

    monkeypatch.setattr(empty_store, "insert", fail_the_first_shared_one)
    statuses = [answer.status_code for answer in at_once(door, [[check(number)] for number in range(60)])]
    assert statuses.count(503) > 1
    assert stored_ids(empty_store) == [f"e{number}" for number, status in enumerate(statuses) if status == 200]


def test_requests_that_share_an_insert_each_hear_of_their_own_rejections(door):
    batches = [[check(number), *[check(number + 100, attempt=10**6)] * (number % 3)] for number in range(9)]
    assert [partial(answer).rejected_log_records for answer in at_once(door, batches)] == [0, 1, 2] * 3


def test_a_receiver_that_holds_too_much_asks_senders_to_wait(door, monkeypatch):
    monkeypatch.setattr("vloop_otel.monitor.server.receiver.MAX_HELD_BYTES", 25_000)
    batches = [[check(number, content="x" * 10_000)] for number in range(4)]
    assert sorted(answer.status_code for answer in at_once(door, batches)) == [200, 200, 503, 503]
    assert door.post(batches[3]).status_code == 200


def test_loops_over_the_limit_are_rejected_until_others_have_gone_quiet(door, empty_store):
    assert partial(door.post([check(n, loop=f"loop-{n}") for n in range(MAX_LOOPS + 5)])).rejected_log_records == 5
    restarted = Door(empty_store)
    answer = partial(restarted.post([check(1, loop="new"), check(2, loop="loop-7")]))
    assert (answer.rejected_log_records, "1,000 loops" in answer.error_message) == (1, True)
    restarted.now += FORGET_AFTER_S + 1
    assert partial(restarted.post([check(1, loop="new")])).rejected_log_records == 0


def test_two_running_servers_share_the_limit_on_loops(door, empty_store):
    other = Door(empty_store)
    for server, first, count, rejected in (door, 0, 1, 0), (other, 1, MAX_LOOPS - 2, 0), (door, MAX_LOOPS, 5, 4):
        answer = partial(server.post([check(n, loop=f"loop-{n}") for n in range(first, first + count)]))
        assert answer.rejected_log_records == rejected


def test_values_over_the_limit_are_folded_so_that_totals_stay_exact(door, empty_store):
    events = [check(number, variant=f"request-{number}") for number in range(MAX_VALUES + 30)]
    assert partial(door.post([*events, check(999, loop="calm", variant="b")])).rejected_log_records == 0
    assert [event["variant"] for event in stored(empty_store)[MAX_VALUES:]] == ["(other)"] * 30 + ["b"]
    assert door.receiver.counts["folded"] == 30


def test_a_run_older_than_the_retention_is_rejected_aloud(door, empty_store):
    expire(empty_store, door.now, events_days=1, rollups_days=None)
    answer = partial(door.post([check(1, started_at=T0 - 9 * 86400 * 10**9), check(2)]))
    assert (answer.rejected_log_records, stored_checks(empty_store)) == (1, ["e2"])
    assert "retention" in answer.error_message


def test_the_stock_sdk_can_send_and_its_other_logs_are_ignored_without_error(door, empty_store, caplog):
    server = uvicorn.Server(uvicorn.Config(door.app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/logs"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        provider = LoggerProvider(Resource({"service.name": "stock"}))
        provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(url, compression=Compression.Gzip)))
        logger = provider.get_logger("application")
        for number in range(3):
            logger.emit(attributes={f"vloop.{name}": value for name, value in check(number).items()})
            logger.emit(body={"nested": [1, b"2"]}, attributes={"vloop.run_id": "r", "tags": ["a", "b"]})
        logger.emit(body="vloop.kind")
        provider.shutdown()
        server.should_exit = True
        thread.join()
    assert [(event["id"], event["service"]) for event in stored(empty_store)] == [(id, "stock") for id in numbered(3)]
    assert +door.receiver.counts == {"stored": 3, "ignored": 4}
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
