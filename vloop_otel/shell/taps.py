"""Passes the command's output on as it comes, and shows it to a watcher on the way."""

import errno
import os
import select
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from vloop_otel.shell.command import warn
from vloop_otel.shell.standby import write_all
from vloop_otel.shell.terminal import Terminal

Watcher = Callable[[bytes], None]

_CHUNK = 65_536
_LINGER_S = 0.05  # for a `tee` that ends just after the command
_MOST_BUFFERED = 2**20  # by a pipe. What comes beyond that after the command's end is a background child's.
_TICK_MS = 50


def open_taps(watchers: Mapping[int, Watcher]) -> list["Tap"]:
    """Two streams that go to one place share a tap, since nothing else keeps their order."""
    is_open = [number for number in (1, 2) if os.get_inheritable(number)]
    if len(is_open) == 2 and os.path.sameopenfile(1, 2) and 1 in watchers and not _is_discarded(1):
        return [Tap((1, 2), watchers[1])]
    return [Tap((number,), watchers[number]) for number in is_open if number in watchers]


def _is_discarded(number: int) -> bool:
    return os.path.samestat(os.fstat(number), os.stat(os.devnull))


class Tap:
    """The command writes to `inlet` in place of the descriptors `numbers`. A thread copies from `outlet`."""

    done = False
    closed = False  # if it is done and not closed, a background child still holds the inlet
    write_error = ""

    def __init__(self, numbers: tuple[int, ...], watcher: Watcher) -> None:
        self.numbers = numbers
        self._watcher: Watcher | None = watcher
        self._terminal = Terminal(numbers[0]) if os.isatty(numbers[0]) else None
        self.outlet, self.inlet = (self._terminal.master, self._terminal.slave) if self._terminal else os.pipe()
        self._finished, self._finish = os.pipe()

    def start(self, on_close: Callable[[int], None], on_done: Callable[[], object]) -> None:
        def work() -> None:
            try:
                if self._copy():
                    self.closed = True
                    on_close(self.numbers[0])
                    os.close(self.outlet)  # so the command meets a closed pipe, as it would have
            finally:
                self.done = True
                on_done()

        os.close(self.inlet)
        threading.Thread(target=work, name="vloop-tap", daemon=True).start()

    def finish(self) -> None:
        """The command has ended."""
        os.close(self._finish)

    def resize(self) -> bool:
        return self._terminal is not None and not self.closed and self._terminal.resize()

    def _copy(self) -> bool:
        """True once either side has closed."""
        poll = select.poll()
        poll.register(self.outlet, select.POLLIN)
        poll.register(self._finished, select.POLLIN)
        poll.register(self.numbers[0], 0)  # which still reports that its reader has left
        while self._finished not in (ready := dict(poll.poll(_TICK_MS if self._terminal else None))):
            if self._terminal:
                self._terminal.relay()
            if self.outlet in ready:
                if not self._pass():
                    return True
            elif ready.get(self.numbers[0], 0) & select.POLLERR:
                return True
            elif self.numbers[0] in ready:
                poll.unregister(self.numbers[0])
        left, deadline = _MOST_BUFFERED, time.monotonic() + _LINGER_S
        while left > 0 and select.select([self.outlet], [], [], max(deadline - time.monotonic(), 0))[0]:
            if self._terminal:
                self._terminal.relay()
            if not (size := self._pass()):
                return True
            left -= size
        return False

    def _pass(self) -> int:
        data = b""
        with suppress(OSError):  # a terminal's way to say that it has ended
            data = os.read(self.outlet, _CHUNK)
        try:
            if data and self._watcher is not None:
                self._watcher(data)  # first, so that the loop hears of a report before it sees it pass
        except Exception as error:
            self._watcher = None
            warn(f"the rest of the output is passed on unread: {error!r}")
        try:
            write_all(self.numbers[0], data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.ECONNRESET):
                self.write_error = str(error.strerror)
            return 0
        return len(data)
