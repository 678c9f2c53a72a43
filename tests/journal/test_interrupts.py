"""A signal handler's exception, at each place in delivery where Python could run a handler."""

import errno
import itertools
import re
import signal
import sys
import threading
from functools import partial

import pytest

from tests.support.delivery import check, drain, ids, lost


def interrupted(place, action):
    """Runs `action`, with a handler raising at its nth function entry or return from C. Gives None past the last."""
    places, landed = itertools.count(), []

    def handler(signum, frame, event, argument):
        ours = re.search(r"vloop_otel.(journal|runtime.shipping)", frame.f_code.co_filename)
        resumed = frame.f_code.co_name == "<genexpr>"  # closing one is reported as a call, where no handler runs
        if event in ("call", "c_return") and ours and not resumed and next(places) == place:
            landed.append(frame)
            raise TimeoutError(errno.ETIMEDOUT, "time limit")

    try:
        sys.setprofile(partial(handler, signal.SIGALRM))
        action()
    except TimeoutError as error:
        return error
    finally:
        sys.setprofile(None)
    assert not landed, f"swallowed in {landed[0]}"
    return None


@pytest.mark.parametrize("step", ["first record", "rotation", "flush", "close"])
def test_it_reaches_the_program_and_leaves_delivery_sound(open_delivery, backend, step):
    kept = []  # as a task queue keeps exceptions, and with them our frames
    for place in itertools.count():
        delivery = open_delivery(backend.url, max_bytes=2**16)
        if step != "first record":
            delivery.record(check(0, content="x" * 1024))  # which fills its segment
        actions = {"flush": lambda d=delivery: d.flush(30), "close": delivery.close}
        kept.append(interrupted(place, actions.get(step, lambda d=delivery: d.record(check(1)))))
        thread = threading.Thread(target=delivery.record, args=(check(2),), daemon=True)
        thread.start()
        thread.join(30)
        assert not thread.is_alive()
        if step != "close":
            assert delivery.flush(30)
            assert "e2" in ids(backend.events)
        delivery.close()
        if step == "close":
            sweeper = open_delivery(backend.url)
            assert sweeper.flush(30)
            sweeper.close()
        assert ("e2" in ids(backend.events), lost(backend.events)) == (True, {})
        backend.accepted.clear()
        if not kept[-1]:
            break
    assert place > 10


@pytest.mark.system
def test_at_the_cap_it_leaves_no_segment_locked_and_no_line_torn(open_delivery, directory, contained_faults):
    delivery, numbers, kept = open_delivery(max_bytes=2**16), itertools.count(), []

    def record():
        delivery.record(check(next(numbers), content="x" * 20_000))

    for place in itertools.count():
        for _ in range(4):
            record()
        kept.append(interrupted(place, record))
        if not kept[-1]:
            break
    delivery.close()
    assert (place > 50, lost(drain(directory, "sent")).keys()) == (True, {"journal_full"})
    assert list((directory / "journal").glob("*.jsonl")) == []
    assert contained_faults.pop("the journal is full")
