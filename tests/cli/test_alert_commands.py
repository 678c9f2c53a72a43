"""`vloop backtest`, `silence` and `accept`, and the detectors on public logs of real loops."""

import gzip
import json
import random
from collections import defaultdict
from datetime import datetime
from statistics import median

import pytest

from tests.support.commands import vloop, vloop_json
from tests.support.needs import reference_data
from tests.support.paging import NOW, alert

START = 1_780_000_020
SCHEMA_REMOVED = "sql/gpt-3.5-schema", "sql/gpt-3.5"
MODEL_SWAP = "mbpp/Gemini-2.5-Flash", "mbpp/Gemini-2.5-Pro"


def write_log(path, loops, start=None):
    """Each loop's runs, which are lists of attempts: a minute apart from `start`, or without times."""
    with path.open("w") as log:
        for loop, runs in loops.items():
            for number, run in enumerate(runs):
                own = {"loop": loop, "run_id": str(number)} | ({"ts": start + 60 * number} if start else {})
                log.writelines(json.dumps(attempt | own) + "\n" for attempt in run)


def test_a_page_is_backtested_found_by_the_first_check_and_accepted(tmp_path):
    loop = "it's \x1b[31m{odd}\\ 100%"

    def run(attempts):
        return [
            {"attempt": n, "accepted": n == attempts, "reason": None if n == attempts else "abc"[n % 3] * 5}
            for n in range(1, attempts + 1)
        ]

    healthy, broken = [run(1 + (n % 4 == 0)) for n in range(400)], [run(2 + n % 2) for n in range(1020)]
    write_log(tmp_path / "log.jsonl", {loop: healthy + broken, "new": healthy[:50]})
    vloop(tmp_path, "import", "log.jsonl")

    replay = vloop(tmp_path, "backtest")
    assert "mean attempts rose from 1.25 to 2." in " ".join(replay.stdout.split())
    assert "1 page and 0 tickets from 1,470 runs of 2 loops." in replay.stdout
    assert "\x1b" not in replay.stdout
    assert "warming up" in replay.stderr

    assert "AttemptsDrift" in [each["name"] for each in vloop_json(tmp_path, "check", code=1)["alerts"]]
    assert "Nearest: new" in vloop(tmp_path, "accept", "neu", code=2).stderr
    assert "--for 2h" in vloop(tmp_path, "silence", loop, code=2).stderr
    undo = vloop(tmp_path, "silence", loop, "--for", "2h", "--reason", "known").stdout.split()[-3:]
    assert "silenced until" in " ".join(vloop(tmp_path, "check").stdout.split())  # and cron sees no failure
    vloop(tmp_path, *undo)
    vloop(tmp_path, "check", code=1)
    assert "Resolved AttemptsDrift" in vloop(tmp_path, "accept", loop).stdout


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-run")
    write_log(folder / "log.jsonl", {"migration": [[{"attempt": 1, "accepted": True}]]})
    vloop(folder, "import", "log.jsonl")
    return folder


@pytest.mark.parametrize(("resolved_at", "badge"), [(None, " PAGE "), (NOW + 120, " RESOLVED ")])
def test_backtest_calls_an_incident_resolved_only_when_its_last_page_is(one_run, monkeypatch, resolved_at, badge):
    leader = alert(resolved_at=NOW + 60)
    found = [leader, alert("AcceptanceDrop", follows=leader.id, resolved_at=resolved_at)]
    monkeypatch.setattr("vloop_otel.monitor.detect.evaluate.backtest", lambda *_, **__: found)
    shown = vloop(one_run, "backtest").stdout
    assert (badge in shown, "to the end" in shown) == (True, resolved_at is None)


@pytest.fixture(scope="module")
def public_runs():
    runs = defaultdict(lambda: defaultdict(list))
    for name in ("intercode_sql", "self_repair"):
        with gzip.open(reference_data(f"traces/{name}.jsonl.gz")) as lines:
            for attempt in map(json.loads, lines):
                runs[attempt["loop"]][attempt["run_id"]].append(attempt)
    return {loop: list(by_id.values()) for loop, by_id in runs.items()}


def test_a_real_regression_pages_soon_and_a_harmless_model_swap_does_not(tmp_path, public_runs):
    dice = random.Random(1)

    def shuffled(loop, most=None):
        return dice.sample(public_runs[loop], most or len(public_runs[loop]))

    regressions = {f"regression {n}": shuffled(SCHEMA_REMOVED[0]) + shuffled(SCHEMA_REMOVED[1], 150) for n in range(3)}
    harmless = {"swap": shuffled(MODEL_SWAP[0]) + shuffled(MODEL_SWAP[1])}
    write_log(tmp_path / "log.jsonl", regressions | harmless | {"alone": public_runs[SCHEMA_REMOVED[1]]}, START)
    vloop(tmp_path, "import", "log.jsonl")

    pages = [a for a in vloop_json(tmp_path, "backtest")["alerts"] if a["severity"] == "page" and a["leads"]]
    assert sorted((page["loop"], page["name"]) for page in pages) == [(loop, "AttemptsDrift") for loop in regressions]
    runs_later = [(datetime.fromisoformat(page["fired_at"]).timestamp() - START) / 60 - 1034 for page in pages]
    assert min(runs_later) > 0
    assert median(runs_later) <= 50
    assert all("\nReason" in page["explanation"] and not page["details"]["culprits"] for page in pages)
