"""Keeps a fork away from the moments at which the shipping thread would leave the child a lock that nobody frees."""

import logging  # noqa: F401  (its fork hook takes a lock that imports need, so it must run after ours)
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from vloop_otel.model.threads import real_lock

_CANCELLING_S = 1.0


@dataclass
class Hold:
    deadline: float
    cancel: Callable[[], None] | None = None  # ends the block early; called by the thread that is about to fork


_gate = real_lock()
_holds: list[Hold] = []
_unsafe = False


@contextmanager
def held_off(seconds: float = 5.0) -> Iterator[Hold]:
    """A fork waits for the first `seconds` of this block, and then cancels it if it can.

    A child forked inside it leaves its shipping to others. There is a limit even for imports, since the thread that
    forks may hold a module that the block waits for.
    """
    with _gate:
        _holds.append(hold := Hold(time.monotonic() + seconds))
        try:
            yield hold
        finally:
            _holds.pop()


def can_ship() -> bool:
    return not _unsafe


def _before() -> None:
    while not _gate.acquire(timeout=0.01):
        for hold in _holds[:]:
            if time.monotonic() > hold.deadline:
                if (cancel := hold.cancel) is None:
                    return
                hold.cancel, hold.deadline = None, time.monotonic() + _CANCELLING_S
                cancel()


def _in_parent() -> None:
    with suppress(RuntimeError):  # the wait ran out
        _gate.release()


def _in_child() -> None:
    global _gate, _holds, _unsafe
    _unsafe = _unsafe or bool(_holds)
    _gate, _holds = real_lock(), []


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
