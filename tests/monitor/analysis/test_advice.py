"""Advice on histories whose answers can be counted by hand."""

import json

import pytest

from tests.monitor.analysis.runs import many, new_run, played
from tests.monitor.store.histories import START
from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.advice.trust import relation
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events
from vloop_otel.reasons.fingerprint import fingerprint

pytestmark = pytest.mark.slow


@pytest.fixture
def advise(module_store, record):
    def advise(runs):
        (advice,) = build_advice(Scope(module_store, Selection(record(runs)))).loops
        json.dumps(advice.to_json(), allow_nan=False)
        return advice

    return advise


def said(advice, topic):
    return [(finding.level, finding.headline) for finding in advice.findings if finding.topic == topic]


def test_each_cap_gets_the_acceptance_cost_and_tail_that_it_would_have_given(advise):
    steps = {"generate": {"usd": 0.009, "duration_s": 1}, "check": {"usd": 0.001, "duration_s": 1}}

    advice = advise(many({"+": 60, "a+": 20, "abcd": 20}, max_attempts=4, **steps))

    budget = advice.budget
    assert [(row.reached, row.accepted) for row in budget.by_attempt] == [(100, 60), (40, 20), (20, 0), (20, 0)]
    assert [row.usd_per_accepted for row in budget.by_attempt] == pytest.approx([0.01 / 0.6, 0.02, None, None])
    assert [cap.acceptance.value for cap in budget.caps] == pytest.approx([0.6, 0.8, 0.8, 0.8])
    assert [cap.usd_per_run for cap in budget.caps] == pytest.approx([0.01, 0.014, 0.016, 0.018])
    assert [cap.p95_s for cap in budget.caps] == pytest.approx([4, 6, 7.5, 10])  # two seconds lie outside the steps
    assert said(advice, "budget") == [("suggestion", "Set max_attempts to 2")]


def test_runs_that_a_lower_cap_cut_short_do_not_count_as_failures_of_later_attempts(advise):
    advice = advise(
        many({"+": 40, "a+": 20, "ab+": 10, "abc": 10}, max_attempts=3)
        + many({"+": 40, "a": 40}, max_attempts=1, at=START + 1)
    )

    assert [cap.acceptance.value for cap in advice.budget.caps] == pytest.approx([0.5, 0.75, 0.875])
    assert [cap.mean_attempts for cap in advice.budget.caps] == pytest.approx([1, 1.5, 1.75])
    assert advice.budget.cut_short_runs == 40
    assert said(advice, "budget") == [("suggestion", "Raise max_attempts from 1 to 3")]


def test_a_run_that_gave_up_before_its_cap_would_have_done_so_under_any_cap(advise):
    advice = advise(many({"+": 20, "a+": 20}, max_attempts=2) + many({"a": 40}, max_attempts=2, outcome="escalated"))

    assert advice.budget.caps[-1].acceptance.value == pytest.approx(0.5)


def test_one_long_run_does_not_speak_for_all_that_were_cut_short(advise):
    advice = advise(many({"+": 30, "a+": 20, "ab": 50, "abcde+": 1}))

    assert len(advice.budget.by_attempt) == 6
    assert (len(advice.budget.caps), advice.budget.max_attempts) == (2, 2)
    assert "Too few runs went further" in advice.budget.findings()[0].detail


def test_a_cap_is_kept_while_its_last_attempt_pays_or_no_run_meets_it(advise):
    advice = advise(many({"+": 160, "a+": 32, "ab+": 7, "abc+": 1}, max_attempts=6))

    assert said(advice, "budget") == [("note", "Keep max_attempts at 6")]


def test_a_few_runs_get_no_recommendation_and_one_still_running_is_not_counted(advise):
    advice = advise([*many({"+": 3, "aa+": 1}), new_run().generate().reject("a").events, new_run().end("error")])

    assert (advice.budget.runs, advice.budget.max_attempts) == (4, None)
    assert {finding.level for finding in advice.findings} == {"note"}
    assert sum(finding.headline.startswith("Too few runs") for finding in advice.findings) == 3


def test_a_loop_that_never_passes_is_a_warning(advise):
    assert said(advise(many({"ab": 30})), "budget") == [("warning", "Retrying has never paid off")]


def test_stopping_at_a_repeat_saves_only_the_attempts_after_it(advise):
    advice = advise(many({"+": 60, "aaaaa": 30, "abb+": 2, "abab+": 5, "abcdd": 4}, generate={"usd": 0.01}))

    stop = advice.stop_on_repeat
    assert (stop.attempts_saved, stop.accepted_lost, stop.stuck_runs, stop.continued_runs) == (92, 2, 36, 32)
    assert stop.usd_saved == pytest.approx(0.92)
    assert said(advice, "repeats") == [("suggestion", "Stop or escalate at the first repeated rejection")]
    assert stop.findings()[0].detail.endswith("\nif vloop.current_run().stuck: break")


