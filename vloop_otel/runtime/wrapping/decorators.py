"""The decorators, and the functions that go with them. They observe: they never retry, stop or alter a call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack, overload

from opentelemetry.context import Context, get_current

from vloop_otel.model.attributes import encode
from vloop_otel.model.events import EVENT_VERSION, Event, VerifierKind
from vloop_otel.runtime import config
from vloop_otel.runtime.context import Borrowed, Scope, current
from vloop_otel.runtime.faults import contain, contained
from vloop_otel.runtime.options import (
    Args,
    Exceptions,
    Kwargs,
    LoopKeywords,
    LoopOptions,
    Price,
    StepOptions,
    Text,
    check_keywords,
)
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.state import carrier
from vloop_otel.runtime.state.recording import Recording, new_id
from vloop_otel.runtime.usage.responses import Usage
from vloop_otel.runtime.usage.spend import add, usage_fields
from vloop_otel.runtime.wrapping.callables import Opener, Wrapped, name_of, wrap
from vloop_otel.runtime.wrapping.run import GENERATE, SPEND, VERIFY, StepKinds, current_run

F = TypeVar("F", bound="Callable[..., Any] | classmethod[Any, ..., Any]")

_NO_RUN = "a step was called outside any run"
_NO_RUN_ADVICE = (
    "{} is not counted. Put @vloop.loop on the function that calls it; "
    "if that hands it to a thread or process pool, submit vloop.bind(fn) in place of fn."
)


class _StepKeywords(TypedDict, total=False):
    model: Text
    usd: Price


class _SpendKeywords(_StepKeywords, total=False):
    usage: Callable[[Any], object] | Usage | None


class _GenerateKeywords(_SpendKeywords, total=False):
    rejects: Exceptions
    candidates: bool | Callable[[Any], Any]


class _VerifyKeywords(_StepKeywords, total=False):
    rejects: Exceptions
    kind: VerifierKind
    gate: bool
    verdict: Callable[[Any], object] | None
    usd_per_hour: float | None


@overload
def loop(target: F, /, *, name: str | None = None, **options: Unpack[LoopKeywords]) -> F: ...
@overload
def loop(name: str | None = None, **options: Unpack[LoopKeywords]) -> Callable[[F], F]: ...
def loop(target: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Make each call of the function a run of the loop `name`, which is by default the function's own name.

    Args:
        max_attempts: The loop's own limit. It is recorded, never enforced.
        required_passes: How many times in a row a stage must pass a candidate.
        version, variant, task: Text, or a function of the call's arguments that gives it.
        attributes: Your own keys and values, such as a tenant: a dict, or a function of the call's arguments.
        pauses: Exceptions that mean that the run waits for a person.
        agent: True if generate calls change one piece of work. All changes between two checks are then one
            candidate, and checks before the first change are no attempt.
    """
    if isinstance(target, str):
        target, name = None, target
    check_keywords(options, "vloop.loop", LoopKeywords)
    if isinstance(attributes := options.get("attributes"), Mapping):
        encode(attributes)  # raises here, where a run could only leave a bad one out
    return _decorate(target, lambda default: _Loop(LoopOptions(default if name is None else name, **options)))


@overload
def generate(target: F, /, **options: Unpack[_GenerateKeywords]) -> F: ...
@overload
def generate(**options: Unpack[_GenerateKeywords]) -> Callable[[F], F]: ...
def generate(target: Any = None, /, **options: Any) -> Any:
    """Make each call of the function the generation of a candidate.

    Args:
        model: Used where the response names none. Text, or a function of the call's arguments.
        usd: The price of each call in place of its tokens' price, or a function of the result that gives it.
        usage: A function of the result that gives a `vloop.Usage` or a provider's response.
        candidates: True if the result is a list of candidates, or a function of the result that gives that list.
        rejects: Exceptions that mean that the model's output was refused, such as a parser's.
    """
    check_keywords(options, "vloop.generate", _GenerateKeywords)
    return _decorate(target, lambda name: _Step(GENERATE, StepOptions(phase="generate", name=name, **options)))


@overload
def spend(target: F, /, **options: Unpack[_SpendKeywords]) -> F: ...
@overload
def spend(**options: Unpack[_SpendKeywords]) -> Callable[[F], F]: ...
def spend(target: Any = None, /, **options: Any) -> Any:
    """Count each call of the function as a paid call that makes no candidate, such as planning or a closing message.

    It takes `model`, `usd` and `usage` as `generate` does.
    """
    check_keywords(options, "vloop.spend", _SpendKeywords)
    return _decorate(target, lambda name: _Step(SPEND, StepOptions(phase="spend", name=name, **options)))


