"""Stores for tests."""

import pytest


@pytest.fixture
def store(tmp_path):
    """An empty embedded store. chdb opens one folder at a time, so close it before a command uses that folder."""
    from vloop_otel.store import open_store

    with open_store(tmp_path / "vloop") as opened:
        yield opened
