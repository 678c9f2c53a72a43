"""Exports of runs that the real runtime recorded."""

import itertools
import json
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pytest

import vloop_otel as vloop
from tests.monitor.transfer.logs import NOW, figures, lines, load, row, said, save, saved
from tests.support.agent_story import fix
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.transfer import export
from vloop_otel.monitor.transfer.export import Export, write_json_lines, write_parquet

LONG = "Traceback (most recent call last):\n" + "  File '/tmp/x.py', line 3\n" * 300 + "KeyError: 'ada@example.com'"


def spend(usd):
    return vloop.Usage(input_tokens=100, output_tokens=10, usd=usd)


def play():
    """One run of each shape."""

    @vloop.generate(model="small", usd=0.03, candidates=True)
    def three(task):
        return ["bad", "good", "unseen"]

    @vloop.verify(stage="tests", usd=0.001)
    def tests(candidate):
        return vloop.Verdict(candidate == "good", "2 failed", score=len(candidate) / 10)

    with vloop.run("best-of-3", task="sum", version="v2") as run:
        next(candidate for candidate in three("add two numbers") if tests(candidate).accepted)
    vloop.label(run.id, correct=False)

    with vloop.run("staged", max_attempts=3) as run:
        run.spent(spend(0.5))
        for draft in ("one", "two", "three"):
            run.generated(draft, model="large", usage=spend(0.012), duration_s=2)
            run.checked((False, "too wordy"), stage="style", gate=False)
            run.checked(True, stage="schema", duration_s=0.1)
            run.checked((draft == "three", LONG), stage="judge", kind="judge", model="small", usage=spend(0.0002))
    with vloop.run("staged", required_passes=2) as run:
        run.generated("once", usage=spend(0.01))
        run.checked(True)
    with vloop.run("staged") as run:
        run.generated("hard", usage=spend(0.01))
        run.checked(vloop.Verdict(False, "no", code="E42"))
        run.escalate()
    for step in ("generated", "checked", None):
        with suppress(OSError), vloop.run("failing") as run:
            error = OSError("down")
            if step:
                getattr(run, step)(error=error)
            raise error
    with vloop.run("only-checks") as run:
        run.checked(True, usage=spend(0.25))
    with vloop.run("unpriced") as run:
        run.generated("x", model="our-own", usage=spend(None))
        run.checked(True, usage=spend(0.25))
    for ending in ("accepted", "stuck", "edited"):
        fix(ending)
    for verdict in (True, (False, "2 failed")):
        with vloop.run("changes-nothing", agent=True) as run:
            run.checked(verdict, usage=spend(0.25), duration_s=3)
            run.spent(spend(0.5), model="large", duration_s=2)
    vloop.run("failing").start().generated("never ends", usage=spend(0.01))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The figures and exports of a store with recorded and imported runs, which is closed again."""
    folder = tmp_path_factory.mktemp("recorded")
    ticks = itertools.count((NOW - 90_000) * 10, 7)
    vloop.configure(directory=folder, content="full", clock=lambda: next(ticks) / 10)
    try:
        play()
    finally:
        vloop.shutdown()
    flat = [row(str(n), k, n % 3 == k, reason=LONG, ts=NOW - 60, cost_usd=0.1) for n in range(7) for k in (1, 2)]
    with open_store(folder) as store, pytest.MonkeyPatch.context() as patch:
        take_journal(store, folder)
        save(store, saved(folder, lines(*flat)))
        refresh(store, NOW)
        attempts = Export(store, Selection(), import_format=True)
        tables = list(attempts.pages())
        with (folder / "parquet").open("wb") as parquet, (folder / "jsonl").open("wb") as text:
            write_parquet(parquet, attempts.schema, tables)
            write_json_lines(text, tables)
        candidates = pa.concat_tables(Export(store, Selection()).pages()).to_pylist()
        rejected = list(Export(store, Selection("staged"), verdict="rejected").pages())
        patch.setattr(export, "PAGE_BYTES", 15_000)
        return {
            "folder": folder,
            "figures": figures(store),
            "candidates": candidates,
            "rejected": rejected,
            "recent": list(Export(store, Selection(since=NOW - 3600)).pages()),
            "again": load(store, folder / "jsonl"),
            "after": figures(store),
        }


def rounded(loops):
    text = json.dumps(
        {name: replace(loop, unpriced_steps=bool(loop.unpriced_steps)).to_json() for name, loop in loops.items()}
    )
    return json.loads(text, parse_float=lambda number: round(float(number), 5))


@pytest.mark.parametrize("name", ["parquet", "jsonl"])
def test_the_import_format_gives_an_empty_store_the_same_report(recorded, store, name):
    before = recorded["figures"]
    outcomes = {outcome for loop in before.values() for outcome, runs in loop.outcomes.items() if runs}
    assert outcomes == {"accepted", "exhausted", "escalated", "unverified", "error", "abandoned"}
    assert before["staged"].stuck_runs == 1
    assert load(store, recorded["folder"] / name).labels == 1
    after = figures(store)
    # A row has one model, which takes the attempt's spend that named none.
    paid = [sum(row["usd"] or 0 for row in each["staged"].models) for each in (before, after)]
    assert paid[0] == pytest.approx(paid[1])
    assert rounded(after | {"staged": replace(after["staged"], models=before["staged"].models)}) == rounded(before)
    assert save(store, recorded["folder"] / name).attempts == 0


def test_an_export_loaded_into_its_own_store_changes_nothing(recorded):
    assert recorded["again"].attempts == 0
    assert "vloop itself recorded runs of these ids" in said(recorded["again"])
    assert recorded["after"] == recorded["figures"]


def test_other_checks_for_a_stored_attempt_are_a_conflict(store, tmp_path):
    def checked(stage):
        return saved(
            tmp_path, lines(row(vloop_outcome="accepted", vloop_checks=[{"stage": stage, "verdict": "accepted"}]))
        )

    save(store, checked("tests"))
    with pytest.raises(InputError, match="field vloop_checks"):
        save(store, checked("judge"))


def test_each_candidate_has_its_own_verdict_cost_label_and_content(recorded):
    bad, good, unseen = (one for one in recorded["candidates"] if one["loop"] == "best-of-3")
    assert [(one["content"], one["verdict"], one["score"], one["correct"]) for one in (bad, good, unseen)] == [
        ("bad", "rejected", 0.3, None),
        ("good", "accepted", 0.4, False),
        ("unseen", "unverified", None, None),
    ]
    assert "add two numbers" in bad["context"]
    assert good["context"] == bad["context"]
    assert (bad["task"], bad["model"], bad["reason"]) == ("sum", "small", "2 failed")
    assert bad["fingerprint"] == vloop.fingerprint("2 failed").id
    assert [one["cost_usd"] for one in (bad, good, unseen)] == pytest.approx([0.011, 0.011, 0.01])


def test_an_agents_changes_are_one_candidate_with_the_cost_of_the_calls_that_led_to_them(recorded):
    made = [each for each in recorded["candidates"] if each["loop"] == "fix"]
    assert [(each["attempt"], each["verdict"], round(each["cost_usd"], 6), each["model"]) for each in made] == [
        (1, "accepted", 0.04, "gpt-4o"),
        (1, "rejected", 0.03, "gpt-4o"),
        (2, "rejected", 0.02, "gpt-4o"),
        (1, "accepted", 0.03, "gpt-4o"),
        (2, "unverified", 0.02, "gpt-4o"),
    ]
    assert [f"version {n}" in made[0]["context"] for n in range(5)] == [False, True, True, True, False]


def test_only_gating_checks_decide_and_as_often_as_required(recorded):
    staged = {one["content"]: one for one in recorded["candidates"] if one["loop"] == "staged"}
    assert [(stage["stage"], stage["verdict"], stage["gating"]) for stage in staged["three"]["stages"]] == [
        ("style", "rejected", False),
        ("schema", "accepted", True),
        ("judge", "accepted", True),
    ]
    assert (staged["three"]["verdict"], staged["three"]["reason"]) == ("accepted", None)
    assert staged["once"]["verdict"] == "unverified"


def test_candidates_are_filtered_by_loop_time_and_verdict(recorded):
    assert pa.concat_tables(recorded["rejected"])["content"].to_pylist() == ["one", "two", "hard"]
    recent = pa.concat_tables(recorded["recent"]).to_pylist()
    assert len(recorded["recent"]) > 1  # runs that start at the same instant are paged too
    assert [(one["run_id"], one["attempt"]) for one in recent] == [(str(n), k) for n in range(7) for k in (1, 2)]
