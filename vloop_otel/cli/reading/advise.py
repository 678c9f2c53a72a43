"""`vloop advise`."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import JsonOption
from vloop_otel.cli.selecting import selecting
from vloop_otel.cli.text import indented, printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.units import UNKNOWN, duration, percent, times, usd
from vloop_otel.monitor.analysis.intervals import Estimate

Json = dict[str, Any]

_DETAILED_LOOPS = 12
_ATTEMPTS_LISTED = 20
_REASONS_LISTED = 8
_STYLES = {"warning": "bold red", "suggestion": "bold cyan", "note": "dim"}


@selecting()
def advise(as_json: JsonOption = False, *, chosen: Chosen) -> None:
    """The retry budget, what repeats cost, the order of checks, and how far a pass can be trusted."""
    present(ask("advice", chosen), as_json, _print_advice)


def _print_advice(out: Console, answer: Answer) -> None:
    advice = answer.document
    loops = sorted(advice["loops"], key=lambda loop: (loop["findings"][0]["level"] != "warning", -loop["runs"]))
    for loop in loops[:_DETAILED_LOOPS]:
        _print_loop(out, loop, answer.shown["repairs"][loop["loop"]])
    if len(loops) > 1:
        _print_all(out, advice)
    if loops:
        rule = advice["max_attempts_rule"]
        out.print(f"The recommended max_attempts is {rule}. Brackets hold 95% intervals.", style="dim")


def _share(estimate: Json) -> str:
    return Estimate(**estimate).as_percent()


def _print_loop(out: Console, loop: Json, reasons: list[str]) -> None:
    out.print(Text.assemble((printable(loop["loop"]), "bold"), (f"  {loop['runs']:,} runs", "dim")))
    findings = Table.grid(padding=(0, 2))
    findings.add_column(no_wrap=True)
    findings.add_column(overflow="fold", max_width=104)
    for finding in loop["findings"]:
        words = Text.assemble((printable(finding["headline"]), "bold"), "\n", printable(finding["detail"], lines=True))
        findings.add_row(Text(finding["level"], _STYLES[finding["level"]]), words)
    for grid in (findings, _attempts(loop), _caps(loop), _repairs(loop, reasons), _asymmetry(loop), _stages(loop)):
        grid.columns = [column for column in grid.columns if any(cell != UNKNOWN for cell in column.cells)]
        if grid.rows:
            out.print(indented(grid))
    out.print()


def _attempts(loop: Json) -> Table:
    grid = table(">Attempt", ">Reached", ">Accepted", ">Chance", ">Cost", ">Per accepted")
    for row in loop["by_attempt"][:_ATTEMPTS_LISTED]:
        counts = (f"{count:,}" for count in (row["attempt"], row["reached"], row["accepted"]))
        grid.add_row(*counts, _share(row["chance"]), usd(row["usd"]), usd(row["usd_per_accepted"]))
    if len(loop["by_attempt"]) > _ATTEMPTS_LISTED:
        grid.caption = "--json has the later attempts."
    return grid


def _caps(loop: Json) -> Table:
    grid = table(">max_attempts", ">Acceptance", ">Attempts", ">Per run", ">Per accepted", ">p95")
    for cap in loop["caps"][:_ATTEMPTS_LISTED]:
        chosen = cap["max_attempts"] == loop["max_attempts"]
        grid.add_row(
            f"{'* ' * chosen}{cap['max_attempts']}",
            _share(cap["acceptance"]),
            f"{cap['mean_attempts']:.2f}",
            usd(cap["usd_per_run"]),
            usd(cap["usd_per_accepted"]),
            duration(cap["p95_s"]),
            style="bold" if chosen else None,
        )
    if loop["cut_short_runs"]:
        grid.caption = f"{loop['cut_short_runs']:,} runs met a lower cap; those that went on stand in for them."
    return grid


def _repairs(loop: Json, reasons: list[str]) -> Table:
    grid = table(">Retries", ">Repaired by the next", ">Same again", "Reason")
    for repair, reason in zip(loop["repairs"], reasons[:_REASONS_LISTED], strict=False):
        grid.add_row(f"{repair['retries']:,}", _share(repair["rate"]), f"{repair['recurred']:,}", printable(reason))
    return grid


def _asymmetry(loop: Json) -> Table:
    grid = table("One attempt", ">Generating", ">Checking", ">Checking / generating")
    for name, key, show in (("price", "price", usd), ("time", "latency", duration)) if loop["asymmetry"] else ():
        balance = loop["asymmetry"][key]
        if balance["generate"] and balance["verify"]:
            for at, ratio in (("median", balance["median_ratio"]), ("p95", balance["p95_ratio"])):
                sides = (show(side[at]) for side in (balance["generate"], balance["verify"]))
                grid.add_row(f"{name}, {at}", *sides, times(ratio))
    return grid


def _stages(loop: Json) -> Table:
    grid = table("Stage", ">Checks", ">Survive", ">Cost", ">Time")
    for stage in loop["wall"]["stages"] if loop["wall"] else []:
        grid.add_row(
            printable(stage["stage"] or "verify") + " (advisory)" * (not stage["gate"]),
            f"{stage['checks']:,}",
            _share(stage["survival"]),
            usd(stage["usd_per_check"]),
            duration(stage["seconds_per_check"]),
        )
    return grid


def _print_all(out: Console, advice: Json) -> None:
    out.print(f"All {len(advice['loops']):,} loops", style="bold")
    loops = table("Loop", ">Runs", ">max_attempts", "First finding")
    for loop in advice["loops"]:
        first = loop["findings"][0]
        headline = Text(printable(first["headline"]), "red" if first["level"] == "warning" else "")
        loops.add_row(printable(loop["loop"]), f"{loop['runs']:,}", str(loop["max_attempts"] or UNKNOWN), headline)
    out.print(indented(loops))
    total = advice["total"]
    attempts = table(">Attempt", ">Reached", ">Accepted", ">Chance")
    for row in total["by_attempt"][:_ATTEMPTS_LISTED]:
        attempts.add_row(*(f"{count:,}" for count in row.values()), percent(row["accepted"] / row["reached"]))
    out.print(indented(attempts))
    saved, lost = total["stop_on_repeat"].values()
    effect = f"saved {saved:,} attempts and lost {lost:,} accepted runs"
    out.print(indented(f"Stopping at the first repeat would have {effect}."))
    if len(advice["loops"]) > _DETAILED_LOOPS:
        out.print(indented(f"Only {_DETAILED_LOOPS} loops are shown in full. For another, use --loop NAME."))
    out.print()
