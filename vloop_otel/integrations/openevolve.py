"""OpenEvolve: each iteration is an attempt, and the iterations up to an accepted program are a run."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import Loop, Options, contained, ending
from vloop_otel.model.verdicts import read_verdict

__all__ = ["instrument"]

T = TypeVar("T")
Metrics = Mapping[str, Any]

_PROVIDER_FAULTS = ("LLM generation failed", "LLM returned None")
_REASONS = ("error", "error_message", "stderr", "stage2_stderr", "stage3_stderr", "feedback")


class IterationError(Exception):
    """Stands for an exception in a worker process, of which OpenEvolve passes on only the text."""


def instrument(
    target: T, *, loop: str, verdict: Callable[[Metrics], object] | None = None, **options: Unpack[Options]
) -> T:
    """A copy of an `OpenEvolve` controller, on the same database, whose iterations are recorded as runs of `loop`.

    Args:
        verdict: A function that turns a program's metrics into a verdict. By default a program is accepted if it
            reaches `run`'s `target_score` or, without one, if it scores higher than its parent.
    """
    openevolve = require("openevolve")
    settings = Loop(loop, options)
    vloop.verify(verdict=verdict)  # so that a wrong option fails at start-up
    if not isinstance(target, openevolve.OpenEvolve):
        raise wrong_target("openevolve", "a controller, OpenEvolve(initial_program, evaluation_file, config)", target)
    base = original_class(target)

    class Observed(base):  # type: ignore[misc, valid-type]
        evolution_tracer: Any

        async def run(
            self, iterations: int | None = None, target_score: float | None = None, *args: Any, **kwargs: Any
        ) -> Any:
            # Only a search for a target has a limit that each of its runs has too.
            limit = None if target_score is None or verdict else iterations or self.config.max_iterations
            own = self.evolution_tracer
            self.evolution_tracer = tracer = _Tracer(own, lambda: settings.run(limit, (), {}), target_score, verdict)
            try:
                with ending(tracer.end):
                    return await super().run(iterations, target_score, *args, **kwargs)
            finally:
                self.evolution_tracer = own

    return stand_in(target, Observed)  # type: ignore[no-any-return]


class _Tracer:
    """Takes the tracer's place in the controller's process, which hears of every worker's result."""

    def __init__(
        self,
        own: Any,
        new_run: Callable[[], "vloop.Run"],
        target_score: float | None,
        verdict: Callable[[Metrics], object] | None,
    ) -> None:
        self._own, self._new_run, self._target_score, self._verdict = own, new_run, target_score, verdict
        self._run: vloop.Run | None = new_run().start()

    def log_trace(self, **trace: Any) -> None:
        if self._own is not None:
            self._own.log_trace(**trace)
        with contained:
            run, child, details = self._current(), trace["child_program"], trace.get("metadata") or {}
            run.generated(child.code, model=details.get("llm_model"), usage=_usage(details.get("token_usage")))
            verdict = self._judge(child.metrics, trace["parent_program"].metrics, trace.get("artifacts") or {})
            run.checked(verdict, stage="evaluate")
            if verdict:
                self.end(None)

    def log_failure(self, **failure: Any) -> None:
        if self._own is not None:
            self._own.log_failure(**failure)
        with contained:
            run, message, answer = self._current(), failure["error"], failure.get("llm_response")
            if answer is None or message.startswith(_PROVIDER_FAULTS):
                run.generated(usage=_usage(failure.get("token_usage")), error=IterationError(message))
            else:
                run.generated(answer, usage=_usage(failure.get("token_usage")))
                run.checked((False, message), stage="edit")

    def close(self) -> None:
        if self._own is not None:
            self._own.close()

    def end(self, error: BaseException | None) -> None:
        if self._run is not None:
            self._run.end(error=error)
            self._run = None

    def _current(self) -> "vloop.Run":
        self._run = self._run or self._new_run()
        return self._run

    def _judge(self, metrics: Metrics, parent: Metrics, artifacts: Metrics) -> "vloop.Verdict":
        score = _score(metrics)
        reasons = (source.get(name) for source in (metrics, artifacts) for name in _REASONS)
        reason = next((text for text in reasons if text and isinstance(text, str | bytes)), None)
        if metrics.get("timeout") is True:
            reason = "the evaluation timed out"
        if self._verdict is None:
            accepted = score > _score(parent) if self._target_score is None else score >= self._target_score
            return vloop.Verdict(accepted, reason, score=score)
        stated = None
        with contained:
            stated = read_verdict(self._verdict(metrics))
        if stated is None:
            return vloop.Verdict(None, score=score)
        return vloop.Verdict(stated.accepted, stated.reason or reason, code=stated.code, score=score)


def _score(metrics: Metrics) -> float:
    return float(import_module("openevolve.utils.metrics_utils").get_fitness_score(metrics))


def _usage(tokens: Metrics | None) -> object:
    return {"model": tokens.get("model"), "usage": tokens} if tokens else None
