"""`vloop doctor`, `vloop sql` and `vloop rebuild`."""

import json
import sys
import time
from dataclasses import asdict
from typing import Annotated

import typer
from rich.table import Column, Table
from rich.text import Text

from vloop_otel.cli.context import (
    JsonOption,
    console,
    directory,
    note,
    print_json,
    progress,
    require_local,
    store_url,
    update,
)
from vloop_otel.cli.text import printable, table
from vloop_otel.model.errors import InputError, StoreError
from vloop_otel.model.units import counted, listed, when

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def doctor(as_json: JsonOption = False) -> None:
    """Say what is wrong between your loops and a pager, and how to fix it. Exits with 1 on a problem."""
    from vloop_otel.monitor.doctor import diagnose

    with progress("Looking"):
        findings = list(diagnose(directory(), store_url(), time.time()))
    if as_json:
        keys = ("area", "status", "message", "mend")  # as released
        print_json({"findings": [dict(zip(keys, finding, strict=True)) for finding in findings]})
    else:
        grid = Table.grid(Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
        for area, status, message, fix in findings:
            words = Text.assemble(printable(message, lines=True), (f"\n{printable(fix)}" if fix else "", "cyan"))
            grid.add_row(Text(status, _STYLES[status]), area, words)
        console().print(grid)
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)


def sql(
    query: Annotated[str, typer.Argument(help="One ClickHouse query, or - to read it from standard input.")],
    as_json: JsonOption = False,
) -> None:
    """Run read-only SQL on the store. Try: SHOW TABLES."""
    require_local()
    from vloop_otel.monitor.ingest.journal import take_journal
    from vloop_otel.monitor.settings import load_settings
    from vloop_otel.monitor.store import open_store

    query = (sys.stdin.read() if query == "-" else query).strip().rstrip("; \n")
    if not query:
        raise InputError("The query is empty. Try: vloop sql 'SHOW TABLES'")
    settings = load_settings()
    with open_store(directory(), store_url()) as store:
        try:
            take_journal(store, directory())
            update(store, settings)
        except (StoreError, OSError) as error:  # this is the command with which to find out why
            note(f"`runs` and the rollups may be wrong or out of date. {error}")
        try:
            result = json.loads(store.read_only(query, "JSONCompact") or '{"meta": [], "data": []}')
        except StoreError as error:
            if "READONLY" in str(error):
                raise InputError("vloop sql only reads. Use SELECT, SHOW, DESCRIBE or EXPLAIN.") from error
            if "(UNKNOWN_" in str(error):
                raise InputError(f"{error}\nTo see the names, try SHOW TABLES or DESCRIBE runs.") from error
            raise
    names = [column["name"] for column in result["meta"]]
    if as_json:
        print_json([dict(zip(names, row, strict=True)) for row in result["data"]])
        return
    numeric = [any(isinstance(row[at], int | float) for row in result["data"]) for at in range(len(names))]
    grid = table(*(">" * right + printable(name) for name, right in zip(names, numeric, strict=True)))
    for row in result["data"]:
        grid.add_row(*(printable(cell if isinstance(cell, str) else json.dumps(cell), lines=True) for cell in row))
    console().print(grid)
    if not result["data"]:
        note("No rows.")


def rebuild(as_json: JsonOption = False) -> None:
    """Derive runs and rollups again from the stored events, as after damage to the store."""
    require_local()
    from vloop_otel.monitor.ingest.watermark import complete_until
    from vloop_otel.monitor.settings import load_settings
    from vloop_otel.monitor.store import open_store
    from vloop_otel.monitor.store.rebuild import rebuild

    settings = load_settings()
    with open_store(directory(), store_url()) as store, progress("Rebuilding") as advance:
        done = rebuild(store, complete_until(store), settings.abandon_after_s, advance)
    if as_json:
        print_json(asdict(done))
    else:
        console().print(f"Rebuilt the figures of {counted(done.runs, 'run')}.")
    if done.kept_before:
        note(f"Events before {when(done.kept_before)} have expired, so the rollups of that time were kept.")
    if done.lost_tables:
        note(f"Some rows of {listed(done.lost_tables)} may be lost for good. Only a backup can bring them back.")
    if "events" in done.lost_tables:
        note("Runs whose events are lost still count, but `show`, `export`, `advise` and `compare` miss their steps.")
