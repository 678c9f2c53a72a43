"""What stopping at the first repeated rejection would have saved and lost."""

from dataclasses import dataclass

from vloop_otel.model.units import counted, percent, usd
from vloop_otel.monitor.analysis.advice.budget import PAYOFF
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding
from vloop_otel.monitor.analysis.intervals import share

MOST_LOST = 0.05  # of accepted outputs
STOP_LINE = "if vloop.current_run().stuck: break"


@dataclass(frozen=True)
class StopOnRepeat:
    attempts_saved: int
    accepted_lost: int
    usd_saved: float | None
    seconds_saved: float | None
    stuck_runs: int
    continued_runs: int  # stuck runs that went on
    attempts: int  # these two are of all runs
    accepted: int

    def findings(self) -> list[Finding]:
        if not self.continued_runs:
            detail = f"{counted(self.stuck_runs, 'run')} repeated a rejection, and none went on after it."
            return [Finding("repeats", "note", "Stopping at a repeated rejection would save nothing", detail)]
        saved, lost = self.attempts_saved / self.attempts, self.accepted_lost / max(self.accepted, 1)
        detail = (
            f"It would have saved {counted(self.attempts_saved, 'attempt')} ({percent(saved)} of all"
            f"{f', {usd(self.usd_saved)}' if self.usd_saved else ''}) and lost "
            f"{counted(self.accepted_lost, 'accepted run')} ({percent(lost)}). "
            f"Of {counted(self.continued_runs, 'run')} that went on after a repeat, "
            f"{share(self.accepted_lost, self.continued_runs).as_percent()} recovered."
        )
        if self.continued_runs < ENOUGH:
            return [Finding("repeats", "note", "Too few runs to judge stopping at a repeated rejection", detail)]
        if lost <= MOST_LOST and saved >= PAYOFF * lost:
            detail += f"\nAfter a rejection, add this line:\n{STOP_LINE}"
            return [Finding("repeats", "suggestion", "Stop or escalate at the first repeated rejection", detail)]
        return [Finding("repeats", "note", "Keep retrying after a repeated rejection", detail)]
