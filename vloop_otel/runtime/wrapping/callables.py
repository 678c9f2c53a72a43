"""Wraps any callable so that each call runs in a scope, and leaves all else about it as it was."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any, Protocol

from opentelemetry.context import Context, attach, get_current

from vloop_otel.runtime.context import Scope, Switch, current
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.wrapping.generators import OpenScope, async_generator_function, continuing, generator_function
from vloop_otel.runtime.wrapping.streams import tap

_FINAL = frozenset({str, bool, tuple, type(None)})  # the commonest results, which hold no work to come


class Opener(Protocol):
    """An object instead of a closure, so that a wrapper can be pickled."""

    @property
    def open(self) -> OpenScope: ...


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
    # A callable object is of the kind that its `__call__` is.
    shapes = (target, type(target).__call__)
    if any(map(inspect.iscoroutinefunction, shapes)):
        return _coroutine_function(target, opener.open)
    if any(map(inspect.isasyncgenfunction, shapes)):
        return async_generator_function(target, opener.open)
    if any(map(inspect.isgeneratorfunction, shapes)):
        return generator_function(target, opener.open)
    return _plain_function(target, opener.open)


def _plain_function(target: Any, open_scope: OpenScope) -> Callable[..., Any]:
    inner = inspect.unwrap(target) if isinstance(target, FunctionType) else target
    # Another decorator may hide a generator function behind a plain one.
    hides_generator = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)

    def called(*args: Any, **kwargs: Any) -> Any:
        # No `Switch`, which is a twentieth of our cost: a plain call always ends in the context where it began.
        around, parent = current.get(), get_current()
        if (scope := open_scope(args, kwargs, parent)) is None:
            return target(*args, **kwargs)
        try:
            current.set(scope)
            attach(scope.otel)
            result = target(*args, **kwargs)
            current.set(around)
            attach(parent)
            if type(result) not in _FINAL:
                return _returned(scope, result, hides_generator)
            scope.finish(result, None)
            return result
        except BaseException as error:
            try:
                _failed(scope, error, around, parent)
            finally:
                _failed(scope, error, around, parent)  # for an interrupt that lands in the first
            raise

    return called


def _failed(scope: Scope[Any], error: BaseException, around: Scope[Any] | None, parent: Context) -> None:
    current.set(around)
    attach(parent)
    scope.finish(NOTHING, error)


def _coroutine_function(target: Any, open_scope: OpenScope) -> Callable[..., Any]:
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        coroutine, switch = target(*args, **kwargs), Switch()
        if (scope := open_scope(args, kwargs, get_current())) is None:
            return await coroutine
        try:
            switch.enter(scope, scope.otel)
            result = await coroutine
            switch.leave()
            if type(result) is not CoroutineType:  # which here would be a value, not more of the call
                return _returned(scope, result)
            scope.finish(result, None)
            return result
        except BaseException as error:
            try:
                switch.close(scope, error)
            finally:
                switch.close(scope, error)
            raise

    return awaited


def _returned(scope: Scope[Any], result: Any, hides_generator: bool = False) -> Any:
    """Finish the scope, unless the result is work that has yet to happen."""
    kind, follows = type(result), scope.follows_streams or hides_generator
    if kind is CoroutineType:
        rest = _coroutine_function(lambda: result, lambda *_: scope)()
    elif follows and kind in (GeneratorType, AsyncGeneratorType):
        rest = continuing(scope, result)
    else:
        if not (follows and tap(scope, result)):
            scope.finish(result, None)
        return result
    rest.__name__, rest.__qualname__ = result.__name__, result.__qualname__
    # Dropped before its first step, it would run no code at all.
    weakref.finalize(rest, _dropped, scope, result)
    return rest


def _dropped(scope: Scope[Any], work: Any) -> None:
    if type(work) is CoroutineType:
        if inspect.getcoroutinestate(work) != inspect.CORO_CREATED:
            return  # and the scope may live on, in a stream that it returned
        work.close()  # the wrapper has already warned that it was never awaited
    scope.finish(NOTHING, GeneratorExit())
