"""`vloop silence` and `vloop accept`, on the store or through a server."""

import time
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vloop_otel.cli.context import JsonOption, console, note, opened, print_json, server
from vloop_otel.cli.text import at, printable, table
from vloop_otel.client import path_part
from vloop_otel.model.errors import InputError

if TYPE_CHECKING:
    from vloop_otel.monitor.store import Store

Json = dict[str, Any]
UndoOption = Annotated[str | None, typer.Option(metavar="ID", help="Undo the one with this id.")]


def silence(
    loop: Annotated[str | None, typer.Argument(help="The loop that is not to notify.")] = None,
    length: Annotated[str | None, typer.Option("--for", metavar="TIME", help="How long: 30m, 2h, up to 90d.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for whoever is on call next.")] = None,
    alert: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this alert, and the incidents that it leads.")
    ] = None,
    incident: Annotated[str | None, typer.Option(metavar="ID", help="Only this incident.")] = None,
    environment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this environment.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="Show the silences that hold.")] = False,
    undo: UndoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop a loop's notifications for a time. Its alerts still show, and notify if they outlast the silence."""
    wish = {
        "loop": loop,
        "for": length,
        "reason": reason,
        "alert": alert,
        "incident": incident,
        "environment": environment,
    }
    _alone(wish, listing, undo)
    if undo is not None:
        answer = _ask("DELETE", f"/silences/{path_part(undo)}", lambda do, *on: do.unsilence(*on, undo))
        lines = [f"Silence {answer['id']} of {_place(answer)} is over."]
    elif listing:
        answer = _ask("GET", "/silences", lambda do, *on: do.silences(*on, loop), {"loop": loop})
        rows = [(s["id"], _place(s), _covered(s), _when(s["ends_at"]), s["reason"]) for s in answer["silences"]]
        lines = [] if as_json else _listed(("Id", "Loop", "Alerts", "Until", "Reason"), rows, "No silence holds.")
    elif None in (loop, length, reason):
        raise InputError("Give a loop, a time and a reason, as in: vloop silence LOOP --for 2h --reason TEXT")
    else:
        answer = _ask("POST", "/silences", lambda do, *on: do.silence(*on, wish), wish)
        which = f"{_covered(answer)} in " if answer["alert"] else ""
        lines = [
            f"Silenced {which}{_place(answer)} until {_when(answer['ends_at'])}.",
            *(f"{'Silenced' if each['silenced'] else 'Still notifies'}: {each['title']}" for each in answer["open"]),
            f"To undo: vloop silence --undo {answer['id']}",
        ]
    _print(answer, lines, as_json)


def accept(
    loop: Annotated[str | None, typer.Argument(help="The loop whose present level is intended.")] = None,
    incident: Annotated[
        str | None, typer.Option(metavar="ID", help="This incident. Default: a drift, the one least like an outage.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="When the new level began. Default: with the incident, or else 24h ago."),
    ] = None,
    environment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this one. Default: those with an incident, or else all.")
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Show what has been accepted.")] = False,
    undo: UndoOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take one incident's level as the new normal, and resolve it. With none open, take the loop's present level."""
    wish = {"loop": loop, "incident": incident, "reason": reason, "since": since, "environment": environment}
    _alone(wish, listing, undo)
    if undo is not None:
        answer = _ask("DELETE", f"/accepts/{path_part(undo)}", lambda do, *on: do.unaccept(*on, undo))
        lines = [f"{_place(answer)} has its old baseline again.", *_changes("Reopened", answer)]
    elif listing:
        answer = _ask("GET", "/accepts", lambda do, store, _: do.accepts(store, loop), {"loop": loop})
        rows = [
            (a["id"], _place(a), a["incident"], _when(a["accepted_at"]), _when(a["undone_at"]), a["reason"])
            for a in answer["accepts"]
        ]
        titles = "Id", "Loop", "Incident", "Accepted", "Undone", "Reason"
        lines = [] if as_json else _listed(titles, rows, "Nothing has been accepted.")
    else:
        wish["reason"] = reason or ""
        answer = _ask("POST", "/accepts", lambda do, *on: do.accept(*on, **wish), wish)
        lines = [] if answer["accepts"] else ["Nothing was accepted."]
        for each in answer["accepts"]:
            lines.append(f"The baseline of {_place(each)} now starts at {_when(each['since'])}.")
            lines += [*_changes("Resolved", each), f"To undo: vloop accept --undo {each['id']}"]
    _print(answer, lines, as_json)
    for each in answer.get("open", ()):
        advice = each["refusal"] or f"To accept it too: vloop accept --incident {each['id']}"
        note(f"{each['name']} still fires. {advice}")


def _alone(wish: Json, listing: bool, undo: str | None) -> None:
    given = [f"--{name}" for name, value in wish.items() if value is not None and name != "loop"]
    if undo is not None and (others := given + ["--list"] * listing):
        raise InputError(f"--undo does not go with {others[0]}.")
    if listing and given:
        raise InputError(f"--list does not go with {given[0]}.")


def _ask(
    method: str, path: str, local: Callable[[ModuleType, "Store", float], Json], given: Json | None = None
) -> Json:
    """The server's answer or, with none, what `local` makes of `analysis.actions`, the store and the time."""
    given = {name: value for name, value in (given or {}).items() if value is not None}
    if client := server():
        params, body = (None, given) if method == "POST" else (given, None)
        return dict(client.request(method, path, params=params, body=body))
    with opened() as (store, _):
        from vloop_otel.monitor.analysis import actions

        return local(actions, store, time.time())


def _print(answer: Json, lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(answer)
    for line in () if as_json else lines:
        print(printable(line))


def _listed(titles: tuple[str, ...], rows: list[Any], empty: str) -> list[str]:
    """Prints the rows, or returns the line that stands in for them."""
    if not rows:
        return [empty]
    grid = table(*titles)
    for row in rows:
        grid.add_row(*map(printable, row))
    console().print(grid)
    return []


def _changes(verb: str, accept: Json) -> list[str]:
    return [f"{verb} {alert['name']}: {alert['summary']}" for alert in accept["changed"]]


def _covered(silence: Json) -> str:
    return f"{silence['alert']} (incident {silence['incident']})" if silence["incident"] else silence["alert"] or "all"


def _place(record: Json) -> str:
    return str(record["loop"] + (f" in {record['environment']}" if record["environment"] else ""))


def _when(text: str | None) -> str:
    return at(text) if text else ""
