"""One store for a whole test module. Each test writes loops of its own into it."""

import itertools

import pytest

from tests.monitor.store.histories import START
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events


def pytest_configure(config):
    config.addinivalue_line("markers", "runs(runs): what the fixture `loop` holds, as lists of events")


@pytest.fixture(scope="module")
def record_loops(module_store):
    """Stores the runs of each of these loops. Deriving takes as long for one run as for a thousand."""

    def record_loops(loops):
        events = ((loop, event) for loop, runs in loops.items() for event in itertools.chain.from_iterable(runs))
        write_events(module_store, [event | {"loop": loop} for loop, event in events])
        refresh(module_store, START + 60)

    return record_loops


@pytest.fixture
def record(record_loops, request):
    """Stores runs, given as lists of events, in a loop named after the test, and returns that name."""

    def record(runs, loop=request.node.name):
        record_loops({loop: runs})
        return loop

    return record


@pytest.fixture(scope="module")
def _marked_runs(record_loops, request):
    """Stores those of all the module's tests at once."""
    tests = (test for test in request.session.items if test.path == request.path)
    record_loops({test.name: mark.args[0] for test in tests if (mark := test.get_closest_marker("runs"))})


@pytest.fixture
def loop(_marked_runs, request):
    """The name of a stored loop that has the runs in the test's `runs` mark."""
    return request.node.name
