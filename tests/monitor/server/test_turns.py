"""Several monitors on one store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from tests.monitor.server.services import NOW, alert, notifier, pager
from tests.support.waiting import wait_until
from vloop_otel.monitor.alerts.state import save
from vloop_otel.monitor.notify.turn import LEASE_S, turn
from vloop_otel.monitor.store import open_store

RUNNING = threading.Event()


def test_monitors_that_start_together_send_one_message_between_them(any_store, service, tmp_path):
    save(any_store, [alert()])
    together = threading.Barrier(4)

    def monitor(_):
        together.wait()
        with turn(any_store, tmp_path, 60, RUNNING) as held:
            pager(mine=notifier("slack", service.url)).page(any_store, NOW, held)
            return held()

    service.answering.clear()  # the first is still sending while the others look
    with ThreadPoolExecutor(4) as threads:
        had_a_turn = threads.map(monitor, range(4))
        wait_until(lambda: service.bodies)
        with turn(any_store, tmp_path, 0, RUNNING) as held:
            service.answering.set()
            assert held is None
        assert all(had_a_turn)
    assert service.statuses() == ["firing"]


def test_the_turn_of_a_killed_monitor_passes_on_when_its_claim_lapses(remote_url, tmp_path):
    def free_with_a_claim_aged(seconds):
        renewed_at = datetime.now(UTC) - timedelta(seconds=seconds)
        store.insert("turns", [{"claim": "killed", "released": False, "renewed_at": renewed_at}])
        with turn(store, tmp_path, 0, RUNNING) as held:
            return held is not None

    with open_store(tmp_path, remote_url) as store:
        assert free_with_a_claim_aged(LEASE_S + 1)
        assert not free_with_a_claim_aged(0)
