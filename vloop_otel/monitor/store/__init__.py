"""ClickHouse, embedded or by URL: the connection, migrations, and the tables derived from events."""

from pathlib import Path

from vloop_otel.monitor.store.connection import Store
from vloop_otel.monitor.store.embedded import open_embedded
from vloop_otel.monitor.store.migrate import migrate
from vloop_otel.monitor.store.remote import open_remote

__all__ = ["Store", "open_store"]


def open_store(directory: Path, url: str | None = None, *, share: bool = False) -> Store:
    """Open the server at `url`, or else the embedded store under `directory`, and bring its schema up to date.

    The embedded store admits one process. With `share`, this one answers for the others until it closes the store.
    """
    store = open_remote(url) if url else open_embedded(directory, share=share)
    try:
        migrate(store)
    except BaseException:
        store.close()
        raise
    return store
