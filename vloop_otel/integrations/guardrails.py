"""Guardrails: each call of a guard is a run, each iteration an attempt, and each validator a stage."""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack

from opentelemetry import context

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import Loop, Options, PendingStep, contained, ending

__all__ = ["instrument"]

T = TypeVar("T")

# A guard runs each call in an empty `contextvars` context, into which it carries only OpenTelemetry's.
_CALL = context.create_key("vloop-guard-call")
_SCHEMA_FAULTS = ("NonParseableReAsk", "SkeletonReAsk")
_KNOWN_BY_IDENTITY = ("litellm", "transformers", "guardrails")  # a guard treats their functions specially


def instrument(target: T, *, loop: str, **options: Unpack[Options]) -> T:
    """A copy of a `Guard` or `AsyncGuard`, with a history of its own, whose calls and parses are runs of `loop`."""
    guardrails = require("guardrails")
    settings = Loop(loop, options)
    if not isinstance(target, guardrails.Guard):
        raise wrong_target("guardrails", "a Guard or an AsyncGuard", target)
    base = original_class(target)
    observe = functools.partial(_observed, loop=settings, awaits=isinstance(target, guardrails.AsyncGuard))
    methods = {name: observe(getattr(base, name)) for name in ("__call__", "parse")}  # `validate` parses
    guard = stand_in(target, type(base)(base.__name__, (base,), {"__module__": __name__, **methods}))
    stack = original_class(target.history)

    class History(stack):  # type: ignore[misc, valid-type]
        def push(self, item: Any) -> None:
            """Show the call which entry is its own; `last` may be a concurrent call's, and only ten are kept."""
            super().push(item)
            if isinstance(call := context.get_value(_CALL), _Call) and call.log is None:
                call.log = item

    guard.history = stand_in(target.history, History)
    return guard  # type: ignore[no-any-return]


