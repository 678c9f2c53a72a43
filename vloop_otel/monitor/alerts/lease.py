"""Leases, which let one monitor at a time evaluate, or use a notifier, so that several on one store page once.

The embedded store has a file lock. ClickHouse has no lock to offer, so there a monitor writes a claim and then looks
for others: of two that claim at once at least one sees the other, and whoever sees another withdraws.
"""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vloop_otel.model.errors import StoreError
from vloop_otel.monitor.store import Store

LEASE_S = 30  # how long the claim of a killed monitor keeps the others waiting
WAIT_S = LEASE_S + 10  # long enough for such a claim to lapse
LONGEST_HOLD_S = 900  # one that hangs stops renewing its claim after this
REPLICATION_S = 3  # how long a claim is given to reach other replicas
EVALUATION = "turn"  # named as in the first release, whose lock file it shares

# A claim is NAME/UUID. The first release wrote a bare UUID, which covered every lease.
_OTHERS = """
SELECT count() FROM turns FINAL
WHERE claim != {claim:String} AND (startsWith(claim, {prefix:String}) OR position(claim, '/') = 0)
    AND NOT released AND renewed_at > now64(3) - toIntervalSecond({lease:UInt32})
"""
_ENGINE = "SELECT engine FROM system.tables WHERE database = currentDatabase() AND name = 'turns'"

Held = Callable[[], bool]


@contextmanager
def lease(
    store: Store, directory: Path, name: str, stopping: threading.Event, wait_s: float = WAIT_S
) -> Iterator[Held | None]:
    """Yields a function that says whether the lease is still held, or None if another monitor kept it for `wait_s`."""
    deadline = time.monotonic() + wait_s
    while True:
        with _locked(directory / f"{name}.lock") if store.embedded else _claimed(store, name) as held:
            if held:
                yield held
                return
        if time.monotonic() >= deadline or stopping.wait(random.uniform(0.1, 1)):
            yield None
            return


@contextmanager
def _locked(path: Path) -> Iterator[Held | None]:
    try:
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        yield None
    else:
        with lock:
            yield lambda: True


@contextmanager
def _claimed(store: Store, name: str) -> Iterator[Held | None]:
    claim, done = f"{name}/{uuid.uuid4().hex}", threading.Event()
    began = renewed = time.monotonic()

    def contested() -> bool:
        return bool(store.value(_OTHERS, claim=claim, prefix=f"{name}/", lease=LEASE_S))

    def held() -> bool:
        return time.monotonic() < renewed + LEASE_S / 2  # the other half is for a request that is under way

    def renew() -> None:
        nonlocal renewed
        while not done.wait(LEASE_S / 6) and held() and (at := time.monotonic()) < began + LONGEST_HOLD_S:
            with suppress(StoreError):
                store.insert("turns", [{"claim": claim, "released": False}])
                if held():  # a lapsed lease stays lapsed: another monitor may have had it since
                    renewed = at

    if contested():
        yield None
        return
    try:
        store.insert("turns", [{"claim": claim, "released": False}])
        threading.Thread(target=renew, name="vloop-lease", daemon=True).start()
        if store.value(_ENGINE) != "ReplacingMergeTree":  # a cluster, or ClickHouse Cloud
            time.sleep(REPLICATION_S)
        yield None if contested() else held
    finally:
        done.set()
        with suppress(StoreError):  # the claim then lapses by itself
            store.insert("turns", [{"claim": claim, "released": True}])
