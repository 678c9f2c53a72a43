"""What panels show for histories whose answers are known."""

import json

import pytest

from tests.monitor.deploy.viewer import ODD, Viewer
from tests.monitor.store.histories import START, Run, retried
from tests.support.grafana import ask_grafana
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

HOUR, DAY = 3600, 86400
HISTORIES = []


def history(runs):
    """Give a test its runs. To save time all share one store, each test's under a service named after it."""

    def register(test):
        HISTORIES.extend(event | {"service": test.__name__} for run in runs for event in run)
        return test

    return register


@pytest.fixture(scope="module")
def shared(opened):
    write_events(opened[0], HISTORIES)
    refresh(opened[0], START + DAY)
    return opened


@pytest.fixture
def viewer(shared, boards, request):
    return Viewer(shared[1], boards, START, START + DAY, service=[request.node.name])


@history(retried(f"r{n}", loop="versions", version=name) for n, name in enumerate(["", "", "*", "(none)x", "a,b"]))
def test_several_values_and_the_empty_one_can_be_picked(viewer):
    assert viewer.picking("version", "(none)").value("fleet", "Runs") == 2
    assert viewer.picking("version", "*").value("fleet", "Runs") == 1
    assert viewer.picking("version", "(none)", "a,b").value("fleet", "Runs") == 3


@history(
    [
        retried(ODD, ODD, ODD, loop=ODD),
        retried(ODD, ODD, loop="twin", at=START + 60),
        retried("later", "rare", loop=ODD, at=START + 600),
    ]
)
def test_clicks_lead_from_a_cause_to_a_run_and_its_attempts(viewer):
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


@history(
    [
        Run("slow", loop="busy").generate().reject("x").end("exhausted", after=20 * HOUR),
        *(retried(f"r{n}", "x", loop="busy", at=START + 100 * n) for n in range(700)),
    ]
)
def test_the_latest_runs_are_listed_however_many_came_before(viewer):
    listed = [row["Run"] for row in viewer.rows("rejections", "Runs with a rejection")]

    assert listed == ["slow", *(f"r{n}" for n in range(699, 650, -1))]


@history(retried(f"r{minute}", loop="regular", at=START + 60 * minute) for minute in range(240))
def test_a_range_holds_exactly_the_runs_that_ended_in_its_minutes(viewer):
    for first, last in ((10, 50), (50, 70), (59, 181), (60, 180), (30, 30)):
        viewer = viewer.during(START + 60 * first, START + 60 * last)

        assert viewer.value("fleet", "Runs") == last - first
        assert sum(row["Value"] for row in viewer.rows("loop", "Outcomes", 7200)) == last - first
        assert len(viewer.rows("loop", "Outcomes", 60)) == len(viewer.rows("cost", "Time per run", 60)) == last - first


@history(
    retried(name, "x", loop=name, version=name) for name in ("All", "$__all", "1e3", "c++ & #1!", "100%41", "other")
)
def test_a_name_that_means_something_to_grafana_selects_only_itself(viewer):
    for row in viewer.rows("fleet", "Loops, worst first"):
        board, there = viewer.clicking("fleet", "Loops, worst first", row, "Loop")

        assert there.value(board, "Runs") == viewer.picking("version", row["Loop"]).value(board, "Runs") == 1


@history(retried(loop=f"many-{n}", run_id="r", version=f"many-{n}") for n in range(200))
def test_all_is_one_word_in_links_and_queries_and_leaves_out_no_loop(viewer):
    options = {name: [row["value"] for row in viewer.rows("fleet", name)] for name in ("loop", "version")}
    row = viewer.rows("fleet", "Loops, worst first")[0]
    assert len(options["loop"]) == len(options["version"]) == 200

    assert viewer.link("fleet", "Loops, worst first", row, "Loop", options).count("many-") == 1
    for board in viewer.boards.values():
        # The links between dashboards carry `${__all_variables}`.
        text = json.dumps(board) + "${__all_variables}"
        assert "many-" not in ask_grafana(board, viewer.start, viewer.end, {}, options, text=text)
    assert viewer.value("fleet", "Runs") == 200


@history(
    [
        Run("checks only", loop="part").generate().reject("x", usd=0.01).end("exhausted"),
        Run("priced", loop="part").generate(usd=0.5, input_tokens=100).reject("x", usd=0.01).end("escalated"),
    ]
)
def test_what_is_unknown_of_a_run_is_not_taken_for_zero(viewer):
    costs = {row["Run"]: row["Cost"] for row in viewer.rows("rejections", "Runs with a rejection")}

    assert costs == {"checks only": None, "priced": 0.51}


@history(
    [
        Run("counted", loop="t").generate(input_tokens=100).accept().end("accepted"),
        Run(loop="t").generate().end("error"),
    ]
)
def test_tokens_per_attempt_leave_out_runs_whose_tokens_are_unknown(viewer):
    assert [(row["input"], row["output"]) for row in viewer.rows("cost", "Tokens per attempt")] == [(100, None)]


