"""What is current in this thread or task: the run, the step and the span."""

import os
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Final

from opentelemetry.context import Context, attach, detach

if TYPE_CHECKING:
    from vloop_otel.runtime.recording import Recording
    from vloop_otel.runtime.steps import Step

NOTHING: Final[Any] = object()  # no value at all, where None would be one

Tokens = tuple[Token["Scope | None"], Token[Context]]


class Scope:
    """A stretch of the user's code that we observe. This base class only makes a run current."""

    __slots__ = ("otel", "recording", "step")

    follows_streams = False  # whether a stream that the call returns is part of it

    def __init__(self, recording: "Recording", step: "Step | None", otel: Context) -> None:
        self.recording = recording
        self.step = step
        self.otel = otel

    def yielded(self, item: object) -> None:
        """The code is a generator or returned a stream, and this came out of it. Never raises."""

    def finish(self, result: object, error: BaseException | None) -> None:
        """The code returned or raised. Never raises, and does nothing the second time."""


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
