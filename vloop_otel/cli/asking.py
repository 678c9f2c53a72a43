"""Gets a reading command its answer: from the server in VLOOP_SERVER, or else from the store."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.console import Console

from vloop_otel.cli.context import console, note, opened, print_json, progress, select, server
from vloop_otel.cli.text import printable
from vloop_otel.model.answer import FROM_COMMAND, Answer
from vloop_otel.model.errors import InputError

if TYPE_CHECKING:
    from vloop_otel.client import Client
    from vloop_otel.monitor.store.selection import Selection

LONGEST_WAIT_S = 3600  # for a server that replays or exports history


@dataclass(frozen=True)
class Chosen:
    """The options that select runs, as they were given."""

    loop: str | None = None
    since: str | None = None
    until: str | None = None
    environment: str | None = None
    where: list[str] | None = None

    def selection(self) -> "Selection":
        return select(self.loop, self.since, self.until, self.environment, self.where)

    def params(self) -> dict[str, Any]:
        """The API takes an empty parameter for a mistake, but `--environment ""` means the runs without one."""
        empty = [name for name in ("loop", "environment") if getattr(self, name) == ""]
        return vars(self) | dict.fromkeys(empty) | {"where": [*(self.where or ()), *(f"{name}=" for name in empty)]}


def ask(name: str, chosen: Chosen, **options: Any) -> Answer:
    """`name` is a function of `monitor.answers`, and its route."""
    if client := server():
        return _ask_server(client, name, chosen.params() | options)
    from vloop_otel.monitor import answers

    selection = chosen.selection()
    with opened() as (store, settings), progress("Reading") as advance:
        question = answers.Question(store, settings, time.time(), selection, lenient=True, progress=advance)
        answer: Answer = getattr(answers, name)(question, **options)
    return answer


def _ask_server(client: "Client", name: str, params: dict[str, Any]) -> Answer:
    from vloop_otel.client import path_part

    if name in ("backtest", "advice", "compare"):
        client.timeout = LONGEST_WAIT_S
    path = f"/runs/{path_part(params.pop('run_id'))}" if name == "run" else f"/{name}"
    whole = client.request("GET", path, params, headers={FROM_COMMAND: "1"})
    if "document" not in whole:
        raise InputError(f"{client.url} does not answer as `vloop serve` does. Check VLOOP_SERVER.")
    return Answer(whole["document"], whole["hints"], whole["shown"])


def present(answer: Answer, as_json: bool, as_text: Callable[[Console, Answer], None]) -> None:
    if as_json:
        print_json(answer.document)
    else:
        as_text(console(), answer)
    for hint in answer.hints:
        note(printable(hint))
