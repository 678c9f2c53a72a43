"""Runs one command, whose options typer reads from its function's signature."""

import logging
from collections.abc import Mapping
from importlib import import_module

import typer

from vloop_otel.cli.context import note
from vloop_otel.model.errors import InputError, StoreError


def load(commands: Mapping[str, str]) -> typer.Typer:
    """The parser of these commands, each given as "module:function"."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    for name, target in commands.items():
        module, _, function = target.partition(":")
        app.command(name)(getattr(import_module(f"{__package__}.{module}"), function))
    return app


def invoke(name: str, target: str, args: list[str]) -> int:
    """The exit code. Errors that the user can fix are printed alone; the rest are raised."""
    logging.basicConfig(format="%(message)s")
    for library in ("clickhouse_connect", "urllib3"):  # their errors reach us as exceptions
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return typer.main.get_command(load({name: target})).main(args, f"vloop {name}", standalone_mode=False) or 0
    except (InputError, StoreError) as error:
        note(f"vloop: {error}")
    except Exception as error:
        if not hasattr(error, "show"):  # typer's usage errors have no public base class in every version
            raise
        error.show()
    return 2
