"""The feed from the Collector's logs table. The table is made here, with the exporter's columns."""

from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from tests.monitor.ingest.ways import MAP, counted_losses, create_logs, export, stored_checks
from tests.support.cli import app
from tests.support.delivery import T0, check, every_field, stored, stored_ids
from vloop_otel.journal.files import exit_event, loss_event
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.ingest.backfill import Backfilled, backfill
from vloop_otel.monitor.store.feed import Feed, feed_for, install
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import write_events

DAY = 86400 * 10**9


@pytest.mark.parametrize("attributes", [MAP, "JSON"])
def test_the_view_stores_the_same_rows_as_the_receiver(empty_store, attributes):
    others = [
        check(2, version="2026-03-04", task="007"),
        check(5, version="2026/03/04", task="2026-3-4", run_id="2026-03-04 05:06:07.5", reason="2026-03-04T05:06:07Z"),
        exit_event("p", T0 + 3),
        loss_event("n", "refused", 4, T0 + 4),
    ]
    events = [every_field(), *(event | {"service": "shop"} for event in others)]
    write_events(empty_store, events)
    expected = stored(empty_store)
    empty_store.execute("TRUNCATE TABLE events")

    create_logs(empty_store, attributes)
    for _ in range(2):
        install(empty_store, feed_for(empty_store, "otel.otel_logs"))
        export(empty_store, [every_field(), *others], typed=attributes == "JSON")
    assert stored(empty_store) == expected


def test_no_record_can_fail_the_collectors_insert(empty_store):
    create_logs(empty_store)
    install(empty_store, feed_for(empty_store, "otel.otel_logs"))
    faults = [{"attempt": "two"}, {"attempt": 2**64 + 1}, {"count": -1}, {"usd": "x"}, {"stale": 1}, {"kind": "guess"}]
    faults += [{"v": 2}, {"v": 257}, {"loop": ""}, {"started_at": 2**63}, {"id": "x" * 2000}]
    export(
        empty_store,
        [{}, {"run_id": "r"}, check(1, usd="NaN"), *(check(n) | fault for n, fault in enumerate(faults, 2))],
    )
    assert [(event["id"], event["usd"]) for event in stored(empty_store) if event["kind"] != "loss"] == [("e1", None)]
    assert counted_losses(empty_store) == {"malformed": 8, "out_of_range": 1, "too_new": 2}
    assert backfill(empty_store, feed_for(empty_store, "otel.otel_logs")) == Backfilled(events=1, malformed=9, newer=2)


def test_installing_keeps_what_a_json_column_already_declares_and_alters_it_once(empty_store):
    create_logs(empty_store, "JSON(max_dynamic_paths = 64, host String)")
    install(empty_store, feed_for(empty_store, "otel.otel_logs"))
    feed = feed_for(empty_store, "otel.otel_logs")
    assert feed.json_type.startswith("JSON(max_dynamic_paths=64, host String, `vloop.")
    assert feed.declare_text() is None


def test_a_run_older_than_the_retention_is_counted_as_lost(empty_store):
    create_logs(empty_store)
    install(empty_store, feed_for(empty_store, "otel.otel_logs"))
    expire(empty_store, T0 / 1e9, events_days=1, rollups_days=None)
    export(empty_store, [check(1, started_at=T0 - 9 * DAY), check(2)])
    assert (stored_checks(empty_store), counted_losses(empty_store)) == (["e2"], {"too_old": 1})


def test_a_backfill_copies_from_a_time_and_can_be_repeated(empty_store):
    create_logs(empty_store)
    export(empty_store, [check(day, ts=T0 + day * DAY) for day in range(4)])
    feed = feed_for(empty_store, "otel.otel_logs")
    assert backfill(empty_store, feed, since=(T0 + 2 * DAY) / 1e9).events == 2
    assert stored_ids(empty_store) == ["e2", "e3"]
    backfill(empty_store, feed)
    assert stored_ids(empty_store) == ["e0", "e1", "e2", "e3"]


def test_a_wrong_table_is_refused_with_the_right_one_named(empty_store):
    create_logs(empty_store)
    with pytest.raises(InputError, match=r"--table: otel\.otel_logs"):
        feed_for(empty_store, "default.otel_logs")
    with pytest.raises(InputError, match=r"DATABASE\.TABLE"):
        feed_for(empty_store, "otel.logs`; DROP TABLE events")


def test_the_statements_for_a_cluster_parse(empty_store):
    feed = Feed("otel.otel_logs", "vloop", cluster="main", json_type="JSON")
    for statement in feed.create(), feed.update(), feed.drop(), feed.declare_text():
        assert "ON CLUSTER main" in empty_store.value("SELECT formatQuerySingleLine({sql:String})", sql=statement)


def test_the_command_prints_backfills_installs_and_removes(empty_store, tmp_path, monkeypatch):
    def vloop(*options):
        result = CliRunner().invoke(app, ["collector", *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vloop_otel.monitor.store.open_store", lambda *_: nullcontext(empty_store))
    create_logs(empty_store)
    export(empty_store, [check(1, kind="attempt", run_id="early", verdict="accepted")])
    assert "otel.otel_logs: 1." in vloop("--install", "--backfill")
    assert empty_store.value("SELECT outcome FROM runs FINAL WHERE run_id = 'early'") == "accepted"
    export(empty_store, [check(2)])
    vloop("--remove")
    export(empty_store, [check(3)])
    empty_store.execute(vloop("--database", empty_store.value("SELECT currentDatabase()")))
    export(empty_store, [check(4)])
    assert stored_ids(empty_store) == ["e1", "e2", "e4"]
    with pytest.raises(InputError, match="Add --backfill"):
        vloop("--since", "1d")
