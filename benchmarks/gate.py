"""How often `vloop compare --fail-on-regression` fails in seeded experiments: python benchmarks/gate.py [--trials N]

Each experiment is a loop with two variants, written to a store as events and compared as the command would.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.experiments import Design, Runs, experiment
from vloop_otel.monitor.analysis.compare import build_comparison
from vloop_otel.monitor.analysis.intervals import share
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.queries.compare import Sides
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_table

DESIGNS = {
    "No change; 200 shared tasks": Design((200, 200)),
    "No change; 200 tasks a side, none shared": Design((200, 200), paired=False),
    "No change; 30 shared tasks, 8 runs of each": Design((30, 30), repeats=8, affinity=0.8),
    "No change; 400 runs against 30": Design((400, 30), paired=False),
    "No change; 8 shared tasks": Design((8, 8)),
    "No change; 20 tasks a side, none shared": Design((20, 20), paired=False),
    "Pass chance falls from 0.9 to 0.1; 8 shared tasks": Design((8, 8), skill=(0.9, 0.1)),
    "Pass chance falls from 0.7 to 0.6; 200 shared tasks": Design((200, 200), skill=(0.7, 0.6)),
}


def rows(loop: str, variant: str, runs: Runs, at: int) -> pa.Table:
    run = np.repeat(np.arange(len(runs.task)), runs.attempts)
    attempt = np.concatenate([np.arange(1, made + 1) for made in runs.attempts])
    passed = runs.accepted[run] & (attempt == runs.attempts[run])
    constants = {"kind": "attempt", "loop": loop, "variant": variant}
    return pa.table(
        {
            **{name: [value] * len(run) for name, value in constants.items()},
            "ts": pa.array([at * 10**9] * len(run), pa.timestamp("ns", "UTC")),
            "run_id": np.char.add(variant, run.astype(str)),
            "id": attempt.astype(str),
            "attempt": attempt,
            "task": runs.task[run].astype(str),
            "verdict": np.where(passed, "accepted", "rejected"),
            "input_tokens": runs.tokens[run].astype(int),
            "usd": runs.tokens[run] * 3e-6,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials, dice, now = parser.parse_args().trials, np.random.default_rng(1), int(time.time())
    print(f"{trials} experiments for each design, at a level of 0.05\n\n| Design | The gate fails |\n|---|---|")
    for name, design in DESIGNS.items():
        with tempfile.TemporaryDirectory() as scratch, open_store(Path(scratch)) as store:
            tables = [
                rows(str(trial), variant, runs, now)
                for trial in range(trials)
                for variant, runs in zip("ab", experiment(design, dice), strict=True)
            ]
            write_table(store, pa.concat_tables(tables))
            refresh(store)
            loops = (Sides("variant", ("a", "b"), Selection(str(trial))) for trial in range(trials))
            failed = sum(build_comparison(store, sides).regression for sides in loops)
        print(f"| {name} | {share(failed, trials).as_percent()} |", flush=True)


if __name__ == "__main__":
    main()
