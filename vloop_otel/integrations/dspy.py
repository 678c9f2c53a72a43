"""DSPy: each call of a `Refine` or `BestOfN` is a run, each rollout an attempt, and its reward the check."""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import Loop, Options, PendingStep, contained, ending, hook

__all__ = ["instrument"]

T = TypeVar("T")

_STAGE = "reward"
_current: ContextVar["_Rollouts | None"] = ContextVar("vloop_rollouts", default=None)


def instrument(target: T, *, loop: str, **options: Unpack[Options]) -> T:
    """A copy of a `dspy.Refine` or `dspy.BestOfN`, around the same module, whose calls are runs of `loop`."""
    dspy = require("dspy")
    settings = Loop(loop, options)
    if not isinstance(target, dspy.Refine | dspy.BestOfN):
        raise wrong_target("dspy", "a dspy.Refine or a dspy.BestOfN", target)
    base = original_class(target)

    class Observed(base):  # type: ignore[misc, valid-type]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return _call(self, base.__call__, settings, args, kwargs)

    module = stand_in(target, Observed)
    module.callbacks = list(target.callbacks)  # which a copy leaves out
    if not isinstance(module.reward_fn, _Reward):
        module.reward_fn = _Reward(module.reward_fn)
    return module  # type: ignore[no-any-return]


def _call(module: Any, call: Callable[..., Any], loop: Loop, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dspy, run = import_module("dspy"), loop.run(module.N, args, kwargs)
    rollouts = _callback_class()(dspy, run, module)
    # A loop inside another's module pays for its own model calls.
    others = [each for each in dspy.settings.get("callbacks") or () if not isinstance(each, _Rollouts)]
    token = _current.set(rollouts)
    try:
        with ending(rollouts.end), run.active(), dspy.context(callbacks=[*others, rollouts]):
            rollouts.result = call(module, *args, **kwargs)
    finally:
        _current.reset(token)
    return rollouts.result


class _Reward:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Any:
        rollouts = _current.get()
        return self._function(*args) if rollouts is None else rollouts.reward(self._function, args)


@cache
def _callback_class() -> Any:
    return type("VloopCallback", (_Rollouts, import_module("dspy.utils.callback").BaseCallback), {})


class _Rollouts:
    """One call. DSPy hands its callbacks on to its own threads, where context variables are lost."""

    def __init__(self, dspy: Any, run: "vloop.Run", module: Any) -> None:
        self._dspy, self._run, self._module = dspy, run, module
        self.result: Any = None
        self._step: PendingStep | None = None  # a rollout, a reward or Refine's feedback
        self._child: str | None = None  # the call id of the rollout or the feedback
        self._is_feedback = False
        self._requests: dict[str, tuple[ExitStack, list[tuple[str, Any]], bool]] = {}
        self._billed = self._hits = 0
        self._replayed: list[Callable[[], None]] = []  # the steps of the latest rollout, if it came from the cache

    @hook
    def on_module_start(self, call_id: str, instance: Any, inputs: Any) -> None:
        callers = self._dspy.settings.caller_modules
        if self._step is None and callers and callers[-1] is self._module:
            self._child, self._billed, self._hits = call_id, 0, 0
            self._is_feedback = getattr(getattr(instance, "signature", None), "__name__", "") == "OfferFeedback"
            self._step = PendingStep(self._run).__enter__()

    @hook
    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id != self._child or (step := self._step) is None:
            return
        self._step = None
        step.stop()
        if self._is_feedback:
            step.spent()
            return
        self._replayed = []
        if self._hits and not self._billed and not step.watched.generates:
            step.watched.read(vloop.Usage(input_tokens=0, output_tokens=0, usd=0.0))
            self._replayed.append(lambda: self._rolled_out(step, outputs, exception))
        else:
            self._rolled_out(step, outputs, exception)

    def _rolled_out(self, step: PendingStep, prediction: Any, error: Any) -> None:
        if type(error).__name__ != "AdapterParseError":
            step.generated(_content(prediction), error=error)
            return
        step.generated(error.lm_response)
        expected = ", ".join(error.signature.output_fields)  # its own message quotes the whole response
        reason = f"AdapterParseError: {error.adapter_name} could not read the output fields: {expected}"
        self._run.checked((False, reason), stage="parse")

    @hook
    def on_lm_start(self, call_id: str, instance: Any, inputs: Any) -> None:
        # A tracker around the whole call would keep DSPy from putting usage on the prediction.
        tracking, billed = ExitStack(), []
        tracker = tracking.enter_context(self._dspy.track_usage())
        add_usage = tracker.add_usage

        def add(model: str, usage: Any) -> None:  # called for all but a cache hit, even where the usage is unknown
            billed.append((model, usage))
            add_usage(model, usage)

        tracker.add_usage = add
        self._requests[call_id] = tracking, billed, bool(getattr(instance, "cache", False))

    @hook
    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        tracking, billed, caches = self._requests.pop(call_id)
        tracking.close()
        if caches and not billed and exception is None:
            self._hits += 1
        else:
            self._billed += 1
        if self._step is not None:
            for model, usage in billed:
                self._step.watched.read({"model": model, "usage": usage})

    def reward(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        step = self._step = PendingStep(self._run)
        billed = self._billed
        try:
            with step:
                reward = function(*args)
        except BaseException as error:
            self._rewarded(step, None, error, paid=True)
            raise
        self._rewarded(step, reward, None, paid=self._billed > billed)
        return reward

    @contained
    def _rewarded(self, step: PendingStep, reward: Any, error: BaseException | None, *, paid: bool) -> None:
        self._step, threshold, verdict = None, self._module.threshold, None
        if error is None:
            accepted = None if threshold is None else bool(reward >= threshold)
            verdict = vloop.Verdict(accepted, getattr(reward, "feedback", None), score=float(reward))
        self._replayed.append(lambda: step.checked(verdict, stage=_STAGE, error=error))
        if len(self._replayed) == 1 or paid:
            self._record_replay()

    def _record_replay(self) -> None:
        steps, self._replayed = self._replayed, []
        for step in steps:
            step()

    @contained
    def end(self, error: BaseException | None) -> None:
        self._record_replay()  # no attempt was made, but the run's outcome rests on it
        self._run.end(_content(self.result), error=error)


def _content(prediction: Any) -> object:
    return prediction.toDict() if hasattr(prediction, "toDict") else prediction
