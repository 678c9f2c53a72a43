"""Threads, locks and waits that behave alike whether or not gevent or eventlet has patched the program, and whenever.

Background work runs on a real thread: a greenlet would stall the hub while it computes, and would live on in a forked
child. The program's own side waits by yielding, and shares only real locks and queues with that thread.
"""

import _thread
import sys
import time
from _queue import Empty, SimpleQueue  # gevent replaces the one in `queue`
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar, cast

__all__ = ["SimpleQueue", "is_patched", "prepare_hub", "real_lock", "receive", "start_real_thread"]

T = TypeVar("T")

_POLL_S: Final = 0.005
_LINGER_S: Final = 600


def _patcher(function: object) -> str:
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    return library if library in ("gevent", "eventlet") else ""


def is_patched() -> bool:
    """Whether the program's locks are made for greenlets, so that a real thread must keep away from them."""
    return bool(_patcher(_thread.start_new_thread))


def prepare_hub() -> None:
    """Call before giving a real thread work. Two threads that make gevent's first hub at once deadlock in imports."""
    if "gevent" in sys.modules and _patcher(_thread.start_new_thread) == "gevent":
        sys.modules["gevent"].get_hub()


def start_real_thread(function: Callable[[], object]) -> None:
    """Starts a daemon. It is no `threading.Thread`, which fails as it ends if the program was patched meanwhile."""

    def run() -> None:
        function()
        if is_patched():  # greenlet can crash a process that exits just as a thread with greenlets ends
            receive(SimpleQueue[None](), _LINGER_S, yielding=False)

    start = _thread.start_new_thread
    if _patcher(start) == "gevent":
        start = sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")
    elif _patcher(start) == "eventlet":
        start = sys.modules["eventlet.patcher"].original("_thread").start_new_thread
    start(run, ())


class _HiddenLock:
    """eventlet swaps each RLock that it can find for one that fails across threads. It does not look in slots."""

    __slots__ = ("__enter__", "__exit__", "acquire", "release")

    def __init__(self) -> None:
        lock = _thread.RLock()
        for name in self.__slots__:
            setattr(self, name, getattr(lock, name))


def real_lock() -> _thread.RLock:
    """A reentrant lock between real threads. It does not keep out other greenlets of the thread that holds it."""
    return cast(_thread.RLock, _HiddenLock())


def receive(queue: "SimpleQueue[T]", timeout: float, *, yielding: bool = True) -> T | None:
    """The queue's next item, or None after `timeout` seconds. Safe in a signal handler.

    The program's greenlets run meanwhile. A real thread of ours has none, and turns `yielding` off.
    """
    deadline = time.monotonic() + timeout
    while yielding and _can_yield() and queue.empty() and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    with suppress(Empty):
        return queue.get(timeout=min(max(deadline - time.monotonic(), 0.0), _thread.TIMEOUT_MAX))
    return None


def _can_yield() -> bool:
    """The hub itself cannot, and that is where a signal handler runs while the program is idle."""
    if not (library := _patcher(time.sleep)):
        return False
    hub = sys.modules["gevent"].get_hub() if library == "gevent" else sys.modules["eventlet.hubs"].get_hub().greenlet
    return sys.modules["greenlet"].getcurrent() is not hub
