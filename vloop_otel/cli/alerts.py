"""`vloop backtest`, and how alerts look in the terminal."""

from collections.abc import Sequence
from typing import Any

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
)
from vloop_otel.cli.text import at, printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.units import counted, duration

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
