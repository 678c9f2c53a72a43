"""The dashboards on the demo's store, against `vloop report`."""

import re
import time
from collections import Counter

import clickhouse_connect
import pytest

from tests.monitor.deploy.viewer import Viewer
from tests.support.grafana import Reader, sql_boards
from tests.support.needs import engine
from tests.support.series import attempts_series
from tests.support.stores import HttpClickHouse
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.alerts.state import firing
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.selection import Selection

pytestmark = pytest.mark.slow

DAY = 86400


@pytest.fixture(scope="module")
def demo(demo_folder):
    with open_store(demo_folder) as store:
        yield store


@pytest.fixture(scope="module")
def viewer(demo, demo_folder, boards):
    # A server half an hour off UTC, and a range whose edges cut hours.
    reader = Reader(demo_folder, timezone="Asia/Kolkata")
    end = (time.time() // 60 + 1) * 60
    yield Viewer(reader, boards, end - 5 * DAY - 1020, end)
    reader.close()


@pytest.fixture(scope="module")
def shown(viewer):
    return viewer.everything()


@pytest.fixture(scope="module")
def loops(demo, viewer):
    return {loop.loop: loop for loop in build_report(demo, Selection(None, viewer.start, viewer.end)).loops}


def total(rows, column="value"):
    return sum(row[column] or 0 for row in rows)


def by_series(rows):
    sums = Counter()
    for row in rows:
        sums[row["series"]] += row["Value"]
    return sums


def test_every_query_has_the_shape_of_its_panel_and_something_to_show(shown):
    # test_segments.py chooses an attribute, and has open runs.
    elsewhere = {"value", "By attribute, worst first", "Open runs"}
    assert {name for (_, name), rows in shown.items() if not rows} - elsewhere == {"Events dropped, by cause"}


def picking_what_has_runs(viewer, variable):
    """Attributes are tried from the last, since the first is none."""
    rows = viewer.rows("rejections", variable)
    if variable == "attribute":
        return viewer.choosing(attribute=rows[-1]["value"])
    choices = (viewer.choosing(**{variable: [row["value"]]}) for row in rows)
    return next((each for each in choices if each.value("fleet", "Runs")), viewer)


def test_every_query_runs_with_a_value_picked_in_each_variable(viewer, loops):
    viewer = viewer.picking("loop", loop := viewer.rows("rejections", "Top causes")[0]["Loop"])
    assert viewer.value("fleet", "Runs") == loops[loop].runs
    for variable in (
        name for (board, name), query in viewer.queries.items() if (board, query.kind) == ("rejections", "variable")
    ):
        if variable != "loop":
            viewer = picking_what_has_runs(viewer, variable)

    shown = viewer.everything()

    assert 0 < total(shown["fleet", "Runs"]) == sum(by_series(shown["loop", "Outcomes"]).values()) <= loops[loop].runs
    assert {row["Loop"] for rows in shown.values() for row in rows if row.get("Loop")} == {loop}


@pytest.fixture
def oldest(demo, viewer, tmp_path):
    """A reader of the demo's rows on the oldest ClickHouse that we support."""
    server = HttpClickHouse(tmp_path / "clickhouse", engine("VLOOP_TEST_OLDEST_ENGINE"))
    try:
        open_store(tmp_path, server.url).close()
        client = clickhouse_connect.get_client(host="127.0.0.1", port=server.port, compress=False)
        assert client.server_version.startswith("25.8.")
        sql = " ".join(each.sql for each in viewer.queries.values())
        for table in set(re.findall(r"FROM (vloop\.\w+)", sql)):
            if rows := viewer.reader.client.raw_query(f"SELECT * FROM {table}", fmt="Native"):
                client.raw_insert(table, insert_block=rows, fmt="Native")
        yield Reader(None, timezone="Asia/Kolkata", client=client)
    finally:
        server.stop()


@pytest.mark.system
@pytest.mark.timeout(900)  # every query, four times
def test_the_oldest_clickhouse_shows_the_same_figures(viewer, oldest, grafana_rules):
    def rows_of(viewer):
        shown = viewer.everything() | {title: viewer.instances(rule) for title, rule in grafana_rules.items()}
        del shown["fleet", "Since the last evaluation"], shown["MonitorDown"]
        for row in shown["fleet", "Open runs"]:
            del row["Age"]
        return shown

    # The two engines must not fall on different sides of the moment when the demo's last evaluation grows old.
    boards = sql_boards(generate(RenderOptions(monitor_down_minutes=1440)))
    top = viewer.rows("rejections", "Top causes")[0]
    narrow = {"loop": top["loop_key"], "cause": top["cause_key"], "attribute": "tenant", "value": "(none)"}
    for chosen in ({}, narrow):
        new, old = (
            rows_of(Viewer(each, boards, viewer.start, viewer.end, **chosen)) for each in (viewer.reader, oldest)
        )

        assert old == {name: [pytest.approx(row) for row in rows] for name, rows in new.items()}


def test_each_loops_row_agrees_with_the_report(demo, viewer, shown):
    fleet = {(row["Loop"], row["Environment"]): row for row in shown["fleet", "Loops, worst first"] if row["Runs"]}
    costs = {(row["Loop"], row["Environment"]): row for row in shown["cost", "Loops by spend"]}
    loops = {
        (loop.loop, name or "(none)"): loop
        for name in (row["environment"] for row in demo.rows("SELECT DISTINCT environment FROM runs"))
        for loop in build_report(demo, Selection(None, viewer.start, viewer.end, {"environment": name})).loops
        if loop.runs
    }
    assert fleet.keys() == costs.keys() == loops.keys()
    for name, loop in loops.items():
        expected = {
            "Runs": loop.runs,
            "Mean attempts": loop.mean_attempts,
            "First pass": loop.first_pass_rate,
            "Acceptance": loop.acceptance_rate,
            "Stuck": loop.stuck_runs / loop.runs,
            "Cost per accepted": loop.usd_per_accepted,
            "Generation": loop.generate_usd,
            "Verification": loop.verify_usd,
            "Discarded": loop.discarded_usd,
            "Price ratio": loop.price_ratio,
            "Latency ratio": loop.latency_ratio,
            "Generating": loop.generate_s,
            "Verifying": loop.verify_s,
            "Unpriced steps": loop.unpriced_steps,
        }
        assert {column: (fleet[name] | costs[name])[column] for column in expected} == pytest.approx(expected)


def test_stages_and_causes_agree_with_the_report(shown, loops):
    assert {
        (row["Loop"], row["Stage"]): (row["Checks"], row["Rejected"], row["Errors"], row["Unknown"])
        for row in shown["verifiers", "Stages"]
    } == {
        (name, stage["stage"]): (stage["checks"], stage["rejected"], stage["errors"], stage["unknown"])
        for name, loop in loops.items()
        for stage in loop.stages
    }
    assert {
        (row["Loop"], row["Cause"], row["Rejections"], row["Runs"], row["Stuck runs"])
        for row in shown["rejections", "Top causes"]
    } == {
        (name, reason["template"], reason["count"], reason["runs"], reason["stuck_runs"])
        for name, loop in loops.items()
        for reason in loop.reasons
    }


def test_tiles_and_series_add_up_to_the_report(shown, loops):
    runs, attempts = (sum(getattr(loop, name) for loop in loops.values()) for name in ("runs", "attempts"))
    outcomes = sum((Counter(loop.outcomes) for loop in loops.values()), Counter())
    rejections = sum(reason["count"] for loop in loops.values() for reason in loop.reasons)
    spend = sum((loop.generate_usd or 0) + (loop.verify_usd or 0) for loop in loops.values())

    assert total(shown["fleet", "Runs"]) == runs
    assert total(shown["fleet", "Mean attempts"]) == pytest.approx(attempts / runs)
    assert total(shown["fleet", "Acceptance"]) == pytest.approx(outcomes["accepted"] / runs)
    assert total(shown["fleet", "Cost per accepted output"]) == pytest.approx(spend / outcomes["accepted"])
    assert by_series(shown["fleet", "Runs by loop"]) == {name: loop.runs for name, loop in loops.items()}
    assert by_series(shown["loop", "Outcomes"]) == outcomes
    assert total(shown["loop", "Runs by number of attempts"], "Accepted") == outcomes["accepted"]
    assert (
        total(shown["rejections", "Rejections"])
        == total(shown["rejections", "Causes over time"], "Value")
        == rejections
    )
    assert total(shown["verifiers", "Stage funnel"], "Rejected") == rejections
    assert total(shown["cost", "Spend"]) == pytest.approx(spend)
    assert sum(total(shown["cost", "Spend by phase"], phase) for phase in ("generate", "verify")) == pytest.approx(
        spend
    )


def test_the_baseline_is_the_detectors(demo, viewer):
    loop, start = firing(demo)[0].loop, viewer.end // DAY * DAY - DAY
    rows = (
        viewer.during(start, viewer.end).picking("loop", loop).rows("loop", "Mean attempts against the baseline", 3600)
    )
    points = attempts_series(demo, loop, start)

    assert [row["Mean attempts"] for row in rows] == pytest.approx([point.mean_attempts for point in points])
    assert [row["Baseline"] for row in rows] == pytest.approx([point.baseline for point in points])
    assert rows[-1]["Baseline"] is not None


def test_the_fleet_and_the_rules_show_what_fires(demo, viewer, shown, grafana_rules):
    alerts = firing(demo)
    paging = {(alert.loop, alert.environment or "(none)") for alert in alerts if alert.severity == "page"}
    instances = [each for rule in grafana_rules.values() for each in viewer.instances(rule) if each]

    assert paging
    assert {(row["Loop"], row["Environment"]) for row in shown["fleet", "Loops, worst first"][: len(paging)]} == paging
    listed = [
        row for row in shown["fleet", "Firing alerts"] if row["State"] != "unknown"
    ]  # the demo may be minutes old
    assert sorted((row["Alert"], row["Loop"]) for row in listed) == sorted((alert.name, alert.loop) for alert in alerts)
    assert sorted(each["incident"] for each in instances) == sorted(each.id for each in read_incidents(demo))
