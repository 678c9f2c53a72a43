"""The journal as its writers and readers see it."""

import os
import shutil
import signal
import stat
import threading

import numpy
import pytest

from tests.support.delivery import T0, check, drain, finish, ids, lost, numbered, start
from vloop_otel import fingerprint
from vloop_otel.journal.files import backlog
from vloop_otel.journal.reader import Drain


def files(directory, pattern="*"):
    return sorted((directory / "journal").glob(pattern))


def test_an_event_can_be_read_as_soon_as_it_is_recorded_and_only_once(open_delivery, directory):
    delivery = open_delivery()
    delivery.record(check(1))
    assert drain(directory) == [check(1, service="shop")]
    delivery.record(check(2, service="own"))
    assert drain(directory) == [check(2, service="own")]
    assert drain(directory) == []


def test_nothing_is_created_before_the_first_event(open_delivery, directory):
    assert open_delivery().flush(0)
    assert not directory.exists()


def test_files_are_private_whatever_the_umask(open_delivery, directory):
    before = os.umask(0)
    try:
        open_delivery().record(check(1))
        drain(directory)
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (directory, directory / "journal", *files(directory))]
    assert modes == [0o700, 0o700, 0o600, 0o600, 0o600]


def test_a_writer_that_is_gone_gives_one_exit_after_its_events_and_leaves_no_file(open_delivery, directory):
    delivery = open_delivery(max_bytes=2**17)
    for number in range(100):
        delivery.record(check(number))
    process = delivery.process
    assert len(files(directory, "*.jsonl")) > 3
    delivery.close()
    *events, last = drain(directory)
    assert [event["id"] for event in events] == numbered(100)
    assert (last["kind"], last["process"]) == ("exit", process)
    assert files(directory) == []


def test_an_event_after_close_is_kept_under_a_new_writer(open_delivery, directory):
    delivery = open_delivery()
    delivery.record(check(1))
    first = delivery.process
    delivery.close()
    delivery.record(check(2))
    events = drain(directory)
    assert ids(events) == ["e1", "e2"]
    assert ids(events, "exit") == [f"exit-{first}"]
    assert delivery.process != first


def test_a_batch_that_was_not_delivered_is_read_again(open_delivery, directory):
    delivery = open_delivery()
    for number in range(50):
        delivery.record(check(number))
    delivery.close()
    delivered = []

    def fail_on_the_second(events):
        if delivered:
            raise ConnectionError
        delivered.extend(events)

    with pytest.raises(ConnectionError):
        Drain(directory / "journal", "stored", fail_on_the_second, batch_bytes=1000).run()
    assert 0 < len(delivered) < 50
    assert ids(delivered + drain(directory)) == numbered(50)


def test_a_torn_last_line_costs_only_that_line_and_is_the_same_loss_on_replay(open_delivery, directory, tmp_path):
    delivery = open_delivery()
    for number in range(3):
        delivery.record(check(number))
    delivery.close()
    (segment,) = files(directory, "*.jsonl")
    segment.write_bytes(segment.read_bytes()[:-20])
    shutil.copytree(directory, tmp_path / "copy", copy_function=shutil.copyfile)
    events, again = drain(directory), drain(tmp_path / "copy")
    assert ids(events) == ["e0", "e1"]
    assert lost(events) == {"torn_line": 1}
    assert events[2] == again[2]


def test_half_a_line_of_a_live_writer_waits_for_its_other_half(open_delivery, directory):
    open_delivery().record(check(1))
    (segment,) = files(directory, "*.jsonl")
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-20])
    assert drain(directory) == []
    segment.write_bytes(whole)
    assert ids(drain(directory)) == ["e1"]


def test_an_ill_typed_event_is_counted_as_lost_and_blocks_no_other(open_delivery, directory):
    delivery = open_delivery()
    for event in check(1), check(2, attempt="two"), check(3, kind="guess"), {"v": 1}, check(4):
        delivery.record(event)
    events = drain(directory)
    assert ids(events) == ["e1", "e4"]
    assert lost(events) == {"malformed": 3}


