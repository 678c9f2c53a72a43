"""The journal's files. docs/operations/delivery.md specifies them; version 1 must open in every later release."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final, Literal, NamedTuple

import orjson

from vloop_otel.journal.locks import is_held, private
from vloop_otel.model.events import EVENT_VERSION, MAX_COUNT, MAX_TIME, Event
from vloop_otel.model.interrupts import reraise_interrupt, suppress
from vloop_otel.model.validation import MAX_NAME

JOURNAL_VERSION: Final = 1
HEADER_START: Final = b'{"journal":'

# The two readers keep separate places, so that a local command never takes events away from a backend.
Mark = Literal["sent", "stored"]
MARKS: Final[tuple[Mark, ...]] = ("sent", "stored")

# `unsent` events were dropped at the cap after a command had stored them: only the backend lacks them.
LossCause = Literal["journal_full", "unsent", "write_failed", "torn_line", "malformed", "refused", "rejected"]

# Takes a fault's cause, its exception if there is one, and advice.
ReportFault = Callable[[str, BaseException | None, str], None]

_NAME: Final = re.compile(r"([\w-]+)\.([0-9]+)\.v([0-9]+)\.(jsonl|refused)")


class Header(NamedTuple):
    service: str = ""
    destination: str = ""  # a hash of where the writer ships to; empty if nowhere
    ts: int = 0

    def line(self) -> bytes:
        return orjson.dumps({"journal": JOURNAL_VERSION, **self._asdict()}, option=orjson.OPT_APPEND_NEWLINE)

    @classmethod
    def parse(cls, line: bytes) -> "Header":
        """A damaged header reads as the defaults, so that the events below it still count."""
        with suppress(ValueError):
            match orjson.loads(line):
                case {"journal": _, "service": str(service), "destination": str(destination), "ts": int(ts)}:
                    return cls(service[:MAX_NAME], destination, ts if 0 < ts <= MAX_TIME else 0)
        return cls()


class Cursor(NamedTuple):
    offset: int = 0
    finished: int = 0  # 1 once the segment is closed and read to its end
    skipped: int = 0  # the lowest event version that was passed over as too new; 0 if none


class Segment(NamedTuple):
    """One file of one writer."""

    process: str
    number: int
    version: int
    refused: bool
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.process}.{self.number}"

    @property
    def path(self) -> Path:
        return self._file("refused" if self.refused else "jsonl")

    def cursor(self, mark: Mark) -> Cursor:
        """How far a reader has come. Any doubt gives the start, since replay is harmless."""
        with suppress(OSError, ValueError):
            offset, finished, skipped = (abs(int(word)) for word in self._file(mark).read_bytes().split())
            if not 0 < skipped <= EVENT_VERSION:
                return Cursor(offset, finished, skipped)
        return Cursor()

    def save(self, mark: Mark, cursor: Cursor) -> None:
        with open(private(self._file(mark), os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(b"%20d %d %20d\n" % cursor)  # a fixed width replaces the last one whole

    def remove(self) -> None:
        for mark in MARKS:
            self._file(mark).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.v{self.version}.{suffix}"


class Backlog(NamedTuple):
    files: int  # segments with something that no reader has taken
    bytes: int
    oldest: float | None  # when the oldest of them was last written, in epoch seconds
    refused_files: int
    newer_files: int


def new_name() -> str:
    """A writer's name. It sorts by age. A process id alone repeats, above all in containers."""
    return f"{time.time_ns() // 1000:013x}-{os.getpid()}-{os.urandom(4).hex()}"


def encode(event: Event) -> bytes:
    try:
        return orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError as error:
        reraise_interrupt(error)
    # Text from a file name or a subprocess can hold lone surrogates, and numbers can be numpy's.
    plain = {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in event.items()}
    return orjson.dumps(plain, default=float, option=orjson.OPT_APPEND_NEWLINE)


def create_folder(folder: Path) -> None:
    # Not `exist_ok`, which would swallow a signal handler's OSError.
    for path in folder.parent, folder:
        with suppress(FileExistsError):
            path.mkdir(0o700, parents=True)


def journal_folder(directory: Path) -> Path:
    return directory / "journal"


def lock_path(folder: Path, process: str) -> Path:
    return folder / f"{process}.lock"


def is_alive(folder: Path, process: str) -> bool:
    return is_held(lock_path(folder, process))


def note_loss(folder: Path, process: str) -> None:
    """Let a live writer know, for its next flush, that some of its events were lost: its lock file grows by a byte."""
    with suppress(OSError):
        path = lock_path(folder, process)
        os.truncate(path, path.stat().st_size + 1)


def segments(folder: Path) -> list[Segment]:
    """Every segment, the oldest writer's first. Other files are none of ours."""
    names = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        names = [_NAME.fullmatch(entry.name) for entry in entries if entry.is_file(follow_symlinks=False)]
    return sorted(Segment(name[1], int(name[2]), int(name[3]), name[4] == "refused", folder) for name in names if name)


def backlog(directory: Path) -> Backlog:
    """What waits in the journal under `directory`, without changing it."""
    found = segments(journal_folder(directory))
    waiting = []
    for segment in found:
        if segment.refused or segment.version > JOURNAL_VERSION:
            continue
        with suppress(OSError), segment.path.open("rb") as file:
            mark: Mark = "sent" if Header.parse(file.readline()).destination else "stored"
            status = os.fstat(file.fileno())
            if (left := status.st_size - max(segment.cursor(mark).offset, file.tell())) > 0:
                waiting.append((left, status.st_mtime))
    return Backlog(
        files=len(waiting),
        bytes=sum(left for left, _ in waiting),
        oldest=min((written for _, written in waiting), default=None),
        refused_files=sum(segment.refused for segment in found),
        newer_files=sum(segment.version > JOURNAL_VERSION for segment in found),
    )


def loss_event(name: str, cause: LossCause, count: int, ts: int) -> Event:
    """`name` says which loss this is, so that a second report of it has the same id."""
    count = min(count, MAX_COUNT)
    return {"v": EVENT_VERSION, "kind": "loss", "id": f"{cause}-{name}", "ts": ts, "error": cause, "count": count}


def exit_event(process: str, ts: int) -> Event:
    return {"v": EVENT_VERSION, "kind": "exit", "id": f"exit-{process}", "ts": ts, "process": process}


def may_hold_events(directory: Path) -> bool:
    try:
        return any(journal_folder(directory).iterdir())
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