@overload
def verify(target: F, /, *, stage: str | None = None, **options: Unpack[_VerifyKeywords]) -> F: ...
@overload
def verify(stage: str | None = None, **options: Unpack[_VerifyKeywords]) -> Callable[[F], F]: ...
def verify(target: Any = None, /, *, stage: str | None = None, **options: Any) -> Any:
    """Make each call of the function a check at `stage`, which is by default the function's own name.

    Args:
        kind: `code`, `judge` or `human`.
        model: A judge's model, used where its response names none.
        gate: False for a stage whose verdict does not decide acceptance.
        verdict: A function that turns the result into a verdict.
        rejects: Exceptions that mean rejection. Any other is the verifier's own error.
        usd: The price of each call in place of its tokens' price, or a function of the result that gives it.
        usd_per_hour: The price of the time that the call takes.
    """
    if isinstance(target, str):
        target, stage = None, target
    check_keywords(options, "vloop.verify", _VerifyKeywords)
    return _decorate(
        target,
        lambda name: _Step(VERIFY, StepOptions(phase="verify", name=name if stage is None else stage, **options)),
    )


def usage(
    *,
    input_tokens: int | None = None,
    output_tokens: int | None = None,
    cached_tokens: int | None = None,
    cache_write_tokens: int | None = None,
    usd: float | None = None,
    model: str | None = None,
) -> None:
    """Add to what the current step spent, or between steps to the run. Input includes cached tokens."""
    spent = Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached_tokens,
        cache_write_tokens=cache_write_tokens,
        usd=usd,
        model=model,
    )
    scope = current.get()
    if scope is not None and (spender := scope.spender) is not None:
        with contained("usage could not be read", "Give vloop.usage() numbers."), scope.recording.lock:
            add(spender.spend().stated, usage_fields(spent))
    elif (run := current_run()) is not None:
        run.spent(spent)
    elif not config.disabled():
        contain(_NO_RUN, advice=_NO_RUN_ADVICE.format("vloop.usage()"))


def bind(target: F, /) -> F:
    """Carry the current run and span into whichever thread, or pool process, calls the function."""
    scope = current.get()
    return target if scope is None else Wrapped(target, _Bound(scope, get_current()))  # type: ignore[return-value]


def label(run_id: str, *, correct: bool) -> None:
    """Record what was later learned of a run's output. Any process may do so; the latest label stands."""
    with contained("a label could not be recorded"):
        if correct not in (True, False) or not isinstance(run_id, str) or not run_id:
            raise TypeError(f"a label needs a run's id and correct=True or False, not {run_id!r} and {correct!r}")
        telemetry = config.active()
        event: Event = {"v": EVENT_VERSION, "kind": "label", "id": new_id(), "ts": telemetry.now()}
        telemetry.record(event | {"service": telemetry.service, "run_id": clean_name(run_id), "correct": bool(correct)})


def _decorate(target: Any, opener_for: Callable[[str], Opener]) -> Any:
    def decorator(target: Any) -> Any:
        if not callable(target) and not isinstance(target, classmethod):
            raise TypeError(f"vloop's decorators take a callable, not {target!r}. Give options by keyword.")
        return wrap(target, opener_for(name_of(target)))

    if target is not None:
        return decorator(target)
    opener_for("unnamed")  # a wrong option fails on its own line
    return decorator


@dataclass(frozen=True, slots=True)
class _Loop:
    options: LoopOptions

    def open(self, args: Args, kwargs: Kwargs, parent: Context) -> Scope[Recording] | None:
        try:
            recording = Recording(config.active(), self.options)
            recording.start(args, kwargs, parent)
        except Exception as error:
            contain("a run could not be started", error)
            return None
        return recording


@dataclass(frozen=True, slots=True)
class _Step:
    kinds: StepKinds
    options: StepOptions

    def open(self, args: Args, kwargs: Kwargs, parent: Context) -> Scope[Recording] | None:
        around: Scope[Recording] | None = current.get()
        try:
            if around is not None:
                return self.kinds[around.recording.options.agent](around, self.options, parent, args, kwargs)
            if not config.disabled():
                contain(_NO_RUN, advice=_NO_RUN_ADVICE.format(f"The call of {self.options.name}"))
        except Exception as error:
            contain("a step could not be recorded", error)
        return None


@dataclass(frozen=True, slots=True)
class _Bound:
    scope: Scope[Recording]
    otel: Context

    def open(self, args: Args, kwargs: Kwargs, parent: Context) -> Scope[Recording] | None:
        self.scope.recording.notice_fork()
        return Borrowed(self.scope, self.otel)

    def __reduce__(self) -> Any:
        return _Resumed, (carrier.write(self.scope.recording),)


@dataclass(frozen=True, slots=True)
class _Resumed:
    """What a bound function becomes when it is sent to another process."""

    carried: dict[str, str]

    def open(self, args: Args, kwargs: Kwargs, parent: Context) -> Scope[Recording] | None:
        with contained("a carrier could not be read"):
            recording, parent = carrier.read(config.active(), self.carried, ends=False)
            recording.start((), {}, parent)
            return recording
        return None