def test_surrogates_numpy_numbers_and_nan_do_not_cost_the_event(open_delivery, directory):
    open_delivery().record(check(1, task="bad \udcff", score=numpy.float32(0.5), attempt=numpy.int64(2), usd=1e999))
    assert drain(directory) == [check(1, task="bad ?", score=0.5, attempt=2, service="shop")]


def test_a_reason_that_was_recorded_alone_is_fingerprinted_when_it_is_read(open_delivery, directory):
    open_delivery().record(check(1, reason="no such column: total"))
    assert drain(directory)[0]["fingerprint"] == fingerprint("no such column: total").id


def test_an_event_that_cannot_be_encoded_does_not_raise(open_delivery, contained_faults):
    open_delivery().record(check(1, reason=object()))
    assert contained_faults.pop("an event could not be recorded") == 1


def test_threads_that_record_beside_a_reader_lose_and_repeat_nothing(open_delivery, directory):
    delivery = open_delivery(max_bytes=2**21)
    threads = [
        threading.Thread(target=lambda n=n: [delivery.record(check(i)) for i in range(n, 4000, 4)]) for n in range(4)
    ]
    events = []
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        events += drain(directory)
    assert sorted(ids(events + drain(directory))) == sorted(numbered(4000))


def test_a_signal_handler_may_record_in_the_middle_of_a_record(directory):
    out, err = finish(
        directory,
        """
        import itertools
        delivery = Delivery(Path(os.environ["FOLDER"]), endpoint=None, service="shop", max_bytes=2**23)
        numbers = itertools.count()
        def interrupt(*_):
            delivery.record(check(next(numbers)))
            signal.setitimer(signal.ITIMER_REAL, 0.00005)
        signal.signal(signal.SIGALRM, interrupt)
        interrupt()
        for _ in range(4000):
            delivery.record(check(next(numbers), content="x" * 500))
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(next(numbers))
        """,
        FOLDER=str(directory),
    )
    assert int(out) > 4010
    assert err == ""
    assert sorted(ids(drain(directory))) == sorted(numbered(int(out)))


