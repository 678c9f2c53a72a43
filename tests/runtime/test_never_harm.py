"""Mistakes fail at start-up. After that, whatever goes wrong on our side is contained, counted and logged once."""

import gc
import os
import random
import subprocess
import sys
import tracemalloc

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

import vloop_otel as vloop
from tests.support.loops import check, events, obey, only, write


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: vloop.loop(""), "name must be"),
        (lambda: vloop.loop(3), "take a callable"),
        (lambda: vloop.loop("a", max_attempts=0), "max_attempts must be 1 or more"),
        (lambda: vloop.loop("a", max_attemps=3), "max_attemps"),
        (lambda: vloop.run("a", required_passes="2"), "required_passes must be an int"),
        (lambda: vloop.generate("gpt-4o"), "by keyword"),
        (lambda: vloop.generate(stage="a"), "no option 'stage'"),
        (lambda: vloop.generate(usd=-1), "usd must be zero or more"),
        (lambda: vloop.generate(usage=5), "usage must be a function"),
        (lambda: vloop.generate(candidates="all"), "candidates must be"),
        (lambda: vloop.verify(kind="robot"), "kind must be"),
        (lambda: vloop.verify(gate="no"), "gate must be"),
        (lambda: vloop.verify(rejects=ValueError()), "rejects must be an exception class"),
        (lambda: vloop.verify(usd_per_hour=float("nan")), "usd_per_hour must be"),
        (lambda: vloop.configure(content="all"), "content must be"),
        (lambda: vloop.configure(redact="x"), "redact must be a function"),
        (lambda: vloop.configure(prices={"m": {"input": 1}}), "prices must look like"),
        (lambda: vloop.configure(prices={"m": {"input": 1, "output": "2"}}), "'output'"),
        (lambda: vloop.configure(clock=lambda: 1.8e18), "seconds since 1970"),
        (lambda: vloop.configure(endpoint="ftp://127.0.0.1"), "not an http or https URL"),
        (lambda: vloop.configure(directory=__file__), "is a file"),
        (lambda: vloop.configure(max_bytes=1), "cap"),
        (lambda: vloop.configure(tracer_provider=object()), "tracer_provider must be"),
        (lambda: vloop.configure(registry=True), "registry must be"),
    ],
)
def test_a_mistake_fails_at_start_up_and_names_its_cause(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def journal_lines(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).count(b'"run_id"')


@pytest.mark.parametrize(
    ("variable", "fault"),
    [
        ("VLOOP_ENDPOINT", "the environment's settings are wrong"),
        ("VLOOP_JOURNAL_MAX_BYTES", "the environment's settings are wrong"),
        ("VLOOP_CONTENT", "VLOOP_CONTENT is wrong"),
    ],
)
def test_a_wrong_variable_that_is_read_late_is_reported_and_loses_nothing(
    variable, fault, monkeypatch, tmp_path, contained_faults
):
    monkeypatch.setenv("VLOOP_DIR", str(tmp_path))
    monkeypatch.setenv(variable, "ftp://127.0.0.1")
    vloop.loop(write)("a")
    assert journal_lines(tmp_path) == 3
    assert contained_faults.pop(fault)


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError("no")

    def __repr__(self):
        raise RuntimeError("no")

    __eq__ = __bool__ = __len__ = __hash__ = __str__ = __repr__


def fails(*_):
    raise RuntimeError("no")


FAULTS = {
    "a reason could not be turned into text": lambda: check(vloop.Verdict(False, Hostile())),
    "a verdict could not be read": lambda: check(True, verdict=fails),
    "usage could not be read": lambda: check(Hostile(), verdict=lambda result: True),
    "the usage callback failed": lambda: vloop.generate(obey, usage=fails)("a"),
    "the usd callback failed": lambda: check(True, usd=fails),
    "the model callback failed": lambda: vloop.generate(obey, model=fails)("a"),
    "the candidates callback failed": lambda: vloop.generate(obey, candidates=fails)(["a"]),
    "a token count, price or duration was not a number of zero or more": lambda: vloop.generate(vloop.usage)(
        input_tokens="many"
    ),
    "a verdict's score or evidence_at is not a number or a time": lambda: check(vloop.Verdict(True, score="high")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_counted_each_time_and_logged_once_and_the_step_is_still_recorded(
    fault, seen, contained_faults, caplog
):
    with vloop.run("sql"):
        FAULTS[fault](), FAULTS[fault]()
    assert [event["kind"] for event in seen.events][1:-1] in (["check"] * 2, ["generate"] * 2)
    assert contained_faults.pop(fault) == 2
    assert sum(fault in message for message in caplog.messages) == 1


def test_an_object_that_fails_at_everything_passes_through_a_whole_loop(seen, tracing, contained_faults):
    vloop.configure(content="full", tracer_provider=tracing)
    hostile = Hostile()

    @vloop.loop(task=lambda given: given)
    def work(given):
        write("other")
        check(False, write(given), given)
        check(True, Hostile())
        return given

    assert work(hostile) is hostile
    assert [event["kind"] for event in seen.events] == ["start", "generate", "generate", "check", "check", "end"]
    assert only(events(seen, "end"))["returned_rejected"]
    contained_faults.clear()


def test_a_clock_or_a_sampler_that_fails_costs_no_event(seen, contained_faults):
    sampler = ParentBased(ALWAYS_ON)
    sampler.should_sample = fails
    readings = [1.8e9]
    vloop.configure(clock=readings.pop, tracer_provider=TracerProvider(sampler, shutdown_on_exit=False))
    with vloop.run("sql"):
        check(True, write("a"))
    assert only(seen.runs).outcome == "accepted"
    assert contained_faults.pop("the clock callback failed") == 6
    assert contained_faults.pop("a span could not be started") == 3


@pytest.mark.parametrize("content", ["reason", "full"])
def test_a_huge_reason_and_lone_surrogates_are_recorded_small_and_valid(content, seen):
    vloop.configure(content=content)
    with vloop.run("sql", task="\ud800", version="\udc00"):
        check((False, "x" * 100_000_000), write("\ud800"))
        check(vloop.Verdict(False, "bad \udcff byte", code="\ud800"))
    for event in seen.events:
        assert sum(len(value.encode()) for value in event.values() if isinstance(value, str)) < 4000
    assert only(seen.runs).outcome == "exhausted"


NO_ROOM = """
import resource, vloop_otel as vloop
vloop.configure()
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
work = vloop.loop(vloop.generate(lambda n: n))
print(sum(map(work, range(100))))
"""


@pytest.mark.parametrize("directory", ["journal", os.devnull + "/journal"], ids=["full", "unwritable"])
def test_a_disk_that_takes_nothing_is_logged_once_and_the_program_goes_on(directory):
    environment = os.environ | {"VLOOP_DIR": directory, "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run([sys.executable, "-c", NO_ROOM], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "4950\n")
    assert result.stderr.count("vloop: the journal") == 1


def test_the_users_random_sequence_does_not_move(seen):
    state = random.getstate()
    vloop.loop(write)("a")
    assert random.getstate() == state


def test_a_bad_label_is_reported_and_a_good_one_recorded(seen, contained_faults):
    vloop.label("r1", correct="maybe")
    vloop.label("r1", correct=False)
    assert contained_faults.pop("a label could not be recorded") == 1
    assert (only(seen.events)["run_id"], only(seen.events)["correct"]) == ("r1", False)


@pytest.mark.parametrize("shape", ["many runs", "many attempts", "many candidates"])
def test_nothing_is_kept_for_each_run_attempt_or_candidate(shape):
    """benchmarks/overhead.py takes this to a million runs; a leak of one small object in each shows here too."""
    vloop.configure()
    reject = vloop.verify(lambda n: (False, f"{n} failed"), stage="tests")
    steps = {"many candidates": write, "many attempts": lambda n: reject(write(n))}
    step = steps.get(shape) or vloop.loop(steps["many attempts"], name="inner")

    def held_after(numbers):
        for n in numbers:
            step(n)
        gc.collect(1)
        return tracemalloc.get_traced_memory()[0]

    with vloop.run("sql"):
        tracemalloc.start()
        try:
            before, after = held_after(range(1100)), held_after(range(1100, 2200))
        finally:
            tracemalloc.stop()
    assert after - before < 1100 * 24
