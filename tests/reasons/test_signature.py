"""Two reasons have one signature only if they differ in nothing but noise."""

import gzip
import json
from collections import defaultdict
from itertools import pairwise

import pytest

from tests.support.needs import reference_data
from vloop_otel.reasons.fingerprint import signature


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('File "/tmp/tmpab_cd1/a.py", line 3', 'File "/tmp/tmpzzzzzz/a.py", line 41'),
        (r"C:\Users\u\Temp\tmp21km5u19.py failed", r"C:\Users\u\Temp\tmpm32hi7v2.py failed"),
        ("/private/var/folders/ab/c1/T/x1/a.py failed", "/private/var/folders/ab/c1/T/y2/a.py failed"),
        ("/tmp/pytest-of-u/pytest-1/test_a0/out.txt", "/tmp/pytest-of-u/pytest-22/test_a0/out.txt"),
        ("/box/run-3fa85f64/main.py failed", "/box/run-9c1d22e0/main.py failed"),
        ("a.c:9:2: error: x\n    9 | y\n      | ^", "a.c:10:4: error: x\n   10 |   y\n      |   ^"),
        ("error: x\n    --> a.rs:9:2\n9    | y\n9    + z\n", "error: x\n    --> a.rs:13:2\n13   | y\n13   + z\n"),
        ("error: x\n --> a.rs:9:2\n9 | y\n", "error: x\n   --> a.rs:13:2\n13  | y\n"),
        ("a.ts:9:1 - error TS1\n\n9 total;\n  ~~~~~", "a.ts:112:1 - error TS1\n\n112 total;\n    ~~~~~"),
        ("[ERROR] /a/A.java:[3,1] cannot find symbol", "[ERROR] /a/A.java:[14,9] cannot find symbol"),
        ("a.c(3): error C2065", "a.c(14): error C2065"),
        ("#8 0.31 a.c:9:2: error\n#8 0.32  9 | y", "#9 1.27 a.c:12:2: error\n#9 1.29 12 | y"),
        ("a.ts(3,1): error TS1", "a.ts(14,2): error TS1"),
        ("Expecting value: line 1 column 1 (char 0)", "Expecting value: line 2 column 1 (char 1)"),
        ("no column at character 8", "no column at character 19"),
        ("<User object at 0x7f14ef098d90>", "<User object at 0x7f99aa001230>"),
        ("1 failed in 0.02s", "1 failed in 11.40s"),
        ("2025-01-02T03:04:05.678Z refused after 12 ms", "2025-06-07T08:09:10.111Z refused after 340 ms"),
        ("request_id=req_8f3a2b1c9d0e refused", "request_id=req_1a2b3c4d5e6f refused"),
        ("\x1b[31mno\x1b[0m\r\n", "no"),
    ],
)
def test_noise_is_ignored(one, other):
    assert signature(one) == signature(other) != ""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("12 failed in 0.02s", "3 failed in 0.02s"),
        ("assert 973 == 98340", "assert 974 == 98340"),
        ("got 0x1f", "got 0x2f"),
        ("rows | state\n12   | bad", "rows | state\n3    | bad"),
        ("row 3 is bad", "row 4 is bad"),
        ("deadline 3 is past", "deadline 4 is past"),
        ("'2025-01-02 03:04:05' is too early", "'2025-01-02 09:04:05' is too early"),
        ("cannot open /tmp/x1/a.json", "cannot open /tmp/x1/b.json"),
    ],
)
def test_progress_is_not_a_repeat(one, other):
    assert signature(one) != signature(other)


@pytest.mark.parametrize("lines", [1000, 200_000])
def test_a_difference_in_the_middle_of_a_long_reason_counts(lines):
    filler = "step done\n" * lines
    assert signature(f"{filler}12 failed{filler}") != signature(f"{filler}13 failed{filler}")
    assert signature(f"line 1 {filler}") == signature(f"line 2 {filler}")


@pytest.mark.parametrize("blank", ["", " \n\t", "\x1b[0m", " " * 1_000_000], ids=len)
def test_a_blank_reason_has_no_signature(blank):
    assert signature(blank) == ""


def test_real_runs_that_repeat_a_traceback_are_found():
    runs = defaultdict(list)
    with gzip.open(reference_data("traces/self_repair.jsonl.gz")) as lines:
        for row in map(json.loads, lines):
            runs[row["loop"], row["run_id"]].append(signature(row["reason"] or ""))
    assert sum(any(one and one == other for one, other in pairwise(marks)) for marks in runs.values()) == 304
