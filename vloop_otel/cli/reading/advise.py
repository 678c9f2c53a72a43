"""`vloop advise`."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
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
from vloop_otel.cli.reading.report import why_empty
from vloop_otel.cli.text import indented, printable, table
from vloop_otel.model.units import UNKNOWN, duration, percent, times, usd

if TYPE_CHECKING:
    from vloop_otel.monitor.analysis.advice import Advice, LoopAdvice

_DETAILED_LOOPS = 12
_ATTEMPTS_LISTED = 20
_REASONS_LISTED = 8
_STYLES = {"warning": "bold red", "suggestion": "bold cyan", "note": "dim"}


def advise(
    as_json: JsonOption = False,
    loop: LoopOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    environment: EnvironmentOption = None,
    where: WhereOption = None,
) -> None:
    """The retry budget, what repeats cost, the order of checks, and how far a pass can be trusted."""
    from vloop_otel.monitor.analysis.advice import build_advice
    from vloop_otel.monitor.analysis.advice.budget import RULE
    from vloop_otel.monitor.store.queries.advice import Scope

    selection = select(loop, since, until, environment, where)
    with opened(selection) as (store, _):
        advice = build_advice(Scope(store, selection))
        if not advice.loops:
            note(why_empty(store, selection))
    if as_json:
        print_json(advice.to_json())
    elif advice.loops:
        out = console()
        loops = sorted(advice.loops, key=lambda loop: (loop.findings[0].level != "warning", -loop.budget.runs))
        for one in loops[:_DETAILED_LOOPS]:
            _print_loop(out, one)
        if len(loops) > 1:
            _print_all(out, advice)
        out.print(f"The recommended max_attempts is {RULE}. Brackets hold 95% intervals.", style="dim")


def _print_loop(out: Console, loop: "LoopAdvice") -> None:
    out.print(Text.assemble((printable(loop.loop), "bold"), (f"  {loop.budget.runs:,} runs", "dim")))
    findings = Table.grid(padding=(0, 2))
    findings.add_column(no_wrap=True)
    findings.add_column(overflow="fold", max_width=104)
    for finding in loop.findings:
        words = Text.assemble((printable(finding.headline), "bold"), "\n", printable(finding.detail, lines=True))
        findings.add_row(Text(finding.level, _STYLES[finding.level]), words)
    for grid in (findings, _attempts(loop), _caps(loop), _repairs(loop), _asymmetry(loop), _stages(loop)):
        grid.columns = [column for column in grid.columns if any(cell != UNKNOWN for cell in column.cells)]
        if grid.rows:
            out.print(indented(grid))
    out.print()


def _attempts(loop: "LoopAdvice") -> Table:
    grid = table(">Attempt", ">Reached", ">Accepted", ">Chance", ">Cost", ">Per accepted")
    for row in loop.budget.by_attempt[:_ATTEMPTS_LISTED]:
        counts = (f"{count:,}" for count in (row.attempt, row.reached, row.accepted))
        grid.add_row(*counts, row.chance.as_percent(), usd(row.usd), usd(row.usd_per_accepted))
    if len(loop.budget.by_attempt) > _ATTEMPTS_LISTED:
        grid.caption = "--json has the later attempts."
    return grid


def _caps(loop: "LoopAdvice") -> Table:
    grid = table(">max_attempts", ">Acceptance", ">Attempts", ">Per run", ">Per accepted", ">p95")
    for cap in loop.budget.caps[:_ATTEMPTS_LISTED]:
        chosen = cap.max_attempts == loop.budget.max_attempts
        grid.add_row(
            f"{'* ' * chosen}{cap.max_attempts}",
            cap.acceptance.as_percent(),
            f"{cap.mean_attempts:.2f}",
            usd(cap.usd_per_run),
            usd(cap.usd_per_accepted),
            duration(cap.p95_s),
            style="bold" if chosen else None,
        )
    if loop.budget.cut_short_runs:
        grid.caption = f"{loop.budget.cut_short_runs:,} runs met a lower cap; those that went on stand in for them."
    return grid


def _repairs(loop: "LoopAdvice") -> Table:
    grid = table(">Retries", ">Repaired by the next", ">Same again", "Reason")
    for repair in loop.repairs[:_REASONS_LISTED]:
        grid.add_row(f"{repair.retries:,}", repair.rate.as_percent(), f"{repair.recurred:,}", printable(repair.name))
    return grid


def _asymmetry(loop: "LoopAdvice") -> Table:
    grid = table("One attempt", ">Generating", ">Checking", ">Checking / generating")
    parts = (("price", loop.asymmetry.price, usd), ("time", loop.asymmetry.latency, duration)) if loop.asymmetry else ()
    for name, balance, show in parts:
        if balance.generate and balance.verify:
            for at, ratio in (("median", balance.median_ratio), ("p95", balance.p95_ratio)):
                sides = (show(getattr(side, at)) for side in (balance.generate, balance.verify))
                grid.add_row(f"{name}, {at}", *sides, times(ratio))
    return grid


def _stages(loop: "LoopAdvice") -> Table:
    grid = table("Stage", ">Checks", ">Survive", ">Cost", ">Time")
    for stage in loop.wall.stages if loop.wall else []:
        grid.add_row(
            printable(stage.stage or "verify") + " (advisory)" * (not stage.gate),
            f"{stage.checks:,}",
            stage.survival.as_percent(),
            usd(stage.usd_per_check),
            duration(stage.seconds_per_check),
        )
    return grid


def _print_all(out: Console, advice: "Advice") -> None:
    out.print(f"All {len(advice.loops):,} loops", style="bold")
    loops = table("Loop", ">Runs", ">max_attempts", "First finding")
    for loop in advice.loops:
        first, budget = loop.findings[0], loop.budget
        headline = Text(printable(first.headline), "red" if first.level == "warning" else "")
        loops.add_row(printable(loop.loop), f"{budget.runs:,}", str(budget.max_attempts or UNKNOWN), headline)
    out.print(indented(loops))
    total = advice.total
    attempts = table(">Attempt", ">Reached", ">Accepted", ">Chance")
    for row in total["by_attempt"][:_ATTEMPTS_LISTED]:
        attempts.add_row(*(f"{count:,}" for count in row.values()), percent(row["accepted"] / row["reached"]))
    out.print(indented(attempts))
    saved, lost = total["stop_on_repeat"].values()
    effect = f"saved {saved:,} attempts and lost {lost:,} accepted runs"
    out.print(indented(f"Stopping at the first repeat would have {effect}."))
    if len(advice.loops) > _DETAILED_LOOPS:
        out.print(indented(f"Only {_DETAILED_LOOPS} loops are shown in full. For another, use --loop NAME."))
    out.print()
