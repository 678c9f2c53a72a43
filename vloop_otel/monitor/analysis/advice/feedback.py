"""Which reasons the next attempt repairs. A rejection that no attempt followed says nothing, and is left out."""

from dataclasses import dataclass

from vloop_otel.model.units import counted
from vloop_otel.monitor.analysis.advice.finding import Finding, quoted
from vloop_otel.monitor.analysis.advice.scope import Scope
from vloop_otel.monitor.analysis.intervals import Estimate, wilson
from vloop_otel.reasons.fingerprint import fingerprint

LISTED = 50
FEWEST_RUNS = 10
SELDOM, MOSTLY = 0.1, 0.5  # shares of retries that pass
NAMED = 3


@dataclass(frozen=True)
class Repair:
    fingerprint: str
    template: str
    empty: bool  # the check gave no reason
    runs: int
    retries: int
    repaired: int  # the next attempt was accepted
    recurred: int  # it was rejected for the same cause
    rate: Estimate

    @property
    def name(self) -> str:
        return "(no reason given)" if self.empty else self.template or self.fingerprint

    @property
    def record(self) -> str:
        return (
            f"{self.repaired:,} of {counted(self.retries, 'retry', 'retries')} in {counted(self.runs, 'run')} "
            f"passed, {self.rate.as_percent()}, and {self.recurred:,} failed the same way."
        )


def feedback_findings(repairs: list[Repair]) -> list[Finding]:
    if not repairs:
        return []
    known = [repair for repair in repairs if repair.runs >= FEWEST_RUNS]
    if not known:
        detail = f"No reason has been retried in {FEWEST_RUNS} runs."
        return [Finding("feedback", "note", "Too few runs to say which reasons get repaired", detail)]
    poor = [repair for repair in known if repair.empty or repair.rate.value <= SELDOM]
    findings = [_poor(repair) for repair in poor[:NAMED]]
    good = [repair for repair in known if not repair.empty and repair.rate.value > MOSTLY]
    if best := max(good, key=lambda repair: repair.rate.low, default=None):
        findings.append(Finding("feedback", "note", f"Most readily repaired: {quoted(best.name)}", best.record))
    return findings


def _poor(repair: Repair) -> Finding:
    if repair.empty:
        detail = f"After a rejection with no reason, {repair.record} Return a reason, so that the retry is not blind."
        return Finding("feedback", "suggestion", "Some rejections give no reason", detail)
    headline = f"{'Seldom' if repair.repaired else 'Never'} repaired: {quoted(repair.name)}"
    advice = "The feedback may be too vague to act on, or the cause may lie outside the model."
    return Finding("feedback", "suggestion", headline, f"{repair.record} {advice}")


def repairs(scope: Scope) -> dict[str, list[Repair]]:
    found = scope.by_loop(
        f"""SELECT * FROM (
            SELECT loop, cause, countIf(nth = 1) AS runs, count() AS retries, countIf(pair.2 = 'accepted') AS repaired,
                countIf(pair.2 = 'rejected' AND pair.3 = cause) AS recurred
            FROM (
                SELECT loop, arrayEnumerateUniq(pairs.1) AS nths, arrayFilter(
                    (pair, verdict) -> verdict = 'rejected' AND pair.2 IN ('accepted', 'rejected'),
                    arrayZip(
                        arrayPopBack(by_attempt.fingerprint),
                        arrayPopFront(by_attempt.verdict), arrayPopFront(by_attempt.fingerprint)
                    ),
                    arrayPopBack(by_attempt.verdict)
                ) AS pairs
                {scope.runs} AND attempts > 1
            ) ARRAY JOIN pairs AS pair, nths AS nth
            GROUP BY loop, pair.1 AS cause ORDER BY retries DESC, cause LIMIT {LISTED} BY loop
        ) AS counts LEFT JOIN (
            SELECT loop, toString(fingerprint) AS cause, max(template) AS template
            {scope.selection.rollup("reasons")} GROUP BY loop, cause
        ) AS names USING (loop, cause) ORDER BY retries DESC, cause"""
    )
    blank = ("", fingerprint("").id)
    return {
        loop: [
            Repair(
                fingerprint=row["cause"],
                empty=row["cause"] in blank,
                # Retries of one run tend to fail together, so the interval counts runs.
                rate=wilson(row["repaired"] / row["retries"], row["runs"]),
                **{name: row[name] for name in ("template", "runs", "retries", "repaired", "recurred")},
            )
            for row in rows
        ]
        for loop, rows in found.items()
    }
