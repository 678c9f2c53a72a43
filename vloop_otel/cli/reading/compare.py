"""`vloop compare`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from vloop_otel.cli.context import (
    EnvironmentOption,
    JsonOption,
    LoopOption,
    SinceOption,
    UntilOption,
    WhereOption,
    console,
    note,
    opened,
    print_json,
    select,
)
from vloop_otel.cli.text import printable, table
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import UNKNOWN

if TYPE_CHECKING:
    from vloop_otel.monitor.analysis.compare import Comparison, Result

_KINDS = f"loop, {', '.join(reversed(DIMENSION_NAMES))}, attribute or period"
_STYLES = {"worse": "bold red", "better": "bold green", "higher": "bold", "lower": "bold"}


def compare(
    baseline: Annotated[
        str | None, typer.Argument(help=f"A {_KINDS}. Give an attribute's value; a period is 14d..7d.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Argument(help="Another of the same kind, which is the one on trial.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="What the names are, if unclear: a kind above, or an attribute's key."),
    ] = None,
    loop: LoopOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    environment: EnvironmentOption = None,
    where: WhereOption = None,
    as_json: JsonOption = False,
    fail_on_regression: Annotated[
        bool, typer.Option("--fail-on-regression", help="Exit 1 if the candidate is worse in any gated measure.")
    ] = False,
    level: Annotated[float, typer.Option(help="The chance of a false regression, over all gated measures.")] = 0.05,
    tolerance: Annotated[float, typer.Option(help="Allow a change of this share of the baseline, as in 0.02.")] = 0,
    gate_on: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE", help="Gate only on this, as in mean_attempts. Repeatable.")
    ] = None,
) -> None:
    """Set a candidate beside a baseline, with intervals. With no names: the two variants, or the latest versions."""
    from vloop_otel.monitor.analysis.compare import Gate, build_comparison
    from vloop_otel.monitor.analysis.compare.measures import GATED
    from vloop_otel.monitor.analysis.compare.sides import resolve

    gate = Gate(level, tolerance, gate_on or GATED)
    selection = select(loop, since, until, environment, where)
    names = [name for name in (baseline, candidate) if name is not None]
    with opened(selection) as (store, _):
        sides = resolve(store, names, by, selection, time.time())
        if fail_on_regression and not names and sides.by != "version":
            raise InputError(
                f"A gate must know which {sides.by} is the baseline. Name it first: {', '.join(sides.names)}."
            )
        comparison = build_comparison(store, sides, gate)
    if as_json:
        print_json(comparison.to_json())
    else:
        _print(console(), comparison)
    if fail_on_regression and comparison.regression:
        note(f"vloop: {comparison.sides.names[1]} is a regression, at a level of {level:g}.")
        raise typer.Exit(1)
    if fail_on_regression and comparison.verdict == "too few runs":
        note("vloop: the gate passed only because there are too few runs to judge.")
    elif fail_on_regression and comparison.undecided:
        note(f"vloop: the gate passed on some of its measures only. {comparison.undecided}")


def _print(out: Console, comparison: "Comparison") -> None:
    sides = comparison.sides
    out.print(printable(comparison.summary), style="bold", soft_wrap=True)
    place = f" in {sides.selection.loop}" if sides.selection.loop is not None else ""
    out.print()
    for role, side in zip(("Baseline ", "Candidate"), comparison.sample.sides, strict=True):
        name = printable(f"{sides.by} {side.name}{place}, {side.compared_runs:,} runs")
        out.print(Text.assemble((f"{role}  ", "dim"), name), soft_wrap=True)
    grid = table("", ">Baseline", ">Candidate", ">Change", "Verdict")
    gap, to = " " if out.width >= 135 else "\n", " to " if out.width >= 100 else " to\n"
    for result in comparison.results:
        cells = (Text.assemble(value, (reach and gap + reach, "dim")) for value, reach in _cells(result, to))
        title = result.measure.title + "*" * result.gated
        grid.add_row(title, *cells, Text(result.verdict, _STYLES.get(result.verdict, "dim")))
    out.print()
    out.print(grid)
    out.print("\nDefects, tokens and time are for one run. Brackets hold 95% intervals. * Gated.", style="dim")
    for line in comparison.notes:
        out.print(line, style="dim", soft_wrap=True)


def _cells(result: "Result", to: str) -> list[tuple[str, str]]:
    show, change = result.measure.show, result.measure.show_change
    if result.intervals is None or result.difference is None:
        return [(UNKNOWN if value is None else show(value), "") for value in (*result.values, None)]
    difference, points = result.difference, " pts" * (result.measure.unit == "share")
    return [
        *((show(side.value), f"({show(side.low)}{to}{show(side.high)})") for side in result.intervals),
        (change(difference.value) + points, f"({change(difference.low)}{to}{change(difference.high)})"),
    ]
