"""Times the console, the API and /metrics of a real `vloop serve` on a large store, and what open consoles cost it.

    python benchmarks/console.py [--attempts N] [--directory D] [--seconds S] [--only TEXT]

The store is that of panels.py. Every timed read is computed afresh, not shared with an earlier one.
Linux only, since it reads the server's CPU time from /proc. Exits with 1 if a target is missed.
"""

import argparse
import gzip
import html
import itertools
import json
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import Request

import ingest
import panels

from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.state import save
from vloop_otel.monitor.store import open_store
from vloop_otel.otlp.encode import encode_request

READ_S, SCRAPE_S, FIRST_VISIT_BYTES = 0.5, 0.2, 500_000
LEAST_INGEST, MOST_DELAY_S = 0.5, 1
CONSOLES, INTERVAL_S = 20, 5
PAUSES_S = {"no consoles": None, "20 open consoles": 15, "20 that reload without a pause": 0}
SHARED_S = 10  # the longest for which the server keeps an answer

VIEWS = """/ /?since=30d /?environment=staging /loops/loop-0 /loops/loop-0?since=30d /loops/loop-0?where=tenant=tenant-3
/loops/loop-0?view=advice /loops/loop-0?view=compare /runs /runs?sort=cost /runs?loop=loop-0&stuck=true /runs/{run}
/loops/loop-0?view=segments /loops/loop-0?since=7d /incidents /incidents/{incident}""".split()  # noqa: SIM905
READS = """report report?since=24h report?loop=loop-0 report?loop=loop-0&by=tenant report?by=tenant
report?where=tenant=tenant-3 report?where=user={user} alerts alerts?environment=staging runs runs?cursor={cursor}
runs?limit=1000 runs?sort=cost runs?sort=attempts runs?outcome=running runs?outcome=error runs?stuck=true
runs?fingerprint=cause-199 runs?where=tenant=tenant-3 runs?where=user={user} runs?loop=loop-0&until=20d runs/{run}
incidents incidents/{incident} silences advice?loop=loop-0&since=24h advice?loop=loop-0
compare?loop=loop-0&baseline=v8&candidate=v9""".split()  # noqa: SIM905


def get(url):
    """The body, and its size on the wire."""
    try:
        response = ingest.DIRECT.open(Request(url, headers={"accept-encoding": "gzip"}))
    except HTTPError as error:
        error.add_note(f"{url} answers {error.read()[:300]}")
        raise
    with response:
        sent = response.read()
        return gzip.decompress(sent) if response.headers["content-encoding"] == "gzip" else sent, len(sent)


@contextmanager
def serving(folder, interval):
    """Once the first round, which learns every baseline, is over."""
    with ingest.serving(folder, interval) as (url, pid):
        while b"\nvloop_evaluation_duration_seconds " not in get(f"{url}/metrics")[0]:
            time.sleep(2)
        yield url, pid


def add_incidents(store):
    """In place of those of panels.py, whose ids are not those that an alert would have."""
    store.execute("TRUNCATE TABLE alerts")
    latest = store.value("SELECT toUnixTimestamp(max(slot)) FROM runs_1h WHERE loop = 'loop-0'") - 7200
    kind = {"name": "AttemptsDrift", "severity": "page", "summary": "Mean attempts rose", "environment": "production"}
    times = enumerate(range(latest, latest - 300 * 7200, -7200))
    save(
        store,
        [Alert(loop=f"loop-{n % 20}", since=at - 600, fired_at=at, resolved_at=at + 3600, **kind) for n, at in times],
    )


def examples(url):
    def read(path):
        return json.loads(get(f"{url}/api/v1/{path}")[0])

    page = read("runs?loop=loop-0")
    run, incident = page["runs"][0], read("incidents")["incidents"][0]
    return {"run": run["run_id"], "user": run["attributes"]["user"], "cursor": page["next"], "incident": incident["id"]}


def time_reads(url, pid, paths):
    """Prints a row for each, and returns how many miss their target."""
    tries, shared_until = {name: [] for name in paths}, dict.fromkeys(paths, 0)
    time.sleep(SHARED_S)
    for name in [*paths] * 3:
        time.sleep(max(shared_until[name] - time.monotonic(), 0))
        began, cpu = time.monotonic(), ingest.usage(pid)[1]
        size = get(url + paths[name])[1]
        took = time.monotonic() - began
        tries[name].append((took, ingest.usage(pid)[1] - cpu, size))
        shared_until[name] = time.monotonic() + min(5 * took, SHARED_S)
    print("| Read | Median of 3 | Its CPU | On the wire | |\n|---|---|---|---|---|")
    missed = 0
    for name, found in tries.items():
        took, cpu, size = sorted(found)[1]
        missed += (over := took > (SCRAPE_S if name == "/metrics" else READ_S))
        print(f"| `{name}` | {took:.2f} s | {cpu:.2f} s | {size / 1000:.0f} kB | {'MISSED' * over} |", flush=True)
    return missed


