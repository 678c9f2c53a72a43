"""One thing that `vloop doctor` has to say."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    area: str
    status: Literal["ok", "warning", "problem"]  # with a problem, events or pages are not getting through
    message: str
    fix: str = ""
