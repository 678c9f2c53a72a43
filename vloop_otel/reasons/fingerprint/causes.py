"""Finds the statements of cause in a verifier's output."""

from vloop_otel.reasons.fingerprint import harness
from vloop_otel.reasons.fingerprint.diagnostics import diagnostics
from vloop_otel.reasons.fingerprint.fallback import fallback, statement
from vloop_otel.reasons.fingerprint.records import records
from vloop_otel.reasons.fingerprint.runners import failed_tests
from vloop_otel.reasons.fingerprint.tracebacks import traceback
from vloop_otel.reasons.fingerprint.validators import jsonschema, pydantic

# Outermost first: a test report can hold a traceback, and a traceback a line that looks like a compiler's.
_READERS = (failed_tests, pydantic, jsonschema, traceback, records, diagnostics)


def causes(text: str) -> list[str]:
    """One masked statement for each fault that the text reports. There is always at least one."""
    if "\n" not in text:
        return records(text) or diagnostics(text) or [statement(text)]
    text = harness.without_margin(text).strip() or text
    if output := harness.inside(text):
        if found := _in_known_format(output):
            return found
        text = harness.failure_in(output, text)
        if "\n" not in text:
            return causes(text)
    return _in_known_format(text) or fallback(text)


def _in_known_format(text: str) -> list[str]:
    for read in _READERS:
        if found := read(text):
            return found
    return []
