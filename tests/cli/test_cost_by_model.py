"""Spend goes to the model that was paid, and `doctor` says why a step has no price."""

import pytest

import vloop_otel as vloop
from tests.monitor.store.histories import Run
from tests.support import commands
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.embedded import open_embedded
from vloop_otel.monitor.store.migrate import migrate, migrations
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.models import spend_by_model
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

PRICES = {name: {"input": usd, "output": 0} for name, usd in {"cheap": 1, "dear": 10, "judge": 3, "planner": 5}.items()}


def call(*models):
    for model in models:
        vloop.usage(model=model, input_tokens=10**6)
    return " ".join(models)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paid")
    vloop.configure(directory=folder / ".vloop", prices=PRICES)
    write, judge = vloop.generate(call), vloop.verify(lambda draft: call("judge") and "dear" in draft, stage="judge")
    with vloop.run("escalating", attributes={"tenant": "acme"}):
        judge(write("cheap"))
        vloop.spend(call)("planner")
        judge(write("dear", "cheap"))
    with vloop.run("escalating"):
        vloop.verify(lambda draft: True, usd=0.5)(write("cheap"))
    with vloop.run("unpriced"):
        usage = {"input_tokens": 9, "output_tokens": 9, "service_tier": "priority"}
        vloop.generate(lambda: {"model": "claude-sonnet-4-5", "usage": usage})()
        write("home-made")
        vloop.generate(lambda: "text")()
    vloop.shutdown()
    return folder


def report(folder, *options):
    return commands.vloop_json(folder, "report", "--loop", "escalating", *options)["loops"][0]


def test_each_model_has_what_was_paid_to_it_and_together_they_have_all(folder):
    loop = report(folder)
    paid = [(row["model"], row["usd"], row["generate_usd"], row["verify_usd"]) for row in loop["models"]]
    assert paid == [
        ("dear", 10, 10, None),
        ("judge", 6, None, 6),
        ("planner", 5, 5, None),
        ("cheap", 3, 3, None),
        ("", 0.5, None, 0.5),
    ]
    assert loop["generate_usd"] + loop["verify_usd"] == 24.5
    assert sum(row["input_tokens"] or 0 for row in loop["models"]) == loop["input_tokens"]
    [line] = (line for line in commands.vloop(folder, "report").stdout.splitlines() if "dear" in line)
    assert line.split()[:3] == ["dear", "$10.00", "40.8%"]


def test_by_model_counts_runs_under_their_first_model_and_spend_under_the_paid_one(folder):
    groups = {each.pop("value"): each for each in report(folder, "--by", "model")["groups"]}
    assert {name: (each["runs"], each["generate_usd"], each["verify_usd"]) for name, each in groups.items()} == {
        "cheap": (2, 3, 0.5),
        "dear": (0, 10, None),
        "judge": (0, None, 6),
        "planner": (0, 5, None),
    }
    assert groups["cheap"]["usd_per_accepted"] == 24.5 / 2  # of starting with it


@pytest.mark.parametrize(("where", "cheap"), [("model=cheap", 3), ("tenant=acme", 2)])
def test_a_selection_keeps_all_that_its_runs_paid(folder, where, cheap):
    paid = {row["model"]: row["usd"] for row in report(folder, "--where", where)["models"]}
    assert (paid["dear"], paid["cheap"]) == (10, cheap)


def test_doctor_says_why_each_model_has_no_price(folder):
    [loop] = commands.vloop_json(folder, "report", "--loop", "unpriced")["loops"]
    assert [(row["usd"], row["unpriced_steps"]) for row in loop["models"]] == [(None, 1)] * 3
    said = " ".join(commands.vloop(folder, "doctor").stdout.split())
    assert "1 step of claude-sonnet-4-5: no rate for service_tier priority." in said
    assert "1 step of home-made: the model is not in the price list." in said
    assert "Others may report no usage." in said


def test_the_mean_cost_of_a_run_leaves_out_those_whose_cost_is_unknown(store):
    runs = [Run(str(n), at=1e9).generate(usd=usd).accept() for n, usd in enumerate([2.0, 4.0, None])]
    runs.append(Run("partly", at=1e9).generate(usd=0.1).reject("no").generate().accept())
    write_events(store, [event for run in runs for event in run.end("accepted")])
    refresh(store)
    assert totals(store, Selection(), {"mean": figures.usd_per_run("generate_usd")})[0]["mean"] == 3


def test_runs_from_before_the_upgrade_get_their_spend_by_model(tmp_path):
    with open_embedded(tmp_path / ".vloop", share=False) as store:
        migrate(store)
        single = Run("single", at=1e9).generate(model="cheap", usd=1.0).accept(usd=0.5)
        mixed = Run("mixed", at=1e9 + 7200).generate(model="cheap", usd=1.0).reject("no")
        write_events(store, single.end("accepted") + mixed.generate(model="dear", usd=9.0).accept().end("accepted"))
        refresh(store)
        for table in ("runs", "runs_1m", "runs_1h"):
            store.execute(f"ALTER TABLE {table} DROP COLUMN by_model")
        [statements] = (each for each in migrations().values() if "by_model Tuple" in each[0])
        for statement in statements:
            store.execute(statement)
        refresh(store)
        paid = {row["model"]: row["usd"] for row in spend_by_model(store, Selection())}
        assert paid == pytest.approx({"dear": 9, "cheap": 2, "": 0.5})
