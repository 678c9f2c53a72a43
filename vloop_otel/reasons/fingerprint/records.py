"""Reads errors that come as data: JSON, or the repr of lists and dicts.

That covers lists of error objects (pydantic, Ajv, Zod, linters, HTTP APIs, judges) and mappings from a field to its
messages (marshmallow, Django REST framework). The reader is lenient, since a repr is no literal and logs get cut.
"""

from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

from vloop_otel.reasons.fingerprint.fallback import statement
from vloop_otel.reasons.fingerprint.validators import at_path, field_path, pydantic_cause
from vloop_otel.reasons.fingerprint.words import COMPLAINT, MAX_FINDINGS
from vloop_otel.reasons.patterns import pattern

Data: TypeAlias = "str | list[Data] | dict[str, Data]"

_MAX_TOKENS = 5000
_MAX_DEPTH = 20

_START = pattern(
    r"""(?:```\w*+\n|[^\n\[{'"]{0,100}?(?:(?i:errors?|exception|failed|violations|issues)\w*+:"""
    r"""|\d -) *+\n?)?(?=[\[{]\s*+[\[{"'\w])"""
)
_TOKEN = pattern(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|[\[\](){}:,]|[^\s\[\](){}:,'"]++""")
_ESCAPE = pattern(r"""\\(["'\\n])""")
_PATH_SEPARATOR = pattern(r"[./\[\]]")

_MESSAGE_KEYS = ("msg", "message", "error", "reason", "detail", "description", "feedback", "explanation", "critique")
_PATH_KEYS = ("loc", "instancePath", "dataPath", "instanceLocation", "field", "property", "param", "pointer", "path")
_CODE_KEYS = ("code", "ruleId", "rule", "symbol", "criterion", "category")
_LIST_KEYS = ("errors", "issues", "details", "violations", "reasons")
_DATA_KEYS = frozenset({"input", "value", "data", "instance", "received", "actual", "expected", "candidate", "output"})


def records(text: str) -> list[str]:
    if ("{" not in text and text[0] != "[") or not (start := _START.match(text)):
        return []
    data, end = _parse(text, start.end())
    if text[end:].strip("`\n ."):
        return []
    return list(islice(_findings(data, []), MAX_FINDINGS))


def _parse(text: str, start: int) -> tuple[Data, int]:
    """The structure that opens at `start`, and where it ends. Scalars stay text."""
    stack: list[list[Data]] = [[]]
    for match in islice(_TOKEN.finditer(text, start), _MAX_TOKENS):
        token = match[0]
        if token in "[({":
            if len(stack) > _MAX_DEPTH:
                break
            stack.append([])
        elif token in "])}":
            _close(stack)
            if len(stack) == 1:
                return stack[0][0], match.end()
        elif token != ",":
            stack[-1].append(_ESCAPE.sub(lambda m: m[1].replace("n", " "), token[1:-1]) if token[0] in "'\"" else token)
    while len(stack) > 1:
        _close(stack)
    return stack[0][0], len(text)


def _close(stack: list[list[Data]]) -> None:
    items = stack.pop()
    pairs = {str(items[at - 1]): items[at + 1] for at in range(1, len(items) - 1) if items[at] == ":"}
    stack[-1].append(pairs or items)


def _findings(data: Data, path: list[str]) -> Iterator[str]:
    if isinstance(data, list):
        for item in data:
            yield from _findings(item, path)
    elif isinstance(data, str):
        if not path or path[-1] in _LIST_KEYS or (" " in data and COMPLAINT.search(data)):
            yield at_path(path, statement(data))
    elif finding := _error_object(data):
        yield finding
    else:
        for key, item in data.items():
            if key not in _DATA_KEYS or isinstance(item, list):
                yield from _findings(item, [*path, key])


def _error_object(data: dict[str, Data]) -> str:
    message = next((text for key in _MESSAGE_KEYS if isinstance(text := data.get(key), str)), "")
    if not message or any(data.get(key) and not isinstance(data[key], str) for key in _LIST_KEYS):
        return ""
    place = next((data[key] for key in _PATH_KEYS if key in data), None)
    code = next((text for key in _CODE_KEYS if isinstance(text := data.get(key), str)), "")
    # Any record may have a message or a description.
    if (
        place is None
        and not code
        and message in (data.get("message"), data.get("description"))
        and not COMPLAINT.search(message)
    ):
        return ""
    if isinstance(place, str):
        steps = [] if "line" in data or place in ("None", "null") else _PATH_SEPARATOR.split(place[:300])
    else:
        steps = [str(step) for step in place or ()]
    if isinstance(kind := data.get("type"), str) and "loc" in data:
        return pydantic_cause(steps, field_path([kind]), message)
    if isinstance(params := data.get("params"), dict) and "additionalProperty" in params:
        steps.append(str(params["additionalProperty"]))
    cause = at_path(steps, statement(message))
    return f"{cause} [{field_path([code])}]" if code[:1].isalpha() and code not in ("None", "null") else cause
