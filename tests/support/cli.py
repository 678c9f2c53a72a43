"""Every command in one typer application, for tests that read options or catch a command's exceptions."""

from vloop_otel.cli import COMMANDS
from vloop_otel.cli.app import load

app = load({name: target for name, (target, _) in COMMANDS.items()})
