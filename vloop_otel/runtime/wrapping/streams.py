"""Follows the stream of a provider's SDK as the user reads it. The user keeps the very same object."""

import inspect
import re
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any

from vloop_otel.runtime.context import Scope, Switch
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.wrapping.bodies import follow_body
from vloop_otel.runtime.wrapping.generators import continuing

_SCOPES = "_vloop_scopes"
# Following a stream changes it, so only those of these packages are followed. The last wraps the others' streams.
_SDKS = re.compile(
    r"(openai|anthropic|litellm|groq|cerebras|together|mistralai|google\.genai|botocore\.eventstream"
    r"|opentelemetry\.instrumentation)(\.|$)"
)
_NAMES = re.compile("Stream|APIResponse$|ResponseContextManager$")


def tap(scope: Scope[Any], result: Any) -> bool:
    """Report a stream's chunks and its end to the scope. False if the result is no stream that can be followed.

    It may also be boto3's answer that holds one, a context manager that opens one, or a raw response not yet read.
    """
    try:
        if type(result) is not dict:
            return _tap(scope, result)
        if "ResponseMetadata" in result and _tap(scope, result.get("stream") or result.get("body")):
            scope.yielded(result)  # for its headers
            return True
    except Exception as error:
        contain("a stream could not be followed", error, "Report its tokens with vloop.usage().")
    return False


def _tap(scope: Scope[Any], stream: Any) -> bool:
    kind: Any = stream.__class__
    if not _is_known(kind):
        return False
    while stream.__class__ is not type(stream):  # an instrumentation's proxy, which reads from the real one
        stream = stream.__wrapped__
    kind = type(stream)
    # OpenAI's and Anthropic's read all their chunks from one generator. Their helpers read from a plain stream.
    source: Any = getattr(stream, "_raw_stream", None)
    source = source if hasattr(source, "_iterator") and _is_fresh(stream._iterator) else stream
    if isinstance(getattr(source, "_iterator", None), GeneratorType | AsyncGeneratorType):
        source._iterator = continuing(scope, source._iterator)
    elif "http_response" in vars(stream):
        return follow_body(scope, stream.http_response)
    elif not _SDKS.match(kind.__module__) or not _followed(kind):  # a user's subclass keeps its class
        return False
    else:
        scopes = vars(stream).get(_SCOPES, ())  # a generate inside this one may follow it already
        if not scopes:
            stream.__class__ = _followed(kind)
        vars(stream)[_SCOPES] = (*scopes, scope)
    if callable(close := getattr(stream, "close", None)):
        vars(stream)["close"] = _closing(scope, close)
    weakref.finalize(stream, scope.finish, NOTHING, GeneratorExit())
    return True


@lru_cache(maxsize=256)
def _is_known(kind: type) -> bool:
    return any(_NAMES.search(each.__name__) and _SDKS.match(each.__module__) for each in kind.__mro__)


def _is_fresh(generator: Any) -> bool:
    frame = getattr(generator, "gi_frame", None) or getattr(generator, "ag_frame", None)
    return frame is not None and frame.f_lineno == frame.f_code.co_firstlineno


def _closing(scope: Scope[Any], close: Any) -> Any:
    """A stream that is closed half read would otherwise end its step only when it is collected."""
    find = weakref.WeakMethod(close) if isinstance(close, MethodType) else lambda: close  # no cycle

    def closed(*args: Any, **kwargs: Any) -> Any:
        method = find()
        scope.finish(NOTHING, GeneratorExit())
        return method(*args, **kwargs) if method is not None else None

    async def aclosed(*args: Any, **kwargs: Any) -> Any:
        return None if (closing := closed(*args, **kwargs)) is None else await closing

    return aclosed if inspect.iscoroutinefunction(close) else closed


def _report(stream: Any, chunk: object, error: BaseException | None) -> None:
    for scope in vars(stream)[_SCOPES]:
        if error is None:
            scope.yielded(chunk)
        else:
            scope.finish(NOTHING, None if isinstance(error, StopIteration | StopAsyncIteration) else error)


class _Opening(Switch):
    """A manager makes its request when it is entered, so that is a part of the step."""

    def __init__(self, manager: Any) -> None:
        self.manager, self.scopes = manager, vars(manager)[_SCOPES]

    def __enter__(self) -> Callable[[Any], Any]:
        self.enter(self.scopes[0], self.scopes[0].otel)
        return self._opened

    def _opened(self, stream: Any) -> Any:
        for scope in self.scopes:
            if not tap(scope, stream):
                scope.finish(stream, None)
        return stream

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.leave()
        if error is not None:
            _report(self.manager, None, error)


@cache
def _followed(kind: Any) -> Any:
    """A subclass of the same name, whose instances report each chunk or the stream that they open. None if neither."""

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

    def __iter__(self: Any) -> Any:
        try:
            for chunk in kind.__iter__(self):
                _report(self, chunk, None)
                yield chunk
        except GeneratorExit:  # another loop may read on
            raise
        except BaseException as error:
            _report(self, None, error)
            raise
        _report(self, None, StopIteration())

    def __enter__(self: Any) -> Any:
        with _Opening(self) as opened:
            return opened(kind.__enter__(self))

    async def __aenter__(self: Any) -> Any:
        with _Opening(self) as opened:
            return opened(await kind.__aenter__(self))

    if _SCOPES in vars(kind):
        return kind
    wanted: tuple[Any, ...] = (__enter__, __aenter__) if kind.__name__.endswith("Manager") else (__next__, __anext__)
    if kind.__module__.startswith("botocore"):
        wanted = (__iter__,)
    methods = {method.__name__: method for method in wanted if hasattr(kind, method.__name__)}
    own = {"__slots__": (), "__module__": kind.__module__, _SCOPES: ()}
    return type(kind.__name__, (kind,), own | methods) if methods else None
