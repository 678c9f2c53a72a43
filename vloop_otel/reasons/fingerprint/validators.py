"""Reads the text of pydantic's and jsonschema's errors."""

from collections.abc import Iterable
from itertools import islice

from vloop_otel.reasons.fingerprint.literals import name
from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.words import MAX_FINDINGS
from vloop_otel.reasons.patterns import pattern

_PYDANTIC_HEADER = pattern(r" validation errors? for (.*)")
# The second form of the tag is pydantic 1's.
_PYDANTIC_ERROR = pattern(r"\n(?:(\S.*+)\n)? {2,}+(\S.*?) [\[(]type=([\w.]++)")
_JSONSCHEMA_RULE = pattern(r"\n\nFailed validating '(\w++)' in (?:meta)?schema(.*)")
_JSONSCHEMA_PLACE = pattern(r"\nOn (?:instance|schema)(.*):")
_SUBSCRIPT = pattern(r"\['?([^\]']*+)'?\]")
_EXCEPTION_PREFIX = pattern(r"^[\w.]*Error: ")
_RULES_THAT_NAME = ("required", "additionalProperties", "unevaluatedProperties", "dependentRequired", "dependencies")


def field_path(steps: Iterable[str]) -> str:
    """A dotted path, with a star for each position in a list and each key that is data."""
    shown = (name(f"'{step}'") for step in steps if step)
    return ".".join(step[1:-1] if step[0] == "'" else "*" for step in shown)


def at_path(steps: Iterable[str], cause: str) -> str:
    return f"{path}: {cause}" if (path := field_path(steps)) else cause


def pydantic_cause(steps: Iterable[str], kind: str, message: str) -> str:
    # After a comma, pydantic's own parsers say what was wrong with this one value.
    if "parsing" in kind or kind == "json_invalid":
        message = message.partition(", ")[0]
    elif message.startswith("value is not a valid email"):
        message = message.partition(": ")[0]
    return at_path(steps, f"{mask(message)} [{kind}]")


def pydantic(text: str) -> list[str]:
    if not (header := _PYDANTIC_HEADER.search(text)):
        return []
    errors = islice(_PYDANTIC_ERROR.finditer(text, header.end()), MAX_FINDINGS)
    return [pydantic_cause((error[1] or "")[:300].split("."), error[3], error[2]) for error in errors]


def jsonschema(text: str) -> list[str]:
    if not (rule := _JSONSCHEMA_RULE.search(text)):
        return []
    message = _EXCEPTION_PREFIX.sub("", text[text.rfind("\n", 0, rule.start()) + 1 : rule.start()])
    place = _JSONSCHEMA_PLACE.search(text, rule.end())
    steps = _SUBSCRIPT.findall(place[1][:300]) if place else []
    # Other messages start with the instance, which may be any JSON at all.
    if rule[1] in _RULES_THAT_NAME:
        cause = mask(message)
    elif rule[1] == "type":
        cause = mask("is not of type " + message.rpartition(" is not of type ")[2])
    else:
        cause = f"fails '{rule[1]}'"
    return [at_path(steps, cause)]
