"""A framework's tests are left out where it is absent. `.ci/frameworks` installs each one and names its tests."""

import logging
from importlib.util import find_spec

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import vloop_otel as vloop
from tests.integrations.mock_model import MockModel
from tests.integrations.offline import offline
from vloop_otel import integrations

pytest.register_assert_rewrite("tests.integrations.contract")

collect_ignore = [f"test_{name}.py" for name in integrations.__all__ if find_spec(name) is None]
collect_ignore += ["test_openai_agents.py"] if find_spec("agents") is None else []


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    with offline():  # some frameworks call home when they are imported
        return (yield)


@pytest.fixture(autouse=True)
def _offline_and_without_warnings(caplog):
    with offline():
        yield
    logged = [each for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    assert not [each.getMessage() for each in logged if each.name.startswith(("vloop", "opentelemetry", "langchain"))]


@pytest.fixture
def model(monkeypatch):
    with MockModel() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


@pytest.fixture
def seen():
    with vloop.testing.capture() as capture:
        yield capture
    vloop.shutdown()


@pytest.fixture
def traced():
    """A tracer such as another library has, and the exporter that holds its spans and ours."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    vloop.configure(tracer_provider=provider)
    yield provider.get_tracer("another-library"), exporter
    vloop.shutdown()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
