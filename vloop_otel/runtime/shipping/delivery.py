"""The runtime's one way out for events: the journal, and a shipper where there is an endpoint."""

import atexit
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import Final

from vloop_otel.journal import files as journal
from vloop_otel.journal.writer import Writer
from vloop_otel.model.events import Event
from vloop_otel.model.interrupts import suppress
from vloop_otel.model.threads import SimpleQueue, is_patched, prepare_hub, receive
from vloop_otel.otlp.destination import Destination, destination, endpoint_from_environment
from vloop_otel.runtime.faults import contain
from vloop_otel.runtime.shipping import forks
from vloop_otel.runtime.shipping.shipper import Shipper

MIN_BYTES: Final = 65_536


class _Process:
    """What a fork must not inherit."""

    def __init__(self, folder: Path, header: journal.Header, max_bytes: int, target: Destination | None) -> None:
        self.writer = Writer(folder, header, max_bytes, self._report)
        self.shipper = Shipper(folder, target, self.writer, self._report) if target and forks.can_ship() else None
        self.started = False
        self.faults: deque[tuple[str, BaseException | None, str]] = deque(maxlen=100)
        self.losses_reported = 0  # by a flush
        self.losses_past = 0  # those reported before the latest event, which no longer make a flush fail

    def start_and_report(self) -> None:
        """Do what only a thread of the program's own can."""
        prepare_hub()
        if self.shipper and not self.started:
            try:
                self.shipper.start()
            except RuntimeError as error:
                contain("shipping could not start", error, "Events wait in the journal for another process.")
                self.shipper = None
        self.started = True
        with suppress(IndexError):
            while self.faults:
                contain(*self.faults.popleft())

    def _report(self, cause: str, error: BaseException | None, advice: str) -> None:
        # Under gevent or eventlet, the locks of logging and metrics are not safe for the shipper's real thread.
        if is_patched():
            self.faults.append((cause, error, advice))
        else:
            contain(cause, error, advice)


class Delivery:
    """Raises ValueError for a bad endpoint, exporter variable or cap. After that nothing here raises.

    An `endpoint` of None is the environment's, if it has one. With an empty one nothing is shipped.
    """

    def __init__(self, directory: Path, *, endpoint: str | None, service: str, max_bytes: int) -> None:
        if not isinstance(max_bytes, int) or max_bytes < MIN_BYTES:
            raise ValueError(f"The journal's cap is {max_bytes!r}. Give a whole number of bytes, {MIN_BYTES} or more.")
        ships = endpoint_from_environment() if endpoint is None else endpoint
        self._destination = destination(endpoint) if ships else None
        self._max_bytes = max_bytes
        tag = self._destination.tag if self._destination else ""
        self._header = journal.Header(service.encode(errors="replace").decode(), tag)
        self._folder = journal.journal_folder(Path(directory).absolute())  # the program may change directory
        self._closed = False
        self._by_pid: dict[int, _Process] = {}
        if self._destination:
            self._find_writable_folder()
        self._here().start_and_report()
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
            prepare_hub()
            here.losses_past = here.losses_reported
            here.writer.append(journal.encode(event))
            if here.faults or not here.started:
                here.start_and_report()
        except Exception as error:
            contain("an event could not be recorded", error)

    def flush(self, timeout: float) -> bool:
        """Ship what this process and dead ones have recorded. False if some still waits, or if some was lost.

        A loss counts until a flush has reported it and the program has gone on to record more.
        """
        here = self._here()
        here.start_and_report()
        done = here.writer.catch_up()
        if self._destination:
            done &= here.shipper.flush(timeout) if here.shipper else self._wait_for_others(here, timeout)
        here.losses_reported = here.writer.losses()
        if done and self._destination:
            here.writer.mark_shipped()
        here.start_and_report()
        return done and here.losses_reported == here.losses_past

    def close(self) -> None:
        """Mark this writer as gone and stop shipping, after a last try. A later event is still appended."""
        prepare_hub()
        here = self._here()
        here.writer.close()
        if here.shipper and here.started:
            here.shipper.close()
        self._closed, here.shipper = True, None
        here.start_and_report()
        atexit.unregister(self.close)

    def _here(self) -> _Process:
        # By process id and not by a fork hook, which a server written in C may never run.
        pid = os.getpid()
        if pid not in self._by_pid:
            target = None if self._closed else self._destination
            self._by_pid.setdefault(pid, _Process(self._folder, self._header, self._max_bytes, target))
            for other in list(self._by_pid):
                if other != pid and (inherited := self._by_pid.pop(other, None)):
                    inherited.writer.close_file()
        return self._by_pid[pid]

    def _wait_for_others(self, here: _Process, timeout: float) -> bool:
        """With no shipper here, another process's may still take our files."""
        deadline = time.monotonic() + timeout
        while self._waiting(here.writer.process):
            if self._closed or time.monotonic() >= deadline:
                return False
            receive(SimpleQueue[None](), 0.02)
        return True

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
            journal.create_folder(self._folder)
        if not (os.access(self._folder, os.W_OK | os.X_OK) and self._folder.is_dir()):
            import tempfile

            with suppress(OSError):
                wanted, self._folder = self._folder, Path(tempfile.mkdtemp(prefix="vloop-journal-"))
                advice = f"{self._folder} stands in for {wanted}, but no later process looks there. Set VLOOP_DIR."
                contain("the journal's folder cannot be written", None, advice)
