"""The API, the client, the commands through VLOOP_SERVER and the commands on the store all give the same answers."""

import json
import time
from types import SimpleNamespace

import jsonschema
import pytest

from tests.monitor.server.running import served
from tests.monitor.store.histories import Run, retried
from tests.support.commands import vloop
from tests.support.paging import pager
from vloop_otel.client import ApiError, Client
from vloop_otel.model.attributes import encode
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.write import as_table

pytestmark = pytest.mark.slow

LOOP, RUN, TOKEN = "sql/é &?#", "../a/b%2F ?#é\n", "s3cret"
SERVER_ONLY = "attrs chdb clickhouse_connect fastapi filelock httpx jinja2 numpy pyarrow scipy starlette uvicorn yaml"

# Each command with its exit code, and the route and parameters that give its JSON.
CASES = {
    ("check",): (1, "/alerts", {}),
    ("report", "--by", "tenant"): (0, "/report", {"by": "tenant"}),
    ("runs", "--loop", LOOP, "--where", "tenant=a", "--stuck", "--sort", "cost", "--limit", "7"): (
        0,
        "/runs",
        {"loop": LOOP, "where": {"tenant": "a"}, "stuck": True, "sort": "cost", "limit": 7},
    ),
    ("show", RUN): (0, "/runs/..%2Fa%2Fb%252F%20%3F%23%C3%A9%0A", {}),
    ("advise", "--environment", ""): (0, "/advice", {"where": "environment="}),
    ("compare", "old", "new", "--fail-on-regression"): (1, "/compare", {"baseline": "old", "candidate": "new"}),
    ("backtest",): (0, "/backtest", {}),
}
OTHERS = {
    ("report", "--loop", "typo"): 0,
    ("report", "--where", "tenant=typo"): 2,
    ("runs", "--loop", "typo"): 2,
    ("show", "typo"): 2,
    ("export", "--loop", LOOP): 0,
}


def history(now):
    for n in range(120):
        reasons = ["no table"] * (n % 2 * 3)
        about = {"variant": "new" if n % 2 else "old", "attributes": encode({"tenant": "ab"[n % 3 > 0]})}
        yield from retried(RUN if n == 1 else f"run-{n}", *reasons, loop=LOOP, at=now - 9000 + n * 60, **about)
    for n in range(60):
        yield from Run(f"down-{n}", loop="down", at=now - 900 + n * 10).generate().end("error", error="Timeout")
    yield from Run("open", loop=LOOP, at=now - 60).generate(usd=0.25).events


