"""What commands share: the store with waiting events taken in, the two output streams, and common options."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from vloop_otel.cli.text import printable
from vloop_otel.model.errors import InputError

if TYPE_CHECKING:
    from vloop_otel.client import Client
    from vloop_otel.monitor.settings import Settings
    from vloop_otel.monitor.store import Store
    from vloop_otel.monitor.store.selection import Selection

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LoopOption = Annotated[str | None, typer.Option("--loop", metavar="NAME", help="Only this loop.")]
SinceOption = Annotated[
    str | None, typer.Option(metavar="WHEN", help="From this long ago (30m, 24h, 7d) or this ISO date or time.")
]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Up to this time, written as for --since.")]
EnvironmentOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this environment.")]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Only runs with this value of a dimension or an attribute. Repeatable."),
]


def select(
    loop: str | None = None,
    since: str | None = None,
    until: str | None = None,
    environment: str | None = None,
    where: list[str] | None = None,
) -> "Selection":
    """The runs that a command's options ask for."""
    from vloop_otel.monitor.store.selection import parse_selection

    return parse_selection(time.time(), loop, since, until, environment, where or ())


def console(*, stderr: bool = False) -> Console:
    """Results go to standard output, the rest to standard error. Markup is off, so users' text stays text."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=140 if piped else None)


def note(message: str) -> None:
    print(printable(message, lines=True), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def directory() -> Path:
    return Path(os.environ.get("VLOOP_DIR") or ".vloop").expanduser()


def server() -> "Client | None":
    """The server in VLOOP_SERVER, through which commands then work."""
    if not (url := os.environ.get("VLOOP_SERVER", "").strip()):
        return None
    from vloop_otel.client import Client

    try:
        return Client(url, os.environ.get("VLOOP_TOKEN"))
    except ValueError as error:
        raise InputError(f"VLOOP_SERVER or VLOOP_TOKEN is wrong. {error}") from None


def require_local() -> None:
    if os.environ.get("VLOOP_SERVER", "").strip():
        raise InputError(
            "This command cannot work through VLOOP_SERVER. Run it where the server runs, with that variable unset."
        )


def store_url() -> str | None:
    return os.environ.get("VLOOP_CLICKHOUSE_URL") or None


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """Yields `advance(done, total)`. The bar shows only on a terminal, and leaves nothing behind."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


def update(store: "Store", settings: "Settings") -> None:
    """Count what has just been written."""
    from vloop_otel.monitor.ingest.inbox import take_inbox
    from vloop_otel.monitor.ingest.watermark import complete_until
    from vloop_otel.monitor.store.derive import refresh

    with progress("Counting runs") as advance:
        take_inbox(store)
        refresh(store, complete_until(store), abandon_after=settings.abandon_after_s, progress=advance)


@contextmanager
def opened(selection: "Selection | None" = None, by: str | None = None) -> Iterator[tuple["Store", "Settings"]]:
    """The user's store and settings, with the journal taken in and every figure up to date.

    A key or a value in `selection` or `by` that no run has is an error.
    """
    require_local()
    from vloop_otel.journal.files import may_hold_events
    from vloop_otel.monitor.settings import load_settings
    from vloop_otel.monitor.store import open_store
    from vloop_otel.monitor.store.queries.keys import require_names

    settings = load_settings()
    with open_store(directory(), store_url()) as store:
        if may_hold_events(directory()):  # the reader is slow to import
            from vloop_otel.monitor.ingest.journal import take_journal

            with progress("Reading the journal"):
                take_journal(store, directory())
        update(store, settings)
        if selection and (selection.matching or by is not None):
            require_names(store, selection, by)
        yield store, settings
