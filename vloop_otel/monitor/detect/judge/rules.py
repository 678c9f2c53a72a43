"""What each alert watches. Every rule is a ratio of two sums over a window of recent runs.

The bars are the smallest changes that someone on call would act on, and docs/operations/alerts.md lists them. The
budgets, floors and least counts were set on simulated healthy loops, so that all rules together keep the budget.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np

from vloop_otel.model.catalog.alerts import BY_NAME, Severity
from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.stats.baseline import Family, Values
from vloop_otel.monitor.settings.alerts import AlertOptions
from vloop_otel.monitor.store.figures import ROW_USD_OR_ZERO


@dataclass(frozen=True)
class Rise:
    """The figure is compared with the loop's own baseline."""

    # The lowest level that matters, given the expected one. None: the user's smallest shift of mean attempts.
    bar: Callable[[Values, AlertOptions], Values] | None
    budget: float  # its share of the false-page budget, for each value of the rule's key
    floor: float = 0  # the least that is expected, so that a few bad runs after a perfect record do not page
    # In a loop's first two days its rhythm and its range of tasks are unknown, so the rise must be this much larger.
    at_first: float = 1
    highest: float = np.inf  # a baseline above this means that the loop never did better


@dataclass(frozen=True)
class Limit:
    """The figure is compared with a fixed level, so it needs no baseline."""

    level: Callable[[AlertOptions], float | None]  # None turns the rule off
    evidence: float
    bar: float = 0  # what the window itself must reach, if that is more than the level
    calm: float | None = None  # what a window must be shown to be below to resolve, if that is not the level
    only_warming: bool = False
    whole: bool = False  # it is judged on all of the recent history, not on windows


@dataclass(frozen=True, eq=False)
class Rule:
    id: str  # stored with each alert, so that a later evaluation knows what to watch for its recovery
    name: str
    figure: str  # what the ratio is called; `{}` is the key's value
    table: str
    count: str
    per: str | None  # a column of the same table; None is the loop's runs
    test: Rise | Limit
    hit: str  # SQL on `runs`: how far one run shows the fault. For a share, from 0 to 1.
    key: str | None = None  # each value of this column is watched by itself
    least: float = 0  # the smallest count that can fire
    least_size: float = 8
    family: Family = field(default_factory=Family)
    hold_s: float = 0  # how long a recovery must last
    unit: Literal["share", "attempts", "usd", "seconds"] = "share"
    fixed_subject: str = ""  # where an alert has several rules that may fire side by side
    by_segment: float = 0  # what all segments together add to its budget, as a share of it. Zero: none is watched.
    whole: "Rule | None" = None  # on a rule for segments, the one for the whole loop

    @property
    def severity(self) -> Severity:
        return "ticket" if self.fixed_subject == "standing" else BY_NAME[self.name].severity

    def subject(self, value: str) -> str:
        """While an alert fires, only a further rise fires another of its name and subject."""
        return self.fixed_subject or ("" if self.whole else value)

    @cache  # noqa: B019 (rules last as long as the process)
    def by(self, key: str) -> "Rule":
        """The same test, on each segment of a dimension."""
        return replace(self, id=f"{self.id} by {key}", key=key, per=self.per or "runs", whole=self)


def _grown(points: float, odds: float) -> Callable[[Values, AlertOptions], Values]:
    """A share must rise by so many points, and its odds by this factor."""
    return lambda share, _: np.maximum(share + points, odds * share / (1 + (odds - 1) * share))


def _in_stage(condition: str) -> str:
    return (
        f"arrayExists((stage, verdict, flip, stale) -> stage = {{value:String}} AND {condition}, "
        "checks.stage, checks.verdict, checks.flip, checks.stale)"
    )


