"""Every form of verdict is read, and nothing else is guessed at."""

import json
import re
from collections import namedtuple
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from subprocess import CalledProcessError, CompletedProcess
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy
import pydantic
import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, only, write

NOT_A_VERDICT = "a verifier returned something that is not a verdict"


@dataclass
class Result:
    accepted: bool
    reason: str | None = None


class Review(pydantic.BaseModel):
    passed: bool
    violations: list[str] = []


def checked(seen, verdict, /, **options):
    with vloop.run("sql"), suppress(ValueError, CalledProcessError, AssertionError, OSError):
        assert check(verdict, write("x"), **options) is verdict
    return events(seen, "check")[-1]


@pytest.mark.parametrize(
    "verdict",
    [
        True,
        numpy.True_,
        (True, None),
        (True, "looks fine"),
        [],
        vloop.Verdict(True),
        vloop.Verdict(numpy.True_),
        Result(True),
        Review(passed=True),
        {"valid": True, "errors": []},
        CompletedProcess([], 0, "", "a warning"),
    ],
)
def test_a_pass_is_read(verdict, seen):
    event = checked(seen, verdict)
    assert event["verdict"] == "accepted"
    assert "reason" not in event


@pytest.mark.parametrize(
    ("verdict", "reason"),
    [
        (False, None),
        (numpy.False_, None),
        ((False, "too long"), "too long"),
        ((False, ["too long", "too dull"]), "too long\ntoo dull"),
        ((False, KeyError("id")), "KeyError: 'id'"),
        (vloop.Verdict(False, "too long"), "too long"),
        (Result(False, "too long"), "too long"),
        (namedtuple("Outcome", "errors ok")(["too long"], False), "too long"),
        (Review(passed=False, violations=["too long"]), "too long"),
        ({"ok": False, "reason": "too long"}, "too long"),
        ({"ok": True, "valid": False, "errors": [{"loc": ("a", 0), "msg": "missing"}]}, "a.0: missing"),
        (["too long", SimpleNamespace(message="too dull")], "too long\ntoo dull"),
        (CompletedProcess([], 1, b"2 failed", b"\xff"), "2 failed\n\ufffd"),
        ([{"message": "too long", "row": 5, "input": "private"}], "too long [row=5]"),
        (CompletedProcess([], 1), None),
    ],
)
def test_a_rejection_is_read_with_its_reason(verdict, reason, seen):
    event = checked(seen, verdict)
    assert (event["verdict"], event.get("reason")) == ("rejected", reason)
    assert event["fingerprint"]


@pytest.mark.parametrize(
    "verdict",
    [
        None,
        1,
        0,
        0.9,
        "",
        "PASS",
        {},
        (),
        (1, "fine"),
        [True],
        [0.2, 0.9],
        [Result(True)],
        {"passed": 3},
        {"ok": "false"},
        re.match("a", "a"),
        MagicMock(),
        vloop.Verdict("yes"),
        numpy.array([True, False]),
    ],
)
def test_anything_else_is_unknown_and_warned_of_once(verdict, seen, contained_faults, caplog):
    assert [checked(seen, verdict)["verdict"] for _ in range(2)] == ["unknown", "unknown"]
    assert seen.runs[0].outcome == "unverified"
    assert contained_faults.pop(NOT_A_VERDICT) == 2
    assert "'tests'" in only(caplog.messages)
    assert "verdict=" in only(caplog.messages)


@pytest.mark.parametrize("value", [None, "x", 0, [], ["a", "b"], {}, {"ok": False}, SimpleNamespace(name="a")])
def test_a_validator_passes_whatever_value_it_returns(value, seen):
    assert checked(seen, value, rejects=ValueError)["verdict"] == "accepted"


@pytest.mark.parametrize("value", [False, (False, "no"), vloop.Verdict(False), Result(False), CompletedProcess([], 2)])
def test_a_verifier_with_declared_exceptions_may_still_return_a_rejection(value, seen):
    assert checked(seen, value, rejects=ValueError)["verdict"] == "rejected"


def test_a_validator_that_hands_back_its_argument_passes_it(seen):
    with vloop.run("sql"):
        vloop.verify(lambda value: value, rejects=ValueError)(write(Result(False)))
    assert only(seen.runs).outcome == "accepted"


def test_a_declared_exception_is_a_rejection_and_any_other_an_error(seen):
    rejected = checked(seen, json.JSONDecodeError("Expecting value", "x", 0), rejects=[ValueError])
    crashed = checked(seen, OSError("no space"), rejects=ValueError)
    assert (rejected["verdict"], rejected["reason"][:32]) == ("rejected", "JSONDecodeError: Expecting value")
    assert (crashed["verdict"], crashed["error"], crashed.get("reason")) == ("error", "OSError", None)


def test_a_failed_command_is_rejected_for_its_output_and_not_its_command_line(seen):
    error = CalledProcessError(1, ["pytest", "/tmp/x1"], output="2 failed")
    assert checked(seen, error, rejects=CalledProcessError)["reason"] == "2 failed"


def test_an_exception_with_no_message_names_its_cause_but_has_no_signature(seen):
    event = checked(seen, AssertionError(), rejects=AssertionError)
    assert (event["template"], event.get("signature")) == ("AssertionError", None)


def test_a_verdict_function_reads_the_result(seen):
    event = checked(seen, 0.4, verdict=lambda score: vloop.Verdict(score > 0.5, "weak", code="LOW", score=score))
    assert (event["verdict"], event["fingerprint"], event["score"]) == ("rejected", "LOW", 0.4)


def test_a_judge_that_does_not_gate_may_return_a_bare_score(seen):
    event = checked(seen, 0.7, gate=False, kind="judge")
    assert (event["verdict"], event["score"], event["advisory"], event["verifier"]) == ("unknown", 0.7, True, "judge")


def test_a_verdict_is_true_only_when_it_accepts():
    assert [bool(vloop.Verdict(accepted)) for accepted in (True, False, None)] == [True, False, False]


def test_a_pass_is_stale_if_its_evidence_is_older_than_the_candidate_or_the_previous_check(seen, clock):
    def probe(age, accepted=True):
        clock.now += 10
        check(vloop.Verdict(accepted, evidence_at=datetime.fromtimestamp(clock.now - age, UTC)), "fix")

    with vloop.run("ops"):
        write("fix")
        probe(age=11)
        probe(age=9)
        probe(age=11)
        probe(age=99, accepted=False)
        clock.now += 5
        check(True, "fix", stage="lint")  # it looked at no evidence, so it makes none stale
        probe(age=12)
    assert [event.get("stale", False) for event in events(seen, "check")] == [True, False, True, False, False, False]
