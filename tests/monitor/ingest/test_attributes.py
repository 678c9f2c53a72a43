"""Environments and attributes, as senders other than ours may give them."""

import json
import time

import pytest

from tests.monitor.ingest.ways import ATTRIBUTES, MAP, counted_losses, create_logs, export
from tests.support.delivery import as_json, check, stored
from vloop_otel.journal.files import journal_folder
from vloop_otel.model.attributes import MAX_VALUE
from vloop_otel.monitor.doctor.stored import events as findings
from vloop_otel.monitor.ingest.admission import MAX_VALUES, Admission
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store.feed import feed_for, install
from vloop_otel.monitor.store.write import as_table
from vloop_otel.otlp.decode_json import decode_json
from vloop_otel.otlp.decode_protobuf import decode_protobuf
from vloop_otel.otlp.encode import encode_request

WIRE = ["protobuf", "json", MAP, "JSON"]


def send(store, way, events, resource=None, folder=None):
    if way == "journal":
        journal_folder(folder).mkdir(parents=True)
        (journal_folder(folder) / "a.1.v1.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        take_journal(store, folder)
    elif way == "protobuf":
        Admission(store).write(as_table(decode_protobuf(encode_request(events, resource or {})).events))
    elif way == "json":
        request = as_json(events)
        pairs = [{"key": key, "value": {"stringValue": value}} for key, value in (resource or {}).items()]
        request["resourceLogs"][0]["resource"] = {"attributes": pairs}
        Admission(store).write(as_table(decode_json(json.dumps(request).encode()).events))
    else:
        export(store, events, typed=way == "JSON", resource=resource)


@pytest.fixture
def store(empty_store, way):
    if way in (MAP, "JSON"):
        create_logs(empty_store, way, with_resource=True)
        install(empty_store, feed_for(empty_store, "otel.otel_logs"))
    return empty_store


def warnings(store):
    return "\n".join(finding.message for finding in findings(store, Settings(), time.time()))


@pytest.mark.parametrize("way", ["journal", *WIRE])
def test_every_step_is_kept_with_only_its_valid_attributes(store, way, tmp_path):
    full = json.dumps(dict.fromkeys("abcdefgh", "x" * MAX_VALUE), separators=(",", ":"))
    unfit = [json.dumps({"a": text}) for text in ("x" * 300 + "1", "x" * 300 + "2", "(other)", "a\nb")]
    texts = [full, *(text for text, _ in ATTRIBUTES), *unfit]
    send(store, way, [check(n, attributes=text) for n, text in enumerate(texts)], folder=tmp_path)

    found = [event for event in stored(store) if event["kind"] == "check"]
    assert [event["attributes"] for event in found[:-4]] == [full, *(kept for _, kept in ATTRIBUTES)]
    cut = {json.loads(event["attributes"])["a"] for event in found[-4:]}
    assert len(cut - {"(other)"}) == 4
    assert all(len(value) <= MAX_VALUE and value.isprintable() for value in cut)
    assert [event["adjusted"] for event in found] == [""] * 4 + ["attributes"] * (len(texts) - 4)
    assert f"{len(texts) - 4} events had `attributes`" in warnings(store)


@pytest.mark.parametrize("way", WIRE)
def test_the_resource_gives_the_environment_that_an_event_lacks(store, way):
    send(store, way, [check(1), check(2, environment="own")], {"deployment.environment.name": "eu/prod"})
    send(store, way, [check(3)], {"deployment.environment": "staging"})
    send(store, way, [check(4)], {"deployment.environment": "old", "deployment.environment.name": "new"})
    send(store, way, [check(5)], {"host.name": "a"})
    assert [event["environment"] for event in stored(store)] == ["eu/prod", "own", "staging", "new", ""]


def test_environments_beyond_the_limit_are_refused_and_never_merged(empty_store):
    send(empty_store, "json", [check(n, environment=f"pr-{n}") for n in range(MAX_VALUES + 5)])
    send(empty_store, "json", [check(1000, environment="pr-0"), check(1001)])
    found = [event["environment"] for event in stored(empty_store) if event["kind"] == "check"]
    assert found == [*(f"pr-{n}" for n in range(MAX_VALUES)), "pr-0", ""]
    assert counted_losses(empty_store) == {"too_many_environments": 5}
