"""The shipper's OTLP encoder beside OpenTelemetry's protobuf classes, on the events of 300 real runs.

    python benchmarks/encoding.py

Exits with 1 if the classes cost under 1.5 times as much, since our own encoder would then not be worth keeping.
"""

import sys
import tempfile
import time
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import vloop_otel as vloop
from vloop_otel.journal.reader import Drain
from vloop_otel.otlp.encode import encode_request

RUNS = 300
VALUE_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def recorded():
    write = vloop.generate(model="gpt-4o")(lambda task, attempt: f"SELECT {task}, {attempt}")
    check = vloop.verify(stage="apply")(lambda sql: (sql.endswith("2"), f"no such column in {sql}"))
    migrate = vloop.loop("migration")(lambda task: [check(write(task, attempt)) for attempt in (1, 2)])
    events = []
    with tempfile.TemporaryDirectory() as folder:
        vloop.configure(directory=folder, endpoint="", tracer_provider=TracerProvider())
        for task in range(RUNS):
            migrate(task)
        vloop.shutdown()
        Drain(Path(folder, "journal"), "stored", events.extend, batch_bytes=2**20).run()
    return events


def with_classes(events, resource):
    request = ExportLogsServiceRequest()
    records = request.resource_logs.add().scope_logs.add().log_records
    for event in events:
        record = records.add()
        record.time_unix_nano = record.observed_time_unix_nano = event["ts"]
        record.event_name = record.body.string_value = "vloop." + event["kind"]
        record.severity_number, record.severity_text = 9, "INFO"
        record.trace_id = bytes.fromhex(event.get("trace_id", ""))
        record.span_id = bytes.fromhex(event.get("span_id", ""))
        add = record.attributes.add
        for name, value in event.items():
            setattr(add(key="vloop." + name).value, VALUE_FIELDS[type(value)], value)
    return request.SerializeToString()


if __name__ == "__main__":
    costs = {encode_request: [], with_classes: []}
    for _ in range(7):
        events = recorded()  # new ones, so that no cache has seen them
        for encode, times in costs.items():
            began = time.thread_time()
            encode(events, {})
            times.append((time.thread_time() - began) / RUNS * 1e6)
    ours, theirs = map(min, costs.values())
    print(
        f"CPU to encode one run: ours {ours:.0f} µs, protobuf classes {theirs:.0f} µs, {theirs / ours:.1f} times ours"
    )
    sys.exit(theirs < 1.5 * ours)
