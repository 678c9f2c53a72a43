"""`vloop compare`."""

from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import JsonOption, note
from vloop_otel.cli.selecting import selecting
from vloop_otel.cli.text import printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError

_KINDS = f"loop, {', '.join(reversed(DIMENSION_NAMES))}, attribute or period"
_STYLES = {"worse": "bold red", "better": "bold green", "higher": "bold", "lower": "bold"}


@selecting()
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
    *,
    chosen: Chosen,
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
    gate = {"level": level, "tolerance": tolerance, "gate_on": gate_on}
    answer = ask("compare", chosen, baseline=baseline, candidate=candidate, by=by, **gate)
    found = answer.document
    names = [found[side]["name"] for side in ("baseline", "candidate")]
    if fail_on_regression and baseline is None and found["by"] != "version":
        raise InputError(f"A gate must know which {found['by']} is the baseline. Name it first: {', '.join(names)}.")
    present(answer, as_json, _print)
    if fail_on_regression and found["regression"]:
        note(f"vloop: {names[1]} is a regression, at a level of {level:g}.")
        raise typer.Exit(1)
    if fail_on_regression and found["verdict"] == "too few runs":
        note("vloop: the gate passed only because there are too few runs to judge.")
    elif fail_on_regression and answer.shown["undecided"]:
        note(f"vloop: the gate passed on some of its measures only. {answer.shown['undecided']}")


def _print(out: Console, answer: Answer) -> None:
    found = answer.document
    out.print(printable(found["summary"]), style="bold", soft_wrap=True)
    place = f" in {found['loop']}" if found["loop"] is not None else ""
    out.print()
    for role, side in (("Baseline ", found["baseline"]), ("Candidate", found["candidate"])):
        name = printable(f"{found['by']} {side['name']}{place}, {side['compared_runs']:,} runs")
        out.print(Text.assemble((f"{role}  ", "dim"), name), soft_wrap=True)
    grid = table("", ">Baseline", ">Candidate", ">Change", "Verdict")
    gap, to = " " if out.width >= 135 else "\n", " to " if out.width >= 100 else " to\n"
    for result, row in zip(found["measures"], answer.shown["measures"], strict=True):
        cells = (Text.assemble(value, (f"{gap}({to.join(ends)})" * bool(ends), "dim")) for value, *ends in row["cells"])
        verdict = Text(result["verdict"], _STYLES.get(result["verdict"], "dim"))
        grid.add_row(row["title"] + "*" * result["gated"], *cells, verdict)
    out.print()
    out.print(grid)
    out.print("\nDefects, tokens and time are for one run. Brackets hold 95% intervals. * Gated.", style="dim")
    for line in found["notes"]:
        out.print(line, style="dim", soft_wrap=True)
