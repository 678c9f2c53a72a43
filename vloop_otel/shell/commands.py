"""The wrappers' command lines. By argparse, since a wrapper runs on every check and must start fast."""

import argparse
import math
import os
import signal
from contextlib import suppress
from typing import NoReturn

from vloop_otel.shell.channel import Address
from vloop_otel.shell.command import exec_command

# Programs whose first argument says which check it is.
_TOOLBOXES = {"bazel", "bun", "cargo", "deno", "dotnet", "go", "gradle", "gradlew", "just", "make", "mix", "mvn"}
_TOOLBOXES |= {"npm", "npx", "pnpm", "poetry", "rake", "ruff", "swift", "uv", "uvx", "yarn"}
_INTERPRETERS = ("python", "node", "bash", "sh", "ruby")


def main(name: str, args: list[str]) -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C prints no traceback of ours
    parser = PARSERS[name]()
    own = args[: args.index("--")] if "--" in args else args
    command = args[len(own) + 1 :]
    if not command and {"-h", "--help"}.isdisjoint(own):
        parser.error(f"give the command to run after --, as in `vloop {name} ... -- make test`")
    options = parser.parse_args(own)
    if name == "loop":
        from vloop_otel.shell.loop import run_loop

        try:
            run_loop(options, command)
        except argparse.ArgumentTypeError as error:
            parser.error(str(error))
    address = Address.from_environment()
    if address is None or (sender := address.connect()) is None:
        exec_command(command)
    from vloop_otel.shell.step import run_step

    if name == "verify":
        options.stage = options.stage or _stage_of(command)
    run_step(sender, vars(options), command)


def _loop() -> argparse.ArgumentParser:
    parser = _parser("loop NAME", "Record COMMAND as one run. The wrappers inside it report to this run.")
    add = parser.add_argument
    add("name", metavar="NAME", type=_name, help="the loop's name; it is a label, so keep values out")
    add("--workspace", metavar="DIR", type=_folder, help="take this folder's state as the candidate")
    add("--task", metavar="T", help="what the run works on")
    add("--max-attempts", metavar="N", type=_count, help="recorded, never enforced")
    add("--required-passes", metavar="N", type=_count, default=1, help="passes in a row that a candidate needs")
    add("--model", metavar="M", type=_name, help="used where the agent's output names none")
    add("--version", metavar="V", help="the version of the prompt or the agent")
    add("--variant", metavar="V", help="the arm of an experiment")
    add("--environment", metavar="E", type=_name, help="such as ci; by default VLOOP_ENVIRONMENT")
    add("--attribute", metavar="KEY=VALUE", type=_attribute, action="append", default=[], help="repeatable")
    add("--export", action="store_true", help="also export spans and metrics, by the OTEL_* variables")
    return parser


def _generate() -> argparse.ArgumentParser:
    parser = _parser("generate", "Record COMMAND as a generate call. Its standard output is the candidate.")
    _add_spend(parser)
    return parser


def _verify() -> argparse.ArgumentParser:
    parser = _parser("verify", "Record COMMAND as a check. Exit 0 accepts; otherwise its output is the reason.")
    add = parser.add_argument
    add("--stage", metavar="S", type=_name, help="by default the program's name, such as pytest or `cargo test`")
    add("--kind", choices=("code", "judge", "human"), default="code", help="a judge's output is read for its cost")
    add("--advisory", action="store_true", help="the verdict does not decide acceptance")
    _add_spend(parser)
    return parser


PARSERS = {"loop": _loop, "generate": _generate, "verify": _verify}


def _parser(usage: str, about: str) -> argparse.ArgumentParser:
    usage = f"vloop {usage} [OPTIONS] -- COMMAND..."
    return argparse.ArgumentParser(" ".join(usage.split()[:2]), usage, about, allow_abbrev=False)


def _add_spend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", type=_name, help="used where the output names none")
    parser.add_argument("--usd", metavar="X", type=_price, help="the call's price, in place of what it reports")
    parser.epilog = "Outside a `vloop loop` it only runs the command."


def _stage_of(command: list[str]) -> str:
    """Two checks under one name would look like one flaky check, so `cargo build` and `cargo test` differ."""
    program = os.path.basename(command[0])
    words = [word for word in command[1:4] if word not in ("run", "exec", "-m")]
    subject = os.path.basename(words[0]) if words and not words[0].startswith("-") else ""
    if subject and program in _TOOLBOXES:
        return f"{program} {subject}"
    # A script with a numbered or temporary name is the candidate itself, and a stage's name is a label.
    is_named = subject and not subject.startswith("tmp") and not any(map(str.isdigit, subject))
    return subject if is_named and program.rstrip("0123456789.") in _INTERPRETERS else program


def _name(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is blank or not printable")
    return text


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return os.path.realpath(text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _price(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (usd := float(text)) < math.inf:
            return usd
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of US dollars, such as 0.25")


def _attribute(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value
