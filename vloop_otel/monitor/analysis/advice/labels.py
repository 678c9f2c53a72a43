"""Accepted but wrong: what labels later said of accepted outputs."""

from dataclasses import dataclass

from vloop_otel.model.units import counted, percent
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding, Level
from vloop_otel.monitor.analysis.advice.scope import Scope
from vloop_otel.monitor.analysis.intervals import Estimate, share

OFTEN_WRONG = 0.05

# Joined to `runs` on run_id. A label names its loop or none, and of those that fit a run the latest counts.
LABELS = "(SELECT run_id, groupArray((ts, toString(loop), correct)) AS said FROM labels FINAL GROUP BY run_id)"
_FITTING = "arraySort(arrayFilter(label -> label.2 = '' OR label.2 = loop, said))"
LABELLED = f"(outcome = 'accepted' AND notEmpty({_FITTING}))"
WRONG = f"({LABELLED} AND NOT tupleElement({_FITTING}[-1], 3))"


@dataclass(frozen=True)
class AcceptedButWrong:
    accepted: int
    labelled: int
    wrong: int
    labelled_share: float | None
    rate: Estimate | None

    def findings(self) -> list[Finding]:
        if not self.accepted:
            return []
        if self.rate is None:
            detail = "No accepted output has a label. Call vloop.label(run_id, correct=...) when you find out."
            return [Finding("labels", "note", "Not known how often an accepted output is wrong", detail)]
        detail = (
            f"{self.wrong:,} of {counted(self.labelled, 'labelled output')} turned out wrong, "
            f"{self.rate.as_percent()}. Labels cover {percent(self.labelled_share)} of the {self.accepted:,} accepted."
        )
        if self.labelled < self.accepted:
            detail += " The share holds for the rest only if the labelled ones were picked at random."
        if self.labelled < ENOUGH:
            return [Finding("labels", "note", "Too few runs are labelled to say how often a pass is wrong", detail)]
        level: Level = "warning" if self.rate.low > OFTEN_WRONG else "note"
        return [Finding("labels", level, f"{percent(self.rate.value)} of labelled accepted outputs were wrong", detail)]


def labelled_counts(scope: Scope) -> dict[str, tuple[int, int]]:
    """For each loop with labels, its accepted outputs that have one, and those found wrong."""
    found = scope.by_loop(
        f"""SELECT loop, countIf({LABELLED}) AS labelled, countIf({WRONG}) AS wrong
        FROM (SELECT loop, run_id, outcome {scope.runs} AND run_id IN (SELECT run_id FROM labels)) AS ended
        JOIN {LABELS} AS told USING run_id GROUP BY loop"""
    )
    return {loop: (rows[0]["labelled"], rows[0]["wrong"]) for loop, rows in found.items()}


def accepted_but_wrong(accepted: int, labelled: int = 0, wrong: int = 0) -> AcceptedButWrong:
    covered = labelled / accepted if accepted else None
    return AcceptedButWrong(accepted, labelled, wrong, covered, share(wrong, labelled) if labelled else None)
