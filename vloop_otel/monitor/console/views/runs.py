"""`/runs` and `/runs/ID`."""

from typing import Any, get_args
from urllib.parse import quote

from vloop_otel.model.dimensions import DIMENSION_NAMES
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.runs import OUTCOME_FILTERS, PAGE, RunFilter, RunPage, Sort, list_runs
from vloop_otel.monitor.analysis.show import find_run
from vloop_otel.monitor.console.difference import difference
from vloop_otel.monitor.console.visit import SELECTING, Visit
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.selection import Selection

ATTEMPTS_A_PAGE, STEPS_SHOWN = 25, 200  # a runaway run can have thousands of either
REASONS_OFFERED, LOOPS_OFFERED = 40, 200
_FILTERS = ("outcome", "fingerprint", "stuck", "stage", "stuck_on", "min_attempts", "max_attempts")


def asked_runs(visit: Visit, selection: Selection, limit: int) -> tuple[RunFilter, Sort, RunPage]:
    """The filter and the order in the visit's address, and the page of runs that they give."""
    stuck = visit.choice("stuck", ("true", "false", "1", "0"))
    wanted = RunFilter(
        outcome=visit.text("outcome"),
        fingerprint=visit.text("fingerprint"),
        stuck=None if stuck is None else stuck in ("true", "1"),
        stage=visit.text("stage"),
        stuck_on=visit.text("stuck_on"),
        min_attempts=visit.number("min_attempts"),
        max_attempts=visit.number("max_attempts"),
    )
    sort: Sort = visit.choice("sort", get_args(Sort)) or "newest"
    return wanted, sort, list_runs(visit.store, selection, wanted, sort, limit, visit.text("cursor"))


def runs_view(visit: Visit) -> str:
    visit.takes("loop", *SELECTING, *_FILTERS, "sort", "cursor", "limit")
    selection = visit.selection(visit.text("loop"))
    wanted, sort, page = asked_runs(visit, selection, visit.number("limit", 1) or PAGE)
    last, environments = visit.last_ended(Selection())
    return visit.show(
        "runs.html",
        selection=selection,
        wanted=wanted,
        sort=sort,
        page=page,
        outcomes=OUTCOME_FILTERS,
        environments=environments,
        loops=sorted(list(last)[-LOOPS_OFFERED:]),
        reasons=_reasons(visit, selection, page.runs, [each for each in (wanted.fingerprint, wanted.stuck_on) if each]),
    )


def run_view(visit: Visit, run_id: str) -> str:
    visit.takes("loop", "page", "id")
    run, page = find_run(visit.store, run_id, Selection(visit.text("loop"))), visit.number("page", 1) or 1
    first, attempts = (page - 1) * ATTEMPTS_A_PAGE, run["attempts"]
    if page > 1 and first >= len(attempts):
        raise InputError(f"This run has too few attempts for a page {page}.")
    steps = [step for attempt in attempts for step in attempt["steps"]]
    start = min([run["started_at"], *(step["at"] - (step["duration_s"] or 0) for step in steps)])
    end = max([run["started_at"] + (run["duration_s"] or 0), *(step["at"] for step in steps)])
    pairs = list(zip([None, *attempts], attempts, strict=False))[first : first + ATTEMPTS_A_PAGE]
    address = visit.settings.trace_url
    return visit.show(
        "run.html",
        run=run,
        attempts=[_attempt(attempt, before, start, end - start) for before, attempt in pairs],
        made=sum(attempt["attempt"] > 0 for attempt in attempts),
        usd=_spent(steps),
        unpriced=sum(step["usd"] is None and step["input_tokens"] is not None for step in steps),
        captured=any(step["content"] for step in steps),
        last_at=end,
        page=page,
        pages=-(-len(attempts) // ATTEMPTS_A_PAGE),
        trace=address.replace("{trace_id}", quote(run["trace_id"], safe="")) if address and run["trace_id"] else "",
        dimensions=DIMENSION_NAMES,
    )


def _attempt(attempt: Row, before: Row | None, start: float, length: float) -> dict[str, Any]:
    """With each step's place in the run's time, in percent, and how its candidate differs from the one before."""
    old, own = _candidates(before), _candidates(attempt)
    numbers = {step["candidate"]: number for number, step in enumerate(own, 1)} if len(own) > 1 else {}
    previous = next((step for step in reversed(old) if step["content"]), None)
    shown = attempt["steps"]
    if len(shown) > STEPS_SHOWN:
        shown = shown[: STEPS_SHOWN // 2] + shown[-STEPS_SHOWN // 2 :]
    steps = []
    for step in shown:
        began = step["at"] - (step["duration_s"] or 0) - start
        changed = previous and step["content"] and step["content"] != previous["content"]
        steps.append(
            step
            | {
                "began": began,
                "place": [round(100 * at / length, 2) if length else 0 for at in (began, step["at"] - start)],
                "number": numbers.get(step["candidate"]),
                "difference": difference(previous["content"], step["content"]) if previous and changed else [],
            }
        )
    hashes = {step["candidate_sha"] for step in old} - {""}
    return attempt | {
        "steps": steps,
        "left_out": len(attempt["steps"]) - len(steps),
        "usd": _spent(attempt["steps"]),
        "same_candidate": bool(own) and all(step["candidate_sha"] in hashes for step in own),
    }


def _candidates(attempt: Row | None) -> list[Row]:
    steps = attempt["steps"] if attempt else []
    return [step for step in steps if step["kind"] == "attempt" or (step["kind"] == "generate" and not step["verdict"])]


def _spent(steps: list[Row]) -> float | None:
    known = [step["usd"] for step in steps if step["usd"] is not None]
    return sum(known) if known else None


def _reasons(visit: Visit, selection: Selection, runs: list[Row], chosen: list[str]) -> dict[str, str]:
    """The causes to choose from, by fingerprint: those chosen, the commonest of the loop, and those in view."""
    found = dict.fromkeys(chosen, "")
    if selection.loop is not None:
        asked = figures.REASON | {"chosen": "max(has({chosen:Array(String)}, toString(fingerprint)))"}
        whole, keys, rank = Selection(selection.loop, selection.since), ("loop", "fingerprint"), ("chosen", "count")
        rows = totals(visit.store, whole, asked, of="reasons", by=keys, rank=rank, most=REASONS_OFFERED, chosen=chosen)
        runs = rows + runs
    return found | {run["fingerprint"]: run["template"] for run in runs if run["fingerprint"]}
