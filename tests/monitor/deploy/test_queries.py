"""The dashboards and Grafana's rules on empty stores, odd names, replays and alerts."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from clickhouse_connect.driver.exceptions import ClickHouseError

from tests.monitor.deploy.viewer import ODD, Viewer
from tests.monitor.store.histories import START, Run, retried
from tests.support.stores import empty
from vloop_otel.monitor.alerts.silence import Silence
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400


@pytest.fixture
def store(opened):
    return empty(opened[0])


@pytest.fixture
def viewer(store, opened, boards):
    return Viewer(opened[1], boards, START, START + DAY)


def evaluated(store, seconds_ago=0):
    store.insert("evaluations", [{"evaluated_at": datetime.now(UTC) - timedelta(seconds=seconds_ago)}])


def record(store, *runs):
    write_events(store, [event for run in runs for event in run])
    refresh(store, START + DAY)


def alert(
    store, alert_id, name="AttemptsDrift", *, loop="loop", severity="page", incident=None, resolved=False, text=""
):
    at = datetime.fromtimestamp(START + HOUR, UTC)
    row = {"id": alert_id, "incident": incident or alert_id, "name": name, "loop": loop, "severity": severity}
    times = {"fired_at": at, "since": at, **({"resolved_at": at} if resolved else {})}
    store.insert("alerts", [{**row, **times, "summary": f"{loop} got worse", "explanation": text}])


def test_the_reader_cannot_write(viewer):
    with pytest.raises(ClickHouseError, match="readonly"):
        viewer.reader.client.command(f"TRUNCATE TABLE {viewer.reader.database}.events")


def test_an_empty_store_shows_nothing_and_pages_only_for_the_missing_evaluator(viewer, grafana_rules):
    shown = viewer.everything()

    for table in (("fleet", "Firing alerts"), ("loop", "Alerts")):
        assert [row["State"] for row in shown.pop(table)] == ["unknown"]
    assert [row["label"] for row in shown.pop(("fleet", "attribute"))] == ["(none)"]
    assert {value for rows in shown.values() for row in rows for value in row.values()} == {0, None}
    assert shown["fleet", "Mean attempts"] == shown["cost", "Spend"] == [{"value": None}]
    assert [title for title, rule in grafana_rules.items() if viewer.instances(rule)] == ["MonitorDown"]


def test_a_name_that_is_not_stored_selects_nothing(store, viewer):
    record(store, retried("1", "x"))

    assert viewer.choosing(loop="gone").value("fleet", "Runs") == 0


def test_names_with_quotes_and_a_backslash_select_their_own_runs_in_every_panel(store, viewer):
    odd = Run(ODD, loop=ODD, version=ODD, trace_id="ab" * 16)
    odd.common["service"] = odd.events[0]["service"] = ODD
    for _ in range(2):
        odd.generate(model=ODD, usd=0.5, duration_s=2.0).reject(ODD, usd=0.1, duration_s=1.0)
    record(store, odd.end("exhausted"), retried("other", "plain", "plain", at=START + 60, loop=ODD[:-1]))
    alert(store, "a", loop=ODD)
    evaluated(store)
    for variable in ("service", "loop", "model", "version"):
        viewer = viewer.picking(variable, ODD)

    shown = viewer.picking("cause", ODD, board="rejections").choosing(run=ODD).everything()

    assert shown["fleet", "Runs"] == [{"value": 1}]
    assert {row["Loop"] for rows in shown.values() for row in rows if "Loop" in row} == {ODD}
    assert [row["Trace id"] for row in shown["rejections", "The run"]] == ["ab" * 16]
    assert "plain" not in str(shown)
    assert "&lt;b&gt;" in shown["fleet", "Alerts"][0]["text"]


def test_replayed_and_late_events_count_once(store, viewer):
    store.execute("SYSTEM STOP MERGES")
    events = retried("run", "a", "a")
    for delivery in (events[:3], events, events):
        record(store, delivery)
    store.execute("SYSTEM START MERGES")

    assert viewer.value("fleet", "Runs") == 1
    assert viewer.value("rejections", "Rejections") == 2
    assert len(viewer.rows("rejections", "Runs that were stuck")) == 1
    assert len(viewer.rows("rejections", "Its attempts")) == 6


def test_every_query_reads_replacing_tables_with_final(store, viewer):
    replacing = store.rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE 'Replacing%'"
    )
    assert replacing
    for query in viewer.queries.values():
        # Looking a run up by its id needs only its key, which every copy shares.
        sql = query.sql.replace("SELECT loop, started_at, run_id FROM vloop.runs\n", "") + " "
        sql = sql.replace("SELECT minOrNull(started) FROM vloop.runs_1h\n", "")  # only a lower bound
        sql = sql.replace(f"FROM vloop.runs WHERE range_to - range_from > {14 * 86_400} ", "")  # percentiles of weeks
        for table in (row["name"] for row in replacing):
            assert sql.replace("\n", " ").count(f"vloop.{table} ") == sql.count(f"vloop.{table} FINAL"), query.name


def test_the_fleet_puts_pages_first_and_lists_a_silent_loop(store, viewer):
    record(store, retried("1", loop="good"), retried("2", "a", "b", loop="slow"), retried("3", loop="paging"))
    alert(store, "a", loop="paging")
    alert(store, "b", "LoopSilent", loop="silent", severity="ticket")
    alert(store, "c", loop="good", resolved=True)

    rows = viewer.rows("fleet", "Loops, worst first")

    assert [(row["Loop"], row["Runs"], row["Alerts"]) for row in rows] == [
        ("paging", 1, "AttemptsDrift"),
        ("silent", 0, "LoopSilent"),
        ("slow", 1, ""),
        ("good", 1, ""),
    ]


def test_nothing_looks_healthy_while_alerts_are_not_evaluated(store, viewer):
    def shown():
        states = (
            [row["State"] for row in viewer.rows("fleet", name)] for name in ("Firing alerts", "Loops, worst first")
        )
        return viewer.value("fleet", "Pages firing"), *states

    record(store, retried("1"))
    store.insert("loop_status", [{"loop": "loop", "status": "watching"}])
    evaluated(store, 3600)
    assert shown() == (None, ["unknown"], ["not evaluated"])

    alert(store, "a")
    assert shown() == (1, ["unknown", "page"], ["page"])

    alert(store, "a", resolved=True)
    evaluated(store)
    assert shown() == (0, [], ["watching"])


def test_an_incidents_extra_cost_is_shown_once(store, viewer):
    text = "It rose.\nExtra cost: about $5.00 a day.\nRunbook: here"
    alert(store, "lead", text=text)
    alert(store, "follow", "CostDrift", severity="ticket", incident="lead", text=text)
    evaluated(store)

    for table in (("fleet", "Firing alerts"), ("loop", "Alerts")):
        assert [row["What changed"] for row in viewer.rows(*table)] == [
            f"loop got worse\n{text}",
            "loop got worse\nIt rose.\nRunbook: here",
        ]


def test_drops_and_lag_are_shown(store, viewer):
    loss = {"v": 1, "kind": "loss", "id": "1", "ts": (START + 90) * 10**9, "error": "cap", "count": 7}
    record(store, [loss], [loss])
    end = {"kind": "end", "loop": "loop", **dict.fromkeys(("ts", "started_at"), datetime.fromtimestamp(START, UTC))}
    store.insert("events", [end | {"received_at": datetime.fromtimestamp(START + 40, UTC)}])

    assert viewer.value("verifiers", "Events dropped") == 7
    assert viewer.rows("verifiers", "Events dropped, by cause") == [{"time": START, "series": "cap", "Value": 7}]
    assert viewer.rows("verifiers", "Ingest lag") == [{"time": START, "p50": 40, "worst": 40}]


def test_a_rule_fires_once_for_an_incident_until_its_last_page_resolves_and_then_for_its_ticket(
    store, viewer, grafana_rules
):
    def fired():
        found = {title: viewer.instances(rule) for title, rule in grafana_rules.items() if title != "MonitorDown"}
        return {title: [each["loop"] for each in instances] for title, instances in found.items() if instances}

    alert(store, "lead", loop=ODD)
    alert(store, "follow", "RejectionSurge", loop=ODD, incident="lead")
    alert(store, "lingers", "SlowConvergence", loop=ODD, severity="ticket", incident="lead")
    alert(store, "standing", "RepeatedRejection", severity="ticket")
    alert(store, "lead", loop=ODD, resolved=True)
    assert fired() == {"AttemptsDrift": [ODD], "RepeatedRejection (ticket)": ["loop"]}

    alert(store, "follow", "RejectionSurge", loop=ODD, incident="lead", resolved=True)
    assert fired() == {"SlowConvergence": [ODD], "RepeatedRejection (ticket)": ["loop"]}


def test_a_silenced_incident_fires_no_rule_but_still_shows(store, viewer, grafana_rules):
    alert(store, "lead", loop=ODD)
    evaluated(store)
    for ends_at, instances, state in ((time.time() - 1, 1, "page"), (time.time() + 600, 0, "silenced")):
        Silence(loop=ODD, reason="known", length="1h", starts_at=START, ends_at=ends_at).save(store)
        assert len(viewer.instances(grafana_rules["AttemptsDrift"])) == instances
        assert [(row["State"], row["alert_key"]) for row in viewer.rows("fleet", "Firing alerts")] == [(state, "lead")]
    assert viewer.value("fleet", "Pages firing") == 1


def test_the_rule_for_a_dead_evaluator_fires_after_five_minutes(store, viewer, grafana_rules):
    store.insert("evaluations", [{"evaluated_at": datetime.fromtimestamp(START, UTC)}])

    assert not viewer.during(START, START + 299).instances(grafana_rules["MonitorDown"])
    assert viewer.during(START, START + 301).instances(grafana_rules["MonitorDown"])
