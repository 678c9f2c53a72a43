"""What the adapters share: a loop's options, the rules for counting once, and runs that wait for a person."""

import functools
from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any, Self, TypeVar, cast

from opentelemetry.context import Context, get_current

import vloop_otel as vloop
from vloop_otel.model.interrupts import interrupt_in, raise_interrupt
from vloop_otel.model.threads import real_lock
from vloop_otel.runtime import faults
from vloop_otel.runtime.context import Block, Scope, current
from vloop_otel.runtime.options import TEXT_OPTIONS, AdapterKeywords, LoopKeywords, check_keywords

F = TypeVar("F", bound=Callable[..., Any])

Options = AdapterKeywords  # a function among them is given the arguments of the framework's call
AgentOptions = LoopKeywords
warn = faults.contain
contained = faults.contained(
    "an adapter could not read its framework", "Counts may be low. Your program is not affected."
)

_MOST_PAUSED = 4096


class Loop:
    def __init__(self, name: str, options: Options, known: type = Options) -> None:
        if not isinstance(name, str):
            raise TypeError(f"loop must be the loop's name, not {name!r}")
        check_keywords(options, "instrument", known)
        vloop.loop(name, **options)  # so that a wrong option fails at start-up
        self.name, self._options = name, options
        self.agent = bool(options.get("agent"))  # then the user's tools make and check the work, and the model does not

    def run(self, limit: object, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "vloop.Run":
        """A run that is yet to start. `limit` is the framework's own limit on attempts, if it shows one."""
        options: dict[str, Any] = dict(self._options)
        if options.get("max_attempts") is None and type(limit) is int and limit > 0:
            options["max_attempts"] = limit
        for option in (*TEXT_OPTIONS, "attributes"):
            if callable(options.get(option)):
                options[option] = functools.partial(options[option], *args, **kwargs)
        return vloop.run(self.name, **options)


class PendingStep:
    """Some of the framework's work, timed and with the run current. What it was is said afterwards.

    The user's own decorated steps inside it stand, and what they already say is not recorded again.
    """

    def __init__(self, run: "vloop.Run") -> None:
        self.run = run
        self.watched = run.watch()
        self.duration_s: float | None = None
        self._began = perf_counter()
        self._is_open = False

    def __enter__(self) -> Self:
        self._began = perf_counter()
        self.watched.__enter__()
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Leave the block, for hooks that cannot use `with`. Only the first call counts."""
        if self._is_open:
            self._is_open = False
            self.clock()
            self.watched.__exit__(None, None, None)

    def clock(self) -> None:
        """Take the duration up to now."""
        self.duration_s = perf_counter() - self._began

    def generated(self, *candidate: object, model: str | None = None, error: BaseException | None = None) -> None:
        if self.watched.generates or self.watched.checks:
            self.spent(model)
        else:
            self.run.generated(*candidate, model=model, usage=self.watched, duration_s=self.duration_s, error=error)

    def checked(
        self, verdict: "vloop.Verdict | None" = None, *, error: BaseException | None = None, **how: Any
    ) -> None:
        if self.is_recorded(verdict, error):
            self.spent()
        else:
            self.run.checked(verdict, usage=self.watched, duration_s=self.duration_s, error=error, **how)

    def spent(self, model: str | None = None) -> None:
        self.run.spent(self.watched, model=model)

    def called(self, model: str | None = None) -> None:
        """It was one model call that made no candidate."""
        self.run.spent(self.watched, model=model, duration_s=self.duration_s)

    def is_recorded(self, verdict: "vloop.Verdict | None", error: BaseException | None = None) -> bool:
        """Whether the user's own steps have recorded this verdict or this failure."""
        if error is not None:
            return bool(self.watched.failures)
        if verdict is not None and verdict.accepted is False:
            return bool(self.watched.rejections)
        return bool(self.watched.checks)


class Paused:
    """The latest runs that wait for a person, so that the call that resumes one in this process goes on with it."""

    def __init__(self) -> None:
        self._carriers: dict[Hashable, dict[str, str]] = {}
        self._lock = real_lock()

    def keep(self, key: Hashable, run: "vloop.Run") -> None:
        run.pause()
        carrier = run.carrier()
        with self._lock:
            self._carriers[key] = carrier
            if len(self._carriers) > _MOST_PAUSED:
                del self._carriers[next(iter(self._carriers))]

    def take(self, key: Hashable) -> "vloop.Run | None":
        with self._lock:
            carrier = self._carriers.pop(key, None)
        return None if carrier is None else vloop.resume(carrier)


class ending(Block):
    """A `with` block around a framework's call, after which `end` gets the call's error, if any.

    It also undoes whatever a hook has left current. So it must not span a `yield`.
    """

    def __init__(self, end: Callable[[BaseException | None], None]) -> None:
        self._end = end

    def _scope(self) -> tuple[Scope[Any] | None, Context]:
        return current.get(), get_current()

    def _left(self, error: BaseException | None) -> None:
        if isinstance(error, _Escape):
            raise_interrupt(error.args[0])  # and it comes here again
        self._end(error)


class _Escape(BaseException):
    """Carries an interrupt past a framework's `except Exception`, as far as the `ending` around the call."""


def hook(function: F) -> F:
    """For a function that the framework calls, and whose exceptions it would swallow."""

    @functools.wraps(function)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if (interrupt := interrupt_in(error)) is not None:
                raise _Escape(interrupt) from None
            raise

    return cast(F, hooked)
