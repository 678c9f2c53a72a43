import pytest

from tests.support.delivery import CAP
from tests.support.otlp import Backend
from vloop_otel.runtime.shipping.delivery import Delivery


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "app"


@pytest.fixture
def backend():
    with Backend() as running:
        yield running


@pytest.fixture
def open_delivery(directory, contained_faults):
    opened = []

    def make(endpoint="", max_bytes=CAP, service="shop"):
        opened.append(Delivery(directory, endpoint=endpoint, service=service, max_bytes=max_bytes))
        return opened[-1]

    yield make
    unexpected = contained_faults.copy()
    for delivery in opened:
        delivery.close()
    contained_faults.clear()  # the last try may find the test's backend gone
    contained_faults.update(unexpected)
