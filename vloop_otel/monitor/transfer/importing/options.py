"""What a user can say about the files to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo


@dataclass(frozen=True)
class ImportOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)  # field to the column that holds it, or "" to ignore it
    loop: str | None = None  # for every row, in place of the file's
    id_prefix: str = ""  # `{file}` and `{loop}` stand for the file's name and the row's own loop
    zero_based: bool = False
    date_order: str | None = None  # dmy, mdy or ymd
    decimal: str | None = None  # point or comma
    timezone: tzinfo | None = None  # of times that have no offset
    encoding: str | None = None
    price: bool = False
    skip_bad: bool = False
