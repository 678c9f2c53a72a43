"""The `vloop` command: the list of commands, and how they end. Nothing heavy loads until one is chosen."""

import argparse
import gc
import io
import os
import sys
from contextlib import suppress

# Each command's "module:function" in this package, and its line in `vloop --help`.
COMMANDS = {
    "demo": ("demo:demo", "Play a simulated incident."),
    "report": ("reading.report:report", "Attempts, acceptance, reasons, cost and latency."),
    "runs": ("reading.runs:runs", "List runs: the newest, the costliest, or those that met a reason."),
    "check": ("paging:check", "Evaluate alerts once and notify, as from cron."),
    "backtest": ("alerts:backtest", "The alerts that stored history would have raised."),
    "accept": ("actions:accept", "Take an incident's level as the new normal."),
    "silence": ("actions:silence", "Stop a loop's notifications for a time."),
    "serve": ("paging:serve", "Receive events, evaluate alerts and page."),
    "test-page": ("paging:test_page", "Send a test page through each notifier."),
    "doctor": ("data.upkeep:doctor", "Say what is misconfigured."),
    "advise": ("reading.advise:advise", "The retry budget, and other advice."),
    "compare": ("reading.compare:compare", "Set two variants or periods side by side."),
    "show": ("reading.show:show", "One run, attempt by attempt."),
    "import": ("data.importing:import_files", "Load attempt logs or labels."),
    "export": ("data.export:export", "Write candidates or attempts to a file."),
    "sql": ("data.upkeep:sql", "Run read-only SQL on the store."),
    "rebuild": ("data.upkeep:rebuild", "Derive runs and rollups again from the events."),
    "render": ("render:render", "Write dashboards, alert rules and configuration."),
    "collector": ("data.collector:collector", "Feed the store from the Collector's table."),
}
# These wrap another command, and are read by vloop_otel.shell.
WRAPPERS = {
    "loop": "Record any command as a run.",
    "generate": "Inside a loop, record a command that makes a candidate.",
    "verify": "Inside a loop, record a command as a check.",
}

# Exit code 1 is a command's own verdict, such as "a page fires". No failure may look like it.
FAILED = 2
CLOSED_PIPE = 141  # what a shell shows for any program whose reader has left


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in WRAPPERS:  # first, since their command must inherit none of what follows
        from vloop_otel.shell import commands

        commands.main(sys.argv[1], sys.argv[2:])
    # Idle BLAS threads and collecting garbage during imports and at exit cost a short command a sixth of its time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a reason may hold what the terminal's encoding lacks
    code = run(sys.argv[1:])
    if not code:  # otherwise chdb may have a connection left to close, and it finds them through the collector
        gc.freeze()
    if code == CLOSED_PIPE:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails again
    sys.exit(code)


def run(args: list[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        if args and args[0] in COMMANDS:
            from vloop_otel.cli.app import invoke

            code = invoke(args[0], COMMANDS[args[0]][0], args[1:])
        else:
            code = _without_a_command(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BaseException as error:
        if isinstance(error.__context__ if isinstance(error, SystemExit) else error, BrokenPipeError):
            return CLOSED_PIPE  # typer and rich answer it with exit(1)
        _explain(error)
        return FAILED
    return code


def _without_a_command(args: list[str]) -> int:
    """By argparse, since importing typer takes several times as long as all of this."""
    about = "Monitoring for verification loops. New here? Try `vloop demo`."
    parser = argparse.ArgumentParser("vloop", description=about, epilog="`vloop COMMAND --help` explains its options.")
    parser.add_argument("--version", action="store_true", help="print the version")
    listing = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in ({name: summary for name, (_, summary) in COMMANDS.items()} | WRAPPERS).items():
        listing.add_parser(name, help=summary)
    try:
        wants_version = parser.parse_args(args).version
    except SystemExit as done:
        return FAILED if done.code else 0
    if not wants_version:
        parser.print_help()
        return FAILED
    from importlib.metadata import version

    print(version("vloop-otel"))
    return 0


def _explain(error: BaseException) -> None:
    import traceback

    if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith("vloop_otel"):
        message = (
            f"this command needs {error.name}, which is not installed. Run: pip install 'vloop-otel[all]'\n"
            "With a ClickHouse server (VLOOP_CLICKHOUSE_URL), 'vloop-otel[server]' is enough."
        )
    else:
        message = f"this command failed unexpectedly.\n{''.join(traceback.format_exception(error))}"
    with suppress(OSError):  # standard error may be on a full disk
        print(f"vloop: {message}", file=sys.stderr)
