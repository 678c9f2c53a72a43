"""Reads a settings file as people save it, and words its faults for the person who has to mend them.

No message quotes a value or a line of the file, since either may hold a secret.
"""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.settings.encoding import encoding_of

MAX_BYTES = 2**20
MAX_DEPTH = 16
_SHOWN_FAULTS = 10

Model = TypeVar("Model", bound=BaseModel)
Place = tuple[str | int, ...]

_TEXT_OR_COMMENT = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?""")
# Spaces and marks that come along when text is copied from a web page, or when files are joined.
_STRAY = re.compile(rf"{_TEXT_OR_COMMENT.pattern}|([\xa0\u2000-\u200b\u202f\u3000\ufeff])")
_SYNTAX_HINTS = {
    r"[\u2018\u2019\u201c-\u201e]": 'Write straight quotes (") in place of curly ones.',
    r"=\s*-?\d+,\d+\s*$": "Write numbers with a decimal point, and no commas.",
    r"=\s*[\d.]+\s*%": "Write a share as a fraction: 0.1 for 10%.",
    r"=\s*\.\d": "Write a zero before the decimal point.",
    r"^\s*[\w-]+\s*:": "This file is TOML: write name = value.",
    r"^```": "Remove the ``` lines that came with the example.",
    r"^\s*(;|//)": "A comment begins with #.",
    r"^\s*\[[^\]]*[^\w.\-\[\]]": 'Put a name with spaces or signs in quotes: [loops."my loop"].',
    r"=\s*\[?\s*(?![\d.]+\s*$)[\w$/]": 'Put text in quotes, as in events = "30d".',
}
_EXPECTED = {
    "missing": "is required",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_type": "must be text in quotes",
    "tuple_type": 'must be a list, such as ["one", "two"]',
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a number, such as 0.25"),
    **dict.fromkeys(
        ("dict_type", "model_type", "model_attributes_type"), "must be a table: a [heading] with settings below it"
    ),
}


def read_settings(path: Path, model: type[Model]) -> Model:
    try:
        data = _parse(_read(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    # Left to pydantic, `true` would pass for the number 1.
    faults = [f"{_dotted(place)} cannot be true or false" for place, value in _walk(data) if isinstance(value, bool)]
    try:
        settings = model.model_validate(data)
    except ValidationError as error:
        schema = model.model_json_schema()
        faults = list(dict.fromkeys(_explain(fault, schema) for fault in error.errors()))
    if faults:
        raise InputError("\n".join(f"{path}: {fault.rstrip('.')}." for fault in faults[:_SHOWN_FAULTS]))
    return settings


def nearest(word: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The name that `word` is likeliest to be a slip for."""
    folded = {name.lower(): name for name in names}
    close = difflib.get_close_matches(word[:100].lower().replace("-", "_"), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Mend it, or name another in VLOOP_CONFIG.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"is over the limit of {MAX_BYTES // 2**20} MiB. Is it the right file?")
    text = re.sub(r"\r\r?\n?", "\n", data.decode(encoding_of(data), "replace")).rstrip("\x00\x1a")
    return _STRAY.sub(lambda match: " " if match[1] else match[0], unicodedata.normalize("NFC", text))


def _parse(text: str) -> dict[str, Any]:
    too_deep = InputError(f"is nested more than {MAX_DEPTH} levels deep. No setting needs more than four.")
    lines = text.split("\n")
    # Checked first, since the parser's time grows with the square of a dotted key's length.
    if any(_TEXT_OR_COMMENT.sub("", line).count(".") > 4 * MAX_DEPTH for line in lines):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = (lines[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2])[:300]
        hints = (hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line.partition(" #")[0]))
        twice = re.search("overwrite|twice", str(error))
        hint = "Give each heading and setting once." if twice else next(hints, "Mend that line.")
        raise InputError(f"is not valid TOML: {error}. {hint}") from None
    if any(len(place) > MAX_DEPTH for place, _ in _walk(data)):
        raise too_deep
    return data


def _walk(value: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    yield place, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(inner, (*place, key))


def _dotted(place: Place) -> str:
    keys = (key[:100] for key in place if isinstance(key, str))
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.A) else json.dumps(key, ensure_ascii=False) for key in keys)


def _explain(fault: Mapping[str, Any], schema: dict[str, Any]) -> str:
    place, names = _locate(fault["loc"], schema)
    setting, context = _dotted(place), fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"{setting} is not a setting. {_suggest(place, fault['input'], names, schema)}"
        case "union_tag_invalid":
            types = re.findall(r"\w+", context["expected_tags"])
            close = nearest(context["tag"], types)
            advice = f'Write type = "{close}"' if close else "Add `type`"
            return f"{setting} has no known type. {advice}; the types are {', '.join(types)}"
        case "value_error":
            problem = str(context["error"])
            return f"{setting}{' ' if problem.startswith('must') else ': '}{problem}"
        case kind:
            return f"{setting} {_EXPECTED.get(kind) or fault['msg'].replace('Input should', 'must')}"


def _locate(location: Place, schema: dict[str, Any]) -> tuple[Place, list[str]]:
    """Where in the file a fault is, and the settings that the table around it takes."""
    node, names = schema, []
    place: Place = ()
    for key in location:
        if "discriminator" in node:  # pydantic names the union's member here, and the file does not
            node = {"$ref": node["discriminator"]["mapping"][key]}
            continue
        node = _resolved(node, schema)
        names, place = list(node.get("properties", ())), (*place, key)
        node = node.get("properties", {}).get(key) or node.get("additionalProperties") or {}
    return place, names


def _resolved(node: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    return schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node


def _suggest(place: Place, value: object, names: list[str], schema: dict[str, Any]) -> str:
    word = str(place[-1])
    if word in schema["properties"]:
        return "Give it a heading of its own" if isinstance(value, dict) else "Move it above the first [heading]"
    for table, node in schema["properties"].items():
        if word in _resolved(node, schema).get("properties", ()):
            return f"Move it under [{table}]"
        if word in node.get("additionalProperties", {}).get("discriminator", {}).get("mapping", ()):
            return f"The heading is [{table}.{word}]"
    if close := nearest(word, names):
        return f"The nearest is {close}"
    if isinstance(value, dict) and len(place) > 2:
        return f"Put a name with dots in quotes: [{_dotted((place[0], '.'.join(map(str, place[1:]))))}]"
    return f"The settings here are {', '.join(names)}"
