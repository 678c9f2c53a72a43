"""`vloop collector`."""

import time
from typing import Annotated

import typer

from vloop_otel.cli.context import SinceOption, note, opened, progress, require_local, update
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_time

_PRINTING = "For printed SQL; otherwise read from the store"


def collector(
    table: Annotated[str, typer.Option(metavar="DATABASE.TABLE", help="The Collector's table.")] = "otel.otel_logs",
    install: Annotated[bool, typer.Option("--install", help="Create or update the view in the store.")] = False,
    backfill: Annotated[bool, typer.Option("--backfill", help="Copy the events that the table already has.")] = False,
    since: SinceOption = None,
    remove: Annotated[bool, typer.Option("--remove", help="Drop the view. Stored events stay.")] = False,
    database: Annotated[
        str | None, typer.Option(metavar="NAME", help="The store's database, if not vloop.", rich_help_panel=_PRINTING)
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="The store's cluster.", rich_help_panel=_PRINTING)
    ] = None,
    json_attributes: Annotated[
        bool, typer.Option("--json-attributes", help="The exporter has `json: true`.", rich_help_panel=_PRINTING)
    ] = False,
) -> None:
    """Feed the store from the Collector's ClickHouse logs table. With no action, print the SQL."""
    if install or backfill or remove:
        require_local()
    from vloop_otel.monitor.ingest.backfill import backfill as copy_events
    from vloop_otel.monitor.store import feed as feeds

    feed = feeds.Feed(table, database or "vloop", cluster, "JSON" if json_attributes else "")
    start = parse_time(since, time.time())
    if start is not None and not backfill:
        raise InputError("--since limits a backfill. Add --backfill.")
    if remove and (install or backfill):
        raise InputError("--remove cannot go with --install or --backfill.")
    if not (install or backfill or remove):
        for statement in filter(None, (feed.declare_text(), *map(feed.create, feeds.FED))):
            print(f"{statement};")
        return
    if database or cluster or json_attributes:
        raise InputError(
            "--database, --cluster and --json-attributes only shape printed SQL. Set VLOOP_CLICKHOUSE_URL."
        )

    with opened() as (store, settings):
        if remove:
            feeds.remove(store, table)
            print(f"The store is no longer fed from {table}.")
            return
        feed = feeds.feed_for(store, table)
        if install:
            if feed.declare_text():
                note(f"Declaring vloop's text attributes in {table}, which rewrites its LogAttributes column once.")
            feeds.install(store, feed)
            print(f"New records in {table} now reach the store.")
        if not backfill:
            return
        with progress("Copying events") as advance:
            copied = copy_events(store, feed, start or 0, advance)
        update(store, settings)
    print(f"Events copied from {table}: {copied.events:,}. Any that the store already had count once.")
    if copied.malformed:
        note(f"Malformed records left out: {copied.malformed:,}. Check that no processor changes vloop.* attributes.")
    if copied.newer:
        note(f"Records of a later release left out: {copied.newer:,}. Upgrade vloop-otel, then run this again.")
