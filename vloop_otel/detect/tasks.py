"""Looks at the runs behind an alert that is about to fire: is it many tasks, or one task many times?"""

from dataclasses import dataclass

import numpy as np

from vloop_otel.detect.firing import Suspect
from vloop_otel.detect.rules import SEGMENTS, Limit
from vloop_otel.detect.source import LONGEST_RUN_S, History
from vloop_otel.detect.watch import Watch
from vloop_otel.store.engine import Row

_EXAMPLES = 3
_USUAL_RUNS = 5000  # how much of the baseline is read to learn which tasks are always there
_TASKS = 500


@dataclass(frozen=True)
class Sample:
    tasks: list[Row]  # those with the most runs in the window: task, runs, hits, usual, run_id, trace_id, worst
    usual_runs: float

    @property
    def examples(self) -> list[dict[str, str]]:
        worst = sorted((row for row in self.tasks if row["worst"] > 0), key=lambda row: -row["worst"])
        return [{key: row[key] for key in ("run_id", "trace_id", "task")} for row in worst[:_EXAMPLES]]


def sample(history: History, watch: Watch, suspect: Suspect) -> Sample:
    frame, rule = watch.frame, suspect.signal.rule
    start, end = frame.start[suspect.first], min(frame.end[suspect.last], history.source.now)
    usual = watch.calm & (frame.end <= start)
    usual &= (frame.runs * usual)[::-1].cumsum()[::-1] - frame.runs < _USUAL_RUNS
    usual_start, usual_end = (frame.start[usual][0], frame.end[usual][-1]) if usual.any() else (start, start)
    tasks = history.source.store.rows(
        f"""
        WITH toUnixTimestamp64Milli(ended_at) AS ms, ms >= {start * 1000:.0f} AS recent, toFloat64({rule.hit}) AS hit
        SELECT any(task) AS name, countIf(recent) AS runs, sumIf(hit, recent) AS hits, countIf(NOT recent) AS usual,
               maxIf((hit, ms, run_id, trace_id), recent) AS example
        FROM runs FINAL
        WHERE loop = {{loop:String}} AND outcome != 'running'
          AND started_at >= {max(usual_start - LONGEST_RUN_S, 0):.0f} AND started_at <= {np.ceil(end):.0f}
          AND (recent AND ms < {end * 1000:.0f} OR ms >= {usual_start * 1000:.0f} AND ms < {usual_end * 1000:.0f})
          AND {f"{rule.key} = {{value:String}}" if rule.key in SEGMENTS else "1"}
        GROUP BY task, if(task = '' AND recent, run_id, '')
        HAVING runs > 0
        ORDER BY runs DESC, example DESC LIMIT {_TASKS}
        """,
        loop=history.loop,
        value=suspect.signal.value,
        ceiling=watch.ceiling,
    )
    for row in tasks:
        row["task"] = row.pop("name")
        row["worst"], _, row["run_id"], row["trace_id"] = row.pop("example")
    return Sample(tasks, float(frame.runs @ usual))


def spans_tasks(watch: Watch, suspect: Suspect, found: Sample) -> bool:
    """Whether the rise is still there when no task counts for much more than it usually does."""
    rule = suspect.signal.rule
    if rule.severity != "page" or not found.tasks:
        return True
    runs, hits, usual = (np.array([row[key] for row in found.tasks], float) for key in ("runs", "hits", "usual"))
    in_window = watch.frame.runs[suspect.first : suspect.last + 1].sum()
    # Some loops run every task several times, and some run the same few tasks for ever.
    typical = np.median(runs) if len(runs) >= 5 else 1
    allowed = 2 * np.maximum(typical, usual / max(found.usual_runs, 1) * in_window) + 1
    surplus = np.maximum(1 - allowed / runs, 0)
    if not surplus.any() or (watch.warming_up and suspect.first == 0):
        return True
    size = np.array(max(suspect.size - runs @ surplus, 1))
    count = suspect.seen * suspect.size - hits @ surplus
    needed = watch.threshold(rule, suspect.first, suspect.last) * (1 if isinstance(rule.test, Limit) else 0.8)
    return bool(
        count >= rule.least
        and count / size >= watch.bar(rule, suspect.expected)
        and suspect.baseline.above(count / size, size, suspect.expected) >= needed
    )
