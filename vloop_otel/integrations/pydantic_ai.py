"""pydantic-ai: each agent run is a run, and each response that offers an output an attempt."""

from asyncio import CancelledError
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import AgentOptions, Loop, Paused, PendingStep, contained

__all__ = ["instrument"]

T = TypeVar("T")

_SCHEMA, _VALIDATORS = "schema", "validators"
_paused = Paused()


def instrument(target: T, *, loop: str, **options: Unpack[AgentOptions]) -> T:
    """A copy of an `Agent`, with the same tools and validators, whose runs of every kind are runs of `loop`."""
    framework = require("pydantic_ai")
    settings = Loop(loop, options, AgentOptions)
    if not isinstance(target, framework.agent.AbstractAgent):
        raise wrong_target("pydantic_ai", "an Agent", target)
    base, capability = original_class(target), _capability_class()

    class Observed(base):  # type: ignore[misc, valid-type]
        @asynccontextmanager
        async def iter(self, user_prompt: Any = None, **kwargs: Any) -> AsyncIterator[Any]:  # every kind ends here
            run = None
            if kwargs.get("deferred_tool_results") is not None and (history := kwargs.get("message_history")):
                run = _paused.take(getattr(history[-1], "run_id", None))
            run = run or settings.run(None, (user_prompt,), kwargs)
            rounds = _Rounds(run, framework, agent=settings.agent)
            kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), capability(rounds)]
            try:
                with run.active():
                    async with super().iter(user_prompt, **kwargs) as agent_run:
                        rounds.messages = agent_run.all_messages
                        yield agent_run
            except BaseException as error:
                rounds.close(error)
                stopped = isinstance(error, framework.exceptions.RunCancelled) and not isinstance(error, TimeoutError)
                run.end(error=CancelledError() if stopped else error)
                raise
            rounds.close(None)
            if isinstance(getattr(agent_run.result, "output", None), framework.DeferredToolRequests):
                _paused.keep(agent_run.result.run_id, run)
            run.end(error=GeneratorExit() if agent_run.result is None else None)  # the caller left it unfinished

    return stand_in(target, Observed)  # type: ignore[no-any-return]


@cache
def _capability_class() -> type:
    base: Any = import_module("pydantic_ai.capabilities").AbstractCapability

    class VloopCapability(base):  # type: ignore[misc]
        def __init__(self, rounds: _Rounds) -> None:
            self.rounds = rounds

        async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
            return await self.rounds.request(request_context, handler)

        async def wrap_output_validate(self, ctx: Any, *, output_context: Any, output: Any, handler: Any) -> Any:
            return await (handler(output) if ctx.partial_output else self.rounds.check(_SCHEMA, output, handler))

        async def wrap_output_process(self, ctx: Any, *, output_context: Any, output: Any, handler: Any) -> Any:
            return await (handler(output) if ctx.partial_output else self.rounds.check(_VALIDATORS, output, handler))

    return VloopCapability


class _Round:
    """One request. It is an attempt if its response is judged as an output, and otherwise only spend.

    With `agent=True` no response is a candidate, not even the last.
    """

    def __init__(self, run: "vloop.Run", model: str | None, *, agent: bool) -> None:
        self.step = PendingStep(run)
        self.model, self._agent = model, agent
        self.response: Any = None
        self.offered = False
        self.passed: set[str] = set()

    def offer(self, *candidate: object) -> None:
        if self.offered:
            return
        self.offered = True
        if self.response is None:  # a streamed output is checked before its request returns with the usage
            self.step.clock()
            self.step.run.generated(*candidate, model=self.model, duration_s=self.step.duration_s)
        else:
            self.step.generated(*candidate, model=self.model)

    def reject(self, reason: object) -> None:
        """For a response that the agent refuses without calling a hook."""
        if not self.offered and not self._agent:
            self.offer()
            self.step.run.checked((False, reason), stage=_SCHEMA)

    def answered(self, response: Any) -> None:
        self.response = response
        self.step.watched.read(response)

    def close(self) -> None:
        if not self._agent:
            self.step.spent(self.model)  # whatever no attempt has taken
        elif not self.offered:  # or else it failed, and is recorded
            self.step.called(self.model)


class _Rounds:
    def __init__(self, run: "vloop.Run", framework: Any, *, agent: bool) -> None:
        self._run, self._agent = run, agent
        self._exceptions = exceptions = framework.exceptions
        self._rejections = (exceptions.ModelRetry, exceptions.ToolRetryError, import_module("pydantic").ValidationError)
        self._round: _Round | None = None
        self.messages: Callable[[], list[Any]] = list

    async def request(self, request: Any, handler: Any) -> Any:
        self._before_request(request)
        this = self._round = _Round(self._run, getattr(request.model, "model_name", None), agent=self._agent)
        try:
            with this.step:
                response = await handler(request)
        except self._exceptions.ModelRetry as error:  # from a hook of another capability
            this.reject(error)
            raise
        except BaseException as error:
            if not this.offered:
                this.offered = True
                this.step.generated(model=this.model, error=error)
            raise
        this.answered(response)
        if self._agent:  # now, so that it comes before the tools that it calls
            this.close()
            self._round = None
        return response

    @contained
    def _before_request(self, request: Any) -> None:
        if self._round is None:
            return
        for part in request.messages[-1].parts:
            if type(part).__name__ == "RetryFeedbackPart" and isinstance(part.content, str):
                self._round.reject(part.content)
        self._round.close()

    async def check(self, stage: str, output: Any, handler: Any) -> Any:
        this = self._round
        # A stream's output is checked again.
        if this is None or self._agent or stage in this.passed or _VALIDATORS in this.passed:
            return await handler(output)
        this.offer(output)
        step = PendingStep(self._run)
        try:
            with step:
                result = await handler(output)
        except self._rejections as error:
            wrapped = isinstance(error, self._exceptions.ToolRetryError)  # whose text quotes the output
            step.checked(vloop.Verdict(False, (wrapped and error.__cause__) or error), stage=stage)
            raise
        except BaseException as error:
            step.checked(stage=stage, error=error)
            raise
        this.passed.add(stage)
        step.checked(vloop.Verdict(True), stage=stage)
        return result

    @contained
    def close(self, error: BaseException | None) -> None:
        if self._round is None:
            return
        if self._round.response is None:  # a stream that was cut short leaves its usage only in the history
            for last in self.messages()[-1:]:
                if last.kind == "response":
                    self._round.answered(last)
        if isinstance(error, self._exceptions.OutputRetriesExceeded):
            self._round.reject(str(error.__cause__ or error))
        elif isinstance(error, self._exceptions.OutputTokenLimitExceeded):
            self._round.reject(error)
        self._round.close()
