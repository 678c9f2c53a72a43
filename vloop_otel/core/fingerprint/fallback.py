"""Picks the cause out of output in no known format: a log, a parser's or a database's error, a judge's prose."""

from vloop_otel.core.fingerprint.mask import mask
from vloop_otel.core.fingerprint.words import COMPLAINT, EXCEPTION, MAX_FINDINGS
from vloop_otel.core.patterns import pattern

_LONG_PROSE = 100

# Code blocks, and quotations that run over several lines.
_BLOCK = pattern(
    r"""(?m)^```.*+\n(?:(?!```).*+\n)*+|^<{7} .*+\n(?:(?!>{7}).*+\n?)*+"""
    r"""|(?<=[\w:=] )(?:'(?=\w)[^'\n]*+\n[^']*+'|"(?=\w)[^"\n]*+\n[^"]*+")(?!\w)"""
)
_POINTER = pattern(r"[ \t|]*+[~-]*+\^[\^~ -]*+$")
_ASIDE = pattern(
    r"""(?x)
      \W*+$ | [\s>]*+\d*+\ ?[|│█] | \s*+(?:at\ |from\ \S+:\d|in\ "|\d++:\ |File\ "|\.\.\.\ \d)     # rules, listings, frames
    | \s*+(?:LINE\ \d|DETAIL|HINT|CONTEXT|QUERY|STATEMENT|\[SQL:|\[parameters:|\(Background\ on)   # a database's extras
    | \s*+(?i:note|help|hint|did\ you\ mean|candidate\ \w++|for\ (?:more|further)|see\ |stack\ backtrace|require\ stack
        |(?:expected|actual|received|left|right|got|want|input|output|value)\ ?:|throw\ |found\ \d++\ error|\d++\ errors?\b)
    | .{0,40}?\b(?:INFO|DEBUG|TRACE|PASS(?:ED)?)\b | .*\ ok$
    """
)
_RAISED = pattern(rf"""\s*+(?:Uncaught |Exception in thread "[^"]*+" |Caused by: )?({EXCEPTION}(?: \[\w++\])?:.*)""")
_ERROR = pattern(
    r"(?i)(?:error|exception|fatal|panic|failed|fail)(?:\[\w++\]| \w*\d)?[:!]|(?-i:\b(?:ERROR|FATAL|FAIL|FAILED)\b)|\w+Match:"
)
_WARNING = pattern(r"(?i)warn(?:ing)?\b")
_BULLET = pattern(r"^\s*+(?:[-*•✖✗×#]++|\d++[.)]) ++")
_SENTENCE_END = pattern(r"""(?<=[a-z\d'")][.!?]) (?=[A-Z])""")
_ECHOED_QUERY = pattern(
    r"(?i)(?: in scope| while processing(?: query)?:?| in query:?| in:?) \(?'?(?:SELECT|INSERT|UPDATE|WITH) .*"
)


def fallback(text: str) -> list[str]:
    lines = _BLOCK.sub(lambda match: "''" if match[0][0] in "'\"" else "", text).split("\n")
    # The line above a row of carets is the user's own source.
    below = [*lines[1:], ""]
    said = [
        line for line, under in zip(lines, below, strict=True) if not _ASIDE.match(line) and not _POINTER.match(under)
    ]
    if not said:
        return [statement(lines[0])]
    if raised := [at for at, line in enumerate(said) if _RAISED.match(line)]:
        chosen = raised[-1:]
    else:
        complaints = [at for at, line in enumerate(said) if COMPLAINT.search(line)]
        complaints = [at for at in complaints if not _WARNING.search(said[at])] or complaints
        errors = [at for at in complaints if _ERROR.search(said[at]) and not said[at].endswith(":")]
        chosen = (errors if len(said) > 3 else []) or complaints or [0, len(said) - 1]
    # A line that ends in a colon only introduces the next ones.
    chosen = sorted({*chosen, *(at + 1 for at in chosen if said[at].endswith(":") and at + 1 < len(said))})
    found = list(dict.fromkeys(statement(_BULLET.sub("", said[at]).strip()) for at in chosen[-MAX_FINDINGS:]))
    # Where much looks like a complaint, the start is a fixed header.
    return found if len(found) <= 3 else found[-3:]


def statement(line: str) -> str:
    """One line, masked. Of a paragraph of prose, only the first sentence that complains."""
    if len(line) <= _LONG_PROSE:
        return mask(line)
    masked = mask(_ECHOED_QUERY.sub("", line))
    sentences = _SENTENCE_END.split(masked)
    if len(sentences) == 1 or ": " in sentences[0] or masked.count(" ") < 18:
        return masked
    return next((sentence for sentence in sentences if COMPLAINT.search(sentence)), sentences[0])
