"""What routes work with: the monitor, and a way to read its store that leaves room for ingest and evaluation."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent import futures
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, TypeVar

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from vloop_otel.journal.files import may_hold_events
from vloop_otel.model.errors import StoreUnavailableError
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.server.pacing import Lane, Traffic
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.server.recent import Recent
from vloop_otel.monitor.store.engine import StoreDamagedError

T = TypeVar("T")
LaneName = Literal["quick", "slow", "bulk", "scrape"]

# How many reads at a time, and their share of the time while senders or an evaluation are at work.
# Slow reads go through single runs, as advice does. Bulk reads can take minutes. Neither holds up a quick one.
_LANES: dict[LaneName, tuple[int, float]] = {"quick": (2, 0.2), "slow": (1, 0.1), "bulk": (1, 0.5), "scrape": (1, 1)}
_COUNTING_SHARE = 0.1
_COUNT_WAIT_S = 10
_FIRST_ROUND_WAIT_S = 60
_KEPT_S = 10  # at most, for an answer
_STALLED_S = 600  # beyond the interval, before evaluation is called stalled


class Backend:
    def __init__(self, monitor: Monitor, interval_s: float) -> None:
        self.monitor, self.interval_s = monitor, interval_s
        self.store, self.settings, self.clock = monitor.store, monitor.settings, monitor.clock
        self.receiver = Receiver(monitor.store, monitor.clock)
        self.started_at = monitor.clock()
        self._actions, self._acting = 0, asyncio.Lock()
        self.traffic = Traffic()
        lane = partial(Lane, traffic=self.traffic, evaluating=lambda: monitor.evaluating)
        self.lanes = {name: lane(*limits) for name, limits in _LANES.items()}
        self._counting = lane(1, _COUNTING_SHARE)
        self._counted: Recent[object] = Recent(_KEPT_S)
        self.heartbeat: Recent[float | None] = Recent(longest_s=1)
        self._answers: Callable[[Hashable], Recent[Any]] = lru_cache(64)(lambda _: Recent(_KEPT_S))

    async def read(self, key: Hashable, compute: Callable[[], T], timeout_s: float = 60, lane: LaneName = "quick") -> T:
        """Runs `compute` in a worker thread. Requests with an equal `key` share the result, so none may change it.

        It sees all that was sent before, unless events stream in: then it can be some seconds behind.
        """
        self.require_store()
        await self._count(min(0.6 * timeout_s, _COUNT_WAIT_S))
        version = None if self.traffic.streaming else self.monitor.updates
        run = partial(self.lanes[lane].run, compute, timeout_s)
        answer: T = await self._answers((key, self._actions, self.store.engine.relayed_writes)).get(
            run, timeout_s, version
        )
        return answer

    async def read_exactly(self, compute: Callable[[], T], timeout_s: float, lane: LaneName) -> T:
        """For a command, which may gate a release: all that was sent is counted first, however long that takes."""
        self.require_store()
        await self._counting.run(self.monitor.catch_up, timeout_s, rest=False)
        return await self.lanes[lane].run(compute, timeout_s)

    async def _count(self, wait_s: float) -> None:
        """If counting fails or takes long, what is already counted is still worth showing."""
        traffic, count = self.traffic, partial(self._counting.run, self.monitor.catch_up, _KEPT_S, rest=False)
        if traffic.streaming:
            if not self._counting.rest_s:
                self._counted.start(count)
            return
        if self.store.embedded and self._counted.has(traffic.sends) and not may_hold_events(self.monitor.directory):
            return  # events have no other way in but a command, which counts its own
        task = self._counted.start(count, traffic.sends)
        busy_s, deadline = traffic.busy_s, time.monotonic() + wait_s
        while not task.done() and time.monotonic() < deadline and not traffic.overlap_since(busy_s):
            await asyncio.wait([task], timeout=0.05)

    def drain(self, timeout_s: float) -> bool:
        """Waits for reads that have outlived their requests. Returns whether all are over."""
        work = [each for lane in (*self.lanes.values(), self._counting) for each in lane.work]
        return not futures.wait(work, timeout_s).not_done

    def is_stalled(self, evaluated_at: float | None) -> bool:
        return self.clock() > max(evaluated_at or 0, self.started_at) + self.interval_s + _STALLED_S

    async def first_evaluation(self) -> None:
        """Waits for this server's first round, before which the absence of an alert means nothing."""
        deadline = time.monotonic() + _FIRST_ROUND_WAIT_S
        while self.monitor.evaluating and not self.monitor.evaluated.is_set():
            if time.monotonic() > deadline:
                raise HTTPException(503, "This server has just started, and is still evaluating alerts. Try again.")
            await asyncio.sleep(0.1)

    async def act(self, change: Callable[[], T]) -> T:
        """Runs `change` in a worker thread, one at a time. No later read is answered from before it."""
        self.require_store()
        try:
            async with self._acting:
                return await run_in_threadpool(change)
        finally:
            self._actions += 1

    def require_store(self) -> None:
        if not self.monitor.ready:
            raise StoreUnavailableError("it has not been reached since this server started.")
        if isinstance(self.monitor.error, StoreDamagedError):  # its figures would be wrong
            raise StoreDamagedError(str(self.monitor.error))


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Served = Annotated[Backend, Depends(_backend)]
