"""`vloop sql`."""

import json
import sys
from typing import Annotated

import typer

from vloop_otel.cli.context import JsonOption, console, directory, note, print_json, store_url, update
from vloop_otel.cli.text import printable, table
from vloop_otel.model.errors import InputError, StoreError


def sql(
    query: Annotated[str, typer.Argument(help="One ClickHouse query, or - to read it from standard input.")],
    as_json: JsonOption = False,
) -> None:
    """Run read-only SQL on the store. Try: SHOW TABLES."""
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
