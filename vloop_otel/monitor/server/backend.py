"""What routes work with: the monitor, and a way to read its store that leaves room for ingest and evaluation."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from vloop_otel.model.errors import StoreError, StoreUnavailableError
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.server.recent import Recent
from vloop_otel.monitor.store.engine import StoreDamagedError

T = TypeVar("T")


class Backend:
    def __init__(self, monitor: Monitor, interval_s: float) -> None:
        self.monitor, self.interval_s = monitor, interval_s
        self.store, self.settings, self.clock = monitor.store, monitor.settings, monitor.clock
        self.receiver = Receiver(monitor.store, monitor.clock)
        self.started_at = monitor.clock()
        self._actions = 0
        self._counted: Recent[object] = Recent(shortest_s=0, longest_s=15)
        self._answers: Callable[[Hashable], Recent[Any]] = lru_cache(64)(lambda _: Recent(0, 15))

    async def read(self, key: Hashable, compute: Callable[[], T], timeout_s: float = 60) -> T:
        """Runs `compute` in a worker thread. Requests with an equal `key` share the result, so none may change it."""
        self.require_store()
        with suppress(StoreError, TimeoutError):  # what is already counted is still worth showing
            await self._counted.get(self.monitor.catch_up, 3, self.receiver.counts["stored"])
        answer: T = await self._answers(key).get(compute, timeout_s, (self.monitor.updates, self._actions))
        return answer

    async def act(self, change: Callable[[], T]) -> T:
        """Runs `change` in a worker thread. No later read is answered from before it."""
        self.require_store()
        try:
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
