"""What many readers at once get from the server, and what they cost it."""

import asyncio
import threading

import pytest

from tests.monitor.server.running import otlp, served
from tests.monitor.store.histories import retried
from tests.support.paging import NOW, pager
from vloop_otel.monitor.server.backend import Backend
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.store import open_store


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    monitor = Monitor(Settings(), pager(), tmp_path_factory.mktemp("site"), share=True, clock=lambda: NOW)
    with monitor.store:
        yield monitor


class Held:
    """A read that lasts until it is released."""

    def __init__(self):
        self.began, self.released = [], threading.Event()

    def __call__(self):
        self.began.append(number := len(self.began))
        assert self.released.wait(60)
        return number

    async def until_begun(self, count):
        async with asyncio.timeout(60):
            while len(self.began) < count:
                await asyncio.sleep(0.01)


def test_equal_reads_share_an_answer_but_none_from_before_an_action(monitor):
    async def scenario(backend, held):
        early = [asyncio.create_task(backend.read("key", held)) for _ in range(20)]
        await held.until_begun(1)
        await asyncio.sleep(0.2)
        await backend.act(lambda: None)
        late = asyncio.create_task(backend.read("key", held))
        await held.until_begun(2)
        held.released.set()
        return await asyncio.gather(*early, late)

    assert asyncio.run(scenario(Backend(monitor, 60), Held())) == [0] * 20 + [1]


def test_no_answer_is_from_before_a_local_commands_write(monitor):
    async def scenario(backend, held):
        early = asyncio.create_task(backend.read("key", held))
        await held.until_begun(1)
        with open_store(monitor.directory) as command:
            command.record("anything", 1)
        late = asyncio.create_task(backend.read("key", held))
        await asyncio.sleep(0.2)
        held.released.set()
        return await asyncio.gather(early, late)

    assert asyncio.run(scenario(Backend(monitor, 60), Held())) == [0, 1]


def test_no_all_clear_is_given_during_the_first_evaluation(monitor, monkeypatch):
    monkeypatch.setattr("vloop_otel.monitor.server.backend._FIRST_ROUND_WAIT_S", 0)
    monkeypatch.setattr(monitor, "evaluating", True)
    monkeypatch.setattr(monitor, "evaluated", threading.Event())
    with served(monitor) as client:
        assert "still evaluating" in client.get("/api/v1/alerts").json()["message"]
        monitor.evaluated.set()
        assert client.get("/api/v1/alerts").json()["alerts"] == []


def test_slow_reads_go_one_at_a_time_and_hold_up_no_quick_one(monitor):
    async def scenario(backend, held):
        slow = [asyncio.create_task(backend.read(number, held, lane="slow")) for number in range(20)]
        await held.until_begun(1)
        at_once = await backend.read("quick", lambda: len(held.began))
        assert not backend.drain(0)
        held.released.set()
        return at_once, len(await asyncio.gather(*slow))

    assert asyncio.run(scenario(Backend(monitor, 60), Held())) == (1, 20)


def test_readers_rest_only_while_they_compete(monitor, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("vloop_otel.monitor.server.pacing.monotonic", lambda: clock[0])
    backend = Backend(monitor, 60)
    lane = backend.lanes["quick"]

    def take_two_seconds():
        clock[0] += 2
        return lane.rest_s

    asyncio.run(lane.run(take_two_seconds, 1))
    with backend.traffic.sending():
        assert lane.rest_s == 0
        asyncio.run(lane.run(take_two_seconds, 1))
        with pytest.raises(TimeoutError):
            asyncio.run(lane.run(take_two_seconds, 0.01))
        assert asyncio.run(backend.lanes["scrape"].run(lambda: "at once", 0.01)) == "at once"
    assert lane.rest_s > 1
    clock[0] += 2.1
    assert not backend.traffic.streaming


def test_a_read_sees_what_was_sent_just_before_it(monitor, monkeypatch):
    monkeypatch.setattr("vloop_otel.monitor.server.backend._COUNT_WAIT_S", 60)  # for a slow machine
    with served(monitor) as client:
        for number in (1, 2):
            client.post("/v1/logs", json=otlp(retried(f"run-{number}", at=NOW - 300))).raise_for_status()
            assert len(client.get("/api/v1/runs").json()["runs"]) == number
