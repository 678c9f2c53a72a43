import random

import pytest

from tests.monitor.store.histories import START, Run, retried
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.store import derive
from vloop_otel.monitor.store.derive import refresh
from vloop_otel.monitor.store.retention import expire, horizon
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400


def figures(store, events=(), now=START + 600, **selection):
    write_events(store, events)
    refresh(store, now)
    return {loop.loop: loop for loop in build_report(store, Selection(**selection)).loops}


def outcomes(loop):
    return {outcome: runs for outcome, runs in loop.outcomes.items() if runs}


def test_the_report_counts_runs_attempts_reasons_and_cost(any_store):
    name = 'it\'s a \\ "loop" {x} %s'
    failed = Run("c", loop=name).generate(usd=0.012).reject("late", usd=0.0002).end("exhausted")
    events = retried("a", loop=name) + retried("b", "late", "late", "wrong", loop=name) + failed
    loop = figures(any_store, events, loop=name)[name]
    assert (loop.runs, loop.attempts, loop.stuck_runs, loop.input_tokens, loop.output_tokens) == (3, 6, 1, 500, None)
    assert (loop.first_pass_rate, loop.acceptance_rate) == (1 / 3, 2 / 3)
    assert [(r["template"], r["count"], r["runs"], r["stuck_runs"]) for r in loop.reasons] == [
        ("late", 3, 2, 1),
        ("wrong", 1, 1, 0),
    ]
    assert [(stage["stage"], stage["checks"], stage["rejected"]) for stage in loop.stages] == [("tests", 6, 4)]
    assert loop.price_ratio == pytest.approx(60)
    assert loop.usd_per_accepted == pytest.approx(6 * 0.0122 / 2)
    assert (loop.discarded_usd, loop.stuck_usd) == pytest.approx((4 * 0.0122, 0.0122))


def test_any_order_and_any_number_of_deliveries_give_the_same_figures(any_store, monkeypatch):
    monkeypatch.setattr(derive, "_BATCH_EVENTS", 300)
    dice = random.Random(1)
    plans = [(dice.choices("xy", k=dice.randrange(4)), START + dice.randrange(3 * HOUR)) for _ in range(60)]
    clean, messy = (
        [event for n, (reasons, at) in enumerate(plans) for event in retried(str(n), *reasons, loop=loop, at=at)]
        for loop in ("clean", "messy")
    )
    messy *= 2
    dice.shuffle(messy)
    for part in (messy[:150], messy[150:500]):
        figures(any_store, part, now=START + DAY)  # half-delivered runs are called abandoned for now
    loops = figures(any_store, clean + messy[500:], now=START + DAY)
    assert loops["messy"].attempts == sum(len(reasons) + 1 for reasons, _ in plans)
    assert outcomes(loops["messy"]) == {"accepted": 60}
    assert loops["messy"].reasons == loops["clean"].reasons
    assert loops["messy"].trend == loops["clean"].trend
    assert loops["messy"].generate_usd == pytest.approx(loops["clean"].generate_usd)
    for name, column in (("runs", "runs"), ("stages", "checks"), ("reasons", "rejections")):
        totals = {
            any_store.value(f"SELECT sum({column}) FROM {name}_{grain} FINAL WHERE loop = '{loop}'")
            for grain in ("1m", "1h")
            for loop in loops
        }
        assert len(totals) == 1


def test_a_silent_run_is_abandoned_in_time_and_restored_by_its_end(any_store):
    run = Run().generate()
    loop = figures(any_store, run.events)["loop"]
    assert (loop.runs, loop.running) == (0, 1)
    loop = figures(any_store, now=START + 2 * HOUR)["loop"]
    assert (outcomes(loop), loop.running) == ({"abandoned": 1}, 0)
    late = run.accept(after=3 * HOUR).end("accepted")[-2:]
    assert outcomes(figures(any_store, late, now=START + 4 * HOUR)["loop"]) == {"accepted": 1}


def test_the_open_runs_of_a_dead_process_are_abandoned_at_once(any_store):
    figures(any_store, Run("a", process="dead").generate().events + Run("b", process="alive").generate().events)
    gone = {"v": 1, "kind": "exit", "id": "dead", "ts": (START + 9) * 10**9, "process": "dead"}
    loop = figures(any_store, [gone])["loop"]
    assert (outcomes(loop), loop.running) == ({"abandoned": 1}, 1)


