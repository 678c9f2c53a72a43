"""`vloop import`."""

import re
import sys
import time
from contextlib import ExitStack
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

import typer

from vloop_otel.cli.context import JsonOption, note, opened, print_json, progress, require_local, update
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted

if TYPE_CHECKING:
    from vloop_otel.monitor.transfer.importing.ledger import Ledger


def import_files(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE...", help="JSON Lines, JSON, CSV or Parquet, gzipped or not. - is standard input."
        ),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="FIELD=COLUMN", help="Read a field from a column or a path (a.b). FIELD= reads none."
        ),
    ] = None,
    loop: Annotated[str | None, typer.Option("--loop", metavar="NAME", help="Put every row in this loop.")] = None,
    environment: Annotated[str | None, typer.Option(metavar="NAME", help="Put every row in this environment.")] = None,
    attribute: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Keep a column as an attribute of its run. KEY=COLUMN renames it."),
    ] = None,
    id_prefix: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Put this before each run id. It may hold {file}, {loop} and {environment}."),
    ] = "",
    zero_based: Annotated[bool, typer.Option("--zero-based", help="The file counts attempts from 0.")] = False,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="How to read a date such as 03/04/2026.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="How to read a number such as 1,234.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of times without an offset, as Europe/Paris. Default: UTC.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="As cp1250. Default: detected.")] = None,
    price: Annotated[bool, typer.Option("--price", help="Fill in missing costs from the model and tokens.")] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Take the good rows, and count the bad.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Load existing attempt logs, or labels.

    One attempt a row, with run_id, loop, attempt (from 1) and accepted. Optional: reason, ts, model, task, version,
    variant, environment, stage, candidate_sha, cost_usd, input_tokens, output_tokens, duration_s, correct. A file of
    only run_id and correct holds labels. Importing a file twice changes nothing.
    """
    require_local()
    from vloop_otel.monitor.transfer.importing.columns import parse_attributes, parse_mapping
    from vloop_otel.monitor.transfer.importing.load import read_files
    from vloop_otel.monitor.transfer.importing.source import ImportOptions, argument
    from vloop_otel.monitor.transfer.importing.values import option_name

    if not files and sys.stdin.isatty():
        raise InputError("Name a file, as in `vloop import attempts.csv`, or pipe one in.")
    options = ImportOptions(
        mapping=parse_mapping([argument(pair) for pair in mapping or []])
        | parse_attributes([argument(column) for column in attribute or []]),
        loop=None if loop is None else option_name("--loop", loop),
        environment=None if environment is None else option_name("--environment", environment),
        id_prefix=id_prefix and option_name("--id-prefix", id_prefix),
        zero_based=zero_based,
        date_order=date_order,
        decimal=decimal,
        timezone=None if timezone is None else _zone(timezone),
        encoding=encoding and _encoding(encoding),
        price=price,
        skip_bad=skip_bad,
    )
    with ExitStack() as stack:
        with progress("Reading") as advance:
            rows = stack.enter_context(read_files(files or ["-"], options, advance))
        store, settings = stack.enter_context(opened())
        with progress("Storing") as advance:
            ledger = rows.save(store, time.time(), advance)
        update(store, settings)
    _summarize(ledger, as_json=as_json)


def _zone(name: str) -> tzinfo | None:
    try:
        if re.fullmatch(r"[+-]\d\d(:?\d\d)?", name):
            return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo
        return ZoneInfo("UTC" if name.upper() in ("UTC", "Z") else name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {name!r} is unknown. Write it as Europe/Paris, UTC or +05:30.") from None


def _encoding(name: str) -> str:
    try:
        b"\xff\xfe\x00\x00".decode(name, "replace")
    except (LookupError, ValueError):
        raise InputError(f"--encoding {name!r} is unknown. Write it as utf-8, utf-16, cp1252 or shift_jis.") from None
    return name


def _summarize(ledger: "Ledger", *, as_json: bool) -> None:
    for line in ledger.notes:
        note(line)
    for example in ledger.examples:
        note(f"Skipped {example}")
    if ledger.skipped > len(ledger.examples):
        note(f"... and {ledger.skipped - len(ledger.examples):,} more.")
    if as_json:
        counts = ("attempts", "runs", "labels", "already_stored", "skipped", "expired")
        print_json({name: getattr(ledger, name) for name in counts} | {"loops": sorted(ledger.loops)})
        return
    taken = []
    if ledger.attempts:
        runs, loops = counted(ledger.runs, "run"), counted(len(ledger.loops), "loop")
        taken.append(f"{counted(ledger.attempts, 'attempt')} of {runs} in {loops}")
    if ledger.labels:
        taken.append(counted(ledger.labels, "label"))
    sentences = [f"Imported {', and '.join(taken) or 'nothing new'}."]
    if ledger.already_stored:
        sentences.append(f"Already stored: {counted(ledger.already_stored, 'attempt')}.")
    if ledger.skipped:
        sentences.append(f"Skipped {counted(ledger.skipped, 'bad row')}.")
    print(" ".join(sentences))
    if taken:
        note("Next: `vloop report`, or `vloop backtest` for the alerts that this history would have raised.")
