"""`vloop backtest` and `vloop accept`, and how alerts look in the terminal."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import (
    EnvironmentOption,
    JsonOption,
    LoopOption,
    SinceOption,
    WhereOption,
    note,
    opened,
    select,
)
from vloop_otel.cli.text import at, printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted, duration, parse_time, when

WHERE_RUNBOOKS_ARE = "To read the runbook, use `vloop report --html FILE`, or open /runbooks on `vloop serve`."


def backtest(
    as_json: JsonOption = False,
    loop: LoopOption = None,
    since: SinceOption = None,
    environment: EnvironmentOption = None,
    where: WhereOption = None,
) -> None:
    """The alerts that stored history would have raised, each from its past alone. Notifies no one.

    Whole loops are replayed. --where then keeps the alerts whose segment matches, or that concern the whole loop.
    """
    present(ask("backtest", Chosen(loop, since, None, environment, where)), as_json, _print_backtest)


def accept(
    loop: Annotated[str, typer.Argument(help="The loop whose present level is intended.")],
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Where the new baseline starts. Default: with the change, at most 24h ago."),
    ] = None,
    environment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one. Default: those with such an alert, or else all.")
    ] = None,
) -> None:
    """Take a loop's present level as normal: resolve its alerts and learn a new baseline."""
    from vloop_otel.monitor.alerts import state
    from vloop_otel.monitor.analysis.alerts import concerning
    from vloop_otel.monitor.detect import evaluate
    from vloop_otel.monitor.store.queries.keys import require_names

    now, selection = time.time(), select(loop, environment=environment)
    start = parse_time(since, now)
    if start is not None and start > now:
        raise InputError(f"--since is in the future ({when(start)}). Give the time at which the change was made.")
    with opened() as (store, _):
        require_names(store, selection)
        normal, ended = evaluate.accept(store, loop, now, start, environment)
        left = [alert for alert in concerning(store, selection, state.firing(store), now) if alert.loop == loop]
    print(
        printable(
            f"The baseline of {loop}{f' in {environment}' if environment else ''} now starts at {when(normal.since)}."
        )
    )
    for alert in ended:
        print(printable(f"Resolved {alert.name}: {alert.summary}"))
    for alert in left:
        note(f"{alert.name} still fires: it rests on a fixed limit. Fix the cause, or disable it in vloop.toml.")


def print_incidents(out: Console, incidents: Sequence[dict[str, Any]]) -> None:
    """Each with the alerts that followed under the one that led."""
    for first in incidents:
        colour = {"page": "red", "ticket": "yellow", "resolved": "green"}[first["state"]]
        silenced = f"  silenced until {at(until)}" if (until := first.get("silenced_until")) else ""
        out.print(
            Text.assemble(
                (f" {first['state'].upper()} ", f"bold reverse {colour}"),
                (f" {first['name']}  {printable(first['loop'])}", "bold"),
                ("".join(f"  {printable(tag)}" for tag in _tags(first)), "cyan"),
                (f"  fired {at(first['fired_at'])}", "dim"),
                (silenced, "yellow"),
            )
        )
        lines = first["summary"], *first["explanation"].splitlines(), *first["also"]
        out.print(Padding("\n".join(map(printable, lines)), (0, 0, 1, 2), expand=False))


def _tags(alert: dict[str, Any]) -> list[str]:
    segment = [f"{key}={value}" for key, value in (alert["segment"] or {}).items()]
    return [f"[{alert['environment']}]", *segment] if alert["environment"] else segment


def _print_backtest(out: Console, answer: Answer) -> None:
    incidents, explained, loops, runs = (answer.shown[key] for key in ("incidents", "explained", "loops", "runs"))
    if not loops:
        return
    if incidents:
        grid = table("Fired", "Kind", "Alert", ">Lasted", "Summary")
        for first in incidents:
            grid.add_row(
                at(first["fired_at"]),
                first["severity"],
                "\n".join(["\n+ ".join(first["names"]), *map(printable, _tags(first))]),
                "to the end" if first["lasted_s"] is None else duration(first["lasted_s"]),
                printable(first["summary"]),
            )
        out.print(grid)
        out.print()
    print_incidents(out, explained)
    pages = sum(first["severity"] == "page" for first in incidents)
    counts = (pages, "page"), (len(incidents) - pages, "ticket"), (runs, "run"), (loops, "loop")
    out.print("{} and {} from {} of {}.".format(*(counted(*each) for each in counts)))
    if pages > len(explained):
        note(f"The latest {len(explained)} pages are explained above. For the others, use --loop NAME or --json.")
