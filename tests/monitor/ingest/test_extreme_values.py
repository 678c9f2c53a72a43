"""Extreme and odd values of every field, by every way in: none is lost in silence, and every command still works."""

import json
import math
import re
import time
from itertools import count
from typing import get_args

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

from tests.monitor.ingest.ways import ATTRIBUTES, LIVE_WAYS, by_import, query
from tests.support.commands import vloop, vloop_json
from vloop_otel.model.events import FIELD_TYPES, RANGES
from vloop_otel.monitor.notify.pager import Pager
from vloop_otel.monitor.server.app import create_app
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings

pytestmark = pytest.mark.system

NOW = (int(time.time()) - 600) * 10**9
ODD_TEXT = ["", "\0", "a\\", "\\N", "'\"`{x:String}%s$x", "\n\t\x1b[2J\u202e😀", "</script>", "2026/03/04", "é" * 1025]
IMPORTED = {
    "usd": "cost_usd",
    "verdict": "accepted",
    "started_at": "vloop_started_at",
    "attributes": "vloop_attributes",
}
numbers = count()


def edges(name):
    """The values that are always tried: each end of the field's range, what lies beyond, and another type."""
    kind = FIELD_TYPES[name]
    if name in RANGES:
        least, most = RANGES[name]
        beyond = [-5.0, 1e300, 1e308, 1e308, 5e-324] if kind is float else [least - 1, most + 1, 2**63 - 1]
        return [kind(least), kind(most), *beyond, "x"]
    if name == "attributes":
        return [*ODD_TEXT, *(text for text, _ in ATTRIBUTES), *(json.dumps({"key": text}) for text in ODD_TEXT), 7]
    if kind is str:
        return [*ODD_TEXT, *(["x" * 70_000] if name in ("loop", "reason") else []), 7]
    return [*get_args(kind), "x", 2] if get_args(kind) else [True, False, "x"]


def values(name):
    by_type = {
        int: st.integers(-(2**63), 2**63 - 1),
        float: st.floats(allow_nan=False, allow_infinity=False),
        str: st.text(max_size=12),
    }
    return st.sampled_from(edges(name)) | by_type.get(FIELD_TYPES[name], st.nothing())


@pytest.fixture(scope="module")
def changes():
    """Each edge alone, then drawn mixtures. They are gathered first, since a store for each would take hours."""
    # A later version is neither stored nor refused: it waits, as the tests of each way show.
    names = [name for name in FIELD_TYPES if name != "v"]
    found = [{name: value} for name in names for value in edges(name)] + [{"v": 0}, {"v": -1}, {"v": "x"}]

    @settings(derandomize=True, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from(names), min_size=2, max_size=4), st.data())
    def gather(chosen, data):
        found.append({name: data.draw(values(name)) for name in chosen})

    gather()
    return found


def run_with(change, way):
    """A run of two attempts, whose every event has the change."""
    number = next(numbers)
    shared = {"v": 1, "loop": way, "run_id": f"run-{number}", "started_at": NOW + number, "resumed": number % 2 == 0}
    usage = {"model": "gpt-4o", "input_tokens": 10, "output_tokens": 5, "usd": 0.01, "duration_s": 1.0}
    events = [
        {"kind": "start", "variant": "ab"[number % 2], "task": f"task-{number // 2}", "max_attempts": 3},
        {"kind": "generate", "attempt": 1, **usage},
        {"kind": "check", "attempt": 1, "stage": "s", "verdict": "rejected", "reason": "no", "fingerprint": "f"},
        {"kind": "attempt", "attempt": 2, "stage": "s", "verdict": "accepted", **usage},
        {"kind": "end", "outcome": "accepted"},
    ]
    events = [shared | {"id": f"{number}-{n}", "ts": NOW + n * 10**9} | each | change for n, each in enumerate(events)]
    return events[1:2] if "id" in change else events  # with one id they would be replays of each other


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("extremes")


