"""Reads a verdict from whatever a verifier returns or raises. Truthiness is never guessed from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import CalledProcessError, CompletedProcess
from typing import Any

_FLAGS = ("accepted", "ok", "passed", "valid")
_REASONS = ("reason", "violations", "errors", "error", "feedback", "message")
_MESSAGES = ("message", "msg", "reason")
_NO_DETAIL = {*_FLAGS, *_MESSAGES, "loc", "field", "path", "input", "instance", "url"}


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a check decided. It is true when accepted, so `if check(candidate):` reads as it should.

    `accepted` is None for a check that scores without deciding. `reason` is text, an exception or a list of
    violations. `code` names the cause in place of a fingerprint. `evidence_at` is when the evidence was gathered,
    as a datetime or in epoch seconds.
    """

    accepted: bool | None
    reason: object = None
    code: str | None = field(default=None, kw_only=True)
    score: float | None = field(default=None, kw_only=True)
    evidence_at: datetime | float | None = field(default=None, kw_only=True)

    def __bool__(self) -> bool:
        return bool(self.accepted)


ACCEPTED = Verdict(True)
_REJECTED = Verdict(False)


def member(value: Any, name: str) -> Any:
    """A key of a mapping or an attribute of anything else; None if absent."""
    if isinstance(value, (dict, Mapping)):
        return value[name] if name in value else None  # noqa: SIM401  (`get` may call a `__missing__` that adds it)
    return getattr(value, name, None)


def read_verdict(value: object, *, validator: bool = False) -> Verdict | None:
    """The verdict that `value` states, or None if it states none.

    A validator raises to reject and returns what it parsed. So its lists and mappings are data, and any value that
    is not plainly a verdict is a pass.
    """
    if type(value) is tuple and len(value) == 2 and type(value[0]) is bool:  # the commonest, so it comes first
        return ACCEPTED if value[0] else Verdict(False, value[1])
    if validator:
        stated = None if isinstance(value, list | Mapping) else _stated(value)
        return ACCEPTED if stated is None else stated
    if isinstance(value, list):
        if not value:
            return ACCEPTED
        return Verdict(False, value) if all(map(_is_violation, value)) else None
    return _stated(value)


def read_verdicts(value: object, count: int) -> list[Verdict] | None:
    """One verdict for each of `count` candidates that were checked in one call, if `value` is that."""
    if not isinstance(value, list | tuple) or len(value) != count:
        return None
    verdicts = [verdict for verdict in map(read_verdict, value) if verdict is not None]
    return verdicts if len(verdicts) == count else None


def rejection(error: BaseException) -> Verdict:
    """The verdict of an exception that the user declared with `rejects=`."""
    if isinstance(error, CalledProcessError):
        return _exit_status(error)
    return Verdict(False, error)


def reason_text(reason: object) -> str:
    """A reason as text. An exception with no message gives none, since two of those are not the same reason."""
    if isinstance(reason, str):
        return reason
    if reason is None:
        return ""
    if isinstance(reason, bytes):
        return reason.decode("utf-8", "replace")
    if isinstance(reason, BaseException):
        return _exception_text(reason)
    if isinstance(reason, list | tuple):
        return "\n".join(map(reason_text, reason))
    if isinstance(reason, set | frozenset):
        return "\n".join(sorted(map(reason_text, reason)))
    for name in _MESSAGES:
        if isinstance(message := member(reason, name), str):
            place = _location(reason)
            return (f"{place}: {message}" if place else message) + _details(reason)
    return str(reason)


def _flag(value: object) -> bool | None:
    if value is True or value is False:
        return value
    kind = type(value)
    return bool(value) if kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_") else None


def _stated(value: object) -> Verdict | None:
    if (flag := _flag(value)) is not None:
        return ACCEPTED if flag else _REJECTED
    if isinstance(value, Verdict):
        if value.accepted is None or type(value.accepted) is bool:
            return value
        if (flag := _flag(value.accepted)) is None:
            return None
        return Verdict(flag, value.reason, code=value.code, score=value.score, evidence_at=value.evidence_at)
    if isinstance(value, CompletedProcess):
        return _exit_status(value)
    if type(value) is not tuple and (verdict := _from_members(value)) is not None:
        return verdict
    if isinstance(value, tuple) and len(value) == 2 and (flag := _flag(value[0])) is not None:
        return ACCEPTED if flag else Verdict(False, value[1])
    return None


def _from_members(value: object) -> Verdict | None:
    flags = [flag for name in _FLAGS if (flag := _flag(member(value, name))) is not None]
    if not flags:
        return None
    accepted = all(flags)  # {"ok": True, "valid": False} is a call that worked, and a rejection
    reasons = [] if accepted else [member(value, name) for name in _REASONS]
    score = member(value, "score")
    return Verdict(
        accepted,
        [reason for reason in reasons if _says_something(reason)],
        score=score if isinstance(score, int | float) else None,
        evidence_at=member(value, "evidence_at"),
    )


def _says_something(reason: object) -> bool:
    if isinstance(reason, str | bytes | list | tuple | set | frozenset | Mapping):
        return len(reason) > 0
    return reason is not None and not isinstance(reason, bool) and not callable(reason)


def _is_violation(item: object) -> bool:
    """Scores, flags and passing results in a list are no violations, and what they mean together is unknown."""
    if item is None or isinstance(item, int | float) or _flag(item) is not None:
        return False
    verdict = None if isinstance(item, str) else _stated(item)
    return verdict is None or verdict.accepted is False


def _exit_status(process: CompletedProcess[Any] | CalledProcessError) -> Verdict:
    if process.returncode == 0:
        return ACCEPTED
    output = [stream for stream in (process.stdout, process.stderr) if stream]
    return Verdict(False, output, code=None if output else f"exit status {process.returncode}")


def _location(violation: object) -> str:
    place = member(violation, "loc") or member(violation, "field") or member(violation, "path")
    return ".".join(map(str, place)) if isinstance(place, list | tuple) else place if isinstance(place, str) else ""


def _details(violation: object) -> str:
    """Its other plain fields, such as a rule or a row, without which two violations might look the same."""
    fields = violation if isinstance(violation, Mapping) else getattr(violation, "__dict__", {})
    listed = [
        f"{name}={value!r}"
        for name, value in fields.items()
        if isinstance(value, str | int | float) and name not in _NO_DETAIL and not str(name).startswith("_")
    ]
    return f" [{', '.join(listed)}]" if listed else ""


def _exception_text(error: Any) -> str:
    kind = type(error)
    library = kind.__module__.partition(".")[0]
    # The messages of these two quote the candidate.
    if library == "pydantic_core" and kind.__name__ == "ValidationError":
        details = error.errors(include_input=False, include_url=False, include_context=False)
        lines = [f"{len(details)} validation error{'' if len(details) == 1 else 's'} for {error.title}"]
        for detail in details:
            lines += filter(None, (_location(detail), f"  {detail['msg']} [type={detail['type']}]"))
        return "\n".join(lines)
    if library == "jsonschema" and hasattr(error, "json_path"):
        return f"{kind.__name__}: {error.json_path}: {error.message}"
    if isinstance(error, BaseExceptionGroup):
        return reason_text(error.exceptions)
    message = str(error)
    return f"{kind.__name__}: {message}" if message else ""
