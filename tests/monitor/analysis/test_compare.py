"""Which runs are compared, and how, on a real store."""

import json
import math

import pytest

from tests.monitor.analysis.runs import many, new_run, played
from tests.monitor.store.histories import START
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.compare import Gate, build_comparison, sample
from vloop_otel.monitor.analysis.compare.sides import resolve
from vloop_otel.monitor.store.selection import Selection


@pytest.fixture
def compare(module_store):
    def compare(loop, *names, by=None, **gate):
        sides = resolve(module_store, list(names), by, Selection(loop), START + 3600)
        found = json.loads(json.dumps(build_comparison(module_store, sides, Gate(**gate)).to_json(), allow_nan=False))
        return found | {measure["measure"]: measure for measure in found["measures"]}

    return compare


def values(measure):
    return measure["baseline"]["value"], measure["candidate"]["value"]


def reviewed(variant, task):
    judge, human = {"stage": "review", "verifier": "judge"}, {"stage": "sign-off", "verifier": "human", "usd": 1.5}
    run = new_run(variant=variant, task=str(task)).generate(usd=0.1, input_tokens=70, output_tokens=30)
    if task % 2:
        if variant == "separate":
            run.reject("a", **judge)
        else:
            run.accept(**judge).reject("a", **human)
        run.generate(usd=0.1, input_tokens=70, output_tokens=30)
    return run.accept(**judge).accept(**human).end("accepted")


@pytest.mark.runs(reviewed(variant, task) for variant in ("self", "separate") for task in range(40))
def test_a_separate_reviewer_catches_what_would_have_reached_the_human_gate(loop, compare):
    found = compare(loop, "self", "separate")

    assert (found["by"], found["paired"], found["verdict"], found["regression"]) == ("variant", True, "better", False)
    assert (values(found["caught_in_review"]), found["caught_in_review"]["verdict"]) == ((0, 0.5), "higher")
    assert (values(found["reached_human"]), found["reached_human"]["verdict"]) == ((0.5, 0), "better")
    assert values(found["usd_per_accepted"]) == pytest.approx((2.4, 1.65))
    assert (values(found["tokens"]), found["tokens"]["verdict"]) == ((150, 150), "no difference found")
    assert compare(loop, "separate", "self")["regression"]
    assert not compare(loop, "separate", "self", measures=["acceptance_rate"])["regression"]


def easy_and_hard(version, easy, hard):
    for task in range(10):
        yield from many({"+": easy}, version=version, task=f"easy-{task}")
        yield from many({"ab+": hard}, version=version, task=f"hard-{task}")


@pytest.mark.runs([*easy_and_hard("v1", 5, 1), *easy_and_hard("v2", 1, 5), *many({"abc": 9}, version="v2", task="new")])
def test_a_side_that_got_more_of_the_hard_tasks_is_not_blamed_for_them(loop, compare):
    found = compare(loop, "v1", "v2")

    assert (found["verdict"], values(found["mean_attempts"])) == ("no difference found", (2, 2))
    assert "leaves out 9 runs" in found["notes"][0]


def repeated(variant, failing):
    for task in range(8):
        yield from many({"a+" if task in failing else "+": 20}, variant=variant, task=f"{variant}-{task}")


@pytest.mark.runs([*repeated("a", {0, 1}), *repeated("b", {0, 1, 2, 3})])
def test_running_a_task_again_and_again_is_no_new_evidence(loop, compare):
    found = compare(loop, "a", "b")

    assert (found["paired"], values(found["first_pass_rate"])) == (False, (0.75, 0.5))
    assert found["verdict"] == "no difference found"


@pytest.mark.runs(many({"+": 30}, variant="a", task="t") + many({"a+": 30}, variant="b", task="t"))
def test_runs_that_all_name_one_task_are_still_compared(loop, compare):
    found = compare(loop, "a", "b")

    assert found["verdict"] == "worse"
    assert "those tasks only" in found["notes"][0]


@pytest.mark.runs(many({"+": 400, "a+": 200}, variant="a") + many({"+": 300, "a+": 300}, variant="b"))
def test_bundling_many_units_keeps_the_figures_and_nearly_the_interval(loop, compare, monkeypatch):
    exact = compare(loop, "a", "b")["mean_attempts"]["difference"]
    monkeypatch.setattr(sample, "BUNDLES", 256)

    bundled = compare(loop, "a", "b")["mean_attempts"]["difference"]

    assert bundled != exact
    assert bundled == pytest.approx(exact, abs=0.01)


def on_tasks(stories, variant, prefix=""):
    return [played(story, variant=variant, task=f"{prefix}{task}") for task, story in enumerate(stories)]


SMALL_SAMPLES = {
    "8 shared tasks": (on_tasks("+" * 8, "a") + on_tasks("x" * 8, "b"), 1 / 2**8),
    "5 shared tasks": (on_tasks("+" * 5, "a") + on_tasks("x" * 5, "b"), 1 / 2**5),
    "4 tasks a side": (on_tasks("+" * 4, "a") + on_tasks("x" * 4, "b", "other"), 1 / math.comb(8, 4)),
    "2 runs against 60": (many({"+": 60}, variant="a") + many({"x": 2}, variant="b"), 1 / math.comb(62, 2)),
    "10 runs against 60": (
        many({"+": 60}, variant="a") + many({"+": 8, "x": 2}, variant="b"),
        math.comb(10, 2) / math.comb(70, 2),
    ),
}


