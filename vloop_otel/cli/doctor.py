"""`vloop doctor`."""

import time

import typer
from rich.table import Column, Table
from rich.text import Text

from vloop_otel.cli.context import JsonOption, console, directory, print_json, progress, store_url
from vloop_otel.cli.text import printable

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
