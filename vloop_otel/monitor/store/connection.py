"""The store as the rest of the monitor sees it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from vloop_otel.monitor.store.engine import Engine, Row

if TYPE_CHECKING:  # with numpy it takes 0.3 s to load, and a report needs neither
    import pyarrow as pa


@dataclass
class Store:
    """One ClickHouse database. Safe to use from several threads.

    Values go in as parameters, never as SQL text: `store.rows("... WHERE loop = {loop:String}", loop=name)`.
    Every method raises `StoreError`, or `StoreUnavailableError` when trying again later may help.
    """

    engine: Engine
    description: str  # for people; holds no password
    embedded: bool
    cluster: str | None = None
    # How long an insert may take to show in every table and replica. Zero where this process is the only user.
    settle_s: int = 0
    small: bool = False  # the last refresh found no daily rollups, so it is quicker not to ask for them
    # Held while derived tables are rewritten, where all users of the store can share a lock.
    deriving: Callable[[], AbstractContextManager[object]] = nullcontext
    release: Callable[[], None] = lambda: None

    def rows(self, sql: str, /, **params: Any) -> list[Row]:
        """The result as dicts. Times are aware and in UTC."""
        return self.engine.rows(sql, params)

    def value(self, sql: str, /, **params: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, **params)
        return next(iter(rows[0].values())) if rows else None

    def table(self, sql: str, /, **params: Any) -> "pa.Table":
        """The result as Arrow, for many rows. Servers differ on `DateTime`, so select times as numbers."""
        return self.engine.table(sql, params)

    def execute(self, sql: str, /, **params: Any) -> None:
        self.engine.execute(sql, params)

    def insert(self, name: str, rows: "pa.Table | list[Row]") -> None:
        """Append rows to a table, on disk before this returns. Columns left out take their defaults."""
        if len(rows):
            import pyarrow as pa

            self.engine.insert(name, pa.Table.from_pylist(rows) if isinstance(rows, list) else rows)

    def read_only(self, sql: str, output_format: str) -> bytes:
        """Run a user's own query, which can change nothing and sees no duplicates."""
        return self.engine.read_only(sql, output_format)

    def fact(self, name: str) -> int:
        """The highest value that has been recorded under this name, or zero."""
        return int(self.value("SELECT max(value) FROM facts WHERE name = {name:String}", name=name))

    def record(self, name: str, value: int) -> None:
        self.execute("INSERT INTO facts SELECT {name:String}, {value:Int64}", name=name, value=value)

    def revision(self) -> int:
        """For rows that replace others. It comes from the one clock that all who share the store have."""
        return int(self.value("SELECT toUnixTimestamp64Nano(now64(9))"))

    def local(self, name: str) -> str:
        """How `ALTER TABLE` must name a table: on a cluster, the rows live in a table on each node."""
        return f"{name}_local ON CLUSTER `{self.cluster}`" if self.cluster else name

    def close(self) -> None:
        self.engine.close()
        self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
