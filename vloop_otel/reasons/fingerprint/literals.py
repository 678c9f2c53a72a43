"""Ways to show a quotation or a number that the wording marks as part of the cause.

Each checks the literal's shape too, and hides what does not look the part.
"""

from collections.abc import Callable
from typing import Final

from vloop_otel.reasons.fingerprint.words import DATA_SUFFIX, SOURCE_SUFFIX, TYPE
from vloop_otel.reasons.patterns import pattern

Render = Callable[[str], str]

VALUE: Final = "<value>"
NUMBER: Final = "<n>"
PATH: Final = "<path>"

_LONGEST = 100

_NAME = pattern(r"(?:[^\W\d]|[$@*/.{<-])[\w$@*/.:{}\[\]<>!?-]*+(?:\(\w*+:?\))?")
_PUNCTUATION = pattern(r"[^\w\s]{1,3}")
_COMPOUND = pattern(r"\$?[a-z]*+(?:[_.][a-z]++\d?|[A-Z][a-z]++|\[\d++\])++")
_TYPE = pattern(TYPE)
_INDEX = pattern(r"(?<=[\[./])\d++(?![^\]./])")
# An id, a hash or a random name: not something to fix, and different each time.
_GENERATED = pattern(r"\d{5}|[0-9a-f]{8}-[0-9a-f]{4}|(?:\d++[a-zA-Z]++){3}|\d[a-f]++\d++[a-f]|\btmp\w{6}|\w@\w|-\d{3}")
_FILE = pattern(rf"(?:.*[/\\])?([^/\\\s]+\.(?:{SOURCE_SUFFIX}|{DATA_SUFFIX}))")
_INNER_LITERAL = pattern(r""""[^"]*+"|(?<![&<\w])'[^']*+'|(?<![\w.])-?\d[\w.]*+""")
_SYNTAX_WORDS = frozenset({"except", "finally", "else", "then", "fi", "do", "done", "end", "in", "as", "EOF"})


def name(literal: str) -> str:
    """An identifier, or a path to a field."""
    text = literal[1:-1]
    if text.isidentifier() and len(text) <= _LONGEST:
        return VALUE if _GENERATED.search(text) else f"'{text}'"
    if text.startswith(("/tmp/", "/home/", "/var/", "/usr/")):
        return file(literal)
    if len(text) <= _LONGEST and (_NAME.fullmatch(text) or _PUNCTUATION.fullmatch(text)):
        text = without_indexes(text)
        if not _GENERATED.search(text):
            return f"'{text}'"
    return VALUE


def field(literal: str) -> str:
    """A name that is not in capitals throughout, as codes and ids are."""
    return VALUE if literal.isupper() else name(literal)


def likely_name(literal: str) -> str:
    """Only what is spelled as programmers spell names: `due_date`, `dueDate`, `$.items[0]`."""
    return name(literal) if _COMPOUND.fullmatch(literal[1:-1]) else type_name(literal)


def type_name(literal: str) -> str:
    return f"'{literal[1:-1]}'" if _TYPE.fullmatch(literal[1:-1]) else VALUE


def source(literal: str) -> str:
    """A piece of code or a type, less the literals inside it."""
    text = literal[1:-1]
    if len(text) > _LONGEST or literal[-1].isalnum():
        return VALUE
    if "/" in text and _FILE.fullmatch(text):
        return file(literal)
    text = _INNER_LITERAL.sub(VALUE, text)
    return VALUE if text == VALUE or _GENERATED.search(text) else f"'{text}'"


def syntax(literal: str) -> str:
    """The punctuation or keyword that a parser wanted."""
    text = literal[1:-1]
    if text in _SYNTAX_WORDS or _PUNCTUATION.fullmatch(text):
        return f"'{text}'"
    return type_name(literal)


def format_or_pattern(literal: str) -> str:
    text = literal[1:-1]
    return f"'{text}'" if text.startswith(("^", "%")) and len(text) <= _LONGEST else VALUE


def file(literal: str) -> str:
    """The name of a file that is missing, without its folder."""
    kept = file_name(literal[1:-1])
    return VALUE if kept == PATH else f"'{kept}'"


def file_name(path: str) -> str:
    match = _FILE.fullmatch(path[-_LONGEST:])
    return match[1] if match and sum(map(str.isdigit, match[1])) < 2 and not _GENERATED.search(match[1]) else PATH


def status(literal: str) -> str:
    """An HTTP status or an exit code."""
    return literal if len(literal) <= 5 else NUMBER


def without_indexes(path: str) -> str:
    """`items[3].sku` and `items.3.sku` with a star for the position."""
    return _INDEX.sub("*", path)
