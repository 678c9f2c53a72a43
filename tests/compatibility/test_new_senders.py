"""Today's senders lose nothing that the first release could store. Its table and its words are written down here."""

import re
import sys

import pytest

from tests.support.delivery import drain
from tests.support.needs import ROOT
from tests.support.otlp import Backend
from tests.support.shell import finished
from vloop_otel.model.events import FIELD_TYPES
from vloop_otel.model.pricing import price
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.system

TABLE = (ROOT / "vloop_otel/monitor/store/migrations/0001_events.sql").read_text().partition("ENGINE")[0]
COLUMNS = dict(re.findall(r"^    (\w+) (?:Nullable\(|LowCardinality\()?(String|Bool|Float|UInt|DateTime)", TABLE, re.M))
TYPES = {"String": str, "Bool": bool, "Float": float | int, "UInt": int, "DateTime": int}
# The first release refuses an event that has any other value in one of these fields.
CHOICES = {
    "v": "1",
    "kind": "start generate check attempt usage end label exit loss",
    "verdict": "accepted rejected unknown error cancelled paused",
    "verifier": "code judge human",
    "outcome": "accepted exhausted escalated unverified error cancelled paused abandoned",
}
BILLED = """
import vloop_otel as vloop

vloop.configure(environment="production")
with vloop.run("billed", attributes={"tenant": "acme"}):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.5}
    vloop.verify(lambda _: (False, "no"))(vloop.generate(lambda: {"model": "gpt-4o", "usage": usage})())
"""
SCRIPT = "vloop verify -- false; echo 1 > work/a; vloop generate --usd 0.25 -- true; vloop verify -- true"
FIGURES = """SELECT loop, outcome, attempts, candidates, stuck, length(checks.verdict) AS checks, input_tokens,
    round(generate_usd, 9) AS usd FROM runs FINAL ORDER BY started_at"""


@pytest.mark.parametrize("way", ["otlp", "journal"])
def test_the_first_releases_fields_alone_give_the_figures(empty_store, tmp_path, way):
    (tmp_path / "work").mkdir()
    with Backend() as backend:
        env = {"VLOOP_DIR": tmp_path / ".vloop"} | ({"VLOOP_ENDPOINT": backend.url} if way == "otlp" else {})
        for command in (
            (sys.executable, "-c", BILLED),
            (sys.executable, "-P", ROOT / "tests/support/agent_story.py", "stuck"),
            ("vloop", "loop", "shell", "--workspace", "work", "--", "sh", "-c", SCRIPT),
        ):
            assert finished(tmp_path, *command, env=env).code == 0
    assert way == "otlp" or all(path.name.endswith(".v1.jsonl") for path in tmp_path.glob(".vloop/journal/*.jsonl"))

    events = backend.events if way == "otlp" else drain(tmp_path / ".vloop")
    events = [{name: event[name] for name in event.keys() & COLUMNS.keys() & FIELD_TYPES.keys()} for event in events]
    for event in events:
        assert all(isinstance(value, TYPES[COLUMNS[name]]) for name, value in event.items()), event
        assert all(str(event[name]) in CHOICES[name].split() for name in CHOICES if event.get(name)), event
        if way == "journal":
            price(event)
    write_events(empty_store, events)
    refresh(empty_store)
    assert [tuple(run.values()) for run in empty_store.rows(FIGURES)] == [
        ("billed", "exhausted", 1, 1, False, 1, 1000, 0.5),
        ("fix", "exhausted", 2, 2, True, 2, 5000, 0.05),
        ("shell", "accepted", 1, 1, False, 1, None, 0.25),
    ]
