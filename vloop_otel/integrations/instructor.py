"""instructor: each `create` is a run, each request an attempt, and parsing the response its check."""

import copy
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import aclosing, closing
from typing import Any, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import require, wrong_target
from vloop_otel.integrations._recording import Loop, Options, PendingStep, contained, ending, hook

__all__ = ["instrument"]

T = TypeVar("T")

_STAGE = "schema"


def instrument(target: T, *, loop: str, **options: Unpack[Options]) -> T:
    """A copy of an instructor client, sync or async, whose calls are runs of `loop`.

    It also takes what `instructor.patch` returns: a provider's client, or a function.
    """
    instructor = require("instructor")
    settings = Loop(loop, options)
    client: Any
    if isinstance(target, instructor.Instructor):
        client = copy.copy(target)
        client.create_fn = _observed(client.create_fn, settings, instructor)  # every way to call it ends here
    elif _is_patched(target):
        client = _observed(target, settings, instructor)
    elif _is_patched(getattr(getattr(getattr(target, "chat", None), "completions", None), "create", None)):
        client = copy.copy(target)
        client.chat = copy.copy(client.chat)
        client.chat.completions = completions = copy.copy(client.chat.completions)
        completions.create = _observed(completions.create, settings, instructor)
    else:
        raise wrong_target("instructor", "a client from instructor.from_provider() or from_openai()", target)
    return client  # type: ignore[no-any-return]


def _is_patched(create: object) -> bool:
    return inspect.isfunction(create) and "hooks" in inspect.signature(_plain(create), follow_wrapped=False).parameters


def _plain(create: Any) -> Any:
    return getattr(create, "__vloop_original__", create)


def _observed(create: Any, loop: Loop, instructor: Any) -> Any:
    create = _plain(create)

    def observed(*args: Any, **kwargs: Any) -> Any:
        call = _Call(loop, instructor, args, kwargs)
        with ending(call.failed):
            result = create(*args, **call.hooked)
            return call.awaited(result) if inspect.iscoroutine(result) else call.returned(result)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await observed(*args, **kwargs)

    wrapper: Any = functools.wraps(create)(awaited if inspect.iscoroutinefunction(create) else observed)
    wrapper.__vloop_original__ = create
    return wrapper


class _Call:
    """One `create`. Its run starts with the first request, so an answer from instructor's cache makes none."""

    def __init__(self, loop: Loop, instructor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        retries = kwargs.get("max_retries")
        limit = retries + 1 if isinstance(retries, int) else None
        self._run = loop.run(limit, args, {name: value for name, value in kwargs.items() if name != "hooks"})
        self._truncation = instructor.core.IncompleteOutputException
        self._started = False
        self._streams = False
        self._model: str | None = None
        self._request: PendingStep | None = None
        self._parsing: PendingStep | None = None
        hooks = instructor.core.Hooks()
        hooks.on("completion:kwargs", hook(self._on_request))
        hooks.on("completion:response", hook(self._on_response))
        hooks.on("completion:error", hook(self._on_failure))
        hooks.on("parse:error", hook(self._on_rejection))
        self.hooked = kwargs | {"hooks": hooks + kwargs["hooks"] if kwargs.get("hooks") else hooks}

    def _on_request(self, /, *_: Any, **request: Any) -> None:
        self._parsed(None)  # a retry policy of the user's own may try again after a validator has crashed
        self._started, self._streams, self._model = True, bool(request.get("stream")), request.get("model")
        self._request = PendingStep(self._run).__enter__()

    def _on_response(self, response: Any) -> None:
        if self._request is None:
            return
        self._request.stop()
        if not self._streams:
            self._request.watched.read(response)  # now, since instructor goes on to turn its usage into a total
            self._requested(response)
            self._parsing = PendingStep(self._run).__enter__()

    def _on_failure(self, error: BaseException) -> None:
        self._requested(error=error)

    def _on_rejection(self, error: BaseException) -> None:
        self._requested()
        self._parsed(vloop.Verdict(False, error))

    def _requested(self, *response: object, error: BaseException | None = None) -> None:
        request, self._request = self._request, None
        if request is None:
            return
        request.stop()
        if self._streams:
            request.clock()  # the stream has been read since
        request.generated(*response, model=self._model, error=error)
        if self._streams and error is None:
            self._parsing = PendingStep(self._run)

    def _parsed(self, verdict: "vloop.Verdict | None", error: BaseException | None = None) -> None:
        parsing, self._parsing = self._parsing, None
        if parsing is not None:
            parsing.stop()
            parsing.checked(verdict, stage=_STAGE, error=error)

    async def awaited(self, work: Awaitable[Any]) -> Any:
        with ending(self.failed):
            return self.returned(await work)

    def failed(self, error: BaseException | None) -> None:
        if error is not None:
            self.end(error)

    def returned(self, result: Any) -> Any:
        if self._started and inspect.isgenerator(result):
            return _primed(self._stream(result))
        if self._started and inspect.isasyncgen(result):
            return self._async_stream(result)
        self.end()
        return result

    def _stream(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, None]:
        try:
            with closing(items):
                yield
                yield from items
        except BaseException as error:
            self.end(error=error)
            raise
        self.end()

    async def _async_stream(self, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        try:
            async with aclosing(items):
                async for item in items:
                    yield item
        except BaseException as error:
            self.end(error=error)
            raise
        self.end()

    @contained
    def end(self, error: BaseException | None = None) -> None:
        if not self._started:
            return
        if error is None:
            self._requested()
            self._parsed(vloop.Verdict(True))
        elif isinstance(error, self._truncation) or (self._streams and isinstance(error, ValueError)):
            self._on_rejection(error)  # no hook reports these
        else:
            cause = error.__cause__ if hasattr(error, "n_attempts") and error.__cause__ else error
            self._requested(error=cause)
            self._parsed(None, cause)
        self._run.end(error=error)


def _primed(generator: Generator[Any, Any, None]) -> Generator[Any, Any, None]:
    """Past its first, empty step, so that a stream that is dropped unread still ends its run."""
    next(generator)
    return generator
