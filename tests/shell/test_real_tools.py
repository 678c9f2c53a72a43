"""Real test runners and compilers, through the wrappers, as far as the page."""

import shlex
import sys

import pytest

from tests.support.commands import vloop_json
from tests.support.needs import program, tool
from tests.support.shell import finished

pytestmark = pytest.mark.system


def pytest_project():
    files = {"test_cart.py": "def test_empty(): pass\ndef test_total():\n    assert sum([1, 1]) == 3\n"}
    return files, f"{sys.executable} -m pytest", "#", "test_total"


def cargo_project():
    files = {
        "lib.rs": "#[test] fn empty() {}\n#[test] fn total_adds_up() { assert_eq!(1 + 1, 3); }\n",
        "Cargo.toml": '[package]\nname = "cart"\nversion = "0.1.0"\n[lib]\npath = "lib.rs"\ndoctest = false\n',
    }
    return files, f"{program('cargo')} test --offline", "//", "total_adds_up"


def tsc_project():
    files = {"cart.ts": 'const total: number = "3";\n'}
    compiler = tool("typescript/node_modules/.bin/tsc")
    return files, f"{compiler} --lib es5 --skipLibCheck cart.ts", "//", "TS2322"


@pytest.mark.parametrize("project", [pytest_project, cargo_project, tsc_project])
def test_an_agent_that_never_fixes_the_fault_raises_a_page_that_names_it(tmp_path, project):
    """Nothing is ignored here, so each tool's caches and outputs land in the workspace."""
    files, check, comment, cause = project()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    edit = f"echo {shlex.quote(comment)} $$ >>{next(iter(files))}"
    agent = f"for attempt in 1 2; do {edit}; vloop verify -- {check}; done"
    for task in range(10):
        command = ["vloop", "loop", "fix", "--workspace", ".", "--task", str(task), "--", "sh", "-c", agent]
        assert finished(tmp_path, *command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}).code > 0
    [figures] = vloop_json(tmp_path, "report")["loops"]
    assert (figures["attempts"], figures["stuck_runs"], figures["outcomes"]["exhausted"]) == (20, 10, 10)
    [page] = [alert for alert in vloop_json(tmp_path, "check", code=1)["alerts"] if alert["severity"] == "page"]
    assert page["name"] == "RepeatedRejection"
    assert cause in page["summary"]
