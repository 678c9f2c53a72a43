"""Reads the reports of test runners. The cause is the test and how it failed, never what it compared."""

from itertools import islice, pairwise

from vloop_otel.reasons.fingerprint.literals import VALUE
from vloop_otel.reasons.fingerprint.mask import mask
from vloop_otel.reasons.fingerprint.tracebacks import exception
from vloop_otel.reasons.fingerprint.words import EXCEPTION, MAX_FINDINGS
from vloop_otel.reasons.patterns import pattern

# Each has one group, the test's name. The first to match anything is used.
_HEADINGS = (
    ("_ ", pattern(r"(?m)^_++ (?!_ |summary )(?:ERROR (?:at \w++ of )?)?(\S[^\[\n]{0,200}?)(?:\[.*)? _++$")),  # pytest
    ("::", pattern(r"(?m)^(?:FAILED|ERROR) [^\s:]++::([\w:]++)")),  # pytest's summary alone
    (": test", pattern(r"(?m)^(?:FAIL|ERROR): (test\w*+) \(")),  # unittest
    (" ... ", pattern(r"(?m)^(test\w*+) \(\S++ \.\.\. (?:FAIL|ERROR)$")),  # unittest's progress alone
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
)
_PYTEST_LINE = pattern(r"(?m)^E {1,}+(?:(?:\w++\.)*+([A-Z]\w*+)(?:: (.*)|$)|(assert .*)|(fixture .*))")
_RAISED = pattern(rf"(?m)(?:^[ \t]*+| - )({EXCEPTION})(?: \[\w++\])?(?:: (.*)|$)")
_SUMMARY_ASSERT = pattern(r" - (assert .*)")
_TAP_ERROR = pattern(r"error: '(.*)'\n.*\n *+name: '(\w++)'")
_QUOTED = pattern(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""")
_OPERATOR = pattern(r" (==|!=|<=|>=|<|>|is not|is|not in|in) ")


def failed_tests(text: str) -> list[str]:
    for hint, heading in _HEADINGS:
        if hint in text and (found := list(islice(heading.finditer(text), MAX_FINDINGS))):
            bounds = pairwise([*(match.end() for match in found), len(text)])
            return [
                f"{_title(match[1])}: {_failure(text[start:end])}"
                for match, (start, end) in zip(found, bounds, strict=True)
            ]
    return []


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
