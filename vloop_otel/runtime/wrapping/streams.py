"""Follows the stream object of a provider's SDK as the user reads it. The user keeps the very same object."""

import inspect
import re
import weakref
from functools import cache
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any

from vloop_otel.runtime.context import Scope
from vloop_otel.runtime.faults import contained
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.wrapping.generators import continuing

_SCOPES = "_vloop_scopes"
# Following a stream changes it, so only those of these packages are followed. The last wraps the others' streams.
_SDKS = re.compile(
    r"(openai|anthropic|litellm|groq|cerebras|together|mistralai|google\.genai|opentelemetry\.instrumentation)(\.|$)"
)


def tap(scope: Scope[Any], stream: Any) -> bool:
    """Report the stream's chunks and its end to the scope. False if this is no stream that can be followed."""
    kind = type(stream)
    if not (hasattr(kind, "__next__") or hasattr(kind, "__anext__")):
        return False
    with contained("a stream could not be followed", "Report its tokens with vloop.usage()."):
        if not any(map(_is_known, stream.__class__.__mro__)):
            return False
        while stream.__class__ is not type(stream):  # an instrumentation's proxy, which reads from the real one
            stream = stream.__wrapped__
        # OpenAI's and Anthropic's read all their chunks from one generator.
        source = getattr(stream, "_iterator", None)
        if isinstance(source, GeneratorType | AsyncGeneratorType):
            stream._iterator = continuing(scope, source)
        elif not _is_known(type(stream)):  # the user's subclass keeps its class
            return False
        else:  # LiteLLM's has no such seam
            scopes = vars(stream).get(_SCOPES, ())  # a generate inside this one may follow it already
            if not scopes:
                own: Any = stream.__class__
                stream.__class__ = _followed(own)
            vars(stream)[_SCOPES] = (*scopes, scope)
        if callable(close := getattr(stream, "close", None)) and not inspect.iscoroutinefunction(close):
            vars(stream)["close"] = _closing(scope, close)
        weakref.finalize(stream, scope.finish, NOTHING, GeneratorExit())
        return True
    return False


def _is_known(kind: type) -> bool:
    return "Stream" in kind.__name__ and _SDKS.match(kind.__module__) is not None


def _closing(scope: Scope[Any], close: Any) -> Any:
    """A stream that is closed half read would otherwise end its step only when it is collected."""
    find = weakref.WeakMethod(close) if isinstance(close, MethodType) else lambda: close  # no cycle

    def closed(*args: Any, **kwargs: Any) -> Any:
        method = find()
        scope.finish(NOTHING, GeneratorExit())
        return method(*args, **kwargs) if method is not None else None

    return closed


def _report(stream: Any, chunk: object, error: BaseException | None) -> None:
    for scope in vars(stream)[_SCOPES]:
        if error is None:
            scope.yielded(chunk)
        else:
            scope.finish(NOTHING, None if isinstance(error, StopIteration | StopAsyncIteration) else error)


@cache
def _followed(kind: Any) -> type:
    """A subclass of the same name, whose instances report each chunk."""

    def __next__(self: Any) -> Any:
        try:
            chunk = kind.__next__(self)
        except BaseException as error:
            _report(self, None, error)
            raise
        _report(self, chunk, None)
        return chunk

    async def __anext__(self: Any) -> Any:
        try:
            chunk = await kind.__anext__(self)
        except BaseException as error:
            _report(self, None, error)
            raise
        _report(self, chunk, None)
        return chunk

    methods = {method.__name__: method for method in (__next__, __anext__) if hasattr(kind, method.__name__)}
    return type(kind.__name__, (kind,), {"__slots__": (), "__module__": kind.__module__, **methods})
