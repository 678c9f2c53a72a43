"""The dashboards and Grafana's rules on stores made for one question."""

from datetime import UTC, datetime

import pytest
from clickhouse_connect.driver.exceptions import ClickHouseError

from tests.render.viewer import Viewer
from tests.store.histories import START, Run, retried
from tests.support.grafana import Reader
from vloop_otel.analysis.report import build_report
from vloop_otel.store.derive import refresh
from vloop_otel.store.write import write_events

HOUR, DAY = 3600, 86400
ODD = 'it\'s "odd", 100%25 $__toTime ${loop} <b>é\\'


@pytest.fixture
def viewer(store, tmp_path, boards):
    reader = Reader(tmp_path / "vloop")
    yield Viewer(reader, boards, START, START + DAY)
    reader.close()


def record(store, *runs):
    write_events(store, [event for run in runs for event in run])
    refresh(store, START + DAY)


def alert(store, alert_id, name="AttemptsDrift", *, loop="loop", severity="page", incident=None, resolved=False):
    at = datetime.fromtimestamp(START + HOUR, UTC)
    row = {"id": alert_id, "incident": incident or alert_id, "name": name, "loop": loop, "severity": severity}
    times = {"fired_at": at, "since": at, **({"resolved_at": at} if resolved else {})}
    store.insert("alerts", [{**row, **times, "summary": f"{loop} got worse"}])


def test_the_reader_cannot_write(viewer):
    with pytest.raises(ClickHouseError, match="readonly"):
        viewer.reader.client.command("TRUNCATE TABLE vloop.events")


def test_an_empty_store_shows_nothing_and_pages_only_for_the_missing_evaluator(viewer, grafana_rules):
    shown = viewer.everything()

    assert {value for rows in shown.values() for row in rows for value in row.values()} == {0, None}
    assert shown["fleet", "Mean attempts"] == shown["cost", "Spend"] == [{"value": None}]
    assert [title for title, rule in grafana_rules.items() if viewer.instances(rule)] == ["MonitorDown"]


def test_names_with_quotes_and_a_backslash_select_their_own_runs_in_every_panel(store, viewer):
    odd = Run(ODD, loop=ODD, version=ODD, trace_id="ab" * 16)
    odd.common["service"] = odd.events[0]["service"] = ODD
    for _ in range(2):
        odd.generate(model=ODD, usd=0.5, duration_s=2.0).reject(ODD, usd=0.1, duration_s=1.0)
    record(store, odd.end("exhausted"), retried("other", "plain", "plain", at=START + 60, loop=ODD[:-1]))
    alert(store, "a", loop=ODD)
    for variable in ("service", "loop", "model", "version"):
        viewer = viewer.picking(variable, ODD)

    shown = viewer.picking("cause", ODD, board="rejections").choosing(run=ODD).everything()

    assert shown["fleet", "Runs"] == [{"value": 1}]
    assert {row["Loop"] for rows in shown.values() for row in rows if "Loop" in row} == {ODD}
    assert [row["Trace id"] for row in shown["rejections", "The run"]] == ["ab" * 16]
    assert "plain" not in str(shown)
    assert "&lt;b&gt;" in shown["fleet", "Alerts"][0]["text"]


def test_several_values_and_the_empty_one_can_be_picked(store, viewer):
    record(store, *(retried(f"r{n}", version=name) for n, name in enumerate(["", "", "*", "(none)x", "a,b"])))

    assert viewer.picking("version", "(none)").value("fleet", "Runs") == 2
    assert viewer.picking("version", "*").value("fleet", "Runs") == 1
    assert viewer.picking("version", "(none)", "a,b").value("fleet", "Runs") == 3


def test_clicks_lead_from_a_cause_to_a_run_and_its_attempts(store, viewer):
    wanted = retried(ODD, ODD, ODD, loop=ODD)
    record(store, wanted, retried("later", "rare", at=START + 600, loop=ODD), retried(ODD, ODD, loop="twin"))
    assert viewer.rows("rejections", "The run")[0]["Run"] == "later"

    _, viewer = viewer.clicking("rejections", "Top causes", viewer.rows("rejections", "Top causes")[0], "Cause")
    (run,) = viewer.rows("rejections", "Runs with a rejection")
    board, viewer = viewer.clicking("rejections", "Runs with a rejection", run, "Run")

    assert viewer.rows(board, "Runs that were stuck") == [run]
    assert [(row["Attempt"], row["Verdict"], row["Reason"]) for row in viewer.rows(board, "Its attempts")[1::2]] == [
        (1, "rejected", ODD),
        (2, "rejected", ODD),
        (3, "accepted", ""),
    ]
    assert viewer.choosing(run="no such run").rows(board, "Its attempts") == []


def test_the_latest_runs_are_listed_however_many_came_before(store, viewer):
    slow = Run("slow").generate().reject("x").add("end", after=20 * HOUR, outcome="exhausted").events
    record(store, slow, *(retried(f"r{n}", "x", at=START + 100 * n) for n in range(700)))

    listed = [row["Run"] for row in viewer.rows("rejections", "Runs with a rejection")]

    assert listed == ["slow", *(f"r{n}" for n in range(699, 650, -1))]