def first_visit(url):
    """The bytes of a page with all that it loads."""
    page, size = get(url)
    assets = re.findall(r'<(?:link|script|img)\b[^>]*\b(?:href|src)="(?!data:)([^"]+)"', page.decode())
    return size + sum(get(urljoin(url, html.unescape(asset)))[1] for asset in set(assets))


@contextmanager
def consoles(urls, pause_s):
    """Tabs on these views, each of which reloads after `pause_s`."""
    closed = threading.Event()

    def tab(number):
        closed.wait(pause_s * number / CONSOLES)
        while not closed.is_set():
            get(urls[number % len(urls)])
            closed.wait(pause_s)

    with ThreadPoolExecutor(CONSOLES) as pool:
        tabs = [pool.submit(tab, number) for number in range(CONSOLES * (pause_s is not None))]
        try:
            yield
        finally:
            closed.set()
        for each in tabs:
            each.result()


def evaluation_delays(folder, views, seconds):
    spans = {}
    with serving(folder, f"{INTERVAL_S}s") as (url, _):
        for name, pause_s in PAUSES_S.items():
            with consoles([url + view for view in views], pause_s):
                spans[name] = time.time(), time.time() + seconds
                time.sleep(seconds)
    with open_store(folder / ".vloop") as store:
        query = "SELECT toFloat64(evaluated_at) AS at, duration_s FROM evaluations WHERE at > {since:Float64}"
        rounds = store.rows(f"{query} ORDER BY at", since=min(spans.values())[0])
    found = {}
    for name, (start, end) in spans.items():
        within = [each for each in rounds if start <= each["at"] < end]
        gaps = [later["at"] - earlier["at"] for earlier, later in itertools.pairwise(within)]
        found[name] = median(each["duration_s"] for each in within), max(gaps, default=seconds)
    return found


def ingest_rate(url, bodies, seconds):
    began = time.monotonic()

    def sender(_):
        for sent, body in enumerate(itertools.cycle(bodies)):
            if time.monotonic() > began + seconds:
                return sent
            ingest.DIRECT.open(Request(f"{url}/v1/logs", body, {"content-type": "application/x-protobuf"})).close()
        return 0

    with ThreadPoolExecutor(ingest.SENDERS) as pool:
        batches = sum(pool.map(sender, range(ingest.SENDERS)))
    return batches * 6 * ingest.RUNS_A_BATCH / (time.monotonic() - began)


def under_load(folder, views, seconds):
    """Prints what consoles cost an evaluation and ingest, and returns how many targets they miss."""
    delays, rates = evaluation_delays(folder, views, seconds), {}
    bodies = [encode_request(batch, {}) for batch in ingest.batches(20, attributes=True)]
    with serving(folder, "1d") as (url, _):
        for name, pause_s in PAUSES_S.items():
            with consoles([url + view for view in views], pause_s):
                rates[name] = ingest_rate(url, bodies, seconds)
    print("\n| With | An evaluation | Longest gap between two | Events a second | Of the rate without | |")
    print("|---|---|---|---|---|---|")
    missed = 0
    for name, (took, gap) in delays.items():
        share, (usual, usual_gap) = rates[name] / rates["no consoles"], delays["no consoles"]
        missed += (over := share <= LEAST_INGEST or max(took - usual, gap - usual_gap) > MOST_DELAY_S)
        print(f"| {name} | {took:.2f} s | {gap:.1f} s | {rates[name]:,.0f} | {share:.2f} | {'MISSED' * over} |")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=10_000_000)
    parser.add_argument("--directory", type=Path, help="Keep the store here, and use it again. Events are added to it.")
    parser.add_argument("--seconds", type=int, default=60, help="Of each phase under load; 0 leaves them out.")
    parser.add_argument("--only", default="", help="Time only the reads with this in their address.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if arguments.directory:
            arguments.directory.mkdir(parents=True, exist_ok=True)
            (folder / ".vloop").symlink_to(arguments.directory.resolve())
        with open_store(folder / ".vloop") as store:
            if not store.value("SELECT count() FROM runs"):
                panels.fill(store, arguments.attempts, int(time.time()) // 3600 * 3600)
                store.execute("TRUNCATE TABLE marks")  # its runs were not derived from its events, and must not be
            add_incidents(store)
            print(f"{store.value('SELECT sum(attempts * runs) FROM runs_1h FINAL'):,} attempts\n", flush=True)
        with serving(folder, "1d") as (url, pid):
            names = examples(url)
            views = [view.format(**names) for view in VIEWS]
            every = [*VIEWS, *(f"/api/v1/{read}" for read in READS), "/metrics"]
            missed = time_reads(url, pid, {path: path.format(**names) for path in every if arguments.only in path})
            if visits := [(first_visit(url + view), view) for view in views if arguments.only in view]:
                size, heaviest = max(visits)
                print(f"\nThe heaviest first visit: {size / 1000:.0f} kB on the wire, for {heaviest}", flush=True)
                missed += size > FIRST_VISIT_BYTES
        if arguments.seconds:
            missed += under_load(folder, views, arguments.seconds)
    print(f"\n{missed} targets missed")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
