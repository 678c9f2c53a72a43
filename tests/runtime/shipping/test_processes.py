"""Shipping from real processes, however they start and end."""

import threading
import time

import pytest

from tests.support.delivery import drain, finish, ids, numbered, start

POOL = """
    import multiprocessing

    def work(number):
        global delivery
        delivery = globals().get("delivery") or open_delivery()
        delivery.record(check(number))

    if __name__ == "__main__":
        if os.environ["PARENT"] == "records":
            delivery = open_delivery()
        with multiprocessing.get_context(os.environ["METHOD"]).Pool(2, maxtasksperchild=1) as pool:
            pool.map(work, range(int(os.environ["TASKS"])), chunksize=1)
            if os.environ["PARENT"] != "records":
                pool.close()
                pool.join()
"""


@pytest.mark.system
@pytest.mark.parametrize(
    ("method", "parent", "tasks"), [("fork", "records", 10), ("fork", "idle", 4), ("spawn", "records", 3)]
)
def test_each_recycled_worker_delivers_its_event_with_no_flush(directory, backend, method, parent, tasks):
    _, err = finish(directory, POOL, backend.url, METHOD=method, PARENT=parent, TASKS=str(tasks))
    assert set(ids(backend.events)) == set(numbered(tasks))
    assert err == ""


@pytest.mark.system
def test_ten_one_task_workers_of_a_decorated_loop_give_ten_runs(directory, backend):
    source = """
        import multiprocessing
        import vloop_otel as vloop

        @vloop.loop("migration")
        def migrate(task):
            return vloop.verify(bool)(vloop.generate(str)(task))

        vloop.configure()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            pool.map(migrate, range(10), chunksize=1)
    """
    finish(directory, source, VLOOP_DIR=str(directory), VLOOP_ENDPOINT=backend.url)
    assert len({event["run_id"] for event in backend.of_kind("end")}) == 10


def test_a_short_program_ships_priced_events_as_it_exits_and_leaves_no_file(directory, backend):
    source = """
        delivery = open_delivery()
        delivery.record(check(0))
        delivery.record(check(1, model="gpt-4o", input_tokens=1000))
    """
    _, err = finish(directory, source, backend.url)
    assert [event["kind"] for event in backend.events] == ["check", "check", "exit"]
    assert backend.events[1]["usd"] > 0
    assert (list((directory / "journal").iterdir()), err) == ([], "")


def test_flush_ships_what_a_killed_process_left(directory, backend, open_delivery, dead_url):
    finish(directory, "open_delivery().record(check(1)); os.kill(os.getpid(), 9)", dead_url, code=-9)
    assert open_delivery(backend.url).flush(30)
    assert [event["kind"] for event in backend.events] == ["check", "exit"]


def test_exit_gives_up_on_a_hung_backend_and_the_events_wait_on_disk(directory, backend):
    released = threading.Event()
    backend.respond = lambda post: released.wait(60) and None
    source = """
        delivery = open_delivery()
        delivery.record(check(1))
        began = time.monotonic()
        delivery.close()
        print(time.monotonic() - began)
    """
    out, _ = finish(directory, source, backend.url)
    released.set()
    assert float(out) < 2
    assert ids(drain(directory, "sent")) == ["e1"]


@pytest.mark.system
def test_exit_waits_for_a_backlog_that_is_being_acknowledged(directory, backend):
    backend.respond = lambda post: time.sleep(0.4) or 200
    source = """
        delivery = open_delivery()
        for number in range(100):
            delivery.record(check(number, content="x" * 50_000))
    """
    finish(directory, source, backend.url)
    assert ids(backend.events) == numbered(100)


def test_a_handler_of_sigterm_can_flush(directory, backend):
    source = """
        delivery = open_delivery()
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0 if delivery.flush(30) else 1))
        delivery.record(check(1))
        print(flush=True)
        while True:
            delivery.flush(30)
    """
    with start(directory, source, backend.url) as program:
        program.stdout.readline()
        program.terminate()
        assert program.wait(60) == 0
    assert ids(backend.events) == ["e1"]


@pytest.mark.system
def test_children_forked_while_the_shipper_imports_and_sends_can_ship(directory, backend):
    source = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        delivery = open_delivery()
        delivery.record(check(0, model="gpt-4o", input_tokens=1))
        flushing = threading.Thread(target=delivery.flush, args=(60,))
        flushing.start()
        while "genai_prices" not in sys.modules:
            time.sleep(0.001)
        children = []
        for number in range(1, 7):
            children.append(os.fork())
            if not children[-1]:
                delivery.record(check(number, model="gpt-4o", input_tokens=1))
                os._exit(0 if delivery.flush(60) else 1)
            time.sleep(0.003)
        print([os.waitpid(child, 0)[1] for child in children])
    """
    out, err = finish(directory, source, backend.url)
    assert (out.strip(), err) == (str([0] * 6), "")
    assert sorted(ids(backend.events)) == numbered(7)
    assert all(event["usd"] > 0 for event in backend.of_kind("check"))


def test_recording_loads_no_network_library(directory):
    source = """
        open_delivery().record(check(1))
        print([name for name in ("google.protobuf", "grpc", "requests", "genai_prices") if name in sys.modules])
    """
    assert finish(directory, source)[0].strip() == "[]"


def test_a_child_forked_past_a_stuck_shipper_is_shipped_by_its_parent(directory, backend):
    source = """
        import threading, warnings
        from vloop_otel.runtime.shipping import forks
        warnings.simplefilter("ignore", DeprecationWarning)
        stuck, forked = threading.Event(), threading.Event()
        def hang():
            with forks.held_off(0):
                stuck.set()
                forked.wait()
        delivery = open_delivery()
        threading.Thread(target=hang).start()
        stuck.wait()
        if not (child := os.fork()):
            delivery.record(check(1))
            os._exit(0 if delivery.flush(60) and threading.active_count() == 1 else 1)
        forked.set()
        sys.exit(os.waitpid(child, 0)[1] != 0)
    """
    finish(directory, source, backend.url)
    assert ids(backend.events) == ["e1"]


@pytest.mark.parametrize("ours", [True, False])
def test_a_program_with_a_vendors_variables_sends_each_credential_to_its_own_address(
    directory, backend, dead_url, ours
):
    source = """
        import vloop_otel as vloop
        vloop.label("run", correct=True)
        assert vloop.flush(60)
    """
    env = {"VLOOP_DIR": str(directory), "VLOOP_TOKEN": "ours", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=theirs"}
    env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": backend.url, "OTEL_RESOURCE_ATTRIBUTES": "service.name=my%20shop"}
    if ours:
        env |= {"VLOOP_ENDPOINT": backend.url, "OTEL_EXPORTER_OTLP_ENDPOINT": dead_url}
        env |= {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    finish(directory, source, **env)
    sent = {(post.headers["authorization"], post.headers["x-key"]) for post in backend.posts}
    assert sent == {("Bearer ours", None) if ours else (None, "theirs")}
    assert backend.events[0]["service"] == "my shop"
