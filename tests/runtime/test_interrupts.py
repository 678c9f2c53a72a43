"""A time limit's exception reaches the program wherever in our code it lands, and leaves our state sound."""

import ctypes
import gc
import io
import itertools
import logging
import queue
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from opentelemetry import context
from pydantic import BaseModel

import vloop_otel as vloop
from tests.support.loops import check, only, write


class Timeout(Exception):
    pass


class JobTimeout(Exception):
    """Like RQ's, which supplies its own message since it is raised by class."""

    def __init__(self):
        super().__init__("Task exceeded maximum timeout value")


@contextmanager
def handling(handler):
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        yield partial(signal.raise_signal, signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def raising(kind):
    def handler(*_):
        raise kind("time is up")

    return handler


@pytest.fixture(autouse=True)
def _no_collections():
    """Python itself drops whatever is raised in a finalizer, so none may run while a signal is due."""
    gc.disable()
    yield
    gc.enable()


def interrupted_everywhere(work, kind=Timeout, stride=1):
    """Run `work` once for each point at which Python looks for signals, with one arriving there.

    Yields the function in which it arrived, and whether the exception came out.
    """

    def profile(frame, event, _):
        if event in ("call", "c_return") and next(points) == point:
            landed.append(frame.f_code.co_qualname)
            send()

    with handling(raising(kind)) as send:
        for point in itertools.count(0, stride):  # noqa: B007
            points, landed, raised = itertools.count(), [], False
            try:
                sys.setprofile(profile)
                work()
                sys.setprofile(None)
            except kind as error:
                raised = error.args == ("time is up",)
            if not landed:
                return
            yield landed[0], raised


class Answer(BaseModel):
    text: str


reject = vloop.verify(lambda candidate: (False, "no"), stage="tests")


@vloop.loop
def decorated():
    reject(write(Answer(text="a")))


@vloop.loop
def failing():
    write(ZeroDivisionError())


def fails():
    try:  # noqa: SIM105
        failing()
    except ZeroDivisionError:
        pass


def block():
    with vloop.run("sql") as run:
        with run.watch():
            vloop.usage(input_tokens=1)
        with run.active():
            run.generated("a")


@vloop.loop(agent=True)
def agent():
    reject("the task")
    turn()
    reject("the work")


turn = vloop.spend(lambda: write("a"), usd=1)


@vloop.loop
def generator():
    yield write("a")


@vloop.loop
async def coroutine():
    write("a")


@vloop.loop
async def async_generator():
    yield write("a")


async def drain():
    async for _ in async_generator():
        pass


def drive(work):
    with suppress(StopIteration):
        work().send(None)


WORK = {
    "decorated": decorated,
    "failing": fails,
    "block": block,
    "agent": agent,
    "generator": lambda: list(generator()),
    "coroutine": partial(drive, coroutine),
    "async generator": partial(drive, drain),
}


def assert_sound(work, seen, *how):
    work()
    before, tried = context.get_current(), 0
    for where, raised in interrupted_everywhere(work, *how):
        tried += 1
        assert raised, f"swallowed in {where}"
        assert vloop.current_run() is None, f"a run is left current after {where}"
        assert context.get_current() == before, f"a span is left current after {where}"
    assert tried > 30
    for run in seen.runs:
        kinds = [event["kind"] for event in run.events]
        assert (kinds[0], kinds[-1], kinds.count("start"), kinds.count("end")) == ("start", "end", 1, 1)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("shape", WORK)
def test_it_reaches_the_program_from_every_point_and_the_run_still_ends(shape, seen):
    assert_sound(WORK[shape], seen)


@pytest.mark.parametrize("kind", [TimeoutError, ValueError, TypeError, RuntimeError, KeyboardInterrupt])
def test_its_type_makes_no_difference(kind, seen):
    assert_sound(decorated, seen, kind, 7)


def test_the_sdk_does_not_swallow_it_in_our_spans_even_with_logging_off(seen, tracing):
    logging.disable()
    try:
        work = vloop.loop(write)
        assert [where for where, raised in interrupted_everywhere(lambda: work("a")) if not raised] == []
    finally:
        logging.disable(logging.NOTSET)


def test_a_step_that_is_interrupted_while_it_is_being_recorded_is_not_lost(seen):
    with handling(raising(Timeout)) as send, vloop.run("sql"), pytest.raises(Timeout):
        check(True, write("a"), verdict=lambda _: send())
    assert [(event["kind"], event.get("error")) for event in seen.events][2] == ("check", "Timeout")


def test_a_log_handler_does_not_swallow_it(seen, contained_faults, monkeypatch):
    class Slow(io.StringIO):
        def write(self, text):
            send()
            return super().write(text)

    monkeypatch.setattr(logging.getLogger("vloop_otel"), "handlers", [logging.StreamHandler(Slow())])
    with handling(raising(Timeout)) as send, pytest.raises(Timeout):
        list(map(write, "outside any run"))
    contained_faults.clear()


def deletes_its_arguments(signum, frame):
    del signum, frame
    raise Timeout


def removes_itself(signum, frame):
    signal.signal(signum, signal.SIG_IGN)
    raise Timeout


class Limit:
    def __call__(self, seconds, signum, frame):
        raise Timeout(seconds)


@pytest.mark.parametrize("handler", [deletes_its_arguments, removes_itself, partial(Limit(), 5)])
def test_any_form_of_handler_is_recognised(handler, seen):
    with handling(handler) as send, pytest.raises(Timeout), vloop.run("sql", task=send):
        pass


@pytest.mark.parametrize("kind", [Timeout, JobTimeout, TimeoutError])
def test_an_exception_that_a_timer_thread_sets_reaches_the_program(kind, seen):
    def task():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))
        for _ in range(1000):
            pass

    thread = threading.get_ident()
    with pytest.raises(kind), vloop.run("sql", task=task):
        pass


