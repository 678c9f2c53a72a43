import os
import subprocess
import sys

import pytest

from tests.support.commands import vloop, vloop_json

PROGRAM = r"""
from dataclasses import dataclass
import vloop_otel as vloop

vloop.configure()

@dataclass
class Result:
    accepted: bool
    reason: str = ""

@vloop.generate(usd=0.012)
def write(attempt):
    return f"draft {attempt}"

@vloop.verify(stage="review", usd=0.0002)
def review(draft):
    return Result(draft == "draft 1", "[bold]too short[/bold] \x1b]0;title\x07")

@vloop.loop("essay [red]", max_attempts=3)
def essay():
    for attempt in range(3):
        if review(write(attempt)).accepted:
            return

for _ in range(5):
    essay()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, check=True)
    return folder


def test_three_decorators_and_no_configuration_give_a_report(folder):
    [loop] = vloop_json(folder, "report", "--since", "1h")["loops"]
    assert (loop["runs"], loop["attempts"], loop["first_pass_rate"], loop["acceptance_rate"]) == (5, 10, 0, 1)
    assert [(stage["stage"], stage["checks"], stage["rejected"]) for stage in loop["stages"]] == [("review", 10, 5)]
    assert [reason["count"] for reason in loop["reasons"]] == [5]
    assert loop["price_ratio"] == pytest.approx(60)
    assert loop["usd_per_accepted"] == pytest.approx(0.0244)


def test_the_terminal_report_keeps_users_text_as_text(folder):
    shown = vloop(folder, "report").stdout
    assert "price ratio 60x" in shown
    assert "[bold]too short" in shown
    assert not {"\x1b", "\x07"} & set(shown)


def test_an_unknown_loop_or_time_says_what_to_do(folder):
    assert "Nearest: essay" in vloop(folder, "report", "--loop", "esay").stderr
    assert "Give an age" in vloop(folder, "report", "--since", "yesterday", code=2).stderr


def test_sql_reads_and_refuses_to_write(folder):
    assert vloop_json(folder, "sql", "SELECT count() AS runs, 'a%{b}' AS text FROM runs;") == [
        {"runs": 5, "text": "a%{b}"}
    ]
    assert "only reads" in vloop(folder, "sql", "TRUNCATE TABLE events", code=2).stderr
    unknown = vloop(folder, "sql", "-", stdin="SELECT * FROM nothing_here", code=2).stderr
    assert "nothing_here" in unknown
    assert "SHOW TABLES" in unknown


def test_an_empty_store_says_how_to_fill_it(tmp_path):
    result = vloop(tmp_path, "report")
    assert result.stdout == ""
    assert "vloop.configure()" in result.stderr


@pytest.mark.parametrize("package", ["typer", "chdb"])
def test_a_missing_extra_names_the_install_line(tmp_path, package):
    without = f"import sys; sys.modules['{package}'] = None; from vloop_otel.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", without, "report"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install 'vloop-otel[all]'" in result.stderr


def test_a_tilde_in_the_folder_means_the_same_to_the_program_and_the_commands(tmp_path):
    env = {"HOME": str(tmp_path / "home"), "VLOOP_DIR": "~/events"}  # no shell expands it in a unit or .env file
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=os.environ | env, check=True)
    assert [loop["runs"] for loop in vloop_json(tmp_path, "report", env=env)["loops"]] == [5]
