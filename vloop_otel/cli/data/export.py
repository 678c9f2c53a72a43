"""`vloop export`."""

import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, Literal, cast

import typer

from vloop_otel.cli.asking import LONGEST_WAIT_S, Chosen
from vloop_otel.cli.context import (
    EnvironmentOption,
    LoopOption,
    SinceOption,
    UntilOption,
    WhereOption,
    note,
    opened,
    progress,
    server,
)
from vloop_otel.model.answer import FROM_COMMAND, ROW_COUNT
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted

if TYPE_CHECKING:
    from vloop_otel.client import Client

Format = Literal["parquet", "jsonl"]
_FORMATS: dict[str, Format] = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def export(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="A .parquet, .jsonl or .jsonl.gz file. Default: standard output.")
    ] = "-",
    import_format: Annotated[
        bool, typer.Option("--import-format", help="One row an attempt, for `vloop import`.")
    ] = False,
    file_format: Annotated[
        Format | None, typer.Option("--format", help="Default: as FILE's name says; jsonl on standard output.")
    ] = None,
    loop: LoopOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    environment: EnvironmentOption = None,
    where: WhereOption = None,
    verdict: Annotated[
        Literal["accepted", "rejected", "unverified"] | None, typer.Option(help="Only candidates with this verdict.")
    ] = None,
) -> None:
    """Write one row a candidate to Parquet or JSON Lines, or one an attempt in the import format."""
    if import_format and verdict:
        raise InputError("--verdict would leave attempts out of their runs. Use it without --import-format.")
    file_format = file_format or _format_of(file)
    if file == "-" and file_format == "parquet" and sys.stdout.isatty():
        raise InputError("Parquet cannot be shown on a terminal. Name a file, as in `vloop export runs.parquet`.")
    chosen = Chosen(loop, since, until, environment, where)
    with _writing(file) as output, ExitStack() as stack:
        if client := server():
            options = {"format": file_format, "import_format": import_format, "verdict": verdict}
            written = _download(client, chosen.params() | options, output)
        else:
            from vloop_otel.monitor.transfer.export import Export

            store, _ = stack.enter_context(opened(selection := chosen.selection()))
            # A progress bar would be drawn over rows that go to the same terminal.
            shares_terminal = file == "-" and sys.stdout.isatty()
            advance = () if shares_terminal else (stack.enter_context(progress("Exporting")),)
            written = Export(store, selection, import_format, verdict).write(output, file_format, *advance)
    note(f"Exported {counted(written, 'attempt' if import_format else 'candidate')}{f' to {file}' * (file != '-')}.")
    if not written:
        note("No ended run matches. `vloop report` lists the loops that are stored.")


def _download(client: "Client", params: dict[str, Any], output: IO[bytes]) -> int:
    client.timeout = LONGEST_WAIT_S
    with client.open("GET", "/export", params, headers={FROM_COMMAND: "1"}) as response:
        if not (rows := response.getheader(ROW_COUNT, "")).isdecimal():
            raise InputError(f"{client.url} does not answer as `vloop serve` does. Check VLOOP_SERVER.")
        while True:
            try:
                if not (piece := response.read(2**20)) and response.length:
                    raise IncompleteRead(b"", response.length)
            except (OSError, HTTPException) as error:
                raise InputError(f"The export from {client.url} broke off. Try again.") from error
            if not piece:
                return int(rows)
            output.write(piece)


def _format_of(file: str) -> Format:
    suffix = Path(file.lower().removesuffix(".gz")).suffix
    if file != "-" and suffix not in _FORMATS:
        raise InputError(f"End the name {file} in .parquet, .jsonl or .jsonl.gz, or add --format parquet or jsonl.")
    return _FORMATS.get(suffix, "jsonl")


@contextmanager
def _writing(file: str) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all, so a failed export leaves an earlier one as it was."""
    if file == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        in_place = Path(file).exists() and not Path(file).is_file()  # a pipe or a device
        path = Path(file) if in_place else Path(file).resolve()
        draft = path if in_place else path.with_name(f".vloop-export-{os.getpid()}")
        try:
            with ExitStack() as stack:
                output: IO[bytes] = stack.enter_context(draft.open("wb"))
                if not in_place and path.exists():
                    draft.chmod(path.stat().st_mode)
                if file.lower().endswith(".gz"):
                    output = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 3, output)))
                yield output
            if not in_place:
                draft.replace(path)
        finally:
            if not in_place:
                draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror or error}. Choose another place.") from error
