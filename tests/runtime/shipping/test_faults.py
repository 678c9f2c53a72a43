"""Producers, `vloop serve` and the store as real processes, killed in turn, with every batch sent twice."""

import http.client
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import vloop_json
from tests.support.delivery import start
from tests.support.waiting import wait_until
from vloop_otel.monitor.store import open_store

# Every run is rejected once and then accepted: six events, two attempts, 300 input tokens.
PRODUCER = """
    import vloop_otel as vloop

    @vloop.generate
    def write(attempt, die):
        if die and attempt == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        vloop.usage(input_tokens=100 * attempt, usd=0.25)
        return attempt

    @vloop.verify(stage="tests")
    def test(candidate):
        return candidate == 2, "no such column: total"

    @vloop.loop("migration")
    def migrate(die=False):
        for attempt in 1, 2:
            test(write(attempt, die))

    for order in sys.stdin:
        if order == "flush\\n":
            print(vloop.flush(120), flush=True)
        else:
            print(len([migrate(order == "die\\n") for _ in range(200)]), flush=True)
"""


class Serve:
    """`vloop serve`, behind a relay that sends it every batch twice and can kill it in the middle of one."""

    def __init__(self, folder):
        self.folder = folder
        self.statuses = []
        self.doomed = threading.Lock()  # released to have the next batch kill the server
        self.doomed.acquire()
        self.port = 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "vloop_otel.cli", "serve", "--port", str(self.port)]
        log = self.folder / "serve.log"
        with log.open("w") as errors:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=errors)
        wait_until(lambda: "Listening" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()
        self.port = int(re.search(r"Listening on http://127.0.0.1:(\d+)", log.read_text())[1])

    def close(self):
        self.process.kill()
        self.process.wait()

    def relay(self, post):
        try:
            for copy in "first", "second":
                with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
                    connection.request("POST", post.path, post.body, {"content-type": "application/x-protobuf"})
                    if copy == "second" and self.doomed.acquire(blocking=False):
                        self.close()  # one copy is stored, the other is under way, and the sender hears of neither
                    self.statuses.append(connection.getresponse().status)
        except (OSError, http.client.HTTPException):
            return None
        return self.statuses[-1]

    def metrics(self):
        page = httpx.get(f"http://127.0.0.1:{self.port}/metrics", timeout=60, trust_env=False).text
        samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        same = ("loop", "environment")
        return {(s.name, *(value for name, value in s.labels.items() if name not in same)): s.value for s in samples}


def order(producers, word):
    for producer in producers:
        producer.stdin.write(f"{word}\n")
        producer.stdin.flush()
    return [producer.stdout.readline().strip() for producer in producers]


@pytest.mark.system
@pytest.mark.parametrize("kind", ["embedded", "http"])
def test_every_recorded_event_is_counted_exactly_once_through_all_faults(
    kind, request, backend, directory, tmp_path, monkeypatch
):
    clickhouse = request.getfixturevalue("http_clickhouse") if kind == "http" else None
    if clickhouse:
        monkeypatch.setenv("VLOOP_CLICKHOUSE_URL", clickhouse.url)
    with ExitStack() as stack:
        serve = stack.enter_context(closing(Serve(tmp_path)))
        backend.respond = serve.relay
        env = {"VLOOP_DIR": str(directory), "VLOOP_ENDPOINT": backend.url}
        first, second, survivor = producers = [stack.enter_context(start(directory, PRODUCER, **env)) for _ in range(3)]
        for producer in producers:
            stack.callback(producer.kill)

        order(producers, "work")
        assert order([survivor], "flush") == ["True"]
        serve.doomed.release()
        order(producers, "work")
        wait_until(lambda: serve.process.poll() is not None)
        order([first], "die")
        order([second, survivor], "work")
        serve.start()

        if clickhouse:
            clickhouse.stop()
            serve.statuses.clear()
        order([second, survivor], "work")
        order([second], "die")
        if clickhouse:
            wait_until(lambda: serve.statuses[-1:] == [503])
            clickhouse.start()
        assert order([survivor], "flush") == ["True"]

        # Ten orders of 200 whole runs, and two runs that died after a start, a generate and a check.
        whole, dead = 2000, 2
        attempts, rejected, tokens = 2 * whole + dead, whole + dead, 300 * whole + 100 * dead
        expected = {
            ("vloop_loop_runs_total", "accepted"): whole,
            ("vloop_loop_runs_total", "abandoned"): dead,
            ("vloop_loop_attempts_total",): attempts,
            ("vloop_loop_checks_total", "tests"): attempts,
            ("vloop_loop_rejections_total", "tests"): rejected,
            ("vloop_loop_tokens_total", "input"): tokens,
            ("vloop_loop_cost_usd_total", "generate"): attempts * 0.25,
        }
        wait_until(lambda: serve.metrics().items() >= expected.items())

        report = vloop_json(tmp_path, "report")
        (loop,) = report["loops"]
        assert {name: runs for name, runs in loop["outcomes"].items() if runs} == {"accepted": whole, "abandoned": dead}
        assert (loop["attempts"], loop["input_tokens"], loop["generate_usd"]) == (attempts, tokens, attempts * 0.25)
        assert ([reason["count"] for reason in loop["reasons"]], report["lost_events"]) == ([rejected], {})

        with open_store(tmp_path / ".vloop", clickhouse and clickhouse.url) as store:
            assert store.value("SELECT count() FROM events FINAL WHERE kind != 'exit'") == 6 * whole + 3 * dead
            for grain in "1m", "1h":
                assert store.value(f"SELECT sum(attempts * runs) FROM runs_{grain} FINAL") == attempts
                assert store.value(f"SELECT sum(rejected) FROM stages_{grain} FINAL") == rejected
