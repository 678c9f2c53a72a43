"""Best-of-N: how many of an attempt's candidates pass, and how many are copies of another."""

from dataclasses import dataclass

from vloop_otel.model.units import counted
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding
from vloop_otel.monitor.analysis.advice.scope import Scope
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


def best_of_n(scope: Scope) -> dict[str, BestOfN]:
    loops = scope.by_loop(f"SELECT DISTINCT loop {scope.selection.rollup('runs')} AND candidates > attempts * runs")
    found = scope.of_loops(
        loops,
        f"""SELECT loop, count() AS attempts, sum(made) AS candidates, sum(judged) AS checked, sum(good) AS passed,
            sum(length(shas)) AS hashed, sum(length(shas) - arrayUniq(shas)) AS duplicates
        FROM (
            SELECT loop, sum(born) AS made, countIf(born AND notEmpty(latest)) AS judged,
                countIf(born AND notEmpty(latest) AND arrayAll(verdict -> verdict = 'accepted', latest)) AS good,
                groupArrayIf(sha, born AND sha != '') AS shas
            FROM (
                SELECT loop, started_at, run_id, attempt, max(candidate_sha) AS sha,
                    max(kind = 'attempt' OR kind = 'generate' AND verdict = '') AS born,
                    arrayReverseSort(groupArrayIf((ts, stage, verdict), kind != 'generate' AND NOT advisory)) AS seen,
                    arrayFilter((verdict, nth) -> nth = 1, seen.3, arrayEnumerateUniq(seen.2)) AS latest
                {scope.latest_events("candidates > attempts")} AND kind IN ('generate', 'check', 'attempt')
                GROUP BY loop, started_at, run_id, attempt, if(candidate = '', id, candidate)
            ) GROUP BY loop, started_at, run_id, attempt HAVING made > 1
        ) GROUP BY loop""",
    )
    return {loop: _best_of_n(rows[0]) for loop, rows in found.items()}


def _best_of_n(row: Row) -> BestOfN:
    # Candidates of one attempt share a task, so the intervals count attempts.
    passed, copies = (
        wilson(part / whole, min(whole, row["attempts"])) if whole else None
        for part, whole in ((row["passed"], row["checked"]), (row["duplicates"], row.pop("hashed")))
    )
    return BestOfN(**row, candidate_yield=passed, duplicate_share=copies)
