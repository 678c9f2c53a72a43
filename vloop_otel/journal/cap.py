"""Keeps the journal under its byte cap by dropping the oldest segments, and says how much went."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

import orjson

from vloop_otel.journal import files as journal
from vloop_otel.journal.files import JOURNAL_VERSION, Header, LossCause, Segment
from vloop_otel.journal.locks import acquire, open_lock
from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import suppress
from vloop_otel.model.validation import well_typed

_LOSS: Final = b'"kind":"loss"'
_EXIT: Final = b'"kind":"exit"'
_CROWDED: Final = 65_536  # the size of a folder with the names of some hundreds of writers


def should_check(folder: Path) -> bool:
    """Whether a new writer should check the cap. In a crowded folder few do, or each start would cost ever more."""
    return int.from_bytes(os.urandom(4)) % (folder.stat().st_size // _CROWDED + 1) == 0


def make_room(folder: Path, max_bytes: int, record: Callable[[Event], None]) -> None:
    """Drop segments until the rest fit. The newest events matter most to whoever is on call."""
    found = [segment for segment in journal.segments(folder) if segment.version <= JOURNAL_VERSION]
    sizes = []
    for segment in found:
        with suppress(OSError):
            status = segment.path.stat()
            sizes.append((not segment.refused, status.st_mtime_ns, segment, status.st_size))
    excess = sum(size for *_, size in sizes) - max_bytes
    if excess <= 0:
        return
    last = {segment.process: segment for segment in found if not segment.refused}
    for _, written, segment, size in sorted(sizes):
        final = last.get(segment.process) == segment
        # A writer may have moved on to a new segment since the listing, and died since.
        successor = segment._replace(number=segment.number + 1)
        if final and (journal.is_alive(folder, segment.process) or successor.path.exists()):
            continue
        with suppress(OSError), open_lock(segment.path) as claim:
            acquire(claim)  # fails if a reader has it
            if not segment.refused:  # those were counted when they were set aside
                _record_loss(segment, record)
            segment.remove()
            if final:
                record(journal.exit_event(segment.process, written))
                journal.lock_path(folder, segment.process).unlink(missing_ok=True)
            if (excess := excess - size) <= 0:
                return


def _record_loss(segment: Segment, record: Callable[[Event], None]) -> None:
    data = segment.path.read_bytes()
    first = data[: data.find(b"\n") + 1]
    sent = max(segment.cursor("sent").offset, len(first))
    taken = max(segment.cursor("stored").offset, sent)
    lost, unsent = _count(data[taken:])
    if Header.parse(first).destination:
        unsent += sum(_count(data[sent:taken]))
    counts: dict[LossCause, int] = {"journal_full": lost, "unsent": unsent}
    for cause, count in counts.items():
        if count:
            record(journal.loss_event(segment.name, cause, count, time.time_ns()))
            journal.note_loss(segment.folder, segment.process)


def _count(data: bytes) -> tuple[int, int]:
    """The events that these lines stand for, earlier losses included: those lost to all, and those only unsent."""
    lost = unsent = 0
    for line in data.splitlines():
        if _LOSS not in line:
            lost += _EXIT not in line
            continue
        loss: Event = {"count": 1}
        with suppress(ValueError):
            loss = well_typed(orjson.loads(line))
        if loss.get("error") == "unsent":
            unsent += loss.get("count", 0)
        else:
            lost += loss.get("count", 0)
    return lost, unsent
