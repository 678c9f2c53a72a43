"""Seeded property tests: whatever the bytes, readers end, and what they give the store can take."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import orjson
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.delivery import as_json, check, drain, every_field, ids, stored
from tests.support.otlp import events_in, request_of
from vloop_otel.journal.files import Header
from vloop_otel.model.events import MAX_COUNT, MAX_TIME, Event
from vloop_otel.model.validation import well_typed
from vloop_otel.monitor.ingest.admission import Admission
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import as_table
from vloop_otel.otlp.decode import BadRequestError, TooLargeError
from vloop_otel.otlp.decode_json import decode_json
from vloop_otel.otlp.decode_protobuf import decode_protobuf
from vloop_otel.otlp.encode import encode_request

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

edges = st.sampled_from([0, 1, MAX_COUNT, MAX_COUNT + 1, MAX_TIME, MAX_TIME + 1, "end", "label", "\0", "x" * 1025])
scalars = edges | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=8)
anything = st.recursive(
    st.none() | scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
changes = st.dictionaries(st.sampled_from(list(Event.__annotations__)), scalars, max_size=2)
event = changes.map(lambda changed: every_field() | changed)
events = st.lists(event, min_size=1, max_size=4)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.binary(max_size=6)), min_size=1, max_size=3)


def damaged(data, edits):
    for share, removed, inserted in edits:
        place = int(share * len(data))
        data = data[:place] + inserted + data[place + removed :]
    return data


def acceptable(events):
    kept = []
    for event in events:
        with suppress(ValueError):
            kept.append(well_typed(event))
    return kept


def read(data, cursor=b""):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "journal")
        folder.mkdir()
        (folder / "w.1.v1.jsonl").write_bytes(data)
        (folder / "w.1.v1.stored").write_bytes(cursor)
        found = drain(folder.parent)
        assert drain(folder.parent) == []
    return found


@seeded
@given(edits, st.binary(max_size=8))
def test_damage_to_a_journal_costs_only_the_lines_that_it_touches(edits, cursor):
    lines = [orjson.dumps(check(number)) for number in range(8)]
    data = damaged(Header("shop", "", 1).line() + b"\n".join(lines) + b"\n", edits)
    found = read(data, b"?" + cursor)
    assert found == acceptable(found)
    assert set(ids(found)) >= {f"e{number}" for number, line in enumerate(lines) if line in data.split(b"\n")}


@seeded
@given(st.lists(st.binary(max_size=40) | (anything | event).map(orjson.dumps), max_size=4))
def test_any_lines_in_a_journal_give_only_well_typed_events(lines):
    found = read(b"\n".join([*lines, orjson.dumps(check(77))]))
    assert found == acceptable(found)
    assert "e77" in ids(found)


@seeded
@given(events)
def test_the_journal_and_both_encodings_accept_the_same_events(events):
    # In these fields the wire falls back on the record's own.
    events = [event | {"ts": 1, "service": "shop"} for event in events]
    # And these it may leave to the monitor.
    derived = {"v": 1, "id": "e", "started_at": 1}
    events = [event | {name: value for name, value in derived.items() if not event.get(name)} for event in events]
    expected = acceptable(events)
    assert decode_protobuf(request_of(events).SerializeToString()).events == expected
    finite = [{k: None if v != v or v in (1e999, -1e999) else v for k, v in event.items()} for event in events]
    if finite == events:
        assert decode_json(json.dumps(as_json(events)).encode()).events == expected


@seeded
@given(events)
def test_what_we_encode_is_read_back_alike_by_protobuf_and_by_our_decoder(events):
    expected = acceptable(event | {"service": "shop"} for event in events)
    body = encode_request(expected, {})
    assert events_in(body) == decode_protobuf(body).events == expected


@settings(seeded, max_examples=300)
@given(edits, st.booleans())
def test_a_damaged_request_is_refused_or_gives_only_well_typed_events(edits, in_json):
    sent = [every_field(), check(2)]
    body = orjson.dumps(as_json(sent)) if in_json else encode_request(sent, {})
    with suppress(BadRequestError, TooLargeError):
        found = (decode_json if in_json else decode_protobuf)(damaged(body, edits)).events
        assert found == acceptable(found)


@settings(seeded, max_examples=200)
@given(st.integers(0, 10), anything)
def test_json_of_any_shape_at_any_depth_is_refused_or_read(depth, value):
    request = parent = as_json([check(1)])
    *path, last = ["resourceLogs", 0, "scopeLogs", 0, "logRecords", 0, "attributes", 4, "value", "stringValue"][
        : depth + 1
    ]
    for step in path:
        parent = parent[step]
    parent[last] = value
    with suppress(BadRequestError):
        found = decode_json(orjson.dumps(request)).events
        assert found == acceptable(found)


def test_the_store_takes_and_counts_whatever_passes_the_checks(empty_store):
    passed = []

    @settings(seeded, max_examples=150)
    @given(events)
    def collect(events):
        passed.extend(acceptable(events))

    collect()
    most = {name: MAX_COUNT for name, kind in Event.__annotations__.items() if kind is int and name != "v"}
    extremes = [every_field() | most | {"ts": time, "started_at": time, "usd": 1e308} for time in (1, MAX_TIME)]
    unique = [event | {"id": str(number)} for number, event in enumerate(passed + acceptable(extremes))]
    Admission(empty_store).write(as_table(unique))
    refresh(empty_store)
    assert len(stored(empty_store)) == len(passed) + 2 > 50
