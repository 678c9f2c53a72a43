"""The rounds of a monitor, and its notifiers beside them."""

import threading
import time
from dataclasses import replace

import pytest

from tests.support.paging import NOW, alert, notifier, pager
from tests.support.waiting import wait_until
from vloop_otel.model.errors import StoreError
from vloop_otel.monitor.alerts.state import save
from vloop_otel.monitor.notify.outage import GRACE_S
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings


@pytest.mark.parametrize("remote", [False, True], ids=["embedded", "http"])
def test_a_notifier_that_hangs_delays_neither_evaluation_nor_another(
    tmp_path, new_service, request, monkeypatch, remote
):
    monkeypatch.setattr("vloop_otel.monitor.notify.notifier.TIMEOUT_S", 600)
    hung, well, first = new_service(), new_service(), alert(fired_at=time.time())
    hung.answering.clear()
    both = pager(hung=notifier("webhook", hung.url), well=notifier("pagerduty", well.url))
    monitor = Monitor(Settings(), both, tmp_path, request.getfixturevalue("remote_url") if remote else None)
    rounds = threading.Thread(target=monitor.run, args=(0.5,), daemon=True)
    with monitor.store as store:
        monitor.catch_up()
        save(store, [first])
        rounds.start()
        try:
            wait_until(lambda: well.taken and hung.requests)
            beats = store.value("SELECT count() FROM evaluations")
            save(store, [replace(first, loop="other")])
            wait_until(lambda: len(well.taken) == 2 and store.value("SELECT count() FROM evaluations") > beats + 1)
            assert len(hung.requests) == 1
            hung.answering.set()
            wait_until(lambda: len(hung.taken) == 2)
        finally:
            hung.answering.set()
            monitor.stop()
            rounds.join()
    assert well.statuses() == hung.statuses() == ["firing", "firing"]


def test_disabling_monitor_down_resolves_it_and_it_does_not_come_back(tmp_path, service, dead_url):
    def fail(after, *disabled):
        settings = Settings.model_validate({"alerts": {"disabled": disabled}})
        monitor = Monitor(
            settings, pager(mine=notifier("webhook", service.url)), tmp_path, dead_url, clock=lambda: after
        )
        with pytest.raises(StoreError):
            monitor.round()

    fail(NOW)
    fail(NOW + GRACE_S)
    for count in (2, 3, 4):
        fail(NOW + count * GRACE_S, "MonitorDown")
    assert service.statuses() == ["firing", "resolved"]


def test_a_round_fails_if_notifications_cannot_be_recorded(tmp_path, service):
    monitor = Monitor(Settings(), pager(mine=notifier("webhook", service.url)), tmp_path)
    with monitor.store as store:
        store.execute("DROP TABLE notifications")
        with pytest.raises(StoreError, match="notifications"):
            monitor.round()
