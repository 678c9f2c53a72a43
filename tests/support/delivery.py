"""Events and programs that the delivery tests share."""

import os
import subprocess
import sys
import textwrap

from tests.support.needs import ROOT
from vloop_otel.journal.reader import Drain
from vloop_otel.model.events import Event

T0 = 1_790_000_000 * 10**9
CAP = 2**26


def check(number, **fields):
    run = {"loop": "migration", "run_id": f"run-{number}", "started_at": T0}
    return {"v": 1, "kind": "check", "id": f"e{number}", "ts": T0 + number, **run, "attempt": 1, **fields}


def every_field():
    """One event with a value other than the default in each field."""
    by_type = {str: 'it\'s a \\ "näme" 😀', int: 7, float: 0.25, bool: True}
    event = {name: by_type.get(kind) for name, kind in Event.__annotations__.items()}
    choices = {"verdict": "rejected", "verifier": "judge", "outcome": "accepted"}
    choices["attributes"] = r'{"repo":"a/b","tenant":"\\ \"näme\" 😀"}'
    return event | check(1, **choices, trace_id="ab" * 16, span_id="cd" * 8)


def as_json(events):
    """An OTLP request as the specification writes it in JSON."""
    keys = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}

    def attribute(name, value):
        return {"key": f"vloop.{name}", "value": {keys[type(value)]: str(value) if type(value) is int else value}}

    records = [{"attributes": [attribute(*item) for item in event.items()]} for event in events]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def stored(store):
    """The store's events in order of time, with every column."""
    times = "toUnixTimestamp64Nano(ts) AS ts, toUnixTimestamp64Nano(started_at) AS started_at"
    return store.rows(f"SELECT * EXCEPT (received_at) REPLACE ({times}) FROM events FINAL ORDER BY ts, id")


def stored_ids(store):
    return [event["id"] for event in stored(store)]


def drain(directory, mark="stored"):
    """What a reader finds, without a store."""
    events = []
    Drain(directory / "journal", mark, events.extend, batch_bytes=4096).run()
    return events


def ids(events, kind="check"):
    return [event["id"] for event in events if event["kind"] == kind]


def numbered(*span):
    return [f"e{number}" for number in range(*span)]


def lost(events):
    counts = {}
    for event in events:
        if event["kind"] == "loss":
            counts[event["error"]] = counts.get(event["error"], 0) + event["count"]
    return counts


def start(folder, source, endpoint=None, **env):
    """Run `source` as a program in which `open_delivery()` writes under `folder`, and `check` is at hand."""
    prelude = f"""
        import os, signal, sys, time
        from pathlib import Path
        from vloop_otel.runtime.shipping.delivery import Delivery

        def check(number, **fields):
            return {check(0)!r} | {{"id": f"e{{number}}", "run_id": f"run-{{number}}", **fields}}

        def open_delivery():
            return Delivery(Path({str(folder)!r}), endpoint={endpoint!r}, service="shop", max_bytes={CAP})
    """
    script = folder.parent / f"program_{os.urandom(4).hex()}.py"
    script.write_text(textwrap.dedent(prelude) + textwrap.dedent(source))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script], cwd=ROOT, env=os.environ | env, text=True, **pipes)


def finish(folder, source, endpoint=None, code=0, **env):
    with start(folder, source, endpoint, **env) as process:
        try:
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == code, err
    return out, err
