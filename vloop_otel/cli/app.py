"""The list of commands, and how their errors end."""

import logging
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from vloop_otel.cli import (
    advise,
    alerts,
    check,
    collector,
    compare,
    demo,
    doctor,
    export,
    importing,
    rebuild,
    render,
    report,
    serve,
    show,
    sql,
)
from vloop_otel.cli.context import note
from vloop_otel.model.errors import InputError, StoreError

app = typer.Typer(
    name="vloop",
    help="Monitoring for verification loops. New here? Try `vloop demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "report": report.report,
    "check": check.check,
    "backtest": alerts.backtest,
    "accept": alerts.accept,
    "serve": serve.serve,
    "test-page": check.test_page,
    "doctor": doctor.doctor,
    "advise": advise.advise,
    "compare": compare.compare,
    "show": show.show,
    "import": importing.import_files,
    "export": export.export,
    "sql": sql.sql,
    "rebuild": rebuild.rebuild,
    "render": render.render,
    "collector": collector.collector,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("vloop-otel"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    logging.basicConfig(format="%(message)s")
    for library in ("clickhouse_connect", "urllib3"):  # their errors reach us as exceptions
        logging.getLogger(library).setLevel(logging.CRITICAL)


def run() -> None:
    try:
        app(prog_name="vloop")
    except (InputError, StoreError) as error:
        note(f"vloop: {error}")
        sys.exit(2)
    except BrokenPipeError:  # as in `vloop export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
