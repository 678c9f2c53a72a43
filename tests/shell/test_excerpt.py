"""What is kept of long output."""

import tracemalloc

import pytest

from vloop_otel.reasons.describe import describe
from vloop_otel.shell.excerpt import Excerpt
from vloop_otel.shell.reports import Reports

NOISE = b"test_error_handling PASSED, 0 errors, FAILED: 0\n" * 20_000
ERROR = b"src/cart.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.\n"
SUMMARY = b"Found 1 problem in 1 file.\n"


def kept(data, size=4099):
    excerpt = Excerpt()
    for start in range(0, len(data), size):
        excerpt.add(data[start : start + size])
    return excerpt


@pytest.mark.parametrize(
    ("output", "errors"),
    [
        ([NOISE, ERROR, NOISE, b"error: a consequence\n", NOISE, SUMMARY], []),
        ([ERROR, NOISE, SUMMARY], [NOISE]),
        ([NOISE, SUMMARY], [ERROR]),
        ([NOISE, ERROR, NOISE], [SUMMARY]),
        ([NOISE], [NOISE, ERROR, NOISE, SUMMARY]),
    ],
)
def test_the_stored_reason_has_the_first_error_and_the_summary(output, errors):
    stored = describe(kept(b"".join(output)).reason(kept(b"".join(errors))))
    assert stored["reason"].startswith(ERROR.decode())
    assert SUMMARY.decode() in stored["reason"]
    assert "TS2322" in stored["template"]


def test_what_is_kept_does_not_depend_on_how_the_output_was_cut():
    data = NOISE + ERROR + NOISE + SUMMARY
    assert len({(each.reason(Excerpt()), each.candidate()) for each in (kept(data, 50), kept(data, 65_536))}) == 1


def test_long_candidates_that_differ_only_in_the_middle_differ():
    assert kept(NOISE + b"1" + NOISE).candidate() != kept(NOISE + b"2" + NOISE).candidate()


@pytest.mark.parametrize("piece", [b"x" * 65_536, (b"line " * 12 + b"\n") * 1065, b' "usage": 1,' * 5000 + b"\n"])
def test_memory_is_bounded_whatever_the_lines(piece):
    excerpt, reports = Excerpt(), Reports(len)
    tracemalloc.start()
    for data in (b"{\n", *[piece] * 300):
        excerpt.add(data)
        reports.add(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 2**20  # of 19 MB