def _observed(method: Callable[..., Any], loop: Loop, *, awaits: bool) -> Callable[..., Any]:
    def observed(guard: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("stream"):  # a stream is never asked again, so it is no loop
            return method(guard, *args, **kwargs)
        call = _Call(loop, method, args, kwargs)
        with ending(call.end):
            call.begin()
            call.outcome = method(guard, *call.args, **call.kwargs)
        return call.outcome

    async def awaited(guard: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("stream"):
            return await method(guard, *args, **kwargs)
        call = _Call(loop, method, args, kwargs)
        with ending(call.end):
            call.begin()
            call.outcome = await method(guard, *call.args, **call.kwargs)
        return call.outcome

    return functools.wraps(method)(awaited if awaits else observed)


class _Call:
    def __init__(self, loop: Loop, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        generates = method.__name__ == "__call__"
        reasks = kwargs.get("num_reasks", 1 if generates else None)
        self.run = loop.run(reasks + 1 if isinstance(reasks, int) else None, args, kwargs)
        self.args, self.kwargs = args, kwargs
        if generates and args:
            self.args = (self.timed(args[0]), *args[1:])
        elif "llm_api" in kwargs:
            self.kwargs = kwargs | {"llm_api": self.timed(kwargs["llm_api"])}
        self.log: Any = None
        self.outcome: Any = None
        self._model = kwargs.get("model")
        self._generated: set[int] = set()  # the ids of iterations
        self._recorded: set[int] = set()
        self._free_since = time.time()  # when the latest check ended, on the validators' clock; 0 if unknown

    def begin(self) -> None:
        """Make the run's span and this call current, until the `ending` around it undoes that."""
        with self.run.active():
            inside = context.set_value(_CALL, self)
        context.attach(inside)

    def timed(self, llm_api: Any) -> Any:
        """The user's own model function, with the run current inside it."""
        if not inspect.isroutine(llm_api) or (llm_api.__module__ or "").partition(".")[0] in _KNOWN_BY_IDENTITY:
            return llm_api

        def ask(*args: Any, **kwargs: Any) -> Any:
            with self._asking() as answers:
                answers.append(llm_api(*args, **kwargs))
            return answers[0]

        async def ask_async(*args: Any, **kwargs: Any) -> Any:
            with self._asking() as answers:
                answers.append(await llm_api(*args, **kwargs))
            return answers[0]

        wrapper: Any = functools.wraps(llm_api)(ask_async if inspect.iscoroutinefunction(llm_api) else ask)
        wrapper.__signature__ = inspect.signature(llm_api, follow_wrapped=False)  # which the guard examines
        return wrapper

    @contextmanager
    def _asking(self) -> Iterator[list[object]]:
        with contained:
            self._record_iterations(None, passed=False)
            self._generated.add(id(self.log.iterations.last))
        answers: list[object] = []
        step = PendingStep(self.run)
        try:
            with step:
                yield answers
        except BaseException as error:
            step.generated(model=self._model, error=error)
            raise
        step.generated(answers[0], model=self._model)

    def end(self, error: BaseException | None) -> None:
        with contained:
            self._record_iterations(error, passed=bool(getattr(self.outcome, "validation_passed", False)))
            last = self.log.iterations.last if self.log is not None else None
            if error is not None and last is not None and id(last) not in self._generated | self._recorded:
                duration = max(0.0, time.time() - self._free_since) if self._free_since else None
                self.run.generated(model=self._model, duration_s=duration, error=error)
        self.run.end(getattr(self.outcome, "validated_output", None), error=error)

    def _record_iterations(self, error: BaseException | None, *, passed: bool) -> None:
        """Record the iterations that have an answer and are not yet recorded."""
        for iteration in list(self.log.iterations) if self.log is not None else ():
            if iteration.outputs.llm_response_info is None or id(iteration) in self._recorded:
                continue
            self._recorded.add(id(iteration))
            if id(iteration) not in self._generated:
                self._record_answer(iteration)
            is_last = iteration is self.log.iterations.last
            self._record_checks(iteration, error if is_last else None, fixed=passed and is_last)

    def _record_answer(self, iteration: Any) -> None:
        starts = [log.start_time.timestamp() for log in iteration.validator_logs if log.start_time]
        ends = [log.end_time.timestamp() for log in iteration.validator_logs if log.end_time]
        # Only a validator's start shows when the model had answered.
        is_timed = starts and self._free_since and iteration.inputs.llm_output is None
        duration = max(0.0, min(starts) - self._free_since) if is_timed else None
        self._free_since = max(ends, default=0.0)
        usage = vloop.Usage(
            input_tokens=iteration.prompt_tokens_consumed, output_tokens=iteration.completion_tokens_consumed
        )
        self.run.generated(iteration.raw_output, model=self._model, usage=usage, duration_s=duration)

    def _record_checks(self, iteration: Any, error: BaseException | None, *, fixed: bool) -> None:
        faults = [reask for reask in iteration.reasks if type(reask).__name__ in _SCHEMA_FAULTS]
        reasons = [result.error_message for reask in faults for result in reask.fail_results or ()]
        self.run.checked((not faults, reasons), stage="schema")
        by_validator: dict[str, list[Any]] = {}
        for log in iteration.validator_logs:
            by_validator.setdefault(log.validator_name, []).append(log)
        failed = {id(log) for log in iteration.failed_validations}
        for stage, logs in by_validator.items():
            duration = sum((log.end_time - log.start_time).total_seconds() for log in logs if log.end_time)
            if reasons := [_reason(log) for log in logs if id(log) in failed]:
                # What `on_fail="fix"` has fixed did not keep the output from passing.
                self.run.checked((False, reasons), stage=stage, gate=not fixed, duration_s=duration)
            elif all(log.end_time for log in logs):
                self.run.checked(True, stage=stage, duration_s=duration)
            elif error is not None and not failed:
                self.run.checked(stage=stage, error=error)


def _reason(log: Any) -> str:
    message = log.validation_result.error_message
    return str(message) if log.property_path == "$" else f"{log.property_path}: {message}"
