"""`vloop loop`: owns the run while the command runs, and ships it before it exits."""

import argparse
import os
import tempfile
import threading
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from vloop_otel.model.attributes import updated
from vloop_otel.runtime import config
from vloop_otel.runtime.options import LoopOptions
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.wrapping.run import Run, resume
from vloop_otel.shell import process
from vloop_otel.shell.channel import Address, Receiver
from vloop_otel.shell.command import exec_command, exit_as, given_environment, warn
from vloop_otel.shell.recorder import Recorder, failure
from vloop_otel.shell.reports import Reports
from vloop_otel.shell.step import failure_of, log_files, model_in
from vloop_otel.shell.workspace import Workspace

_TIMEOUT_S = 3.0
_WORKSPACE_TIMEOUT_S = 30.0  # a look at a large folder on a slow disk
_SHIPPING_S = 5.0


def run_loop(given: argparse.Namespace, command: list[str]) -> NoReturn:
    """Raises ArgumentTypeError for a wrong option. With anything else that is wrong, the command still runs."""
    try:
        updated({}, attributes := dict(given.attribute), None, None)
        shared = {name: getattr(given, name) for name in ("max_attempts", "required_passes", "version", "variant")}
        options = LoopOptions(given.name, task=given.task, attributes=attributes, agent=bool(given.workspace), **shared)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None
    if config.disabled():
        exec_command(command)
    process.reserve_standard_streams()
    directory = Path(os.environ.get("VLOOP_DIR") or ".vloop").expanduser().absolute()
    with ExitStack() as cleanup:
        try:
            ending = _record(given, options, command, directory, cleanup)
        except process.NotStartedError as error:
            warn(f"this run is not recorded: {error.__cause__}")
            cleanup.close()
            exec_command(command)
    process.release_signals()
    _hide_from_git(directory)  # again, after a `git clean -x`
    if not config.flush(_SHIPPING_S):
        warn(f"could not ship or record all of this run. What was recorded waits in {directory} for the next run.")
    config.shutdown()
    exit_as(ending.code)


def _record(
    given: argparse.Namespace, options: LoopOptions, command: list[str], directory: Path, cleanup: ExitStack
) -> process.Ending:
    with process.preparing():
        _hide_from_git(directory)
        receiver = Receiver(tempfile.gettempdir())
        cleanup.callback(receiver.close)
        workspace = Workspace(given.workspace, str(directory)) if given.workspace else None
        if workspace:
            cleanup.callback(workspace.close)
        _configure(directory, given.environment, given.export)
        around = Address.from_environment()
        outer = around and around.connect()
        recording = Recording(config.active(), options)
        run = _start(recording, around if outer else None)
        recorder = Recorder(recording, receiver, workspace, given.model or model_in(command), log_files())
        listener = threading.Thread(target=recorder.listen, name="vloop-loop", daemon=True)
        listener.start()
        address = receiver.address(_WORKSPACE_TIMEOUT_S if workspace else _TIMEOUT_S, run.carrier())
        own = address.connect()

    def report(text: str) -> None:
        if own:
            own.send({"is": "report", "text": text, "own": True})
        if outer:
            outer.send({"is": "report", "text": text})

    reports = Reports(report)
    watchers = {1: reports.add} if not os.isatty(1) or _reports_on_a_terminal(command) else {}
    # Not bound: an agent's whole session must not be lost with its monitor.
    ending = process.run(command, given_environment() | address.variables(), watchers, bound=False)
    reports.close()
    receiver.stop()
    listener.join()
    name = failure_of(ending)
    if name and name != "SIGINT":
        recording.marked = "error"  # and not `exhausted`, as after a rejection it would be
    run.end(error=failure(name or "CalledProcessError") if ending.code else None)
    return ending


def _configure(directory: Path, environment: str | None, export: bool) -> None:
    try:
        config.configure(directory=directory, environment=environment, export=export)
    except ValueError as error:
        warn(f"{error} This run is only kept in {directory}, without its text.")
        plain = {"endpoint": "", "content": "none", "max_bytes": config.DEFAULT_MAX_BYTES}
        config.configure(directory=directory, environment=environment, **plain)  # type: ignore[arg-type]


def _start(recording: Recording, around: Address | None) -> Run:
    """As a child of the loop around it, or else in the trace of the CI job."""
    job = None if around else TraceContextTextMapPropagator().extract({"traceparent": os.getenv("TRACEPARENT", "")})
    with resume(around.carrier).active() if around else nullcontext():
        return Run(recording, parent=job).start()


def _hide_from_git(directory: Path) -> None:
    """Or the agent would commit the journal, or stash or clean it away."""
    if directory.name == ".vloop" or not os.path.exists(directory):
        with suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            with open(directory / ".gitignore", "x", encoding="utf-8") as file:
                file.write("*\n")


def _reports_on_a_terminal(command: list[str]) -> bool:
    """Any other command, which may be an interactive agent or shell, gets the real terminal and is not read."""
    return any(word.endswith("json") or os.path.basename(word) == "aider" for word in command)
