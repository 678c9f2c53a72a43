"""Random agents, counted by a plain model of the rules, by the decorators, and by the store."""

import random
from contextlib import nullcontext, suppress

import pytest

import vloop_otel as vloop
from tests.runtime.test_model import ANSWERS, standing
from tests.support.loops import check, obey
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.write import write_events

SEEDS = range(600)
COUNTED = """outcome, attempts, stuck, candidates, length(checks.verdict) AS checks,
    countEqual(checks.verdict, 'rejected') AS rejections, countEqual(checks.flip, true) AS flips,
    ifNull(generate_usd, 0) + ifNull(verify_usd, 0) AS usd, ifNull(discarded_usd, 0) AS discarded"""


def random_script(seed):
    """Steps: ("edit", text), ("fail",), ("think", usd) and ("check", stage, gate, verdict, reason)."""
    rng = random.Random(seed)
    steps = []
    for kind in rng.choices(["edit", "fail", "think", "check"], [5, 1, 3, 7], k=rng.randint(0, 16)):
        verdict = rng.choices(["accepted", "rejected", "unknown", "error"], [10, 12, 1, 1])[0]
        reason = rng.choice(["", "no such table", "no such table", "3 failed"])
        checking = (rng.choice(["lint", "tests", "tests"]), rng.random() < 0.9, verdict, reason)
        steps.append(
            (kind, *{"edit": [rng.choice("ab")], "think": [rng.randint(1, 9)], "check": checking}.get(kind, ()))
        )
    return steps, rng.choice([1, 1, 1, 2])


def split_into_attempts(steps):
    """The first is what came before any change. A check costs a dollar, and a thought pays for the next change."""
    attempts, waiting = [{"edits": [], "checks": [], "usd": 0}], 0
    for kind, *rest in steps:
        if kind == "edit" and (attempts[-1]["checks"] or len(attempts) == 1):
            attempts.append({"edits": [], "checks": [], "usd": 0})
        if kind == "edit":
            attempts[-1]["edits"] += rest
        elif kind == "check":
            attempts[-1]["checks"].append(rest)
            attempts[-1]["usd"] += 1
        waiting += rest[0] if kind == "think" else 0
        if len(attempts) > 1 and not attempts[-1]["checks"]:
            attempts[-1]["usd"], waiting = attempts[-1]["usd"] + waiting, 0
    attempts[-1]["usd"] += waiting
    return attempts


def model(steps, required, *, sees_edits=True):
    first, *attempts = everything = split_into_attempts(steps)
    stuck, before, flips, verdicts, edits = False, None, 0, {}, None
    for attempt in everything:
        state = standing([(stage, verdict) for stage, gate, verdict, _ in attempt["checks"] if gate], required)
        if attempt is first:
            continue
        # The same edits again are the same candidate, for a stage that begins by rejecting them.
        same, edits = sees_edits and attempt["edits"] == edits, attempt["edits"]
        verdicts = {key: given for key, given in verdicts.items() if same and key[1] == "rejected"}
        opening, by_edits = {}, False
        for stage, gate, verdict, _ in attempt["checks"]:
            if verdict in ("accepted", "rejected"):
                given = verdicts.setdefault((stage, opening.setdefault(stage, verdict)), set())
                flips += bool(given) and verdict not in given
                given.add(verdict)
                by_edits |= gate and verdict == opening[stage] == "rejected"
        reasons = {reason for _, gate, verdict, reason in attempt["checks"] if gate and verdict == "rejected"} - {""}
        if state == "rejected" and before:
            stuck = stuck or bool(reasons and reasons == before[0]) or (same and by_edits and before[1])
        before = (reasons, by_edits) if state == "rejected" else None
    checks = [verdict for attempt in attempts for _, _, verdict, _ in attempt["checks"]]
    useful = sum(each["usd"] for each in [first, *attempts[-1:]]) if state == "accepted" else 0
    usd = sum(each["usd"] for each in everything)
    outcome = {"accepted": "accepted", "rejected": "exhausted", "open": "unverified"}[state]
    return outcome, len(attempts), stuck, len(attempts), len(checks), checks.count("rejected"), flips, usd, usd - useful


@vloop.generate
def edit(text):
    return obey(text) and "ok"


think = vloop.spend(lambda usd: usd, usd=lambda usd: usd)


def play(steps, required, clock, elsewhere=lambda: False):
    """A step that is `elsewhere` runs under a carrier, perhaps an old one, and the run's own process never sees it."""
    with vloop.run("random", agent=True, required_passes=required) as run:
        carrier = run.carrier() if elsewhere() is not False else None
        for kind, *rest in steps:
            clock.now += 1
            if (place := elsewhere()) == "new":
                carrier = run.carrier()
            with vloop.resume(carrier) if place else nullcontext(), suppress(OSError):
                if kind == "check":
                    stage, gate, verdict, reason = rest
                    check(ANSWERS.get(verdict, (False, reason)), stage=stage, gate=gate, usd=1)
                else:
                    {"edit": edit, "think": think, "fail": lambda: edit(OSError("no such file"))}[kind](*rest)
        if carrier:
            with vloop.resume(carrier):
                think(0)
    return run


def stored(store, events):
    events = random.Random(0).sample(events, len(events))
    for some in (events[::2], events[1::2], events[::3]):  # out of order, and some twice
        write_events(store, some)
        refresh(store)
    return {row.pop("run_id"): tuple(row.values()) for row in store.rows(f"SELECT run_id, {COUNTED} FROM runs FINAL")}


def test_the_decorators_and_the_store_count_random_agents_as_the_model_does(seen, clock, empty_store):
    runs = {play(*random_script(seed), clock): model(*random_script(seed)) for seed in SEEDS}
    expected = {run.id: counts for run, counts in runs.items()}

    assert {run.id: (run.outcome, run.attempts, run.stuck) for run in seen.runs} == {
        run_id: counts[:3] for run_id, counts in expected.items()
    }
    assert [(run.attempts, run.stuck, run.usd or 0) for run in runs] == [(c[1], c[2], c[7]) for c in runs.values()]
    assert stored(empty_store, seen.events) == expected


def test_the_store_counts_random_agents_whose_steps_are_spread_over_processes(seen, clock, empty_store):
    rng, expected = random.Random(0), {}
    for seed in SEEDS:
        run = play(*random_script(seed), clock, lambda: rng.choice([None, None, "new", "old"]))
        expected[run.id] = model(*random_script(seed), sees_edits=False)

    assert stored(empty_store, seen.events) == expected


@pytest.mark.parametrize("attempts", [0, 2])
def test_the_random_agents_reach_every_outcome_get_stuck_and_flip(attempts):
    counts = [each for seed in SEEDS if (each := model(*random_script(seed)))[1] == attempts]
    assert {each[0] for each in counts} == {"accepted", "exhausted", "unverified"}
    assert any(each[2] for each in counts) == any(each[6] for each in counts) == bool(attempts)
