"""Reads Python tracebacks."""

from vloop_otel.reasons.fingerprint.fallback import statement
from vloop_otel.reasons.fingerprint.records import records
from vloop_otel.reasons.fingerprint.words import EXCEPTION, TYPE
from vloop_otel.reasons.patterns import pattern

_FRAME = pattern(r'File "([^"\n]*+)", line \d++(?!, characters)(?:, in (\S++))?')
_GROUP_MARGIN = pattern(r"(?m)^ ++\| ")
_RAISED = pattern(rf"(?m)^(?: *+(?={EXCEPTION}(?::|$)))?(?:[\w<>]++\.)*+([A-Z]\w*+|error|timeout)(?:: ?(.*)|$)")
_LIBRARY = pattern(r"-packages[/\\]|[/\\][lL]ib[/\\]|^<frozen")
_IDENTIFIER = pattern(rf"'(?!{TYPE}')[^\W\d][\w.-]*+'|Error: [\w.]++\(\) ")


def traceback(text: str) -> list[str]:
    """The last exception. If its message names nothing to fix, the function that raised it does."""
    if 'File "' not in text:
        return []
    if "Exception Group Traceback" in text:
        text = _GROUP_MARGIN.sub("", text)
    frames = list(_FRAME.finditer(text))
    if not frames:
        return []
    if raised := _RAISED.search(text, frames[-1].end()):
        cause = exception(raised[1], raised[2] or "", text[raised.end() :])
    elif "Traceback (most" in text:  # cut short by whoever logged it
        cause = "AssertionError" if text[frames[-1].end() :].lstrip().startswith("assert ") else "Traceback"
    else:
        return []
    function = next((frame[2] for frame in reversed(frames) if not _LIBRARY.search(frame[1])), None)
    if function and function.isidentifier() and not _IDENTIFIER.search(cause):
        kind, colon, message = cause.partition(": ")
        return [f"{kind} in {function}{colon}{message}"]
    return [cause]


def exception(kind: str, message: str, rest: str = "") -> str:
    """An exception's type and masked message. The `rest` of the output completes a message that starts below."""
    message = message.strip()
    if not message or message.endswith(":"):
        message = (
            f"{message} {rest.lstrip()[:2000].partition(chr(10))[0]}".strip() if message or rest[:2] != "\n\n" else ""
        )
    if not message:
        return kind
    if found := records(message):
        return f"{kind}: {min(found)}"
    return statement(f"{kind}: {message}")