def test_stopping_at_a_repeat_is_not_advised_where_such_runs_recover(advise):
    assert said(advise(many({"+": 60, "aa+": 30})), "repeats") == [("note", "Keep retrying after a repeated rejection")]


def test_reasons_are_sorted_by_whether_the_next_attempt_repairs_them(advise):
    blank = {"fingerprint": fingerprint("").id}
    blind = [new_run().generate().check("rejected", **blank).generate().accept().end("accepted") for _ in range(10)]

    advice = advise(many({"a+": 20, "bbb": 12, "c": 50}) + blind)

    assert [(r.name, r.runs, r.retries, r.repaired, r.recurred) for r in advice.repairs] == [
        ("b", 12, 24, 0, 24),
        ("a", 20, 20, 20, 0),
        ("(no reason given)", 10, 10, 10, 0),
    ]
    assert [headline for _, headline in said(advice, "feedback")] == [
        'Never repaired: "b"',
        "Some rejections give no reason",
        'Most readily repaired: "a"',
    ]


def test_a_reason_is_praised_only_if_most_retries_repair_it_and_one_lucky_retry_does_not_clear_it(advise):
    advice = advise(many({"a+": 10, "aa": 30, "b+": 1, "bbbb": 12}))

    assert said(advice, "feedback") == [("suggestion", 'Seldom repaired: "b"')]


def test_price_and_latency_are_weighed_apart_at_the_median_and_the_tail(advise):
    generate = {"usd": 0.01, "duration_s": 2}
    usual = many({"+": 90}, generate=generate, check={"usd": 0.001, "duration_s": 1})

    advice = advise(usual + many({"+": 10}, generate=generate, check={"usd": 0.001, "duration_s": 51}))

    price, latency = advice.asymmetry.price, advice.asymmetry.latency
    assert (price.ratio, price.median_ratio, price.p95_ratio) == pytest.approx((0.1, 0.1, 0.1))
    assert (latency.ratio, latency.median_ratio, latency.p95_ratio) == pytest.approx((3, 0.5, 25.5))
    assert said(advice, "asymmetry") == [
        ("warning", "Checking takes 3.0 times the time of generating"),
        ("note", "Checking costs 10% of the price of generating"),
    ]


def test_an_unknown_price_is_not_taken_for_free(advise):
    advice = advise(many({"+": 30}, generate={"usd": 0.01}, check={"verifier": "human", "duration_s": 90}))

    assert advice.asymmetry.price.ratio is None
    assert said(advice, "asymmetry") == [("suggestion", "Human review in tests has no price")]


def two_stages(first, second, rejected_by_first, rejected_by_second):
    for number in range(100):
        run = new_run().generate()
        if number < rejected_by_first:
            yield run.reject("a", **first).end("exhausted")
        elif number < rejected_by_first + rejected_by_second:
            yield run.accept(**first).reject("b", **second).end("exhausted")
        else:
            yield run.accept(**first).accept(**second).end("accepted")


JUDGE, SCHEMA = {"stage": "judge", "verifier": "judge", "usd": 0.02}, {"stage": "schema"}


def test_a_cheap_stage_that_rejects_more_is_moved_ahead_of_an_expensive_one(advise):
    advice = advise(two_stages(JUDGE, SCHEMA, 10, 45))

    assert [(stage.stage, stage.survival.value) for stage in advice.wall.stages] == [("judge", 0.9), ("schema", 0.5)]
    better = advice.wall.better_order
    assert (better.order, better.before, better.after) == (
        ["schema", "judge"],
        pytest.approx(0.02),
        pytest.approx(0.01),
    )


def test_stages_with_no_price_are_ordered_by_their_time(advise):
    advice = advise(two_stages({"stage": "tests", "duration_s": 30}, {"stage": "lint", "duration_s": 1}, 10, 45))

    assert said(advice, "wall") == [("suggestion", "Reorder the stages: lint, then tests")]


@pytest.mark.parametrize("stages", [(SCHEMA, JUDGE), (JUDGE, SCHEMA | {"advisory": True})], ids=["best", "advisory"])
def test_an_order_that_cannot_be_bettered_is_left_alone(advise, stages):
    assert advise(two_stages(*stages, 10, 45)).wall.better_order is None


