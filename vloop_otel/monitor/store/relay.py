"""Lets other commands use the embedded store while `vloop serve` holds it.

They talk over a Unix socket in a private folder, never a network port, and prove themselves with a key from a file
that only the store's owner can read.
"""

import json
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

import pyarrow as pa

from vloop_otel.model.errors import StoreError, StoreUnavailableError
from vloop_otel.monitor.store.engine import Engine, Params, Row


class RelayEngine:
    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._turn = threading.Lock()

    def rows(self, sql: str, params: Params) -> list[Row]:
        return list(self._call("rows", sql, params))

    def table(self, sql: str, params: Params) -> pa.Table:
        return self._call("table", sql, params)

    def execute(self, sql: str, params: Params) -> None:
        self._call("execute", sql, params)

    def insert(self, name: str, table: pa.Table) -> None:
        self._call("insert", name, table)

    def read_only(self, sql: str, output_format: str) -> bytes:
        return bytes(self._call("read_only", sql, output_format))

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, *args: object) -> Any:
        try:
            with self._turn:
                self._connection.send((method, args))
                result = self._connection.recv()
        except (OSError, EOFError) as error:
            raise StoreUnavailableError(
                "`vloop serve` stopped while this command used its store. Try again."
            ) from error
        if isinstance(result, StoreError):
            raise result
        return result


def reach(address: Path) -> RelayEngine | None:
    """The engine of the server that wrote `address`, if it still runs."""
    try:
        where = json.loads(address.read_text())
        return RelayEngine(Client(where["socket"], authkey=bytes.fromhex(where["key"])))
    except (OSError, EOFError, ValueError, AuthenticationError):
        return None


def offer(engine: Engine, address: Path) -> Callable[[], None]:
    """Answer other commands from `engine`. Returns the function that stops doing so."""
    folder = Path(tempfile.mkdtemp(prefix="vloop-"))  # the store's own path may be too long for a socket
    socket, key, stopping = str(folder / "store"), secrets.token_bytes(32), threading.Event()
    listener = Listener(socket, backlog=64, authkey=key)

    def accept() -> None:
        with listener:
            while not stopping.is_set():
                with suppress(OSError, EOFError, AuthenticationError):
                    caller = listener.accept()
                    threading.Thread(target=_answer, args=(engine, caller, stopping), daemon=True).start()

    def stop() -> None:
        address.unlink(missing_ok=True)
        stopping.set()
        with suppress(OSError):
            Client(socket).close()  # wakes `accept`
        thread.join(timeout=2)
        shutil.rmtree(folder, ignore_errors=True)

    thread = threading.Thread(target=accept, name="vloop-relay", daemon=True)
    thread.start()
    address.unlink(missing_ok=True)
    with os.fdopen(os.open(address, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        json.dump({"socket": socket, "key": key.hex()}, file)
    return stop


def _answer(engine: Engine, caller: "Connection[Any, Any]", stopping: threading.Event) -> None:
    with caller, suppress(OSError, EOFError):
        while True:
            method, args = caller.recv()
            if stopping.is_set():
                return
            try:
                caller.send(getattr(engine, method)(*args))
            except StoreError as error:
                caller.send(error)
