"""Whether a pass means much: who judges whom, whether a first pass survives a second look, and what labels say."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from vloop_otel.model.units import counted, percent
from vloop_otel.monitor.analysis.advice.finding import ENOUGH, Finding, Level, quoted
from vloop_otel.monitor.analysis.intervals import Estimate, share
from vloop_otel.monitor.store.engine import Row

Relation = Literal["same model", "same provider", "independent", "unknown"]

OFTEN_OVERTURNED = 0.02
OFTEN_WRONG = 0.05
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
    name = quoted(seen.stage)
    detail = (
        f"{seen.overturned:,} of {counted(seen.first_passes, 'first pass', 'first passes')} failed a later "
        f"confirming pass, {seen.rate.as_percent()}."
    )
    if seen.first_passes < ENOUGH:
        return Finding("independence", "note", f"Too few runs to judge confirming passes in {name}", detail)
    if seen.rate.low > OFTEN_OVERTURNED:
        return Finding("independence", "warning", f"One pass of {name} is not enough", detail)
    return Finding("independence", "note", f"A first pass of {name} usually holds", detail)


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


@dataclass(frozen=True)
class AcceptedButWrong:
    """What labels later said of accepted outputs."""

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