@pytest.mark.parametrize(("death", "code"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_a_sudden_death_loses_nothing(directory, death, code):
    finish(directory, f"delivery = open_delivery()\nfor n in range(500): delivery.record(check(n))\n{death}", code=code)
    events = drain(directory)
    assert ids(events) == numbered(500)
    assert len(ids(events, "exit")) == 1


def test_a_forked_child_has_its_own_writer_and_does_not_keep_its_dead_parent_alive(directory):
    source = """
        delivery = open_delivery()
        delivery.record(check(1))
        parent = delivery.process
        if os.fork():
            os._exit(0)
        print(parent, flush=True)
        sys.stdin.readline()
        delivery.record(check(2))
        print(delivery.process, flush=True)
    """
    with start(directory, source) as program:
        parent = program.stdout.readline().strip()
        program.wait()
        assert ids(drain(directory), "exit") == [f"exit-{parent}"]
        child = program.communicate("\n")[0].strip()
    assert child != parent
    assert [event["id"] for event in drain(directory)] == ["e2", f"exit-{child}"]


def test_a_deleted_folder_is_made_again(open_delivery, directory, monkeypatch):
    monkeypatch.setattr("vloop_otel.journal.writer._CHECK_EVERY_S", 0)
    delivery = open_delivery()
    delivery.record(check(1))
    shutil.rmtree(directory)
    delivery.record(check(2))
    assert [event["id"] for event in drain(directory)] == ["e2"]


def test_events_that_could_not_be_written_are_counted_once_the_disk_is_back(open_delivery, directory, contained_faults):
    directory.write_text("a file in the way")
    delivery = open_delivery()
    for number in range(3):
        delivery.record(check(number))
    directory.unlink()
    delivery.record(check(3))
    events = drain(directory)
    assert (ids(events), lost(events)) == (["e3"], {"write_failed": 3})
    assert contained_faults.pop("the journal cannot be written") == 3


def test_a_write_that_is_cut_short_costs_only_its_own_event(directory):
    finish(
        directory,
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        delivery = open_delivery()
        for number in range(100):
            delivery.record(check(number))
        """,
    )
    events = drain(directory)
    assert len(ids(events)) > 80
    assert len(ids(events)) + sum(lost(events).values()) == 100


def test_at_the_cap_the_oldest_events_go_and_are_counted_exactly(open_delivery, directory, contained_faults):
    gone = open_delivery(max_bytes=2**16)
    gone.record(check(0))
    process = gone.process
    gone.close()
    delivery = open_delivery(max_bytes=2**16)
    seen_exit = False
    for number in range(1, 3000):
        delivery.record(check(number))
        if number % 100 == 0:
            assert sum(path.stat().st_size for path in files(directory)) <= 2**16 + 1024
            seen_exit |= any(f"exit-{process}".encode() in path.read_bytes() for path in files(directory))
    events = drain(directory)
    dropped = lost(events)["journal_full"]
    assert ids(events) == numbered(dropped, 3000)
    assert 0 < dropped < 2800
    assert seen_exit
    assert contained_faults.pop("the journal is full")


def test_the_first_journal_format_still_opens(directory):
    (directory / "journal").mkdir(parents=True)
    (directory / "journal" / "19b0c6a1e00-41-9f2c01ab.1.v1.jsonl").write_text(
        '{"journal":1,"service":"shop","destination":"","ts":1790000000000000000}\n'
        '{"v":1,"kind":"label","id":"taken","ts":1790000000000000000,"run_id":"r","correct":true}\n'
        '{"v":1,"kind":"label","id":"waits","ts":1790000000000000000,"run_id":"r","correct":true,"added":1}\n'
    )
    (directory / "journal" / "19b0c6a1e00-41-9f2c01ab.1.v1.stored").write_text("162 0 0\n")
    label, _ = drain(directory)
    assert label == {
        "v": 1,
        "kind": "label",
        "id": "waits",
        "ts": T0,
        "run_id": "r",
        "correct": True,
        "service": "shop",
    }


def test_an_event_of_a_later_release_waits_for_that_release(open_delivery, directory, monkeypatch):
    delivery = open_delivery()
    for event in check(1), check(2, v=2), check(3):
        delivery.record(event)
    delivery.close()
    (segment,) = files(directory, "*.jsonl")
    before = segment.read_bytes()
    assert ids(drain(directory)) == ["e1", "e3"]
    assert drain(directory) == []
    assert segment.read_bytes() == before

    for module in "journal.files", "model.validation":
        monkeypatch.setattr(f"vloop_otel.{module}.EVENT_VERSION", 2)
    assert "e2" in ids(drain(directory))
    assert files(directory) == []


def test_the_backlog_is_what_no_reader_has_taken(open_delivery, directory):
    assert backlog(directory).files == 0
    open_delivery().record(check(1))
    (directory / "journal" / "later.1.v2.jsonl").write_text("?")
    waiting = backlog(directory)
    assert (waiting.files, waiting.newer_files) == (1, 1)
    assert waiting.bytes == len(files(directory, "*.v1.jsonl")[0].read_bytes().splitlines()[1]) + 1
    drain(directory)
    assert backlog(directory)[:3] == (0, 0, None)


def test_old_locks_without_a_segment_are_swept_and_other_files_are_left(directory):
    (directory / "journal").mkdir(parents=True)
    for name in "old.lock", "new.lock", "notes.txt":
        (directory / "journal" / name).touch()
        if name != "new.lock":
            os.utime(directory / "journal" / name, (0, 0))
    drain(directory)
    assert [path.name for path in files(directory)] == ["new.lock", "notes.txt"]


def test_a_cap_too_small_to_use_is_refused(open_delivery):
    with pytest.raises(ValueError, match="65536 or more"):
        open_delivery(max_bytes=10)
