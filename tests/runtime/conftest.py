"""Fixtures for the decorators' tests."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import vloop_otel as vloop
from tests.support.loops import Clock


@pytest.fixture(autouse=True)
def _unconfigured(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    vloop.shutdown()
    yield
    vloop.shutdown()


@pytest.fixture
def seen():
    with vloop.testing.capture() as captured:
        yield captured


@pytest.fixture
def clock():
    vloop.configure(clock=(clock := Clock()))
    return clock


@pytest.fixture
def tracing():
    """A configured tracer provider. Its `finished()` gives the spans that have ended."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.finished = exporter.get_finished_spans
    vloop.configure(tracer_provider=provider)
    return provider
