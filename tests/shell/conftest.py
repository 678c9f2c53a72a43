import os
import signal
import threading

import pytest

from vloop_otel.shell.channel import VARIABLE, Receiver


@pytest.fixture(autouse=True)
def _no_blocked_signals():
    """Loading chdb blocks SIGPIPE in this process, and commands would inherit that."""
    blocked = signal.pthread_sigmask(signal.SIG_SETMASK, [])
    yield
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


@pytest.fixture
def inside(tmp_path):
    """The variables of a loop whose messages are only read, which spares a test the start of a whole one."""
    receiver = Receiver(str(tmp_path))
    reader = threading.Thread(target=lambda: list(receiver.messages()))
    reader.start()
    yield receiver.address(30.0, {}).variables()
    receiver.stop()
    reader.join()
    receiver.close()


@pytest.fixture(params=["outside", "verify", "generate", pytest.param("loop", marks=pytest.mark.system)])
def wrapped(request, inside, monkeypatch):
    """The words to put before a command, for each way in which it can be wrapped."""
    if request.param in ("verify", "generate"):
        monkeypatch.setitem(os.environ, VARIABLE, inside[VARIABLE])
    words = {"outside": ["verify"], "loop": ["loop", "fix"]}.get(request.param, [request.param])
    return ["vloop", *words, "--"]
