"""Many small senders: each ships one run a second to a real `vloop serve`, which also evaluates every minute.

    python benchmarks/senders.py [SENDERS [SECONDS]]

It runs a second time with each sender posting one row a second to /api/v1/attempts.

Linux only. Exits with 1 if a run is missing or waits over 5 s to be stored, or the server needs a whole core.
"""

import asyncio
import json
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from ingest import accepted_runs, batches, serving, usage

from vloop_otel.otlp.encode import encode_request

TARGET_WAIT_S, TARGET_CORES = 5, 1
HEAD = b"POST %s HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/%s\r\ncontent-length: %d\r\n\r\n"


def requests(count):
    """One for each run. They are made beforehand, so that sending takes little from the server's cores."""
    events = [event for batch in batches(count // 500 + 1, attributes=False) for event in batch]
    bodies = (encode_request(events[run * 6 : run * 6 + 6], {}) for run in range(count))
    return [HEAD % (b"/v1/logs", b"x-protobuf", len(body)) + body for body in bodies]


def rows(count):
    row = {"loop": "migration", "attempt": 1, "accepted": True, "model": "gpt-4o", "cost_usd": 0.006}
    bodies = (json.dumps(row | {"run_id": f"run-{run}", "ts": time.time()}).encode() for run in range(count))
    return [HEAD % (b"/api/v1/attempts", b"json", len(body)) + body for body in bodies]


async def sender(address, requests, first_at):
    """The time from when each run was due until it was acknowledged, which includes waiting for the one before."""
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    waits = []
    for second, request in enumerate(requests):
        await asyncio.sleep(first_at + second - time.monotonic())
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200") or (body and json.loads(body)["stored"] != 1):
            raise RuntimeError(head + body)
        waits.append(time.monotonic() - first_at - second)
    writer.close()
    return waits


async def send_all(url, prepared, senders):
    began = time.monotonic()
    each = (sender(urlsplit(url), prepared[n::senders], began + n / senders) for n in range(senders))
    return [wait for waits in await asyncio.gather(*each) for wait in waits]


def measure(make, senders, seconds):
    prepared = make(senders * seconds)
    with tempfile.TemporaryDirectory() as name:
        with serving(Path(name), "1m") as (url, pid):
            began, cpu_s = time.monotonic(), usage(pid)[1]
            waits = asyncio.run(send_all(url, prepared, senders))
            elapsed_s, cpu_s = time.monotonic() - began, usage(pid)[1] - cpu_s
        found = accepted_runs(Path(name))
    cores = cpu_s / elapsed_s
    print(f"{senders} senders, one run a second each as {'rows' if make is rows else 'OTLP'}, for {seconds} s")
    print(f"stored after  {median(waits):.2f} s (median), {max(waits):.2f} s at most (target {TARGET_WAIT_S})")
    print(
        f"server        {cores:.2f} cores (target under {TARGET_CORES}); {cpu_s / len(waits) * 1000:.1f} ms a request"
    )
    print(f"after SIGKILL {found:,} of {len(prepared):,} runs")
    return max(waits) > TARGET_WAIT_S or cores >= TARGET_CORES or found != len(prepared)


def main(senders=200, seconds=70):
    return max(measure(make, senders, seconds) for make in (requests, rows))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
