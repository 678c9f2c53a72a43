"""Events a second that `vloop serve` receives and stores, beside bare inserts of the same rows; and its memory.

It runs a second time with an environment and three attributes on every run.

    python benchmarks/ingest.py [EVENTS]

Linux only, since it reads the server's memory and CPU time from /proc. Exits with 1 if a target is missed.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pyarrow as pa

import vloop_otel as vloop
from vloop_otel.model.attributes import encode
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.write import SCHEMA, write_table
from vloop_otel.otlp.encode import encode_request

RUNS_A_BATCH, SENDERS = 500, 4  # a batch of about the size that a shipper sends
TARGET_RATE, TARGET_GROWTH, TARGET_WITH_ATTRIBUTES = 25_000, 1.15, 0.85
COMMAND = [sys.executable, "-m", "vloop_otel.cli"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("VLOOP_", "OTEL_"))}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def one_run():
    """The six events that the decorators record for a run of two attempts."""

    @vloop.generate(model="gpt-4o")
    def write(attempt):
        vloop.usage(input_tokens=1200, output_tokens=300, usd=0.006)
        return f"ALTER TABLE orders -- {attempt}"

    @vloop.verify(stage="apply")
    def apply(sql):
        return sql.endswith("2"), 'column "total" of relation "orders" does not exist'

    with vloop.testing.capture() as seen, vloop.run("migration", max_attempts=3, version="1.4", task="task"):
        for attempt in 1, 2:
            apply(write(attempt))
    return [event | {"service": "shop"} for event in seen.events]


def batches(count, attributes):
    """Runs a millisecond apart, each with ids, times and sizes of its own."""
    model = one_run()
    began = time.time_ns() - count * RUNS_A_BATCH * 10**6
    for batch in range(count):
        events = []
        for number in range(batch * RUNS_A_BATCH, (batch + 1) * RUNS_A_BATCH):
            at = began + number * 10**6
            run = {"run_id": os.urandom(16).hex(), "trace_id": os.urandom(16).hex(), "started_at": at}
            of_run = {}
            if attributes:
                run["environment"] = "production"
                tenant = number % 20
                of_run["attributes"] = encode(
                    {"tenant": f"tenant-{tenant}", "plan": f"plan-{tenant % 3}", "language": f"l{number // 20 % 5}"}
                )
            for step, event in enumerate(model):
                own = {
                    "duration_s": (number * 7 + step) / 1e6,
                    "input_tokens": 1000 + number % 997,
                    "usd": number / 1e8,
                    "task": f"task-{number}",
                    "candidate_sha": f"{number * 4 + event.get('attempt', 0):016x}",
                }
                kept = {name: value for name, value in own.items() if name in event}
                kept |= of_run if event["kind"] in ("start", "end") else {}
                events.append(event | run | kept | {"ts": at + step, "span_id": os.urandom(8).hex()})
        yield events


def prepare_and_insert_bare(folder, count, attributes):
    """Write each batch to a file as a request, and time its insert as a ready Arrow table."""
    events = seconds = 0
    with open_store(folder / "bare") as store:
        for number, batch in enumerate(batches(count, attributes)):
            (folder / f"{number}.request").write_bytes(encode_request(batch, {}))
            present = set().union(*batch)
            table = pa.Table.from_pylist(batch, pa.schema(field for field in SCHEMA if field.name in present))
            began = time.perf_counter()
            write_table(store, table)
            seconds += time.perf_counter() - began
            events += len(batch)
    return events, seconds


def usage(pid):
    """Resident megabytes and CPU seconds."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6, sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(folder, interval):
    """The URL and process id of a server that is ready. It is killed, so only what it had put on disk remains."""
    command = [*COMMAND, "serve", "--port", "0", "--interval", interval]
    with subprocess.Popen(command, cwd=folder, env=ENV, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stderr if (found := re.search(r"Listening on (\S+),", line)))
            DIRECT.open(f"{url}/healthz").close()
            yield url, server.pid
        finally:
            server.kill()


def accepted_runs(folder):
    report = subprocess.run([*COMMAND, "report", "--json"], cwd=folder, env=ENV, capture_output=True, check=True)
    return json.loads(report.stdout)["loops"][0]["outcomes"]["accepted"]


def receive(folder, count, url, pid):
    def send(number):
        body = (folder / f"{number}.request").read_bytes()
        DIRECT.open(urllib.request.Request(f"{url}/v1/logs", body, {"content-type": "application/x-protobuf"})).close()
        return usage(pid)[0]

    began, cpu = time.perf_counter(), usage(pid)[1]
    with ThreadPoolExecutor(SENDERS) as senders:
        memory = list(senders.map(send, range(count)))
    return time.perf_counter() - began, usage(pid)[1] - cpu, memory


def measure(count, *, attributes):
    """Prints the figures. Returns the rates of receiving and of counting, and whether a target was missed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        events, bare_s = prepare_and_insert_bare(folder, count, attributes)
        with serving(folder, "1d") as (url, pid):
            seconds, cpu_s, memory = receive(folder, count, url, pid)
        began = time.perf_counter()
        counted = 6 * accepted_runs(folder)
        counting_s = time.perf_counter() - began

    quarters = [median(memory[part * count // 4 : (part + 1) * count // 4]) for part in range(4)]
    rate, growth = events / seconds, quarters[3] / quarters[1]
    print(f"{events:,} events, {6 * RUNS_A_BATCH:,} a request, {SENDERS} senders, {os.cpu_count()} cores")
    print(f"received and stored  {rate:9,.0f} a second (target {TARGET_RATE:,}); {events / cpu_s:,.0f} a CPU second")
    print(f"bare inserts         {events / bare_s:9,.0f} a second; the receiver reaches {bare_s / seconds:.2f} of it")
    print(f"then counted         {events / counting_s:9,.0f} a second; {counted:,} found after SIGKILL")
    print(f"server memory, MB    {' '.join(f'{each:.0f}' for each in quarters)} by quarter; peak {max(memory):.0f}")
    print(f"last over second quarter  {growth:.2f} (target at most {TARGET_GROWTH})")
    return rate, events / counting_s, rate < TARGET_RATE or growth > TARGET_GROWTH or counted != events


def main():
    count = max(int(sys.argv[1]) if sys.argv[1:] else 1_200_000, 12_000) // (6 * RUNS_A_BATCH)
    receiving, counting, missed = measure(count, attributes=False)
    print("\nWith an environment and three attributes on every run:")
    receiving_with, counting_with, missed_with = measure(count, attributes=True)
    share = receiving_with / receiving
    print(f"received, over the rate without  {share:.2f} (target at least {TARGET_WITH_ATTRIBUTES})")
    print(f"counted, over the rate without   {counting_with / counting:.2f}")
    return missed or missed_with or share < TARGET_WITH_ATTRIBUTES


if __name__ == "__main__":
    sys.exit(main())
