import json
import shutil
import stat
from pathlib import Path

import pytest
from filelock import FileLock

from tests.monitor.store.histories import retried
from tests.support.commands import vloop, vloop_json
from vloop_otel.model.errors import InputError, StoreError, StoreUnavailableError
from vloop_otel.monitor.store import embedded, open_store
from vloop_otel.monitor.store.migrate import migrate, migrations
from vloop_otel.monitor.store.write import SCHEMA, write_events

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def copied_stores():
    """These tests are about making a store, so none gets a copy."""


def test_every_event_field_has_a_column(store):
    assert {row["name"] for row in store.rows("DESCRIBE events")} == {*SCHEMA.names, "received_at", "adjusted"}


def test_an_interrupted_migration_is_finished_with_nothing_lost(any_store):
    write_events(any_store, retried("a"))
    any_store.execute(f"TRUNCATE TABLE {any_store.local('migrations')}")
    migrate(any_store)
    assert any_store.value("SELECT count() FROM events FINAL") == 4
    assert any_store.value("SELECT groupArraySorted(99)(version) FROM migrations") == list(migrations())


def test_a_newer_store_is_refused_and_left_untouched(tmp_path):
    with open_store(tmp_path / ".vloop") as store:
        store.insert("migrations", [{"version": 999}])
        store.execute("DROP TABLE labels")
        store.execute("ALTER TABLE migrations DELETE WHERE version = 1 SETTINGS mutations_sync = 1")
    message = vloop(tmp_path, "report", code=2).stderr
    assert "schema version 999" in message
    assert "pip install --upgrade" in message

    with embedded.open_embedded(tmp_path / ".vloop", share=False) as store:
        assert not store.value("EXISTS TABLE labels")


def test_commands_work_through_the_process_that_shares_the_store(tmp_path):
    with open_store(tmp_path / ".vloop", share=True) as store:
        write_events(store, retried("a", "x"))
        assert stat.S_IMODE((tmp_path / ".vloop/store.relay").stat().st_mode) == 0o600
        assert vloop_json(tmp_path, "report")["loops"][0]["attempts"] == 2
        with open_store(tmp_path / ".vloop") as guest:
            write_events(guest, retried("b"))
            with pytest.raises(StoreError, match="no_such_table"):
                guest.rows("SELECT * FROM no_such_table")
            assert guest.table("SELECT DISTINCT run_id FROM events ORDER BY 1").to_pydict() == {"run_id": ["a", "b"]}
        with pytest.raises(InputError, match="Another `vloop serve`"):
            open_store(tmp_path / ".vloop", share=True)


@pytest.mark.parametrize(
    "statement",
    ["DROP TABLE events", "SELECT 1; DROP TABLE events", "INSERT INTO facts VALUES ('a', 1)", "SET readonly = 0"],
)
def test_a_users_query_cannot_write(any_store, statement):
    with pytest.raises(StoreError):
        any_store.read_only(statement, "TabSeparated")
    assert any_store.read_only("SELECT count() FROM events, facts", "TabSeparated") == b"0\n"
    write_events(any_store, retried("still writable"))


def test_a_server_that_is_down_is_unavailable_until_it_is_back(tmp_path, http_clickhouse):
    with open_store(tmp_path, http_clickhouse.url) as store:
        write_events(store, retried("a"))
        http_clickhouse.stop()
        with pytest.raises(StoreUnavailableError):
            write_events(store, retried("b"))
        http_clickhouse.start()
        write_events(store, retried("b"))
        assert store.value("SELECT uniqExact(run_id) FROM events") == 2


@pytest.mark.parametrize(
    "url",
    [
        "clickhouse://me:hunter2@127.0.0.1:9000",
        "http://me:hunter2/x@127.0.0.1",
        "http://me:hunter2@127.0.0.1/a`b",
        "http://127.0.0.1?password=hunter2",
    ],
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(InputError, match="VLOOP_CLICKHOUSE_URL") as refusal:
        open_store(tmp_path, url)
    assert "hunter2" not in str(refusal.value)


def test_a_server_answers_again_after_its_socket_is_cleaned_away(tmp_path):
    with open_store(tmp_path, share=True):
        shutil.rmtree(Path(json.loads((tmp_path / "store.relay").read_text())["socket"]).parent)
        with open_store(tmp_path) as guest:
            assert guest.value("SELECT 1") == 1


def test_a_server_whose_socket_cannot_be_seen_is_not_waited_for_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "SERVER_WAIT_S", 0.1)
    (tmp_path / "store.relay").write_text(json.dumps({"socket": str(tmp_path / "gone"), "key": "00"}))
    with FileLock(tmp_path / "store.lock"), pytest.raises(StoreUnavailableError, match="does not answer"):
        open_store(tmp_path)


def test_a_full_disk_is_named_and_the_write_can_be_tried_again(any_store):
    reserve = f"ALTER TABLE {any_store.local('events')} MODIFY SETTING min_free_disk_bytes_to_perform_insert = "
    any_store.execute(reserve + str(2**60))
    with pytest.raises(StoreUnavailableError, match=r"^The disk is full"):
        write_events(any_store, retried("a"))
    any_store.execute(reserve + "0")
    write_events(any_store, retried("a"))


def test_the_same_insert_twice_is_never_dropped(any_store):
    """A lease is renewed that way, and a replicated table remembers its inserts as this one does."""
    any_store.execute(
        f"ALTER TABLE {any_store.local('evaluations')} MODIFY SETTING non_replicated_deduplication_window = 9"
    )
    for _ in range(2):
        any_store.insert("evaluations", [{"loops": 1}])
    assert any_store.value("SELECT count() FROM evaluations") == 2


def test_a_large_parameter_reaches_the_store(any_store):
    assert any_store.value("SELECT length({text:String})", text="é\n" * 100_000) == 300_000
