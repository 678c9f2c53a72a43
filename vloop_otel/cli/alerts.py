"""`vloop backtest` and `vloop accept`, and how alerts look in the terminal."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from vloop_otel.cli.context import (
    EnvironmentOption,
    JsonOption,
    LoopOption,
    SinceOption,
    WhereOption,
    console,
    note,
    opened,
    print_json,
    progress,
    select,
)
from vloop_otel.cli.text import printable, table
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted, duration, listed, parse_time, when

if TYPE_CHECKING:
    from vloop_otel.monitor.alerts.alert import Alert
    from vloop_otel.monitor.store import Store
    from vloop_otel.monitor.store.selection import Selection

WHERE_RUNBOOKS_ARE = "To read the runbook, use `vloop report --html FILE`, or open /runbooks on `vloop serve`."
_EXPLAINED = 5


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
    from vloop_otel.monitor.analysis.alerts import concerning
    from vloop_otel.monitor.detect import evaluate

    selection = select(loop, since, None, environment, where)
    with opened() as (store, settings):
        sizes = _loop_sizes(store, selection)
        with progress("Replaying history") as advance:
            alerts = evaluate.backtest(
                store,
                settings.alerts_for,
                loop=selection.loop,
                environment=selection.environment,
                since=selection.since,
                progress=advance,
            )
        keys = selection.matching.keys() - {"environment"}
        alerts = [
            alert
            for alert in concerning(store, selection, alerts, time.time())
            if not keys
            or not alert.loop
            or (alert.loop in sizes and keys & (alert.segment or selection.matching).keys())
        ]
    if as_json:
        print_json({"alerts": [alert.to_json() for alert in alerts]})
    elif sizes:
        _print_backtest(alerts, len(sizes), sum(sizes.values()))
    _note_short_histories(sizes)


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


def print_alerts(out: Console, alerts: Sequence["Alert"]) -> None:
    """Each incident once, pages first, with the alerts that followed under the one that led."""
    if not alerts:
        return
    from vloop_otel.monitor.alerts.incident import by_urgency, group_incidents

    for incident in by_urgency(group_incidents(alerts)):
        first, colour = incident.leader, {"page": "red", "ticket": "yellow", "resolved": "green"}[incident.state]
        out.print(
            Text.assemble(
                (f" {incident.state.upper()} ", f"bold reverse {colour}"),
                (f" {first.name}  {printable(first.loop)}", "bold"),
                ("".join(f"  {printable(tag)}" for tag in _tags(first)), "cyan"),
                (f"  fired {when(first.fired_at)}", "dim"),
            )
        )
        lines = first.summary, *first.explanation.splitlines(), *incident.also
        out.print(Padding("\n".join(map(printable, lines)), (0, 0, 1, 2), expand=False))


def _tags(alert: "Alert") -> list[str]:
    segment = [f"{key}={value}" for key, value in (alert.segment or {}).items()]
    return [f"[{alert.environment}]", *segment] if alert.environment else segment


def _loop_sizes(store: "Store", selection: "Selection") -> dict[str, int]:
    """Of each loop that has selected runs, all its runs in the environment. The names must exist."""
    from vloop_otel.monitor.store.figures import RUNS
    from vloop_otel.monitor.store.queries import totals
    from vloop_otel.monitor.store.queries.keys import loops_with, require_names

    require_names(store, selection)
    whole = select(selection.loop, environment=selection.environment)
    loops = loops_with(store, replace(selection, since=None))
    return {row["loop"]: row["total"] for row in totals(store, whole, {"total": RUNS}) if row["loop"] in loops}


def _print_backtest(alerts: list["Alert"], loops: int, runs: int) -> None:
    from vloop_otel.monitor.alerts.incident import group_incidents

    out, incidents = console(), group_incidents(alerts)
    if incidents:
        grid = table("Fired", "Kind", "Alert", ">Lasted", "Summary")
        for incident in incidents:
            first, end = incident.leader, incident.resolved_at
            lasted = "to the end" if end is None else duration(end - first.fired_at)
            names = "\n+ ".join(dict.fromkeys(alert.name for alert in incident.alerts))
            grid.add_row(
                when(first.fired_at),
                first.severity,
                "\n".join([names, *map(printable, _tags(first))]),
                lasted,
                printable(first.summary),
            )
        out.print(grid)
        out.print()
    pages = [incident for incident in incidents if incident.leader.severity == "page"]
    print_alerts(out, [alert for page in pages[-_EXPLAINED:] for alert in page.alerts])
    counts = (len(pages), "page"), (len(incidents) - len(pages), "ticket"), (runs, "run"), (loops, "loop")
    out.print("{} and {} from {} of {}.".format(*(counted(*each) for each in counts)))
    if len(pages) > _EXPLAINED:
        note(f"The latest {_EXPLAINED} pages are explained above. For the others, use --loop NAME or --json.")


def _note_short_histories(sizes: dict[str, int]) -> None:
    from vloop_otel.monitor.detect.judge.schedule import WARM_RUNS

    short = [loop for loop, runs in sizes.items() if runs <= WARM_RUNS]
    if not sizes:
        note("The store has no such runs to replay. Load some with `vloop import`, or try `vloop demo`.")
    elif short:
        note(f"Still warming up, with no baseline until {WARM_RUNS} runs: {listed(short)}.")
