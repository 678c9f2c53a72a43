"""Fixtures and rules for the whole suite."""

import os
import signal
import socket

import pytest

pytest_plugins = ["tests.support.stores", "tests.support.paging", "tests.support.delivery_fixtures"]


def pytest_configure():
    """No test reads the developer's settings, and so none reaches the developer's backend, pager or proxy."""
    for name in list(os.environ):
        if name.startswith(("VLOOP_", "OTEL_", "PROMETHEUS_")) and not name.startswith("VLOOP_TEST_"):
            del os.environ[name]
    for name in ("PAGERDUTY_ROUTING_KEY", "SLACK_WEBHOOK_URL"):
        os.environ.pop(name, None)
    os.environ["no_proxy"] = ",".join(filter(None, ("127.0.0.1", "localhost", os.environ.get("no_proxy"))))


def pytest_sessionstart():
    """A run in the background inherits ignored signals, and would hand them on to the programs under test."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGQUIT", "SIGHUP"):
        signal.signal(getattr(signal, name), signal.SIG_DFL)


@pytest.fixture(autouse=True)
def contained_faults():
    """Fail a test in which a fault was contained by accident. A test that expects one pops it from this counter."""
    from vloop_otel.runtime import faults

    faults.counts.clear()
    yield faults.counts
    assert not faults.counts, "faults were contained that the test did not expect"


@pytest.fixture
def dead_url():
    """A port of this test's own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
