"""`vloop silence` and `vloop accept`, on the store or through a server."""

import time
from typing import Annotated, Any

import typer

from vloop_otel.cli.context import JsonOption, console, note, opened, print_json, server
from vloop_otel.cli.text import at, printable, table
from vloop_otel.client import path_part
from vloop_otel.model.errors import InputError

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
    if undo is None and not listing and None in (loop, length, reason):
        raise InputError("Give a loop, a time and a reason, as in: vloop silence LOOP --for 2h --reason TEXT")
    scope = {"alert": alert, "incident": incident, "environment": environment}
    answer = _act("silence", {"loop": loop, "for": length, "reason": reason, **scope}, listing, undo)
    if as_json:
        print_json(answer)
    elif undo is not None:
        _print(f"Silence {answer['id']} of {_place(answer)} is over.")
    elif listing:
        rows = [(s["id"], _place(s), _covered(s), _when(s["ends_at"]), s["reason"]) for s in answer["silences"]]
        _print_table(("Id", "Loop", "Alerts", "Until", "Reason"), rows, "No silence holds.")
    else:
        which = f"{_covered(answer)} in " if answer["alert"] else ""
        _print(f"Silenced {which}{_place(answer)} until {_when(answer['ends_at'])}.")
        for each in answer["open"]:
            _print(f"{'Silenced' if each['silenced'] else 'Still notifies'}: {each['title']}")
        _print(f"To undo: vloop silence --undo {answer['id']}")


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
    options = {"loop": loop, "incident": incident, "reason": reason, "since": since, "environment": environment}
    answer = _act("accept", options, listing, undo)
    if as_json:
        print_json(answer)
    elif undo is not None:
        _print(f"{_place(answer)} has its old baseline again.", *_changes("Reopened", answer))
    elif listing:
        rows = [
            (a["id"], _place(a), a["incident"], _when(a["accepted_at"]), _when(a["undone_at"]), a["reason"])
            for a in answer["accepts"]
        ]
        _print_table(("Id", "Loop", "Incident", "Accepted", "Undone", "Reason"), rows, "Nothing has been accepted.")
    elif not answer["accepts"]:
        _print("Nothing was accepted.")
    else:
        for each in answer["accepts"]:
            _print(f"The baseline of {_place(each)} now starts at {_when(each['since'])}.")
            _print(*_changes("Resolved", each), f"To undo: vloop accept --undo {each['id']}")
    for each in answer.get("open", ()):
        advice = each["refusal"] or f"To accept it too: vloop accept --incident {each['id']}"
        note(f"{each['name']} still fires. {advice}")


def _act(kind: str, options: Json, listing: bool, undo: str | None) -> Json:
    """Undo, list or add a silence or an accept: on the server, or else on the store.

    For the `kind` "silence" that takes `unsilence`, `silences` or `silence` of `analysis.actions`.
    """
    given = {name: value for name, value in options.items() if value is not None}
    flags = [f"--{name}" for name in given if name != "loop"]
    if undo is not None and (others := flags + ["--list"] * listing):
        raise InputError(f"--undo does not go with {others[0]}.")
    if listing and flags:
        raise InputError(f"--list does not go with {flags[0]}.")
    if client := server():
        if undo is not None:
            return client.request("DELETE", f"/{kind}s/{path_part(undo)}")
        return client.request("GET", f"/{kind}s", given) if listing else client.request("POST", f"/{kind}s", body=given)
    with opened() as (store, _):
        from vloop_otel.monitor.analysis import actions

        name, arguments = (f"un{kind}", {"key": undo}) if undo is not None else (f"{kind}s" if listing else kind, given)
        answer: Json = getattr(actions, name)(store, time.time(), **arguments)
    return answer


def _print(*lines: str) -> None:
    print("\n".join(map(printable, lines)))


def _print_table(titles: tuple[str, ...], rows: list[Any], empty: str) -> None:
    grid = table(*titles)
    for row in rows:
        grid.add_row(*map(printable, row))
    console().print(grid if rows else empty)


def _changes(verb: str, accept: Json) -> list[str]:
    return [f"{verb} {alert['name']}: {alert['summary']}" for alert in accept["changed"]]


def _covered(silence: Json) -> str:
    return f"{silence['alert']} (incident {silence['incident']})" if silence["incident"] else silence["alert"] or "all"


def _place(record: Json) -> str:
    return str(record["loop"] + (f" in {record['environment']}" if record["environment"] else ""))


def _when(text: str | None) -> str:
    return at(text) if text else ""
