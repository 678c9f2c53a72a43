"""What the shell wrappers add: to a command's start, to memory on much output, and for a large workspace.

    python benchmarks/shell.py [--files 50000] [--megabytes 1024] [--rounds 15]

Each time is the median of interleaved rounds. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VLOOP = str(Path(sys.executable).with_name("vloop"))
VERIFY = [VLOOP, "verify", "--"]
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench", "-c", "gc.auto=0"]
START_LIMIT, WORKSPACE_LIMIT, GROWTH_LIMIT_MB = 10, 2, 10


def seconds(command, **options):
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **options)
    return time.perf_counter() - began


def medians(rounds, before=lambda number: None, **timers):
    times = {name: [] for name in timers}
    for number in range(rounds):
        before(number)
        for name, timer in timers.items():
            times[name].append(timer())
    return {name: statistics.median(each) for name, each in times.items()}


class Loop:
    """A `vloop loop` that stays open, and the variables that put a command inside it."""

    def __init__(self, folder, *flags):
        program = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"
        command = [VLOOP, "loop", "bench", *flags, "--", sys.executable, "-c", program]
        began = time.perf_counter()
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.env = json.loads(self.process.stdout.readline())
        self.start_s = time.perf_counter() - began

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(b"\n")


def start(folder, rounds):
    with Loop(folder) as loop:
        took = medians(
            rounds,
            python=lambda: seconds([sys.executable, "-c", "pass"]),
            bare=lambda: seconds(["true"]),
            outside=lambda: seconds([*VERIFY, "true"]),
            inside=lambda: seconds([*VERIFY, "true"], env=loop.env),
        )
    ratios = {place: (took[place] - took["bare"]) / took["python"] for place in ("outside", "inside")}
    for place, ratio in ratios.items():
        added = (took[place] - took["bare"]) * 1000
        print(f"`vloop verify -- true` {place} a loop adds {added:.0f} ms, {ratio:.1f} times a bare Python's start")
    return max(ratios.values()) <= START_LIMIT


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def memory(folder, megabytes):
    peaks = []
    for size in (1, megabytes):
        # The check reads its wrapper's peak itself, since rusage would include the peak of this process.
        script = f"yes 'test_cart.py::test_total PASSED' | head -c {size}M; grep VmHWM /proc/$PPID/status >&2; exit 1"
        command = [*VERIFY, "sh", "-c", script]
        with Loop(folder) as loop:
            began = time.perf_counter()
            done = subprocess.run(command, env=loop.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            took = time.perf_counter() - began
            peaks.append((int(done.stderr.split()[1]) / 1024, peak_mb(loop.process.pid)))
        print(
            f"{size} MB of output in {took:.1f} s: verify peaks at {peaks[-1][0]:.0f} MB, loop at {peaks[-1][1]:.0f} MB"
        )
    return all(large - small <= GROWTH_LIMIT_MB for small, large in zip(*peaks, strict=True))


def workspace(folder, files, rounds):
    work = folder / "work"
    for number in range(files):
        path = work / f"part{number // 1000}" / f"module{number // 50}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n")
    time.sleep(1)  # git reads again any file that is as young as its index
    for words in (["init"], ["add", "-A"], ["commit", "-m", "work"]):
        seconds([*GIT, *words, *(["-q"] if words[0] != "add" else [])], cwd=work)
    with Loop(folder) as plain, Loop(folder, "--workspace", "work") as watching:
        took = medians(
            rounds,
            lambda number: (work / "part0/module0/file0.py").write_text(f"edit = {number}\n"),
            status=lambda: seconds(["git", "--no-optional-locks", "status"], cwd=work),
            plain=lambda: seconds([*VERIFY, "true"], env=plain.env),
            watching=lambda: seconds([*VERIFY, "true"], env=watching.env),
        )
    added, status = took["watching"] - took["plain"], took["status"]
    print(f"{files} files add {added * 1000:.0f} ms to a check, {added / status:.2f} times `git status`")
    print(f"and {(watching.start_s - plain.start_s) / status:.1f} times `git status` to the loop's start")
    return added <= WORKSPACE_LIMIT * status


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name, default in {"files": 50_000, "megabytes": 1024, "rounds": 15}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("VLOOP_", "OTEL_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        met = start(folder, given.rounds), memory(folder, given.megabytes), workspace(folder, given.files, given.rounds)
    sys.exit(not all(met))
