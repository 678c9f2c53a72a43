"""Distinguishes an exception that interrupted our code from one that our code caused.

Time limits (Celery's, RQ's, timeout decorators) raise an ordinary exception wherever the thread happens to be. It is
meant for the user's program, so every `except` that can run on the user's thread lets it through. Its type says
nothing, but its traceback does, and reading that costs nothing until something is raised.
"""

import contextlib
import inspect
import signal
from itertools import pairwise
from opcode import opmap
from queue import Empty
from traceback import walk_tb
from types import FrameType, FunctionType, TracebackType
from typing import NoReturn

_RAISED_BARE_BY_C = (StopIteration, StopAsyncIteration, MemoryError, Empty)
_GREENLET_SWITCHES = ("switch", "_greenlet_switch")


def reraise_interrupt(error: BaseException | None) -> None:
    """Raise the caught `error` again if it came from outside, or else the interrupt that a library wrapped in it."""
    if (interrupt := interrupt_in(error)) is not None:
        raise_interrupt(interrupt)


def raise_interrupt(interrupt: BaseException) -> NoReturn:
    """This frame in its traceback marks it for every `except` further out."""
    raise interrupt


def interrupt_in(error: BaseException | None) -> BaseException | None:
    if error is None or error.__traceback__ is None:
        return None
    catcher, seen = error.__traceback__.tb_frame, set()
    while error is not None and id(error) not in seen and (traceback := error.__traceback__) is not None:
        if not _is_beneath(traceback.tb_frame, catcher):
            break  # the program was already handling this one when it called us
        if _from_signal_handler(traceback) or _thrown_in(error, traceback):
            return error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


class suppress(contextlib.suppress):
    """`contextlib.suppress` that lets interrupts through."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if suppressed := super().__exit__(kind, error, traceback):
            reraise_interrupt(error)
        return suppressed


def _is_beneath(frame: FrameType | None, caller: FrameType) -> bool:
    while frame is not None and frame is not caller:
        frame = frame.f_back
    return frame is caller


def _from_signal_handler(traceback: TracebackType) -> bool:
    """A handler is called with a signal's number and the frame that it interrupts."""
    for (interrupted, _), (frame, _) in pairwise(walk_tb(traceback)):
        if frame.f_code is raise_interrupt.__code__:
            return True
        names, rest, _, values = inspect.getargvalues(frame)
        extra = values.get(rest or "")
        arguments = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
        if any(second is interrupted and type(first) in (int, signal.Signals) for first, second in pairwise(arguments)):
            return True
        if any(name and name not in values for name in (*names, rest)):  # `del signum, frame`
            handlers = map(signal.getsignal, signal.valid_signals())
            if any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers):
                return True
    return False


def _thrown_in(error: BaseException, traceback: TracebackType) -> bool:
    """Whether another thread or greenlet threw it, which shows in that no `raise` statement did."""
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    code, at, kind = traceback.tb_frame.f_code, traceback.tb_lasti, type(error)
    if code.co_code[at : at + 1] == bytes([opmap["RAISE_VARARGS"]]) or isinstance(error, _RAISED_BARE_BY_C):
        return False
    if code.co_name.rpartition(".")[2] in _GREENLET_SWITCHES:
        return not isinstance(error, OSError)  # a socket's own timeout arrives in the same way
    # C code gives its errors a message, whereas PyThreadState_SetAsyncExc can only call a class with no arguments.
    if not error.args or isinstance(kind.__init__, FunctionType):
        with suppress(Exception):
            return kind().args == error.args
    return False
