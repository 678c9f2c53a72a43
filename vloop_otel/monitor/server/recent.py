"""Shares one slow answer among the requests that want it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_REST = 4  # an answer is kept this many times as long as it took, so that polling an idle server stays cheap


class Recent(Generic[T]):
    """Runs `compute` once for all who ask meanwhile. Its result or error then stands for a short while."""

    def __init__(self, longest_s: float) -> None:
        self._longest_s = longest_s
        self._version: object = None
        self._task: asyncio.Task[T] | None = None
        self._good_until = 0.0

    def start(self, compute: Callable[[], Awaitable[T]], version: object = None) -> asyncio.Task[T]:
        """A `version` outdates the answer to any other."""
        task = self._task
        expired = task is not None and task.done() and (task.cancelled() or time.monotonic() >= self._good_until)
        if task is None or expired or version not in (None, self._version):
            self._version = version
            task = self._task = asyncio.create_task(self._run(compute))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())  # no one may be waiting
        return task

    def has(self, version: object) -> bool:
        """Whether `compute` has succeeded for this version, however long ago."""
        task = self._task if version == self._version else None
        return task is not None and task.done() and not task.cancelled() and task.exception() is None

    async def get(self, compute: Callable[[], Awaitable[T]], timeout_s: float, version: object = None) -> T:
        """After a `TimeoutError` the work goes on, for a later request."""
        return await asyncio.wait_for(asyncio.shield(self.start(compute, version)), timeout_s)

    async def _run(self, compute: Callable[[], Awaitable[T]]) -> T:
        began = time.monotonic()
        try:
            return await compute()
        finally:
            ended = time.monotonic()
            self._good_until = ended + min(_REST * (ended - began), self._longest_s)
