"""The embedded store: chdb in a folder that one process holds at a time."""

import logging
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import clickhouse_connect
from clickhouse_connect.driver import Client
from filelock import FileLock, Timeout

from vloop_otel.model.errors import InputError, StoreUnavailableError
from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.embedded import relay
from vloop_otel.monitor.store.engine import SETTINGS, Engine, prepared

DATABASE = "vloop"
SHARED_SETTLE_S = 5
SERVER_WAIT_S = 15  # for a server that holds the store but does not answer

log = logging.getLogger("vloop_otel")


def open_embedded(directory: Path, *, share: bool) -> Store:
    directory = directory.resolve()
    folder, address = directory / "store", directory / "store.relay"
    if "?" in str(folder):
        raise InputError(f"Embedded ClickHouse cannot open a path with '?' in it: {folder}. Choose another VLOOP_DIR.")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(directory / "store.lock", thread_local=False)
        holder = _take_or_join(lock, address, join=not share)
    except OSError as error:
        raise InputError(
            f"Cannot keep the store in {directory}: {error.strerror}. Choose another VLOOP_DIR."
        ) from error

    opened = partial(
        Store, description=str(folder), embedded=True, deriving=lambda: FileLock(directory / "derive.lock")
    )
    if holder:
        return opened(holder, settle_s=SHARED_SETTLE_S)
    with ExitStack() as held:
        held.callback(lock.release)
        _import_chdb()
        engine = Engine(partial(_connect, folder))
        if share:
            held.callback(relay.offer(engine, address))
        return opened(engine, settle_s=SHARED_SETTLE_S if share else 0, release=held.pop_all().close)


def _take_or_join(lock: FileLock, address: Path, *, join: bool) -> Engine | None:
    """Take the folder, or return the way to a server that holds it. Another command is waited for."""
    waited, deadline = 0, time.monotonic() + SERVER_WAIT_S
    while True:
        try:
            lock.acquire(timeout=0)
            address.unlink(missing_ok=True)  # a killed server leaves it
            return None
        except Timeout:
            holder = relay.reach(address, SERVER_WAIT_S)
        if holder and join:
            return holder
        if holder:
            holder.close()
            raise InputError(f"Another `vloop serve` holds the store in {address.parent}. Stop it, or set VLOOP_DIR.")
        if not address.exists():
            deadline = time.monotonic() + SERVER_WAIT_S
        elif time.monotonic() > deadline:
            raise StoreUnavailableError(
                f"`vloop serve` holds the store in {address.parent}, but does not answer on its socket in TMPDIR. "
                "Restart it, or run this command where that folder can be seen, such as in the same container."
            )
        waited += 1
        if waited == 30:
            log.warning("Waiting for another vloop command to finish with %s", address.parent)
        time.sleep(0.1)


def _import_chdb() -> None:
    """chdb loads pyarrow and numpy if it can, for formats that we do not use. That takes 0.3 s."""
    hidden = sys.modules.setdefault("pyarrow", None) is None  # type: ignore[arg-type]
    try:
        import chdb.state  # noqa: F401
    finally:
        if hidden:
            del sys.modules["pyarrow"]


def _connect(folder: Path) -> Client:
    return prepared(clickhouse_connect.get_client(interface="chdb", path=str(folder), settings=SETTINGS), DATABASE)
