"""How commands start and end."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import vloop, vloop_json
from vloop_otel.monitor.store import open_store


@pytest.mark.parametrize(
    "error", [KeyError("a fault"), EOFError(), MemoryError(), SystemExit(1), ModuleNotFoundError(name="vloop_otel.x")]
)
@pytest.mark.parametrize("command", ["check", "report", "test-page"])
def test_a_crash_exits_with_2_and_shows_where(tmp_path, monkeypatch, command, error):
    def crash():
        raise error

    monkeypatch.setattr("vloop_otel.monitor.settings.settings_path", crash)
    assert "in crash" in vloop(tmp_path, command, code=2).stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a store already, since making one is most of a first command's time."""
    folder = tmp_path_factory.mktemp("piped")
    open_store(folder / ".vloop").close()
    return folder


@pytest.mark.parametrize("args", [["check"], ["check", "--json"], ["check", "--help"]])
def test_a_closed_pipe_does_not_look_like_a_page(folder, args):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed:
        command = [sys.executable, "-m", "vloop_otel.cli", *args]
        result = subprocess.run(command, cwd=folder, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 141
    assert "Error" not in result.stderr


@pytest.mark.parametrize(
    ("args", "said"), [([], "backtest"), (["chek"], "check"), (["check", "--jsn"], "--json"), (["show"], "Missing")]
)
def test_a_wrong_command_line_exits_with_2_and_says_what_is_right(tmp_path, args, said):
    result = vloop(tmp_path, *args, code=2)
    assert said in result.stdout + result.stderr


def test_the_list_of_commands_loads_no_library(tmp_path):
    result = vloop(tmp_path, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "test-page" in result.stdout
    assert [name for name in ("typer", "rich", "pydantic") if name in result.stderr] == []


def test_the_version_is_printed(tmp_path):
    assert vloop(tmp_path, "--version").stdout[0].isdigit()


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    env, query = {"PYTHONIOENCODING": "ascii"}, "SELECT 'café' AS reason"
    assert r"caf\xe9" in vloop(tmp_path, "sql", query, env=env).stdout
    assert vloop_json(tmp_path, "sql", query, env=env) == [{"reason": "café"}]
