"""Each example runs as a script, and the store then holds exactly the runs that it describes."""

import runpy
import sys

import pytest

import vloop_otel as vloop
from tests.support.needs import ROOT
from vloop_otel.monitor.ingest.journal import take_journal
from vloop_otel.monitor.store.derive import refresh

# loop, outcome, attempts, candidates, stuck, generate and verify dollars, checks
EXPECTED = {
    "retry_with_feedback": [
        ("migration", "accepted", 2, 2, False, 0.0065, 0.0004, "apply- apply+"),
        ("migration", "exhausted", 3, 3, True, 0.01, 0.0006, "apply- apply- apply-"),
    ],
    "escalating_gate": [
        ("refund", "accepted", 2, 2, False, 0.008, None, "policy- policy+"),
        ("refund", "escalated", 2, 2, False, 0.008, None, "policy- policy-"),
    ],
    "wall_of_stages": [
        ("codegen", "accepted", 3, 3, False, 0.036, 0.005, "syntax- syntax+ tests- syntax+ tests+ style-"),
    ],
    "best_of_n": [
        (f"slogan-{way}", "accepted", 1, 3, False, 0.006, None, "length+ length- length-")
        for way in ("batched", "concurrent", "threads")
    ],
    "consecutive_passes": [
        ("remediation", "accepted", 2, 2, False, 0.04, None, "probe+ probe+ probe- probe+ probe+ probe+"),
    ],
    "writer_reviewer_human": [
        ("release-note", "accepted", 2, 2, False, 0.018, 3.006, "review- review+ sign_off+"),
    ],
    "nested_loops": [
        ("report", "accepted", 1, 1, False, 0.05, None, "complete+"),
        *[("section", "accepted", 2, 2, False, 0.02, None, "has-body- has-body+")] * 2,
    ],
    "coding_agent": [("fix", "accepted", 1, 1, False, 0.05, None, "tests+")],
    "no_function": [("invoice-total", "accepted", 2, 2, False, 0.000252, None, "format- format+")],
    "two_processes": [("config", "accepted", 2, 2, False, 0.02, None, "parse- parse+")],
}

RUNS = """
SELECT loop, outcome, attempts, candidates, stuck, round(generate_usd, 9), round(verify_usd, 9),
    arrayMap((stage, verdict) -> stage || if(verdict = 'accepted', '+', '-'), checks.stage, checks.verdict) AS marks
FROM runs FINAL WHERE NOT has(checks.stale, true) AND NOT returned_rejected ORDER BY loop, started_at
"""


def test_every_example_of_a_loop_shape_gives_its_exact_counts(store, tmp_path, monkeypatch):
    monkeypatch.setenv("VLOOP_DIR", str(tmp_path / "vloop"))
    monkeypatch.setattr(sys, "argv", ["example"])
    for name in EXPECTED:
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    vloop.shutdown()
    take_journal(store, tmp_path / "vloop")
    refresh(store)

    found = []
    for row in store.rows(RUNS):
        *figures, marks = row.values()
        found.append((*figures, " ".join(sorted(marks) if row["loop"].startswith("slogan") else marks)))
    assert found == sorted((run for runs in EXPECTED.values() for run in runs), key=lambda run: run[0])
    assert store.value("SELECT count() FROM events WHERE verdict = 'rejected' AND fingerprint = ''") == 0
    assert store.value("SELECT count() FROM events WHERE kind = 'label' AND correct") == 1


@pytest.mark.parametrize("name", EXPECTED)
def test_the_manual_links_to_every_example(name):
    assert f"examples/{name}.py" in (ROOT / "docs/guides/instrumenting.md").read_text(encoding="utf-8")
