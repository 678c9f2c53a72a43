"""Absence is not judged over time in which events could not arrive, and a real fault is still reported."""

import shutil
import time

import httpx
import pyarrow as pa
import pytest

from tests.monitor.server.running import otlp, scrape, vloop_serve
from tests.monitor.store.histories import Run
from tests.support.commands import vloop_json
from tests.support.paging import NOW, pager
from tests.support.waiting import wait_until
from vloop_otel.model.units import HOUR, MINUTE
from vloop_otel.monitor.alerts.state import history
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.write import SCHEMA, write_events, write_table

pytestmark = pytest.mark.slow

CUT, BACK = NOW, NOW + 3 * HOUR
SETTINGS = Settings.model_validate({"alerts": {"disabled": ["VerifierNeverRejects"]}})


def healthy(sender, start, end):
    """A run starts every two minutes, and is accepted 20 minutes later."""
    runs = (Run(f"{sender}{at}", at=at, task=str(at), process=sender) for at in range(start, end, 2 * MINUTE))
    return [event for run in runs for event in run.generate(after=20 * MINUTE).accept().end("accepted")]


def stuck(start):
    runs = (Run(f"stuck{n}", at=start + n, task=str(n)) for n in range(50))
    return [e for run in runs for e in run.generate().reject("no table").generate().reject("no table").end("exhausted")]


class Site:
    """Two senders of one healthy loop, heard on time for 26 hours and until CUT."""

    def __init__(self, folder, url=None, filled=False):
        self.folder, self.url, self.now = folder, url, CUT
        self.unsent = {name: healthy(name, CUT - 26 * HOUR, BACK + 2 * HOUR) for name in "ab"}
        self.monitor = self.new_monitor()
        if filled:
            self.take("ab", CUT)
        else:
            self.now = CUT - HOUR
            self.monitor.catch_up()
            self.receive(self.take("ab", CUT), on_time=True)
            self.rounds(CUT)

    def new_monitor(self, share=True):
        return Monitor(SETTINGS, pager(), self.folder, self.url, share=share, clock=lambda: self.now)

    def restart(self, **options):
        self.monitor.store.close()
        self.monitor = self.new_monitor(**options)

    def take(self, senders, until):
        events = [event for name in senders for event in self.unsent[name] if event["ts"] <= until * 1e9]
        for name in senders:
            self.unsent[name] = [event for event in self.unsent[name] if event["ts"] > until * 1e9]
        return events

    def send(self, senders, until=None, on_time=False):
        self.receive(self.take(senders, until or self.now), on_time)

    def receive(self, events, on_time=False):
        """As the receiver writes them, but by the test's clock."""
        table = pa.Table.from_pylist(events, SCHEMA)
        times = [int(event["ts"] / 1e9 if on_time else self.now) for event in events]
        write_table(self.monitor.store, table.append_column("received_at", pa.array(times, pa.uint32())))

    def rounds(self, *times):
        for self.now in times:
            self.monitor.round()

    def alerts(self):
        return {alert.name for alert in history(self.monitor.store)}

    def abandoned(self):
        return self.monitor.store.value("SELECT count() FROM runs FINAL WHERE outcome = 'abandoned'")


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("backlog"))
    site.monitor.store.close()
    return site.folder


@pytest.fixture
def site(filled, tmp_path):
    """Its server has just been started again."""
    made = Site(shutil.copytree(filled, tmp_path / ".vloop", symlinks=True), filled=True)
    yield made
    made.monitor.store.close()


def test_a_restart_waits_for_a_slow_backlog_and_for_a_late_sender(site):
    site.now = BACK
    site.monitor.catch_up()  # as a scrape does
    site.rounds(BACK, BACK + MINUTE)
    for step in range(1, 4):  # three hours of events take half an hour to arrive
        site.now = BACK + (10 * step - 8) * MINUTE
        site.send("a", until=CUT + step * HOUR - 10 * MINUTE)
        site.rounds(site.now + 10)
    site.now = BACK + 33 * MINUTE
    site.send("a")
    site.rounds(site.now, BACK + 44 * MINUTE)
    assert (site.alerts(), site.abandoned()) == (set(), 0)
    site.send("ab")
    site.rounds(BACK + 50 * MINUTE, BACK + 60 * MINUTE)
    assert (site.alerts(), site.abandoned()) == (set(), 0)


