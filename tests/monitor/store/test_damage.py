import json
import shutil
from pathlib import Path

import pytest

from tests.monitor.store.histories import START, retried
from tests.support.commands import vloop, vloop_json
from tests.support.stores import OLDER_ENGINE
from vloop_otel.model.errors import StoreError
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.store import Store, open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.rebuild import rebuild
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import write_events

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(OLDER_ENGINE), reason="these tests change the embedded store's files"),
]

DAY = 86400
ROLLUPS = [f"{name}_{grain}" for name in ("runs", "stages", "reasons") for grain in ("1m", "1h", "1d")]


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    """A store of 40 runs and, ten days later, 7 more. Also its report."""
    folder = tmp_path_factory.mktemp("intact")
    with open_store(folder / ".vloop") as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr("vloop_otel.monitor.store.days.WORTHWHILE_ROWS", 0)
        for count, at in ((40, START), (7, START + 10 * DAY)):
            runs = [retried(f"{at}-{n}", "x", at=at + 200 * n, version=str(n)) for n in range(count)]
            write_events(store, [event for run in runs for event in run])
            refresh(store)
        write_events(store, [{"kind": "label", "id": "l", "ts": START * 10**9, "run_id": f"{START}-0"}])
        store.insert("evaluations", [{"loops": 1}])
    return folder, vloop_json(folder, "report")["loops"]


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact[0], tmp_path / "copy", symlinks=True)


def largest_part(store, table):
    parts = "SELECT path FROM system.parts WHERE active AND table = {table:String} ORDER BY rows DESC"
    store.execute(f"SYSTEM STOP MERGES {table}")
    return Path(store.value(parts, table=table))


def spoil(folder, *tables):
    with open_store(folder / ".vloop") as store:
        files = [file for table in tables for file in largest_part(store, table).glob("*.bin")]
    for file in files:
        file.write_bytes(b"")


def problems(folder):
    findings = vloop_json(folder, "doctor", code=1)["findings"]
    return " ".join(f"{each['message']} {each['mend']}" for each in findings if each["status"] == "problem")


@pytest.mark.parametrize("tables", [["runs_1m", "runs_1h"], ["runs", "labels", *ROLLUPS], ["events"]], ids="+".join)
def test_damage_is_said_by_every_command_until_a_rebuild_restores_the_figures(intact, folder, tables):
    spoil(folder, *tables)
    for command in ("report", "check", "advise", "backtest"):
        said = vloop(folder, command, code=2)
        assert (said.stdout, "vloop rebuild" in said.stderr) == ("", True)
    assert tables[0] in problems(folder)
    assert "damaged" in vloop(folder, "sql", "SELECT 1").stderr

    done = vloop(folder, "rebuild", "--json")
    assert json.loads(done.stdout)["damaged_tables"] == sorted(tables)
    assert ("lost for good" in done.stderr) == (tables == ["events"])
    assert vloop_json(folder, "report")["loops"] == intact[1]
    assert vloop_json(folder, "sql", "SELECT count() AS n FROM labels") == [{"n": 1}]
    vloop(folder, "doctor")


def test_damage_that_changes_no_figure_is_a_warning(intact, folder):
    spoil(folder, "evaluations")
    said = vloop(folder, "report", "--json")
    assert (json.loads(said.stdout)["loops"], "rows of evaluations" in said.stderr) == (intact[1], True)


def test_changed_bytes_are_found_and_rebuilt_beside_a_server(intact, folder):
    with open_store(folder / ".vloop", share=True) as server:
        for file in largest_part(server, "runs_1h").glob("*.bin"):
            file.write_bytes(bytes(file.stat().st_size))
        with pytest.raises(StoreError, match="vloop rebuild"):
            server.rows("SELECT * FROM runs_1h FINAL")
        assert "47 runs" in vloop(folder, "rebuild").stdout
        refresh(server)
        assert build_report(server).loops[0].runs == 47


@pytest.mark.parametrize(("table", "hours"), [("runs_1h", 3), ("runs_1d", 24)])
def test_doctor_notices_rows_that_have_gone_without_a_trace(folder, table, hours):
    with open_store(folder / ".vloop") as store:
        part = largest_part(store, table)
    shutil.rmtree(part)
    assert f"disagree on {hours} hours. Run `vloop rebuild`" in problems(folder)


def test_a_rebuild_that_is_cut_short_is_finished_by_the_next_and_keeps_expired_rollups(intact, folder, monkeypatch):
    with open_store(folder / ".vloop") as store:
        expire(store, START + 11 * DAY, events_days=5, rollups_days=None)
    spoil(folder, "runs_1h")
    execute = Store.execute

    def killed(store, sql, /, **params):
        if "INSERT INTO stages_1m" in sql:
            raise KeyboardInterrupt
        execute(store, sql, **params)

    with open_store(folder / ".vloop") as store, monkeypatch.context() as patch:
        patch.setattr(Store, "execute", killed)
        with pytest.raises(KeyboardInterrupt):
            rebuild(store, None, 3600, lambda *_: None)
    assert "vloop rebuild" in vloop(folder, "report", code=2).stderr
    assert "were kept" in vloop(folder, "rebuild").stderr
    assert vloop_json(folder, "report")["loops"] == intact[1]


def test_sql_and_doctor_work_while_runs_cannot_be_derived(folder):
    with open_store(folder / ".vloop") as store:
        store.execute("ALTER TABLE runs ADD CONSTRAINT refuses CHECK attempts = 0")
        write_events(store, retried("new"))
    said = vloop(folder, "sql", "SELECT uniqExact(run_id) AS n FROM events", "--json")
    assert (json.loads(said.stdout), "out of date" in said.stderr) == ([{"n": 48}], True)
    assert "New events cannot be counted" in problems(folder)
