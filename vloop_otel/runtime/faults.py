"""Containment of our own faults: counted always, logged once, never raised into the user's program.

An interrupt, such as a signal handler's exception, is no fault of ours and always goes on to the program. So on the
user's thread an `except` either hands its error to `contain`, or begins with `reraise_interrupt`.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import copy_context

from vloop_otel.model.interrupts import reraise_interrupt, suppress

log = logging.getLogger("vloop_otel")

counts: Counter[str] = Counter()
observers: list[Callable[[str], None]] = []  # called with each cause, for the fault metric

_LOG_WAIT_S = 1.0  # a log handler may need a lock that the calling thread holds


def contain(cause: str, error: BaseException | None = None, advice: str = "") -> None:
    """Count a fault, and log the first of each cause. `cause` is a fixed phrase, since it becomes a metric label.

    Raises `error` instead if it is an interrupt.
    """
    reraise_interrupt(error)
    counts[cause] += 1
    if counts[cause] == 1:
        _warn(f"vloop: {cause}. {advice or 'Your program is not affected.'}", error)
    for observer in observers:
        with suppress(Exception):  # a metric that fails has nowhere left to be reported
            observer(cause)


class contained(ContextDecorator):
    """`contain` for a `with` block or a function. The hot path uses `try`, which costs nothing."""

    def __init__(self, cause: str, advice: str = "") -> None:
        self._cause, self._advice = cause, advice

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            contain(self._cause, error, self._advice)
        return isinstance(error, Exception)


def _warn(message: str, error: BaseException | None) -> None:
    """Log from another thread, since `logging` swallows whatever is raised while a handler writes."""

    def write() -> None:
        with suppress(Exception):
            log.warning("%s", message, exc_info=error)

    thread = threading.Thread(target=copy_context().run, args=(write,), name="vloop-log", daemon=True)
    with suppress(Exception):
        thread.start()
        thread.join(_LOG_WAIT_S)
        return
    if thread.ident is None:  # out of threads, or the interpreter is exiting
        write()
