"""Single runs, attempt by attempt.

A run is a row of `read_runs`. Each of its `attempts` has a number, a verdict, whether it `repeated` the rejection
before, and its `steps`, which are rows of `read_steps`. Attempt 0 holds spend from before the first.
"""

from collections import defaultdict

from vloop_otel.model.answer import why as why
from vloop_otel.model.attributes import decode
from vloop_otel.model.errors import InputError, NotFoundError
from vloop_otel.model.units import finite, iso
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.runs import RunKey, find_keys, read_runs, read_steps
from vloop_otel.monitor.store.selection import Selection

CHOICES_LISTED = 5
GIST = 160


def gist(step: Row) -> str:
    """The cause in a line or two. A long reason tends to open with a header, so its template stands in."""
    text = why(step) if len(why(step)) <= GIST or not step["template"] else step["template"]
    return text if len(text) <= GIST else f"{text[: GIST - 3]}..."


def to_json(run: Row) -> Row:
    copy: Row = finite(run) | {"started_at": iso(run["started_at"])}
    for attempt in copy["attempts"]:
        for step in attempt["steps"]:
            step["at"] = iso(step["at"])
    return copy


def find_run(store: Store, wanted: str, selection: Selection | None = None) -> Row:
    """The run with this id, or else the only one whose id starts so or whose trace has this id."""
    selection = selection or Selection()
    keys = find_keys(store, selection, wanted, CHOICES_LISTED + 1)
    if len(keys) == 1:
        return load_runs(store, keys)[keys[0]]
    if keys:
        choices = "".join(f"\n  {run_id} in loop {name}" for name, _, run_id in keys[:CHOICES_LISTED])
        more = "\n  and more" if len(keys) > CHOICES_LISTED else ""
        raise InputError(f"{wanted!r} fits several runs. Give the whole id, and --loop if needed:{choices}{more}")
    place = f" in loop {selection.loop!r}" if selection.loop else ""
    place += "".join(f" with {key} {value!r}" for key, value in selection.matching.items())
    raise NotFoundError(
        f"There is no run {wanted!r}{place} in {store.description}. Retention may have removed it. "
        "`vloop runs` lists the latest."
    )


def load_runs(store: Store, keys: list[RunKey], *, content: bool = True) -> dict[RunKey, Row]:
    """These runs, in this order. Without `content`, captured prompts and candidates stay in the store."""
    if not keys:
        return {}
    steps = defaultdict(list)
    for step in read_steps(store, keys, content=content):
        steps[tuple(step.pop("key")), step.pop("attempt")].append(step)
    runs = {}
    for run in read_runs(store, keys):
        key = tuple(run.pop("key"))
        verdicts = ([(0, "", False)] if (key, 0) in steps else []) + run["attempts"]
        attempts = [
            {"attempt": number, "verdict": verdict, "repeated": repeated, "steps": steps[key, number]}
            for number, verdict, repeated in verdicts
        ]
        run["attributes"] = decode(run["attributes"])
        runs[key] = run | {"started_at": run["started_at"].timestamp(), "attempts": attempts}
    return {key: runs[key] for key in keys if key in runs}
