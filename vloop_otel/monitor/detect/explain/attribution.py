"""Which segment, stage or reason accounts for a change. Each is named only on clear evidence."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vloop_otel.monitor.detect.data.frame import ATTRIBUTE, DEPLOYED, Array, Frame
from vloop_otel.monitor.detect.judge.firing import Suspect
from vloop_otel.monitor.detect.judge.signals import UNNAMED, Terms
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.detect.stats.baseline import Family

_CLEAR = 3.7  # standard deviations; high, because the suspect was picked as the worst of several
_MOST = 0.7  # the share of the change that a culprit must account for
_LEAST_RUNS = 5  # fewer say nothing of a segment
_REASONS = 3  # what fits in a notification
_MINOR = 15  # a reason that grew this many times less than the first is left out
_ARRIVED = 4  # a segment has arrived when its share of runs is this many times what it was
_RECENT_RUNS = 20  # so few runs before the change may be a part of it
_ABSENT_RUNS = 100  # a segment that missed so many runs in a row had been withdrawn
# That something changed is already known, so a reason needs less evidence than an accusation does.
_GREW, _LEAST_COUNT = 6, 3


# "rose": it got worse and the rest did not. "new": it came with the change. "back": it returned with the change.
# "mix": it was always worse, and grew. "holds": it got worse, and too little else ran to compare it with.
Role = Literal["rose", "new", "back", "mix", "holds"]


@dataclass(frozen=True)
class Culprit:
    key: str
    value: str
    how: Role
    alone: bool = True  # other runs go on beside it, without the fault

    @property
    def dimension(self) -> str:
        return self.key.removeprefix(ATTRIBUTE)


@dataclass(frozen=True)
class Growth:
    """How often runs met a reason, an outcome or a stage's rejection, before and after."""

    value: str
    before: float
    after: float


class _Part(NamedTuple):
    size: float
    total: float

    @property
    def mean(self) -> float:
        return self.total / max(self.size, 1e-9)


def culprits(watch: Watch, suspect: Suspect, before: Array) -> list[Culprit]:
    """For each dimension, the segment that accounts for the change, if one does. What arrived with it comes first."""
    frame, rule, after = watch.frame, suspect.signal.rule, suspect.bins
    terms = Terms(frame, rule.whole, "") if rule.whole else Terms(frame, rule, suspect.signal.value)
    earlier, found = np.arange(len(frame)) < suspect.first, []
    for key in frame.dimensions:
        (n0, y0), (n1, y1), (older, older_total) = (terms.by(key, bins) for bins in (before, after, earlier))
        if not n0.sum() or not n1.sum():
            continue
        usual, fired = y0.sum() / n0.sum(), bool(rule.whole) and key == rule.key
        # The largest contribution to the rise is the only one that can be most of it.
        rise = y1 - n1 * usual - (y0 - n0 * usual) * n1.sum() / n0.sum()
        code = frame.names[key].code(suspect.signal.value) if fired else int(rise.argmax())
        own = _Part(n0[code], y0[code]), _Part(n1[code], y1[code])
        rest = _Part(n0.sum() - n0[code], y0.sum() - y0[code]), _Part(n1.sum() - n1[code], y1.sum() - y1[code])
        variance = watch.family(rule).variance((usual + y1.sum() / n1.sum()) / 2)
        variance *= float(suspect.baseline.noise.dispersion(n1.sum())) ** 0.5
        if key in DEPLOYED and _came_with_it(*own, *rest, _Part(older[code], older_total[code]), variance):
            how: Role | None = "back" if _was_withdrawn(frame, key, code, suspect.first) else "new"
        else:
            how = _role(*own, *rest, variance) or (("new" if n0[code] < _LEAST_RUNS else "rose") if fired else None)
        if how and (value := frame.names[key].texts[code]) not in UNNAMED:
            alone = fired or (how != "mix" and (key not in DEPLOYED or rest[1].size >= own[1].size))
            found.append(Culprit(key, value, how, alone))
    return sorted(found, key=lambda culprit: culprit.how not in ("new", "back"))


def _came_with_it(own0: _Part, own1: _Part, rest0: _Part, rest1: _Part, earlier: _Part, variance: float) -> bool:
    """Whether a model or version arrived, holds most of the rise, and has not already been seen to do well.

    When it takes over there is nothing beside it to compare with, so only its timing can speak.
    """
    share0, share1 = own0.size / (own0.size + rest0.size), own1.size / (own1.size + rest1.size)
    if own1.size < _LEAST_RUNS or rest0.size < _LEAST_RUNS or share1 < _ARRIVED * share0:
        return False
    rise, rest_rise = own1.mean - rest0.mean, rest1.mean - rest0.mean
    worse = earlier.mean - rest0.mean
    did_badly = worse >= rise * (1 - _MOST) or _clear(worse, variance, earlier, rest0)
    did_well = earlier.size > max(own1.size, _RECENT_RUNS) and not did_badly
    return not did_well and rise * own1.size > max(rest_rise * rest1.size, 0)


