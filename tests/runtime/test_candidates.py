"""Each check is tied to its candidate."""

import asyncio
from pathlib import Path

import pytest

import vloop_otel as vloop
from tests.support.loops import check, events, only, write

QUERIES = ["SELECT a FROM t", "SELECT b FROM t", "SELECT c FROM t"]


def ties(seen):
    """For each check, the position of its candidate, or None."""
    made = [event["id"] for event in events(seen, "generate")]
    return [made.index(event["candidate"]) if "candidate" in event else None for event in events(seen, "check")]


@pytest.mark.parametrize(
    "given",
    [
        lambda answer: answer,
        lambda answer: answer.encode().decode(),
        lambda answer: answer.removeprefix("Sure: "),
    ],
    ids=["the object", "a copy", "an excerpt"],
)
def test_a_check_finds_its_candidate_in_any_order(given, seen):
    with vloop.run("sql"):
        answers = vloop.generate(lambda: [f"Sure: {query}" for query in QUERIES], candidates=True)()
        for position in (2, 0, 1):
            check(position == 0, "Sure: SELECT", given(answers[position]))
    assert ties(seen) == [2, 0, 1]
    assert only(seen.runs).outcome == "accepted"


def test_a_batch_has_its_spend_on_the_first_candidate(seen):
    with vloop.run("sql"):
        vloop.generate(lambda: {"answers": QUERIES}, candidates=lambda result: result["answers"], usd=0.3)()
    assert [(each.get("usd"), each.get("sibling")) for each in events(seen, "generate")] == [
        (0.3, None),
        (None, True),
        (None, True),
    ]


def test_a_list_is_one_candidate_unless_it_is_declared_a_batch(seen):
    with vloop.run("plan"):
        check(True, write(QUERIES))
    assert ties(seen) == [0]


def test_a_candidate_with_fields_named_like_a_responses_is_still_one_whole_candidate(seen):
    with vloop.run("quiz"):
        for question in ("2 + 2?", "3 + 1?"):
            write({"question": question, "choices": ["4", {"message": "5"}], "usage": "tests", "text": "Pick one"})
    assert len({event["candidate_sha"] for event in events(seen, "generate")}) == len(events(seen, "generate")) == 2


def test_checks_of_derived_values_go_to_the_candidates_in_turn_and_claim_no_hash(seen):
    with vloop.run("sql"):
        parsed = [len(write(query)) + n for n, query in enumerate(QUERIES)]
        for tree in parsed:
            check(tree != parsed[0], tree, stage="lint")
        check(False, parsed[2])
        check(True, parsed[1])
    assert ties(seen) == [0, 1, 2, 2, 1]
    assert not any("candidate_sha" in event for event in events(seen, "check"))
    assert only(seen.runs).outcome == "accepted"


def test_identical_candidates_each_get_their_own_check(seen):
    with vloop.run("sql"):
        for candidate, verdict in zip([write("x") for _ in range(3)], (False, True, False), strict=True):
            check(verdict, candidate)
    assert ties(seen) == [0, 1, 2]
    assert only(seen.runs).outcome == "accepted"


def test_one_call_may_give_a_verdict_for_each_candidate(seen):
    with vloop.run("sql"):
        candidates = [write(query) for query in QUERIES]
        check([(False, "slow"), True, False], candidates[::-1], usd=0.1)
    assert ties(seen) == [2, 1, 0]
    assert [event["verdict"] for event in events(seen, "check")] == ["rejected", "accepted", "rejected"]
    assert (only(seen.runs).outcome, only(seen.runs).usd) == ("accepted", 0.1)


def test_one_verdict_on_all_candidates_applies_to_the_attempt(seen):
    with vloop.run("sql"):
        check((False, "they disagree"), [write(query) for query in QUERIES])
    assert ties(seen) == [None]
    assert only(seen.runs).outcome == "exhausted"


def test_a_candidate_that_is_checked_after_the_next_attempt_opened_can_still_win(seen):
    with vloop.run("sql"):
        fast, slow = write("fast"), write("slow")
        check(False, fast)
        third = write("third")
        check(True, slow)
        check(False, third)
    assert ties(seen) == [0, 1, 2]
    assert only(seen.runs).outcome == "accepted"


def test_concurrent_tasks_that_each_generate_and_check_are_one_attempt(seen):
    @vloop.generate
    async def sample(n):
        for _ in range(4 - n):
            await asyncio.sleep(0)
        return QUERIES[n]

    async def one(n):
        check(n == 1, await sample(n))

    @vloop.loop
    async def best():
        await asyncio.gather(*map(one, range(3)))

    asyncio.run(best())
    assert ties(seen) == [0, 1, 2]
    assert (only(seen.runs).outcome, only(seen.runs).attempts) == ("accepted", 1)


@pytest.mark.parametrize("handle", [None, True, Path("work"), object()])
def test_a_result_that_only_points_at_the_work_has_no_hash(handle, seen):
    with vloop.run("agent"):
        write(handle)
    assert "candidate_sha" not in only(events(seen, "generate"))


def test_a_generate_inside_a_check_is_the_checks_model_call_and_no_candidate(seen):
    ask = vloop.generate(lambda: vloop.usage(input_tokens=70), model="judge-1", usd=0.2)
    with vloop.run("sql"):
        check(True, write("a"), stage="lint")
        vloop.verify(lambda candidate: ask() is None, stage="judge")("a")
    judge = events(seen, "check")[1]
    assert (judge["model"], judge["input_tokens"], judge["usd"]) == ("judge-1", 70, 0.2)
    assert (len(events(seen, "generate")), only(seen.runs).attempts, only(seen.runs).outcome) == (1, 1, "accepted")
