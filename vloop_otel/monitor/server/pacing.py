"""Holds readers back while they compete with senders or an evaluation, and only then."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")

_PAUSE_S = 2  # without a send, which ends a stream
_BURST_S = 1  # of a lane's share, saved up while it is idle
_LONGEST_REST_S = 15


class Traffic:
    """The requests that send events."""

    def __init__(self) -> None:
        self.sends = 0  # that have been answered
        self._open, self._busy_s, self._changed_at = 0, 0.0, 0.0
        self._overlapped = False

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._overlapped = self.streaming
        self._change(1)
        try:
            yield
        finally:
            self.sends += 1
            self._change(-1)

    @property
    def busy_s(self) -> float:
        """For how long, in all, some send has been under way."""
        return self._busy_s + (monotonic() - self._changed_at) * bool(self._open)

    @property
    def streaming(self) -> bool:
        """Whether events have come in during a read, and have kept coming."""
        return self._overlapped and (self._open > 0 or monotonic() < self._changed_at + _PAUSE_S)

    def overlap_since(self, busy_s: float) -> float:
        """How long senders have been at work since a reader noted `busy_s`."""
        self._overlapped |= (overlap_s := self.busy_s - busy_s) > 0
        return overlap_s

    def _change(self, by: int) -> None:
        self._busy_s, self._changed_at = self.busy_s, monotonic()
        self._open += by


class Lane:
    """Runs `width` reads at a time, which together take at most `share` of the time in which others are at work."""

    def __init__(self, width: int, share: float, traffic: Traffic, evaluating: Callable[[], bool]) -> None:
        self._places, self._share = asyncio.Semaphore(width), share
        self._traffic, self._evaluating = traffic, evaluating
        self._rested_at = 0.0
        self._threads = ThreadPoolExecutor(width, "vloop-reader")
        self.work: list[Future[Any]] = []  # holds all that is under way

    @property
    def rest_s(self) -> float:
        competing = self._traffic.streaming or self._evaluating()
        return max(self._rested_at - monotonic(), 0) * competing

    async def run(self, compute: Callable[[], T], timeout_s: float, *, rest: bool = True) -> T:
        """`timeout_s` limits the wait for a turn."""
        async with asyncio.timeout(timeout_s) as waiting, self._places:
            while rest and self.rest_s:
                await asyncio.sleep(min(self.rest_s, 0.1))
            waiting.reschedule(None)
            began, busy_s = monotonic(), self._traffic.busy_s
            self.work = [each for each in self.work if not each.done()] + [self._threads.submit(compute)]
            try:
                result: T = await asyncio.wrap_future(self.work[-1])
                return result
            finally:
                ended, overlap_s = monotonic(), self._traffic.overlap_since(busy_s)
                cost_s = (ended - began if self._evaluating() else overlap_s) / self._share
                self._rested_at = min(max(self._rested_at, began - _BURST_S) + cost_s, ended + _LONGEST_REST_S)
