"""Follows the stream object of a provider's SDK as the user reads it. The user keeps the very same object."""

import weakref
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from vloop_otel.runtime.context import NOTHING, Scope
from vloop_otel.runtime.faults import contain

_SCOPE = "_vloop_scope"


def tap(scope: Scope, stream: Any) -> bool:
    """Report the stream's chunks and its end to the scope. False if this is no stream that can be followed."""
    kind = type(stream)
    if not (hasattr(kind, "__next__") or hasattr(kind, "__anext__")):
        return False
    if not any("Stream" in base.__name__ for base in kind.__mro__):
        return False
    try:
        state = vars(stream)
        if "_iterator" in state:  # OpenAI's and Anthropic's, which read all their chunks from it
            source = state["_iterator"]
            state["_iterator"] = (_AsyncChunks if hasattr(source, "__anext__") else _Chunks)(scope, source)
        elif _SCOPE in state:  # followed already, by a generate inside this one
            return False
        else:  # LiteLLM's, which has no such seam
            stream.__class__ = _followed(kind)
            state[_SCOPE] = scope
        weakref.finalize(stream, scope.finish, NOTHING, GeneratorExit())
    except Exception as error:
        contain("a stream could not be followed", error, "Report its tokens with vloop.usage().")
        return False
    return True


def _next(scope: Scope, advance: Any) -> Any:
    try:
        chunk = advance()
    except BaseException as error:
        scope.finish(NOTHING, None if isinstance(error, StopIteration) else error)
        raise
    scope.yielded(chunk)
    return chunk


async def _anext(scope: Scope, advance: Any) -> Any:
    try:
        chunk = await advance()
    except BaseException as error:
        scope.finish(NOTHING, None if isinstance(error, StopAsyncIteration) else error)
        raise
    scope.yielded(chunk)
    return chunk


class _Source:
    def __init__(self, scope: Scope, source: Any) -> None:
        self._scope, self._source = scope, source

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)


class _Chunks(_Source, Iterator[Any]):
    def __next__(self) -> Any:
        return _next(self._scope, self._source.__next__)


class _AsyncChunks(_Source, AsyncIterator[Any]):
    def __anext__(self) -> Any:
        return _anext(self._scope, self._source.__anext__)


@cache
def _followed(kind: Any) -> type:
    """A subclass of the same name, whose instances report each chunk."""
    members: dict[str, Any] = {"__slots__": (), "__module__": kind.__module__}
    if hasattr(kind, "__next__"):
        members["__next__"] = lambda self: _next(vars(self)[_SCOPE], lambda: kind.__next__(self))
    if hasattr(kind, "__anext__"):
        members["__anext__"] = lambda self: _anext(vars(self)[_SCOPE], lambda: kind.__anext__(self))
    return type(kind.__name__, (kind,), members)
