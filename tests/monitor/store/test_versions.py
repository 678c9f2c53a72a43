"""Older releases of chdb are real, older ClickHouse engines. Each needs a Python of its own."""

import os

import httpx
import pytest

from tests.compatibility.test_kept_formats import assert_holds
from tests.monitor.store.histories import START, Run, retried
from tests.support.commands import vloop, vloop_json
from tests.support.needs import missing
from tests.support.stores import HttpClickHouse
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.system

COMMANDS = [["report"], ["advise"], ["compare", "v0", "v1"], ["backtest"], ["show", "7"]]


@pytest.fixture
def server(request, tmp_path):
    server = HttpClickHouse(tmp_path / "clickhouse", os.environ.get(request.param) or missing(request.param))
    yield server
    server.stop()


@pytest.mark.parametrize("server", ["VLOOP_TEST_OLDEST_ENGINE"], indirect=True)
def test_commands_give_the_same_figures_on_the_oldest_version_as_on_the_newest(server, tmp_path):
    events = Run("shared").generate().reject("x", resumed=True).generate(attempt=1).accept().end("unverified")
    for n in range(1200):
        changed = n >= 1000
        reasons = ["late", "late", "wrong"][: n % 2 + 2 * changed]
        events += retried(str(n), *reasons, at=START + 90 * n, version=f"v{changed:d}", task=str(n % 50))
    figures = {}
    for url in ("", server.url):
        with open_store(tmp_path / ".vloop", url) as store:
            write_events(store, events)
        env = {"VLOOP_CLICKHOUSE_URL": url}
        figures[url] = [vloop_json(tmp_path, *command, env=env) for command in COMMANDS]
        vloop(tmp_path, "report", "--html", "report.html", env=env)
    assert "25.8" in vloop(tmp_path, "sql", "SELECT version()", env=env).stdout
    assert "AttemptsDrift" in str(figures[""])
    assert_holds(figures[server.url], figures[""])


@pytest.mark.parametrize("server", ["VLOOP_TEST_TOO_OLD_ENGINE"], indirect=True)
def test_an_older_server_is_refused_and_left_untouched(server, tmp_path):
    env = {"VLOOP_CLICKHOUSE_URL": server.url}
    assert "needs 25.8 or later" in vloop(tmp_path, "report", env=env, code=2).stderr
    assert "needs 25.8 or later" in str(vloop_json(tmp_path, "doctor", env=env, code=1))
    assert httpx.post(server.url, content="EXISTS DATABASE vloop").text == "0\n"