def cents(value):
    """A float sum's last digits depend on the order of its terms."""
    return json.loads(json.dumps(value), parse_float=lambda text: float(f"{float(text):.9g}"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """What the commands print on a store, and then a server on it, and a laptop with the base install."""
    folder, laptop, base = (tmp_path_factory.mktemp(name) for name in ("server", "laptop", "base"))
    with open_store(folder / ".vloop") as store:
        store.insert("events", as_table(list(history(time.time()))))
    codes = {(*args, *form): code for args, (code, *_) in CASES.items() for form in ((), ("--json",))} | OTHERS
    local = {args: vloop(folder, *args, code=code) for args, code in codes.items()}
    (base / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({SERVER_ONLY.split()}))")
    monitor = Monitor(Settings(), pager(), folder / ".vloop")
    with monitor.store, served(monitor, token=TOKEN) as http:
        url = str(http.base_url)

        def remote(*args, code=0, **env):
            env = {"VLOOP_SERVER": url, "VLOOP_TOKEN": TOKEN, "PYTHONPATH": str(base), **env}
            result = vloop(laptop, *args, code=code, env=env)
            assert not list(laptop.iterdir())
            return result

        yield SimpleNamespace(local=local, remote=remote, client=Client(url, token=TOKEN), monitor=monitor)


@pytest.mark.parametrize("args", CASES, ids=lambda args: args[0])
def test_a_route_and_its_command_give_equal_figures_as_the_description_says(site, args):
    code, path, params = CASES[args]
    answer = site.client.request("GET", path, params)
    assert cents(answer) == cents(json.loads(site.local[*args, "--json"].stdout))
    assert cents(answer) == cents(json.loads(site.remote(*args, "--json", code=code).stdout))

    description = site.client.request("GET", "/openapi.json")
    for model in description["components"]["schemas"].values():
        model["additionalProperties"] = False  # so that a key which is not described fails
    route = description["paths"]["/api/v1" + ("/runs/{run_id}" if args[0] == "show" else path)]["get"]
    jsonschema.validate(answer, route["responses"]["200"]["content"]["application/json"]["schema"] | description)


@pytest.mark.parametrize("args", [*CASES, *OTHERS], ids=lambda args: " ".join(args[:2]))
def test_a_command_prints_and_exits_alike_through_a_server(site, args):
    local = site.local[args]
    remote = site.remote(*args, code=local.returncode)
    assert (remote.stdout, remote.stderr) == (local.stdout, local.stderr)
    assert local.stdout or local.stderr


def test_the_client_reads_and_pages(site):
    client = site.client
    [loop] = client.report(LOOP)["loops"]
    assert (loop["runs"], loop["attempts"], loop["running_usd"]) == (120, 300, 0.25)
    assert "LoopFailing" in [alert["name"] for alert in client.alerts()["alerts"]]
    assert client.alerts(LOOP)["loops"].keys() == {LOOP}
    assert len(client.run(RUN)["attempts"]) == 4
    first = client.runs(LOOP, limit=100)
    rest = client.runs(LOOP, limit=100, cursor=first["next"])
    assert (first["runs"][0]["usd"], len(rest["runs"]), rest["next"]) == (0.25, 21, None)


@pytest.mark.parametrize(
    ("path", "params", "status", "cause"),
    [
        *((path, {"loop": "dwn"}, 404, "Nearest: down") for path in ("/report", "/alerts", "/runs", "/export")),
        *((path, {"loop": ""}, 400, "loop is empty") for path in ("/report", "/alerts", "/runs", "/advice")),
        ("/report", {"lop": "down"}, 400, "no parameter 'lop'"),
        ("/report", {"loop": ["down", LOOP]}, 400, "2 times"),
        ("/report", {"since": "soon"}, 400, "'soon' is not a time"),
        ("/report", {"since": "1h", "until": "2h"}, 400, "is empty"),
        ("/report", {"by": "x') OR 1 --"}, 404, "OR 1 --"),
        ("/alerts", {"environment": "prod"}, 404, "environment 'prod'"),
        ("/runs", {"where": "tenant"}, 400, "KEY=VALUE"),
        ("/runs", {"outcome": "fine"}, 400, "accepted, "),
        ("/runs", {"stuck": "maybe"}, 400, "stuck: "),
        ("/runs", {"limit": 0}, 400, "limit: "),
        ("/runs", {"cursor": "é"}, 400, "cursor"),
        ("/runs/", {}, 404, "no run ''"),
        ("/runs/run-", {}, 400, "several runs"),
        ("/sql", {}, 404, "no route"),
    ],
)
def test_a_mistake_is_an_error_that_names_its_cause(site, path, params, status, cause):
    with pytest.raises(ApiError, match=cause) as refused:
        site.client.request("GET", path, params)
    assert refused.value.status == status


def test_files_are_written_through_a_server(site, tmp_path):
    import pyarrow.parquet as pq

    site.remote("report", "--html", tmp_path / "report.html")
    site.remote("export", tmp_path / "all.parquet", "--import-format", "--loop", LOOP)
    assert "no table" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert pq.read_metadata(tmp_path / "all.parquet").num_rows == 300


@pytest.mark.parametrize("args", ["sql SELECT", "rebuild", "test-page", "collector --install", "import rows.csv"])
def test_a_command_that_needs_the_store_itself_says_so(site, args):
    assert "cannot work through VLOOP_SERVER" in site.remote(*args.split(), code=2).stderr


def test_doctor_tries_the_server_and_no_local_store(site):
    for token, code, status in ((TOKEN, 0, "ok"), ("wrong", 1, "problem")):
        result = site.remote("doctor", "--json", code=code, VLOOP_TOKEN=token, PYTHONPATH="")
        found = {each["area"]: each["status"] for each in json.loads(result.stdout)["findings"]}
        assert (found["server"], "store" in found) == (status, False)


def test_no_failure_passes_for_an_all_clear_or_a_page(site, dead_url, monkeypatch):
    assert "VLOOP_TOKEN" in site.remote("check", code=2, VLOOP_TOKEN="wrong").stderr
    assert "cannot be reached" in site.remote("check", code=2, VLOOP_SERVER=dead_url).stderr
    assert "http or https URL" in site.remote("check", code=2, VLOOP_SERVER="file:///etc").stderr
    monkeypatch.setattr(site.monitor, "error", ValueError("a detector fails"))
    assert site.client.alerts("down")["alerts"]
    with pytest.raises(ApiError, match="not being evaluated"):
        site.client.alerts(LOOP, where={"tenant": "b"})
