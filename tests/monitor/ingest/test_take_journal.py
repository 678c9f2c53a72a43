"""Commands take the journal into the store."""

import os

import pytest

from tests.support.delivery import T0, check, lost, numbered, stored, stored_ids
from vloop_otel.model.errors import StoreError
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.retention import expire


def test_waiting_events_of_a_live_writer_are_stored_and_priced(open_delivery, directory, empty_store):
    assert take_journal(empty_store, directory) == 0
    open_delivery().record(check(1, model="gpt-4o", input_tokens=1000))
    assert [take_journal(empty_store, directory) for _ in range(2)] == [1, 0]
    (event,) = stored(empty_store)
    assert (event["service"], event["usd"] > 0) == ("shop", True)


def test_a_run_is_abandoned_as_soon_as_its_writer_is_gone(open_delivery, directory, empty_store):
    def outcome():
        take_journal(empty_store, directory)
        refresh(empty_store, T0 / 1e9)
        return empty_store.value("SELECT outcome FROM runs FINAL WHERE run_id = 'run-9'")

    delivery = open_delivery()
    delivery.record(check(9, kind="start", attempt=0, process=delivery.process))
    assert outcome() == "running"
    delivery.close()
    assert outcome() == "abandoned"


def test_events_still_wait_after_the_store_has_failed(open_delivery, directory, empty_store):
    delivery = open_delivery()
    for number in range(3):
        delivery.record(check(number))
    empty_store.execute("DETACH TABLE events")
    try:
        with pytest.raises(StoreError):
            take_journal(empty_store, directory)
    finally:
        empty_store.execute("ATTACH TABLE events")
    take_journal(empty_store, directory)
    assert stored_ids(empty_store) == numbered(3)


def test_a_journal_of_a_later_release_is_left_untouched_with_one_message(open_delivery, directory, empty_store, caplog):
    open_delivery().record(check(1))
    later = [directory / "journal" / name for name in ("later.1.v2.jsonl", "later.lock")]
    for path in later:
        path.write_text("another format")
        os.utime(path, (0, 0))
    assert [take_journal(empty_store, directory) for _ in range(2)] == [1, 0]
    assert [path.read_text() for path in later] == ["another format"] * 2
    assert caplog.text.count("journal version 2, which need a later release") == 1


def test_what_is_refused_or_changed_is_logged_and_a_refusal_is_counted(open_delivery, directory, empty_store, caplog):
    expire(empty_store, T0 / 1e9, events_days=1, rollups_days=None)
    delivery = open_delivery()
    delivery.record(check(1, started_at=T0 - 9 * 86400 * 10**9))
    delivery.record(check(2, usd=-5.0))
    assert take_journal(empty_store, directory) == 1
    assert lost(stored(empty_store)) == {"too_old": 1}
    assert caplog.messages == [
        "Refused 1 event: the run is older than the store's retention.",
        "Changed 1 event: usd is not from 0 to 1,000,000, so it is stored as unknown.",
    ]
