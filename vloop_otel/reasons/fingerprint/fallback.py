"""Picks the cause out of output in no known format: a log, a parser's or a database's error, a judge's prose."""

from itertools import pairwise

from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.words import COMPLAINT, EXCEPTION, MAX_FINDINGS
from vloop_otel.reasons.patterns import pattern

_LONG_PROSE = 100
_LONG_LOG = 10
_MAX_LINES = 6

# Code blocks, and quotations that run over several lines.
_BLOCK = pattern(
    r"""(?m)^```.*+\n(?:(?!```).*+\n)*+|^<{7} .*+\n(?:(?!>{7}).*+\n?)*+"""
    r"""|(?<=[\w:=] )(?:'(?=\w)[^'\n]*+\n[^']*+'|"(?=\w)[^"\n]*+\n[^"]*+")(?!\w)"""
)
_POINTER = pattern(r"[ \t|]*+[~-]*+\^[\^~ -]*+(?:error here)?$")
_ASIDE = pattern(
    r"""(?x)
    # Rules, listings and stack frames; a database's extras; advice and operands; an echoed query; progress.
      \W*+$ | [\s>]*+\d*+\ ?[|│█] | \s*+(?:at\ |\[C\]:|from\ \S+:\d|in\ "|\d++:\ |File\ "|\.\.\.\ \d)
    | \s*+(?:LINE\ \d|DETAIL|HINT|CONTEXT|QUERY|STATEMENT|\[SQL:|\[parameters:|\(Background\ on)
    | \s*+(?i:note|help|hint|did\ you\ mean|candidate\ \w++|for\ (?:more|further)|see\ |stack\ backtrace|require\ stack
        |(?:expected|actual|received|left|right|got|want|input|output|value)\ ?:
        |throw\ |found\ \d++\ error|\d++\ errors?\b)
    | \s++(?i:select|insert\ into|delete\ from|create\ table)\ | .{0,40}?\b(?:INFO|DEBUG|TRACE|PASS(?:ED)?)\b | .*\ ok$
    """
)
_RAISED = pattern(
    rf"""\s*+(?:Uncaught |Exception in thread "[^"]*+" |Caused by: )?(?:(?!Error:){EXCEPTION}(?: \[\w++\])?|panic):"""
    r"|[\s#]*+(?=[A-Z][a-z]++[A-Z])[A-Za-z]{0,40}?(?:Not?[A-Z]|Invalid|Missing|Denied|Mismatch|Unknown)[A-Za-z]*+: "
)
_ERROR = pattern(
    r"(?i)(?:error|exception|fatal|panic|failed|fail)(?:\[\w++\]| \w*\d)?[:!]|(?-i:\b(?:ERROR|FATAL|FAIL|FAILED)\b)"
)
_WARNING = pattern(r"(?i)warn(?:ing)?\b")
_LEAD = pattern(r"""^\s*+(?:[-*•✖✗\u00d7#]++|\d++[.)]|Uncaught|Exception in thread "[^"]*+"|Caused by:) ++|^\s++""")
# The repr of an exception, or the (number, message) pair of a database driver.
_WRAPPED = pattern(
    rf"""(?:\(?(?P<kind>{EXCEPTION})[:)]? ?\((?:\d++, |'\w{{5}}', )?|\((?:\d++|'\w{{5}}'), )['"](?P<message>.*)['"]\)"""
)
_NAMING = pattern(r"(?<!\w)'\w|[a-z]_[a-z]|: |\([A-Z]")
_SENTENCE = pattern(r"[A-Za-z]++:?(?: [a-z]++){2}")
_SENTENCE_END = pattern(r"""(?<=[>a-z\d'")][.!?]) (?=[A-Z])""")
_ECHOED_QUERY = pattern(
    r"(?i)(?: in scope| while processing(?: query)?:?| in query:?| in:?) \(?'?(?:SELECT|INSERT|UPDATE|WITH) .*"
)


def fallback(text: str) -> list[str]:
    rows = text.split("\n")
    # The line above a row of carets is the user's own source.
    text = "\n".join(
        row for row, under in pairwise([*rows, ""]) if not _POINTER.match(under) and not _POINTER.match(row)
    )
    text = _BLOCK.sub(lambda match: "''" if match[0][0] in "'\"" else "", text)
    lines = [line.rstrip() for line in text.split("\n") if not _ASIDE.match(line)] or rows[:1]
    chosen = sorted({detail for at in _fault_lines(lines)[-MAX_FINDINGS:] for detail in _with_details(lines, at)})
    found = list(dict.fromkeys(statement(_LEAD.sub("", lines[at])) for at in chosen[-MAX_FINDINGS:]))
    # Where much looks like a complaint, the start is a fixed header.
    return ["; ".join(found[-_MAX_LINES:])]


def _fault_lines(lines: list[str]) -> list[int]:
    """Which lines state the fault: the last exception, else the errors of a log, else whatever complains."""
    if raised := [at for at, line in enumerate(lines) if _RAISED.match(line)]:
        return raised[-1:]
    complaints = [at for at, line in enumerate(lines) if COMPLAINT.search(line)]
    complaints = [at for at in complaints if not _WARNING.search(lines[at])] or complaints
    if len(lines) > _LONG_LOG and (errors := {at for at in complaints if _ERROR.search(lines[at])}):
        return [at for at in complaints if at in errors or (at - 1 in errors and lines[at - 1].count(" ") < 4)]
    if complaints or len(lines) <= _LONG_LOG:
        return complaints or [0, len(lines) - 1]
    return [at for at, line in enumerate(lines) if _SENTENCE.match(line)][-1:] or [0]


def _with_details(lines: list[str], at: int) -> range:
    """A line, and the line or list that it introduces. What an assertion introduces is its operands."""
    end = at + 1
    if "Assertion" not in lines[at]:
        while (
            end < min(len(lines), at + _MAX_LINES)
            and lines[at].endswith(":")
            and (end == at + 1 or _LEAD.match(lines[end]))
        ):
            end += 1
    return range(at, end)


def statement(line: str) -> str:
    """One line, masked. Of a paragraph of prose, only the first complaint and the sentences that name something."""
    if line.endswith(("')", '")')) and (wrapped := _WRAPPED.fullmatch(line)):
        message = wrapped["message"].replace("\\'", "'").partition("\\n")[0]
        kind = wrapped["kind"] or "Error"
        line = f"{kind}: {message!r}" if kind == "KeyError" else f"{kind}: {message}"
    if " SELECT " in line or " INSERT " in line:
        line = _ECHOED_QUERY.sub("", line)
    masked = mask(line)
    if len(masked) < _LONG_PROSE or ". " not in masked:
        return masked
    sentences = _SENTENCE_END.split(masked)
    first = next((sentence for sentence in sentences if COMPLAINT.search(sentence)), sentences[0])
    return " ".join(sentence for sentence in sentences if sentence is first or _NAMING.search(sentence))
