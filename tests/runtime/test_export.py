"""`configure(export=True)`, in a process of its own each time, since global providers can be set only once."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import vloop_otel as vloop
from tests.support.http import MockServer
from tests.support.loops import only, write

PROGRAM = """
import os, vloop_otel as vloop
{before}
vloop.configure(export=True, endpoint="")
vloop.configure(export=True, endpoint="")
vloop.loop(vloop.verify(lambda: True, stage="tests"), name="sql")()
{after}
"""
FLUSH_AND_DIE = "os._exit(0 if vloop.flush(120) else 1)"


def run(endpoint, before="", after="", **variables):
    variables |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_RESOURCE_ATTRIBUTES": "service.name=my%20shop"}
    command = [sys.executable, "-c", PROGRAM.format(before=before, after=after)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_arrived(traces, metrics):
    spans = only(ExportTraceServiceRequest.FromString(only(traces)).resource_spans)
    assert [span.name for span in only(spans.scope_spans).spans] == ["verify tests", "loop sql"]
    assert {each.key: each.value.string_value for each in spans.resource.attributes}["service.name"] == "my shop"
    scopes = only(ExportMetricsServiceRequest.FromString(only(metrics)).resource_metrics).scope_metrics
    runs = only(metric for scope in scopes for metric in scope.metrics if metric.name == "vloop.runs")
    assert sum(point.as_int for point in runs.sum.data_points) == 1


@pytest.mark.parametrize("after", ["", FLUSH_AND_DIE], ids=["at exit", "by flush"])
def test_spans_and_metrics_arrive_over_http(after):
    with MockServer() as sink:
        run(sink.url, after=after, OTEL_EXPORTER_OTLP_HEADERS="x-key=k")
    assert_arrived(
        *([each.body for each in sink.requests if each.path == path] for path in ("/v1/traces", "/v1/metrics"))
    )
    assert {request.headers["x-key"] for request in sink.requests} == {"k"}


@pytest.mark.system
def test_spans_and_metrics_arrive_over_grpc():
    bodies = {"trace.v1.TraceService": [], "metrics.v1.MetricsService": []}
    server = grpc.server(ThreadPoolExecutor(2))
    for service, kept in bodies.items():
        export = grpc.unary_unary_rpc_method_handler(lambda body, _, kept=kept: kept.append(body) or b"")
        name = f"opentelemetry.proto.collector.{service}"
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, {"Export": export})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        run(f"http://127.0.0.1:{port}", after=FLUSH_AND_DIE, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    finally:
        server.stop(0)
    assert_arrived(*bodies.values())


OWN_TRACER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
"""


def test_the_programs_own_provider_stays_and_a_signal_can_be_turned_off():
    with MockServer() as sink:
        assert '"name": "loop sql"' in run(sink.url, before=OWN_TRACER, OTEL_METRICS_EXPORTER="none")
    assert sink.requests == []


@pytest.mark.parametrize(
    ("variable", "value"), [("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"), ("OTEL_TRACES_EXPORTER", "pigeon")]
)
def test_a_variable_that_cannot_be_followed_is_named(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=variable):
        vloop.configure(export=True)


def test_flush_is_false_when_a_wrong_variable_keeps_events_from_their_endpoint(monkeypatch, contained_faults):
    monkeypatch.setenv("VLOOP_ENDPOINT", "ftp://127.0.0.1")
    vloop.loop(write)("a")
    assert not vloop.flush()
    assert contained_faults.pop("the environment's settings are wrong")
