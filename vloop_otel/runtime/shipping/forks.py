"""Keeps a fork away from the moments at which the shipping thread would leave the child a lock that nobody frees."""

import logging  # noqa: F401  (its fork hook takes a lock that imports need, so it must run after ours)
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vloop_otel.model.threads import real_lock

_gate = real_lock()
_deadlines: list[float] = []
_unsafe = False


@contextmanager
def held_off(seconds: float = 5.0) -> Iterator[None]:
    """A fork waits for the first `seconds` of this block. A child forked later in it leaves its shipping to others.

    There is a limit even for imports, since the thread that forks may hold a module that the block waits for.
    """
    with _gate:
        _deadlines.append(time.monotonic() + seconds)
        try:
            yield
        finally:
            _deadlines.pop()


def can_ship() -> bool:
    return not _unsafe


def _before() -> None:
    while not _gate.acquire(blocking=False):
        if any(time.monotonic() > deadline for deadline in _deadlines[:]) or _gate.acquire(timeout=0.01):
            return


def _in_parent() -> None:
    with suppress(RuntimeError):  # the wait ran out
        _gate.release()


def _in_child() -> None:
    global _gate, _deadlines, _unsafe
    _unsafe = _unsafe or bool(_deadlines)
    _gate, _deadlines = real_lock(), []


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
