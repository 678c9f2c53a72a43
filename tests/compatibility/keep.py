"""Writes a new fixture: `python -m tests.compatibility.keep NAME`. Do this whenever a stored format changes.

A fixture that has been released is never written again.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import vloop, vloop_json
from vloop_otel.monitor.store import open_store

PROGRAM = r"""
import os, time
import vloop_otel as vloop

now = time.time() - 1800
prices = {"writer": {"input": 2, "output": 8}}
vloop.configure(service="billing", environment="production", clock=lambda: now, prices=prices)

@vloop.generate(model="writer")
def write(number):
    global now
    now += 2
    vloop.usage(input_tokens=100, output_tokens=20)
    return f"draft {number}"

@vloop.verify(stage="schema", usd=0.0002)
def check(draft, reason):
    return not reason, reason

plans = [[""], ["row 7: 'amount' is required", ""], ["3 tests failed", "1 test failed", ""]]
for number, reasons in enumerate(plans + [["no such column: total"] * 2] * 20):
    tenant = {"tenant": "acme" if number % 2 else "l'été"}
    with vloop.run("facture é's", max_attempts=3, version="v1", task=str(number), attributes=tenant) as run:
        run.set(language="fr")
        for attempt, reason in enumerate(reasons):
            check(write(attempt), reason)
    if not reasons[-1]:
        vloop.label(run.id, correct=number > 0)
with vloop.run("agent", agent=True):
    check("", "2 tests failed")
    vloop.spend(lambda: vloop.usage(input_tokens=900, output_tokens=40), model="writer")()
    write(0)
    check(write(1), "")
with vloop.run("handover") as run:
    check(write(0), "too vague")
    run.escalate()
with vloop.run("handover"):
    write(0)
    os._exit(0)
"""
SETTINGS = """abandon_after = "2h"
public_url = "https://vloop.example.com"

[alerts]
min_shift = 0.15

[loops.handover]
disabled = ["CostDrift"]

[retention]
rollups = "forever"
"""
TABLES = "SELECT name, engine, create_table_query FROM system.tables WHERE database = currentDatabase() ORDER BY name"


def keep(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "vloop.toml").write_text(SETTINGS)
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, check=True)
        shutil.copytree(folder / ".vloop/journal", target / "journal")
        shutil.copy(folder / "vloop.toml", target)
        vloop(folder, "check", code=1)
        vloop(folder, "silence", "handover", "--for", "2h", "--reason", "a planned move")
        (target / "report.json").write_text(json.dumps(vloop_json(folder, "report"), indent=1) + "\n")
        with open_store(folder / ".vloop") as store, (target / "store.jsonl").open("w") as dump:
            # Views come last, so that restoring the rows does not set them off.
            for table in sorted(store.rows(TABLES), key=lambda table: "View" in table["engine"]):
                query = f"SELECT formatRow('TabSeparated', *) AS line FROM {table['name']}"
                lines = [] if "View" in table["engine"] else [row["line"] for row in store.rows(query)]
                print(
                    json.dumps({"name": table["name"], "create": table["create_table_query"], "rows": lines}), file=dump
                )


if __name__ == "__main__":
    keep(Path(__file__).parent / sys.argv[1])
