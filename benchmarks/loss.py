"""The share of records lost under common faults, and the wait at exit, beside the stock SDK's batched spans.

    python benchmarks/loss.py

Both record the same loop of two attempts, 100 runs a second, with default settings, to a sink on loopback. After a
kill, each gets one more process that starts, flushes and ends. Exits with 1 if vloop loses one or waits over 2 s.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

RATE = 100
RECORDS_A_RUN = {"vloop": 6, "sdk": 5}
EXIT_TARGET_S = 2.0


def instrument(tool):
    """Gives the loop and a flush."""
    if tool == "vloop":
        import vloop_otel as vloop

        vloop.configure()
        loop, generate, verify, flush = vloop.loop, vloop.generate, vloop.verify, lambda: vloop.flush(30)
    else:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        tracer, flush = provider.get_tracer("benchmark"), provider.force_flush
        loop, generate, verify = (tracer.start_as_current_span(name) for name in ("loop", "generate", "verify"))

    write = generate(lambda attempt: attempt)
    check = verify(lambda candidate: (candidate == 2, "no such column"))
    return loop(lambda: [check(write(attempt)) for attempt in (1, 2)]), flush


def produce(tool, runs, ending):
    global run_once
    run_once, flush = instrument(tool)
    print(flush=True)
    if ending == "pool":
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            pool.map(task, range(runs), chunksize=10)
        return
    began = time.monotonic()
    for number in range(runs):
        time.sleep(max(began + number / RATE - time.monotonic(), 0))
        run_once()
    print(time.monotonic(), flush=True)
    if ending == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif ending == "_exit":
        os._exit(0)
    elif ending == "flush":
        flush()


def task(_):
    run_once()


class Sink:
    """Counts distinct records. While its state is `closed`, `503` or `hung`, it takes none."""

    def __init__(self):
        sys.path.append(str(Path(__file__).resolve().parents[1]))
        from tests.support.http import MockServer

        self.seen, self.state = set(), "up"
        self.server = MockServer(self.respond).start()

    def become(self, state):
        if self.state == "closed":
            self.server.start()
        elif state == "closed":
            self.server.stop()
        self.state = state

    def respond(self, request):
        if self.state == "hung":
            self.server.stopped.wait()
            return None
        if self.state != "up":
            return 503
        self.take(request.path, request.body)
        return 200

    def take(self, path, body):
        from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

        if path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.seen.update(span.span_id for scope in resource.scope_spans for span in scope.spans)
            return
        for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
            for record in (record for scope in resource.scope_logs for record in scope.log_records):
                texts = {pair.key: pair.value.string_value for pair in record.attributes}
                if "vloop.run_id" in texts:
                    self.seen.add((texts["vloop.run_id"], texts["vloop.id"]))


@contextmanager
def bench(tool):
    """Yields a sink, and a function that starts a producer and returns once it is at work."""
    sink = Sink()
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("VLOOP_", "OTEL_"))}
        env |= {"VLOOP_DIR": folder, "OTEL_EXPORTER_OTLP_ENDPOINT": sink.server.url}

        def start(runs, ending="return"):
            command = [sys.executable, __file__, tool, str(runs), ending]
            producer = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            assert producer.stdout.readline(), f"{command} did not start"
            return producer

        yield sink, start
    sink.server.stop()


def outage(tool, state):
    with bench(tool) as (sink, start):
        producer = start(30 * RATE)
        for seconds, then in (5, state), (20, "up"):
            time.sleep(seconds)
            sink.become(then)
        producer.communicate()
    return 1 - len(sink.seen) / (30 * RATE * RECORDS_A_RUN[tool])


def death(tool, ending):
    runs = 200 if ending == "pool" else 8 * RATE
    with bench(tool) as (sink, start):
        start(runs, ending).communicate()
        if ending != "pool":
            start(0, "flush").communicate()
    return 1 - len(sink.seen) / (runs * RECORDS_A_RUN[tool])


def exit_wait(tool, state):
    with bench(tool) as (sink, start):
        sink.become(state)
        worked_until = float(start(RATE // 2).communicate()[0])
        return time.monotonic() - worked_until


LOSSES = {
    "20 s outage of a 30 s run, connections refused": (outage, "closed"),
    "20 s outage of a 30 s run, 503": (outage, "503"),
    "20 s outage of a 30 s run, no answer": (outage, "hung"),
    "SIGKILL after 8 s": (death, "kill"),
    "os._exit after 8 s": (death, "_exit"),
    "Pool with recycled workers": (death, "pool"),
}
WAITS = {"exit, connections refused": (exit_wait, "closed"), "exit, no answer": (exit_wait, "hung")}


def table(title, cases, show):
    """The cases mostly sleep, so they run side by side. Gives vloop's worst figure."""
    with ThreadPoolExecutor(2 * len(cases)) as threads:
        rows = {}
        for name, (measure, fault) in cases.items():
            rows[name] = [threads.submit(measure, tool, fault) for tool in RECORDS_A_RUN]
            time.sleep(1.5)  # not all starting at once
    print(f"{title:48} {'vloop':>8} {'SDK':>8}")
    for name, pair in rows.items():
        print(f"  {name:46}", *(f"{show(each.result()):>8}" for each in pair))
    return max(ours.result() for ours, _ in rows.values())


if __name__ == "__main__":
    if sys.argv[1:]:
        produce(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        worst_loss = table("Records lost", LOSSES, "{:.1%}".format)
        worst_wait = table("From the last run to the process's end", WAITS, "{:.1f} s".format)
        sys.exit(worst_loss > 0 or worst_wait > EXIT_TARGET_S)
