"""Runs a generator inside a scope, with send, throw and close passed through."""

import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from opentelemetry.context import get_current

from vloop_otel.runtime.context import NOTHING, Scope, current, enter, leave


class _Inside:
    """Puts a generator's own context in place while it runs, so that none of it leaks to the consumer."""

    def __init__(self, scope: Scope | None) -> None:
        self._scope = scope
        self._otel = get_current() if scope is None else scope.otel

    def __enter__(self) -> None:
        self._tokens = enter(self._scope, self._otel)

    def __exit__(self, *_: object) -> None:
        self._scope, self._otel = current.get(), get_current()
        leave(self._tokens)


def iterate(scope: Scope, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    inside = _Inside(scope)
    advance: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            with inside:
                item = advance(value)
        except StopIteration as stop:
            closed = isinstance(value, GeneratorExit)
            scope.finish(NOTHING if stop.value is None else stop.value, value if closed else None)
            return stop.value
        except BaseException as error:
            scope.finish(NOTHING, error)
            raise
        scope.yielded(item)
        try:
            advance, value = generator.send, (yield item)
        except BaseException as thrown:
            advance, value = generator.throw, thrown


def async_generator_function(
    target: Any, open_scope: Callable[..., Scope | None]
) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def iterated(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = target(*args, **kwargs)
        scope = open_scope(args, kwargs)
        inside = _Inside(scope)
        advance, closing = _first_step(generator), None
        while True:
            try:
                with inside:
                    item = await advance
            except BaseException as error:
                ended = isinstance(error, StopAsyncIteration)
                if scope is not None:
                    scope.finish(NOTHING, closing if ended else error)
                if ended:
                    return
                raise
            if scope is not None:
                scope.yielded(item)
            try:
                sent = yield item
            except BaseException as thrown:
                advance, closing = generator.athrow(thrown), thrown if isinstance(thrown, GeneratorExit) else None
            else:
                advance = generator.asend(sent)

    return iterated


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Keep the generator from the event loop, which would close it and its wrapper at once, and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def iterate_async(scope: Scope, generator: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    return async_generator_function(lambda: generator, lambda args, kwargs: scope)()