FAILING = Rule(
    "failing",
    "LoopFailing",
    "runs that end in an error",
    "runs",
    "errors",
    "settled",
    Limit(lambda _: 0.5, evidence=12, bar=0.9),
    "outcome = 'error'",
    least=10,
)
_STUCK_ON_CAUSE = Rule(
    "stuck on a cause",
    "RepeatedRejection",
    "runs stuck on {}",
    "reasons",
    "stuck",
    None,
    Rise(_grown(0.1, 3), budget=0.05, floor=0.005),
    "stuck AND stuck_fingerprint = {value:String}",
    key="fingerprint",
    least=6,
)
_MOSTLY_STUCK = replace(
    _STUCK_ON_CAUSE, id="mostly stuck", test=Limit(lambda _: 0.5, evidence=20, calm=0.35), least=10, least_size=10
)
ATTEMPTS = Rule(
    "attempts",
    "AttemptsDrift",
    "mean attempts",
    "runs",
    "retries",
    "runs",
    Rise(None, budget=1, floor=0.005, at_first=2),
    "(least(greatest(attempts, 1), {ceiling:UInt32}) - 1) / ({ceiling:UInt32} - 1)",
    least=4,
    unit="attempts",
    by_segment=0.4,
)
# Where runs either pass at once or use every attempt, first attempts show a change sooner than the mean does.
RETRIED = replace(
    ATTEMPTS,
    id="retried",
    count="retried",
    test=Rise(_grown(0.05, 1.5), 0.2, floor=0.01),
    hit="attempts > 1",
    least=10,
    unit="share",
    by_segment=0,
)
_STUCK = Rule(
    "stuck",
    "RepeatedRejection",
    "stuck runs",
    "runs",
    "stuck",
    None,
    Rise(_grown(0.05, 2), budget=0.1, floor=0.01),
    "stuck",
    least=8,
    by_segment=1,
)
UNACCEPTED = Rule(
    "unaccepted",
    "AcceptanceDrop",
    "runs that end without an accepted output",
    "runs",
    "unaccepted",
    "settled",
    Rise(_grown(0.03, 1.5), budget=0.1, floor=0.01),
    "outcome NOT IN ('accepted', 'cancelled', 'paused')",
    least=8,
    by_segment=1,
)
_STOPPED_REJECTING = Rule(
    "stopped rejecting",
    "VerifierNeverRejects",
    "checks that pass stage {}",
    "stages",
    "passed",
    "judged",
    Rise(lambda share, _: 1 - (1 - share) / 20, budget=0.1, highest=0.9999),
    _in_stage("verdict = 'accepted'"),
    key="stage",
    least=50,
    hold_s=HOUR,
)
_CRASHING = Rule(
    "crashing",
    "FlakyVerifier",
    "checks that crash stage {}",
    "stages",
    "errors",
    "checks",
    Limit(lambda _: 0.01, evidence=16, bar=0.03, calm=0.02),
    _in_stage("verdict = 'error'"),
    key="stage",
    least=5,
    least_size=1,
    hold_s=HOUR,
)

_COST = Rule(
    "cost",
    "CostDrift",
    "cost per accepted output",
    "runs",
    "usd",
    "priced",
    Rise(lambda cost, options: cost * (1 + options.min_cost_shift), budget=0.3),
    ROW_USD_OR_ZERO,
    least_size=30,
    family=Family(bounded=False, spread=0.5),
    hold_s=HOUR,
    unit="usd",
)
_SLOWER = Rule(
    "slower generation",
    "LatencyDrift",
    "time to generate an attempt",
    "runs",
    "seconds",
    "timed",
    Rise(lambda seconds, _: np.maximum(2 * seconds, seconds + 0.05), budget=0.1),
    "ifNull(generate_s, 0) / greatest(attempts, 1)",
    least_size=40,
    family=Family(bounded=False, spread=0.7),
    hold_s=HOUR,
    unit="seconds",
    by_segment=1,
)


def _objective(option: str, like: Rule, level: Callable[[float], float] = float, least: float = 0) -> Rule:
    """A limit that the user has set. Its evidence is four standard deviations."""
    test = Limit(lambda options: None if (limit := getattr(options, option)) is None else level(limit), evidence=16)
    return replace(
        like,
        id=option,
        name="ObjectiveMissed",
        test=test,
        least=least,
        least_size=5,
        fixed_subject=option,
        by_segment=0,
    )