def test_a_command_run_during_the_outage_abandons_nothing(site, tmp_path):
    site.monitor.store.close()
    (loop,) = vloop_json(tmp_path, "report")["loops"]  # by the real clock, which is months later
    site.monitor = site.new_monitor()
    assert (loop["running"], site.abandoned()) == (20, 0)


def test_a_fault_pages_while_a_backlog_arrives(site):
    site.now = BACK
    site.send("a", until=CUT + HOUR)
    site.receive(stuck(BACK - MINUTE))
    site.rounds(BACK)
    assert ("RepeatedRejection" in site.alerts(), site.abandoned()) == (True, 0)


def test_a_loop_that_really_stopped_is_reported_two_minutes_after_the_restart(site):
    site.rounds(BACK, BACK + MINUTE)
    assert site.alerts() == set()
    site.rounds(BACK + 2 * MINUTE)
    assert site.alerts() == {"LoopSilent"}
    site.rounds(CUT + 6 * HOUR + MINUTE)
    assert (site.alerts(), site.abandoned()) == ({"LoopSilent", "AcceptanceDrop"}, 20)


def test_a_network_outage_with_the_server_up_pages_no_one(site):
    site.rounds(*range(CUT, BACK + 1, HOUR))
    site.receive(Run("first to get through", at=BACK - 5).events)
    site.rounds(BACK + 5)
    assert (site.alerts(), site.abandoned()) == ({"LoopSilent"}, 0)  # a ticket: a stopped loop looks the same
    site.send("ab")
    site.rounds(BACK + MINUTE)
    assert not [alert for alert in history(site.monitor.store) if alert.firing]


@pytest.mark.system
@pytest.mark.parametrize("lag", [0, 20 * MINUTE])
def test_the_runs_of_a_dead_sender_are_abandoned_while_another_is_heard_even_late(site, lag):
    for site.now in range(CUT + 14 * MINUTE, CUT + 150 * MINUTE, 14 * MINUTE):
        site.send("a", until=site.now - lag, on_time=not lag)
        site.rounds(site.now)
    assert site.abandoned() == 10


@pytest.mark.system
@pytest.mark.parametrize("serving", [True, False], ids=["serve", "check"])
def test_the_first_round_after_a_store_outage_judges_no_absence(tmp_path, remote_url, serving):
    site = Site(tmp_path, remote_url)
    site.rounds(CUT + 5 * MINUTE)
    for now, expected in ((BACK + 5 * HOUR, set()), (BACK + 5 * HOUR + 5 * MINUTE, {"LoopSilent"})):
        if not serving:
            site.restart(share=False)
        site.rounds(now)
        assert (site.alerts(), site.abandoned()) == (expected, 0)
    site.monitor.store.close()


@pytest.mark.system
def test_the_real_server_notifies_no_one_before_or_after_the_backlog(tmp_path, service):
    now = int(time.time())
    events, cut = healthy("a", now - 29 * HOUR, now - 21 * MINUTE), (now - 3 * HOUR) * 1e9
    with open_store(tmp_path / ".vloop") as store:
        write_events(store, [event for event in events if event["ts"] <= cut])
    settings = f'[alerts]\ndisabled = ["VerifierNeverRejects"]\n[notifiers.webhook]\nurl = "{service.url}"'
    (tmp_path / "vloop.toml").write_text(settings)
    with vloop_serve(tmp_path, "--interval", "2s") as server, httpx.Client(base_url=server.url, timeout=60) as client:

        def evaluated_after(moment):
            wait_until(lambda: scrape(client).get(("vloop_last_evaluation_timestamp_seconds",), 0) > moment, 120)

        evaluated_after(now)
        client.post("/v1/logs", json=otlp([event for event in events if event["ts"] > cut])).raise_for_status()
        evaluated_after(time.time())
        assert vloop_json(tmp_path, "check")["alerts"] == []
    assert service.requests == []
