"""Makes a verifier's output safe to store and to show."""

from typing import Final

from vloop_otel.reasons.patterns import pattern

_LABEL = r"(?:\[\w+\]| [A-Z]+\d+)?(?:\x1b\[[\d;]*m)*:"  # perhaps with a code, as in `error[E0308]:`, or a colour
# The words that mark a line of output as an error, and what must follow each: a test's name or a count is no error.
# Search for each apart, since a pattern that starts with a literal is many times faster than a choice.
ERROR_MARKS: Final = {
    **dict.fromkeys(("rror", "Exception", "fatal", "FATAL"), _LABEL),
    "ERROR": rf"(?:S? =|\]|{_LABEL})",
    "FAIL": r"(?:ED|URES?)?\b(?![:=] ?0\b)",
    "panic": r"(?::|ked at)",
    "Traceback": r" \(",
    "not ok": r" \d",
}

# Colours and cursor moves, also where a repr or JSON has spelled the escape out; then links and titles.
_ESCAPES = pattern(r"\x1b\[[0-?]*+[ -/]*+[@-~]|\\(?:x1b|u001b|033)\[[\d;]*+[mK]|\x1b\][^\x07\x1b\n]*+(?:\x07|\x1b\\)?")
_CONTROLS = pattern(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SURROGATES = pattern(r"[\ud800-\udfff]")


def plain(text: str) -> str:
    """Valid Unicode with no terminal escapes, and no control characters but newline and tab."""
    if text.isprintable() and "\\" not in text:
        return text
    text = _CONTROLS.sub("", _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n"))
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)
