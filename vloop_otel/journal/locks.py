"""File locks that end with their process, however it dies, and that a forked child does not keep alive.

A lock is an open file, so a `with` block frees it in one step that no signal handler's exception can cut short.
`filelock` has neither shared locks nor that property.
"""

import os
import sys
from io import FileIO
from pathlib import Path

from vloop_otel.model.interrupts import reraise_interrupt, suppress

if sys.platform == "win32":
    import msvcrt

    _FAR = 2**30  # Windows locks keep readers out, so lock a byte that no file reaches

    def _lock(file: FileIO, shared: bool) -> None:
        file.seek(_FAR)
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error

    def _unlock(file: FileIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(file: FileIO, shared: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _unlock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)


_opened: set[FileIO] = set()


def private(path: str | Path, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)


def open_lock(path: Path, mode: str = "r+") -> FileIO:
    """A file that can be locked, and is not yet."""
    _opened.difference_update([file for file in list(_opened) if file.closed])
    _opened.add(file := FileIO(path, mode, opener=private))
    return file


def acquire(file: FileIO) -> None:
    """Raises BlockingIOError at once if another holds the lock."""
    try:
        _lock(file, shared=False)
    except BlockingIOError:
        raise
    except OSError as error:
        # A file system without locks. Every writer then looks alive, so nothing is taken from under one.
        reraise_interrupt(error)


def release(file: FileIO) -> None:
    """Unlocks before closing, since a server written in C may have forked a child that still has the file open."""
    with suppress(OSError, ValueError), file:
        _unlock(file)


def is_held(path: Path) -> bool:
    try:
        with open_lock(path, "r") as file:
            _lock(file, shared=True)
    except OSError as error:
        reraise_interrupt(error)
        return not isinstance(error, FileNotFoundError)
    return False


def _forget_inherited() -> None:
    # Closed but not unlocked: the lock is shared with the parent, which still needs it.
    while _opened:
        with suppress(OSError):
            _opened.pop().close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_inherited)
