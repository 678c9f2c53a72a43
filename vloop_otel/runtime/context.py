"""What is current in this thread or task: the run, the step and the span."""

import os
from contextvars import ContextVar, Token
from enum import Enum
from typing import TYPE_CHECKING, Any, Final

from opentelemetry.context import Context, attach, detach

if TYPE_CHECKING:
    from vloop_otel.runtime.state.recording import Recording
    from vloop_otel.runtime.state.steps import Step
    from vloop_otel.runtime.state.watch import Watch


class _Nothing(Enum):  # so that it is itself again after pickling
    NOTHING = "nothing"


NOTHING: Final[Any] = _Nothing.NOTHING  # no value at all, where None would be one

Tokens = tuple[Token["Scope | None"], Token[Context]]


class Scope:
    """A stretch of the user's code that we observe."""

    __slots__ = ("otel",)

    follows_streams = False  # whether a stream that the call returns is part of it

    otel: Context
    recording: "Recording"
    step: "Step | None" = None  # the step that is under way here, if one is
    watch: "Watch | None" = None

    @property
    def spender(self) -> "Step | Watch | None":
        """What spend that is reported here belongs to; None for the run itself."""
        return self.step or self.watch

    def yielded(self, item: object) -> None:
        """The code is a generator or returned a stream, and this came out of it. Never raises."""

    def finish(self, result: object, error: BaseException | None) -> None:
        """The code returned or raised. Never raises, and does nothing the second time."""


class Borrowed(Scope):
    """Another scope's run and step, made current somewhere else."""

    __slots__ = ("_origin", "recording", "watch")

    def __init__(self, origin: Scope, otel: Context) -> None:
        self._origin, self.otel, self.recording, self.watch = origin, otel, origin.recording, origin.watch

    @property
    def step(self) -> "Step | None":  # type: ignore[override]
        return self._origin.step


current: ContextVar[Scope | None] = ContextVar("vloop_scope", default=None)

if hasattr(os, "register_at_fork"):
    # A pool's worker outlives the run in which it was forked, and must not put later work into it.
    os.register_at_fork(after_in_child=lambda: current.set(None))


def enter(scope: Scope | None, otel: Context) -> Tokens:
    return current.set(scope), attach(otel)


def leave(tokens: Tokens) -> None:
    try:
        current.reset(tokens[0])
    except ValueError:  # closed from another task or by the garbage collector, where there is nothing to undo
        return
    detach(tokens[1])
