"""What the adapters share: a loop's options, the rules for counting once, and runs that wait for a person."""

import logging
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from time import perf_counter
from typing import Any, Self, TypedDict

import vloop_otel as vloop
from vloop_otel.model.interrupts import reraise_interrupt

log = logging.getLogger("vloop_otel")

_MOST_PAUSED = 4096
_warned: set[str] = set()


class Options(TypedDict, total=False):
    """The options of `vloop.loop`. A function among them is given the arguments of the framework's call."""

    max_attempts: int | None
    required_passes: int
    version: Any
    variant: Any
    task: Any
    pauses: type[BaseException] | tuple[type[BaseException], ...]


class Loop:
    def __init__(self, name: str, options: Options) -> None:
        if not isinstance(name, str):
            raise TypeError(f"loop must be the loop's name, not {name!r}")
        for option in options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"instrument() has no option {option!r}; a loop's options are {known}")
        vloop.loop(name, **options)  # so that a wrong option fails at start-up
        self.name, self._options = name, options

    def run(self, limit: object, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> "vloop.Run":
        """A run that is yet to start. `limit` is the framework's own limit on attempts, if it shows one."""
        options: dict[str, Any] = dict(self._options)
        if options.get("max_attempts") is None and type(limit) is int and limit > 0:
            options["max_attempts"] = limit
        for option in ("version", "variant", "task"):
            if callable(options.get(option)):
                options[option] = partial(options[option], *args, **kwargs)
        return vloop.run(self.name, **options)


class Stretch:
    """Some of the framework's work, timed and with the run current. What it was is said afterwards.

    The user's own decorated steps inside it stand, and what they already say is not recorded again.
    """

    def __init__(self, run: "vloop.Run") -> None:
        self.run = run
        self.watched = run.watch()
        self.duration_s: float | None = None
        self._began = perf_counter()
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._began = perf_counter()
        self._open.enter_context(self.watched)
        self._open.callback(self.clock)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Leave the block, for hooks that cannot use `with`. Only the first call counts."""
        self._open.close()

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
        if self.has_said(verdict, error):
            self.spent()
        else:
            self.run.checked(verdict, usage=self.watched, duration_s=self.duration_s, error=error, **how)

    def spent(self, model: str | None = None) -> None:
        self.run.spent(self.watched, model=model)

    def has_said(self, verdict: "vloop.Verdict | None", error: BaseException | None = None) -> bool:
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
        self._lock = threading.Lock()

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


def warn_once(message: str, error: BaseException | None = None) -> None:
    if message not in _warned:
        _warned.add(message)
        log.warning("vloop: %s", message, exc_info=error)


@contextmanager
def contained() -> Iterator[None]:
    """Keep a fault in reading the framework's objects from the user's program. It also decorates a function."""
    try:
        yield
    except Exception as error:
        reraise_interrupt(error)
        warn_once("an adapter could not read its framework, so counts may be low. Your program is not affected.", error)
