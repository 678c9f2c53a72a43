"""What a loop can read of its own run, to stop itself."""

import asyncio
import json
import subprocess
import sys

import pytest

import vloop_otel as vloop
from tests.support.loops import check, only, write


@pytest.mark.parametrize("off", ["false", "true"])
def test_a_loop_stops_at_the_second_equal_rejection(monkeypatch, off):
    monkeypatch.setenv("OTEL_SDK_DISABLED", off)

    @vloop.loop("support", attributes=lambda tenant: {"tenant": tenant})
    def answer(tenant):
        run = vloop.current_run()
        run.set(language="de")
        for number, reason in enumerate(["too long", "rude", "rude", "rude"]):
            check((False, reason), write(f"draft {number}"))
            if run.stuck or (run.usd or 0) > 2:
                run.escalate()
                break
        return run

    run = answer("acme")
    assert (run.attempts, run.stuck, run.usd) == (3, True, None)


@pytest.mark.parametrize("name", ["attempts", "usd", "stuck"])
def test_they_are_read_only_and_reading_starts_no_run(seen, name):
    run = vloop.run("sql")
    assert not getattr(run, name)
    assert not seen.events
    with pytest.raises(AttributeError):
        setattr(run, name, 1)


def test_reading_stuck_in_the_middle_of_an_attempt_changes_no_count(seen):
    with vloop.run("sql") as run:
        check((False, "rude"), write("a"))
        first, second = write("b"), write("c")
        check((False, "rude"), first)
        assert run.stuck
        check(True, second)
        assert not run.stuck
    assert not only(seen.runs).stuck


def spend(size, model="gemini-2.5-pro"):
    vloop.usage(model=model, input_tokens=size, output_tokens=50, cached_tokens=size // 3)


def test_usd_is_the_sum_of_the_recorded_prices(seen):
    with vloop.run("sql") as run:
        spend(100, "nobody-knows-this-model")
        assert run.usd is None
        for size in (100, 900, 199_999, 200_000, 200_001, 300_000):  # on both sides of a tier
            spend(size)
        assert run.usd == pytest.approx(only(seen.runs).usd)
        check(True, usd=0.5)
        spend(100)
    assert run.usd == pytest.approx(only(seen.runs).usd)


@pytest.mark.parametrize("calls", [1, 40])
@pytest.mark.parametrize("candidates", [True, False])
def test_they_go_on_across_resume(seen, calls, candidates):
    def moved(run):
        run.pause()
        carrier = json.loads(json.dumps(run.carrier()))
        run.end()
        assert "rude" not in str(carrier)
        return vloop.resume(carrier)

    with vloop.run("sql") as run:
        for size in range(calls):
            spend(size * 1000 + 1)
        check((False, "rude"), *[write("a")] if candidates else [], usd=0.25)
    with moved(run) as run:
        assert (run.attempts, run.stuck) == (1, False)
        write("b") if candidates else run.attempt()
    with moved(run) as run:
        check((False, "rude"), usd=0.25)
        assert (run.attempts, run.stuck) == (2, True)
    run = moved(run)
    assert (run.attempts, run.stuck, run.usd) == (2, True, pytest.approx(only(seen.runs).usd))


def test_each_task_reads_its_own_run():
    @vloop.generate(usd=1)
    async def draft():
        await asyncio.sleep(0)
        return "same"

    @vloop.loop
    async def answer(rounds):
        for _ in range(rounds):
            check(False, await draft())
        run = vloop.current_run()
        return run.attempts, run.usd, run.stuck

    async def both():
        return await asyncio.gather(answer(1), answer(3))

    assert asyncio.run(both()) == [(1, 1, False), (3, 3, True)]


def test_a_loop_that_never_reads_usd_loads_no_prices():
    code = """
import sys, vloop_otel as vloop
with vloop.run("sql") as run:
    vloop.usage(model="gpt-4o", input_tokens=1000)
    run.carrier()
assert "genai_prices" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
