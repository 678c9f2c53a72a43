"""Runs a generator inside a scope, with send, throw and close passed through."""

import sys
from collections.abc import AsyncGenerator, Callable, Generator
from types import GeneratorType
from typing import Any

from opentelemetry.context import Context, get_current

from vloop_otel.runtime.context import Scope, Switch, current
from vloop_otel.runtime.options import Args, Kwargs
from vloop_otel.runtime.sentinel import NOTHING

# Takes a call's arguments and the OpenTelemetry context. Gives its scope, or None to leave the call unobserved.
OpenScope = Callable[[Args, Kwargs, Context], Scope[Any] | None]


class _Inside(Switch):
    """Puts a generator's own context in place while it runs, so that none of it leaks to the consumer."""

    _own: tuple[Scope[Any] | None, Context] | None = None

    def resume(self, scope: Scope[Any] | None) -> None:
        self.enter(*self._own or (scope, get_current() if scope is None else scope.otel))

    def suspend(self, scope: Scope[Any] | None, item: object) -> None:
        self._own = current.get(), get_current()
        self.leave()
        if scope is not None:
            scope.yielded(item)


def generator_function(target: Any, open_scope: OpenScope) -> Callable[..., Generator[Any, Any, Any]]:
    def iterated(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator, inside = target(*args, **kwargs), _Inside()
        if (scope := open_scope(args, kwargs, get_current())) is None:
            return (yield from generator)
        advance, value = generator.send, None
        try:
            while True:
                inside.resume(scope)
                try:
                    item = advance(value)
                except StopIteration as stop:
                    inside.leave()
                    closed = isinstance(value, GeneratorExit)
                    scope.finish(NOTHING if stop.value is None else stop.value, value if closed else None)
                    return stop.value
                inside.suspend(scope, item)
                try:
                    advance, value = generator.send, (yield item)
                except BaseException as thrown:
                    advance, value = generator.throw, thrown
        except BaseException as error:
            try:
                inside.close(scope, error)
            finally:
                inside.close(scope, error)
            raise

    return iterated


def async_generator_function(target: Any, open_scope: OpenScope) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def iterated(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator, inside = target(*args, **kwargs), _Inside()
        advance, closing = _first_step(generator), None
        scope = open_scope(args, kwargs, get_current())
        try:
            while True:
                inside.resume(scope)
                try:
                    item = await advance
                except StopAsyncIteration:
                    inside.close(scope, closing)
                    return
                inside.suspend(scope, item)
                try:
                    sent = yield item
                except BaseException as thrown:
                    advance, closing = generator.athrow(thrown), thrown if isinstance(thrown, GeneratorExit) else None
                else:
                    advance = generator.asend(sent)
        except BaseException as error:
            try:
                inside.close(scope, error)
            finally:
                inside.close(scope, error)
            raise

    return iterated


def continuing(scope: Scope[Any], generator: Any) -> Any:
    """A generator, sync or async, that runs the given one in a scope that is already open."""
    wrapper = generator_function if type(generator) is GeneratorType else async_generator_function
    return wrapper(lambda: generator, lambda *_: scope)()


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Keep the generator from the event loop, which would close it and its wrapper at once, and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
