"""`vloop backtest` and `vloop accept`, and how alerts look in the terminal."""

import difflib
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from vloop_otel.cli.context import JsonOption, LoopOption, SinceOption, console, note, opened, print_json, progress
from vloop_otel.cli.text import printable, table
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import counted, duration, listed, parse_time, when

if TYPE_CHECKING:
    from vloop_otel.monitor.alerts.alert import Alert
    from vloop_otel.monitor.store import Store

WHERE_RUNBOOKS_ARE = "To read the runbook, use `vloop report --html FILE`, or open /runbooks on `vloop serve`."
_EXPLAINED = 5


def backtest(as_json: JsonOption = False, loop: LoopOption = None, since: SinceOption = None) -> None:
    """The alerts that stored history would have raised, each from its past alone. Notifies no one."""
    from vloop_otel.monitor.detect import evaluate

    start = parse_time(since, time.time())
    with opened() as (store, settings):
        sizes = _loop_sizes(store, loop)
        with progress("Replaying history") as advance:
            alerts = evaluate.backtest(store, settings.alerts_for, loop=loop, since=start, progress=advance)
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
) -> None:
    """Take a loop's present level as normal: resolve its alerts and learn a new baseline."""
    from vloop_otel.monitor.alerts import state
    from vloop_otel.monitor.detect import evaluate

    now = time.time()
    start = parse_time(since, now)
    if start is not None and start > now:
        raise InputError(f"--since is in the future ({when(start)}). Give the time at which the change was made.")
    with opened() as (store, _):
        _loop_sizes(store, loop)
        normal, ended = evaluate.accept(store, loop, now, start)
        left = [alert for alert in state.firing(store) if alert.loop == loop]
    print(printable(f"The baseline of {loop} now starts at {when(normal.since)}."))
    for alert in ended:
        print(printable(f"Resolved {alert.name}: {alert.summary}"))
    for alert in left:
        note(f"{alert.name} still fires: it rests on a fixed limit. Fix the cause, or disable it in vloop.toml.")


def print_alerts(out: Console, alerts: Sequence["Alert"]) -> None:
    """Each incident once, pages first, with the alerts that followed under the one that led."""
    from vloop_otel.monitor.alerts.incident import by_urgency, group_incidents

    for incident in by_urgency(group_incidents(alerts)):
        first, colour = incident.leader, {"page": "red", "ticket": "yellow", "resolved": "green"}[incident.state]
        out.print(
            Text.assemble(
                (f" {incident.state.upper()} ", f"bold reverse {colour}"),
                (f" {first.name}  {printable(first.loop)}", "bold"),
                (f"  fired {when(first.fired_at)}", "dim"),
            )
        )
        lines = first.summary, *first.explanation.splitlines(), *incident.also
        out.print(Padding("\n".join(map(printable, lines)), (0, 0, 1, 2), expand=False))


def _loop_sizes(store: "Store", loop: str | None) -> dict[str, int]:
    """The runs of each loop, or of the one named, which must exist."""
    from vloop_otel.monitor.store.figures import RUNS
    from vloop_otel.monitor.store.queries import totals
    from vloop_otel.monitor.store.selection import Selection

    sizes = {row["loop"]: row["total"] for row in totals(store, Selection(), {"total": RUNS})}
    if loop is None:
        return sizes
    if loop not in sizes:
        nearest = ", ".join(difflib.get_close_matches(loop, sizes, n=5, cutoff=0))
        raise InputError(
            f"No loop is named {loop!r}. " + (f"Nearest: {nearest}." if sizes else "The store has no runs.")
        )
    return {loop: sizes[loop]}


def _print_backtest(alerts: list["Alert"], loops: int, runs: int) -> None:
    from vloop_otel.monitor.alerts.incident import group_incidents

    out, incidents = console(), group_incidents(alerts)
    if incidents:
        grid = table("Fired", "Kind", "Alert", ">Lasted", "Summary")
        for incident in incidents:
            first, end = incident.leader, incident.resolved_at
            lasted = "to the end" if end is None else duration(end - first.fired_at)
            names = "\n+ ".join(dict.fromkeys(alert.name for alert in incident.alerts))
            grid.add_row(when(first.fired_at), first.severity, names, lasted, printable(first.summary))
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
        note("The store has no runs to replay. Load some with `vloop import`, or try `vloop demo`.")
    elif short:
        note(f"Still warming up, with no baseline until {WARM_RUNS} runs: {listed(short)}.")
