"""Reads what coding agents' command lines report: tokens, cost, and the answer apart from ids and timings."""

import re
from collections import deque
from dataclasses import replace
from typing import Any

from vloop_otel.runtime.usage.responses import Usage, response_id, response_texts, response_usage, stated_usage

_AIDER_MODEL = re.compile(r"(?:Main model|Model): (\S+) with ")
_AIDER_TOKENS = re.compile(r"(\d+(?:\.\d+)?)([kM]?) (sent|received|cache write|cache hit)")
_AIDER_COST = re.compile(r"Cost: \$(\d+(?:\.\d+)?)")
_SCALES = {"": 1, "k": 1000, "M": 1_000_000}
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")


class Meter:
    """The spend in one command's output. `take` gives what is settled, and `close` settles the rest."""

    def __init__(self, model: str | None) -> None:
        self.model = model  # where a report names none
        self.answer: str | None = None
        self._settled: deque[Usage] = deque()
        self._open: dict[object, Usage] = {}  # by response: running counts, which a later report may replace

    def take(self) -> list[Usage]:
        taken = [replace(each, model=each.model or self.model) for each in self._settled]
        self._settled.clear()
        return taken

    def close(self) -> None:
        self._settled.extend(self._open.values())
        self._open.clear()

    def read(self, report: Any) -> None:
        """A JSON value, or a line of text."""
        match report:
            case str():
                self._aider(report)
            case list():
                for each in report:
                    if isinstance(each, dict):
                        self.read(each)
            case {"type": "system" | "init"}:  # how Claude Code and Gemini CLI begin
                if isinstance(report.get("model"), str):
                    self.model = report["model"]
            case {"stats": dict(stats)}:
                self._gemini(stats)
                self._answered(report.get("response"))
            case {"type": "result"} | {"total_cost_usd": _}:
                self._claude(report)
                self._answered(report.get("result") or repr(report.get("structured_output") or "").strip("'"))
            case {"type": "turn.completed", "usage": dict(counts)}:  # Codex
                names = {"cached_input_tokens": "cached_tokens", "cache_write_input_tokens": "cache_write_tokens"}
                self._settle(stated_usage({"usage": {names.get(key, key): value for key, value in counts.items()}}))
            case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
                self._answered(text)
            case dict():
                self._response(report)

    def _settle(self, usage: Usage | None) -> None:
        if usage is not None:
            self._settled.append(usage)

    def _answered(self, text: object) -> None:
        if isinstance(text, str):
            self.answer = text

    def _response(self, report: dict[str, Any]) -> None:
        """A provider's response, or a part of one whose counts are running totals."""
        if (usage := response_usage(report)) is None:
            return
        if not ("type" in report and report["type"] != "message") and "chunk" not in str(report.get("object")):
            self._answered("\n".join(response_texts(report)) or None)
            if "responseId" not in report:  # Gemini's chunks look like whole responses
                self._settle(usage)
                return
        key = str(response_id(report) or next(reversed(self._open), ""))
        before = self._open.get(key, usage)
        highest: Any = {name: max(getattr(each, name) or 0 for each in (before, usage)) or None for name in _COUNTS}
        self._open[key] = replace(usage, model=usage.model or before.model, **highest)

    def _claude(self, result: dict[str, Any]) -> None:
        """`usage` leaves out subagents and side calls, so `modelUsage` comes first."""
        total = _number(result.get("total_cost_usd", result.get("cost_usd")))
        parts = [
            replace(usage, model=model.partition("[")[0], usd=_number(counts.get("costUSD")))
            for model, counts in _by_model(result.get("modelUsage"))
            if "outputTokens" in counts and (usage := _claude_counts(counts))
        ]
        parts.sort(key=lambda part: -(part.usd or 0))  # the main model first
        if not parts and ((usage := response_usage(result)) or total is not None):
            named = [model for model, _ in _by_model(result.get("modelUsage"))]
            parts = [replace(usage or Usage(), model=next(iter(named), usage and usage.model))]  # type: ignore[arg-type]
        if parts and total is not None:
            others = [replace(part, usd=part.usd or 0.0) for part in parts[1:]]
            parts = [replace(parts[0], usd=max(total - sum(part.usd or 0 for part in others), 0.0)), *others]
        if parts:
            self._open.clear()  # its messages, which the result sums up
            self._settled.extend(parts)

    def _gemini(self, stats: dict[str, Any]) -> None:
        for model, counts in _by_model(stats.get("models")) or [("", stats)]:
            tokens = counts["tokens"] if isinstance(counts.get("tokens"), dict) else counts
            read = (_number(tokens.get("prompt", tokens.get("input_tokens"))) or 0) + (_number(tokens.get("tool")) or 0)
            wrote = _number(tokens.get("candidates", tokens.get("output_tokens"))) or 0
            # Thoughts are billed as output. The streamed form shows them only in its total.
            thoughts = _number(tokens.get("thoughts")) or max(
                (_number(tokens.get("total_tokens")) or 0) - read - wrote, 0
            )
            if read:
                cached = _number(tokens.get("cached"))
                self._settle(
                    Usage(input_tokens=read, output_tokens=wrote + thoughts, cached_tokens=cached, model=model)
                )

    def _aider(self, line: str) -> None:
        """Its counts are rounded, and the cost may follow on a line of its own."""
        if named := _AIDER_MODEL.match(line):
            self.model = named[1]
        counts = {name: round(float(size) * _SCALES[scale]) for size, scale, name in _AIDER_TOKENS.findall(line)}
        if line.startswith("Tokens: ") and "sent" in counts:
            self.close()
            self._open["aider"] = Usage(
                input_tokens=counts["sent"],
                output_tokens=counts.get("received"),
                cached_tokens=counts.get("cache hit"),
                cache_write_tokens=counts.get("cache write"),
            )
        if "aider" in self._open and (cost := _AIDER_COST.search(line)):
            self._settle(replace(self._open.pop("aider"), usd=float(cost[1])))


def _claude_counts(counts: dict[str, Any]) -> Usage | None:
    return response_usage({"usage": counts | {"cacheWriteInputTokens": counts.get("cacheCreationInputTokens")}})


def _by_model(value: object) -> list[tuple[str, dict[str, Any]]]:
    return [(name, each) for name, each in value.items() if isinstance(each, dict)] if isinstance(value, dict) else []


def _number(value: Any) -> Any:
    return value if type(value) in (int, float) and value >= 0 else None
