"""One thing that `vloop doctor` has to say."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    area: str
    status: Literal["ok", "warning", "problem"]  # with a problem, events or pages are not getting through
    message: str
    mend: str = ""


def listed(names: Iterable[str], most: int = 5) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + f" and {len(ordered) - most} more" * (len(ordered) > most)
