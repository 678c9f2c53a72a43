"""Reads a settings file as people save it, and words its faults for the person who has to fix them.

No message quotes a value or a line of the file, since either may hold a secret.
"""

import difflib
import json
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vloop_otel.model.errors import InputError
from vloop_otel.monitor.settings.encoding import encoding_of

MAX_BYTES = 2**20
_MOST_DOTS = 64  # in one line, outside text: tomllib's time grows with the square of a dotted key's length

_TEXT_OR_COMMENT = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?""")
# Spaces and marks that come along when text is copied from a web page, or when files are joined.
_STRAY = re.compile(rf"{_TEXT_OR_COMMENT.pattern}|([\xa0\u2000-\u200b\u202f\u3000\ufeff])")
_SYNTAX = (
    'Give each heading and setting once, as name = value. Put text in straight quotes, as in events = "30d" and '
    '[loops."my loop"], and write numbers with a decimal point: 0.1 for 10%.'
)
# Where pydantic's own words are Python's.
_IN_TOML = {
    "missing": "is required",
    "float_parsing": "must be a plain number, without quotes or a unit: 0.9 for 90%, 50 for $50",
    **dict.fromkeys(("int_parsing", "int_from_float"), "must be a whole number"),
    "tuple_type": 'must be a list, such as ["one", "two"]',
    **dict.fromkeys(("too_short", "string_too_short"), "must not be empty"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "must be a table, under a [heading]"),
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_BYTES // 2**20} MiB. Is it the right file?")
        text = re.sub(r"\r\r?\n?", "\n", data.decode(encoding_of(data))).rstrip("\x00\x1a")
        text = _STRAY.sub(lambda match: " " if match[1] else match[0], unicodedata.normalize("NFC", text))
        if any(line.count(".") > _MOST_DOTS for line in _TEXT_OR_COMMENT.sub("", text).split("\n")):
            raise RecursionError
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Fix it, or set VLOOP_CONFIG.") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply. No setting needs more than four levels.") from None
    except UnicodeError:
        raise InputError(f"{path}: is not valid TOML, since it is not text. Save it again as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: is not valid TOML: {error}. {_SYNTAX}") from None


def nearest(word: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The name that `word` is likeliest to be a slip for."""
    folded = {name.lower(): name for name in names}
    close = difflib.get_close_matches(word[:100].lower().replace("-", "_"), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def explain(fault: Mapping[str, Any], tables: Mapping[str, type[BaseModel]]) -> str:
    """One of pydantic's errors. `tables` has the model of each heading, and under "" that of the file."""
    place, context = [key for key in fault["loc"] if isinstance(key, str)], fault.get("ctx", {})
    table = place[0] if len(place) > 1 else ""
    if table == "notifiers" and len(place) > 2:  # pydantic names the notifier's type here, and the file does not
        table += f".{place.pop(2)}"
    setting = _dotted(place)
    match fault["type"]:
        case "extra_forbidden":
            return f"{setting} is not a setting. {_suggest(place, fault['input'], table, tables)}"
        case "union_tag_invalid":
            types = re.findall(r"\w+", context["expected_tags"])
            advice = f'Write type = "{close}"' if (close := nearest(context["tag"], types)) else "Add `type`"
            return f"{setting} has no known type. {advice}; the types are {', '.join(types)}"
        case "value_error":
            return f"{setting} {context['error']}"
        case kind:
            return f"{setting} {_IN_TOML.get(kind) or fault['msg'].replace('Input should', 'must')}"


def _dotted(place: Sequence[str]) -> str:
    keys = (key[:100] for key in place)
    return ".".join(key if re.fullmatch(r"[\w-]+", key, re.A) else json.dumps(key, ensure_ascii=False) for key in keys)


def _suggest(place: list[str], value: object, table: str, tables: Mapping[str, type[BaseModel]]) -> str:
    names = {name: [field.alias or key for key, field in model.model_fields.items()] for name, model in tables.items()}
    word = place[-1]
    if word in names[""]:
        return "Give it a heading of its own" if isinstance(value, dict) else "Move it above the first [heading]"
    if f"notifiers.{word}" in tables:
        return f"The heading is [notifiers.{word}]"
    if home := next((name for name in names if word in names[name] and "." not in name), None):
        return f"Move it under [{home}]"
    if close := nearest(word, names[table]):
        return f"The nearest is {close}"
    if isinstance(value, dict) and len(place) > 2:
        return f"Put a name with dots in quotes: [{_dotted((place[0], '.'.join(place[1:])))}]"
    return f"The settings here are {', '.join(names[table])}"
