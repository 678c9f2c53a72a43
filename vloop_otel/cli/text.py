"""Tables and safe text for the terminal."""

import re
from datetime import datetime

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from vloop_otel.model.units import when

# Control characters could move the cursor or retitle the window; direction marks could reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, lines: bool = False) -> str:
    """A user's text with nothing in it that a terminal would obey, on one line unless `lines`."""
    text = text.replace("\r\n", "\n").replace("\t", " ")
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return text if lines else text.replace("\n", " ")


def at(iso: str) -> str:
    """A time of a JSON document, for people."""
    return when(datetime.fromisoformat(iso).timestamp())


def table(*headers: str) -> Table:
    """A plain table. A header that starts with `>` makes a right-aligned column that never wraps."""
    columns = [
        Column(header[1:], justify="right", no_wrap=True) if header.startswith(">") else Column(header, overflow="fold")
        for header in headers
    ]
    return Table(
        *columns,
        header_style="dim",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def indented(what: RenderableType, above: int = 1, left: int = 2) -> Padding:
    return Padding(what, (above, 0, 0, left), expand=False)
