"""What panels and rules show of a store with several environments and tenants."""

import json
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.monitor.deploy.viewer import ODD, Viewer
from tests.monitor.store.histories import START, Run, retried
from tests.support.grafana import expand
from vloop_otel.model.attributes import OTHER, encode
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

HOUR, DAY = 3600, 86400
USERS = 300


def placed(events, environment, **attributes):
    """A run's events, as a process in that environment sends them."""
    text = {"attributes": encode(attributes)} if attributes else {}
    return [each | {"environment": environment} | (text if each["kind"] in ("start", "end") else {}) for each in events]


def still_open(run_id, attempts, at):
    run = Run(run_id, loop="shop", at=at)
    for _ in range(attempts):
        run.generate(usd=2.0).reject("again")
    return run.events


def shop(run_id, *reasons, hour=0, version="v1"):
    return retried(run_id, *reasons, loop="shop", at=START + hour * HOUR, version=version)


RUNS = [
    placed(shop("p1"), "production", tenant="acme"),
    placed(shop("p2", "fee", hour=2, version="v2"), "production", tenant="acme", language="de"),
    placed(shop("p3", "tax", "tax"), "production", tenant=ODD),
    placed(shop("p4", "fee"), "production"),
    placed(shop("s1", "stock", "stock", "stock"), "staging", tenant="acme"),
    placed(shop("s2", "stock", "tax", "fee", hour=1, version="v2"), "staging", tenant="acme"),
    placed(shop("n1"), ""),
    placed(still_open("runaway", 30, START - 600), "production", tenant="acme"),
    placed(still_open("young", 1, START + 60), "ci", tenant="zeta"),
    *(placed(retried(f"c{n}", "rude", loop="chat", at=START + n), "chatting", user=f"u{n}") for n in range(USERS)),
    *(placed(retried(f"r{n}", "rude", loop="chat", at=START + 700), "chatting", user="regular") for n in range(9)),
]


def alert(environment, minute, segment=None, name="AttemptsDrift"):
    at = START + 60 * minute
    where = {"loop": "shop", "environment": environment, "segment": segment}
    return Alert(name=name, severity="page", fired_at=at, since=at, summary=f"{environment} {minute}", **where)


@pytest.fixture(scope="module")
def viewer(opened, boards):
    store, reader = opened
    write_events(store, [event for run in RUNS for event in run])
    refresh(store, START + 900)
    store.insert(
        "baselines",
        [
            {"loop": "shop", "environment": environment, "hour": START + hour * HOUR, "mean_attempts": mean}
            for environment, mean in (("production", 1.0), ("staging", 8.0))
            for hour in range(3)
        ],
    )
    statuses = {"": "warming up", "production": "watching", "staging": "watching"}
    store.insert("loop_status", [{"loop": "shop", "environment": at, "status": each} for at, each in statuses.items()])
    store.insert("evaluations", [{"evaluated_at": datetime.fromtimestamp(time.time() + DAY, UTC)}])
    alerts = [alert("production", 1, {"tenant": ODD}), alert("production", 2, {"tenant": "acme", "model": "m"})]
    state.save(store, [*alerts, alert("production", 3, name="LoopFailing"), alert("ci", 1, name="RunawayRun")])
    return Viewer(reader, boards, START, START + DAY)


def cells(viewer, board, name, *columns):
    return [tuple(row[column] for column in columns) for row in viewer.rows(board, name)]


def labels(viewer, variable):
    return [row["label"] for row in viewer.rows("fleet", variable)]


def test_the_variables_list_environments_keys_and_the_chosen_keys_values(viewer):
    production = viewer.picking("environment", "production")

    assert labels(viewer, "environment") == ["(none)", "chatting", "ci", "production", "staging"]
    assert labels(viewer, "attribute") == ["(none)", "language", "tenant", "user"]
    assert labels(production, "value") == []
    assert labels(production.choosing(attribute="tenant"), "value") == ["(none)", "acme", ODD]
    assert viewer.picking("environment", "(none)").value("fleet", "Runs") == 1
    assert production.choosing(attribute="tenant").picking("value", "(none)", ODD).value("fleet", "Runs") == 2


def test_each_environment_has_its_own_row_state_and_baseline(viewer):
    viewer = viewer.picking("loop", "shop")

    assert cells(viewer, "fleet", "Loops, worst first", "Environment", "State", "Runs", "Against baseline") == [
        ("production", "page", 4, 2),
        ("ci", "page", 0, None),
        ("staging", "watching", 2, 0.5),
        ("(none)", "warming up", 1, None),
    ]
    for environment, expected in (("production", {1}), ("staging", {8}), ("(none)", {None})):
        rows = viewer.picking("environment", environment).rows("loop", "Mean attempts against the baseline")
        assert {row["Baseline"] for row in rows} == expected
    assert cells(viewer, "fleet", "Versions", "time", "text") == [
        (START + 2 * HOUR, "shop [production]: version v2"),
        (START + HOUR, "shop [staging]: version v2"),
    ]


def test_a_chart_draws_each_environment_apart(viewer):
    rows = viewer.picking("loop", "shop").rows("fleet", "Mean attempts by loop", DAY * 7)

    assert {row["series"]: row["Value"] for row in rows} == {"shop": 1, "shop [production]": 2, "shop [staging]": 4}


