"""ClickHouse through clickhouse-connect, with a client for each thread that is at work."""

import queue
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from vloop_otel.model.errors import StoreError, StoreUnavailableError

if TYPE_CHECKING:
    import pyarrow as pa

Params = dict[str, Any]
Row = dict[str, Any]

OLDEST_VERSION = "25.8"
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|\(NOT_ENOUGH_SPACE\)")
_UNREADABLE = re.compile(r"while reading (column|from part)|\((CHECKSUM_DOESNT_MATCH|CORRUPTED_DATA)\)", re.IGNORECASE)

# Our SQL counts on these, and servers differ in their defaults.
SETTINGS: dict[str, Any] = {
    "async_insert": 0,  # an acknowledged insert is on disk
    "insert_deduplicate": 0,  # keys remove duplicates; a skipped block could also skip its mark
    "optimize_on_insert": 0,  # readers use FINAL anyway, and merging rows on the way in doubles the cost
    "distributed_foreground_insert": 1,
    "prefer_global_in_and_join": 1,
    "do_not_merge_across_partitions_select_final": 1,  # every partition key is a part of its table's sort key
    # Compiling a query to machine code takes longer than most of ours run.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
    "max_partitions_per_insert_block": 0,
    "max_query_size": 16 * 2**20,
    "output_format_arrow_string_as_string": 1,
    "output_format_arrow_compression_method": "none",
}


class DiskFullError(StoreUnavailableError):
    """The store, or the folder for temporary files, has no space left."""


class StoreDamagedError(StoreError):
    """Stored rows cannot be read, so figures would be wrong until `vloop rebuild` has run."""


def prepared(client: Client, database: str, cluster: str | None = None) -> Client:
    """A new client, moved into our database. An engine that is too old is refused before anything is made in it."""
    if not client.min_version(OLDEST_VERSION):
        client.close()
        raise StoreError(
            f"This is ClickHouse {client.server_version}, and vloop needs {OLDEST_VERSION} or later. "
            "It was left untouched. Upgrade ClickHouse."
        )
    if "deduplicate_insert" in client.server_settings:  # from 26.2 it overrides `insert_deduplicate`
        client.set_client_setting("deduplicate_insert", "disable")
    # Asked first, so that a user without the right to create databases can use one made for it.
    if not client.command(f"EXISTS DATABASE `{database}`"):
        client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`" + f" ON CLUSTER `{cluster}`" * bool(cluster))
    client.database = database
    return client


class Engine:
    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self.relayed_writes = 0  # made for other commands, while a server holds the embedded store
        self._idle: queue.SimpleQueue[Client] = queue.SimpleQueue()

    def rows(self, sql: str, params: Params) -> list[Row]:
        with self._client() as client:
            rows = client.query(sql, params or None, tz_mode="aware").named_results()
            return [{k: v.astimezone(UTC) if isinstance(v, datetime) else v for k, v in row.items()} for row in rows]

    def table(self, sql: str, params: Params) -> "pa.Table":
        import pyarrow as pa

        with self._client() as client:
            data = client.raw_query(sql, params or None, fmt="ArrowStream")
        return pa.ipc.open_stream(data).read_all() if data else pa.table({})

    def execute(self, sql: str, params: Params) -> None:
        with self._client() as client:
            client.command(sql, params or None)

    def insert(self, name: str, table: "pa.Table") -> None:
        import pyarrow as pa

        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        with self._client() as client:
            client.raw_insert(name, table.column_names, sink.getvalue().to_pybytes(), fmt="ArrowStream")

    def read_only(self, sql: str, output_format: str) -> bytes:
        # A client of its own, since nothing can lift `readonly` from an embedded session.
        with _translated(), self._connect() as client:
            client.set_client_setting("final", 1)
            client.set_client_setting("output_format_json_quote_64bit_integers", 0)
            client.set_client_setting("date_time_output_format", "iso")
            client.set_client_setting("readonly", 1)
            return client.raw_query(sql, fmt=output_format)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    @contextmanager
    def _client(self) -> Iterator[Client]:
        with _translated():
            try:
                client = self._idle.get_nowait()
            except queue.Empty:
                client = self._connect()
            try:
                yield client
            finally:
                self._idle.put(client)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (ClickHouseError, OSError) as error:
        if _DISK_FULL.search(str(error)):
            raise DiskFullError(
                "The disk is full, under the store or under TMPDIR. Free some space, and set [retention] in "
                "vloop.toml to bound the store. Events wait in their journals meanwhile."
            ) from error
        if isinstance(error, OperationalError | OSError):
            cause: BaseException = error
            while inner := cause.__cause__ or cause.__context__:  # the outer ones repeat the whole request
                cause = inner
            raise StoreUnavailableError(
                f"The store cannot be reached ({cause}). `vloop doctor` checks the path."
            ) from error
        if _UNREADABLE.search(str(error)) and "MEMORY_LIMIT" not in str(error):
            raise StoreDamagedError(f"A part of the store cannot be read. Run `vloop rebuild`. {error}") from error
        raise StoreError(str(error)) from error
