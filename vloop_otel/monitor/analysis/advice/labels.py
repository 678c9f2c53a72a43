"""Accepted but wrong: what labels later said of accepted outputs."""

from dataclasses import dataclass

from vloop_otel.model.units import counted, percent
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding, Level
from vloop_otel.monitor.analysis.intervals import Estimate, share

OFTEN_WRONG = 0.05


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


def accepted_but_wrong(accepted: int, labelled: int = 0, wrong: int = 0) -> AcceptedButWrong:
    covered = labelled / accepted if accepted else None
    return AcceptedButWrong(accepted, labelled, wrong, covered, share(wrong, labelled) if labelled else None)