def test_every_panel_honours_the_environment_and_the_value(viewer):
    viewer = viewer.picking("environment", "production").choosing(attribute="tenant").picking("value", ODD)

    shown = {key: rows for key, rows in viewer.everything().items() if viewer.queries[key].kind != "variable"}

    assert shown["fleet", "Runs"] == [{"value": 1}]
    assert shown["verifiers", "Checks"] == [{"value": 3}]
    assert shown["verifiers", "Runs in progress"] == [{"value": 0}]
    assert shown["fleet", "Pages firing"] == [{"value": 2}]
    assert [row["text"] for row in shown["fleet", "Alerts"]] == ["production 3", "production 1"]
    assert shown["fleet", "Versions"] == []
    assert {row["Run"] for rows in shown.values() for row in rows if "Run" in row} == {"p3"}
    assert [row["p99"] for row in shown["cost", "Time per run"]] == [8]
    assert len(shown["verifiers", "Ingest lag"]) == 1
    for word in ("staging", "chat", "acme", "stock", "fee", "rude"):
        assert word not in json.dumps(list(shown.values()))


def test_the_worst_segment_comes_first_and_its_link_carries_the_selection_to_its_run(viewer):
    table = ("fleet", "By attribute, worst first")
    assert viewer.rows(*table) == []
    viewer = viewer.picking("loop", "shop").choosing(attribute="tenant")

    assert cells(viewer, *table, "Environment", "Value", "Runs", "Mean attempts") == [
        ("staging", "acme", 2, 4),
        ("production", ODD, 1, 3),
        ("production", "(none)", 1, 2),
        ("production", "acme", 2, 1.5),
        ("(none)", "(none)", 1, 1),
    ]
    board, there = viewer.clicking(*table, viewer.rows(*table)[3], "Value")
    assert there.value(board, "Runs") == 2
    (run,) = there.rows("rejections", "Runs with a rejection")
    board, there = there.clicking("rejections", "Runs with a rejection", run, "Run")
    assert cells(there, board, "The run", "Run", "Attributes") == [("p2", '{"language":"de","tenant":"acme"}')]
    assert there.value("fleet", "Runs") == 2


def test_a_value_beyond_the_limit_is_other_in_charts_and_its_runs_are_still_listed(viewer):
    viewer = viewer.picking("loop", "chat").choosing(attribute="user")
    assert labels(viewer, "value") == [OTHER, "regular"]
    other = viewer.picking("value", OTHER)

    assert cells(other, "fleet", "By attribute, worst first", "Value", "Runs") == [(OTHER, USERS)]
    assert OTHER in viewer.queries["fleet", "By attribute, worst first"].panel["description"]
    listed = {row["Attribute"] for row in other.rows("rejections", "Runs with a rejection")}
    assert listed == {f"u{n}" for n in range(USERS - 50, USERS)}
    for each in (viewer, other):
        found = cells(each.choosing(exact="u7"), "rejections", "Runs with a rejection", "Run", "Attribute")
        assert found == [("c7", "u7")]


def test_an_exact_value_is_free_text_and_needs_an_attribute(viewer):
    viewer = viewer.picking("loop", "shop").choosing(exact=ODD)

    assert len(viewer.rows("rejections", "Runs that were stuck")) == 2
    assert cells(viewer.choosing(attribute="tenant"), "rejections", "Runs that were stuck", "Run") == [("p3",)]


def test_open_runs_show_their_spend_so_far_and_lead_to_their_attempts(viewer):
    rows = viewer.rows("fleet", "Open runs")

    assert [(row["Run"], row["Environment"], row["Attempts"], row["Spend so far"]) for row in rows] == [
        ("runaway", "production", 30, 60),
        ("young", "ci", 1, 2),
    ]
    assert rows[0]["Age"] - rows[1]["Age"] == 660
    assert viewer.picking("environment", "ci").value("verifiers", "Runs in progress") == 1
    assert cells(viewer.choosing(attribute="tenant", exact="zeta"), "fleet", "Open runs", "Run") == [("young",)]
    board, there = viewer.clicking("fleet", "Open runs", rows[0], "Run")
    assert len(there.rows(board, "Its attempts")) == 60


def test_alerts_and_rules_name_their_environment_and_segment(viewer, grafana_rules):
    expected = [("production", ""), ("production", "model=m, tenant=acme"), ("ci", ""), ("production", f"tenant={ODD}")]
    instances = [each for rule in grafana_rules.values() for each in viewer.instances(rule)]

    assert cells(viewer, "fleet", "Firing alerts", "Environment", "Segment") == expected
    assert Counter((each["environment"], each["segment"]) for each in instances) == Counter(expected)
    assert viewer.picking("environment", "staging").rows("loop", "Alerts") == []


def test_no_panel_reads_attributes_until_one_is_chosen(viewer):
    def reads_them(viewer, query):
        sql = expand(query.sql, viewer.boards[query.board], viewer.start, viewer.end, **viewer.chosen)
        return "attributes" in str(viewer.reader.run(f"EXPLAIN header = 1 {sql}")[1])

    chosen = viewer.choosing(attribute="tenant", value="acme")
    for key in (("fleet", "Runs"), ("cost", "Time per run"), ("verifiers", "Ingest lag")):
        assert [reads_them(each, viewer.queries[key]) for each in (viewer, chosen)] == [False, True]
