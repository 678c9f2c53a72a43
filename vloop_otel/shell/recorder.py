"""Turns the wrappers' messages into the steps of one run. The runtime does the counting."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import orjson

from vloop_otel.model.verdicts import Verdict
from vloop_otel.runtime.faults import contained
from vloop_otel.runtime.options import StepOptions
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.state.spending import Spending
from vloop_otel.runtime.state.steps import Step
from vloop_otel.runtime.wrapping.run import GENERATE, SPEND, VERIFY, Run
from vloop_otel.shell.agents import Meter
from vloop_otel.shell.channel import Message, Receiver
from vloop_otel.shell.workspace import File, Workspace, teed_files

_MOST_ECHOES = 10_000


@dataclass
class _Command:
    """The loop's own command, or a wrapper's that is running."""

    meter: Meter
    logs: list[File]
    checks: bool = False
    pays: bool = True  # a test's output may quote a response that nobody paid for
    step: Step | None = None
    echoes: Counter[int] = field(default_factory=Counter)  # reports of wrappers inside it, which it may pass on


class Recorder:
    def __init__(
        self, recording: Recording, receiver: Receiver, workspace: Workspace | None, model: str | None, logs: list[File]
    ) -> None:
        self._recording, self._receiver, self._workspace = recording, receiver, workspace
        self._run = Run(recording, started=True)
        self._own = _Command(Meter(model), logs)
        self._teed = set(teed_files() if workspace else ())  # among them any that takes the loop's own output
        self._running: dict[int, _Command] = {}
        self._busy_until = time.monotonic()  # the end of the latest step. The time since is the agent's.

    def listen(self) -> None:
        for sender, message in self._receiver.messages():
            with contained("a wrapped command could not be recorded"):
                match message["is"]:
                    case "begin":
                        self._begin(sender, message)
                    case "report":
                        self._report(self._own if "own" in message else self._running.get(sender), message)
                    case "end" if sender in self._running:
                        self._end(sender, message)
        with contained("the end of the loop could not be recorded"):
            self._end_lost_commands(all_of_them=True)
            self._own.meter.close()
            self._record_own_spend()
            self._record_change()

    def _begin(self, sender: int, message: Message) -> None:
        self._end_lost_commands()
        model = _name(message["model"] or message["named_model"])
        if "stage" in message:
            pays = message["kind"] == "judge" or message["model"] is not None
            logs = [*map(tuple, message["logs"]), *(teed_files() if self._workspace else ())]
            command = _Command(Meter(model if pays else None), logs, True, pays)
            self._record_change(*command.logs)
            name, gate = _name(message["stage"]) or "verify", not message["advisory"]
            kinds, options = VERIFY, StepOptions(phase="verify", name=name, kind=message["kind"], gate=gate)
        else:
            command, name = _Command(Meter(model or self._own.meter.model), []), self._recording.options.name
            # In a workspace the candidate is the folder, whatever this call does.
            kinds = SPEND if self._workspace else GENERATE
            options = StepOptions(phase="spend" if self._workspace else "generate", name=name)
        options = replace(options, model=command.meter.model, usd=message["usd"], took=None)
        around = self._running.get(message["parent"])
        scope = around.step if around and around.step else self._recording
        # Among candidates made side by side, checks with the same command line are about the same one.
        subject = self._workspace.state if self._workspace and command.checks else message["command"]
        command.step = kinds[self._recording.options.agent](scope, options, scope.otel, (subject,), {})
        self._running[sender] = command

    def _end(self, sender: int, message: Message) -> None:
        command, code, text = self._running[sender], message["code"], message["text"]
        step, meter, error = command.step, command.meter, failure(message["error"]) if message["error"] else None
        assert step is not None
        meter.close()
        for part in meter.take():
            step.spend().stated.append(part if step.options.usd is None else part | {"usd": 0.0})
        step.options = replace(step.options, took=message["duration_s"])
        try:
            if not command.checks:
                text = text if meter.answer is None else meter.answer
                error = error or (failure("CalledProcessError") if code else None)
                step.finish(text if text.strip() and not error else NOTHING, error)
            elif error is None:
                step.finish(Verdict(not code, text, code=None if text.strip() else f"exit status {code}"), None)
            else:
                step.finish(NOTHING, error)
            self._busy_until = time.monotonic()
            self._record_change(by=command)
        finally:
            del self._running[sender]

    def _end_lost_commands(self, *, all_of_them: bool = False) -> None:
        """A wrapper that was killed outright, or outlives the loop, sends no end."""
        for sender, command in list(self._running.items()):
            if not (is_alive := self._receiver.is_alive(sender)) or all_of_them:
                command.checks = False  # what it wrote can no longer be told from the agent's work since
                busy_until = self._busy_until
                error = "Unfinished" if is_alive else "SIGKILL"
                self._end(sender, {"code": 1, "text": "", "error": error, "duration_s": None})
                self._busy_until = busy_until

    def _record_change(self, *logs: File, by: _Command | None = None) -> None:
        """Record a change of the workspace. While a check runs, all that is written there counts as the check's."""
        if self._workspace is None:
            return
        running = [self._own, *self._running.values()]
        logs += tuple(log for command in running for log in command.logs)
        if self._teed:  # once closed, a file may hand its inode on to a source file
            self._teed &= set(teed_files())
            logs += tuple(self._teed)
        took = None if self._running else time.monotonic() - self._busy_until  # a step has a duration of its own
        if self._workspace.look(after_check=any(command.checks for command in running), logs=logs):
            model = _name((by or self._own).meter.model)
            self._run.generated(self._workspace.state, model=model, duration_s=took)

    def _report(self, command: _Command | None, message: Message) -> None:
        """Output passes through each wrapper around the one that made it. Only the innermost counts it."""
        report = message["text"]
        with suppress(orjson.JSONDecodeError):
            report = orjson.loads(report.removeprefix("data:"))
        mark = hash(orjson.dumps(report, option=orjson.OPT_SORT_KEYS))
        if command is not self._own and (around := self._running.get(message["parent"], self._own)):
            if len(around.echoes) >= _MOST_ECHOES:
                del around.echoes[next(iter(around.echoes))]
            around.echoes[mark] += 1
        if command is None:  # a loop inside this one, which has counted it
            return
        if command.echoes[mark]:
            command.echoes[mark] -= 1
        elif command.pays:
            command.meter.read(report)
            self._record_own_spend()

    def _record_own_spend(self) -> None:
        """With a duration, spend that follows a check counts towards the attempt that it went on to make."""
        if parts := self._own.meter.take():
            options = StepOptions(phase="spend", name=self._recording.options.name, took=0.0)
            step = Spending(self._recording, options, self._recording.otel, (), {})
            step.spend().stated += parts
            step.finish(NOTHING, None)


def failure(name: str) -> BaseException:
    """The runtime records an error by its type's name, and counts Ctrl-C as a cancellation."""
    return type(name, (KeyboardInterrupt if name == "SIGINT" else Exception,), {})()  # type: ignore[no-any-return]


def _name(text: str | None) -> str | None:
    return "".join(filter(str.isprintable, clean_name(text or ""))).strip() or None
