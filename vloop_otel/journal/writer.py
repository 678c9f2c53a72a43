"""Appends one process's events to the journal."""

import os
import time
from collections import deque
from io import FileIO
from pathlib import Path
from typing import Final

from vloop_otel.journal import files as journal
from vloop_otel.journal import locks
from vloop_otel.journal.cap import make_room, should_check
from vloop_otel.journal.files import JOURNAL_VERSION, Header, ReportFault, Segment, encode, new_name
from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import reraise_interrupt, suppress
from vloop_otel.model.threads import real_lock

_MAX_SEGMENT: Final = 2**20
_CHECK_EVERY_S: Final = 0.1


class Writer:
    """Creates no file before its first event. Not for use across a fork: the child makes its own.

    A signal handler may record, or raise, after any call in here. So each line is one `write`, and whatever is left
    half done leaves `_room` or `_check_at` at zero, which has the next append begin it again.
    """

    def __init__(self, folder: Path, header: Header, max_bytes: int, report: ReportFault) -> None:
        self.process = new_name()
        self._folder = folder
        self._header = header
        self._max_bytes = max_bytes
        self._report = report
        self._segment_bytes = min(max_bytes // 64, _MAX_SEGMENT)
        self._mutex = real_lock()
        self._alive: FileIO | None = None
        self._locked = False
        self._segment = Segment(self.process, 0, JOURNAL_VERSION, False, folder)
        self._fd = -1
        self._opened: os.stat_result | None = None
        self._room = 0
        self._check_at = 0.0
        self._waiting: deque[bytes] = deque()
        self._busy = False  # with the waiting lines
        self._unwritten = 0  # events that no loss event counts yet
        self._losses = 0
        self._unshipped = False

    def append(self, line: bytes) -> None:
        with self._mutex:
            if self._room > 0 and time.monotonic() < self._check_at:
                self._write(line)
            else:
                self._waiting.append(line)
                self._catch_up()

    def losses(self) -> int:
        """A number that grows whenever events of this writer are lost, here or in another process."""
        with self._mutex:
            self._check_segment()
            with suppress(OSError, ValueError):
                return self._losses + (os.fstat(self._alive.fileno()).st_size if self._alive else 0)
            return self._losses

    def catch_up(self) -> bool:
        """Write the lines that an interrupt left waiting. False if they cannot be written yet."""
        with self._mutex:
            self._catch_up()
            return not self._waiting

    def mark_shipped(self) -> None:
        """Deleting the segment now would lose nothing."""
        self._unshipped = False

    def close(self) -> None:
        """From here on readers see this writer as gone. A later event starts a writer of another name."""
        with self._mutex:
            if self._busy:
                return
            if self._unwritten:
                self._waiting.append(b"")  # the next segment begins with their count
            self._catch_up()
            self.close_file()
            if self._alive:
                self.process = new_name()
                self._release_lock()

    def close_file(self) -> None:
        fd, self._fd, self._room = self._fd, -1, 0
        with suppress(OSError):
            # A program that closes every descriptor may have reused this number.
            if self._opened and os.path.samestat(os.fstat(fd), self._opened):
                os.close(fd)

    def _write(self, line: bytes) -> None:
        self._room -= len(line)
        self._unshipped = True
        try:
            if os.write(self._fd, line) < len(line):
                self._room = 0  # the reader counts the torn line; nothing may follow it
                self._losses += 1
        except OSError as error:
            self._fail(error, 1)

    def _fail(self, error: OSError, events: int) -> None:
        reraise_interrupt(error)
        self._room = 0
        self._unwritten += events
        self._losses += 1
        advice = f"Events are dropped, and counted, until {self._folder} can be written: {error.strerror}."
        self._report("the journal cannot be written", None, advice)

    def _catch_up(self) -> None:
        """Write the waiting lines, in a new segment if this one is full, broken or deleted."""
        while self._waiting and not self._busy:
            try:
                self._busy, self._check_at = True, 0.0
                self._check_segment()
                if self._room <= 0:
                    self._rotate()
                if self._waiting:  # a signal handler may have written them since the loop's test
                    self._write(self._waiting.popleft())
            except OSError as error:
                reraise_interrupt(error)
                dropped, self._waiting = self._waiting, deque()
                self._fail(error, sum(map(bool, dropped)))
            finally:
                self._busy = False
        if not self._busy:
            self._check_at = time.monotonic() + _CHECK_EVERY_S

    def _check_segment(self) -> None:
        """Let go of a segment that someone has deleted."""
        if self._room > 0:
            with suppress(OSError):
                if os.path.samestat(os.fstat(self._fd), self._segment.path.stat()):
                    return
            self._losses += self._unshipped
            self.close_file()

    def _release_lock(self) -> None:
        if alive := self._alive:
            self._losses = self.losses()
            with suppress(OSError, ValueError), alive:
                self._alive, self._locked = None, False
                locks.release(alive)

    def _rotate(self) -> None:
        self.close_file()
        lock = journal.lock_path(self._folder, self.process)
        if not (self._locked and lock.exists()):
            journal.create_folder(self._folder)
            self._release_lock()
            self._alive = locks.open_lock(lock, "a")
            locks.acquire(self._alive)  # before any segment, which is how readers learn of a writer
            self._locked = True
        self._segment = self._segment._replace(process=self.process, number=self._segment.number + 1)
        self._fd = locks.private(self._segment.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND)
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
        self._unwritten, self._room = 0, self._segment_bytes
        if self._segment.number > 1 or should_check(self._folder):
            make_room(self._folder, self._max_bytes - self._segment_bytes, self._write_dropped)

    def _write_dropped(self, event: Event) -> None:
        self._write(encode(event))
        if event["kind"] == "loss":
            self._losses += 1
            advice = (
                f"The oldest events in {self._folder} are being dropped, and counted. Fix or set the endpoint, "
                "run a vloop command there more often, or raise VLOOP_JOURNAL_MAX_BYTES."
            )
            self._report("the journal is full", None, advice)
