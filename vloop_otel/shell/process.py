"""Runs the command as a child, so that its caller sees no difference: signals, job control and the way it ends."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from vloop_otel.shell import standby
from vloop_otel.shell.command import launch, report_not_started, warn
from vloop_otel.shell.taps import Tap, Watcher, open_taps

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_PASSED = {*_ENDING, *_STOPPING, signal.SIGABRT, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
_STANDBY_WAIT_S = 5.0
_STUCK_READER_S = 1.0


class NotStartedError(Exception):
    """A fault of ours came first, so the command is still to be run."""


class Ending(NamedTuple):
    code: int  # as in subprocess: negative for a signal
    duration_s: float
    failure: str = ""  # the exception's name, if it could not start
    interrupted_by: int = 0  # a signal that asked it to end, whatever it made of that


def run(command: list[str], environment: Mapping[str, str], watchers: Mapping[int, Watcher], *, bound: bool) -> Ending:
    """`watchers` see what it writes to these descriptors. If it is `bound`, a SIGKILL of this process kills it too.

    Signals stay caught afterwards, until `release_signals`.
    """
    with preparing():
        child = _Child(watchers)
    return child.run(command, environment, bound)


@contextmanager
def preparing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise NotStartedError from error


def reserve_standard_streams() -> None:
    """Keep our own files off the numbers of closed standard streams. The command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def release_signals() -> None:
    for number in _PASSED:
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, signal.SIG_DFL)


def _on_signal(number: int, frame: object) -> None:
    """Python has written the number to the wake-up pipe, which is all that is needed."""


class _Child:
    def __init__(self, watchers: Mapping[int, Watcher]) -> None:
        self._taps = open_taps(watchers)
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        os.set_blocking(self._signals, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self._wake: Callable[[], object] = lambda: os.write(wake, bytes([signal.SIGCHLD]))
        # One that is ignored, as under nohup, stays so for the command.
        for number in {each for each in _PASSED if signal.getsignal(each) != signal.SIG_IGN} | {signal.SIGCHLD}:
            signal.signal(number, _on_signal)
        self._interrupted_by = 0
        self._standby = _Standby(self._taps)

    def run(self, command: list[str], environment: Mapping[str, str], bound: bool) -> Ending:
        taps = self._taps
        ends = {number: tap.inlet for tap in taps for number in tap.numbers}

        def start(words: list[str]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(words, env=environment, stdout=ends.get(1), stderr=ends.get(2), close_fds=False)

        began = time.monotonic()
        if early := _ENDING.intersection(self._received()):
            self._standby.dismiss()
            return Ending(-min(early), 0.0)
        try:
            child = launch(start, command)
        except OSError as error:
            self._standby.dismiss()
            return Ending(report_not_started(command, error), time.monotonic() - began, type(error).__name__)
        self._standby.bind(child.pid if bound else 0)
        # The taps' threads inherit this mask. They must never be stopped for writing to a terminal.
        signal.pthread_sigmask(signal.SIG_SETMASK, _STOPPING)
        for tap in taps:
            tap.start(self._standby.close, self._wake)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        code = child.returncode = self._wait(child.pid)
        self._standby.bind(0)
        ending = Ending(code, time.monotonic() - began, "", self._interrupted_by)
        self._drain(hurried=bool(code and self._interrupted_by))
        for error_text in {tap.write_error for tap in taps} - {""}:  # the command would have met it itself
            warn(f"{command[0]}: write error: {error_text}")
            ending = ending._replace(code=ending.code or 1, failure="OSError")
        return ending

    def _received(self, timeout: float | None = 0) -> bytes:
        select.select([self._signals], [], [], timeout)
        with suppress(BlockingIOError):
            return os.read(self._signals, 4096)
        return b""

    def _wait(self, pid: int) -> int:
        while True:
            found, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            for number in self._received(0 if found else None):
                if number in _ENDING:
                    self._interrupted_by = number
                if number != signal.SIGCHLD and (not found or os.WIFSTOPPED(status)):
                    self._pass_on(pid, number)
            if found and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            # Off a terminal, whoever sent the command SIGSTOP will continue the command alone.
            if found and (os.WSTOPSIG(status) != signal.SIGSTOP or any(map(os.isatty, (0, 1, 2)))):
                self._stop_too(pid, os.WSTOPSIG(status))

    def _pass_on(self, pid: int, number: int) -> None:
        if number == signal.SIGWINCH:
            self._resize()
        with suppress(OSError):
            if not self._standby.got(number) or os.getpgid(pid) != os.getpgrp():
                os.kill(pid, number)

    def _resize(self) -> None:
        if sum(tap.resize() for tap in self._taps):
            os.killpg(0, signal.SIGWINCH)  # at the terminal's own signal, they may still have read the old size

    def _stop_too(self, pid: int, number: int) -> None:
        """The shell waits for this process, so it learns of Ctrl-Z only if this one stops."""
        if number == signal.SIGSTOP:
            signal.raise_signal(number)
        else:
            before = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, before)
        self._resize()
        if not self._standby.got(signal.SIGCONT) or os.getpgid(pid) != os.getpgrp():
            os.kill(pid, signal.SIGCONT)

    def _drain(self, *, hurried: bool) -> None:
        """Wait for the last output to be passed on, unless its reader is stuck and someone asks us to end."""
        for tap in self._taps:
            tap.finish()
        while not all(tap.done for tap in self._taps):
            if not (numbers := self._received(_STUCK_READER_S if hurried else None)):
                break
            hurried = hurried or not _ENDING.isdisjoint(numbers)
        if all(tap.closed or not tap.done for tap in self._taps):
            self._standby.dismiss()


class _Standby:
    """Our end of standby.py. Without that process, every signal is passed on."""

    def __init__(self, taps: list[Tap]) -> None:
        self._process = None
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_STANDBY_WAIT_S)
        pairs = [str(number) for tap in taps for number in (tap.outlet, tap.numbers[0])]
        # No "vloop" in its command line: if `pkill -f vloop` reached it, the command would seem to have the signal.
        words = [os.path.realpath(sys.executable), "-ISB", "standby.py", *pairs]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError), theirs:
            kept, folder = [tap.outlet for tap in taps], os.path.dirname(standby.__file__)
            self._process = subprocess.Popen(words, stdin=theirs.fileno(), pass_fds=kept, cwd=folder)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def got(self, number: int) -> bool:
        try:
            self._socket.send(bytes([number]))
            return self._socket.recv(1) == b"y"
        except OSError:
            self.dismiss()  # a late answer would be taken for the next one
            return False

    def close(self, target: int) -> None:
        with suppress(OSError):
            self._socket.send(bytes([standby.CLOSE + target]))

    def bind(self, pid: int) -> None:
        with suppress(OSError):
            self._socket.send(bytes([standby.BIND]) + pid.to_bytes(4))

    def dismiss(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