def test_a_run_across_processes_is_counted_from_the_steps_of_all(any_store):
    def shared(loop):
        return Run(loop=loop).generate().reject("x", resumed=True).generate(attempt=1)

    twice = {"resumed": True, "required_passes": 2}
    runs = [
        shared("passes").accept(resumed=True),
        shared("fails a later stage").accept().reject("x", stage="judge", candidate="", resumed=True),
        shared("short of passes").accept(**twice),
        shared("passes twice").reject("flaky", **twice).accept(**twice).accept(**twice),
        shared("only advised against").accept().reject("meh", stage="judge", advisory=True, resumed=True),
    ]
    loops = figures(any_store, [event for run in runs for event in run.end("unverified")])
    assert {name: (*outcomes(loop), loop.attempts, loop.stuck_runs) for name, loop in loops.items()} == {
        "passes": ("accepted", 2, 0),
        "fails a later stage": ("exhausted", 2, 1),
        "short of passes": ("unverified", 2, 0),
        "passes twice": ("accepted", 2, 0),
        "only advised against": ("accepted", 2, 0),
    }


def test_stuck_means_the_same_reason_or_candidate_twice_in_a_row(store):
    runs = {
        "same reason": Run(loop="same reason").generate().reject("x").generate().reject("x"),
        "apart": Run(loop="apart").generate().reject("x").generate().reject("y").generate().reject("x"),
        "empty": Run(loop="empty").generate().reject("").generate().reject(""),
        "same candidate": (
            Run(loop="same candidate")
            .generate()
            .reject("x", candidate_sha="1")
            .generate()
            .reject("y", candidate_sha="1")
        ),
        "one attempt": Run(loop="one attempt").generate().reject("x").generate(attempt=1).reject("x"),
    }
    loops = figures(store, [event for run in runs.values() for event in run.end("exhausted")])
    assert {name for name, loop in loops.items() if loop.stuck_runs} == {"same reason", "same candidate"}


def test_a_stage_that_changes_its_verdict_on_one_candidate_flips(store):
    run = Run().generate().reject("x", candidate_sha="1").generate().reject("x", candidate_sha="2")
    figures(store, run.generate().accept(candidate_sha="1").accept(candidate_sha="1").end("accepted"))
    assert store.rows("SELECT rechecks, flips FROM stages_1h FINAL") == [{"rechecks": 2, "flips": 1}]


def test_unpriced_generation_gives_no_cost_per_accepted_output(store):
    loop = figures(store, Run().generate(input_tokens=5).accept(usd=0.001).end("accepted"))["loop"]
    assert (loop.generate_usd, loop.verify_usd, loop.usd_per_accepted, loop.unpriced_steps) == (None, 0.001, None, 1)


def test_a_period_takes_the_runs_that_ended_in_it(any_store):
    slow = Run("slow").generate().accept(after=90 * 60).end("accepted")
    figures(any_store, slow + retried("quick", "x"), now=START + DAY)
    for edge in (START + HOUR, START + HOUR + 300):
        assert figures(any_store, since=edge)["loop"].attempts == 1
        assert figures(any_store, until=edge)["loop"].attempts == 2


def test_one_run_of_very_many_attempts_is_counted(store):
    run = Run()
    for attempt in range(30_000):
        run.generate(after=0.001).reject(f"reason {attempt}", after=0.001, candidate_sha=str(attempt))
    loop = figures(store, run.end("exhausted"))["loop"]
    assert (loop.attempts, loop.stuck_runs) == (30_000, 0)


def test_rollups_outlive_events_and_a_straggler_cannot_erase_them(store):
    now = START + 40 * DAY
    old = retried("old", "x")
    figures(store, old + retried("new", at=now - DAY), now=now)
    expire(store, now, events_days=30, rollups_days=None)
    assert START < horizon(store) <= now - 30 * DAY
    assert (
        store.rows("SELECT DISTINCT run_id FROM events") == store.rows("SELECT run_id FROM runs") == [{"run_id": "new"}]
    )
    loop = figures(store, old[:1], now=now)["loop"]
    assert (outcomes(loop), loop.attempts, len(loop.reasons)) == ({"accepted": 2}, 3, 1)
    expire(store, now, events_days=30, rollups_days=35)
    assert figures(store, now=now)["loop"].runs == 1


@pytest.mark.parametrize("ending", ["accepted", "abandoned"])
def test_ending_a_few_long_open_runs_rewrites_only_those(store, ending):
    slow = [Run(f"slow {n}", at=START + 1500 * n + 1).generate() for n in range(6)]
    quick = [event for n in range(450) for event in retried(str(n), at=START + 20 * n + 7)]
    figures(store, quick + [event for run in slow for event in run.events], now=START)
    before = store.value("SELECT max(revision) FROM runs_1h")
    ends = [event for run in slow for event in run.accept().end("accepted")[-2:]]
    loop = figures(store, ends * (ending == "accepted"), now=START + DAY)["loop"]
    assert (loop.runs, loop.running, loop.outcomes[ending]) == (456, 0, 456 if ending == "accepted" else 6)
    assert store.value(f"SELECT count() FROM runs WHERE revision > {before}") == 6
    assert store.value(f"SELECT uniqExact(started) FROM runs_1m WHERE revision > {before}") == 6
