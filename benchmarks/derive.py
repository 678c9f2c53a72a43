"""What deriving costs in a full store: `python benchmarks/derive.py [RUNS]`."""

import sys
import tempfile
import time
from pathlib import Path

from vloop_otel.monitor.store import Store, open_store
from vloop_otel.monitor.store.derive import refresh

START, SPAN_S, FEW = 1_790_000_000, 30 * 3600, 60
OPENING, CLOSING = ["start", "generate"], ["check", "end"]

_EVENTS = """
INSERT INTO events (v, kind, id, loop, run_id, started_at, ts, attempt, verdict, outcome, usd)
SELECT 1, kind, kind, 'loop', concat({name:String}, toString(number)),
    toDateTime64({first:Float64} + number * {gap:Float64}, 9) AS began, began + 1, kind IN ('generate', 'check'),
    if(kind = 'check', 'accepted', ''), if(kind = 'end', 'accepted', ''), if(kind = 'generate', 0.01, NULL)
FROM numbers({runs:UInt32}) ARRAY JOIN {kinds:Array(String)} AS kind
"""


def write(store: Store, name: str, runs: int, first: float, span_s: float, kinds: list[str]) -> None:
    store.execute(_EVENTS, name=name, runs=runs, first=first, gap=span_s / runs, kinds=kinds)


def derive(store: Store, what: str) -> None:
    before, began = store.value("SELECT max(revision) FROM runs"), time.process_time()
    refresh(store, START)
    took = time.process_time() - began
    print(
        f"{what}: {store.value(f'SELECT count() FROM runs WHERE revision > {before}'):,} written, {took:.2f} s of CPU"
    )


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store:
        store.execute("SYSTEM STOP MERGES")  # they would run, and be timed, in this process
        write(store, "old", runs, START, SPAN_S, OPENING + CLOSING)
        write(store, "open", FEW, START + 0.123, SPAN_S, OPENING)
        derive(store, f"{runs:,} runs at once")
        write(store, "fresh", FEW, START + SPAN_S + 60, 60, OPENING + CLOSING)
        derive(store, f"{FEW} fresh runs")
        write(store, "open", FEW, START + 0.123, SPAN_S, CLOSING)
        derive(store, f"{FEW} long-open runs end")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
