"""A store of the first release, with its open incident and its feed, through an upgrade that is killed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compatibility.test_kept_formats import assert_holds, restore
from tests.monitor.ingest.ways import create_logs, export
from tests.monitor.store.histories import Run
from tests.support.commands import vloop_json
from tests.support.delivery import check
from tests.support.paging import notifier, page, pager
from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.doctor import stored
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.settings.alerts import AlertOptions
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.embedded import open_embedded
from vloop_otel.monitor.store.feed import feed_for, install
from vloop_otel.monitor.store.migrate import migrate, migrations
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

V1 = Path(__file__).parent / "v1"
KEPT = ["events", "runs", "alerts", "notifications", "baselines", "loop_status", "labels"]
KEPT += [f"{name}_{grain}" for name in ("runs", "stages", "reasons") for grain in ("1m", "1h")]
KILLED = """
import os, pathlib, signal
from vloop_otel.monitor.store import Store, open_store

def execute(store, sql, run=Store.execute):
    run(store, sql)
    if "stages_1m" in sql and "MODIFY ORDER BY" in sql:
        os.kill(os.getpid(), signal.SIGKILL)

Store.execute = execute
open_store(pathlib.Path(".vloop"))
"""


class KilledError(Exception):
    pass


def contents(store, columns):
    return {
        table: sorted(map(str, store.rows(f"SELECT {names} FROM {table} FINAL"))) for table, names in columns.items()
    }


def test_an_upgrade_that_stops_after_each_statement_in_turn_changes_no_row(tmp_path, monkeypatch):
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        restore(store, V1, tmp_path)
        columns = {table: ", ".join(f"`{row['name']}`" for row in store.rows(f"DESCRIBE {table}")) for table in KEPT}
        before, execute, seen = contents(store, columns), store.execute, set()

        def stop_after_each_new_statement(sql):
            execute(sql)
            if sql not in seen:
                seen.add(sql)
                raise KilledError

        with monkeypatch.context() as patch:
            patch.setattr(store, "execute", stop_after_each_new_statement)
            statements = [
                each for version, listed in migrations().items() if version > 5 for each in [*listed, version]
            ]
            for _ in statements:
                with pytest.raises(KilledError):
                    migrate(store)
            migrate(store)
        assert before["alerts"]
        assert contents(store, columns) == before


def test_longer_sort_keys_keep_old_rows_and_tell_environments_apart(tmp_path):
    """It restores no fixture, so it also runs on an older engine."""
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        for statement in (each for version in range(1, 6) for each in migrations()[version]):
            store.execute(statement)
        store.insert("runs_1h", [{"loop": "sql", "runs": 1}])
        for _ in range(2):
            store.execute("DROP TABLE IF EXISTS migrations")
            migrate(store)
        store.insert("runs_1h", [{"loop": "sql", "runs": 2, "environment": "ci"}])
        store.insert("runs_1h", [{"loop": "sql", "runs": 4, "attributes": '{"tenant":"acme"}'}])
        store.insert("runs_1h", [{"loop": "sql", "runs": 8, "unfinished": True}])
        store.execute("OPTIMIZE TABLE runs_1h FINAL")
        assert store.value("SELECT sum(runs) FROM runs_1h") == 15


@pytest.mark.parametrize("environment", ["", "production"])
def test_an_open_incident_keeps_its_id_and_is_not_notified_again(tmp_path, service, environment):
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        restore(store, V1, tmp_path)
        [alert] = store.rows("SELECT id, loop, subject, incident FROM alerts")
        now = store.value("SELECT toUnixTimestamp(max(evaluated_at)) FROM evaluations") + 300
        sent = {"incident": alert["incident"], "notifier": "hook", "action": "trigger", "status": "sent"}
        store.insert("notifications", [sent | {"tried_at": now - 300, "revision": 1}])
        migrate(store)
        events = []
        for n in range(10):  # the fault goes on
            run = Run(str(n), loop=alert["loop"], at=now - 200 + n, environment=environment)
            events += run.generate().reject(alert["subject"]).generate().reject(alert["subject"]).end("exhausted")
        write_events(store, events)
        refresh(store, now)
        firing = evaluate(store, lambda loop: AlertOptions(), now)
        assert [(each.id, each.resolved_at) for each in firing if each.leads] == [(alert["id"], None)]
        page(pager(hook=notifier("webhook", service.url), new=notifier("webhook", service.url)), store, tmp_path, now)
        assert service.statuses() == ["firing"]  # to the notifier that had not heard of it


def test_the_feed_of_the_first_release_keeps_working_until_it_is_installed_again(tmp_path):
    def findings():
        return str(list(stored.events(store, Settings(), 0)))

    placed = {"environment": "production", "attributes": '{"tenant":"acme"}'}
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        restore(store, V1, tmp_path)
        create_logs(store)
        store.execute((V1.parent / "v1_feed.sql").read_text())
        migrate(store)
        export(store, [check(1, **placed)])
        assert "vloop collector --install" in findings()
        install(store, feed_for(store, "otel.otel_logs"))
        export(store, [check(2, **placed)])
        assert "vloop collector --install" not in findings()
        found = store.rows("SELECT environment, attributes FROM events WHERE id IN ('e1', 'e2') ORDER BY id")
        assert found == [dict.fromkeys(placed, ""), placed]


@pytest.mark.system
def test_after_a_sigkill_the_figures_and_the_open_incident_are_the_same(tmp_path):
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        restore(store, V1, tmp_path)
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    kept = json.loads((V1 / "report.json").read_text())
    assert_holds(vloop_json(tmp_path, "report"), kept)
