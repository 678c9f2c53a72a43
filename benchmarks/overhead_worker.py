"""One contender of benchmarks/overhead.py, in a process of its own. It runs a round for each line on standard input."""

import itertools
import json
import os
import sys
import time

REASON = 'ERROR: column "customer_{n}" does not exist at character {at}'
_serial, _tickets = itertools.count(), itertools.count()


def write(task, feedback):
    return f"SELECT customer_{next(_serial)} FROM orders -- {'again' if feedback else 'first'}"


def check(sql):
    n = next(_serial)
    return (True, None) if sql.endswith("again") else (False, REASON.format(n=n, at=n % 97))


def loop_over(generate, verify):
    def migrate(task):
        feedback = None
        for _ in range(3):
            sql = generate(task, feedback)
            ok, feedback = verify(sql)
            if ok:
                return sql
        raise RuntimeError(feedback)

    return migrate


def providers():
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    tracing = TracerProvider()
    tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
    trace.set_tracer_provider(tracing)
    metrics.set_meter_provider(meters)
    return tracing, meters


def by_hand():
    """Five spans and seven metric updates: the least that a team writes to see this loop."""
    tracing, meters = providers()
    tracer, meter = tracing.get_tracer("app"), meters.get_meter("app")
    runs, verdicts = meter.create_counter("runs"), meter.create_counter("verdicts")
    seconds = meter.create_histogram("step_seconds")

    def migrate(task):
        with tracer.start_as_current_span("migration", attributes={"loop": "migration"}) as run:
            feedback = None
            for attempt in range(1, 4):
                began = time.perf_counter()
                with tracer.start_as_current_span("generate", attributes={"attempt": attempt, "model": "gpt-4o"}):
                    sql = write(task, feedback)
                written = time.perf_counter()
                seconds.record(written - began, {"loop": "migration", "phase": "generate"})
                with tracer.start_as_current_span("verify", attributes={"attempt": attempt, "stage": "apply"}) as span:
                    ok, feedback = check(sql)
                    span.set_attribute("accepted", ok)
                    if not ok:
                        span.set_attribute("reason", feedback)
                seconds.record(time.perf_counter() - written, {"loop": "migration", "phase": "verify"})
                verdicts.add(1, {"loop": "migration", "stage": "apply", "accepted": ok})
                if ok:
                    run.set_attribute("attempts", attempt)
                    runs.add(1, {"loop": "migration", "outcome": "accepted"})
                    return sql
            raise RuntimeError(feedback)

    return migrate, tracing.force_flush


def attributes(task):
    """One has a new value in every run, so that no cache can hide its cost."""
    n = next(_tickets)
    return {"tenant": f"tenant-{n % 20}", "language": "de", "ticket": n}


def vloop(**options):
    import vloop_otel as vloop

    tracing, _ = providers()
    vloop.configure()
    steps = vloop.generate(model="gpt-4o")(write), vloop.verify(stage="apply")(check)

    def flush():
        tracing.force_flush()
        if not vloop.flush(30):
            sys.exit("vloop did not ship its events")

    return vloop.loop("migration", max_attempts=3, **options)(loop_over(*steps)), flush


def logfire():
    import logfire
    from opentelemetry import trace

    logfire.configure(send_to_logfire=False, console=False, fleet=False)
    steps = logfire.instrument("generate")(write), logfire.instrument("verify")(check)
    return logfire.instrument("migration")(loop_over(*steps)), trace.get_tracer_provider().force_flush


def langfuse():
    from langfuse import get_client, observe

    client = get_client()
    steps = observe(as_type="generation")(write), observe()(check)
    return observe(name="migration")(loop_over(*steps)), client.flush


def serve(contender):
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints stays out of the results
    contenders = {"by_hand": by_hand, "vloop": vloop, "logfire": logfire, "langfuse": langfuse}
    migrate, flush = vloop(attributes=attributes) if contender == "attributes" else contenders[contender]()
    last = time.process_time()
    for line in sys.stdin:
        runs = int(line)
        began = time.thread_time()
        for _ in range(runs):
            migrate("add a column")
        thread = time.thread_time() - began
        flush()
        now = time.process_time()  # since the last round's end, so that work between rounds counts too
        print(json.dumps({"thread": thread / runs, "process": (now - last) / runs}), file=results, flush=True)
        last = now


if __name__ == "__main__":
    serve(sys.argv[1])