def test_best_of_n_gives_its_yield_and_its_share_of_duplicates(advise):
    def four_candidates():
        run = new_run()
        for sha in "xxxy":
            run.generate(attempt=1, candidate_sha=sha).accept(stage="schema")
            run.check("accepted" if sha == "y" else "rejected")
        return run.end("accepted")

    advice = advise([four_candidates() for _ in range(40)] + many({"a+": 5}))

    seen = advice.best_of_n
    assert (seen.attempts, seen.candidates, seen.candidate_yield.value, seen.duplicate_share.value) == (
        40,
        160,
        0.25,
        0.5,
    )
    assert said(advice, "candidates") == [("suggestion", "Many candidates are duplicates")]


def test_a_judge_is_set_against_the_generator_of_its_own_run(advise):
    def judged(generator, judge, stage):
        return played("+", generate={"model": generator}, check={"model": judge, "verifier": "judge", "stage": stage})

    advice = advise(
        [judged("gpt-4o", "claude-x", "cross"), judged("claude-x", "gpt-4o", "cross"), judged("m", "m", "self")]
    )

    assert said(advice, "independence") == [
        ("warning", 'The judge "self" is the generator\'s own model'),
        ("note", 'The judge "cross" is independent of the generator'),
    ]


@pytest.mark.parametrize(
    ("judge", "generator", "expected"),
    [
        ("openai/gpt-4o", "gpt-4o-2024-08-06", "same model"),
        ("us.anthropic.claude-3-5-sonnet-20241022-v2:0", "anthropic:claude-3-5-sonnet-latest", "same model"),
        ("llama3:latest", "llama3", "same model"),
        ("gpt-4o-mini", "gpt-4o", "same provider"),
        ("gpt-4.1", "o3", "same provider"),
        ("llama3:8b", "llama3:70b", "same provider"),
        ("openrouter/anthropic/claude-3-opus", "openrouter/openai/gpt-4o", "independent"),
        ("in-house", "gpt-4o", "unknown"),
        ("", "", "unknown"),
    ],
)
def test_models_are_related_whatever_route_or_snapshot_names_them(judge, generator, expected):
    assert relation(judge, "", generator, "") == expected


def test_first_passes_that_a_confirming_pass_overturns_are_counted(advise):
    held = [new_run().generate().accept().accept().accept().end("accepted") for _ in range(30)]
    overturned = [new_run().generate().accept().accept().reject("a").end("exhausted") for _ in range(10)]

    advice = advise(held + overturned + many({"a+": 20}))

    (seen,) = advice.independence.confirmations
    assert (seen.first_passes, seen.overturned) == (40, 10)
    assert said(advice, "independence") == [("warning", 'One pass of "tests" is not enough')]


def test_accepted_but_wrong_counts_the_latest_label_of_accepted_runs_only(advise, module_store):
    runs = many({"+": 100, "a": 1})
    ids = [run[0]["run_id"] for run in runs]
    labels = [{"run_id": run_id, "correct": n >= 9, "ts": 1} for n, run_id in enumerate(ids[:40])] + [
        {"run_id": ids[0], "correct": True, "ts": 2},
        {"run_id": ids[50], "correct": False, "ts": 1, "loop": "another"},
        {"run_id": ids[100], "correct": False, "ts": 1},
    ]
    write_events(module_store, [{"kind": "label", "id": str(n), **label} for n, label in enumerate(labels)])

    advice = advise(runs)

    seen = advice.accepted_but_wrong
    assert (seen.accepted, seen.labelled, seen.wrong, seen.labelled_share) == (100, 40, 8, 0.4)
    assert (seen.rate.low, seen.rate.high) == pytest.approx((0.105, 0.348), abs=0.001)
    assert said(advice, "labels") == [("warning", "20.0% of labelled accepted outputs were wrong")]


def test_advice_can_be_held_to_each_loops_latest_runs_or_to_those_that_ended_lately(module_store, record):
    hours = [played("+", at=START - hour * 3600) for hour in range(1, 11) for _ in range(3)]
    slow = new_run(at=START - 20 * 3600).generate().accept(after=20 * 3600 - 60).end("accepted")
    record([*hours, slow], "busy")
    record(hours[-2:], "quiet")

    def runs(selection, latest=None):
        loops = build_advice(Scope(module_store, selection, latest)).loops
        return {advice.loop: advice.budget.runs for advice in loops if advice.loop in ("busy", "quiet")}

    assert runs(Selection(), latest=5) == {"busy": 6, "quiet": 2}
    assert runs(Selection(since=START - 1800)) == {"busy": 1}
