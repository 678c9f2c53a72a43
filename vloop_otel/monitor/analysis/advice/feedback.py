"""Which reasons the next attempt repairs. A rejection that no attempt followed says nothing, and is left out."""

from dataclasses import dataclass

from vloop_otel.model.units import counted
from vloop_otel.monitor.analysis.advice.finding import Finding, quoted
from vloop_otel.monitor.analysis.intervals import Estimate, wilson
from vloop_otel.monitor.store.engine import Row
from vloop_otel.reasons.fingerprint import fingerprint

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


def to_repair(row: Row) -> Repair:
    # Retries of one run tend to fail together, so the interval counts runs.
    rate = wilson(row["repaired"] / row["retries"], row["runs"])
    return Repair(**row, empty=row["fingerprint"] in ("", fingerprint("").id), rate=rate)
