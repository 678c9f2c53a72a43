"""Reads a candidate or a verdict from the update that a graph's node returns."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import vloop_otel as vloop
from vloop_otel.model.verdicts import read_verdict

# A key is known by its last word, so `is_valid` and `tests_passed` are flags, and `validation_errors` is a reason.
_PASS_FLAGS = {"accepted", "approved", "correct", "ok", "pass", "passed", "success", "valid", "validated", "verified"}
_FAIL_FLAGS = {"error", "errors", "failed", "invalid", "rejected", "retry"}
_STATUSES = {"decision", "grade", "outcome", "result", "status", "verdict"}
_REASONS = ("reason", "reasons", "error", "errors", "violations", "issues", "problems", "feedback", "critique")
_FAIL_WORDS = {"error", "fail", "failed", "failure", "incorrect", "invalid", "reject", "rejected", "retry", "revise"}
_WORDS = (
    dict.fromkeys((*_PASS_FLAGS, "accept", "approve", "yes"), True) | dict.fromkeys(_FAIL_WORDS, False) | {"no": False}
)
_ANSWERS = {"yes": True, "no": False}


def fields(output: Any) -> Mapping[str, Any]:
    """The fields of a state or an update, in any of the forms that a node may take or return."""
    if type(output).__name__ == "Command":
        return fields(output.update)
    if isinstance(output, Mapping):
        return output
    return vars(output) if is_dataclass(output) or hasattr(output, "model_fields_set") else {}


def candidate(output: Any, state: Any) -> tuple[object, ...]:
    """What a generating node made, less its counters and what it passed on unchanged. Empty if nothing shows."""
    before, update = fields(state), fields(output)
    made = {key: value for key, value in update.items() if value is not None and not isinstance(value, int | float)}
    if len(made) > 1:
        made = {key: value for key, value in made.items() if value is not before.get(key) and _says_something(value)}
    if len(made) != 1:
        return (made,) if made else ()
    (value,) = made.values()
    is_appended = isinstance(value, list) and (len(value) == 1 or (value and hasattr(value[-1], "content")))
    return (value[-1] if is_appended else value,)  # to a list of drafts, or to a chat


def verdict(output: Any, generators: frozenset[str]) -> "vloop.Verdict | None":
    """What a checking node decided: by a Verdict, else a flag or status, else where it goes, else its errors."""
    named = [(str(key).lower().split("_"), value) for key, value in fields(output).items()]
    for _, value in named:
        if isinstance(value, vloop.Verdict):
            return value
    flags = [flag for words, value in named if (flag := _flag(words, value)) is not None]
    reasons = [value for name in _REASONS for words, value in named if _is_reason(name, words, value)]
    reason = next(filter(_says_something, reasons), None)
    if flags:
        return vloop.Verdict(all(flags), reason)
    for words, value in named:
        stated = read_verdict(value) if words[-1] in _STATUSES and not isinstance(value, list) else None
        if stated is not None:
            return stated
    if isinstance(goto := getattr(output, "goto", None), str) and goto in generators:
        return vloop.Verdict(False, reason)
    return vloop.Verdict(reason is None, reason) if reasons else None


def _flag(words: list[str], value: object) -> bool | None:
    last, word = words[-1], value.strip().lower() if isinstance(value, str) else ""
    if last in _STATUSES:
        return value if isinstance(value, bool) else _WORDS.get(word)
    answer = value if isinstance(value, bool) else _ANSWERS.get(word)
    if answer is None or (last not in _PASS_FLAGS and last not in _FAIL_FLAGS):
        return None
    return answer == ((last in _PASS_FLAGS) != ("not" in words or "no" in words))


def _is_reason(name: str, words: list[str], value: object) -> bool:
    is_named = words[-1] == name or words[-2:] in ([name, "message"], [name, "msg"])
    return is_named and not isinstance(value, int | float) and _flag(words, value) is None


def _says_something(value: object) -> bool:
    return len(value) > 0 if isinstance(value, str | list | tuple | dict) else value is not None
