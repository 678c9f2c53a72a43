"""`vloop demo`."""

import shlex
import shutil
import sysconfig
import time
from pathlib import Path
from typing import Annotated

import typer

from vloop_otel.cli.context import console, note, progress
from vloop_otel.cli.reading.report import print_report, write_page
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import when

_FOLDER = Path("vloop-demo")
_MARKER, _REPORT = ".vloop-demo", "report.html"
_PORT = 4380  # not OTLP's, so that no real program sends its runs to the demo


def demo(
    folder: Annotated[Path, typer.Option("--dir", help="The demo's own folder.")] = _FOLDER,
    serve: Annotated[
        bool, typer.Option("--serve", help="Open it in the console, playing it first if need be.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The console's port. 0 takes any free one.")] = _PORT,
) -> None:
    """Play a simulated incident through the real decorators, store and detectors."""
    played = (folder / _MARKER).exists() and (folder / _REPORT).exists()
    if not (serve and played):
        _play(folder)
    if serve:
        _serve(folder, port)
    else:
        _suggest(folder)


def _play(folder: Path) -> None:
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
        play(folder, now)
    with open_store(folder) as store:
        everything = answers.Question(store, Settings(), now, Selection())
        print_report(out, answers.report(everything, by="environment"))
        write_page(answers.page(everything).document["html"], folder / _REPORT)


def _serve(folder: Path, port: int) -> None:
    """A real server, whose clock goes on from where the demo stopped. It reads no settings and notifies no one."""
    from vloop_otel.monitor.alerts.incident import by_urgency, read_incidents
    from vloop_otel.monitor.alerts.state import last_evaluated
    from vloop_otel.monitor.notify.pager import Pager
    from vloop_otel.monitor.server.app import create_app
    from vloop_otel.monitor.server.listening import listen, local_url, run
    from vloop_otel.monitor.server.monitor import INTERVAL_S, Monitor
    from vloop_otel.monitor.settings import Settings

    settings = Settings.model_validate({"alerts": {"disabled": ["LoopSilent"]}})  # its application has stopped
    with listen("127.0.0.1", port, None) as listener:
        monitor = Monitor(settings, Pager([]), folder, share=True, clock=lambda: time.time() - behind)
        # A round's worth ahead, which is later than any action taken after the last evaluation.
        behind = max(time.time() - (last_evaluated(monitor.store) or time.time()) - INTERVAL_S, 0)
        url = local_url(listener)
        for incident in by_urgency(read_incidents(monitor.store))[:1]:
            note(f"The latest incident: {url}/incidents/{incident.id}")
        note(f"The console: {url}/\nCtrl-C stops it.")
        run(create_app(monitor), listener, monitor, INTERVAL_S)


def _suggest(folder: Path) -> None:
    program, activate = "vloop", ""
    if not shutil.which(program):  # as under `make demo`
        scripts = Path(sysconfig.get_path("scripts"))
        scripts = scripts.relative_to(Path.cwd()) if Path.cwd() in scripts.parents else scripts
        program = str(scripts / program)
        activate = f"  . {shlex.quote(str(scripts / 'activate'))}\n" * (scripts / "activate").exists()
    command = [program, "demo", "--serve", *["--dir", str(folder)] * (folder != _FOLDER)]
    note(
        f"\nTry next:\n"
        f"  open {folder / _REPORT} in a browser\n"
        f"{activate}"
        f"  export VLOOP_DIR={shlex.quote(str(folder))}\n"
        "  vloop backtest                       when each page would have come\n"
        "  vloop report --by tenant             each tenant's figures\n"
        "  vloop compare prompt-v1 prompt-v2    what the new prompt changed\n"
        "  vloop advise                         the retry budget, and what repeats cost\n"
        "  vloop render monitoring              Grafana dashboards and alert rules\n"
        "Then put @vloop.loop, @vloop.generate and @vloop.verify on a loop of your own.\n"
        f"\nTo open the incident in the console:\n  {shlex.join(command)}"
    )


def _prepare(folder: Path) -> None:
    """Start from an empty folder, but never empty one that the demo did not make."""
    try:
        if (folder / _MARKER).exists():
            for name in ("store", "journal"):
                shutil.rmtree(folder / name, ignore_errors=True)
            (folder / _REPORT).unlink(missing_ok=True)  # it is written last, and so shows that the play was whole
        elif folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds files that are not the demo's. Name another folder with --dir.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / _MARKER).touch()
    except OSError as error:
        raise InputError(f"Cannot use {folder}: {error.strerror}. Name another folder with --dir.") from error
