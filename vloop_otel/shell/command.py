"""Starts the user's command as a shell would, and ends this process as the command ended."""

import errno
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")


def warn(message: str) -> None:
    with suppress(OSError):
        os.write(2, os.fsencode(f"vloop: {message}\n"))


def given_environment() -> dict[str, str]:
    """The variables that this process was given. In the C locale, Python has changed one of them."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        _, found, rest = (b"\0" + file.read()).partition(b"\0LC_CTYPE=")
        if found:
            environment["LC_CTYPE"] = os.fsdecode(rest.partition(b"\0")[0])
        else:
            environment.pop("LC_CTYPE", None)
    return environment


def launch(start: Callable[[list[str]], T], command: list[str]) -> T:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return start(["/bin/sh", "-c", 'exec "$@"', "sh", *command])  # a script with no #! line


def report_not_started(command: list[str], error: OSError) -> int:
    """Say why the command did not start, and give the exit code that a shell has for that."""
    absent = isinstance(error, FileNotFoundError)
    warn(f"{command[0]}: {'command not found' if absent else error.strerror}")
    return 127 if absent else 126


def exec_command(command: list[str]) -> NoReturn:
    """Replace this process with the command, when there is nothing to record."""
    environment = given_environment()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which the command would inherit
        signal.signal(number, signal.SIG_DFL)
    try:
        launch(lambda words: os.execvpe(words[0], words, environment), command)
    except OSError as error:
        os._exit(report_not_started(command, error))


def exit_as(code: int) -> NoReturn:
    """Exit with `code`, or die of the signal `-code`. A shell stops its script only for the latter."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)
