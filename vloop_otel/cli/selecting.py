"""Gives a command the options that select runs."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from vloop_otel.cli.asking import Chosen
from vloop_otel.cli.context import EnvironmentOption, LoopOption, SinceOption, UntilOption, WhereOption

Command = Callable[..., None]
_OPTIONS = {
    "loop": LoopOption,
    "since": SinceOption,
    "until": UntilOption,
    "environment": EnvironmentOption,
    "where": WhereOption,
}


def selecting(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Typer sees these options in place of the keyword parameter `chosen`, which gets their values."""
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
        if name not in without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            chosen = Chosen(**{option.name: given.pop(option.name) for option in options})
            command(chosen=chosen, **given)

        own = inspect.signature(command).parameters.values()
        shown = [each for parameter in own for each in (options if parameter.name == "chosen" else [parameter])]
        run.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        return run

    return decorate
