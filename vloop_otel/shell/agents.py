"""Reads what coding agents' command lines report: tokens, cost, and the answer apart from ids and timings."""

import re
from typing import Any

from vloop_otel.model.events import Event
from vloop_otel.runtime.privacy import clean_name
from vloop_otel.runtime.usage.responses import Usage
from vloop_otel.runtime.usage.spend import Spend, add, usage_in
from vloop_otel.runtime.usage.texts import response_texts

_AIDER_MODEL = re.compile(r"(?:Main model|Model): (\S+) with ")
_AIDER_TOKENS = re.compile(r"(\d{1,12}(?:\.\d+)?)([kM]?) (sent|received|cache write|cache hit)")
_AIDER_COST = re.compile(r"Cost: \$(\d{1,6}(?:\.\d+)?)")
_SCALES = {"": 1, "k": 1000, "M": 1_000_000}


class Meter:
    """The spend in one command's output. `take` gives what is final, and `close` makes the rest so."""

    def __init__(self, model: str | None) -> None:
        self.model = model  # where a report names none
        self.answer: str | None = None
        self._final: list[Event] = []
        self._chunks = Spend(None)  # of providers' streams, whose counts are running totals
        self._messages = Spend(None)  # of Claude Code, which count only if it dies before its result
        self._awaiting_cost: list[Event] = []

    def take(self) -> list[Event]:
        taken, self._final = self._final, []
        return taken

    def close(self) -> None:
        self._add(self._awaiting_cost + self._chunks.parts() + self._messages.parts())

    def read(self, report: object) -> None:
        """A JSON value, or a line of text."""
        match report:
            case str():
                self._aider(report)
            case list():
                for each in report:
                    if isinstance(each, dict):
                        self.read(each)
            case dict():
                self._json(report)

    def _json(self, report: dict[str, Any]) -> None:
        match report:
            case {"type": "system" | "init", "model": str(model)}:  # how Claude Code and Gemini CLI begin
                self.model = model
            case {"type": "system" | "user" | "stream_event"}:  # Claude Code repeats these counts in its messages
                pass
            case {"type": "assistant"}:
                self._messages.chunk(report)
            case {"stats": dict(stats)}:
                self._gemini(stats)
                self._answered(report.get("response"))
            case {"type": "result"} | {"total_cost_usd": _} | {"cost_usd": _}:
                self._claude(report)
                structured = report.get("structured_output")
                self._answered(report.get("result") if structured is None else repr(structured))
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:  # Codex
                self._answered(text)
            case {"type": "turn.completed" | "message"}:
                self._response(report)
            case {"type": _} | {"object": "chat.completion.chunk"} | {"usageMetadata": _, "responseId": _}:
                self._chunks.chunk(report)
            case _:
                self._response(report)

    def _add(self, parts: list[Event]) -> None:
        for part in parts:
            if self.model:
                part.setdefault("model", clean_name(self.model))
            add(self._final, part)

    def _answered(self, text: object) -> None:
        if isinstance(text, str):
            self.answer = text

    def _response(self, response: dict[str, Any]) -> None:
        if parts := usage_in(response):
            self._add(parts)
            self._answered("\n".join(response_texts(response)) or None)

    def _claude(self, result: dict[str, Any]) -> None:
        """`usage` leaves out subagents and side calls, so `modelUsage` comes first. The stated total is the cost."""
        models = _by_model(result.get("modelUsage"))
        models.sort(key=lambda each: -_number(each[1], "costUSD"))  # the main one first
        parts = [
            (part, _number(counts, "costUSD"))
            for name, counts in models
            if "outputTokens" in counts
            for part in usage_in({"usage": counts, "model": name})
        ]
        if not parts:
            whole = {"usage": result.get("usage"), "model": models[0][0] if models else result.get("model")}
            parts = [(part, 0.0) for part in usage_in(whole)]
        if (total := _number(result, "total_cost_usd", "cost_usd")) > 0:
            parts = parts or [({}, 0.0)]
            for part, usd in reversed(parts):
                part["usd"] = float(total if part is parts[0][0] else min(usd, total))
                total -= part["usd"]
        if parts:
            self._messages = Spend(None)
            self._add([part for part, _ in parts])

    def _gemini(self, stats: dict[str, Any]) -> None:
        for model, counts in _by_model(stats.get("models")) or [("", stats)]:
            tokens = counts["tokens"] if isinstance(counts.get("tokens"), dict) else counts
            read = _number(tokens, "prompt", "input_tokens") + _number(tokens, "tool")
            # Thoughts are billed as output. The streamed form shows them only in its total.
            wrote = _number(tokens, "candidates", "output_tokens") + _number(tokens, "thoughts")
            wrote, cached = max(wrote, _number(tokens, "total_tokens") - read), _number(tokens, "cached") or None
            if read:
                self._add(usage_in(Usage(input_tokens=read, output_tokens=wrote, cached_tokens=cached, model=model)))

    def _aider(self, line: str) -> None:
        """Its counts are rounded, and the cost may follow on a line of its own."""
        if named := _AIDER_MODEL.match(line):
            self.model = named[1]
        counts = {name: round(float(size) * _SCALES[scale]) for size, scale, name in _AIDER_TOKENS.findall(line)}
        if line.startswith("Tokens: ") and "sent" in counts:
            usage = Usage(
                input_tokens=counts["sent"],
                output_tokens=counts.get("received"),
                cached_tokens=counts.get("cache hit"),
                cache_write_tokens=counts.get("cache write"),
            )
            self._add(self._awaiting_cost)
            self._awaiting_cost = usage_in(usage)
        if self._awaiting_cost and (cost := _AIDER_COST.search(line)):
            self._add([self._awaiting_cost.pop() | {"usd": float(cost[1])}])


def _by_model(value: object) -> list[tuple[str, dict[str, Any]]]:
    """Claude Code marks a long context in the name, as in `claude-opus-4-1[1m]`."""
    pairs = value.items() if isinstance(value, dict) else ()
    return [(name.partition("[")[0], counts) for name, counts in pairs if isinstance(counts, dict)]


def _number(counts: dict[str, Any], *names: str) -> Any:
    """The first of these that is one, or else 0."""
    return next((counts[name] for name in names if type(counts.get(name)) in (int, float) and counts[name] >= 0), 0)
