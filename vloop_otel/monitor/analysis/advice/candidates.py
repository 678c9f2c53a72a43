"""Best-of-N: how many of an attempt's candidates pass, and how many are copies of another."""

from dataclasses import dataclass

from vloop_otel.model.units import counted
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding
from vloop_otel.monitor.analysis.intervals import Estimate, wilson
from vloop_otel.monitor.store.engine import Row

MANY_DUPLICATES = 0.2


@dataclass(frozen=True)
class BestOfN:
    """Over attempts with more than one candidate."""

    attempts: int
    candidates: int
    checked: int
    passed: int
    duplicates: int
    candidate_yield: Estimate | None  # passed over checked
    duplicate_share: Estimate | None  # of the candidates that have a hash

    def findings(self) -> list[Finding]:
        detail = f"{counted(self.attempts, 'attempt')} made {self.candidates / self.attempts:.1f} candidates each."
        if self.candidate_yield:
            detail += f" Of {self.checked:,} that were checked, {self.candidate_yield.as_percent()} passed."
        if self.duplicate_share:
            detail += f" {self.duplicate_share.as_percent()} were copies of another in the same attempt."
        if self.attempts < ENOUGH:
            return [Finding("candidates", "note", "Too few runs to judge best-of-N", detail)]
        if self.duplicate_share and self.duplicate_share.low > MANY_DUPLICATES:
            detail += " Ask for fewer, vary the prompt or the temperature, or drop copies before checking."
            return [Finding("candidates", "suggestion", "Many candidates are duplicates", detail)]
        headline = f"Best-of-N yields {self.passed / self.attempts:.1f} passing candidates an attempt"
        return [Finding("candidates", "note", headline, detail)]


def best_of_n(row: Row) -> BestOfN:
    # Candidates of one attempt share a task, so the intervals count attempts.
    passed, copies = (
        wilson(part / whole, min(whole, row["attempts"])) if whole else None
        for part, whole in ((row["passed"], row["checked"]), (row["duplicates"], row.pop("hashed")))
    )
    return BestOfN(**row, candidate_yield=passed, duplicate_share=copies)
