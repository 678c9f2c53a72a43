import pytest

from tests.monitor.store.histories import START, Run, retried
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import history, moment, save
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import write_events

DAY = 86400
NOW = START + 40 * DAY
TABLES = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'"
ROLLUPS = {f"{name}_{grain}" for name in ("runs", "stages", "reasons") for grain in ("1m", "1h")}


def label(run_id, at, **fields):
    return {"kind": "label", "id": run_id, "ts": at * 10**9, "run_id": run_id, **fields}


def alert(text, loop, **fields):
    details = {"template": text, "test": {"rule": "r"}}
    common = {"name": "AttemptsDrift", "severity": "page", "fired_at": START, "since": START, "details": details}
    return Alert(loop=loop, summary=text, explanation=text, **common, **fields)


def holding(store, text):
    """The tables in which any row, even one that a later row replaces, holds this text."""
    names = [row["name"] for row in store.rows(TABLES)]
    found = "SELECT count() FROM {} WHERE formatRow('TSV', *) LIKE '%{}%'"
    return {name for name in names if store.value(found.format(name, text))} - {"marks"}


@pytest.fixture
def aged(empty_store):
    store, then = empty_store, moment(START)
    labels = [label("old", START), label("old", NOW, loop="bygone"), label("new", NOW)]
    runs = retried("old", "secret", loop="bygone") + Run("open", loop="bygone").events + retried("new", at=NOW - DAY)
    write_events(store, runs + labels)
    refresh(store, START + 60)
    old, live = alert("secret", "bygone"), alert("still firing", "loop")
    save(store, [old, live])
    save(store, [alert("secret", "bygone", resolved_at=START + 60)])
    sent = [{"incident": each.id, "error": each.summary, "tried_at": then} for each in (old, live)]
    store.insert("notifications", sent)
    store.insert("evaluations", [{"evaluated_at": then}])
    for table, column in {"names": "seen_at", "loop_status": "evaluated_at", "baselines": "hour"}.items():
        store.insert(table, [{"loop": "bygone", column: then}])
    store.insert("normals", [{"loop": "bygone", "accepted_at": then}])
    return store


def test_text_and_labels_go_with_the_events_and_all_else_with_the_rollups(aged):
    expire(aged, NOW, events_days=30, rollups_days=None)
    assert holding(aged, "secret") == {"reasons_1m", "reasons_1h"}
    assert holding(aged, "bygone") == ROLLUPS | {"alerts", "loop_status", "baselines", "normals"}
    assert aged.rows("SELECT run_id FROM labels") == [{"run_id": "new"}]
    assert {(each.loop, each.firing, each.details["test"]["rule"]) for each in history(aged)} == {
        ("bygone", False, "r"),
        ("loop", True, "r"),
    }
    expire(aged, NOW, events_days=30, rollups_days=30)
    assert holding(aged, "secret") == holding(aged, "bygone") == set()
    (live,) = history(aged)
    assert (live.summary, aged.rows("SELECT incident FROM notifications")) == ("still firing", [{"incident": live.id}])
    assert aged.value("SELECT count() FROM evaluations") == 0


def test_retention_that_was_killed_half_way_is_finished_by_the_next_round(aged, monkeypatch):
    execute = Store.execute

    def killed(store, sql, /, **params):
        if sql.startswith("ALTER TABLE runs "):
            raise KeyboardInterrupt
        execute(store, sql, **params)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "execute", killed)
        with pytest.raises(KeyboardInterrupt):
            expire(aged, NOW, events_days=30, rollups_days=None)
    expire(aged, NOW, events_days=30, rollups_days=None)
    assert aged.rows("SELECT run_id FROM runs") == [{"run_id": "new"}]
