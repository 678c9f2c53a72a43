"""Programs that gevent or eventlet has patched, at any moment."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from tests.support.delivery import finish
from tests.support.needs import ROOT
from tests.support.waiting import wait_until

PATCHES = {
    "gevent": "from gevent import monkey, spawn; monkey.patch_all()",
    "eventlet": "from eventlet import monkey_patch, spawn; monkey_patch()",
}
IMPORT = "import vloop_otel as vloop; vloop.loop"
LOOP = """
import time

@vloop.generate(model="gpt-4o")
def write():
    time.sleep(0.001)
    vloop.usage(input_tokens=10)

run = vloop.loop("migration")(lambda: vloop.verify(lambda _: True)(write()))
"""
WORK = """
import os, signal, sys

def tick():
    while True:
        time.sleep(0.01)
        if os.path.exists("waiting"):
            open("ticked", "w").close()

done = []
for _ in range(20):
    spawn(lambda: done.append(run()))
while len(done) < 20:
    time.sleep(0.01)
ticker = spawn(tick)
assert vloop.flush(60)
ticker.kill()

if not (child := os.fork()):
    run()
    os._exit(not vloop.flush(60))
assert os.waitpid(child, 0)[1] == 0

flushed = []
signal.signal(signal.SIGALRM, lambda *_: flushed.append(vloop.flush(60)))  # it runs in the hub
run()
signal.setitimer(signal.ITIMER_REAL, 0.05)
while not flushed:
    time.sleep(0.2)
assert flushed == [True]
run()
"""


@pytest.mark.system
@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("moment", range(4), ids=["first", "after-import", "after-configure", "after-shipping"])
def test_every_run_arrives_and_the_hub_runs_during_a_flush(tmp_path, backend, library, moment):
    def respond(post):
        if len(backend.posts) == 1 + (moment == 3):
            (tmp_path / "waiting").touch()
            wait_until((tmp_path / "ticked").exists, 30)
            return 503
        return 200

    backend.respond = respond
    steps = [IMPORT, "vloop.configure()", "vloop.label('r', correct=True); vloop.flush(60)" * (moment == 3)]
    steps.insert(moment, PATCHES[library])
    env = os.environ | {"VLOOP_ENDPOINT": backend.url, "PYTHONPATH": str(ROOT), "OTEL_EXPORTER_OTLP_TIMEOUT": "60"}
    command = [sys.executable, "-W", "ignore", "-c", "\n".join([*steps, LOOP, WORK])]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    assert "the backend asks to wait" in result.stderr
    assert len({event["run_id"] for event in backend.of_kind("end")}) == 23
    assert all(event["usd"] > 0 for event in backend.of_kind("generate"))


@pytest.mark.system
def test_shipping_before_the_patch_leaves_the_programs_https_client_working(directory, backend):
    source = f"""
        delivery = open_delivery()
        delivery.record(check(1, model="gpt-4o", input_tokens=1))
        assert delivery.flush(60)
        {PATCHES["gevent"]}
        import urllib3
        urllib3.util.create_urllib3_context()
    """
    finish(directory, source, backend.url)


@pytest.mark.system
@pytest.mark.parametrize(("preload", "patch"), [(True, ""), (True, "gevent"), (False, "")])
def test_gunicorn_with_gevent_answers_and_ships_every_run(tmp_path, backend, preload, patch):
    application = """
def app(environ, start_response):
    run()
    start_response("200 OK", [])
    return [str(environ["PATH_INFO"] == "/" or vloop.flush(60)).encode()]
"""
    (tmp_path / "shop.py").write_text(
        "\n".join([PATCHES.get(patch, ""), IMPORT, "vloop.configure()", LOOP, application])
    )
    env = os.environ | {"VLOOP_ENDPOINT": backend.url, "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"-m gunicorn -k gevent -w 2 -b fd://{listener.fileno()} {'--preload' * preload} shop:app"
        server = subprocess.Popen(
            [sys.executable, *options.split()], cwd=tmp_path, env=env, pass_fds=[listener.fileno()], process_group=0
        )
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=40, trust_env=False
            ) as web:
                assert [web.get(path).text for path in ("/", "/", "/flush", "/")] == ["True"] * 4
                wait_until(lambda: len(backend.of_kind("end")) >= 4)
                web.get("/")  # for the exit to ship
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(40)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # a frozen worker too
    assert (server.wait(), len({event["run_id"] for event in backend.of_kind("end")})) == (0, 5)
