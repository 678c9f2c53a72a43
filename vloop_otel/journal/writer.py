"""Appends one process's events to the journal."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import orjson

from vloop_otel.journal import files as journal
from vloop_otel.journal.cap import make_room, takes_a_turn
from vloop_otel.journal.files import JOURNAL_VERSION, Header, Segment
from vloop_otel.journal.locks import Lock, open_private
from vloop_otel.model.events import Event
from vloop_otel.runtime.faults import contain

_MAX_SEGMENT: Final = 2**20
_CHECK_EVERY_S: Final = 0.1


def new_name() -> str:
    """Sorts by age. A process id alone repeats, above all in containers."""
    return f"{time.time_ns() // 1000:013x}-{os.getpid()}-{os.urandom(4).hex()}"


def encode(event: Event) -> bytes:
    try:
        return orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:
        # Text from a file name or a subprocess can hold lone surrogates, and numbers can be numpy's.
        plain = {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in event.items()}
        return orjson.dumps(plain, default=float, option=orjson.OPT_APPEND_NEWLINE)


def create_folder(folder: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)


class Writer:
    """Creates no file before its first event. Not for use across a fork: the child makes its own."""

    def __init__(self, folder: Path, header: Header, max_bytes: int) -> None:
        self.process = new_name()
        self._folder = folder
        self._header = header
        self._max_bytes = max_bytes
        self._segment_bytes = min(max_bytes // 64, _MAX_SEGMENT)
        self._mutex = threading.RLock()  # a signal handler or a finalizer may record in the middle of a record
        self._alive: Lock | None = None
        self._segment = Segment(self.process, 0, JOURNAL_VERSION, False, folder)
        self._fd = -1
        self._opened: os.stat_result | None = None
        self._room = 0
        self._check_at = 0.0
        self._deferred: list[bytes] | None = None  # a list while the segment is being changed
        self._unwritten = 0

    def append(self, line: bytes) -> None:
        with self._mutex:
            if self._deferred is not None:
                self._deferred.append(line)
            elif self._room > 0 and time.monotonic() < self._check_at:
                self._write(line)
            else:
                self._tend([line])

    def close(self) -> None:
        """From here on readers see this writer as gone. A later event starts a writer of another name."""
        with self._mutex:
            if self._deferred is not None:
                return
            if self._unwritten:
                self._tend([])
            self._room = 0
            self.close_file()
            if self._alive:
                self._alive.release()
                self._alive = None
                self.process = new_name()

    def close_file(self) -> None:
        fd, self._fd = self._fd, -1
        with suppress(OSError):
            # A program that closes every descriptor may have reused this number.
            if self._opened and os.path.samestat(os.fstat(fd), self._opened):
                os.close(fd)

    def _write(self, line: bytes) -> None:
        self._room -= len(line)
        try:
            if os.write(self._fd, line) < len(line):
                self._room = 0  # the reader counts the torn line; nothing may follow it
        except OSError as error:
            self._fail(1, error)

    def _fail(self, events: int, error: OSError) -> None:
        self._room = 0
        self._unwritten += events
        advice = f"Events are dropped, and counted, until {self._folder} can be written: {error.strerror}."
        contain("the journal cannot be written", None, advice)

    def _tend(self, lines: list[bytes]) -> None:
        """Write `lines`, in a new segment if this one is full, broken or deleted."""
        self._deferred = lines
        try:
            self._check_at = time.monotonic() + _CHECK_EVERY_S
            if self._room <= 0 or not self._in_place():
                self._rotate()
        except OSError as error:
            self._fail(len(lines), error)
            lines.clear()
        finally:
            self._deferred = None
            for line in lines:
                self._write(line)

    def _in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._fd), self._segment.path.stat())
        except OSError:
            return False

    def _rotate(self) -> None:
        self._room = 0
        self.close_file()
        lock = journal.lock_path(self._folder, self.process)
        if self._alive is None or not lock.exists():
            create_folder(self._folder)
            if self._alive:
                self._alive.release()
            self._alive = Lock(lock, create=True)  # before any segment, which is how readers learn of a writer
        self._segment = self._segment._replace(process=self.process, number=self._segment.number + 1)
        self._fd = open_private(self._segment.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        self._opened = os.fstat(self._fd)
        now = time.time_ns()
        start = self._header._replace(ts=now).line()
        if self._unwritten:
            start += encode(journal.loss_event(self._segment.name, "write_failed", self._unwritten, now))
        try:
            while start:
                start = start[os.write(self._fd, start) :]
        except OSError:
            self._segment.remove()
            raise
        self._unwritten = 0
        self._room = self._segment_bytes
        if self._segment.number > 1 or takes_a_turn(self._folder):
            make_room(self._folder, self._max_bytes - self._segment_bytes, lambda event: self._write(encode(event)))