def test_a_range_holds_exactly_the_runs_that_ended_in_its_minutes(store, viewer):
    record(store, *(retried(f"r{minute}", at=START + 60 * minute) for minute in range(240)))
    for first, last in ((10, 50), (50, 70), (59, 181), (60, 180), (30, 30)):
        viewer = viewer.during(START + 60 * first, START + 60 * last)

        assert viewer.value("fleet", "Runs") == last - first
        assert sum(row["value"] for row in viewer.rows("loop", "Outcomes", 7200)) == last - first
        assert len(viewer.rows("loop", "Outcomes", 60)) == len(viewer.rows("cost", "Time per run", 60)) == last - first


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
    replacing = store.rows("SELECT name FROM system.tables WHERE database = 'vloop' AND engine LIKE 'Replacing%'")
    for query in viewer.queries.values():
        # Looking a run up by its id needs only its key, which every copy shares.
        sql = query.sql.replace("SELECT loop, started_at, run_id FROM vloop.runs\n", "") + " "
        for table in (row["name"] for row in replacing):
            assert sql.replace("\n", " ").count(f"vloop.{table} ") == sql.count(f"vloop.{table} FINAL"), query.name


def test_unknown_cost_is_null_as_in_the_report(store, viewer):
    prices = {"unpriced": (None, None), "checks only": (None, 0.01), "generation only": (0.5, None), "free": (0.0, 0.0)}
    runs = (Run(loop=loop).generate(usd=usd[0]).accept(usd=usd[1]).end("accepted") for loop, usd in prices.items())
    record(store, *runs)

    shown = {row["Loop"]: row["Cost per accepted"] for row in viewer.rows("fleet", "Loops, worst first")}

    assert shown == {"unpriced": None, "checks only": None, "generation only": 0.5, "free": 0}
    assert shown == {loop.loop: loop.usd_per_accepted for loop in build_report(store).loops}
    assert viewer.picking("loop", "unpriced").rows("cost", "Generation cost per attempt") == []


def test_acceptance_at_each_attempt_is_over_the_runs_that_reached_it(store, viewer):
    gave_up = Run("gave up").generate().reject("a").generate().reject("b").end("exhausted")
    record(store, retried("1"), retried("2", "a"), retried("3", "a", "b"), gave_up)

    assert [tuple(row.values()) for row in viewer.rows("loop", "Acceptance at attempt k")] == [
        ("1", 1 / 4, 1 / 4),
        ("2", pytest.approx(1 / 3), 2 / 4),
        ("3", 1, 3 / 4),
    ]


def test_quantiles_are_of_attempts_and_within_a_percent(store, viewer):
    run = Run()
    for seconds in range(1, 201):
        run.generate(duration_s=float(seconds), after=0).reject("slow", after=0)
    record(store, run.end("exhausted"))

    (row,) = viewer.rows("cost", "Generation time per attempt")

    assert [row["p50"], row["p95"], row["p99"]] == pytest.approx([100, 190, 198], rel=0.01)


def test_a_cause_is_new_only_if_its_loop_had_not_met_it(store, viewer):
    before = [retried("1", "old", at=START - DAY), retried("2", "recent", at=START + 60), retried("3", "new", loop="b")]
    record(store, *before, retried("4", "old", "recent", "new", at=START + HOUR))

    rows = viewer.during(START + 600, START + DAY).rows("rejections", "New causes")

    assert [(row["Loop"], row["Cause"], row["First seen"]) for row in rows] == [("loop", "new", START + HOUR)]


def test_a_release_and_a_rollback_are_marked_and_a_canary_only_once(store, viewer):
    def version(minute):
        return "canary" if minute % 70 == 69 else "v2" if 20 <= minute < 400 else "v1"

    record(store, *(retried(f"r{minute}", at=START + 60 * minute, version=version(minute)) for minute in range(500)))

    assert [((row["time"] - START) / 60, row["text"]) for row in viewer.rows("fleet", "Versions")] == [
        (400, "loop: version v1"),
        (69, "loop: version canary"),
        (20, "loop: version v2"),
    ]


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


def test_drops_and_lag_are_shown(store, viewer):
    loss = {"v": 1, "kind": "loss", "id": "1", "ts": (START + 90) * 10**9, "error": "cap", "count": 7}
    record(store, [loss], [loss])
    end = {"kind": "end", "loop": "loop", **dict.fromkeys(("ts", "started_at"), datetime.fromtimestamp(START, UTC))}
    store.insert("events", [end | {"received_at": datetime.fromtimestamp(START + 40, UTC)}])

    assert viewer.value("verifiers", "Events dropped") == 7
    assert viewer.rows("verifiers", "Events dropped, by cause") == [{"time": START, "series": "cap", "value": 7}]
    assert viewer.rows("verifiers", "Ingest lag") == [{"time": START, "p50": 40, "worst": 40}]


def test_a_rule_fires_once_for_an_incident_until_its_last_alert_resolves(store, viewer, grafana_rules):
    def fired():
        found = {title: viewer.instances(rule) for title, rule in grafana_rules.items() if title != "MonitorDown"}
        return {title: [each["loop"] for each in instances] for title, instances in found.items() if instances}

    alert(store, "lead", loop=ODD)
    alert(store, "follow", "RejectionSurge", loop=ODD, incident="lead")
    alert(store, "standing", "RepeatedRejection", severity="ticket")
    alert(store, "lead", loop=ODD, resolved=True)
    assert fired() == {"AttemptsDrift": [ODD], "RepeatedRejection (ticket)": ["loop"]}

    alert(store, "follow", "RejectionSurge", loop=ODD, incident="lead", resolved=True)
    assert fired() == {"RepeatedRejection (ticket)": ["loop"]}


def test_the_rule_for_a_dead_evaluator_fires_after_five_minutes(store, viewer, grafana_rules):
    store.insert("evaluations", [{"evaluated_at": datetime.fromtimestamp(START, UTC)}])

    assert not viewer.during(START, START + 299).instances(grafana_rules["MonitorDown"])
    assert viewer.during(START, START + 301).instances(grafana_rules["MonitorDown"])
