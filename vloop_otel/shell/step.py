"""`vloop generate` and `vloop verify` inside a loop: run the command, and tell the loop how it went."""

import os
import re
import signal
import stat
from typing import NoReturn

from vloop_otel.shell import process
from vloop_otel.shell.channel import Message, Sender
from vloop_otel.shell.command import exec_command, exit_as, given_environment
from vloop_otel.shell.excerpt import Excerpt
from vloop_otel.shell.reports import Reports

# How a shell or a container in between passes on that its own command did not start, or was killed.
_NOT_STARTED = re.compile(r"not found|No such file|Permission denied|cannot execute|Is a directory")
_KILLED = {128 + number for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM)}


def run_step(sender: Sender, options: Message, command: list[str]) -> NoReturn:
    process.reserve_standard_streams()
    checking = "stage" in options
    output, errors = Excerpt(), Excerpt()
    reports = Reports(lambda text: sender.send({"is": "report", "text": text}))

    def watch(data: bytes) -> None:
        output.add(data)
        reports.add(data)

    begin = {
        "is": "begin",
        **options,
        "command": " ".join(command)[:2000],
        "named_model": model_in(command),
        "logs": log_files(),
    }
    sender.send(begin, wait=True)
    environment = given_environment() | sender.address._replace(step=sender.id).variables()
    try:  # bound, since a caller's timeout often kills this process alone
        ending = process.run(command, environment, {1: watch, 2: errors.add} if checking else {1: watch}, bound=True)
    except process.NotStartedError:
        exec_command(command)
    reports.close()
    text = output.reason(errors) if checking else output.candidate()
    end = {"is": "end", "code": ending.code, "duration_s": ending.duration_s, "error": failure_of(ending, text)}
    sender.send(end | {"text": "" if checking and not ending.code else text}, wait=True)
    exit_as(ending.code)


def failure_of(ending: process.Ending, output: str = "") -> str:
    """The name of the error, if the exit code is not the command's own answer."""
    if ending.failure or not ending.code:
        return ending.failure
    if ending.code in (126, 127) and _NOT_STARTED.search(output[-2000:]):
        return "FileNotFoundError" if ending.code == 127 else "PermissionError"
    number = -ending.code if ending.code < 0 else ending.code - 128 if ending.code in _KILLED else ending.interrupted_by
    return {each.value: each.name for each in signal.Signals}.get(number, f"SIG{number}") if number else ""


def log_files() -> list[tuple[int, int]]:
    """The files that our own output is redirected to. They are no part of the work, even inside the workspace."""
    return [(each.st_dev, each.st_ino) for each in map(os.fstat, (1, 2)) if stat.S_ISREG(each.st_mode)]


def model_in(command: list[str]) -> str | None:
    """Codex names its model nowhere in its output, but its command line may."""
    flags = ("--model", "-m") if os.path.basename(command[0]) in ("codex", "gemini", "llm") else ("--model",)
    for word, following in zip(command[1:], [*command[2:], ""], strict=False):
        flag, equals, value = word.partition("=")
        if flag in flags:
            return value if equals else following
    return None
