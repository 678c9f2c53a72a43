"""Whether a loop is worth running, and how to run it better. Each module answers one question."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, get_args

from vloop_otel.model.units import finite
from vloop_otel.monitor.analysis.advice.asymmetry import Asymmetry, asymmetries
from vloop_otel.monitor.analysis.advice.budget import RULE, Budget, budgets
from vloop_otel.monitor.analysis.advice.candidates import BestOfN, best_of_n
from vloop_otel.monitor.analysis.advice.feedback import Repair, feedback_findings, repairs
from vloop_otel.monitor.analysis.advice.finding import Finding, Level
from vloop_otel.monitor.analysis.advice.independence import Independence, independences
from vloop_otel.monitor.analysis.advice.labels import AcceptedButWrong, accepted_but_wrong, labelled_counts
from vloop_otel.monitor.analysis.advice.repeats import StopOnRepeat, stops_on_repeat
from vloop_otel.monitor.analysis.advice.scope import Scope
from vloop_otel.monitor.analysis.advice.wall import Wall, walls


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
    budget, stops, repaired, labels = budgets(scope), stops_on_repeat(scope), repairs(scope), labelled_counts(scope)
    asymmetry, wall, candidates = asymmetries(scope), walls(scope), best_of_n(scope)
    judges = independences(scope, [loop for loop in wall if any(stage.again for stage in wall[loop].stages)])
    return Advice(
        [
            LoopAdvice(
                loop=loop,
                budget=budget[loop],
                stop_on_repeat=stops[loop],
                repairs=repaired.get(loop, []),
                asymmetry=asymmetry.get(loop),
                wall=wall.get(loop),
                best_of_n=candidates.get(loop),
                independence=judges.get(loop),
                accepted_but_wrong=accepted_but_wrong(stops[loop].accepted, *labels.get(loop, ())),
            )
            for loop in sorted(budget.keys() & stops.keys())
        ]
    )
