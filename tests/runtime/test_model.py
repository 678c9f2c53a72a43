"""Random loops, counted three times: by a plain model of the rules, by the decorators, and by the store."""

import random
from contextlib import suppress

import pytest

import vloop_otel as vloop
from tests.support.loops import check, write
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

SEEDS = range(1500)
ANSWERS = {"error": OSError("the verifier is down"), "unknown": vloop.Verdict(None), "accepted": True}


def random_script(seed):
    """Steps: ("generate", texts), ("fail",), ("refuse", reason) and ("check", target, stage, gate, verdict, reason)."""
    rng = random.Random(seed)
    steps, live, judged = [], 0, False
    for _ in range(rng.randint(0, 14)):
        reason = rng.choice(["", "no such table", "no such table", "3 failed", "12 failed"])
        if rng.random() < (0.3 if live else 0.85):
            live, judged = 0 if judged else live, False
            roll = rng.random()
            if roll < 0.8:
                steps.append(("generate", rng.choices("abcd", k=rng.choice([1, 1, 1, 2, 3]))))
                live += len(steps[-1][1])
            elif roll < 0.9:
                steps.append(("fail",))
            else:
                steps.append(("refuse", reason))
                steps.append(("generate", [rng.choice("abcd")]))
                live, judged = 1, False
        else:
            target = rng.randrange(live) if live and rng.random() < 0.85 else None
            verdict = rng.choices(["accepted", "rejected", "unknown", "error"], [10, 9, 1, 1])[0]
            steps.append(("check", target, rng.choice(["schema", "tests"]), rng.random() < 0.9, verdict, reason))
            judged = True
    return steps, rng.choice([1, 1, 2]), rng.choices(["return", "raise", "escalate", "cancel"], [12, 5, 1, 1])[0]


def standing(history, required):
    latest = dict(history)
    streak = []
    for stage, verdict in history:
        streak = [*streak, stage] if verdict == "accepted" else []
    if set(latest.values()) == {"accepted"} and any(streak.count(stage) >= required for stage in streak):
        return "accepted"
    return "rejected" if "rejected" in latest.values() else "open"


def split_into_attempts(steps):
    attempts = []
    for kind, *rest in steps:
        if not attempts or (kind != "check" and attempts[-1]["checks"]):
            attempts.append({"texts": [], "checks": [], "failed": False})
        attempt = attempts[-1]
        attempt["failed"] = kind == "fail" or (kind == "check" and rest[3] == "error")
        if kind == "generate":
            attempt["texts"] += rest[0]
        elif kind == "refuse":
            attempt["texts"].append(None)
            attempt["checks"].append((len(attempt["texts"]) - 1, "generate", True, "rejected", rest[0]))
        elif kind == "check":
            target = 0 if rest[0] is None and len(attempt["texts"]) == 1 else rest[0]
            attempt["checks"].append((target, *rest[1:]))
    return attempts


def model(steps, required, ending):
    """The outcome, the number of attempts, and whether the run was stuck."""
    attempts = split_into_attempts(steps)
    state, stuck, before = "open", False, None
    for attempt in attempts:
        gating = [each for each in attempt["checks"] if each[2]]
        states = {
            standing([(stage, verdict) for target, stage, _, verdict, _ in gating if target in (None, n)], required)
            for n in range(len(attempt["texts"]) or 1)
        }
        state = next((each for each in ("accepted", "rejected") if each in states), "open")
        rejections = [each for each in gating if each[3] == "rejected"]
        marks = (
            {(stage == "generate", reason) for _, stage, _, _, reason in rejections if reason},
            {attempt["texts"][target] for target, *_ in rejections if target is not None} - {None},
        )
        if state == "rejected" and before:
            stuck = stuck or any(now and now == then for now, then in zip(marks, before, strict=True))
        before = marks if state == "rejected" else None
    if ending in ("escalate", "cancel"):
        outcome = {"escalate": "escalated", "cancel": "cancelled"}[ending]
    elif state == "rejected":
        outcome = "exhausted"
    elif ending == "raise" or (state == "open" and attempts and attempts[-1]["failed"] and not attempts[-1]["texts"]):
        outcome = "error"
    else:
        outcome = "accepted" if state == "accepted" else "unverified"
    return outcome, len(attempts), stuck


def play(steps, required, ending):
    write_many = vloop.generate(lambda candidates: candidates, candidates=True)
    refuse = vloop.generate(write.__wrapped__, rejects=ValueError)
    live, judged = [], False
    with suppress(LookupError, KeyboardInterrupt), vloop.run("random", required_passes=required) as run:
        for kind, *rest in steps:
            if kind != "check" and judged:
                live, judged = [], False
            with suppress(OSError, ValueError):
                if kind == "generate":
                    made = [{"text": text} for text in rest[0]]  # equal texts are still objects of their own
                    live += write_many(made) if len(made) > 1 else [write(made[0])]
                elif kind == "fail":
                    write(OSError("the provider is down"))
                elif kind == "refuse":
                    judged = True
                    refuse(ValueError(rest[0]))
                else:
                    target, stage, gate, verdict, reason = rest
                    judged, candidate = True, [] if target is None else [live[target]]
                    check(ANSWERS.get(verdict, (False, reason)), *candidate, stage=stage, gate=gate)
        if ending == "escalate":
            run.escalate()
        elif ending != "return":
            raise {"raise": LookupError, "cancel": KeyboardInterrupt}[ending]
    return run.id


@pytest.fixture
def expected(seen, clock):
    """By run id, the seed and the model's counts. The clock stands still, so only the runtime orders the steps."""
    return {play(*random_script(seed)): (seed, *model(*random_script(seed))) for seed in SEEDS}


def test_the_decorators_and_the_store_count_random_loops_as_the_model_does(expected, seen, store):
    assert {run.id: (expected[run.id][0], run.outcome, run.attempts, run.stuck) for run in seen.runs} == expected

    write_events(store, seen.events)
    refresh(store)
    rows = store.rows("SELECT run_id, outcome, attempts, stuck FROM runs FINAL")
    stored = {run_id: (expected[run_id][0], *counts) for run_id, *counts in (row.values() for row in rows)}
    assert stored == expected


def test_the_random_loops_reach_every_outcome_and_get_stuck():
    counts = [model(*random_script(seed)) for seed in SEEDS]
    outcomes = {"accepted", "exhausted", "escalated", "unverified", "error", "cancelled"}
    assert {outcome for outcome, _, _ in counts} == outcomes
    assert sum(stuck for _, _, stuck in counts) > 30