@history([Run("no attempt", loop="none").end("accepted"), retried("one", loop="none")])
def test_a_run_accepted_without_an_attempt_does_not_lift_a_share_above_one(viewer):
    assert [tuple(row.values()) for row in viewer.rows("loop", "Acceptance at attempt k")] == [("1", 1, 1)]


PRICES = {"unpriced": (None, None), "checks only": (None, 0.01), "generation only": (0.5, None), "free": (0.0, 0.0)}


@history(Run(loop=loop).generate(usd=usd[0]).accept(usd=usd[1]).end("accepted") for loop, usd in PRICES.items())
def test_unknown_cost_is_null_as_in_the_report(shared, viewer):
    shown = {row["Loop"]: row["Cost per accepted"] for row in viewer.rows("fleet", "Loops, worst first")}

    assert shown == {"unpriced": None, "checks only": None, "generation only": 0.5, "free": 0}
    assert shown.items() <= {loop.loop: loop.usd_per_accepted for loop in build_report(shared[0]).loops}.items()
    assert viewer.picking("loop", "unpriced").rows("cost", "Generation cost per attempt") == []


@history(
    [
        *(retried(f"r{n}", *"ab"[:n], loop="budget") for n in range(3)),
        Run(loop="budget").generate().reject("a").generate().reject("b").end("exhausted"),
    ]
)
def test_acceptance_at_each_attempt_is_over_the_runs_that_reached_it(viewer):
    assert [tuple(row.values()) for row in viewer.rows("loop", "Acceptance at attempt k")] == [
        ("1", 1 / 4, 1 / 4),
        ("2", pytest.approx(1 / 3), 2 / 4),
        ("3", 1, 3 / 4),
    ]


@history(retried(f"r{n}", f"cause {k}", loop=f"top-{k}", at=START + HOUR * n) for k in range(1, 13) for n in range(k))
def test_the_busiest_are_drawn_and_the_rest_are_summed(viewer):
    def sums(board, name):
        rows = viewer.rows(board, name)
        return {row["series"]: sum(each["Value"] for each in rows if each["series"] == row["series"]) for row in rows}

    assert sums("fleet", "Runs by loop") == {"(others)": 3, **{f"top-{k}": k for k in range(3, 13)}}
    assert sums("rejections", "Causes over time") == {"(others)": 3, **{f"cause {k}": k for k in range(3, 13)}}
    assert sums("fleet", "Mean attempts by loop") == {f"top-{k}": 2 * k for k in range(3, 13)}


def slower_and_slower():
    run = Run(loop="slowing")
    for seconds in range(1, 201):
        run.generate(duration_s=float(seconds)).reject("slow")
    return run.end("exhausted")


@history([slower_and_slower()])
def test_quantiles_are_of_attempts_and_within_a_percent(viewer):
    (row,) = viewer.rows("cost", "Generation time per attempt")

    assert [row["p50"], row["p95"], row["p99"]] == pytest.approx([100, 190, 198], rel=0.01)


@history(
    [
        retried("1", "old", loop="a", at=START - DAY),
        retried("2", "recent", loop="a", at=START + 60),
        retried("3", "new", loop="b"),
        retried("4", "old", "recent", "new", loop="a", at=START + HOUR),
    ]
)
def test_a_cause_is_new_only_if_its_loop_had_not_met_it(viewer):
    rows = viewer.during(START + 600, START + DAY).rows("rejections", "New causes")

    assert [(row["Loop"], row["Cause"], row["First seen"]) for row in rows] == [("a", "new", START + HOUR)]


def version_at(minute):
    return "canary" if minute % 70 == 69 else "v2" if 20 <= minute < 400 else "v1"


@history(retried(f"r{n}", loop="shop", at=START + 60 * n, version=version_at(n)) for n in range(500))
def test_a_release_and_a_rollback_are_marked_and_a_canary_only_once(viewer):
    assert [((row["time"] - START) / 60, row["text"]) for row in viewer.rows("fleet", "Versions")] == [
        (400, "shop: version v1"),
        (69, "shop: version canary"),
        (20, "shop: version v2"),
    ]


@history(
    [Run("up").generate(model="cheap", usd=1.0).reject("x").generate(model="dear", usd=9.0).accept().end("accepted")]
)
def test_spend_goes_to_the_model_that_was_paid(viewer):
    for shown in (viewer, viewer.picking("model", "cheap")):
        rows = shown.rows("cost", "Spend by the model that was paid")
        assert [(row["Model"], row["Spend"]) for row in rows] == [("dear", 9), ("cheap", 1)]
    drawn = viewer.rows("cost", "Spend by model over time")
    assert {row["series"]: row["Value"] for row in drawn if row["Value"]} == {"dear": 9, "cheap": 1}
