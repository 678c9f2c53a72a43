"""Reads the diagnostics of compilers, type checkers and linters."""

import re
from itertools import islice

from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.words import DATA_SUFFIX, EXCEPTION, MAX_FINDINGS, SOURCE_SUFFIX
from vloop_otel.reasons.patterns import pattern

_DIAGNOSTIC = pattern(
    rf"""(?mx)^[ \t]*+(?:
      (?P<label>\[\w++\]\ |[ew]:\ |%\w++(?:-\w++)?:\ |(?:error|warning|vet):\ |(?:\S*/)?ld:[ ]
          |(?:\#\ )?\*\*\ (?:Error|Warning)(?:\ \(\w++\))?:\ )?
        (?:file://|[A-Za-z]:)?
        (?: [^\s:(]{{1,300}}\.(?:{SOURCE_SUFFIX}|(?P<data>{DATA_SUFFIX})
            |\w{{1,8}}+(?=[:(](?:[\d:,)-]|\ (?=\d))++\ (?:-\ )?(?i:error|warning|fatal)))
          | <\w++> )
        (?: :\d++(?::\d++(?:-\d++)?)?+(?::|\ -|(?=\ [A-Za-z])) | \(\d++(?:,\ ?\d++)?\)(?:\ ?:|(?=\ [EWF]))
          | :\[\d++,\d++\] | :\([^)\n]*+\): )
    | (?P<linter>
        \d++:\d++\ (?=\ *+(?:error|warning))                    # ESLint and others, under a file's name
      | \^[-^]*+(?=\ SC\d)                                      # ShellCheck
      | L:\ *+\d++\ \|\ P:\ *+\d++\ \|                          # SQLFluff
      )
    | /[^:\n]{{1,300}}+:\d++:(?:\d++:)?(?=\ (?:fatal\ )?error:)   # a path with spaces
    | (?:ld\.lld|rust-lld|mold):(?=\ error:) | (?=error\[E\d{{4}}\]:) | (?<=\ 1\n)(?=Error:\ )  # lld, rustc, gfortran
    | File\ "[^"\n]++",\ lines?\ [\d-]++,\ characters\ .*+\n(?:[\d\ .].*+\n){{0,20}}+(?=Error|Warning)  # OCaml, Rocq
    | --\ (?:\[E\d++\]\ )?[\w\ ]{{0,40}}Error:\ \S++\ ?-*+\n(?:\ *+\d++\ \|.*+\n)++\ *+\|\ *+\^++\n\ *+\|     # Scala 3
    | (?=error:\ .++\n\ *+│) | ✘\ \[ERROR\] | CMake\ Error\ at\ .*+\n            # Elixir, esbuild, CMake
    | ERROR:\ (?:\[[A-Za-z]++\ [\d-]++\]|\d++:\d++:)                            # Vivado, GLSL
    | \S++\ :\ (?=(?:fatal\ )?error\ LNK) | \S{{1,300}}\.groovy:\ \d++:         # MSVC's linker, Groovy
    | (?=.++\n\ *+(?:-->|┌─)\ )                                 # rustc and Ruff, above an arrow
    )\ *+(?P<message>\S.*)"""
)
_SEVERITY = pattern(
    r"(?i)(?:(?:fatal )?error|(warning|[CRW]\d{4}\b)|(note|help|info|hint|remark|in (?![`'])|\w{1,40}Warning:"
    r"|\.\.\. |: |(?:recursively )?required (?:from|by|for)|more undefined|first defined here))"
)
# A linter's findings have a rule's code, or else no severity, as Pyflakes prints them.
_LINT = pattern(r"(?!TS|CS)[A-Z]{1,5}\d{3,4}\b|.*\[SC\d++\]$")
_LEAD = pattern(r"(?i)^(?:fatal )?error(?::? ++|:$)|\[\*\] |^in [`'][^']*+': ")
_DETAIL = pattern(
    r"\n(?:\[ERROR\])? *+(?:symbol: ++(.*)|\|[ |-]*+\^++[ -]*+(expected .*)"
    r"|note: \w++ defined here\n.*+\n.*+\n.{0,99}?\b(fn \w++))"
)
_NO_WORDS = pattern(r"(?:\[[\w-]++\])?")
_NEXT_LINE = pattern(r"\n[ •]++(.*)")
# What a parser met instead is whatever happened to come next.
_NEXT_TOKEN = pattern(r"(?: before |, found ).*")
# A failure at run time can have a location too, but what it quotes is data.
_AT_RUN_TIME = pattern(rf"(?!Syntax)(?:{EXCEPTION}:|assert |in [`'])")
_FATAL = pattern(
    rf"(?m)^(?:Exception in thread |(?:[^\s:]++: )?(?:{EXCEPTION}|(?i:error|fatal|fatal error|panic)):"
    r"|\S*ld: cannot |FAIL)|Segmentation fault|' failed\.$| panicked at "
)
# Perl marks neither errors nor warnings, so its warnings are known by their words.
_PERL = pattern(
    r"""(?m)^(?!"(?:my|our)" |Name "|Useless |Possible |Scalar value |Subroutine \S++ redefined|Use of uninit|\s)"""
    r"(.{1,300}?) at \S++ line \d++(?:\.$|, (?:near|at) )"
)
_DETAIL_REACH = 1000


