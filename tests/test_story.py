"""One agent's story gives the same figures through the decorators, the shell, rows over HTTP and Node."""

import json
import shlex
import shutil
import sys
import time

import pytest

from tests.monitor.server.running import vloop_serve
from tests.support.agent_story import ENDINGS, FIGURES, OPENING, A, B
from tests.support.needs import ROOT, program, tool
from tests.support.shell import finished
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.reasons.describe import describe

pytestmark = pytest.mark.system

PYTHON = sys.executable, "-P"  # else tests/support/http.py would stand in for the standard library's
TOKEN = "a-token-that-can-only-send"
USAGE = '{"usage": {"prompt_tokens": 1000, "completion_tokens": 100}}'
CAUSES = {"accepted": [], "exhausted": [A, B], "stuck": [A, A], "edited": [], "killed": [A]}
RUNS = """
SELECT outcome, attempts, candidates, length(checks.verdict) AS checks,
    countEqual(checks.verdict, 'rejected') AS rejections, stuck, round(generate_usd + ifNull(verify_usd, 0), 9) AS usd,
    input_tokens, output_tokens, loop, model, unpriced_steps, round(discarded_usd, 9) AS discarded,
    arrayDistinct(checks.stage) AS stages, arrayFilter(cause -> cause != '', checks.fingerprint) AS causes
FROM runs FINAL ORDER BY started_at
"""


def decorators(folder, url, ending):
    env = {"VLOOP_ENDPOINT": url, "VLOOP_TOKEN": TOKEN}
    return finished(folder, *PYTHON, ROOT / "tests/support/agent_story.py", ending, env=env)


def shell(folder, url, ending):
    lines = []
    for n, step in enumerate((*OPENING, *ENDINGS[ending])):
        if step == "kill":
            lines.append("kill -9 0")
        elif step in ("think", "edit"):
            lines.append(f"vloop generate --model gpt-4o --usd 0.01 -- echo {shlex.quote(USAGE)}")
            lines += [f"vloop generate -- sh -c 'echo {n} > work/cart.py'"] * (step == "edit")
        else:
            tests = "true" if step == "pass" else f"echo {shlex.quote(step)}; exit 1"
            lines.append(shlex.join(["vloop", "verify", "--stage", "tests", "--", "sh", "-c", tests]))
    (folder / "work").mkdir()
    env = {"VLOOP_ENDPOINT": url, "VLOOP_TOKEN": TOKEN}
    result = finished(
        folder, "vloop", "loop", "fix", "--workspace", "work", "--", "sh", "-c", "\n".join(lines), env=env
    )
    if ending == "killed":  # what it left in the journal goes with the next process that ships
        finished(folder, sys.executable, "-c", "import vloop_otel as v; v.configure(); v.flush()", env=env)
    return result


def rows(folder, url, ending):
    command = *PYTHON, ROOT / "tests/support/rows_story.py", f"{url}/api/v1/attempts"
    return finished(folder, *command, *OPENING, *ENDINGS[ending], env={"VLOOP_INGEST_TOKEN": TOKEN})


def node(folder, url, ending):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer {TOKEN}"}
    return finished(folder, program("node"), folder.parent / "typescript/build/agent.js", ending, env=env)


WAYS = decorators, shell, rows, node


def compile_example(folder):
    example = shutil.copytree(
        ROOT / "examples/typescript", folder / "typescript", ignore=shutil.ignore_patterns("node_modules", "build")
    )
    (example / "node_modules").symlink_to(tool("typescript/node_modules"))
    compiled = finished(example, example / "node_modules/.bin/tsc")
    assert compiled.code == 0, compiled.out.decode()


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The stored run of each way and ending, once its silence has lasted too long."""
    folder = tmp_path_factory.mktemp("story")
    compile_example(folder)
    played = [(way, ending) for way in WAYS for ending in ENDINGS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLOOP_TOKEN", "the-token-that-can-do-anything")
        patch.setenv("VLOOP_INGEST_TOKEN", TOKEN)
        with vloop_serve(folder) as server:
            for way, ending in played:
                (own := folder / f"{way.__name__}-{ending}").mkdir()
                result = way(own, server.url, ending)
                assert (result.code == -9) == (ending == "killed"), result
    with open_store(folder / ".vloop") as store:
        refresh(store, time.time() + 2 * 3600)
        return dict(zip(played, store.rows(RUNS), strict=True))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_right_figures(recorded, way, ending):
    assert recorded[way, ending] == FIGURES[ending] | {
        "loop": "fix",
        "model": "gpt-4o",
        "unpriced_steps": 0,
        "discarded": 0 if ending == "accepted" else FIGURES[ending]["usd"],
        "stages": ["tests"],
        "causes": [describe(reason)["fingerprint"] for reason in CAUSES[ending]],
    }


def test_the_example_asks_for_the_packages_that_it_is_tested_with():
    def packages(path):
        manifest = json.loads(path.read_text())
        return manifest["dependencies"] | manifest.get("devDependencies", {})

    assert packages(ROOT / "examples/typescript/package.json") == packages(tool("typescript/package.json"))
