"""File locks that end with their process, however it dies, and that a forked child does not keep alive."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    _BINARY = os.O_BINARY
    _FAR = 2**30  # Windows locks keep readers out, so lock a byte that no file reaches

    def _lock(fd: int, shared: bool) -> None:
        os.lseek(fd, _FAR, os.SEEK_SET)
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error

    def _unlock(fd: int) -> None:
        msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    _BINARY = 0

    def _lock(fd: int, shared: bool) -> None:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _unlock(fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_UN)


_held: set["Lock"] = set()


def open_private(path: Path, flags: int) -> int:
    return os.open(path, flags | _BINARY, 0o600)


class Lock:
    """Holds `path` from construction to `release`. Raises BlockingIOError at once if another holds it."""

    def __init__(self, path: Path, *, create: bool = False, shared: bool = False) -> None:
        self._fd = open_private(path, (os.O_RDONLY if shared else os.O_RDWR) | (os.O_CREAT if create else 0))
        _held.add(self)
        try:
            _lock(self._fd, shared)
        except BlockingIOError:
            self.release()
            raise
        except OSError:
            # A file system without locks. Every writer then looks alive, so nothing is taken from under one.
            if shared:
                self.release()
                raise

    def release(self) -> None:
        if self in _held:
            _held.discard(self)
            with suppress(OSError):
                _unlock(self._fd)
            with suppress(OSError):
                os.close(self._fd)


def is_held(path: Path) -> bool:
    try:
        Lock(path, shared=True).release()
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _forget_inherited() -> None:
    # Closed but not unlocked: the lock is shared with the parent, which still needs it.
    while _held:
        with suppress(OSError):
            os.close(_held.pop()._fd)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_inherited)
