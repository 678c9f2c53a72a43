"""Reads the diagnostics of compilers, type checkers and linters."""

import re
from itertools import islice

from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.words import DATA_SUFFIX, EXCEPTION, MAX_FINDINGS, SOURCE_SUFFIX
from vloop_otel.reasons.patterns import pattern

_DIAGNOSTIC = pattern(
    rf"""(?mx)^[ \t]*+(?:
      (?:\[\w++\]\ |[ew]:\ )? (?:[A-Za-z]:)? (?:[^\s:(]{{1,300}}\.(?:{SOURCE_SUFFIX}|(?P<data>{DATA_SUFFIX}))|<\w++>)
        (?: :\d++(?::\d++)?(?::|\ -|(?=\ [A-Za-z])) | \(\d++,\ ?\d++\): | :\[\d++,\d++\] | :\([^)\n]*+\): )
    | \d++:\d++\ (?=\ *+(?:error|warning))                      # ESLint and others, under a file's name
    | \^[-^]*+(?=\ SC\d)                                        # ShellCheck
    | L:\ *+\d++\ \|\ P:\ *+\d++\ \|                            # SQLFluff
    | (?=.++\n\ *+-->\ )                                        # rustc and Ruff, above an arrow
    )\ *+(?P<message>\S.*)"""
)
_SEVERITY = pattern(
    r"(?i)(?:(?:fatal )?error|(warning|[CRW]\d{4}\b)|(note|help|info|hint|in (?![`'])|required from|\w+Warning:))"
)
_LEAD = pattern(r"(?i)^(?:fatal )?error:? ++|\[\*\] |^in [`'][^']*+': ")
_DETAIL = pattern(
    r"\n *+(?:symbol: ++(.*)|\|[ |-]*+\^++[ -]*+(expected .*)|note: \w++ defined here\n.*+\n.*+\n.{0,99}?\b(fn \w++))"
)
# What a parser met instead is whatever happened to come next.
_NEXT_TOKEN = pattern(r"(?: before |, found ).*")
# A failure at run time can have a location too, but what it quotes is data.
_AT_RUN_TIME = pattern(rf"(?!Syntax)(?:{EXCEPTION}:|assert |in [`'])")
_FATAL = pattern(rf"(?m)^(?:{EXCEPTION}|(?i:error|fatal)):")
_DETAIL_REACH = 1000


def diagnostics(text: str) -> list[str]:
    """The errors, or the warnings where nothing worse is reported."""
    if ":" not in text or ("\n" not in text and not _DIAGNOSTIC.match(text)):
        return []
    errors: list[str] = []
    warnings: list[str] = []
    for match in islice(_DIAGNOSTIC.finditer(text), 20 * MAX_FINDINGS):
        severity = _SEVERITY.match(match["message"])
        if severity and severity[2]:
            continue
        found = warnings if severity and severity[1] else errors
        if len(found) < MAX_FINDINGS:
            found.append(_cause(match))
    return errors or ([] if warnings and _FATAL.search(text) else warnings)


def _cause(match: re.Match[str]) -> str:
    message = _LEAD.sub("", match["message"])
    if message.startswith("expected "):
        message = _NEXT_TOKEN.sub("", message)
    # These say what to fix only further down.
    vague = message.endswith(("cannot find symbol", "mismatched types", " supplied"))
    if vague and (detail := _DETAIL.search(match.string, match.end(), match.end() + _DETAIL_REACH)):
        message = f"{message}: {detail[1] or detail[2] or detail[3]}"
    about_data = match["data"] or _AT_RUN_TIME.match(match["message"]) or "_test.go:" in match[0]
    return mask(message, code=not about_data)
