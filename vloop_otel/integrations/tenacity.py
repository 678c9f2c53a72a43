"""tenacity: each call is a run, each try an attempt, and the `retry=` predicate its check."""

import copy
import inspect
import re
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, Self, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import Loop, Options, PendingStep, contained, ending
from vloop_otel.model.verdicts import read_verdict

__all__ = ["instrument"]

T = TypeVar("T")
Rejects = type[BaseException] | tuple[type[BaseException], ...] | None

# Exceptions are recognised by package and name, since their libraries may be absent.
_TRANSPORT_PACKAGES = re.compile(
    r"(aiohttp|anthropic|azure|botocore|cohere|google\.(api_core|genai)|groq|grpc|http|httpcore2?|httpx2?|litellm"
    r"|mistralai|ollama|openai|requests|socket|ssl|urllib3?)(\.|$)"
)
_TRANSPORT_NAMES = re.compile(r"(API|Connection|HTTP|Http|Provider|Server|Timeout|Transport)Error|RateLimit|Overloaded")
_ABOUT_THE_OUTPUT = re.compile(r"FinishReason|JSONDecode|JSONSchemaValidation")


def instrument(
    target: T, *, loop: str, stage: str = "verify", rejects: Rejects = None, **options: Unpack[Options]
) -> T:
    """A copy of a `@retry` function, a `Retrying` or an `AsyncRetrying` whose calls are runs of `loop`.

    Args:
        stage: The name under which the predicate's verdicts are recorded.
        rejects: The exceptions that mean rejection. By default, all that are retried but a provider's or a network's.
    """
    tenacity = require("tenacity")
    settings = Loop(loop, options)
    vloop.verify(stage, rejects=rejects or ())  # so that a wrong option fails at start-up

    def observed(retrying: Any) -> Any:
        def tries(policy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Tries:
            return _Tries(policy, settings.run(_limit(policy.stop), args, kwargs), stage, rejects)

        derive = _async_class if isinstance(retrying, tenacity.AsyncRetrying) else _sync_class
        return stand_in(retrying, derive(original_class(retrying), tries))

    kinds = (tenacity.Retrying, tenacity.AsyncRetrying)
    given: Any = target
    if isinstance(given, kinds):
        return observed(given)  # type: ignore[no-any-return]
    if not isinstance(getattr(given, "retry", None), kinds):
        raise wrong_target("tenacity", "a function under @retry, a Retrying or an AsyncRetrying", target)
    if getattr(given.__wrapped__, "retry", None) is given.retry:
        raise TypeError(
            f"{given.__name__} has a decorator above @retry. Instrument it first, and apply that one after."
        )
    function = observed(given.retry).wraps(given.__wrapped__)
    return MethodType(function, given.__self__) if inspect.ismethod(given) else function  # type: ignore[return-value]


def _limit(stop: Any) -> int | None:
    if type(stop).__name__ == "stop_any":
        return min(filter(None, map(_limit, stop.stops)), default=None)
    return getattr(stop, "max_attempt_number", None)


def _is_transport(error: BaseException | None, depth: int = 8) -> bool:
    if error is None or depth == 0 or _ABOUT_THE_OUTPUT.search(type(error).__name__):
        return False
    if isinstance(getattr(error, "status_code", None), int):
        return True
    for kind in type(error).__mro__:
        if _TRANSPORT_PACKAGES.match(kind.__module__) or _TRANSPORT_NAMES.search(kind.__name__):
            return True
    return _is_transport(error.__cause__, depth - 1)


class _Tries:
    """One call. It runs on a copy of the policy, whose hooks are therefore about this call alone."""

    def __init__(self, shared: Any, run: "vloop.Run", stage: str, rejects: Rejects) -> None:
        self._shared, self._run, self._stage, self._rejects = shared, run, stage, rejects
        self.result: tuple[Any, ...] = ()  # what the call returned, once it has
        self._state: Any = None
        self._try: PendingStep | None = None
        self.policy = copy.copy(shared)
        self.policy.after = _both(lambda _: self._record(retried=True), shared.after)

    def for_call(self) -> Any:
        self.policy.before = _both(self.begin, self._shared.before)
        return self.policy

    def begin(self, state: Any) -> None:
        self._share_statistics()
        self._state, self._try = state, PendingStep(self._run).__enter__()

    def leave(self) -> None:
        if self._try is not None:
            self._try.stop()

    def end(self, error: BaseException | None = None) -> None:
        self._record(retried=False, raised=error)
        self._share_statistics()
        if self._state is not None:
            self._run.end(*self.result, error=error)

    def _share_statistics(self) -> None:
        self._shared.statistics.update(self.policy.statistics)

    @contained
    def _record(self, *, retried: bool, raised: BaseException | None = None) -> None:
        self.leave()
        step, self._try = self._try, None
        if step is None or (outcome := self._state.outcome) is None:
            return
        if (error := outcome.exception()) is None:
            result = outcome.result()
            step.watched.read(result)
            step.generated(result)
            if raised is not None:  # by the predicate
                if not step.is_recorded(None, raised):
                    self._run.checked(stage=self._stage, error=raised)
                return
            stated = read_verdict(result) if retried and not isinstance(result, list) else None
            verdict = stated if stated is not None and stated.accepted is False else vloop.Verdict(not retried)
        elif self._is_rejection(error, retried, step):
            step.generated()
            cause = error.__cause__ or error.__context__ if type(error).__name__ == "TryAgain" else None
            verdict = vloop.Verdict(False, cause or error)
        else:
            step.generated(error=error)
            return
        if not step.is_recorded(verdict):
            self._run.checked(verdict, stage=self._stage)
        self._run.attempt()  # a try whose only step is the user's own check would not open one

    def _is_rejection(self, error: BaseException, retried: bool, step: PendingStep) -> bool:
        if self._rejects is not None and isinstance(error, self._rejects):
            return True
        if step.watched.failures or not retried or not isinstance(error, Exception):
            return False
        return bool(step.watched.rejections) or (self._rejects is None and not _is_transport(error))


def _both(ours: Callable[[Any], None], theirs: Any) -> Callable[[Any], Any]:
    def hook(state: Any) -> None:
        ours(state)
        if theirs is not None:
            theirs(state)

    async def async_hook(state: Any) -> None:
        ours(state)
        await theirs(state)

    awaits = inspect.iscoroutinefunction(theirs) or inspect.iscoroutinefunction(type(theirs).__call__)
    return async_hook if awaits else hook


class _Block:
    """What `with attempt:` enters. The run is current inside it and nowhere else in the user's loop."""

    def __init__(self, attempt: Any, tries: _Tries) -> None:
        self.retry_state = attempt.retry_state
        self._attempt, self._tries = attempt, tries

    def __enter__(self) -> None:
        self._tries.begin(self.retry_state)
        self._attempt.__enter__()

    def __exit__(self, *raised: Any) -> Any:
        self._tries.leave()
        return self._attempt.__exit__(*raised)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *raised: Any) -> Any:
        return self.__exit__(*raised)


