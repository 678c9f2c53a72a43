"""Whatever a verifier says, the event gets fields that are bounded, valid and private."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vloop_otel.reasons.describe import MAX_REASON, describe
from vloop_otel.reasons.fingerprint import MAX_TEMPLATE, fingerprint, signature

REASON = "field 'owner' has invalid value 'ann@example.com'"

# What the patterns look for, so that random text gets deep into them.
PIECES = st.sampled_from(
    [
        *"'\"`[]{}() \n\taA1.:-_/\\@=,^|<>;#\0\ud800\ue000\u2018é",
        *("Error: ", "E ", "_ ", "0x", "/tmp/a/", "a.py:1:", 'File "a", line 1\n', "```\n", "://", "password=", "eyJ"),
        *("\x1b[", "1 validation error for X\n", "\n\nFailed validating 'a' in schema", " failing\n", "  1) ", "['"),
        *("not ok 1 ", "FAILED ", " --> ", "got ", "invalid ", "field ", "request ", "{'msg': ", "'loc': ", "123"),
        *(
            "token",
            "password",
            "key:",
            "auth(",
            "Cookie: ",
            "mysql ",
            " -p",
            " -u ",
            "a:b@",
            "<secret>",
            "value=",
            "``",
        ),
        *("make: *** [a] Error 1\n", "Traceback (most\n", "error: ", "compilation errors", "test_a ", "a.py ", "1  |"),
    ]
)
FRAGMENTS = st.lists(PIECES, max_size=4).map("".join)


def test_a_reason_is_fingerprinted_as_given_and_stored_scrubbed():
    assert describe(REASON) == {
        "fingerprint": fingerprint(REASON).id,
        "signature": signature(REASON),
        "template": "field 'owner' has invalid value <value>",
        "reason": "field 'owner' has invalid value '<email>'",
    }
    assert describe(REASON.replace("ann", "bob"))["signature"] != signature(REASON)


@pytest.mark.parametrize(("keep", "dropped"), [("template", {"reason"}), ("none", {"reason", "template"})])
def test_keeping_less_drops_text_and_still_groups(keep, dropped):
    assert describe(REASON, keep=keep) == {key: text for key, text in describe(REASON).items() if key not in dropped}


def test_a_code_overrides_the_fingerprint_but_not_the_signature():
    one, other = describe("12 failed", code="tests"), describe("it broke", code="tests")
    assert one["fingerprint"] == other["fingerprint"] == one["template"] == "tests"
    assert one["signature"] != other["signature"]


@pytest.mark.parametrize("blank", ["", " \n"])
def test_an_empty_reason_is_one_cause_that_never_repeats(blank):
    assert describe(blank) == {"fingerprint": fingerprint("").id, "template": "(no reason given)"}


def test_redaction_covers_reason_and_template_and_leaves_the_id():
    fields = describe("no such table: acme", redact=lambda text: text.replace("acme", "[client]"))
    assert fields["reason"] == fields["template"] == "no such table: [client]"
    assert fields["fingerprint"] == fingerprint("no such table: acme").id


def test_a_redactor_that_fails_yields_no_text():
    with pytest.raises(ZeroDivisionError):
        describe(REASON, redact=lambda text: 1 / 0)


def test_a_secret_in_the_wording_is_scrubbed_from_the_template():
    assert describe("login refused, password: hunter")["template"] == "login refused, password: <secret>"


@pytest.mark.parametrize("size", [3000, 100_000_000])
def test_a_long_reason_keeps_its_head_and_tail(size):
    fields = describe("first\n" + "filler ok\n" * (size // 10) + "KeyError: 'amount'")
    assert len(fields["reason"]) == MAX_REASON
    assert fields["reason"].startswith("first\n")
    assert fields["reason"].endswith("KeyError: 'amount'")
    assert fields["template"] == "KeyError: 'amount'"


@pytest.mark.parametrize("after", [0, 80, 100, 120, 1000, 10_000])
def test_a_long_reason_keeps_its_first_error(after):
    reason = describe("Compiling crate\n" * 200 + "a.c:1:1: error: 'total' undeclared\n" + "more output\n" * after)[
        "reason"
    ]
    assert "\na.c:1:1: error: 'total' undeclared\n" in reason
    assert len(reason) == MAX_REASON


@pytest.mark.parametrize("size", [5000, 50_000])
def test_the_cut_never_exposes_part_of_a_secret(size):
    for offset in range(970, 1001, 5):
        text = f"{'.' * offset} zqzqzq@zqzq.example {'. ' * size} password=zqzqzqzqzq {'.' * offset}"
        assert "zq" not in describe(text)["reason"]


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(PIECES | st.text(max_size=3), max_size=40).map("".join))
def test_any_text_gives_bounded_valid_fields(text):
    fields = describe(text, code=text[::7] if len(text) % 5 == 0 else None)
    assert 0 < len(fields["template"]) <= MAX_TEMPLATE
    for value in fields.values():
        assert not {0, 0x1B} & set(value.encode())


@pytest.mark.timeout(60)
@settings(max_examples=40, deadline=None, derandomize=True)
@given(FRAGMENTS, FRAGMENTS.filter(len), FRAGMENTS)
def test_no_repetition_makes_a_pattern_backtrack(start, unit, end):
    """At this length a quadratic pattern takes some 30 billion steps, and the time limit ends the test."""
    assert len(describe(start + unit * (250_000 // len(unit)) + end).get("reason", "")) <= MAX_REASON
