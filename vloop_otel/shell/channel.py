"""How wrappers reach their loop: a named pipe, which agents' sandboxes allow where they forbid sockets.

A message is JSON, cut into lines that are short enough to be written whole, so parallel wrappers need no lock.
"""

import errno
import fcntl
import json
import os
import select
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from vloop_otel.shell.command import warn

VARIABLE = "VLOOP_RUN"

Message = dict[str, Any]

_PIECE = select.PIPE_BUF - 32


class Address(NamedTuple):
    pipe: str
    timeout_s: float  # for the loop to take one message in
    carrier: dict[str, str]  # of the run
    folder: str  # tells the pipe's folder from another at the same path
    step: int = 0  # the wrapper that this process runs inside; 0 is the loop's own command

    @classmethod
    def from_environment(cls) -> "Address | None":
        match _loads(os.environ.get(VARIABLE, "")):
            case [str(pipe), float(timeout_s), dict(carrier), str(folder), int(step), *_]:
                return cls(pipe, timeout_s, carrier, folder, step)
        return None

    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self)}

    def connect(self) -> "Sender | None":
        """None once the loop has ended or was killed."""
        try:
            return Sender(self, os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):
                warn(f"this command is not recorded, since {self.pipe} cannot be written: {error.strerror}")
            elif error.errno == errno.ENOENT and _folder_of(self.pipe) != self.folder:
                warn(f"this command is not recorded, since {self.pipe} is not shared with it. Set the loop's TMPDIR.")
            return None


class Sender:
    """It never raises, and after one failure it sends nothing more."""

    def __init__(self, address: Address, descriptor: int) -> None:
        self.address = address
        self.id = int.from_bytes(os.urandom(6)) + 1
        self._pipe = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)  # a standard stream may be closed
        os.close(descriptor)
        self._lock = threading.Lock()
        self._failed = False
        with suppress(OSError):  # shows that we are alive, even from a sandbox with process ids of its own
            fcntl.lockf(self._pipe, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self.id)

    def send(self, message: Message, *, wait: bool = False) -> None:
        """With `wait`, it returns once the loop has acted on the message, so no kill can lose it any more."""
        text = json.dumps(message | {"parent": self.address.step}).encode()
        with self._lock:
            if self._failed:
                return
            deadline = time.monotonic() + self.address.timeout_s
            try:
                for start in range(0, len(text), _PIECE):
                    mark = b"+" if start + _PIECE < len(text) else b"."
                    self._write(b"%d %s%s\n" % (self.id, text[start : start + _PIECE], mark), deadline)
                if wait:  # the loop reads again only when it has dealt with what it read before
                    self._until_read(deadline)
                    self._write(b"\n", deadline)
                    self._until_read(deadline)
            except OSError as error:
                self._failed = True
                if not isinstance(error, BrokenPipeError):  # which means that the loop is over
                    warn(f"this command may not be recorded, since its loop does not answer: {error}")

    def _write(self, line: bytes, deadline: float) -> None:
        while True:
            with suppress(BlockingIOError):
                os.write(self._pipe, line)
                return
            self._pause(select.POLLOUT, 0.1, deadline)

    def _until_read(self, deadline: float) -> None:
        while any(fcntl.ioctl(self._pipe, termios.FIONREAD, bytes(4))):
            self._pause(0, 0.001, deadline)

    def _pause(self, events: int, seconds: float, deadline: float) -> None:
        poll = select.poll()
        poll.register(self._pipe, events)
        if any(event & select.POLLERR for _, event in poll.poll(seconds * 1000)):
            raise BrokenPipeError
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {self.address.timeout_s:g} s")


class Receiver:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, f"vloop-{os.urandom(8).hex()}.pipe")
        os.mkfifo(self.path, 0o600)
        self._pipe = os.open(self.path, os.O_RDWR)  # as a writer too, so it never reads an end

    def address(self, timeout_s: float, carrier: dict[str, str]) -> Address:
        return Address(self.path, timeout_s, carrier, _folder_of(self.path))

    def messages(self) -> Iterator[tuple[int, Message]]:
        """Each with its sender's id, until `stop`."""
        begun: dict[bytes, list[bytes]] = {}
        with open(self._pipe, "rb", closefd=False) as lines:
            for line in iter(lines.readline, b"stop\n"):
                sender, _, piece = line.partition(b" ")
                if sender.isdigit():
                    begun.setdefault(sender, []).append(piece[:-2])
                    if piece.endswith(b".\n") and isinstance(message := _loads(b"".join(begun.pop(sender))), dict):
                        yield int(sender), message

    def is_alive(self, sender: int) -> bool:
        try:
            fcntl.lockf(self._pipe, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, sender)
        except OSError:
            return True
        return False

    def stop(self) -> None:
        os.write(self._pipe, b"stop\n")

    def close(self) -> None:
        try:
            os.unlink(self.path)
        except OSError:  # the command has cleared the temporary folder
            warn(f"no command was recorded after {self.path} was removed. Give the loop another TMPDIR.")
        os.close(self._pipe)


def _folder_of(pipe: str) -> str:
    with suppress(OSError):
        found = os.stat(os.path.dirname(pipe))
        return f"{found.st_dev}:{found.st_ino}"
    return ""


def _loads(text: str | bytes) -> object:
    with suppress(ValueError):
        return json.loads(text)
    return None
