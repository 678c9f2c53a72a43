"""Fixtures for the tests of serving and paging."""

import pytest

from tests.monitor.server.services import Service


@pytest.fixture(autouse=True)
def _nothing_real(monkeypatch, tmp_path):
    """No test can reach the developer's pager, proxy or settings."""
    for name in ("PAGERDUTY_ROUTING_KEY", "SLACK_WEBHOOK_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def new_service():
    made = []

    def make():
        made.append(Service())
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def service(new_service):
    return new_service()
