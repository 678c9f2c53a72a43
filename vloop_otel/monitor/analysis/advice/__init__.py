"""Whether a loop is worth running, and how to run it better. Each module answers one question."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, get_args

from vloop_otel.model.units import finite
from vloop_otel.monitor.analysis.advice.asymmetry import Asymmetry
from vloop_otel.monitor.analysis.advice.budget import RULE, Budget, plan_budget
from vloop_otel.monitor.analysis.advice.candidates import BestOfN, best_of_n
from vloop_otel.monitor.analysis.advice.feedback import Repair, feedback_findings, to_repair
from vloop_otel.monitor.analysis.advice.finding import Finding, Level
from vloop_otel.monitor.analysis.advice.repeats import StopOnRepeat
from vloop_otel.monitor.analysis.advice.trust import AcceptedButWrong, Independence, accepted_but_wrong, independence
from vloop_otel.monitor.analysis.advice.wall import Wall, build_wall
from vloop_otel.monitor.store.queries.advice import Scope


@dataclass(frozen=True)
class LoopAdvice:
    """A part is None where the loop has nothing for it to look at."""

    loop: str
    budget: Budget
    stop_on_repeat: StopOnRepeat
    repairs: list[Repair]
    asymmetry: Asymmetry | None
    wall: Wall | None
    best_of_n: BestOfN | None
    independence: Independence | None
    accepted_but_wrong: AcceptedButWrong

    @cached_property
    def findings(self) -> list[Finding]:
        """The most pressing first."""
        found = self.budget.findings() + self.stop_on_repeat.findings() + feedback_findings(self.repairs)
        for part in (self.asymmetry, self.wall, self.best_of_n, self.independence, self.accepted_but_wrong):
            found += part.findings() if part else []
        return sorted(found, key=lambda finding: get_args(Level).index(finding.level))

    def to_json(self) -> dict[str, Any]:
        parts = finite(asdict(self))
        budget = parts.pop("budget")
        return {"loop": self.loop, "findings": [asdict(finding) for finding in self.findings], **budget, **parts}


@dataclass(frozen=True)
class Advice:
    loops: list[LoopAdvice]

    @property
    def total(self) -> dict[str, Any]:
        """The counts that add up over loops."""
        reached: Counter[int] = Counter()
        accepted: Counter[int] = Counter()
        for row in (row for loop in self.loops for row in loop.budget.by_attempt):
            reached[row.attempt] += row.reached
            accepted[row.attempt] += row.accepted
        return {
            "by_attempt": [{"attempt": k, "reached": reached[k], "accepted": accepted[k]} for k in sorted(reached)],
            "stop_on_repeat": {
                name: sum(getattr(loop.stop_on_repeat, name) for loop in self.loops)
                for name in ("attempts_saved", "accepted_lost")
            },
        }

    def to_json(self) -> dict[str, Any]:
        return {"loops": [loop.to_json() for loop in self.loops], "total": self.total, "max_attempts_rule": RULE}


def build_advice(scope: Scope) -> Advice:
    ends, attempts, repeats, repairs = scope.ends(), scope.attempts(), scope.repeats(), scope.repairs()
    phases, stages, candidates, labels = scope.phases(), scope.stages(), scope.candidates(), scope.labels()
    judges = scope.judges()
    confirmations = scope.confirmations([loop for loop, rows in stages.items() if any(row["again"] for row in rows)])
    return Advice(
        [
            LoopAdvice(
                loop=loop,
                budget=plan_budget(ends[loop], attempts.get(loop, [])),
                stop_on_repeat=StopOnRepeat(**repeats[loop]),
                repairs=[to_repair(row) for row in repairs.get(loop, [])],
                asymmetry=Asymmetry.of(phases[loop]) if loop in phases else None,
                wall=build_wall(stages[loop]) if loop in stages else None,
                best_of_n=best_of_n(candidates[loop]) if loop in candidates else None,
                independence=independence(judges.get(loop, []), confirmations.get(loop, [])),
                accepted_but_wrong=accepted_but_wrong(repeats[loop]["accepted"], **labels.get(loop, {})),
            )
            for loop in sorted(ends.keys() & repeats.keys())
        ]
    )