# Where several fire on the same runs, the first leads the incident: the most specific come first.
RULES = (
    FAILING,
    _STUCK_ON_CAUSE,
    _MOSTLY_STUCK,
    replace(_MOSTLY_STUCK, id="stuck from the start", test=Limit(lambda _: 0.35, 12, bar=0.5, only_warming=True)),
    Rule(
        "unchecked",
        "UnverifiedOutput",
        "runs that return unchecked or rejected output",
        "runs",
        "unchecked",
        None,
        Rise(_grown(0.02, 3), budget=0.1, floor=0.002, highest=0.5),
        "outcome = 'unverified' OR returned_rejected",
        least=6,
        by_segment=1,
    ),
    ATTEMPTS,
    RETRIED,
    UNACCEPTED,
    Rule(
        "surge",
        "RejectionSurge",
        "runs rejected with {}",
        "reasons",
        "runs",
        None,
        Rise(_grown(0.1, 3), budget=0.005, floor=0.015, at_first=3.5),
        "has(arrayZip(checks.fingerprint, checks.verdict), ({value:String}, 'rejected'))",
        key="fingerprint",
        least=10,
    ),
    _STUCK,
    replace(
        _STUCK,
        id="standing",
        test=Limit(lambda options: options.stuck_share, evidence=12),
        least_size=100,
        hold_s=DAY,
        fixed_subject="standing",
        by_segment=0,
    ),
    replace(
        _STOPPED_REJECTING,
        id="gate stopped rejecting",
        name="VerifierStoppedRejecting",
        count="gate_passed",
        per="gate_judged",
        least=30,
    ),
    _STOPPED_REJECTING,
    replace(
        _STOPPED_REJECTING,
        id="never rejected",
        test=Limit(lambda _: 1, evidence=0, whole=True),
        least=500,
    ),
    _CRASHING,
    replace(
        _CRASHING,
        id="flipping",
        figure="repeated checks of one candidate on which stage {} changes its verdict",
        count="flips",
        per="rechecks",
        test=Limit(lambda _: 0.005, evidence=12, calm=0.03),
        hit=_in_stage("flip"),
        least=3,
        hold_s=DAY,
    ),
    replace(
        _CRASHING,
        id="stale",
        name="StaleEvidence",
        figure="checks that pass stage {} on old evidence",
        count="stale",
        test=Limit(lambda _: 0, evidence=0, calm=0.2),
        hit=_in_stage("stale"),
        least=1,
        hold_s=DAY,
    ),
    Rule(
        "slow",
        "SlowConvergence",
        "attempts to pass",
        "runs",
        "attempts_to_pass",
        "accepted",
        Limit(lambda options: options.slow_attempts, evidence=14),
        "if(outcome = 'accepted', 1 - 1 / greatest(attempts, 1), 0)",
        least_size=100,
        family=Family(bounded=False, spread=0.3),
        hold_s=DAY,
        unit="attempts",
    ),
    _COST,
    _SLOWER,
    replace(
        _SLOWER,
        id="slower checks",
        figure="time for a check of stage {}",
        table="stages",
        hit="arrayAvg(arrayMap(s -> ifNull(s, 0), arrayFilter((s, stage) -> stage = {value:String}, "
        "checks.duration_s, checks.stage)))",
        key="stage",
        by_segment=0,
    ),
    _objective("min_acceptance", UNACCEPTED, lambda share: 1 - share, least=3),
    _objective(
        "max_mean_attempts",
        replace(ATTEMPTS, count="all_attempts", hit="attempts", family=Family(bounded=False, spread=0.6)),
    ),
    _objective("max_usd_per_accepted", replace(_COST, family=Family(bounded=False, spread=1))),
)
_BY_ID = {rule.id: rule for rule in RULES}
# An alert that says all that another would. Both watch the same stage.
COVERS = {"VerifierStoppedRejecting": "VerifierNeverRejects", "VerifierNeverRejects": "VerifierStoppedRejecting"}


def acceptable(alert: Alert) -> bool:
    """Whether a new baseline ends this alert. One that rests on a fixed limit would only fire again."""
    rule = rule_of(alert)
    return alert.name == "LoopSilent" or (rule is not None and isinstance(rule.test, Rise))


def rule_of(alert: Alert) -> Rule | None:
    """The rule that raised an alert, unless it was none of these, or one that an earlier release had."""
    name, _, key = alert.details.get("test", {}).get("rule", "").partition(" by ")
    rule = _BY_ID.get(name)
    return rule.by(key) if rule and key else rule
