"""`vloop report`, and how figures look in the terminal."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from vloop_otel.cli.alerts import WHERE_RUNBOOKS_ARE, print_incidents
from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import (
    EnvironmentOption,
    JsonOption,
    LoopOption,
    SinceOption,
    UntilOption,
    WhereOption,
    note,
)
from vloop_otel.cli.text import at, indented, printable, table
from vloop_otel.model.answer import Answer
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import UNKNOWN, counted, duration, percent, times, usd

Figures = dict[str, Any]  # of a loop or of one of its groups, as in the JSON

_DETAILED_LOOPS = 12
_TOP_REASONS = 5
_TOP_GROUPS = 10
_RATES = ">First\npass", ">Accepted", ">Stuck", ">Cost per\naccepted"
_BARS = "▁▂▃▄▅▆▇█"


def report(
    as_json: JsonOption = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page.")] = None,
    loop: LoopOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    environment: EnvironmentOption = None,
    where: WhereOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="Also group each loop by this dimension or attribute.")
    ] = None,
) -> None:
    """Attempts, acceptance, reasons, cost and latency for each loop."""
    chosen = Chosen(loop, since, until, environment, where)
    if html:
        page = ask("page", chosen, by=by)
        write_page(page.document["html"], html)
        for line in (*(() if as_json else page.hints), f"Wrote {html}"):
            note(line)
    if as_json or not html:
        answer = ask("report", chosen, by=by)
        present(answer, as_json, print_report)
        if answer.document["alerts"] and not as_json:
            note(WHERE_RUNBOOKS_ARE)


def write_page(page: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Name another file with --html.") from error


def print_report(out: Console, answer: Answer) -> None:
    figures = answer.document
    print_incidents(out, answer.shown["incidents"])
    for cause, count in figures["lost_events"].items():
        out.print(f"{count:,} events were lost ({printable(cause)}), so counts may be low.", style="yellow")
    if not figures["loops"]:
        return
    alerting = {alert["loop"] for alert in figures["alerts"]}
    loops = sorted(figures["loops"], key=lambda loop: (loop["loop"] not in alerting, -loop["runs"]))
    _print_overview(out, loops, alerting)
    for loop in loops[:_DETAILED_LOOPS]:
        _print_loop(out, loop, answer.shown["by"])
    if len(loops) > _DETAILED_LOOPS:
        out.print(f"\nFor the reasons and cost of the other {len(loops) - _DETAILED_LOOPS} loops, use --loop NAME.")


def _print_overview(out: Console, loops: list[Figures], alerting: set[str]) -> None:
    wide = out.width >= 110
    grid = table("Loop", ">Runs", ">Mean\nattempts", ">Trend", *_RATES)
    for loop in loops:
        runs, attempts, *rates = _cells(loop)
        trend = Text(_sparkline(loop["trend"] if wide else _halved(loop["trend"]), out.encoding), "cyan")
        name = Text(printable(loop["loop"]), "bold red" if loop["loop"] in alerting else "bold")
        grid.add_row(name, runs, attempts, trend, *rates)
    out.print(grid)


def _cells(of: Figures) -> list[str]:
    return [
        f"{of['runs']:,}",
        UNKNOWN if of["mean_attempts"] is None else f"{of['mean_attempts']:.2f}",
        percent(of["first_pass_rate"]),
        percent(of["acceptance_rate"]),
        f"{of['stuck_runs']:,}",
        usd(of["usd_per_accepted"]),
    ]


def _print_groups(out: Console, key: str, groups: list[Figures]) -> None:
    grid = table(printable(key), ">Runs", ">Mean\nattempts", *_RATES, ">Running")
    for group in groups[:_TOP_GROUPS]:
        grid.add_row(printable(group["value"]) or "(none)", *_cells(group), f"{group['running']:,}")
    out.print(indented(grid))
    if rest := groups[_TOP_GROUPS:]:
        runs = counted(sum(group["runs"] for group in rest), "run")
        out.print(indented(f"And {len(rest):,} more, with {runs}. --json lists all.", above=0))


def _print_models(out: Console, models: list[Figures]) -> None:
    whole = sum(row["usd"] or 0 for row in models)
    grid = table("Model paid", ">Cost", ">Share", ">Generate", ">Verify", ">Unpriced\ncalls")
    for row in models[:_TOP_GROUPS]:
        share = percent(row["usd"] / whole if row["usd"] is not None and whole else None)
        phases = usd(row["generate_usd"]), usd(row["verify_usd"])
        grid.add_row(printable(row["model"]) or "(none)", usd(row["usd"]), share, *phases, f"{row['unpriced_steps']:,}")
    if models:
        out.print(indented(grid))
    if len(models) > _TOP_GROUPS:
        out.print(indented(f"And {len(models) - _TOP_GROUPS:,} more. --json lists all.", above=0))


def _halved(values: list[float | None]) -> list[float | None]:
    pairs = ([value for value in values[start : start + 2] if value is not None] for start in range(0, len(values), 2))
    return [sum(pair) / len(pair) if pair else None for pair in pairs]


def _sparkline(values: list[float | None], encoding: str) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return ""
    bars = _BARS if encoding.startswith("utf") else "_.-=+*%#"
    # The scale spans at least half the lowest value, so that a steady loop looks steady.
    low = min(known)
    span = max(max(known) - low, low / 2, 1e-9)
    return "".join(" " if value is None else bars[round((value - low) / span * 7)] for value in values)


def _print_loop(out: Console, loop: Figures, by: str | None) -> None:
    period = f"  {at(loop['first_at'])} to {at(loop['last_at'])}" if loop["first_at"] and loop["last_at"] else ""
    out.print(Text.assemble("\n", (printable(loop["loop"]), "bold"), (period, "dim")))
    facts = table("", "")
    facts.show_header, facts.box = False, None
    facts.columns[0].style, facts.columns[0].no_wrap = "dim", True
    for name, parts in _facts(loop).items():
        if parts:
            facts.add_row(name, printable(", ".join(parts)))
    out.print(indented(facts, above=0))
    if by is not None:
        _print_groups(out, by, loop.get("groups", []))
    if by == "model" or sum(bool(row["model"]) for row in loop["models"]) > 1:
        _print_models(out, loop["models"])
    if loop["reasons"]:
        rejections = sum(stage["rejected"] for stage in loop["stages"])
        reasons = table(">Rejections", ">Share", ">Stuck runs", "Top reasons")
        for reason in loop["reasons"][:_TOP_REASONS]:
            count, name = reason["count"], printable(reason["template"] or reason["fingerprint"])
            reasons.add_row(f"{count:,}", percent(count / max(rejections, count)), f"{reason['stuck_runs']:,}", name)
        out.print(indented(reasons))


def _facts(loop: Figures) -> dict[str, list[str]]:
    def known(template: str, value: float | None, show: Callable[[float], str] = "{:,}".format) -> list[str]:
        return [] if value is None else [template.format(show(value))]

    ends = {
        **loop["outcomes"],
        "still running": loop["running"],
        "returned a rejected candidate": loop["returned_rejected_runs"],
    }
    return {
        "Runs": [f"{count:,} {end}" for end, count in ends.items() if count],
        "Stages": [
            f"{stage['stage'] or 'verify'} rejected {stage['rejected']:,} of {stage['checks']:,}"
            + f" ({stage['errors']:,} crashed)" * bool(stage["errors"])
            + f" ({stage['unknown']:,} unknown)" * bool(stage["unknown"])
            for stage in loop["stages"]
        ],
        "Cost": known("generate {}", loop["generate_usd"], usd)
        + known("verify {}", loop["verify_usd"], usd)
        + known("price ratio {}", loop["price_ratio"], times)
        + known("discarded {}", loop["discarded_usd"], usd)
        + known("{} so far in open runs", loop["running_usd"] if loop["running"] else None, usd)
        + known("{} calls unpriced", loop["unpriced_steps"] or None),
        "Tokens": known("{} in", loop["input_tokens"]) + known("{} out", loop["output_tokens"]),
        "Latency": known("{} a run", loop["run_s"], duration)
        + known("generate {}", loop["generate_s"], duration)
        + known("verify {}", loop["verify_s"], duration)
        + known("latency ratio {}", loop["latency_ratio"], times),
    }
