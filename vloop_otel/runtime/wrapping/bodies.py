"""Reads along as the user reads the body of an SDK's raw response, in whichever way: all go through `iter_bytes`."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

import orjson

from vloop_otel.model.interrupts import suppress
from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.sentinel import NOTHING

_LONGEST = 2**24  # bytes of a body, or of one line of a stream


class _Body:
    def __init__(self, is_events: bool) -> None:
        self.is_events = is_events
        self.scopes: list[Scope[Any]] = []  # a generate inside another comes first
        self.pending = bytearray()
        self.reading = False  # httpx closes a response before it hands out the last bytes

    def take(self, data: bytes) -> None:
        if len(self.pending) <= _LONGEST:
            self.pending += data
        if self.is_events and b"\n" in data:
            *lines, self.pending = self.pending.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._parse(line[5:])

    def end(self, error: BaseException | None) -> None:
        self._parse(self.pending.removeprefix(b"data:"))
        self.pending = bytearray()
        for scope in self.scopes:
            scope.finish(NOTHING, error)

    def _parse(self, text: bytearray) -> None:
        with suppress(ValueError):
            chunk = orjson.loads(text)
            for scope in self.scopes:
                scope.yielded(chunk)

    def iterate(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[bytes]:
        try:
            self.reading = True
            for data in method(*args, **kwargs):
                self.reading = False
                self.take(data)
                yield data
                self.reading = True
        except BaseException as error:
            self.end(error)
            raise
        self.end(None)

    async def aiterate(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        pieces = method(*args, **kwargs)
        try:
            self.reading = True
            async for data in pieces:
                self.reading = False
                self.take(data)
                yield data
                self.reading = True
        except BaseException as error:
            self.end(error)
            await pieces.aclose()
            raise
        self.end(None)

    def close(self, method: Callable[..., Any]) -> Any:
        if not self.reading:
            self.end(GeneratorExit())
        return method()


def follow_body(scope: Scope[Any], response: Any) -> bool:
    """Report an httpx response's JSON, or each of its events, and its end. False if there is nothing left to read."""
    kind = response.headers.get("content-type", "")
    is_events = "event-stream" in kind
    if not is_events and ("json" not in kind or hasattr(response, "_content")):
        return False
    if (body := getattr(response, "_vloop_body", None)) is None:
        body = response._vloop_body = _Body(is_events)
        hooks = {"iter_bytes": body.iterate, "aiter_bytes": body.aiterate, "close": body.close, "aclose": body.close}
        for name, hook in hooks.items():
            setattr(response, name, partial(hook, getattr(response, name)))
    body.scopes.append(scope)
    weakref.finalize(response, scope.finish, NOTHING, GeneratorExit())
    return True
