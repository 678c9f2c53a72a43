"""`vloop advise`, `compare` and `show`, as their user runs them."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.commands import vloop, vloop_json
from tests.support.needs import reference_data

REVIEWED = r"""
import vloop_otel as vloop

now = [1_790_000_000.0]
vloop.configure(clock=lambda: now[0], content="full")

@vloop.generate(usd=0.004)
def draft(task):
    now[0] += 2
    return f"a letter on {task}"

@vloop.verify(stage="review", kind="human", usd_per_hour=60)
def review(letter):
    now[0] += 90
    return "tax" not in letter, "[bold]too \x1b]0;title\x07 blunt"

for task in ("rent", "tax"):
    with vloop.run("letters", task=task, variant=task) as run:
        review(draft(task))
print(run.id)
"""


@pytest.fixture(scope="module")
def self_repair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("self-repair")
    own_store = {"VLOOP_DIR": ".vloop", "VLOOP_CLICKHOUSE_URL": ""}
    vloop(folder, "import", reference_data("traces/self_repair.jsonl.gz"), env=own_store)
    return folder


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    own = {name: value for name, value in os.environ.items() if not name.startswith(("VLOOP_", "OTEL_"))}
    program = subprocess.run(
        [sys.executable, "-c", REVIEWED], cwd=folder, env=own, capture_output=True, text=True, check=True
    )
    return SimpleNamespace(folder=folder, run_id=program.stdout.strip())


def test_advice_on_public_traces_agrees_with_an_independent_count(self_repair):
    advice = vloop_json(self_repair, "advise")

    counts = [(row["accepted"], row["reached"]) for row in advice["total"]["by_attempt"]]
    assert counts == [(1486, 2105), (268, 619), (63, 351), (33, 288), (9, 255)]
    stops = [loop["stop_on_repeat"] for loop in advice["loops"]]
    assert sum(stop["attempts_saved"] for stop in stops) == pytest.approx(736, rel=0.03)
    assert sum(stop["accepted_lost"] for stop in stops) == pytest.approx(73, rel=0.05)
    assert all(2 <= loop["max_attempts"] <= 5 for loop in advice["loops"])


def test_the_gate_fails_on_the_smaller_llama(self_repair):
    result = vloop(self_repair, "compare", "mbpp/Llama-3.3-70B", "mbpp/Llama-3.1-8B", "--fail-on-regression", code=1)

    assert result.stdout.startswith("mbpp/Llama-3.1-8B is worse than mbpp/Llama-3.3-70B in first-pass rate, mean att")
    assert "Paired on 257 shared tasks" in result.stdout


def test_the_two_geminis_do_not_differ_in_mean_attempts(self_repair):
    found = vloop_json(self_repair, "compare", "mbpp/Gemini-2.5-Flash", "mbpp/Gemini-2.5-Pro", "--fail-on-regression")

    (attempts,) = (measure for measure in found["measures"] if measure["measure"] == "mean_attempts")
    assert attempts["verdict"] == "no difference found"
    assert (attempts["baseline"]["value"], attempts["candidate"]["value"]) == pytest.approx((422 / 257, 429 / 257))


def test_human_review_is_priced_by_the_hour_and_warned_of(reviewed):
    printed = vloop(reviewed.folder, "advise").stdout

    assert "warning  Checking costs 375 times the price of generating" in printed
    assert "Too few runs to recommend max_attempts" in printed


def test_show_prints_a_run_with_its_text_made_harmless(reviewed):
    printed = vloop(reviewed.folder, "show", reviewed.run_id[:10], "--full").stdout

    assert printed.startswith(f"letters  {reviewed.run_id}  exhausted")
    assert "check review  rejected  90.0 s  $1.50" in printed
    assert "[bold]too" in printed
    assert "a letter on tax" in printed
    assert "\x1b" not in printed


def test_a_gate_does_not_guess_which_variant_is_the_baseline(reviewed):
    assert "Name it first: rent, tax" in vloop(reviewed.folder, "compare", "--fail-on-regression", code=2).stderr


def test_the_gate_fails_when_acceptance_collapses_on_eight_tasks(tmp_path):
    rows = [f"{variant}{n},ci,1,{variant == 'main'},{variant},{n}" for variant in ("main", "new") for n in range(8)]
    (tmp_path / "runs.csv").write_text("\n".join(["run_id,loop,attempt,accepted,variant,task", *rows]))
    vloop(tmp_path, "import", "runs.csv")

    failed = vloop(tmp_path, "compare", "main", "new", "--fail-on-regression", code=1)
    passed = vloop(tmp_path, "compare", "new", "main", "--fail-on-regression")

    assert failed.stdout.startswith("new is worse than main in first-pass rate and acceptance.")
    assert "Too little data to judge mean attempts" in passed.stderr
    assert "No run has the key 'colour'. Nearest:" in vloop(tmp_path, "compare", "--by", "colour", code=2).stderr
