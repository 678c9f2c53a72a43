"""Several monitors on one store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.paging import NOW, alert, notifier, page, pager
from tests.support.waiting import wait_until
from vloop_otel.monitor.alerts.lease import EVALUATION, LEASE_S, lease
from vloop_otel.monitor.alerts.state import save
from vloop_otel.monitor.store import open_store

pytestmark = pytest.mark.slow

RUNNING = threading.Event()


def test_monitors_that_start_together_send_one_message_between_them(any_store, service, tmp_path):
    save(any_store, [alert()])
    together, senders = threading.Barrier(4), [pager(mine=notifier("slack", service.url)) for _ in range(4)]

    def monitor(sender):
        together.wait()
        page(sender, any_store, tmp_path, NOW)
        with lease(any_store, tmp_path, EVALUATION, RUNNING, 60) as held:
            return held()

    def free(name):
        with lease(any_store, tmp_path, name, RUNNING, 0) as held:
            return held is not None

    service.answering.clear()  # the first is still sending while the others look
    with ThreadPoolExecutor(4) as threads:
        had_the_lease = threads.map(monitor, senders)
        wait_until(lambda: service.bodies)
        seen = free(senders[0].notifiers[0].lease), free(EVALUATION)
        service.answering.set()
        assert seen == (False, True)
        assert all(had_the_lease)
    assert service.statuses() == ["firing"]


@pytest.mark.parametrize("claim", [f"{EVALUATION}/killed", "of the first release"])
def test_the_lease_of_a_killed_monitor_passes_on_when_its_claim_lapses(remote_url, tmp_path, claim):
    def free_with_a_claim_aged(seconds):
        renewed_at = datetime.now(UTC) - timedelta(seconds=seconds)
        store.insert("turns", [{"claim": claim, "released": False, "renewed_at": renewed_at}])
        with lease(store, tmp_path, EVALUATION, RUNNING, 0) as held:
            return held is not None

    with open_store(tmp_path, remote_url) as store:
        assert free_with_a_claim_aged(LEASE_S + 1)
        assert not free_with_a_claim_aged(0)
