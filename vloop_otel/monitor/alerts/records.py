"""What silences and accepts share: a user makes one, for a reason, and may undo it."""

import os
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from vloop_otel.model.errors import InputError, NotFoundError
from vloop_otel.model.units import iso
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.selection import Selection

LONGEST_REASON = 1000


@dataclass(frozen=True, kw_only=True)
class Record:
    """A row of `table`, whose migration describes the fields. Times are seconds since the epoch."""

    table: ClassVar[str]
    times: ClassVar[tuple[str, ...]]  # the first is when it was made

    id: str = field(default_factory=lambda: os.urandom(8).hex())
    loop: str
    reason: str
    undone_at: float | None = None

    @classmethod
    def read(cls, store: Store, loop: str | None = None) -> list[Self]:
        """Those of one loop or of all, newest first."""
        return cls.where(store, Selection(loop).where(), loop=loop or "")

    @classmethod
    def where(cls, store: Store, where: str, **params: Any) -> list[Self]:
        query = f"SELECT * FROM {cls.table} FINAL WHERE {where} ORDER BY {cls.times[0]} DESC, id"
        return [cls.of(row) for row in store.rows(query, **params)]

    @classmethod
    def find(cls, store: Store, key: str) -> Self:
        for found in cls.where(store, "id = {id:String}", id=key):
            return found
        raise NotFoundError(f"No {cls.__name__.lower()} has the id {key[:80]!r}.")

    @classmethod
    def of(cls, row: Row) -> Self:
        times = {name: row[name] and row[name].timestamp() for name in cls.times}
        return cls(**{each.name: row[each.name] for each in fields(cls)} | times)

    def save(self, store: Store) -> None:
        row = {name: value for name, value in asdict(self).items() if value not in (None, [])}
        store.insert(self.table, [row | {name: moment(row[name]) for name in self.times if name in row}])

    def _json(self) -> dict[str, Any]:
        row = asdict(self)
        return row | {name: row[name] and iso(row[name]) for name in self.times}


def checked_reason(text: str) -> str:
    if len(text) > LONGEST_REASON:
        raise InputError(f"A reason can have at most {LONGEST_REASON:,} characters. This one has {len(text):,}.")
    return text.encode(errors="replace").decode().strip()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
