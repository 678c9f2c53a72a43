"""LangGraph: each invocation is a run, whose generating and checking nodes are its steps."""

import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any, Self, TypeVar, Unpack

import vloop_otel as vloop
from vloop_otel.integrations import _node_output
from vloop_otel.integrations._frameworks import original_class, require, stand_in, wrong_target
from vloop_otel.integrations._recording import Loop, Options, Paused, PendingStep, contained, warn
from vloop_otel.model.verdicts import read_verdict

__all__ = ["instrument"]

T = TypeVar("T")
Names = str | Iterable[str] | None

_GENERATES = re.compile(r"(re)?(gen($|_)|generat|write|draft)|propose|fix|repair|revise|refine", re.IGNORECASE)
_CHECKS = re.compile(r"(.*_)?(verif|check|validat|test|judge|grade|evaluat|review)", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    generators: frozenset[str]
    verifiers: frozenset[str]
    verdict: Callable[[Any], object] | None


@dataclass
class Call:
    roles: Roles
    agent: bool
    candidates: list[object] = field(default_factory=list)  # of the current attempt
    judged: bool = False
    interrupted: bool = False
    state: object = None


_calls: "weakref.WeakKeyDictionary[vloop.Run, Call]" = weakref.WeakKeyDictionary()
_paused = Paused()
_reading: ContextVar[PendingStep | None] = ContextVar("vloop_node", default=None)  # takes model calls' usage


def instrument(
    target: T,
    *,
    loop: str,
    generate: Names = None,
    verify: Names = None,
    verdict: Callable[[Any], object] | None = None,
    **options: Unpack[Options],
) -> T:
    """A copy of a compiled graph whose invocations and streams are runs of `loop`.

    Args:
        generate: The node, or nodes, that make a candidate. Not needed where the names say so.
        verify: The node, or nodes, that check it. Each is a stage.
        verdict: A function that turns a checking node's return value into a verdict.
    """
    require("langgraph")
    settings, graph = Loop(loop, options), target
    vloop.verify(verdict=verdict)  # so that a wrong option fails at start-up
    if not isinstance(graph, import_module("langgraph.pregel").Pregel):
        raise wrong_target("langgraph", "a compiled graph, from StateGraph.compile()", target)
    names = [name for name in graph.nodes if not name.startswith("__")]
    generators, verifiers = _named("generate", generate, names), _named("verify", verify, names)
    if generators is None:
        generators = _guessed(_GENERATES, names, verifiers or frozenset())
    roles = Roles(generators, _guessed(_CHECKS, names, generators) if verifiers is None else verifiers, verdict)
    return observed(graph, settings, roles)  # type: ignore[no-any-return]


def observed(graph: Any, settings: Loop, roles: Roles) -> Any:
    """The stand-in for a graph. What a node without a role spends is spend alone."""
    base, ensure_config = original_class(graph), import_module("langchain_core.runnables").ensure_config

    @contextmanager
    def running(input: Any, config: Any, stream: Any) -> Iterator[Any]:
        """Gives `stream` bound to a run, so that the run is current in the nodes and not in the stream's consumer."""
        where = ensure_config(config).get("configurable", {})
        key = (settings.name, str(where.get("thread_id")), where.get("checkpoint_ns") or "")
        waiting = _paused.take(key)
        resumes = input is None or type(input).__name__ == "Command" or key[-1]  # a subgraph gets its input again
        run = waiting if waiting is not None and resumes else settings.run(None, (input,), {})
        call = _calls[run] = Call(roles, settings.agent)
        with run.active():
            bound = vloop.bind(stream)
        error = None
        try:
            yield bound
        except BaseException as raised:
            call.interrupted |= type(raised).__name__ == "GraphInterrupt"
            error = None if _is_handover(raised) else raised
            raise
        finally:
            if call.interrupted:
                _paused.keep(key, run)
            run.end(call.state, error=error)

    class Observed(base):  # type: ignore[misc, valid-type]
        # `invoke`, `batch` and the event streams all end in these two.
        def stream(self, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
            with running(input, config, super().stream) as stream:
                yield from stream(input, config, **kwargs)

        async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
            with running(input, config, super().astream) as stream:
                async with aclosing(stream(input, config, **kwargs)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    if base is type(graph):  # otherwise it has these from an earlier call
        nodes = {
            name: node.copy({"bound": _node_class()(name, node.bound)})
            for name, node in graph.nodes.items()
            if not name.startswith("__")
        }
        graph = graph.copy({"nodes": graph.nodes | nodes}).with_config(callbacks=[_handler()])
    return stand_in(graph, Observed)


def _named(option: str, given: Names, nodes: list[str]) -> frozenset[str] | None:
    if given is None:
        return None
    names = frozenset([given] if isinstance(given, str) else given)
    for name in names - set(nodes):
        raise ValueError(f"{option}={name!r} names no node. The graph's nodes are {nodes}.")
    return names


def _guessed(usual: re.Pattern[str], nodes: list[str], taken: frozenset[str]) -> frozenset[str]:
    if names := frozenset(filter(usual.match, nodes)) - taken:
        return names
    raise ValueError(
        "vloop cannot see which nodes generate and which check. "
        f"Name them: instrument(graph, loop=..., generate='NODE', verify='NODE'). The graph's nodes are {nodes}."
    )


def _is_handover(error: BaseException | None) -> bool:
    """A subgraph's `Command(graph=Command.PARENT)` travels as an exception."""
    return type(error).__name__ == "ParentCommand"


def _current_call() -> Call | None:
    run = vloop.current_run()
    return None if run is None else _calls.get(run)


class GraphStep(ABC):
    """A `with` block that takes the usage of the model calls inside it. Outside a graph's run it does nothing."""

    def __enter__(self) -> Self:
        self._run, self._call = vloop.current_run(), _current_call()
        if self._run is not None and self._call is not None:
            self._prepare(self._call, self._run)
            self._step = PendingStep(self._run).__enter__()
            self._token = _reading.set(self._step)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._call is not None:
            with contained:
                self._step.stop()
                _reading.reset(self._token)
                self._record(self._call, self._step, error)

    @abstractmethod
    def _prepare(self, call: Call, run: "vloop.Run") -> None: ...

    @abstractmethod
    def _record(self, call: Call, step: PendingStep, error: BaseException | None) -> None: ...


class _Visit(GraphStep):
    """One execution of a node."""

    def __init__(self, name: str, state: Any) -> None:
        self._name, self._state = name, state
        self.output: Any = None

    def _prepare(self, call: Call, run: "vloop.Run") -> None:
        if call.judged and self._name in call.roles.generators:
            call.judged, call.candidates = False, []
            run.attempt()

    def _record(self, call: Call, step: PendingStep, error: BaseException | None) -> None:
        if error is not None and _is_handover(error):
            self.output, error = error.args[0], None
        if self._name in call.roles.generators:
            made = _node_output.candidate(self.output, self._state)
            call.candidates += made
            step.generated(*made, error=error)
            if self._name in call.roles.verifiers and error is None:
                self._check(call, PendingStep(step.run), step, None)
        elif self._name in call.roles.verifiers:
            self._check(call, step, step, error)
        else:
            step.spent()

    def _check(self, call: Call, check: PendingStep, node: PendingStep, error: BaseException | None) -> None:
        call.judged = True
        verdict = None if error is not None else self._verdict(call.roles, quietly=bool(node.watched.checks))
        if node.is_recorded(verdict, error):
            check.spent()
            return
        held = _node_output.fields(self._state).values()
        about = [each for each in call.candidates if any(each is value for value in held)]
        check.checked(verdict, stage=self._name, error=error, **({"candidate": about[0]} if len(about) == 1 else {}))

    def _verdict(self, roles: Roles, *, quietly: bool) -> "vloop.Verdict":
        verdict = None
        with contained:
            if roles.verdict is not None:
                verdict = read_verdict(roles.verdict(self.output))
            else:
                verdict = _node_output.verdict(self.output, roles.generators)
        if verdict is None and not quietly:
            warn(
                "no verdict could be read from a node's output",
                advice=f"Node {self._name!r} counts as unknown. Return a flag such as 'passed', "
                "or give instrument() a verdict= function that returns (ok, reason).",
            )
        return vloop.Verdict(None) if verdict is None else verdict


@cache
def _node_class() -> Any:
    base: Any = import_module("langchain_core.runnables").Runnable

    class ObservedNode(base):  # type: ignore[misc]
        """A callback cannot make anything current inside a node, so its body is wrapped."""

        def __init__(self, node: str, body: Any) -> None:
            self._node, self._body, self.name = node, body, body.get_name()

        def __getattr__(self, name: str) -> Any:
            return getattr(object.__getattribute__(self, "_body"), name)

        def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            with _Visit(self._node, input) as visit:
                visit.output = self._body.invoke(input, config, **kwargs)
            return visit.output

        async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            with _Visit(self._node, input) as visit:
                visit.output = await self._body.ainvoke(input, config, **kwargs)
            return visit.output

    return ObservedNode


@cache
def _handler() -> object:
    """One for all graphs, so that a graph inside another does not have two."""
    base: Any = import_module("langgraph.callbacks").GraphCallbackHandler

    class VloopHandler(base):  # type: ignore[misc]
        run_inline = True  # in the caller's context, where the run is current
        raise_error = True  # or an interrupt that lands in a hook would be swallowed

        def on_interrupt(self, event: Any) -> None:
            if (call := _current_call()) is not None:
                call.interrupted = True

        def on_chain_end(self, outputs: Any, **_: Any) -> None:
            if (call := _current_call()) is not None:
                call.state = outputs  # the graph's own comes last

        @contained
        def on_llm_end(self, response: Any, **_: Any) -> None:
            run, step = vloop.current_run(), _reading.get()
            if run is None or run not in _calls:
                return
            for usage in _usages(response):
                if step is not None and step.run is run:
                    step.watched.read(usage)
                else:
                    run.spent(usage)  # in the function of a conditional edge

    return VloopHandler()


def _usages(response: Any) -> Iterator[object]:
    for choices in response.generations:
        message = getattr(choices[0], "message", None) if choices else None  # each choice repeats the call's usage
        if message is None or not (counts := getattr(message, "usage_metadata", None)):
            continue
        model = message.response_metadata.get("model_name") or message.response_metadata.get("model")
        if counts.get("total_cost") == 0:  # how LangChain marks a hit in its cache
            yield vloop.Usage(input_tokens=0, output_tokens=0, usd=0.0, model=model)
        else:
            yield message
