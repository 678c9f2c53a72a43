"""Shares one slow answer among the requests that want it."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from starlette.concurrency import run_in_threadpool

T = TypeVar("T")

_REST = 4  # an answer is kept this many times as long as it took, so that polling an idle server stays cheap


class Recent(Generic[T]):
    """Runs `compute` in a worker thread, one call at a time. Its result or error stands for a short while."""

    def __init__(self, shortest_s: float, longest_s: float) -> None:
        self._shortest_s, self._longest_s = shortest_s, longest_s
        self._version: object = None
        self._task: asyncio.Task[T] | None = None
        self._good_until = 0.0

    async def get(self, compute: Callable[[], T], timeout_s: float, version: object = None) -> T:
        """A new `version` outdates the answer. After a `TimeoutError` the work goes on, for a later request."""
        outdated = version != self._version or time.monotonic() >= self._good_until
        if self._task is None or (self._task.done() and outdated):
            self._version = version
            self._task = asyncio.create_task(self._run(compute))
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())  # no one may be waiting
        task = self._task
        await asyncio.wait([task], timeout=timeout_s)
        if not task.done():
            raise TimeoutError
        return task.result()

    async def _run(self, compute: Callable[[], T]) -> T:
        began = time.monotonic()
        try:
            return await run_in_threadpool(compute)
        finally:
            ended = time.monotonic()
            self._good_until = ended + min(max(self._shortest_s, _REST * (ended - began)), self._longest_s)
