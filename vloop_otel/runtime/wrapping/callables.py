"""Wraps any callable so that each call runs in a scope, and leaves all else about it as it was."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Coroutine, Generator
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any, Protocol

from vloop_otel.runtime.context import NOTHING, Scope, enter, leave
from vloop_otel.runtime.wrapping.generators import async_generator_function, iterate, iterate_async
from vloop_otel.runtime.wrapping.streams import tap

_FINAL = frozenset({str, bool, tuple, type(None)})  # the commonest results, which hold no work to come


class Opener(Protocol):
    def open(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Scope | None:
        """The scope for one call, or None to leave the call unobserved. Never raises."""


def wrap(target: Any, opener: Opener) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__, opener))
    if isinstance(target, FunctionType) and _by_name(target) is not target:
        return functools.wraps(target)(_wrapper(target, opener))  # the decorator's case: it takes the target's name
    return Wrapped(target, opener)


def name_of(target: Any) -> str:
    while isinstance(target, functools.partial) and not hasattr(target, "__name__"):
        target = target.func
    return str(getattr(target, "__name__", type(target).__name__))


class Wrapped(functools.partial[Any]):
    """A wrapper that cannot be pickled by name, or whose target has attributes of its own.

    It is a partial because `inspect` looks through those to tell coroutine and generator functions.
    """

    __wrapped__: Any
    _opener: Opener

    def __new__(cls, target: Any, opener: Opener) -> "Wrapped":
        self = super().__new__(cls, _wrapper(target, opener))
        functools.update_wrapper(self, target, updated=())
        self._opener = opener
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        target = self.__wrapped__
        while isinstance(target, Wrapped):
            target = target.__wrapped__
        return MethodType(self, instance) if instance is not None and isinstance(target, FunctionType) else self

    def __reduce__(self) -> Any:
        return self.__qualname__ if _by_name(self) is self else (Wrapped, (self.__wrapped__, self._opener))

    def __repr__(self) -> str:
        return f"<vloop wrapper of {self.__wrapped__!r}>"


def _by_name(target: Any) -> Any:
    """What pickle would find under the target's name."""
    found: Any = sys.modules.get(getattr(target, "__module__", ""))
    for part in getattr(target, "__qualname__", "?").split("."):
        found = getattr(found, part, None)
    return found


def _wrapper(target: Any, opener: Opener) -> Callable[..., Any]:
    open_scope = opener.open
    inner = inspect.unwrap(target) if isinstance(target, FunctionType) else target
    # Another decorator may hide a generator function behind a plain one.
    hides_generator = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)

    def called(*args: Any, **kwargs: Any) -> Any:
        scope = open_scope(args, kwargs)
        if scope is None:
            return target(*args, **kwargs)
        tokens = enter(scope, scope.otel)
        try:
            result = target(*args, **kwargs)
        except BaseException as error:
            scope.finish(NOTHING, error)
            raise
        finally:
            leave(tokens)
        if type(result) in _FINAL:
            scope.finish(result, None)
            return result
        return _returned(scope, result, hides_generator)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        coroutine = target(*args, **kwargs)
        scope = open_scope(args, kwargs)
        return await (coroutine if scope is None else _await(scope, coroutine))

    def iterated(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = target(*args, **kwargs)
        scope = open_scope(args, kwargs)
        return (yield from generator if scope is None else iterate(scope, generator))

    # A callable object is of the kind that its `__call__` is.
    shapes = (target, type(target).__call__)
    if any(map(inspect.iscoroutinefunction, shapes)):
        return awaited
    if any(map(inspect.isasyncgenfunction, shapes)):
        return async_generator_function(target, open_scope)
    return iterated if any(map(inspect.isgeneratorfunction, shapes)) else called


def _returned(scope: Scope, result: Any, hides_generator: bool = False) -> Any:
    """Finish the scope, unless the result is work that has yet to happen."""
    kind = type(result)
    rest: Any
    if kind is CoroutineType:
        rest = _await(scope, result)
    elif not (scope.follows_streams or hides_generator):
        scope.finish(result, None)
        return result
    elif kind is GeneratorType:
        rest = iterate(scope, result)
    elif kind is AsyncGeneratorType:
        rest = iterate_async(scope, result)
    else:
        if not tap(scope, result):
            scope.finish(result, None)
        return result
    rest.__name__, rest.__qualname__ = result.__name__, result.__qualname__
    # Dropped before its first step, it would run no code at all.
    weakref.finalize(rest, _dropped, scope, result)
    return rest


def _dropped(scope: Scope, work: Any) -> None:
    if type(work) is CoroutineType:
        if inspect.getcoroutinestate(work) != inspect.CORO_CREATED:
            return  # and the scope may live on, in a stream that it returned
        work.close()  # the wrapper has already warned that it was never awaited
    scope.finish(NOTHING, GeneratorExit())


async def _await(scope: Scope, coroutine: Coroutine[Any, Any, Any]) -> Any:
    tokens = enter(scope, scope.otel)
    try:
        result = await coroutine
    except BaseException as error:
        scope.finish(NOTHING, error)
        raise
    finally:
        leave(tokens)
    if type(result) is CoroutineType:  # a value here, not more of the call
        scope.finish(result, None)
        return result
    return _returned(scope, result)