@pytest.mark.parametrize(
    "p_worse", [pytest.param(p, marks=pytest.mark.runs(runs), id=name) for name, (runs, p) in SMALL_SAMPLES.items()]
)
def test_an_exact_test_decides_a_small_sample(loop, compare, p_worse):
    found = compare(loop, "a", "b")

    assert (found["verdict"], found["regression"]) == ("worse", True)
    assert found["acceptance_rate"]["p_worse"] == pytest.approx(p_worse, rel=0.25)
    assert compare(loop, "b", "a")["verdict"] == "better"
    assert not compare(loop, "a", "b", tolerance=1)["regression"]


def one_after_another(runs):
    for later, run in enumerate(runs):
        for event in run:
            event["started_at"] += later
    return runs


@pytest.mark.runs(
    one_after_another([run for story in "+xxx" for run in on_tasks(story * 6, "a")]) + on_tasks("x" * 6, "b")
)
def test_one_run_of_a_task_is_not_set_against_the_mean_of_many(loop, compare):
    """At a pass rate of one in four, six failures in a row are no rarity, though each is below its task's mean."""
    assert compare(loop, "a", "b")["verdict"] == "too few runs"


@pytest.mark.runs(many({"+": 40}, variant="a", generate={"usd": 0.1}) + many({"+": 40}, variant="b"))
def test_a_gated_measure_that_could_not_be_judged_is_named(loop, compare):
    found = compare(loop, "a", "b")

    assert found["summary"].endswith("Too little data to judge cost per accepted output.")


@pytest.mark.runs(many({"+": 2}, variant="a") + many({"abc": 2}, variant="b"))
def test_runs_too_few_for_any_test_give_figures_but_no_verdict(loop, compare):
    found = compare(loop, "a", "b")

    assert (found["verdict"], found["regression"], values(found["mean_attempts"])) == ("too few runs", False, (1, 3))
    assert found["summary"].startswith("Too few runs")


@pytest.mark.runs(
    many({"+": 20}, variant="a", max_attempts=5, generate={"usd": 0.1})
    + many({"+": 20}, variant="b", max_attempts=3)
    + [new_run(variant="b").generate().events]
)
def test_what_could_mislead_is_noted_and_an_unknown_cost_stays_unknown(loop, compare):
    found = compare(loop, "a", "b")

    assert (found["usd_per_accepted"]["verdict"], found["usd_per_accepted"]["candidate"]) == ("unknown", None)
    assert found["candidate"]["runs"] == 20
    assert all(words in " ".join(found["notes"]) for words in ("(5 against 3)", "1 run that had not ended", "no price"))


ERAS = ("v0", "old", 1000, "+"), ("v1", "it's \\ big", 600, "+"), ("v2", "small", 300, "ab+")


@pytest.mark.runs(
    played(story, version=version, at=START - ago * 60, generate={"model": model})
    for version, model, ago, story in ERAS
    for _ in range(20)
)
def test_names_are_recognised_as_models_or_periods_and_may_be_left_out(loop, compare):
    for names, by in (((), "version"), (("it's \\ big", "small"), "model"), (("12h..8h", "8h.."), "period")):
        found = compare(loop, *names)
        assert (found["by"], found["baseline"]["runs"], values(found["mean_attempts"])) == (by, 20, (1, 3))


def test_a_name_that_ran_in_several_loops_is_not_pooled(record_loops, compare):
    runs = many({"+": 1}, variant="left") + many({"+": 1}, variant="right")
    record_loops({"none": runs[:1], "one": runs})
    assert compare(None, "left", "right")["loop"] == "one"

    record_loops({"other": runs})
    with pytest.raises(InputError, match=r"(?s)Choose one with --loop.*other"):
        compare(None, "left", "right")


@pytest.mark.runs(many({"+": 1}, variant="control", version="v1") + many({"+": 1}, variant="trial"))
def test_a_mistake_is_named_along_with_what_would_work(loop, compare):
    mistakes = {
        ("control", "trail"): r"(?s)'trail' is not a loop.*variant: trial, control",
        ("control", "v1"): "'control' is a variant and 'v1' is a version",
        ("control",): "two different",
        ("control", "control"): "two different",
        ("7d..", "3d.."): "overlap",
        ("1d..2d", "1d.."): "the earlier first",
        ("9d..8d", "8d.."): "'9d..8d' has no run",
        ("soon..", "8d.."): "'soon' is not a time",
    }

    for names, message in mistakes.items():
        with pytest.raises(InputError, match=message):
            compare(loop, *names)


@pytest.mark.parametrize("gate", [{"level": 5}, {"level": float("nan")}, {"tolerance": -1}, {"measures": ["speed"]}])
def test_a_gate_that_makes_no_sense_is_refused(gate):
    with pytest.raises(InputError):
        Gate(**gate)
