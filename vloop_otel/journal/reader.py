"""Reads the journal in batches, for a shipper or a command, and moves on only once a batch has been delivered."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Final

import orjson

from vloop_otel.journal import files as journal
from vloop_otel.journal.files import JOURNAL_VERSION, MARKS, Cursor, Header, LossCause, Mark, Segment
from vloop_otel.journal.locks import acquire, is_held, open_lock, release
from vloop_otel.model.events import MAX_COUNT, Event
from vloop_otel.model.validation import MalformedEventError, NewerEventError, well_typed
from vloop_otel.reasons.deferred import add_fingerprint

_MAX_CLAIMS: Final = 64  # each is an open file
_STRAY_AFTER_S: Final = 3600
_TIME: Final = re.compile(rb'"ts":([1-3][0-9]{18})[,}]')


def _time_at(file: BinaryIO) -> int:
    """The last time written before the present place. It is a part of a loss's key, so a replay must find it again."""
    end = file.tell()
    start = file.seek(max(end - 4096, 0))
    times = _TIME.findall(file.read(end - start))
    return int(times[-1]) if times else 0


class Drain:
    """One pass over what the journal holds when the pass begins.

    An exception from `deliver` ends the pass, and that batch is read again by the next one. It returns True if it
    gave up on some of the events.
    """

    def __init__(
        self,
        folder: Path,
        mark: Mark,
        deliver: Callable[[list[Event]], bool | None],
        *,
        batch_bytes: int,
        destination: str = "",
        process: str = "",
    ) -> None:
        """A shipper gives its `destination` and its own `process`: it leaves live writers that ship elsewhere."""
        self.notes: set[str] = set()  # what was left unread, and why
        self.complete = True  # false if another shipper was busy with a file that this one must see sent
        self._folder = folder
        self._mark = mark
        self._deliver = deliver
        self._batch_bytes = batch_bytes
        self._destination = destination
        self._process = process
        self._events: list[Event] = []
        self._bytes = 0
        self._damaged = False
        self._claims: list[FileIO] = []
        self._read: list[tuple[Segment, Cursor, bool, bool]] = []  # how far; whether to remove it; and its lock too

    def run(self, *, own_only: bool = False) -> "Drain":
        # Liveness is settled before the listing that is read, so a dead writer's last segment is truly its last.
        writers = {self._process} if own_only else {segment.process for segment in journal.segments(self._folder)}
        alive = {process: journal.is_alive(self._folder, process) for process in writers}
        found = [s for s in journal.segments(self._folder) if s.process in alive and not s.refused]
        try:
            for process, group in groupby(found, lambda segment: segment.process):
                self._take_writer(list(group), alive[process])
            self._commit()
        finally:
            self._release()
        if not own_only:
            self._sweep({segment.process for segment in found})
        return self

    def _take_writer(self, segments: list[Segment], alive: bool) -> None:
        if (version := max(segment.version for segment in segments)) > JOURNAL_VERSION:
            self.notes.add(
                f"{self._folder} holds files of journal version {version}, which need a later release of vloop-otel "
                f"(this one reads up to version {JOURNAL_VERSION}); upgrade it and they will be taken in"
            )
            return
        for segment in segments:
            if len(self._claims) >= _MAX_CLAIMS:
                self._commit()
            try:
                file = segment.path.open("rb")
            except FileNotFoundError:
                continue
            except OSError as error:
                self.notes.add(f"{segment.path} cannot be read ({error.strerror}); run as the user that wrote it")
                return
            with file:
                if not self._take_segment(segment, file, alive, last=segment is segments[-1]):
                    return  # in order or not at all: an exit must not overtake the ends of its runs

    def _take_segment(self, segment: Segment, file: BinaryIO, alive: bool, last: bool) -> bool:
        header = Header.parse(file.readline())
        shipping = self._mark == "sent"
        # A segment is empty if its writer was interrupted as it opened it. That must not hide the later ones.
        if shipping and alive and file.tell() and header.destination != self._destination:
            return False
        claim = None
        try:
            claim = open_lock(segment.path)
            acquire(claim)
        except FileNotFoundError:
            return True
        except OSError:
            # A command reads on regardless: it cannot wait for a backend, and storing twice is harmless.
            if claim:
                claim.close()
            if shipping:
                self.complete &= alive and segment.process != self._process
                return False
        try:
            self._read_segment(segment, file, header, closed=not (alive and last), final=last and not alive)
        finally:
            if claim:
                self._claims.append(claim)
        return True

    def _read_segment(self, segment: Segment, file: BinaryIO, header: Header, closed: bool, final: bool) -> None:
        before = segment.cursor(self._mark)
        status = os.fstat(file.fileno())
        if not status.st_nlink:
            return  # another reader finished it just now
        offset, _, skipped = before if before.offset <= status.st_size else Cursor()
        file.seek(offset)
        while offset < status.st_size and (line := file.readline()):
            if not (closed or line.endswith(b"\n")):
                break  # still being written
            try:
                self._add(well_typed(orjson.loads(line)), header)
            except NewerEventError as error:
                skipped = min(skipped or MAX_COUNT, error.version)
            except ValueError as error:
                if line.strip() and not line.startswith(journal.HEADER_START):
                    cause: LossCause = "malformed" if isinstance(error, MalformedEventError) else "torn_line"
                    ts = _time_at(file) or header.ts or status.st_mtime_ns
                    self._add(journal.loss_event(f"{segment.name}.{offset}", cause, 1, ts), header)
                    self._damaged = True
            offset += len(line)
            self._bytes += len(line)
            if self._bytes >= self._batch_bytes:
                self._read.append((segment, Cursor(offset, 0, skipped), False, False))
                self._commit()
        if skipped:
            self.notes.add(f"{self._folder}: {NewerEventError(skipped)}")
        cursor = Cursor(offset, int(closed), skipped)
        if final and cursor != before:
            self._add(journal.exit_event(segment.process, status.st_mtime_ns), header)
        remove = closed and not skipped and (self._mark == "sent" or not header.destination)
        if remove or cursor != before:
            self._read.append((segment, cursor, remove, final))

    def _add(self, event: Event, header: Header) -> None:
        if self._mark == "stored" and event["kind"] == "loss" and event.get("error") == "unsent":
            return
        event.setdefault("service", header.service)
        if "reason" in event:
            with suppress(Exception):  # a rejection without a cause still counts, and blocks no other event
                add_fingerprint(event)
        self._events.append(event)

    def _commit(self) -> None:
        if self._events and (self._deliver(self._events) or self._damaged):
            for process in {self._process, *(segment.process for segment, *_ in self._read)}:
                journal.note_loss(self._folder, process)
        for segment, cursor, remove, final in self._read:
            try:
                if not remove:
                    segment.save(self._mark, cursor)
                    continue
                segment.remove()
                if final:
                    journal.lock_path(self._folder, segment.process).unlink(missing_ok=True)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.notes.add(f"{self._folder} cannot be changed ({error.strerror}), so its events will be read again")
        self._events, self._bytes, self._read, self._damaged = [], 0, [], False
        self._release()

    def _release(self) -> None:
        while self._claims:
            release(self._claims.pop())

    def _sweep(self, writers: set[str]) -> None:
        """Remove the locks and cursors that a crash or a race left without a segment."""
        with suppress(OSError):
            for name in os.listdir(self._folder):
                if name.partition(".")[0] not in writers and name.rpartition(".")[2] in ("lock", *MARKS):
                    path = self._folder / name
                    if time.time() - path.stat().st_mtime > _STRAY_AFTER_S and not is_held(path):
                        path.unlink()
