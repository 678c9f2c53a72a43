import re
import shutil
import subprocess
import sys
import time

import httpx
import pytest

from tests.support.commands import vloop
from vloop_otel.demo import COLUMN_RENAME, PROMPT_CHANGE, TENANT, TENANT_TRIGGER
from vloop_otel.model.units import HOUR
from vloop_otel.monitor.alerts.state import history
from vloop_otel.monitor.store import open_store

pytestmark = pytest.mark.slow


def test_the_demo_says_what_is_simulated_and_shows_alerts_before_figures(played_demo):
    folder, result = played_demo
    assert "SIMULATED" in result.stdout
    latest, _, first = re.findall(r"PAGE +(\w+)", result.stdout)
    assert (latest, first) == ("RepeatedRejection", "AttemptsDrift")
    assert f"tenant={TENANT}" in result.stdout
    means = dict(re.findall(r"^ +(production|staging) +[\d,]+ +([\d.]+)", result.stdout, re.MULTILINE))
    assert float(means["staging"]) > 1.3 * float(means["production"])
    assert result.stdout.rindex("PAGE") < result.stdout.index("Top reasons")
    assert re.search(r"in the console:\n  \S*vloop demo --serve\n\Z", result.stderr)
    assert (folder / "report.html").exists()


def test_each_fault_pages_once_and_soon_and_names_its_cause(demo_folder):
    with open_store(demo_folder) as store:
        end = store.value("SELECT max(ended_at) FROM runs").timestamp()
        drift, tenant, repeats = (alert for alert in history(store) if alert.leads)
        assert {alert.environment for alert in history(store)} == {"production"}
        acceptance = store.value(
            "SELECT avg(outcome = 'accepted') FROM runs WHERE version = 'prompt-v2' AND ended_at < {before:UInt32}",
            before=int(end - TENANT_TRIGGER - HOUR),
        )
    assert time.time() - HOUR < end < time.time()
    assert 0 < drift.fired_at - (end - PROMPT_CHANGE) < 1.25 * HOUR  # 50 to 65 minutes, by the time of day
    assert 0 < repeats.fired_at - (end - COLUMN_RENAME) < HOUR
    assert 0 < tenant.fired_at - (end - TENANT_TRIGGER) < 4 * HOUR  # it has few runs
    assert tenant.segment == {"tenant": TENANT}
    assert "prompt-v2" in drift.summary
    assert "total_cents" in repeats.summary
    assert acceptance > 0.99


def test_the_demo_leaves_a_folder_that_is_not_its_own_alone(tmp_path):
    (tmp_path / "store").mkdir()
    assert "--dir" in vloop(tmp_path, "demo", "--dir", ".", code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.system
def test_the_demo_opens_its_incident_in_the_console_however_much_later(played_demo, tmp_path):
    shutil.copytree(played_demo[0], tmp_path / "vloop-demo", symlinks=True)
    program = "import time; now = time.time; time.time = lambda: now() + 9e5; from vloop_otel.cli import main; main()"
    command = [sys.executable, "-c", program, "demo", "--serve", "--port", "0"]

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            incident, console = (server.stderr.readline().split()[-1] for _ in range(2))
            pages = [httpx.get(address, timeout=60).raise_for_status().text for address in (incident, console)]
        finally:
            server.kill()

    assert "total_cents" in pages[0]
    assert "<title>3 pages firing ·" in pages[1]
    assert "no runs for" not in pages[1]
