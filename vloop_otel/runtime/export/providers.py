"""Global providers that export by OpenTelemetry's standard variables, for a program that has none of its own."""

import os
import threading
import time
from typing import Any

from opentelemetry import metrics, trace

from vloop_otel.model.dimensions import ENVIRONMENT_KEY

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}

_installed: list[Any] = []


def global_tracers() -> trace.TracerProvider | None:
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider


def global_meters() -> metrics.MeterProvider | None:
    provider = metrics.get_meter_provider()
    return None if type(provider).__module__.startswith("opentelemetry.metrics") else provider  # a placeholder


def exporters(signal: str) -> list[Any]:
    """Those that the variables name for `TRACES` or `METRICS`. Raises ValueError for one that cannot be had."""
    from importlib.metadata import entry_points

    variable, found = f"OTEL_{signal}_EXPORTER", []
    for name in (os.environ.get(variable, "").strip() or "otlp").lower().replace(" ", "").split(","):
        if name == "none":
            return []
        points = entry_points(group=f"opentelemetry_{signal.lower()}_exporter")
        if name != "otlp" and name not in points.names:
            raise ValueError(f"{variable} names {name!r}, which is not installed. Set it to otlp, console or none.")
        found.append(points[_otlp_exporter(signal) if name == "otlp" else name].load()())
    return found


def _otlp_exporter(signal: str) -> str:
    def setting(suffix: str) -> str:
        names = (f"OTEL_EXPORTER_OTLP_{signal}_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")
        return (os.environ.get(names[0]) or os.environ.get(names[1], "")).strip().lower()

    protocol = setting("PROTOCOL") or ("grpc" if setting("ENDPOINT").rstrip("/").endswith(":4317") else "http/protobuf")
    if protocol not in _OTLP_EXPORTERS:
        raise ValueError(f"Cannot export {protocol!r}. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc.")
    return _OTLP_EXPORTERS[protocol]


def install(service: str, environment: str, span_exporters: list[Any], metric_exporters: list[Any]) -> None:
    """Set the global provider of each signal that has exporters. The SDK flushes them at exit."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": service} | ({ENVIRONMENT_KEY: environment} if environment else {}))
    if span_exporters:
        _installed.append(tracers := TracerProvider(resource=resource))
        for exporter in span_exporters:
            tracers.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(tracers)
    if metric_exporters:
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each) for each in metric_exporters
        ]
        _installed.append(meters := MeterProvider(readers, resource))
        metrics.set_meter_provider(meters)


def is_ours(provider: object) -> bool:
    return provider in _installed


def flush(timeout: float) -> bool:
    """Export what the installed providers hold, in threads, since the SDK's `force_flush` ignores its timeout."""
    deadline = time.monotonic() + timeout
    threads = [threading.Thread(target=each.force_flush, name="vloop-flush", daemon=True) for each in _installed]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
    return not any(thread.is_alive() for thread in threads)
