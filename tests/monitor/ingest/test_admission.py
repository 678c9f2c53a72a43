"""The same limits hold on every way in, and whatever is refused is counted."""

import time
from itertools import count

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.monitor.ingest.ways import LIVE_WAYS, by_import, by_journal, query
from tests.support.commands import vloop, vloop_json
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.store import open_store

NOW = (int(time.time()) - 600) * 10**9
numbers = count()


def attempt(loop, **fields):
    run = {"loop": loop, "run_id": f"run-{next(numbers)}", "started_at": NOW}
    return {"v": 1, "kind": "attempt", "id": "a", "ts": NOW, **run, "attempt": 1, "verdict": "accepted", **fields}


@pytest.mark.system
@pytest.mark.parametrize("way", LIVE_WAYS)
def test_an_absurd_measure_becomes_unknown_and_the_limit_on_loops_holds_across_processes(tmp_path, way):
    absurd = [{"usd": usd} for usd in (-5.0, 1e300, 1e308, 1e308)]
    absurd += [{"duration_s": 1e300, "resumed": True}, {"input_tokens": 10**15}, {"output_tokens": -1}]
    events = [attempt("sql", usd=2.0, input_tokens=9), *(attempt("sql", **fields) for fields in absurd)]
    events += [attempt("sql", attempt=2**32 - 1), attempt("sql", usd="free")]
    LIVE_WAYS[way](tmp_path, events * 2)
    report = vloop_json(tmp_path, "report")
    assert [(loop["runs"], loop["attempts"], loop["input_tokens"]) for loop in report["loops"]] == [(8, 8, 9)]
    assert query(tmp_path, "SELECT sum(generate_usd) AS usd, sum(duration_s) AS s FROM runs") == [{"usd": 2, "s": None}]
    assert report["lost_events"].keys() == {"out_of_range", "malformed"}
    adjusted = query(tmp_path, "SELECT adjusted, count() AS n FROM events WHERE adjusted != '' GROUP BY ALL")
    assert {row["adjusted"]: row["n"] for row in adjusted} == {
        "usd": 4,
        "duration_s": 1,
        "input_tokens": 1,
        "output_tokens": 1,
    }

    for batch in "a", "b":
        LIVE_WAYS[way](tmp_path, [*(attempt(f"{batch}-{number}") for number in range(700)), attempt("sql")])
    assert query(
        tmp_path,
        "SELECT uniqExactIf(loop, loop != '') AS loops, countIf(loop = 'sql') AS known, "
        "sumIf(count, error = 'too_many_loops') AS refused FROM events",
    ) == [{"loops": 1000, "known": 10, "refused": 401}]


def test_one_shot_commands_share_the_limit_on_values(tmp_path):
    for batch in "a", "b":
        by_journal(tmp_path, [attempt("sql", variant=f"{batch}-{number}") for number in range(200)])
    figures = "SELECT uniqExact(variant) AS variants, countIf(variant = '(other)') AS folded, count() AS runs FROM runs"
    assert query(tmp_path, figures) == [{"variants": 251, "folded": 150, "runs": 400}]


@pytest.mark.system
def test_an_import_takes_any_number_of_names_and_leaves_the_places_to_live_loops(tmp_path):
    rows = [{"run_id": n, "loop": f"loop-{n}", "attempt": 1, "accepted": True} for n in range(1100)]
    rows += [{"run_id": n, "loop": "sql", "attempt": 1, "accepted": True, "version": f"v{n}"} for n in range(300)]
    assert by_import(tmp_path, rows)["runs"] == 1400
    by_journal(tmp_path, [attempt("live")])
    figures = "SELECT uniqExact(loop) AS loops, uniqExactIf(version, loop = 'sql') AS versions FROM runs"
    assert query(tmp_path, figures) == [{"loops": 1102, "versions": 300}]


def test_doctor_says_that_spans_were_dropped(tmp_path):
    spans = {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "generate"}]}]}]}
    with open_store(tmp_path / ".vloop") as store:
        client = TestClient(Starlette(routes=Receiver(store).routes))
        for path, body in ("/v1/traces", spans), ("/v1/metrics", {}):
            client.post(path, json=body).raise_for_status()
    said = vloop(tmp_path, "doctor").stdout
    assert ("/v1/traces" in said, "OTEL_TRACES_EXPORTER=none" in said, "/v1/metrics" in said) == (True, True, False)
