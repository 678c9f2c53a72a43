"""What each alert watches. Every rule is a ratio of two sums over a window of recent runs.

The bars are the smallest changes that someone on call would act on, and docs/operations/alerts.md lists them. The
budgets, floors, spreads and least counts were set on simulated healthy loops, so that all rules together keep the
budget of false pages.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from vloop_otel.model.catalog.alerts import BY_NAME, Severity
from vloop_otel.model.units import DAY, HOUR
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import ATTRIBUTE
from vloop_otel.monitor.detect.stats.baseline import Family, Values
from vloop_otel.monitor.settings.alerts import AlertOptions

Bar = Callable[[Values, AlertOptions], Values]  # the lowest level that matters, given the expected one


@dataclass(frozen=True)
class Figure:
    """One column of a table in `data/columns.py`, over another. Each cause and each stage has the figure by itself.

    What it counts also needs a line in the store's `HITS`, by which single runs confirm an alert.
    """

    title: str  # `{}` is the cause or the stage
    table: Literal["runs", "reasons", "stages"]
    count: str
    per: str | None = None  # None is the loop's runs
    unit: Literal["share", "attempts", "usd", "seconds"] = "share"
    family: Family = field(default_factory=Family)


@dataclass(frozen=True)
class Rise:
    """The figure is compared with the loop's own baseline."""

    bar: Bar | None  # None: the user's smallest shift of mean attempts
    budget: float  # its share of the false-page budget, for each value of the rule's key
    floor: float = 0  # the least that is expected, so that a few bad runs after a perfect record do not page
    # In a loop's first two days its rhythm and its range of tasks are unknown, so the rise must be this much larger.
    at_first: float = 1
    highest: float = np.inf  # a baseline above this means that the loop never did better


@dataclass(frozen=True)
class Limit:
    """The figure is compared with a fixed level, so it needs no baseline."""

    level: float | Callable[[AlertOptions], float | None]  # None turns the rule off
    evidence: float
    bar: float = 0  # what the window itself must reach, if that is more than the level
    calm: float | None = None  # what a window must be shown to be below to resolve, if that is not the level
    only_warming: bool = False
    whole: bool = False  # it is judged on all of the recent history, not on windows

    def under(self, options: AlertOptions) -> float | None:
        return self.level(options) if callable(self.level) else self.level


@dataclass(frozen=True, eq=False)
class Rule:
    id: str  # stored with each alert, so that a later evaluation knows what to watch for its recovery
    name: str
    figure: Figure
    test: Rise | Limit
    least: float = 0  # the smallest count that can fire
    least_size: float = 8
    hold_s: float = 0  # how long a recovery must last
    fixed_subject: str = ""  # where an alert has several rules that may fire side by side
    by_segment: float = 0  # what all segments together add to its budget, as a share of it. Zero: none is watched.
    segment_key: str = ""  # on a rule for segments, their column
    whole: "Rule | None" = None  # and the rule for the whole loop

    @property
    def severity(self) -> Severity:
        return "ticket" if self.fixed_subject == "standing" else BY_NAME[self.name].severity

    @property
    def key(self) -> str:
        """The column of which each value is watched by itself, if there is one."""
        return self.segment_key or {"reasons": "fingerprint", "stages": "stage"}.get(self.figure.table, "")

    @property
    def dimension(self) -> str:
        """`key` as a user writes it."""
        return self.key.removeprefix(ATTRIBUTE)

    def subject(self, value: str) -> str:
        """While an alert fires, only a further rise fires another of its name and subject."""
        return self.fixed_subject or ("" if self.whole else value)

    @cache  # noqa: B019 (rules last as long as the process)
    def by(self, key: str) -> "Rule":
        """The same test, on each segment of a dimension."""
        return replace(self, id=f"{self.id} by {key}", segment_key=key, whole=self)


def _amount(spread: float) -> Family:
    return Family(bounded=False, spread=spread)


def _grown(points: float, odds: float) -> Bar:
    """A share must rise by so many points, and its odds by this factor."""
    return lambda share, _: np.maximum(share + points, odds * share / (1 + (odds - 1) * share))


def _objective(option: str, figure: Figure, level: Callable[[float], float] = float, **more: Any) -> Rule:
    """A limit that the user has set. Its evidence is four standard deviations."""
    test = Limit(lambda options: None if (limit := getattr(options, option)) is None else level(limit), evidence=16)
    return Rule(option, "ObjectiveMissed", figure, test, least_size=5, fixed_subject=option, **more)


MEAN_ATTEMPTS = Figure("mean attempts", "runs", "all_attempts", "runs", "attempts", _amount(0.6))
RETRIES = Figure("mean attempts", "runs", "retries", "runs", "attempts")  # counted to a ceiling, as a share of it
UNACCEPTED = Figure("runs that end without an accepted output", "runs", "unaccepted", "settled")
_ERRORS = Figure("runs that end in an error", "runs", "errors", "settled")
_UNCHECKED = Figure("runs that return unchecked or rejected output", "runs", "unchecked", "runs")
_STUCK = Figure("stuck runs", "runs", "stuck", "runs")
_TO_PASS = Figure("attempts to pass", "runs", "attempts_to_pass", "accepted", "attempts", _amount(0.3))
_COST = Figure("cost per accepted output", "runs", "usd", "priced", "usd", _amount(0.5))
_GENERATE_TIME = Figure("time to generate an attempt", "runs", "seconds", "timed", "seconds", _amount(0.7))
_STUCK_ON = Figure("runs stuck on {}", "reasons", "stuck")
_REJECTED_WITH = Figure("runs rejected with {}", "reasons", "runs")
_PASSES = Figure("checks that pass stage {}", "stages", "passed", "judged")
_GATE_PASSES = replace(_PASSES, count="gate_passed", per="gate_judged")
_CRASHES = Figure("checks that crash stage {}", "stages", "errors", "checks")
_FLIPS = Figure("repeated checks of one candidate on which stage {} changes its verdict", "stages", "flips", "rechecks")
_STALE = Figure("checks that pass stage {} on old evidence", "stages", "stale", "checks")
_CHECK_TIME = Figure("time for a check of stage {}", "stages", "seconds", "timed", "seconds", _amount(0.7))

