"""Times `vloop import` and `vloop export` on a large log: python benchmarks/bulk.py [--attempts N] [--all]

Each command runs in a process of its own, whose time and peak memory are printed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

LOOPS, DAYS, CAP = 100, 40, 5
REASONS = pa.array([f"column {table}.{column} does not exist" for table in "abcdefgh" for column in "vwxyz"])
MODELS = pa.array(["small", "medium", "large"])


def one_loop(number: int, attempts: int, end: int) -> pa.Table:
    """Exactly this many attempts, of runs that pass two times in three."""
    random = np.random.default_rng(number)
    needed = random.geometric(2 / 3, attempts)
    lengths = np.minimum(needed, CAP)
    run = np.repeat(np.arange(attempts), lengths)[:attempts]
    attempt = np.arange(attempts) - (np.cumsum(lengths) - lengths)[run] + 1
    accepted = attempt == needed[run]
    starts = end - np.sort(random.integers(60_000, DAYS * 86_400_000, run[-1] + 1))[::-1]
    return pa.table(
        {
            "run_id": pa.array(run + number * 10**8).cast(pa.string()),
            "loop": pa.repeat(f"loop-{number}", attempts),
            "attempt": attempt,
            "accepted": accepted,
            "reason": REASONS.take(pa.array(random.integers(len(REASONS), size=attempts), mask=accepted)),
            "model": MODELS.take(run % len(MODELS)),
            "ts": pa.array(starts[run] + attempt * 1000, pa.timestamp("ms", "UTC")),
        }
    )


def write_log(path: Path, attempts: int, end: int) -> None:
    schema = one_loop(0, 1, end).schema
    with (pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter)(path, schema) as writer:
        for number in range(LOOPS):
            writer.write_table(one_loop(number, attempts // LOOPS, end))


def vloop(store: Path, *arguments: object, job: str = "", attempts: int = 0) -> str:
    """Run a command and return its output. With `job`, print its row of the table."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("VLOOP_")}
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", "vloop_otel.cli", *map(str, arguments)],
            cwd=store.parent,
            env=environment | {"VLOOP_DIR": str(store)},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(errors.read())
    if job:
        peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        wall, cpu = time.monotonic() - began, used.ru_utime + used.ru_stime
        print(f"| {job} | {attempts:,} | {wall:.0f} s | {cpu:.0f} s | {peak:,.0f} MB |", flush=True)
    return output


def stored_attempts(store: Path) -> int:
    return sum(loop["attempts"] for loop in json.loads(vloop(store, "report", "--json"))["loops"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=10_000_000)
    parser.add_argument("--all", action="store_true", help="Also time a second import, candidates, and text formats.")
    arguments = parser.parse_args()
    full, end = arguments.attempts // 1000 * 1000, int(time.time() * 1000)
    tenth = full // 10
    print("| Job | Attempts | Wall | CPU | Peak memory |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, out = folder / "log.parquet", folder / "out.parquet"
        for size in (tenth, full):
            store = folder / f"store-{size}"
            write_log(log, size, end)
            vloop(store, "import", log, job="Import Parquet", attempts=size)
            assert stored_attempts(store) == size
            vloop(store, "export", out, "--import-format", job="Export the import format to Parquet", attempts=size)
            assert pq.read_metadata(out).num_rows == size
        if not arguments.all:
            return
        vloop(store, "import", log, job="Import the same file again", attempts=full)
        vloop(store, "export", out, job="Export candidates to Parquet", attempts=full)
        table, lines = folder / "log.csv", folder / "log.jsonl"
        write_log(table, tenth, end)
        vloop(folder / "from-csv", "import", table, job="Import CSV", attempts=tenth)
        vloop(folder / "from-csv", "export", lines, "--import-format", job="Export it to JSON Lines", attempts=tenth)
        vloop(folder / "from-lines", "import", lines, job="Import that JSON Lines", attempts=tenth)
        assert stored_attempts(folder / "from-lines") == tenth


if __name__ == "__main__":
    main()
