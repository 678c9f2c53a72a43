"""One store for a whole test module. Each test writes loops of its own into it."""

import itertools

import pytest

from tests.monitor.store.histories import START
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events


@pytest.fixture
def record(module_store, request):
    """Stores runs, given as lists of events, in a loop named after the test, and returns that name."""

    def record(runs, loop=request.node.name):
        write_events(module_store, [event | {"loop": loop} for event in itertools.chain.from_iterable(runs)])
        refresh(module_store, START + 60)
        return loop

    return record