def _was_withdrawn(frame: Frame, key: str, code: int, first: int) -> bool:
    own = frame.sums_by("runs", "runs", key, np.array([code]))[0]
    present = np.flatnonzero(own)
    gaps = np.diff((frame.runs - own).cumsum()[present])[present[:-1] < first]
    return bool(len(gaps) and gaps.max() >= max(_ABSENT_RUNS, _RECENT_RUNS * np.median(gaps)))


def _role(own0: _Part, own1: _Part, rest0: _Part, rest1: _Part, variance: float) -> Role | None:
    """A segment against the rest, before (0) and after (1), where the difference is too large for chance."""
    if own1.size < _LEAST_RUNS or rest0.size < _LEAST_RUNS:
        return None
    new = own0.size < _LEAST_RUNS
    reference = rest0 if new else own0
    own_rise, rest_rise = own1.mean - reference.mean, rest1.mean - rest0.mean if rest1.size else 0
    apart = rest1.size >= _LEAST_RUNS and _clear(own_rise - rest_rise, variance, own1, rest1, rest0, reference)
    if apart and rest_rise <= own_rise * (1 - _MOST):
        return "new" if new else "rose"
    size0, size1 = own0.size + rest0.size, own1.size + rest1.size
    rise = (own1.total + rest1.total) / size1 - (own0.total + rest0.total) / size0
    gain, gap = own1.size / size1 - own0.size / size0, own0.mean - rest0.mean
    if not new and _clear(gap, variance, own0, rest0) and gain * gap >= _MOST * rise:
        return "mix"
    stands_in = own1.size > rest1.size and own1.size / size1 >= _ARRIVED * own0.size / size0
    return "holds" if stands_in and not new and rest_rise <= own_rise * (1 - _MOST) else None


def _clear(difference: float, variance: float, *parts: _Part) -> bool:
    """Whether a difference between the means of these parts is too large for chance."""
    return bool(difference >= _CLEAR * np.sqrt(variance * sum(1 / max(part.size, 1) for part in parts)))


def grown(frame: Frame, table: str, column: str, key: str, before: Array, after: Array) -> list[Growth]:
    """The values of `key` whose count for each run clearly grew, the largest growth first."""
    n0, n1 = max(float(frame.runs @ before), 1), frame.runs @ after
    y0, y1 = (frame.totals_by(table, column, key, bins) for bins in (before, after))
    scale = max(y0.max(initial=0) / n0, y1.max(initial=0) / n1, 1)
    evidence = Family().excess(y1 / n1 / scale, n1, y0 / n0 / scale, n0)
    growth = y1 / n1 - y0 / n0
    clear = np.flatnonzero((evidence >= _GREW) & (y1 >= _LEAST_COUNT) & (growth >= growth.max(initial=0) / _MINOR))
    found = [Growth(frame.names[key].texts[code], y0[code] / n0, y1[code] / n1) for code in clear]
    return sorted(found, key=lambda item: (item.before - item.after, item.value))[:_REASONS]


def unseen_reasons(frame: Frame, before: Array, after: Array) -> list[Growth]:
    """The reasons that the baseline never met, commonest first, if together they are clearly more than usual."""
    n0, n1 = max(float(frame.runs @ before), 1), frame.runs @ after
    y0, y1 = (frame.totals_by("reasons", "runs", "fingerprint", bins) for bins in (before, after))
    codes = np.flatnonzero((y0 == 0) & (y1 > 0))
    # A reason that the baseline met only once was unseen at the time, which gives the usual rate.
    count, usual = y1[codes].sum(), np.count_nonzero(y0 == 1) / n0
    if count < _LEAST_COUNT or Family().excess(min(count / n1, 1), n1, min(usual, 1), n0) < _GREW:
        return []
    found = [Growth(frame.names["fingerprint"].texts[code], 0, y1[code] / n1) for code in codes]
    return sorted(found, key=lambda item: (-item.after, item.value))


def leading_stage(frame: Frame, before: Array, after: Array) -> Growth | None:
    """The stage, of several, that gives most of the extra rejections."""
    if np.count_nonzero(frame.totals_by("stages", "checks", "stage", before | after)) < 2:
        return None
    stages = grown(frame, "stages", "rejected", "stage", before, after)
    growth = [stage.after - stage.before for stage in stages]
    rejected = frame.sums("stages", "rejected")
    extra = rejected @ after / (frame.runs @ after) - rejected @ before / max(float(frame.runs @ before), 1)
    return stages[0] if stages and growth[0] >= _MOST * max(extra, sum(growth)) else None