def accounted(folder):
    """Events that are stored or counted as lost, less the exits that reading a journal adds."""
    ours = "kind = 'loss' AND startsWith(id, error || '-') AND error != ''"
    return query(folder, f"SELECT sum(if({ours}, count, 1)) AS n FROM events WHERE id NOT LIKE 'exit-%'")[0]["n"]


@pytest.fixture(scope="module")
def shortfalls(folder, changes):
    """Sends everything by each way, and gives how many of the events are neither stored nor counted."""
    missing, before = {}, 0
    for way, send in LIVE_WAYS.items():
        # Only these formats can spell a lone surrogate, and an OTLP request with one is refused whole.
        extra = [{"reason": "\ud800"}, {"usd": math.inf}, {"count": 10**30}] if way == "journal" else []
        events = [event for change in changes + extra for event in run_with(change, way)]
        send(folder, events)
        after = accounted(folder)
        missing[way], before = len(events) - (after - before), after

    rows = [
        {"loop": "import", "run_id": f"run-{next(numbers)}", "attempt": 1, "accepted": False, "ts": NOW}
        | {IMPORTED.get(name, name): value for name, value in change.items()}
        for change in [*changes, {"reason": "\ud800"}]
    ]
    ledger = by_import(folder, rows)
    counts = [ledger[name] for name in ("attempts", "skipped", "already_stored", "expired")]
    counts += map(int, re.findall(r"(?:Stored with no verdict|Counted once)\D*(\d+)", ledger["notes"]))
    missing["import"] = len(rows) - sum(counts)
    return missing


def test_each_event_is_stored_or_refused_and_counted(shortfalls):
    assert shortfalls == dict.fromkeys([*LIVE_WAYS, "import"], 0)


def test_no_stored_number_is_outside_its_range(shortfalls, folder):
    names = [name for name in RANGES if name not in ("ts", "started_at")]
    outside = ", ".join(f"countIf(NOT ({RANGES[name].sql(name)})) AS bad_{name}" for name in names)
    (row,) = query(folder, f"SELECT {outside} FROM events")
    assert not any(row.values()), row
    assert query(folder, "SELECT count() AS n FROM events WHERE adjusted = 'usd'")[0]["n"] >= 20 * len(LIVE_WAYS)


def test_the_rollups_hold_only_flat_objects_of_texts(shortfalls, folder):
    found = [json.loads(row["attributes"] or "{}") for row in query(folder, "SELECT DISTINCT attributes FROM runs_1h")]
    assert {type(value) for each in found for value in each.values()} == {str}


@pytest.mark.parametrize(
    "command",
    [
        "report",
        "report --html report.html",
        "check",
        "backtest",
        "advise",
        "compare a b --by variant --loop journal",
        "export all.parquet",
        "export all.jsonl --import-format",
        "doctor",
    ],
)
def test_each_command_still_works(shortfalls, folder, command):
    assert "Traceback" not in vloop(folder, *command.split()).stderr


def test_the_figures_are_finite_and_the_most_extreme_runs_can_be_shown(shortfalls, folder):
    report = vloop_json(folder, "report")
    assert {*LIVE_WAYS, "import"} <= {loop["loop"] for loop in report["loops"]}
    extremes = "[argMax(run_id, attempts), argMin(run_id, started_at), argMax(run_id, ended_at)]"
    for run_id in query(folder, f"SELECT {extremes} AS ids FROM runs WHERE loop = 'journal'")[0]["ids"]:
        assert run_id in vloop(folder, "show", run_id, "--loop", "journal").stdout


def test_the_metrics_can_be_scraped(shortfalls, folder):
    monitor = Monitor(Settings(), Pager([]), folder / ".vloop")
    with monitor.store:
        monitor.round()
        client = TestClient(create_app(monitor), base_url="http://localhost")
        # A scrape does not wait for a slow store, so ask again until the figures are there.
        text = next(text for _ in range(30) if "vloop_store_up 1" in (text := client.get("/metrics").text))
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert all(0 <= sample.value < 1e15 for sample in samples)
    assert {"malformed", "out_of_range"} <= {sample.labels.get("cause") for sample in samples}
