"""How a run ends, when an attempt opens, and when a run is stuck."""

import asyncio
from contextlib import suppress

import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, obey, only, write


class GraphInterrupt(Exception):
    """Stands for LangGraph's, which is known by its name."""


class NeedsApproval(Exception):
    pass


def wrapped_failure():
    check(False, write("a"), stage="lint")
    try:
        check(OSError("down"), "a")
    except OSError as error:
        raise RuntimeError("giving up") from error


def swallowed(step):
    with suppress(OSError):
        step()


def exhausted_by_its_last_rejection():
    check(ValueError("bad"), write("a"), rejects=ValueError)


ENDINGS = {
    "it passed": ("accepted", lambda: check(True, write("a"))),
    "it passed and exited with 0": ("accepted", lambda: (check(True, write("a")), obey(SystemExit(0)))),
    "only a judge objected": ("accepted", lambda: (check(True, write("a")), check(False, stage="judge", gate=False))),
    "it returned on a rejection": ("exhausted", lambda: check(False, write("a"))),
    "it raised on a rejection": ("exhausted", lambda: (check(False, write("a")), obey(RuntimeError()))),
    "it exited on a rejection": ("exhausted", lambda: (check(False, write("a")), obey(SystemExit(1)))),
    "the rejection itself ended it": ("exhausted", exhausted_by_its_last_rejection),
    "a later stage rejected": ("exhausted", lambda: (check(True, write("a"), stage="lint"), check(False, "a"))),
    "it handed over": ("escalated", lambda: (check(False, write("a")), vloop.current_run().escalate())),
    "it handed over and raised": ("escalated", lambda: (vloop.current_run().escalate(), obey(RuntimeError()))),
    "it checked nothing": ("unverified", lambda: write("a")),
    "it did nothing": ("unverified", lambda: None),
    "its last candidate was unchecked": ("unverified", lambda: (check(True, write("a")), write("b"))),
    "only a judge approved": ("unverified", lambda: check(True, write("a"), gate=False)),
    "it ignored a crashed verifier": ("unverified", lambda: swallowed(lambda: check(OSError(), write("a")))),
    "the model failed": ("error", lambda: (check(False, write("a")), write(OSError()))),
    "the model failed and it returned": ("error", lambda: swallowed(lambda: write(OSError()))),
    "a verifier crashed after a rejection": ("error", wrapped_failure),
    "it raised after a pass": ("error", lambda: (check(True, write("a")), obey(RuntimeError()))),
    "it was interrupted": ("cancelled", lambda: (check(False, write("a")), obey(KeyboardInterrupt()))),
    "a signal handler exited in a step": ("cancelled", lambda: write(SystemExit(0))),
    "a framework paused it": ("paused", lambda: check(GraphInterrupt(), write("a"), kind="human")),
    "a pause is no rejection": ("paused", lambda: check(GraphInterrupt(), write("a"), rejects=Exception)),
    "its own exception paused it": ("paused", lambda: obey(ExceptionGroup("", [NeedsApproval()]))),
    "it paused itself": ("paused", lambda: (write("a"), vloop.current_run().pause())),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_outcome_is_told_apart(ending, seen):
    outcome, body = ENDINGS[ending]
    with suppress(BaseException):
        vloop.loop(body, name="sql", pauses=NeedsApproval)()
    assert only(seen.runs).outcome == outcome


def test_a_cancelled_task_is_cancelled_and_so_is_its_run(seen):
    @vloop.loop
    async def waits():
        await vloop.generate(asyncio.Event().wait)()

    async def main():
        task = asyncio.create_task(waits())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
    assert only(seen.runs).outcome == "cancelled"


@pytest.mark.parametrize(
    ("verdicts", "outcome"),
    [("++", "unverified"), ("+++", "accepted"), ("++-++", "unverified"), ("++-+++", "accepted"), ("+++-", "exhausted")],
)
def test_a_failure_resets_the_required_passes(verdicts, outcome, seen):
    with vloop.run("ops", required_passes=3):
        write("fix")
        for verdict in verdicts:
            check(verdict == "+", "fix")
    assert only(seen.runs).outcome == outcome


@pytest.mark.parametrize(
    ("result", "flagged"),
    [
        ("last try", True),
        ("first try", True),
        (("last try", 2), True),
        ({"sql": "last try"}, True),
        (None, False),
        ("a fallback", False),
    ],
)
def test_returning_a_rejected_candidate_is_flagged(result, flagged, seen):
    vloop.loop(lambda: [check(False, write("first try")), check(False, write("last try")), result][-1], name="sql")()
    assert only(events(seen, "end")).get("returned_rejected", False) is flagged


@pytest.mark.parametrize(("pick", "flagged"), [(0, True), (1, False)])
def test_picking_the_wrong_one_of_several_is_flagged(pick, flagged, seen):
    @vloop.loop
    def best():
        candidates = [write("bad"), write("good")]
        for candidate in candidates:
            check(candidate == "good", candidate)
        return candidates[pick]

    best()
    end = only(events(seen, "end"))
    assert (end["outcome"], end.get("returned_rejected", False)) == ("accepted", flagged)


def test_a_failed_generate_and_its_retry_are_one_attempt(seen):
    with vloop.run("sql"):
        swallowed(lambda: write(OSError("429")))
        check(True, write("a"))
    assert (only(seen.runs).outcome, only(seen.runs).attempts) == ("accepted", 1)


def test_a_generate_that_rejects_its_own_output_is_a_rejected_attempt(seen):
    parse = vloop.generate(obey, rejects=ValueError, usd=0.1)
    with vloop.run("extract"):
        with suppress(ValueError):
            parse(ValueError("not JSON"))
        check(True, parse("{}"))
    rejection = events(seen, "check")[0]
    assert (rejection["stage"], rejection["verdict"], rejection["attempt"]) == ("generate", "rejected", 1)
    assert (only(seen.runs).attempts, only(seen.runs).usd) == (2, 0.2)


def test_a_loop_may_mark_its_own_attempts(seen):
    with vloop.run("sql") as run:
        for verdict in (False, False, True):
            run.attempt()
            check(verdict)
        with run.attempt():
            vloop.usage(usd=1)
            check(True)
    assert only(events(seen, "usage"))["attempt"] == 4
    assert (only(seen.runs).outcome, only(seen.runs).attempts) == ("accepted", 4)


@pytest.mark.parametrize(
    ("attempts", "stuck"),
    [
        ([("a", "no table t"), ("b", "no table t")], True),
        ([("a", "/tmp/tmpab12cd34/x.py line 3: boom"), ("b", "/tmp/tmpzz98yy76/x.py line 9: boom")], True),
        ([("a", "12 failed"), ("a", "3 failed")], True),
        ([("a", "12 failed"), ("b", "3 failed")], False),
        ([("a", ""), ("b", "")], False),
        ([("a", " "), ("b", " ")], False),
        ([(None, "one"), (None, "two")], False),
        ([("a", "one"), ("b", "two"), ("a", "one")], False),
    ],
)
@pytest.mark.parametrize("content", ["none", "reason"])
def test_a_run_is_stuck_on_the_same_reason_or_the_same_candidate(attempts, stuck, content, seen):
    vloop.configure(content=content)
    with vloop.run("sql"):
        for candidate, reason in attempts:
            check((False, reason), write(candidate))
    assert only(seen.runs).stuck is stuck


def test_a_runs_events_share_its_start_and_rise_in_time_although_the_clock_stands_still(seen, clock):
    with vloop.run("sql", version=3, variant="b", task="t1", max_attempts=4):
        check(True, write("a"))
    start, *_, end = seen.events
    assert [event["ts"] - start["started_at"] for event in seen.events] == [0, 1, 2, 3]
    assert {event["started_at"] for event in seen.events} == {int(clock.now) * 10**9}
    for event in (start, end):
        assert [event[field] for field in ("version", "variant", "task", "max_attempts")] == ["3", "b", "t1", 4]
