"""Reads the reports of test runners. The cause is the test and how it failed, never what it compared."""

import re
from itertools import islice, pairwise

from vloop_otel.reasons.fingerprint.literals import PATH, VALUE, file_name
from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.tracebacks import exception
from vloop_otel.reasons.fingerprint.words import EXCEPTION, MAX_FINDINGS
from vloop_otel.reasons.patterns import pattern

# Each has one group, the test's name. The first to match anything is used.
_HEADINGS = (
    ("_ ", pattern(r"(?m)^_++ (?!_ |summary )(?:ERROR (?:at \w++ of )?)?(\S[^\[\n]{0,200}?)(?:\[.*)? _++$")),  # pytest
    ("::", pattern(r"(?m)^(?:\[gw\d++\] (?:\[ *+\d++%\] )?)?(?:FAILED|ERROR) [^\s:]++::([\w:]++)")),  # its summary
    ("ERROR ", pattern(r"(?m)^ERROR ([^\s:]+\.py)(?= - |$)")),  # a file that it could not collect
    ("conftest", pattern(r"(?m)^ImportError while loading (conftest)")),
    (": ", pattern(r"(?m)^(?:FAIL|ERROR): (test\w*+|setUp\w*+|\w++(?= \(unittest\.loader)) \(")),  # unittest
    (" ... ", pattern(r"(?m)^(\w++) \([\w.]++\)(?:\n(?!\w++ \().*)? \.\.\. (?:FAIL|ERROR)$")),  # its progress alone
    ("Failed example", pattern(r'(?m)^File ".*", line \d++, in (\S++)\nFailed example')),  # doctest
    ("not ok", pattern(r"(?m)^ *+not ok \d++ (?:- )?(.+)")),  # TAP
    ("--- FAIL", pattern(r"(?m)^--- FAIL: (\w++)")),  # go test
    (" stdout ----", pattern(r"(?m)^---- (\S++) stdout ----")),  # cargo test
    ("●", pattern(r"(?m)^ *+● (?!Console)(.+)")),  # Jest
    ("FAIL ", pattern(r"(?m)^ *+FAIL ++\S++ > (.+)")),  # Vitest
    (" failing\n", pattern(r"(?m)^ {2}\d++\) ((?:.++\n {5,}+){0,5}?.+):$")),  # Mocha
    ("Failure/Error", pattern(r"(?m)^ {2}\d++\) (.+)")),  # RSpec
    ("<<< ", pattern(r"(?m)^(?:\[ERROR\] )?(?!Tests run)([\w.]++).{0,200}<<< (?:FAILURE|ERROR)")),  # Surefire
    (" FAILED", pattern(r"(?m)^(\w++ > .+) FAILED$")),  # Gradle
    ("[  FAILED  ]", pattern(r"(?m)^\[  FAILED  \] (\w++\.\w++)")),  # GoogleTest
    ("✖ ", pattern(r"(?m)^ *+✖ (.+) \([\d.]++ms\)$")),  # Node's own runner
    ("::", pattern(r"(?m)^\d++\) [\w\\]++::(\w++)")),  # PHPUnit
    ("#test", pattern(r"(?m)^(?:Failure|Error| *+\d++\) \w++):\n[\w:]++#(test\w*+)")),  # Minitest
    ("  Failed ", pattern(r"(?m)^  Failed ([\w.]++)(?:\(.*\))? \[[<\d]")),  # dotnet test
    ("Failed test '", pattern(r"(?m)^# ++Failed test '(.+)'$")),  # Perl's Test::More
    # A log that was cut, or a quiet runner, may have no more than a word for each test.
    ("::", pattern(r"(?m)^[^\s:]++::([\w:]++)(?:\[.*\])? (?:FAILED|ERROR)\b")),  # pytest -v
    (" ... FAILED", pattern(r"(?m)^test (\S++) \.\.\. FAILED$")),  # cargo test
    ("test", pattern(r"(?m)^(test\w*+):? ++(?:[EF]|FAIL(?:ED)?|ERROR)(?: ++\[FAIL\])? *+$")),  # SymPy, Unity
    ("Test ", pattern(r"(?m)^ *+\d++/\d++ Test ++#\d++: (\S++) \.*+\*\*\*(?!Skipped|Not)")),  # CTest
    (".py ", pattern(r"(?m)^([^\s:]+\.py) [.sxX]*+[FE][.sxXFE]*+(?: ++\[ *+\d++%\])?$")),  # pytest's dots
)
_PYTEST_LINE = pattern(r"(?m)^E {1,}+(?:(?:\w++\.)*+([A-Z]\w*+)(?:: (.*)|$)|(assert .*)|(fixture .*))")
_RAISED = pattern(rf"(?m)(?:^[ \t]*+| - )({EXCEPTION}|(?<= - )\w*Warning)(?: \[\w++\])?(?:: (.*)|$)")
_SUMMARY_ASSERT = pattern(r" - (assert .*)")
_TAP_ERROR = pattern(r"error: '(.*)'\n.*\n *+name: '(\w++)'")
_QUOTED = pattern(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""")
_OPERATOR = pattern(r" (==|!=|<=|>=|<|>|is not|is|not in|in) ")


def failed_tests(text: str) -> list[str]:
    for hint, heading in _HEADINGS:
        if hint in text and (found := list(islice(heading.finditer(text), MAX_FINDINGS))):
            bounds = pairwise([*(match.end() for match in found), len(text)])
            return [_cause(match, text[start:end]) for match, (start, end) in zip(found, bounds, strict=True)]
    return []


def _cause(heading: re.Match[str], report: str) -> str:
    name, failure = heading[1], _failure(report)
    if " " in name or not name.endswith(".py"):
        return f"{_title(name)}: {failure}"
    # As in a full report, a file that cannot be imported is named by the exception's message, if there is one.
    uncollected = heading[0].startswith("ERROR")
    return f"{'collecting ' * uncollected}{PATH if uncollected and ': ' in failure else file_name(name)}: {failure}"


def _title(heading: str) -> str:
    words = heading.split()
    return mask(words[0].rpartition(":")[2], code=True) if len(words) == 1 else mask(" ".join(words))


def _failure(report: str) -> str:
    if line := _PYTEST_LINE.search(report):
        kind, message = line[1] or "AssertionError", line[2] or line[3] or ""
        if line[4]:
            return mask(line[4])
    elif line := _TAP_ERROR.search(report):
        message, kind = line.groups()
    elif line := _RAISED.search(report):
        kind, message = line[1].rpartition(".")[2], line[2] or ""
        if line[0].startswith(" - ") and message.endswith("...") and not message.startswith("assert "):
            message = ""  # pytest cut it to the terminal's width
    elif line := _SUMMARY_ASSERT.search(report):
        kind, message = "AssertionError", line[1]
    else:
        return "failed"
    if not kind.startswith(("Assertion", "Comparison")):
        return exception(kind, message)
    if not message.startswith("assert "):
        return "failed"
    operator = _OPERATOR.search(_QUOTED.sub("", message))
    return f"assert {VALUE} {operator[1]} {VALUE}" if operator else f"assert {VALUE}"
