"""What the decorators cost: CPU against hand-written telemetry, Logfire and Langfuse; import time; memory.

    python benchmarks/overhead.py [cpu] [hand] [import] [memory]

`hand` is `cpu` against hand-written telemetry alone, which needs nothing installed.
Both also measure vloop with three attributes on every run.
The first run installs each peer into an environment of its own under .venvs/ (or VLOOP_BENCH_VENVS).
Everything is exported to a sink on loopback. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import venv
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import ClassVar

HERE = Path(__file__).resolve().parent
PEERS = {"logfire": "logfire>=6.2", "langfuse": "langfuse>=5.3"}
ROUNDS, WARM_UP_ROUNDS, RUNS = 31, 3, 300  # a round's 1,500 spans fit in the SDK's queue, so none is dropped
# The most that vloop may cost, as a share of each contender: on the calling thread, and in the whole process.
TARGETS = {"by_hand": (1.0, 1.35), "logfire": (0.5, 1.0), "langfuse": (0.3, 1.0)}
WITH_ATTRIBUTES = 1.15  # the most that the calling thread may cost with three attributes, as a share of that without

IMPORTS = {
    "import vloop_otel": "import vloop_otel",
    "the same, with every public name loaded": "from vloop_otel import *",
    "the SDK's tracer and OTLP exporter": (
        "import opentelemetry.sdk.trace, opentelemetry.exporter.otlp.proto.http.trace_exporter"
    ),
}

MEMORY = """
import logging, resource, sys, vloop_otel as vloop
logging.disable()  # nothing empties this journal, which would warn that it is full
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
vloop.configure(meter_provider=MeterProvider([InMemoryMetricReader()]), max_bytes=2**24)
runs, attempts = map(int, sys.argv[1:])
write = vloop.generate(lambda n: f"SELECT {n}")
check = vloop.verify(lambda sql, n: (n % attempts == 0, f"no such column: c{n}"))
count, peaks = 0, []
@vloop.loop
def migrate():
    global count
    while True:
        count += 1
        if count in (runs * attempts // 10, runs * attempts):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        if check(write(count), count)[0]:
            return
for _ in range(runs):
    migrate()
print(*(peak / (2**20 if sys.platform == "darwin" else 2**10) for peak in peaks))
"""


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    received: ClassVar = Counter()  # bytes, by contender and signal

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parts = self.path.split("/")
        self.received[parts[1], parts[-1]] += len(body)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def environment(**settings):
    own = ("VLOOP_", "OTEL_", "LOGFIRE_", "LANGFUSE_", "PROMETHEUS_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)} | settings


def python_for(contender):
    if contender not in PEERS:
        return sys.executable
    folder = Path(os.environ.get("VLOOP_BENCH_VENVS", HERE.parent / ".venvs")) / f"bench-{contender}"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {PEERS[contender]} into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", PEERS[contender]], check=True)
        ready.touch()
    return python


def start(contender, port, folder):
    url = f"http://127.0.0.1:{port}/{contender}"
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "VLOOP_DIR": str(Path(folder, contender))}
    if contender == "langfuse":
        settings = {f"LANGFUSE_{name}": url for name in ("BASE_URL", "HOST")}
        settings |= {"LANGFUSE_PUBLIC_KEY": "pk-bench", "LANGFUSE_SECRET_KEY": "sk-bench"}
    command = [python_for(contender), HERE / "overhead_worker.py", contender]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment(**settings), cwd=folder, text=True, **pipes)


def measure_cpu(folder, contenders):
    sink = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    workers = {name: start(name, sink.server_port, folder) for name in ("vloop", "attributes", *contenders)}
    rounds = {name: [] for name in workers}
    order = list(workers)
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        order.append(order.pop(0))
        for name in order:
            print(RUNS, file=workers[name].stdin, flush=True)
            rounds[name].append(json.loads(workers[name].stdout.readline()))
    for worker in workers.values():
        worker.communicate()
    expected = {(name, "traces") for name in workers} | {
        ("vloop", "logs"),
        ("vloop", "metrics"),
        ("attributes", "logs"),
    }
    if silent := expected - Sink.received.keys():
        sys.exit(f"Nothing arrived from {sorted(silent)}, so the comparison would not be fair.")
    return {name: results[WARM_UP_ROUNDS:] for name, results in rounds.items()}


def ratios(these, those):
    pairs = list(zip(these, those, strict=True))
    return {kind: median(this[kind] / that[kind] for this, that in pairs) for kind in ("thread", "process")}


def cpu(folder, contenders=tuple(TARGETS)):
    rounds = measure_cpu(folder, contenders)
    attributed = rounds.pop("attributes")
    print(f"CPU for one run of two attempts; medians of {ROUNDS} interleaved rounds of {RUNS} runs")
    print(" " * 10, *(f"{part:>15}{'vloop / it':>12}{'target':>8}" for part in ("calling thread", "whole process")))
    met = True
    for name, results in rounds.items():
        cost = {kind: median(each[kind] for each in results) * 1e6 for kind in ("thread", "process")}
        ratio = ratios(rounds["vloop"], results)
        targets = dict(zip(cost, TARGETS.get(name, (1.0, 1.0)), strict=True))
        print(f"{name:10}", *(f"{cost[kind]:12.0f} µs{ratio[kind]:12.2f}{targets[kind]:8}" for kind in cost))
        met &= all(ratio[kind] <= targets[kind] for kind in cost)
    thread, process = ratios(attributed, rounds["vloop"]).values()
    print(f"Three attributes / none: calling thread {thread:.2f} (target {WITH_ATTRIBUTES}), process {process:.2f}")
    return met and thread <= WITH_ATTRIBUTES


def imports(folder):
    times = {name: [] for name in IMPORTS}
    for _ in range(11):
        for name, statement in IMPORTS.items():
            code = f"import time; began = time.process_time(); {statement}; print(time.process_time() - began)"
            times[name].append(float(subprocess.check_output([sys.executable, "-c", code], env=environment())))
    print("Import CPU time; medians of 11 interleaved fresh processes")
    medians = [median(each) * 1000 for each in times.values()]
    for name, milliseconds in zip(times, medians, strict=True):
        print(f"{name:42}{milliseconds:6.0f} ms{milliseconds / medians[-1]:8.2f}")
    return max(medians) == medians[-1]


def memory(folder):
    print("Peak resident memory, with the journal and metrics on")
    met = True
    for name, size in {"1,000,000 runs": (1_000_000, 1), "one run of 100,000 attempts": (1, 100_000)}.items():
        command = [sys.executable, "-c", MEMORY, *map(str, size)]
        early, late = map(float, subprocess.check_output(command, env=environment(VLOOP_DIR=folder)).split())
        print(f"{name:30}{early:7.1f} MB a tenth of the way in,{late:7.1f} MB at the end")
        met &= late - early < 4  # less than 5 bytes a run
    return met


def main():
    parts = {"cpu": cpu, "hand": lambda folder: cpu(folder, ["by_hand"]), "import": imports, "memory": memory}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    missed = []
    for name in sys.argv[1:] or ("cpu", "import", "memory"):
        with tempfile.TemporaryDirectory() as folder:
            if not parts[name](folder):
                missed.append(name)
        print(flush=True)
    if missed:
        sys.exit(f"Targets missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
