"""Lets other commands use the embedded store while `vloop serve` holds it.

They talk over a Unix socket in a private folder, never a network port, and prove themselves with a key from a file
that only the store's owner can read.
"""

import json
import os
import secrets
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from pathlib import Path
from typing import Any, cast

from vloop_otel.model.errors import StoreError, StoreUnavailableError
from vloop_otel.monitor.store.engine import Engine

_CHECK_EVERY_S = 0.2


class _Proxy:
    """Stands for the server's `Engine`: each call is made there."""

    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, *args: object) -> Any:
        try:
            with self._lock:
                self._connection.send((method, args))
                result = self._connection.recv()
        except (OSError, EOFError) as error:
            raise StoreUnavailableError(
                "`vloop serve` stopped while this command used its store. Try again."
            ) from error
        if isinstance(result, StoreError):
            raise result
        return result


def reach(address: Path, timeout_s: float) -> Engine | None:
    """The engine of the server that wrote `address`, if it answers."""
    with suppress(OSError, EOFError, ValueError, AuthenticationError):
        where = json.loads(address.read_text())
        connection, key = Client(where["socket"]), bytes.fromhex(where["key"])
        if connection.poll(timeout_s):  # a suspended server still takes connections
            answer_challenge(connection, key)
            deliver_challenge(connection, key)
            return cast(Engine, _Proxy(connection))
    return None


def offer(engine: Engine, address: Path) -> Callable[[], None]:
    """Answer other commands from `engine`. Returns the function that stops doing so."""
    key, stopping = secrets.token_bytes(32), threading.Event()

    def accept(listener: socket.socket) -> None:
        while not stopping.is_set():
            with suppress(OSError):
                caller = listener.accept()[0]
                threading.Thread(target=_answer, args=(engine, caller, key, stopping), daemon=True).start()
            if not (address.exists() and os.path.exists(listener.getsockname())):  # systems clean TMPDIR
                with suppress(OSError):
                    old, listener = listener, _listen(address, key)
                    _close(old)
        address.unlink(missing_ok=True)
        _close(listener)

    def stop() -> None:
        stopping.set()
        thread.join()

    thread = threading.Thread(target=accept, args=(_listen(address, key),), name="vloop-relay", daemon=True)
    thread.start()
    return stop


def _listen(address: Path, key: bytes) -> socket.socket:
    os.makedirs(tempfile.gettempdir(), exist_ok=True)
    path = os.path.join(tempfile.mkdtemp(prefix="vloop-"), "store")  # the store's own path may be too long for a socket
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=64)
    listener.settimeout(_CHECK_EVERY_S)
    try:
        address.touch(mode=0o600)
        address.write_text(json.dumps({"socket": path, "key": key.hex()}))
    except OSError:
        _close(listener)
        raise
    return listener


def _close(listener: socket.socket) -> None:
    shutil.rmtree(os.path.dirname(listener.getsockname()), ignore_errors=True)
    listener.close()


def _answer(engine: Engine, accepted: socket.socket, key: bytes, stopping: threading.Event) -> None:
    accepted.setblocking(True)
    caller: Connection[Any, Any] = Connection(accepted.detach())
    with caller, suppress(OSError, EOFError, AuthenticationError):
        deliver_challenge(caller, key)
        answer_challenge(caller, key)
        while True:
            method, args = caller.recv()
            if stopping.is_set():
                return
            try:
                result = getattr(engine, method)(*args)
                engine.relayed_writes += method in ("insert", "execute")
                caller.send(result)
            except StoreError as error:
                caller.send(error)
