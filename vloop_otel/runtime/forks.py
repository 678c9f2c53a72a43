"""Keeps a fork away from the moments at which the shipping thread would leave the child a lock that nobody frees."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

_WAIT_S: Final = 5.0  # the thread that forks may itself hold an import that the shipping thread waits for

_gate = threading.RLock()
_hazards: set[object] = set()
_spoiled = False


@contextmanager
def spoils_children() -> Iterator[None]:
    """A child forked during this block leaves its shipping to others."""
    token = object()
    _hazards.add(token)
    try:
        yield
    finally:
        _hazards.discard(token)


@contextmanager
def held_off() -> Iterator[None]:
    """A fork waits for this block, which may import but must not wait for the network."""
    with _gate, spoils_children():
        yield


def can_ship() -> bool:
    return not _spoiled


def _before() -> None:
    _gate.acquire(timeout=_WAIT_S)


def _in_parent() -> None:
    with suppress(RuntimeError):  # the wait timed out
        _gate.release()


def _in_child() -> None:
    global _gate, _spoiled
    _gate = threading.RLock()
    _spoiled = _spoiled or bool(_hazards)


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
