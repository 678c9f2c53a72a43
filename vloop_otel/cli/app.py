"""The list of commands, and how their errors end."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from vloop_otel.cli.context import note
from vloop_otel.core.errors import InputError, StoreError

app = typer.Typer(
    name="vloop",
    help="Monitoring for verification loops. New here? Try `vloop demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

# Each command is `module:function` in this package, in the order of the help page.
COMMANDS = {
    "demo": "demo:demo",
    "report": "report:report",
    "check": "check:check",
    "backtest": "alerts:backtest",
    "accept": "alerts:accept",
    "serve": "serve:serve",
    "test-page": "check:test_page",
    "doctor": "doctor:doctor",
    "advise": "advise:advise",
    "compare": "compare:compare",
    "show": "show:show",
    "import": "importing:import_files",
    "export": "export:export",
    "sql": "sql:sql",
    "render": "render:render",
    "collector": "collector:collector",
}
for _name, _target in COMMANDS.items():
    _module, _function = _target.split(":")
    try:
        app.command(_name)(getattr(__import__(f"vloop_otel.cli.{_module}", fromlist=["*"]), _function))
    except Exception as _error:  # until every command exists
        if _name in sys.argv:
            raise


def _print_version(asked: bool) -> None:
    if asked:
        print(version("vloop-otel"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)  # its errors reach us as exceptions


def run() -> None:
    try:
        app(prog_name="vloop")
    except (InputError, StoreError) as error:
        note(f"vloop: {error}")
        sys.exit(2)
    except BrokenPipeError:  # as in `vloop export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