_MORE_UNCHECKED = Rise(_grown(0.02, 3), budget=0.1, floor=0.002, highest=0.5)
_SURGE = Rise(_grown(0.1, 3), budget=0.005, floor=0.015, at_first=3.5)
_NO_REJECTIONS = Rise(lambda share, _: 1 - (1 - share) / 20, budget=0.1, highest=0.9999)
_MORE_EXPENSIVE = Rise(lambda cost, options: cost * (1 + options.min_cost_shift), budget=0.3)
_SLOWER = Rise(lambda seconds, _: np.maximum(2 * seconds, seconds + 0.05), budget=0.1)
_STUCK_AT_FIRST = Limit(0.35, evidence=12, bar=0.5, only_warming=True)
_HIGH = Limit(lambda options: options.stuck_share, evidence=12)
_MANY_ATTEMPTS = Limit(lambda options: options.slow_attempts, evidence=14)
_CRASHING = Limit(0.01, evidence=16, bar=0.03, calm=0.02)

FAILING = Rule("failing", "LoopFailing", _ERRORS, Limit(0.5, evidence=12, bar=0.9), least=10)
ATTEMPTS = Rule("attempts", "AttemptsDrift", RETRIES, Rise(None, 1, floor=0.005, at_first=2), least=4, by_segment=0.4)
# Where runs either pass at once or use every attempt, first attempts show a change sooner than the mean does.
_RETRIED = Figure("mean attempts", "runs", "retried", "runs")
RETRIED = Rule("retried", "AttemptsDrift", _RETRIED, Rise(_grown(0.05, 1.5), budget=0.2, floor=0.01), least=10)

# Where several fire on the same runs, the first leads the incident: the most specific come first.
RULES = (
    FAILING,
    Rule("stuck on a cause", "RepeatedRejection", _STUCK_ON, Rise(_grown(0.1, 3), budget=0.05, floor=0.005), least=6),
    Rule("mostly stuck", "RepeatedRejection", _STUCK_ON, Limit(0.5, evidence=20, calm=0.35), least=10, least_size=10),
    Rule("stuck from the start", "RepeatedRejection", _STUCK_ON, _STUCK_AT_FIRST, least=10, least_size=10),
    Rule("unchecked", "UnverifiedOutput", _UNCHECKED, _MORE_UNCHECKED, least=6, by_segment=1),
    ATTEMPTS,
    RETRIED,
    Rule("unaccepted", "AcceptanceDrop", UNACCEPTED, Rise(_grown(0.03, 1.5), 0.1, floor=0.01), least=8, by_segment=1),
    Rule("surge", "RejectionSurge", _REJECTED_WITH, _SURGE, least=10),
    Rule("stuck", "RepeatedRejection", _STUCK, Rise(_grown(0.05, 2), 0.1, floor=0.01), least=8, by_segment=1),
    Rule("standing", "RepeatedRejection", _STUCK, _HIGH, least=8, least_size=100, hold_s=DAY, fixed_subject="standing"),
    Rule("gate stopped rejecting", "VerifierStoppedRejecting", _GATE_PASSES, _NO_REJECTIONS, least=30, hold_s=HOUR),
    Rule("stopped rejecting", "VerifierNeverRejects", _PASSES, _NO_REJECTIONS, least=50, hold_s=HOUR),
    Rule("never rejected", "VerifierNeverRejects", _PASSES, Limit(1, evidence=0, whole=True), least=500, hold_s=HOUR),
    Rule("crashing", "FlakyVerifier", _CRASHES, _CRASHING, least=5, least_size=1, hold_s=HOUR),
    Rule("flipping", "FlakyVerifier", _FLIPS, Limit(0.005, evidence=12, calm=0.03), least=3, least_size=1, hold_s=DAY),
    Rule("stale", "StaleEvidence", _STALE, Limit(0, evidence=0, calm=0.2), least=1, least_size=1, hold_s=DAY),
    Rule("slow", "SlowConvergence", _TO_PASS, _MANY_ATTEMPTS, least_size=100, hold_s=DAY),
    Rule("cost", "CostDrift", _COST, _MORE_EXPENSIVE, least_size=30, hold_s=HOUR),
    Rule("slower generation", "LatencyDrift", _GENERATE_TIME, _SLOWER, least_size=40, hold_s=HOUR, by_segment=1),
    Rule("slower checks", "LatencyDrift", _CHECK_TIME, _SLOWER, least_size=40, hold_s=HOUR),
    _objective("min_acceptance", UNACCEPTED, lambda share: 1 - share, least=3),
    _objective("max_mean_attempts", MEAN_ATTEMPTS),
    _objective("max_usd_per_accepted", replace(_COST, family=_amount(1)), hold_s=HOUR),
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
