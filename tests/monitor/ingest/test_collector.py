"""The feed from the Collector's logs table. The table is made here, with the exporter's columns."""

import json
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from tests.support.delivery import T0, check, every_field, stored, stored_ids
from vloop_otel.cli.app import app
from vloop_otel.journal.files import exit_event, loss_event
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.ingest.collector import Backfilled, Feed, backfill, feed_for, install
from vloop_otel.monitor.store.write import write_events

MAP = "Map(LowCardinality(String), String)"
DAY = 86400 * 10**9


def create_logs(store, attributes=MAP):
    store.execute("DROP VIEW IF EXISTS events_from_otel_otel_logs")
    store.execute("DROP DATABASE IF EXISTS otel")
    store.execute("CREATE DATABASE otel")
    store.execute(
        "CREATE TABLE otel.otel_logs (Timestamp DateTime64(9), TraceId String, SpanId String, Body String, "
        f"ServiceName LowCardinality(String), LogAttributes {attributes}) "
        "ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, Timestamp)"
    )


def export(store, events, *, typed=False):
    """As the exporter does: values as text for a Map column, and as they are for a JSON one."""
    rows = []
    for event in events:
        text = {f"vloop.{k}": v if typed or isinstance(v, str) else json.dumps(v) for k, v in event.items()}
        seconds, nanoseconds = divmod(event.get("ts", T0), 10**9)
        row = {"Timestamp": f"{seconds}.{nanoseconds:09}", "ServiceName": "shop", "LogAttributes": text | {"host": "a"}}
        rows.append(json.dumps(row))
    columns = ", ".join(f"{row['name']} {row['type']}" for row in store.rows("DESCRIBE otel.otel_logs"))
    insert = "INSERT INTO otel.otel_logs SELECT * FROM format(JSONEachRow, {columns:String}, {rows:String})"
    store.execute(insert, columns=columns, rows="\n".join(rows))


@pytest.mark.parametrize("attributes", [MAP, "JSON"])
def test_the_view_stores_the_same_rows_as_the_receiver(emptied, attributes):
    others = [
        check(2, version="2026-03-04", task="007"),
        exit_event("p", T0 + 3),
        loss_event("n", "refused", 4, T0 + 4),
    ]
    events = [every_field(), *(event | {"service": "shop"} for event in others)]
    write_events(emptied, events)
    expected = stored(emptied)
    emptied.execute("TRUNCATE TABLE events")

    create_logs(emptied, attributes)
    for _ in range(2):
        install(emptied, feed_for(emptied, "otel.otel_logs"))
        export(emptied, [every_field(), *others], typed=attributes == "JSON")
    assert stored(emptied) == expected


def test_no_record_can_fail_the_collectors_insert(emptied):
    create_logs(emptied)
    install(emptied, feed_for(emptied, "otel.otel_logs"))
    faults = [{"attempt": "two"}, {"attempt": 2**64 + 1}, {"count": -1}, {"usd": "x"}, {"stale": 1}, {"kind": "guess"}]
    faults += [{"v": 2}, {"v": 257}, {"loop": ""}, {"started_at": 2**63}, {"id": "x" * 2000}]
    export(emptied, [{}, {"run_id": "r"}, check(1, usd="NaN"), *(check(2) | fault for fault in faults)])
    assert [(event["id"], event["usd"]) for event in stored(emptied)] == [("e1", None)]
    assert backfill(emptied, feed_for(emptied, "otel.otel_logs")) == Backfilled(events=1, malformed=9, newer=2)


def test_a_backfill_copies_from_a_time_and_can_be_repeated(emptied):
    create_logs(emptied)
    export(emptied, [check(day, ts=T0 + day * DAY) for day in range(4)])
    feed = feed_for(emptied, "otel.otel_logs")
    assert backfill(emptied, feed, since=(T0 + 2 * DAY) / 1e9).events == 2
    assert stored_ids(emptied) == ["e2", "e3"]
    backfill(emptied, feed)
    assert stored_ids(emptied) == ["e0", "e1", "e2", "e3"]


def test_a_wrong_table_is_refused_with_the_right_one_named(emptied):
    create_logs(emptied)
    with pytest.raises(InputError, match=r"--table: otel\.otel_logs"):
        feed_for(emptied, "default.otel_logs")
    with pytest.raises(InputError, match=r"DATABASE\.TABLE"):
        feed_for(emptied, "otel.logs`; DROP TABLE events")


def test_the_statements_for_a_cluster_parse(emptied):
    feed = Feed("otel.otel_logs", "vloop", cluster="main")
    for statement in feed.create(), feed.update(), feed.drop():
        assert "ON CLUSTER main" in emptied.value("SELECT formatQuerySingleLine({sql:String})", sql=statement)


def test_the_command_prints_backfills_installs_and_removes(emptied, tmp_path, monkeypatch):
    def vloop(*options):
        result = CliRunner().invoke(app, ["collector", *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vloop_otel.monitor.store.open_store", lambda *_: nullcontext(emptied))
    create_logs(emptied)
    export(emptied, [check(1, kind="attempt", run_id="early", verdict="accepted")])
    assert "otel.otel_logs: 1." in vloop("--install", "--backfill")
    assert emptied.value("SELECT outcome FROM runs FINAL WHERE run_id = 'early'") == "accepted"
    export(emptied, [check(2)])
    vloop("--remove")
    export(emptied, [check(3)])
    emptied.execute(vloop())
    export(emptied, [check(4)])
    assert stored_ids(emptied) == ["e1", "e2", "e4"]
    with pytest.raises(InputError, match="Add --backfill"):
        vloop("--since", "1d")
