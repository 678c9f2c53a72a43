"""Which runs a question is about, as SQL."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Selection:
    """Runs of one loop or of all, that ended from `since` up to `until` (epoch seconds, taken to the minute)."""

    loop: str | None = None
    since: float | None = None
    until: float | None = None

    @property
    def params(self) -> dict[str, Any]:
        return {"loop": self.loop or ""}

    def rollup(self, name: str, step: int = 3600) -> str:
        """A `FROM ... WHERE ...` clause on the coarsest rollup (`runs`, `stages`, `reasons`) that is still exact."""
        hourly = all(int(edge or 0) // 60 % 60 == 0 for edge in (self.since, self.until, step))
        return f"FROM {name}_{'1h' if hourly else '1m'} FINAL WHERE {self.where('slot')}"

    def where(self, column: str = "ended_at") -> str:
        """A condition on `runs`, or on another table with `loop` and this time column. It needs `params`."""
        conditions = ["1" if self.loop is None else "loop = {loop:String}"]
        for edge, sign in ((self.since, ">="), (self.until, "<")):
            if edge is not None:
                conditions.append(f"{column} {sign} toDateTime({int(edge) // 60 * 60})")
        return " AND ".join(conditions)