def bare():
    raise Timeout


@pytest.mark.parametrize("task", [bare, lambda: next(iter(())), queue.SimpleQueue().get_nowait, lambda: 1 / 0, Answer])
def test_a_callbacks_own_failure_is_still_contained_even_while_an_interrupt_is_handled(task, seen, contained_faults):
    with handling(raising(Timeout)) as send:
        try:
            send()
        except Timeout:
            vloop.loop(write, task=lambda _: task())("a")
    assert only(seen.runs).outcome == "unverified"
    assert contained_faults.pop("the task callback failed") == 1


ALARMS = """
import random, signal, vloop_otel as vloop
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
vloop.configure(tracer_provider=TracerProvider(), meter_provider=MeterProvider())
class Timeout(OSError): ...
def alarm(signum, frame):
    global rang
    rang = True
    raise Timeout
signal.signal(signal.SIGALRM, alarm)
write, check = vloop.generate(lambda: "a"), vloop.verify(lambda _: True)
work, caught = vloop.loop(lambda: check(write())), 0
work()
for _ in range(200):
    rang = False
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 1e-3))
        while not rang:
            work()
    except Timeout:
        caught += vloop.current_run() is None
print(caught)
"""


def test_every_real_alarm_reaches_a_program_with_a_journal():
    result = subprocess.run([sys.executable, "-c", ALARMS], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("200\n", "")


GEVENT = """
import gevent, vloop_otel as vloop
class Late(Exception): ...
for error in (None, Late("time is up")):
    try:
        with gevent.Timeout(0.01, error):
            vloop.loop(lambda: None, task=lambda: gevent.sleep(5))()
    except (gevent.Timeout, Late) as raised:
        print(type(raised).__name__, vloop.current_run())
"""


@pytest.mark.system
def test_gevents_timeout_reaches_the_program_with_its_own_exception_or_the_users():
    result = subprocess.run([sys.executable, "-c", GEVENT], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("Timeout None\nLate None\n", "")
