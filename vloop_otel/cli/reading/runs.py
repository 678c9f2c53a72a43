"""`vloop runs`."""

from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.text import Text

from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import JsonOption, note
from vloop_otel.cli.reading.show import verdict_of
from vloop_otel.cli.selecting import selecting
from vloop_otel.cli.text import at, printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import usd

_REASON_SHOWN = 80


@selecting()
def runs(
    as_json: JsonOption = False,
    *,
    chosen: Chosen,
    outcome: Annotated[str | None, typer.Option(metavar="WORD", help=f"{', '.join(OUTCOMES)}, or running.")] = None,
    fingerprint: Annotated[str | None, typer.Option(metavar="ID", help="Only runs rejected for this cause.")] = None,
    stuck: Annotated[bool | None, typer.Option("--stuck/--not-stuck", help="Only stuck runs, or none.")] = None,
    sort: Annotated[Literal["newest", "cost", "attempts"], typer.Option(help="The largest comes first.")] = "newest",
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 50,
    cursor: Annotated[str | None, typer.Option(metavar="NEXT", help="Go on where an earlier list ended.")] = None,
) -> None:
    """List runs. Open ones show their attempts and spend so far."""
    wanted = {"outcome": outcome, "fingerprint": fingerprint, "stuck": stuck}
    present(ask("runs", chosen, sort=sort, limit=limit, cursor=cursor, **wanted), as_json, _print)


def _print(out: Console, answer: Answer) -> None:
    if not (listed := answer.document["runs"]):
        return
    grid = table("Run", "Loop", "Started (UTC)", "Outcome", ">Attempts", ">Cost", "Last rejection")
    grid.columns[0].no_wrap = True  # so that it can be pasted into `vloop show`
    for run in listed:
        place = run["loop"] + f" [{run['environment']}]" * bool(run["environment"])
        reason = run["template"] or run["fingerprint"]
        grid.add_row(
            printable(run["run_id"]),
            printable(place),
            at(run["started_at"]).removesuffix(" UTC"),
            Text.assemble(verdict_of(run["outcome"]), ", stuck" * run["stuck"]),
            f"{run['attempts']:,}",
            usd(run["usd"]),
            printable(reason if len(reason) <= _REASON_SHOWN else f"{reason[: _REASON_SHOWN - 3]}..."),
        )
    if out.width < 110:
        del grid.columns[-1]
    out.print(grid)
    if cursor := answer.document["next"]:
        note(f"For more, add: --cursor {cursor}")
