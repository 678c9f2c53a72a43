"""What is current in this thread or task: the run, the step and the span."""

import os
import weakref
from collections.abc import Callable
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, Generic, Self, TypeVar

from opentelemetry.context import Context, attach, get_current

from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import reraise_interrupt
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.usage.spend import Spend

R = TypeVar("R")  # the run's recording


class Scope(Generic[R]):
    """A stretch of the user's code that we observe."""

    follows_streams = False  # whether a stream that the call returns is part of it

    otel: Context
    recording: R
    step: "Scope[R] | None" = None  # the step that is under way here, if one is
    watch: "Scope[R] | None" = None

    @property
    def spender(self) -> "Scope[R] | None":
        """What spend that is reported here belongs to; None for the run itself."""
        return self.step or self.watch

    def spend(self) -> Spend:
        """What a step or a watch has spent."""
        raise NotImplementedError

    def saw(self, event: Event) -> None:
        """A step inside this watch has ended, and this event sums it up."""

    def yielded(self, item: object) -> None:
        """The code is a generator or returned a stream, and this came out of it. Raises only an interrupt."""

    def finish(self, result: object, error: BaseException | None) -> None:
        """The code returned or raised. Raises only an interrupt, and does nothing the second time."""


class Borrowed(Scope[R]):
    """Another scope's run and step, made current somewhere else."""

    def __init__(self, origin: Scope[R], otel: Context) -> None:
        self._origin, self.otel, self.recording = origin, otel, origin.recording

    @property
    def watch(self) -> Scope[R] | None:  # type: ignore[override]
        return self._origin.watch

    @property
    def step(self) -> Scope[R] | None:  # type: ignore[override]
        return self._origin.step


current: ContextVar[Scope[Any] | None] = ContextVar("vloop_scope", default=None)

if hasattr(os, "register_at_fork"):
    # A pool's worker outlives the run in which it was forked, and must not put later work into it.
    os.register_at_fork(after_in_child=lambda: current.set(None))


class Switch:
    """Makes a scope current and undoes that. An interrupt may cut either short, so leaving twice is safe."""

    _back: tuple[Token[Any], Context] | None = None

    def enter(self, scope: Scope[Any] | None, otel: Context) -> None:
        self._back = current.set(current.get()), get_current()  # the way back, before anything changes
        current.set(scope)
        attach(otel)

    def leave(self) -> None:
        if self._back is None:
            return
        token, otel = self._back
        try:
            current.reset(token)
        except (ValueError, RuntimeError) as error:  # RuntimeError: the first try got this far
            reraise_interrupt(error)
            if isinstance(error, ValueError):  # closed by another task or the garbage collector: nothing to undo
                return
        attach(otel)  # not `detach`, which swallows interrupts
        self._back = None

    def close(self, scope: Scope[Any] | None, error: BaseException | None) -> None:
        """Leave and finish the scope. Call it again in a `finally`, for an interrupt that lands in the first call."""
        self.leave()
        if scope is not None:
            scope.finish(NOTHING, error)


class _Exit:
    """An `__exit__` that takes effect even if an interrupt lands on its first instruction, which no `try` can cover.

    `with` looks the method up before it enters and drops it when it is done, so a weak reference shows the miss.
    """

    def __get__(self, block: "Block | None", owner: type | None = None) -> Callable[..., None]:
        if block is None:
            return Block._exit
        method = partial(Block._exit, block)
        block._exit_method = weakref.ref(method, block._exit_dropped)
        return method


class Block:
    """A `with` block in which a scope is current."""

    _exit_method: object = None
    _entered: tuple[tuple[Switch, object], ...] = ()

    def _scope(self) -> tuple[Scope[Any] | None, Context]:
        raise NotImplementedError

    def _left(self, error: BaseException | None) -> None:
        """The block is over. It may be called twice."""

    def __enter__(self) -> Self:
        switch = Switch()
        try:
            switch.enter(*self._scope())
        except BaseException as error:
            switch.leave()
            self._left(error)
            raise
        self._entered, self._exit_method = (*self._entered, (switch, self._exit_method)), None
        return self

    def _exit(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._entered, (switch, _) = self._entered[:-1], self._entered[-1]
        try:
            switch.leave()
            self._left(error)
        except BaseException as interrupt:
            switch.leave()
            self._left(interrupt)
            raise

    def _exit_dropped(self, method: object) -> None:
        if self._entered and self._entered[-1][1] is method:
            self._exit(None, InterruptedError(), None)

    __exit__ = _Exit()
