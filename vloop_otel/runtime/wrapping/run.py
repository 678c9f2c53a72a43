"""The user's handle on a run, for a loop with no function to decorate and for frameworks that offer hooks."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self, Unpack

from opentelemetry.context import Context

from vloop_otel.model.events import VerifierKind
from vloop_otel.runtime import config
from vloop_otel.runtime.context import Block, Scope, current
from vloop_otel.runtime.export.telemetry import silent
from vloop_otel.runtime.faults import contain, contained
from vloop_otel.runtime.options import Args, Kwargs, LoopKeywords, LoopOptions, StepOptions, check_keywords
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.sentinel import NOTHING
from vloop_otel.runtime.state import carrier as carriers
from vloop_otel.runtime.state.agent import AgentCheck, open_change
from vloop_otel.runtime.state.checks import Check
from vloop_otel.runtime.state.generation import Generation
from vloop_otel.runtime.state.recording import Recording
from vloop_otel.runtime.state.spending import Spending
from vloop_otel.runtime.state.steps import Step, price, record_spend, state
from vloop_otel.runtime.state.watch import Watch
from vloop_otel.runtime.usage.spend import Spend, amount

# What records a step in a plain loop, and what in an agent's.
StepKinds = tuple[Callable[[Scope[Recording], StepOptions, Context, Args, Kwargs], Step], ...]
GENERATE: StepKinds = (Generation, open_change)
VERIFY: StepKinds = (Check, AgentCheck)
SPEND: StepKinds = (Spending, Spending)

_reading_usage = contained("usage could not be read", "Pass a provider's response or a vloop.Usage.")


class Run(Block):
    """One execution of a loop. Get one from `vloop.run`, `vloop.resume` or `vloop.current_run`.

    Its methods may be called from any thread, and do not raise.
    """

    def __init__(self, recording: Recording, *, started: bool = False, parent: Context | None = None) -> None:
        self._recording = recording
        self._started = started
        self._parent = parent
        recording.handle = weakref.ref(self)

    @property
    def id(self) -> str:
        """What `vloop.label` takes, and the store's `run_id`."""
        return self._recording.base["run_id"]

    @property
    def attempts(self) -> int:
        """How many attempts have opened, the current one included."""
        return self._recording.attempts.last.number

    @property
    def usd(self) -> float | None:
        """What the finished steps cost, as far as they have a price; None if none has."""
        recording = self._recording
        recording.notice_fork()
        with recording.lock:
            return recording.total.priced() if recording.total else None

    @property
    def stuck(self) -> bool:
        """Whether two attempts in a row were rejected the same way, the current one included."""
        recording = self._recording
        recording.notice_fork()
        with recording.lock:
            return recording.attempts.is_stuck()

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._recording.options.name!r}>"

    def _scope(self) -> tuple[Scope[Recording], Context]:
        recording = self._open()
        return recording, recording.otel

    def _left(self, error: BaseException | None) -> None:
        self._recording.finish(NOTHING, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def start(self) -> Self:
        """Open the run without making it current. `end` closes it."""
        self._open()
        return self

    def end(self, result: object = NOTHING, *, error: BaseException | None = None) -> None:
        """End the run with what it returned or raised. Only the first call counts."""
        try:
            self._open().finish(result, error)
        except BaseException as interrupt:
            self._left(interrupt)
            raise

    def active(self) -> AbstractContextManager[Self]:
        """Make the run and its span current for a block, without ending it afterwards."""
        return _Active(self)

    def watch(self) -> Watch:
        """For adapters: a `with` block like `active`, which gathers the spend of a step that is recorded after it."""
        return Watch(self._open())

    def attempt(self) -> AbstractContextManager[None]:
        """Have the next step open a new attempt. As a `with` block, all the steps inside it are one attempt.

        In an agent's run only a change opens one, and a change after a check always does.
        """
        recording = self._open()
        with recording.lock:
            if recording.options.agent:
                recording.attempts.await_change()
                return nullcontext()
            recording.attempts.over = True
        return _holding(recording)

    def set(self, /, **attributes: object) -> None:
        """Add or replace attributes. They hold for the whole run, and are recorded with its next event."""
        self._open().set_attributes(attributes)

    def escalate(self) -> None:
        """Say that the loop hands the task over. The run's outcome will be `escalated`."""
        self._recording.marked = "escalated"

    def pause(self) -> None:
        """Say that the run stops to wait for a person. Its outcome will be `paused`, until a resumed part ends it."""
        self._recording.marked = "paused"

    def carrier(self) -> dict[str, str]:
        """What `vloop.resume` needs to go on with this run in another process. It survives JSON and HTTP headers."""
        return carriers.write(self._open())

    def generated(
        self,
        candidate: object = NOTHING,
        *,
        model: str | None = None,
        usage: object = None,
        duration_s: float | None = None,
        error: BaseException | None = None,
    ) -> None:
        """Record a generate call that is over. `usage` is a provider's response or a `vloop.Usage`."""
        with contained("a step could not be recorded"):
            recording = self._open()
            name, took = recording.options.name, amount(duration_s)
            options = StepOptions(phase="generate", name=name, model=_name(model), took=took)
            step = GENERATE[recording.options.agent](recording, options, recording.otel, (), {})
            _state(step.spend(), usage)
            step.finish(candidate, error)

    def checked(
        self,
        verdict: object = None,
        *,
        stage: str = "verify",
        candidate: object = NOTHING,
        kind: VerifierKind = "code",
        gate: bool = True,
        model: str | None = None,
        usage: object = None,
        duration_s: float | None = None,
        error: BaseException | None = None,
    ) -> None:
        """Record a check that is over. `verdict` is anything that a verifier may return; `error` means it crashed."""
        with contained("a step could not be recorded"):
            recording, name, took = self._open(), _name(stage) or "verify", amount(duration_s)
            options = StepOptions(phase="verify", name=name, kind=kind, gate=gate, model=_name(model), took=took)
            arguments = () if candidate is NOTHING else (candidate,)
            step = VERIFY[recording.options.agent](recording, options, recording.otel, arguments, {})
            _state(step.spend(), usage)
            step.finish(verdict, error)

    def spent(self, usage: object, *, model: str | None = None, duration_s: float | None = None) -> None:
        """Record spend that is no attempt, such as a round of tool calls. It counts as generation."""
        with _reading_usage:
            recording = self._open()
            if (took := amount(duration_s)) is not None:
                options = StepOptions(phase="spend", name=recording.options.name, model=_name(model), took=took)
                step = Spending(recording, options, recording.otel, (), {})
                _state(step.spend(), usage)
                step.finish(NOTHING, None)
                return
            spend = recording.new_spend()
            _state(spend, usage)
            price(recording, spend, spend.stated, _name(model) or "")
            with recording.lock:
                attempts = recording.attempts
                attempt = recording.attempt_for_step(generating=False) if attempts.held else attempts.last
            record_spend(recording, spend.stated, attempt.number)

    def _open(self) -> Recording:
        recording = self._recording
        recording.notice_fork()
        with recording.lock:
            if not self._started:
                self._started = True
                recording.start((), {}, self._parent)
        return recording


def _state(spend: Spend, usage: object) -> None:
    with _reading_usage:
        state(spend, usage)
    if spend.stated and spend.enclosing is not None:  # the same call's span may have started under that step
        spend.enclosing.trusts_spans = False


class _Active(Block):
    def __init__(self, run: Run) -> None:
        self._run = run

    def _scope(self) -> tuple[Scope[Recording], Context]:
        recording = self._run._open()
        return recording, recording.context_here()

    def __enter__(self) -> Any:
        Block.__enter__(self)
        return self._run


def _name(value: object) -> str | None:
    """A name that comes from a framework at run time is cleaned, not refused."""
    return "".join(filter(str.isprintable, clean_name(value))).strip() or None if value else None


@contextmanager
def _holding(recording: Recording) -> Iterator[None]:
    try:
        with recording.lock:
            recording.attempts.held += 1
        yield
    finally:
        with recording.lock:
            recording.attempts.held -= 1


def run(name: str, **options: Unpack[LoopKeywords]) -> Run:
    """A run of the loop `name`, for a `with` block. It takes the options of `vloop.loop`."""
    check_keywords(options, "vloop.run", LoopKeywords)
    return Run(Recording(config.active(), LoopOptions(name, **options)))


def resume(carrier: Mapping[str, str], *, ends: bool | None = None) -> Run:
    """Go on with a run of another process, from its `run.carrier()`.

    The part records the run's end if `ends` is true, and by default if the run was paused. Otherwise the process
    that began the run ends it.
    """
    try:
        recording, parent = carriers.read(config.active(), carrier, ends)
    except Exception as error:
        advice = "Give vloop.resume() what run.carrier() returned. The steps of this part are not counted."
        contain("a carrier could not be read", error, advice)
        recording, parent = Recording(silent(), LoopOptions("unknown")), None
        recording.base["resumed"], recording.ends = True, False
    return Run(recording, parent=parent)


def current_run() -> Run | None:
    """The innermost run that is current here, or None outside any."""
    scope = current.get()
    if scope is None:
        return None
    handle: Run | None = scope.recording.handle and scope.recording.handle()
    return handle or Run(scope.recording, started=True)
