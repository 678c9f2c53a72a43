"""Lets requests that overlap share one insert, which costs about 40 ms of CPU however few its rows."""

import asyncio
from collections.abc import Callable, Sized
from typing import Final, Generic, TypeVar

_GATHER_S: Final = 0.1
_SMALL_INSERT: Final = 200  # rows

_T = TypeVar("_T", bound=Sized)


class Batcher(Generic[_T]):
    """Calls `write` in a worker thread, one call at a time, with all the items that are waiting."""

    def __init__(self, write: Callable[[list[_T]], None]) -> None:
        self._write = write
        self._queued: list[_T] = []
        self._next: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._overlapping = False

    async def write(self, item: _T) -> None:
        """Returns once the item is written, or raises what the write raised."""
        self._queued.append(item)
        self._next = self._next or asyncio.create_task(self._write_queued())
        await asyncio.shield(self._next)  # other requests wait for it too

    async def _write_queued(self) -> None:
        async with self._writing:
            if self._overlapping and sum(map(len, self._queued)) < _SMALL_INSERT:
                await asyncio.sleep(_GATHER_S)
            items, self._queued, self._next = self._queued, [], None
            try:
                await asyncio.to_thread(self._write, items)
            finally:
                self._overlapping = len(items) + len(self._queued) > 1