def diagnostics(text: str) -> list[str]:
    """A compiler's first error, since the rest may only follow from it. A linter's errors, or else the warnings."""
    if "compilation errors" in text and (perl := _PERL.search(text)):
        return [mask(perl[1].partition(" (did you")[0], code=True)]
    errors, warnings = _findings(text)
    if errors and _from_compiler(errors[0]):
        return [_cause(errors[0])]
    return [_cause(match) for match in errors or ([] if warnings and _FATAL.search(text) else warnings)]


def has_compiler_error(text: str) -> bool:
    errors, _ = _findings(text)
    return bool(errors) and _from_compiler(errors[0])


def _findings(text: str) -> tuple[list[re.Match[str]], list[re.Match[str]]]:
    errors: list[re.Match[str]] = []
    warnings: list[re.Match[str]] = []
    if ":" not in text or ("\n" not in text and not _DIAGNOSTIC.match(text)):
        return errors, warnings
    for match in islice(_DIAGNOSTIC.finditer(text), 100 * MAX_FINDINGS):
        severity, label = _SEVERITY.match(match["message"]), (match["label"] or "").lstrip("[%").lower()
        if (severity and severity[2]) or label.startswith("info"):
            continue
        found = warnings if (severity and severity[1]) or label.startswith("w") else errors
        if len(found) < MAX_FINDINGS:
            found.append(match)
    return errors, warnings


def _from_compiler(match: re.Match[str]) -> bool:
    message = match["message"]
    if match["linter"] or match["data"] not in (None, "o") or _LINT.match(message):
        return False
    return ".py:" not in match[0] or message.startswith(("error", "invalid-syntax", "SyntaxError"))


def _cause(match: re.Match[str]) -> str:
    message = _LEAD.sub("", match["message"])
    if _NO_WORDS.fullmatch(message) and (below := _NEXT_LINE.match(match.string, match.end())):
        message = f"{message} {below[1]}"
    if message.startswith("expected "):
        message = _NEXT_TOKEN.sub("", message)
    # These say what to fix only further down.
    vague = message.endswith(("cannot find symbol", "mismatched types", " supplied"))
    if vague and (detail := _DETAIL.search(match.string, match.end(), _end_of_details(match))):
        message = f"{message}: {detail[1] or detail[2] or detail[3]}"
    about_data = match["data"] or _AT_RUN_TIME.match(match["message"]) or "_test.go:" in match[0]
    return mask(message, code=not about_data)


def _end_of_details(match: re.Match[str]) -> int:
    """What lies beyond is about the next error."""
    end = match.end() + _DETAIL_REACH
    following = match.string.find("\nerror", match.end(), end)
    return end if following < 0 else following
