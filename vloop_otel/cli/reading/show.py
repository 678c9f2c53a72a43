"""`vloop show`."""

from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import JsonOption
from vloop_otel.cli.selecting import selecting
from vloop_otel.cli.text import at, indented, printable
from vloop_otel.model.answer import why
from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.units import counted, duration, usd

Row = dict[str, Any]

_LINES_SHOWN, _CHARACTERS_SHOWN = 12, 1200
_STYLES = {"accepted": "green", "rejected": "red", "exhausted": "red", "error": "red"}


@selecting(without=("since", "until"))
def show(
    run_id: Annotated[str, typer.Argument(help="A run's id, the start of one, or a trace id.")],
    *,
    chosen: Chosen,
    full: Annotated[bool, typer.Option("--full", help="Whole reasons, and prompts and candidates if kept.")] = False,
    as_json: JsonOption = False,
) -> None:
    """One run, attempt by attempt."""
    answer = ask("run", chosen, run_id=run_id)
    present(answer, as_json, lambda out, answer: _print_run(out, answer.document, full))


def _print_run(out: Console, run: Row, full: bool) -> None:
    _print_heading(out, run)
    for attempt in run["attempts"]:
        title = f"Attempt {attempt['attempt']}" if attempt["attempt"] else "Before the first attempt"
        repeat = ("  a repeat of the attempt before" * attempt["repeated"], "yellow")
        out.print(Text.assemble("\n", (title, "bold"), "  ", verdict_of(attempt["verdict"]), repeat))
        candidates = [
            step["candidate"] for step in attempt["steps"] if step["kind"] == "generate" and not step["verdict"]
        ]
        numbers = {candidate: f" #{n}" for n, candidate in enumerate(candidates, 1) if len(candidates) > 1}
        for step in attempt["steps"]:
            _print_step(out, step, numbers.get(step["candidate"], ""), full)


def verdict_of(word: str) -> tuple[str, str]:
    return printable(word), _STYLES.get(word, "yellow")


def _print_heading(out: Console, run: Row) -> None:
    flags = {
        "stuck": run["stuck"],
        "returned a rejected candidate": run["returned_rejected"],
        "labelled correct": run["correct"] is True,
        "labelled wrong": run["correct"] is False,
    }
    name = (f"{printable(run['loop'])}  {printable(run['run_id'])}  ", "bold")
    out.print(
        Text.assemble(name, verdict_of(run["outcome"]), *(f", {flag}" for flag, is_set in flags.items() if is_set))
    )
    spent = (("generating", run["generate_usd"]), ("checking", run["verify_usd"]))
    made = counted(sum(attempt["attempt"] > 0 for attempt in run["attempts"]), "attempt")
    known = [amount for _, amount in spent if amount is not None]
    facts = {
        "started": at(run["started_at"]),
        "took": run["duration_s"] is not None and duration(run["duration_s"]),
        "so far": run["outcome"] == "running" and f"{made}, {usd(sum(known)) if known else 'cost unknown'}",
        "cost": ", ".join(f"{usd(amount)} {phase}" for phase, amount in spent if amount is not None),
        "tokens": _tokens(run),
        "task": run["task"],
        **{name: run[name] for name in DIMENSION_NAMES if name != "model"},  # each step shows its own
        "attributes": ", ".join(f"{key}={value}" for key, value in run["attributes"].items()),
        "max_attempts": run["max_attempts"],
        "trace": run["trace_id"],
        "parent run": run["parent_run_id"],
    }
    for fact, value in facts.items():
        if value:
            out.print(Text.assemble((f"  {fact:<14}", "dim"), printable(str(value))), soft_wrap=True)


def _tokens(spender: Row) -> str:
    counts = ((spender["input_tokens"], "in"), (spender["output_tokens"], "out"))
    return ", ".join(f"{count:,} {way}" for count, way in counts if count is not None)


def _print_step(out: Console, step: Row, number: str, full: bool) -> None:
    verb = {"attempt": "generate and check", "usage": "other spend"}.get(step["kind"], step["kind"])
    if step["kind"] == "usage":  # an agent's check before its first change, or a change that joins a candidate
        verb = "check" if step["stage"] and step["verdict"] else "further change" if step["candidate"] else verb
    facts = (
        step["model"],
        step["duration_s"] is not None and duration(step["duration_s"]),
        _tokens(step),
        step["usd"] is not None and usd(step["usd"]),
        step["score"] is not None and f"score {step['score']:.4g}",
        step["advisory"] and "advisory",
        step["stale"] and "on stale evidence",
        step["kind"] != "check" and step["candidate_sha"] and f"candidate {step['candidate_sha'][:8]}",
    )
    name = printable(f"{verb}{number} {step['stage']}".rstrip())
    verdict = Text.assemble("  ", verdict_of(step["verdict"])) if step["verdict"] else ""
    details = printable("  ".join(fact for fact in facts if fact))
    out.print(Text.assemble(f"  {name}", verdict, (f"  {details}".rstrip(), "dim")), soft_wrap=True)
    kept = (step["context"] and f"context: {step['context']}", step["content"] and f"candidate: {step['content']}")
    for text in (*(kept if full else ()), why(step) if full else _shortened(why(step))):
        if text:
            out.print(indented(printable(text.strip(), lines=True), above=0, left=6))


def _shortened(text: str) -> str:
    """Both ends, since a traceback names its cause last and a compiler first."""
    half, lines = _LINES_SHOWN // 2, text.splitlines()
    if len(lines) <= _LINES_SHOWN + 1 and len(text) <= _CHARACTERS_SHOWN:
        return text
    head, tail = "\n".join(lines[:half]), "\n".join(lines[-half:])
    return f"{head[: _CHARACTERS_SHOWN // 2]}\n... (--full shows all)\n{tail[-_CHARACTERS_SHOWN // 2 :]}"
