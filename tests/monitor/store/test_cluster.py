"""Replication needs a Keeper, so it is checked for syntax only. Distributed tables run, on a cluster of one."""

import re

import pytest

from tests.monitor.store.histories import START, Run, retried
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.cluster import on_cluster
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.migrate import migrations
from vloop_otel.monitor.store.rebuild import rebuild
from vloop_otel.monitor.store.retention import expire
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

STATEMENTS = on_cluster([statement for each in migrations().values() for statement in each], "main")


def test_every_statement_parses_and_reaches_every_node(store):
    engines = {row["name"] for row in store.rows("SELECT name FROM system.table_engines")}
    for statement in STATEMENTS:
        parsed = store.value("SELECT formatQuerySingleLine({sql:String})", sql=statement)
        assert "ON CLUSTER main" in parsed or parsed.startswith("INSERT")
        for engine in re.findall(r"ENGINE = (\w+)", parsed):
            assert engine in engines
            assert engine == "Distributed" or engine.startswith("Replicated")


def test_a_run_stays_on_one_shard():
    keys = dict(re.findall(r"currentDatabase\(\), (\w+)_local, cityHash64\((\w+)\)", "\n".join(STATEMENTS)))
    assert [keys[name] for name in ("events", "runs", "labels", "runs_1m")] == ["run_id", "run_id", "run_id", "loop"]


def test_distributed_tables_give_the_same_figures(store, tmp_path, http_clickhouse):
    shared = Run("shared").generate().reject("x", resumed=True).generate(attempt=1).accept().end("unverified")
    gone = {"v": 1, "kind": "exit", "id": "p", "ts": START * 10**9, "process": "p"}
    events = [
        *retried("a", "x", "x", environment="ci", attributes='{"tenant":"acme"}'),
        *shared,
        *Run("killed", process="p").events,
        gone,
    ]
    with open_store(tmp_path, f"{http_clickhouse.url}?cluster=one_node") as cluster:
        assert cluster.value("SELECT engine FROM system.tables WHERE name = 'runs'") == "Distributed"
        for each in (store, cluster):
            for _ in range(2):
                write_events(each, events)
                refresh(each, START + 60)
            write_events(each, [{"kind": "label", "id": "l", "ts": (START + 9 * 86400) * 10**9, "run_id": "a"}])
            rebuild(each, START + 60, 3600, lambda *_: None)
            expire(each, START + 9 * 86400, events_days=1, rollups_days=None)
            assert each.value("SELECT count() FROM labels") == 0
            assert each.value("SELECT attributes FROM stages_1h FINAL WHERE environment = 'ci'") == '{"tenant":"acme"}'
        assert build_report(store).loops[0].attempts == 5
        assert build_report(cluster) == build_report(store)
