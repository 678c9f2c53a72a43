"""The runtime's one way out for events: the journal, and a shipper where there is an endpoint."""

import atexit
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from vloop_otel.journal import files as journal
from vloop_otel.journal.writer import Writer, create_folder, encode
from vloop_otel.model.events import Event
from vloop_otel.otlp.destination import destination, endpoint_from_environment
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.shipper import Shipper

__all__ = ["MIN_BYTES", "Delivery", "endpoint_from_environment"]

MIN_BYTES: Final = 65_536


class _Process:
    """What a fork must not inherit."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.shipper: Shipper | None = None
        self.unstarted = [True]  # popping is atomic, so one thread starts the shipper without a lock


class Delivery:
    """Raises ValueError for a bad endpoint, exporter variable or cap. After that nothing here raises."""

    def __init__(self, directory: Path, *, endpoint: str | None, service: str, max_bytes: int) -> None:
        if not isinstance(max_bytes, int) or max_bytes < MIN_BYTES:
            raise ValueError(f"The journal's cap is {max_bytes!r}. Give a whole number of bytes, {MIN_BYTES} or more.")
        self._destination = destination(endpoint) if endpoint else None
        self._max_bytes = max_bytes
        tag = self._destination.tag if self._destination else ""
        self._header = journal.Header(service.encode(errors="replace").decode(), tag)
        self._folder = journal.journal_folder(Path(directory).absolute())  # the program may change directory
        self._closed = False
        self._by_pid: dict[int, _Process] = {}
        if self._destination:
            self._find_writable_folder()
        self._start(self._here())
        atexit.register(self.close)
        if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
            # A worker skips atexit, and its parent may have no shipper to adopt what it leaves.
            from multiprocessing.util import Finalize

            Finalize(None, self.close, exitpriority=-100)

    @property
    def process(self) -> str:
        """The name of this process's journal writer."""
        return self._here().writer.process

    def record(self, event: Event) -> None:
        """Append `event`. Once this returns, no death of the process loses it."""
        try:
            here = self._by_pid.get(os.getpid()) or self._here()
            here.writer.append(encode(event))
            if here.unstarted:
                self._start(here)
        except Exception as error:
            contain("an event could not be recorded", error)

    def flush(self, timeout: float) -> bool:
        """Ship what this process and dead ones have recorded. False if some still waits after `timeout` seconds."""
        if self._destination is None:
            return True
        here = self._here()
        self._start(here)
        if here.shipper:
            return here.shipper.flush(timeout)
        deadline = time.monotonic() + timeout
        while self._waiting(here.writer.process):  # for another process's shipper
            if self._closed or time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        return True

    def close(self) -> None:
        """Mark this writer as gone and stop shipping, after a last try. A later event is still appended."""
        self._closed = True
        atexit.unregister(self.close)
        here = self._here()
        shipper, here.shipper = here.shipper, None
        here.writer.close()
        if shipper:
            shipper.close()

    def _here(self) -> _Process:
        # By process id and not by a fork hook, which a server written in C may never run.
        pid = os.getpid()
        if pid not in self._by_pid:
            self._by_pid.setdefault(pid, _Process(Writer(self._folder, self._header, self._max_bytes)))
            for other in list(self._by_pid):
                if other != pid and (inherited := self._by_pid.pop(other, None)):
                    inherited.writer.close_file()
        return self._by_pid[pid]

    def _start(self, here: _Process) -> None:
        try:
            here.unstarted.pop()
        except IndexError:
            return
        if self._destination and not self._closed and forks.can_ship():
            try:
                here.shipper = Shipper(self._folder, self._destination, lambda: here.writer.process, self.record)
            except RuntimeError as error:
                contain("shipping could not start", error, f"Events wait in {self._folder} for another process.")

    def _waiting(self, process: str) -> bool:
        with suppress(OSError):
            return any(
                segment.cursor("sent").offset < segment.path.stat().st_size
                for segment in journal.segments(self._folder)
                if not segment.refused
                and (segment.process == process or not journal.is_alive(self._folder, segment.process))
            )
        return True

    def _find_writable_folder(self) -> None:
        """On a read-only file system, shipping from a temporary journal is better than not shipping."""
        with suppress(OSError):
            create_folder(self._folder)
        if not (os.path.isdir(self._folder) and os.access(self._folder, os.W_OK | os.X_OK)):
            import tempfile

            with suppress(OSError):
                wanted, self._folder = self._folder, Path(tempfile.mkdtemp(prefix="vloop-journal-"))
                advice = f"{self._folder} stands in for {wanted}, but no later process looks there. Set VLOOP_DIR."
                contain("the journal's folder cannot be written", None, advice)