class _AsyncBlocks:
    """Not a generator, whose end after a `return` from the user's loop would be left to the event loop."""

    def __init__(self, advance: Callable[[], Any], tries: _Tries) -> None:
        self._advance, self._tries = advance, tries
        self._end = weakref.finalize(self, tries.end)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Block:
        try:
            return _Block(await self._advance(), self._tries)
        except BaseException as error:
            if self._end.detach():
                self._tries.end(error=None if isinstance(error, StopAsyncIteration) else error)
            raise


def _sync_class(base: Any, new_tries: Callable[..., _Tries]) -> type:
    class Observed(base):  # type: ignore[misc]
        def __call__(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
            tries = new_tries(self, args, kwargs)
            with ending(tries.end):
                tries.result = (base.__call__(tries.for_call(), fn, *args, **kwargs),)
            return tries.result[0]

        def __iter__(self) -> Iterator[_Block]:
            tries = new_tries(self, (), {})
            try:
                for attempt in base.__iter__(tries.policy):
                    yield _Block(attempt, tries)
            except BaseException as error:
                tries.end(error=None if isinstance(error, GeneratorExit) else error)  # a `return` from the loop
                raise
            tries.end()

    return Observed


def _async_class(base: Any, new_tries: Callable[..., _Tries]) -> type:
    class Observed(base):  # type: ignore[misc]
        async def __call__(self, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
            tries = new_tries(self, args, kwargs)
            with ending(tries.end):
                tries.result = (await base.__call__(tries.for_call(), fn, *args, **kwargs),)
            return tries.result[0]

        def __aiter__(self) -> _AsyncBlocks:
            tries = new_tries(self, (), {})
            return _AsyncBlocks(base.__aiter__(tries.policy).__anext__, tries)

    return Observed
