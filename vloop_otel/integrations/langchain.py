"""LangChain's `create_agent`: each invocation is a run, and each response that offers an output an attempt."""

import copy
import re
from importlib import import_module
from inspect import iscoroutinefunction
from types import CellType, FunctionType
from typing import Any, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations._frameworks import original_class, require, wrong_target
from vloop_otel.integrations._recording import AgentOptions, Loop, PendingStep, contained, warn
from vloop_otel.integrations.langgraph import Call, GraphStep, Roles, observed

__all__ = ["instrument"]

T = TypeVar("T")

_STAGE = "schema"
_NO_ROLES = Roles(frozenset(), frozenset(), None)
# What LangChain puts around a validation error, and where pydantic quotes the output in it.
_NOISE = re.compile(
    r"\AError: |Failed to parse (structured output for tool '[^']*'|data to \w+): |\.?\n Please fix your mistakes\.\Z"
    r"|, input_value=.*?, input_type=\w+(?=\])|\n +For further information visit \S+",
    re.DOTALL,
)


def instrument(target: T, *, loop: str, **options: Unpack[AgentOptions]) -> T:
    """A copy of what `create_agent` returned, whose invocations and streams are runs of `loop`."""
    require("langchain")
    settings, graph = Loop(loop, options, AgentOptions), target
    if not isinstance(graph, import_module("langgraph.pregel").Pregel) or "model" not in graph.nodes:
        raise wrong_target("langchain", "an agent, from create_agent()", target)
    if original_class(graph) is type(graph):
        body = copy.copy(graph.nodes["model"].bound)
        try:
            body.func = _with_hook(body.func, "_execute_model_sync")
            body.afunc = _with_hook(body.afunc, "_execute_model_async")
        except (AttributeError, KeyError) as error:
            advice = "Its runs will have their cost but no attempts. If create_agent() made it, upgrade vloop-otel."
            warn("an agent's model calls could not be found", error, advice)
        graph = graph.copy({"nodes": graph.nodes | {"model": graph.nodes["model"].copy({"bound": body})}})
    return observed(graph, settings, _NO_ROLES)  # type: ignore[no-any-return]


def _with_hook(node: Any, name: str) -> Any:
    """A copy of the node's function in which we are the innermost middleware, since a built agent takes no more.

    Only there is each response seen with its verdict: other middleware may retry within the node.
    """
    cells = dict(zip(node.__code__.co_freevars, node.__closure__ or (), strict=True))
    execute = cells[name].cell_contents

    def call(request: Any) -> Any:
        with _Request(request) as this:
            this.response = execute(this.request)
        return this.response

    async def call_async(request: Any) -> Any:
        with _Request(request) as this:
            this.response = await execute(this.request)
        return this.response

    cells[name] = CellType(call_async if iscoroutinefunction(execute) else call)
    return FunctionType(node.__code__, node.__globals__, closure=tuple(cells.values()))


class _Request(GraphStep):
    """One call of the model, and the parsing of its response."""

    def __init__(self, request: Any) -> None:
        self.request = request
        self.response: Any = None
        self._handled: Exception | None = None

    def _record(self, call: Call, step: PendingStep, error: BaseException | None) -> None:
        model = getattr(self.request.model, "model_name", None) or getattr(self.request.model, "model", None)
        model = model if isinstance(model, str) else None
        outcome = self._answered() if error is None else self._raised(error)
        if error is not None and outcome is None:
            step.generated(model=model, error=error)
        elif outcome is None or call.agent:
            step.called(model)
        else:
            candidate, verdict = outcome
            step.run.generated(candidate, model=model, usage=step.watched, duration_s=step.duration_s)
            if verdict is not None and not step.is_recorded(verdict):
                step.run.checked(verdict, stage=_STAGE)

    @contained
    def _prepare(self, call: Call, run: "vloop.Run") -> None:
        """Where the user words the feedback, it does not tell the cause, so the error is taken on its way there."""
        feedback: Any = getattr(self.request.response_format, "handle_errors", None)
        if isinstance(feedback, type) or not (isinstance(feedback, str) or callable(feedback)):
            return

        def handle(error: Exception) -> Any:
            self._handled = error
            return feedback if isinstance(feedback, str) else feedback(error)

        strategy = copy.copy(self.request.response_format)
        strategy.handle_errors = handle
        self.request = self.request.override(response_format=strategy)

    def _answered(self) -> "tuple[object, vloop.Verdict | None] | None":
        """The candidate and its verdict, or None for a round of tool calls."""
        message, *replies = self.response.result
        if self.response.structured_response is not None:
            return _output(message), vloop.Verdict(True)
        if replies:
            return _output(message), _rejection(self._handled or replies[0].content)
        tools = {getattr(tool, "name", None) for tool in self.request.tools}
        if message.tool_calls or any(call["name"] in tools for call in message.invalid_tool_calls):
            return None
        if self.request.response_format is None:
            return _output(message), None
        problem = (
            "The output is not valid JSON" if message.invalid_tool_calls else "The response has no structured output"
        )
        return _output(message), _rejection(problem)

    def _raised(self, error: BaseException) -> "tuple[object, vloop.Verdict] | None":
        """The same, or None if the call failed."""
        refused = self._handled or error  # the user's handler may raise an error of its own
        if isinstance(refused, import_module("langchain.agents.structured_output").StructuredOutputError):
            return _output(refused.ai_message), _rejection(refused)
        if type(error).__name__ == "LengthFinishReasonError":  # OpenAI's SDK raises before LangChain has the response
            self._step.watched.read(getattr(error, "completion", None))
            return None, _rejection("The output reached the token limit")
        return None


def _output(message: Any) -> object:
    """Without the ids, which differ each time, so that the same output has the same hash."""
    calls = [(call["name"], call["args"]) for call in (*message.tool_calls, *message.invalid_tool_calls)]
    return calls or str(message.text)


def _rejection(cause: object) -> "vloop.Verdict":
    return vloop.Verdict(False, _NOISE.sub("", str(cause)).rstrip("."))
