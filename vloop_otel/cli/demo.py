"""`vloop demo`."""

import shlex
import shutil
import time
from pathlib import Path
from typing import Annotated

import typer

from vloop_otel.cli.context import console, note, progress
from vloop_otel.cli.reading.report import print_report, write_page
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import when

_MARKER = ".vloop-demo"


def demo(
    folder: Annotated[Path, typer.Option("--dir", help="The demo's own folder.")] = Path("vloop-demo"),
) -> None:
    """Play a simulated incident through the real decorators, store and detectors."""
    from vloop_otel.demo import COLUMN_RENAME, PROMPT_CHANGE, TENANT, TENANT_TRIGGER, play
    from vloop_otel.monitor import answers
    from vloop_otel.monitor.settings import Settings
    from vloop_otel.monitor.store import open_store
    from vloop_otel.monitor.store.selection import Selection

    _prepare(folder)
    now, out = time.time(), console()
    out.print("A week of a text-to-SQL loop with three tenants, in production and in staging", style="bold")
    out.print(
        "The generator is SIMULATED (seeded, no model is called) and the clock is wound forward.\n"
        "The verifier (SQLite), the decorators, the store (ClickHouse) and the detectors are real.\n"
        "Staging tries a draft prompt and does worse all week. It has its own baseline, so it pages no one.\n"
        "In production:\n"
        f"  {when(now - PROMPT_CHANGE)}  a shorter prompt ships, without the table's constraints\n"
        f"  {when(now - TENANT_TRIGGER)}  one tenant, {TENANT}, adds a trigger that refuses every change\n"
        f"  {when(now - COLUMN_RENAME)}  a migration renames orders.total_cents\n"
        "The detectors know of none of these.\n"
    )
    with progress("Playing the week"):
        play(folder, now=now)
    with open_store(folder) as store:
        everything = answers.Question(store, Settings(), now, Selection())
        print_report(out, answers.report(everything, by="environment"))
        write_page(answers.page(everything).document["html"], folder / "report.html")
    note(
        f"\nTry next:\n"
        f"  open {folder / 'report.html'} in a browser\n"
        f"  export VLOOP_DIR={shlex.quote(str(folder))}\n"
        "  vloop backtest                       when each page would have come\n"
        "  vloop report --by tenant             each tenant's figures\n"
        "  vloop compare prompt-v1 prompt-v2    what the new prompt changed\n"
        "  vloop advise                         the retry budget, and what repeats cost\n"
        "  vloop render monitoring              Grafana dashboards and alert rules\n"
        "Then put @vloop.loop, @vloop.generate and @vloop.verify on a loop of your own."
    )


def _prepare(folder: Path) -> None:
    """Start from an empty folder, but never empty one that the demo did not make."""
    try:
        if (folder / _MARKER).exists():
            for name in ("store", "journal"):
                shutil.rmtree(folder / name, ignore_errors=True)
        elif folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds files that are not the demo's. Name another folder with --dir.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / _MARKER).touch()
    except OSError as error:
        raise InputError(f"Cannot use {folder}: {error.strerror}. Name another folder with --dir.") from error
