"""The manual's code and commands are run, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import httpx
import pytest
from typer.main import get_command

from tests.monitor.server.running import otlp, vloop_serve
from tests.support.cli import app
from tests.support.needs import ROOT, program
from vloop_otel.model.events import KINDS, Event
from vloop_otel.shell.commands import PARSERS

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def shell(folder, *scripts):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["sh", "-ec", "\n".join(scripts)], cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_readme_runs(tmp_path):
    (tmp_path / "app.py").write_text(*blocks("README.md", "python"))
    shown = shell(tmp_path, "python app.py", *blocks("README.md", "sh"), *blocks("docs/reference/store.md", "sh"))
    assert re.search(r"text-to-sql +1 +2\.00", shown)
    assert "price ratio 60x" in shown
    assert "text-to-sql" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_getting_started_ends_in_a_page_that_names_the_cause(tmp_path):
    (tmp_path / "app.py").write_text(*blocks("docs/getting-started.md", "python"))
    healthy, broken, answers, accepted = (shell(tmp_path, script) for script in blocks("docs/getting-started.md", "sh"))
    assert "PAGE" not in healthy
    assert broken.count(" PAGE ") == 1
    for words in ("AttemptsDrift", "RejectionSurge", "prompt-v2", "'currency' is required", "a page fires"):
        assert words in broken
    assert "prompt-v2 is worse" in answers
    assert "Resolved AttemptsDrift" in accepted


TEST_CART = """import cart, unittest
class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(cart.total, 3)
"""
CLAUDE = """#!/bin/sh
case $2 in
Fix*) make test; echo 'total = 1 + 2' >cart.py; make test; echo '{"type":"result","total_cost_usd":0.25}' ;;
*) [ -e asked ] && echo 'tar cf backup.tar .' || { touch asked; echo 'if'; } ;;
esac
"""


@pytest.mark.system
def test_the_coding_agent_guide_runs(tmp_path):
    page = "docs/guides/coding-agent.md"
    (tmp_path / "Makefile").write_text(*blocks(page, "make"))
    (tmp_path / "cart.py").write_text("total = 0")
    (tmp_path / "test_cart.py").write_text(TEST_CART)
    (tmp_path / "claude").write_text(CLAUDE)
    shell(tmp_path, "git init -q; chmod +x claude; PATH=$PWD:$PATH", *blocks(page, "sh"))
    loops = {each["loop"]: each for each in json.loads(shell(tmp_path, "vloop report --json"))["loops"]}
    keys = ("attempts", "acceptance_rate", "usd_per_accepted")
    assert [loops["fix"][key] for key in (*keys, "unpriced_steps")] == [1, 1, 0.25, 0]
    assert [loops["script"][key] for key in keys] == [2, 1, None]


@pytest.mark.system
def test_the_row_and_the_smallest_event_are_each_a_run(tmp_path, monkeypatch):
    program("curl")
    [event] = map(json.loads, blocks("docs/guides/other-languages.md", "json"))
    with vloop_serve(tmp_path) as server:
        monkeypatch.setenv("VLOOP_ENDPOINT", server.url)
        monkeypatch.setenv("no_proxy", "*")
        assert json.loads(shell(tmp_path, *blocks("docs/guides/other-languages.md", "sh")))["stored"] == 1
        record = {key.removeprefix("vloop."): value for key, value in event.items()}
        assert httpx.post(f"{server.url}/v1/logs", json=otlp([record])).json() == {}
        [loop] = httpx.get(f"{server.url}/api/v1/report", timeout=60).json()["loops"]
    assert (loop["runs"], loop["attempts"], loop["outcomes"]["accepted"]) == (2, 2, 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_dangles(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_names_every_command_and_option():
    reference = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    for name, command in get_command(app).commands.items():
        [row] = [line for line in reference.splitlines() if re.match(rf"\| `vloop {name}[ `]", line)]
        options = {max(param.opts, key=len) for param in command.params if param.opts[0].startswith("-")}
        assert set(re.findall(r"--[a-z-]+", row)) == options, name
    for name, parser in PARSERS.items():
        [row] = [line for line in reference.splitlines() if line.startswith(f"| `vloop {name} ")]
        assert {"--help", *re.findall(r"--[a-z-]+", row)} == set(re.findall(r"--[a-z-]+", parser().format_help()))


def test_the_reference_names_every_kind_and_field_of_an_event():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/store.md").read_text(encoding="utf-8")))
    assert {*KINDS, *get_type_hints(Event)} <= named
