"""Times advise, compare, show and the report page on a large store: python benchmarks/advice.py [--attempts N]

The store is the one that panels.py builds.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from panels import DAY, fill

from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.compare import build_comparison
from vloop_otel.monitor.analysis.compare.sides import resolve
from vloop_otel.monitor.analysis.show import find_run
from vloop_otel.monitor.console import render_page
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.selection import Selection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=10_000_000)
    parser.add_argument("--directory", type=Path, help="Keep the store here, and use it again if it is filled.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, open_store(arguments.directory or Path(scratch)) as store:
        if not store.value("SELECT count() FROM runs"):
            fill(store, arguments.attempts, int(time.time()) // 3600 * 3600)
        now = store.value("SELECT toUnixTimestamp(max(slot)) FROM runs_1h")
        run_id = store.value("SELECT run_id FROM runs WHERE loop = 'loop-7' ORDER BY started_at DESC LIMIT 1")
        busiest = Selection("loop-0")
        jobs = {
            "`advise`, every loop": lambda: build_advice(Scope(store, Selection())),
            "`advise`, the busiest loop": lambda: build_advice(Scope(store, busiest)),
            "`compare`, two models in the busiest loop": lambda: build_comparison(
                store, resolve(store, ["model-0", "model-1"], None, busiest, now)
            ),
            "`show`": lambda: find_run(store, run_id),
            "The page, everything stored": lambda: render_page(store),
            "The page, the last day": lambda: render_page(store, Selection(since=now - DAY)),
        }
        sizes = store.rows("SELECT sum(attempts * runs) AS n FROM runs_1h FINAL GROUP BY loop ORDER BY n DESC")
        print(f"{sum(row['n'] for row in sizes):,} attempts in {len(sizes)} loops; {sizes[0]['n']:,} in the busiest\n")
        print("| Work | Wall | CPU |\n|---|---|---|")
        for name, job in jobs.items():
            wall, cpu = time.perf_counter(), time.process_time()
            job()
            print(f"| {name} | {time.perf_counter() - wall:.1f} s | {time.process_time() - cpu:.1f} s |", flush=True)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
