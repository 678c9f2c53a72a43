"""Whether a pass means much: who judges whom, and whether a first pass survives a second look."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.units import counted, percent
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding, quoted
from vloop_otel.monitor.analysis.intervals import Estimate, share
from vloop_otel.monitor.store.engine import Row

Relation = Literal["same model", "same provider", "independent", "unknown"]

OFTEN_OVERTURNED = 0.02
# A host such as Bedrock or OpenRouter serves several makers, so the name says more than the provider field does.
_MAKERS = {
    "openai": r"(chat)?gpt|o\d\b",
    "anthropic": "claude",
    "google": "gemini|gemma",
    "meta": "(meta-)?llama",
    "mistral": "mistral|mixtral|codestral|devstral|magistral",
    "deepseek": "deepseek",
    "alibaba": "qwen|qwq",
    "x-ai": "grok",
}
_ROUTE = re.compile(r"^(.*/|[a-z_-]+:(?=[a-z]{2})(?!latest)|([a-z]+\.)+(?=[a-z]))")
_SNAPSHOT = re.compile(r"([-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4})|[-:]latest)?(-v\d+:\d+)?$")


@dataclass(frozen=True)
class Judge:
    stage: str
    model: str
    generator: str
    relation: Relation
    runs: int


@dataclass(frozen=True)
class Confirmation:
    """Candidates that a stage passed and then judged again within the attempt."""

    stage: str
    first_passes: int
    overturned: int
    rate: Estimate


@dataclass(frozen=True)
class Independence:
    judges: list[Judge]
    confirmations: list[Confirmation]

    def findings(self) -> list[Finding]:
        stages = defaultdict(list)
        for judge in self.judges:
            stages[judge.stage].append(judge)
        return [*map(_judge_finding, stages.values()), *map(_confirmation_finding, self.confirmations)]


def _judge_finding(judges: list[Judge]) -> Finding:
    order = ("same model", "same provider", "unknown", "independent")
    judge = min(judges, key=lambda judge: order.index(judge.relation))
    name = quoted(judge.stage)
    if judge.relation == "unknown":
        detail = "The model or the provider of the judge or of the generator is not known."
        return Finding("independence", "note", f"Cannot tell whether the judge {name} is independent", detail)
    part = sum(other.runs for other in judges if other.relation == judge.relation) / sum(j.runs for j in judges)
    detail = f"{judge.model} judges {judge.generator}{f' in {percent(part)} of its runs' if part < 1 else ''}."
    if judge.relation == "independent":
        return Finding("independence", "note", f"The judge {name} is independent of the generator", detail)
    detail += " They are likely to share blind spots. Try another maker's model as a variant, then vloop compare."
    if judge.relation == "same model":
        return Finding("independence", "warning", f"The judge {name} is the generator's own model", detail)
    return Finding("independence", "suggestion", f"The judge {name} shares the generator's provider", detail)


def _confirmation_finding(seen: Confirmation) -> Finding:
    detail = (
        f"{seen.overturned:,} of {counted(seen.first_passes, 'first pass', 'first passes')} failed a later "
        f"confirming pass, {seen.rate.as_percent()}."
    )
    if seen.first_passes < ENOUGH:
        return Finding(
            "independence", "note", f"Too few runs to judge confirming passes in {quoted(seen.stage)}", detail
        )
    if seen.rate.low > OFTEN_OVERTURNED:
        return Finding("independence", "warning", f"One pass of {quoted(seen.stage)} is not enough", detail)
    return Finding("independence", "note", f"A first pass of {quoted(seen.stage)} usually holds", detail)


def independence(pairs: list[Row], confirmed: list[Row]) -> Independence | None:
    judges = []
    for row in pairs:
        related = relation(row["model"], row.pop("provider"), row["generator"], row.pop("generator_provider"))
        judges.append(Judge(**row, relation=related))
    confirmations = [Confirmation(**row, rate=share(row["overturned"], row["first_passes"])) for row in confirmed]
    return Independence(judges, confirmations) if judges or confirmations else None


def relation(judge: str, judge_provider: str, generator: str, generator_provider: str) -> Relation:
    if not judge or not generator:
        return "unknown"
    if _family(judge) == _family(generator):
        return "same model"
    makers = _maker(judge, judge_provider), _maker(generator, generator_provider)
    if not all(makers):
        return "unknown"
    return "same provider" if makers[0] == makers[1] else "independent"


def _family(model: str) -> str:
    """`openai/gpt-4o` and `gpt-4o-2024-08-06` are one model."""
    return _SNAPSHOT.sub("", _ROUTE.sub("", model.lower()), count=1)


def _maker(model: str, provider: str) -> str:
    named = (maker for maker, pattern in _MAKERS.items() if re.match(pattern, _family(model)))
    return next(named, provider.lower() or model.lower().rpartition("/")[0])
