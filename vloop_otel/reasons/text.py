"""Makes a verifier's output safe to store and to show."""

from vloop_otel.reasons.patterns import pattern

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
