"""Which model, version, variant, stage or reason accounts for a change. Each is named only on clear evidence."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vloop_otel.monitor.detect.data.frame import Array, Frame
from vloop_otel.monitor.detect.judge.firing import Suspect
from vloop_otel.monitor.detect.judge.rules import SEGMENTS
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.detect.stats.baseline import Family

_CLEAR = 3.7  # standard deviations; high, because the suspect was picked as the worst of several
_MOST = 0.7  # the share of the change that a culprit must account for
_LEAST_RUNS = 5  # fewer say nothing of a segment
_REASONS = 3  # what fits in a notification
_MINOR = 15  # a reason that grew this many times less than the first is left out
_NEW_SHARE, _TOOK_OVER, _RECENT_RUNS = 0.01, 0.25, 20  # what counts as absent before, as gone after, and as just now
# That something changed is already known, so a reason needs less evidence than an accusation does.
_GREW, _LEAST_COUNT = 6, 3


@dataclass(frozen=True)
class Culprit:
    dimension: str
    value: str
    # "rose": it got worse and the rest did not. "new": it came with the change. "mix": it was always worse, and grew.
    how: Literal["rose", "new", "mix"]


@dataclass(frozen=True)
class Growth:
    """How often runs met a reason, an outcome or a stage's rejection, before and after."""

    value: str
    before: float
    after: float


def culprits(watch: Watch, suspect: Suspect, before: Array, after: Array) -> list[Culprit]:
    frame, rule = watch.frame, suspect.signal.rule
    # Reasons and stages are not read by model, so they are attributed through the runs that they affect.
    rule = rule if rule.table == "runs" else replace(rule, count="stuck" if rule.count == "stuck" else "retries")
    per = rule.per if rule.table == "runs" and rule.per else "runs"
    earlier = np.arange(len(frame)) < suspect.first
    found = []
    for dimension in SEGMENTS:
        n0, y0, n1, y1 = (
            frame.totals_by("runs", column, dimension, bins) for bins in (before, after) for column in (per, rule.count)
        )
        if not n0.sum() or not n1.sum():
            continue
        mean = (y0.sum() + y1.sum()) / (n0.sum() + n1.sum())
        variance = watch.family(rule).variance(max(mean, y1.sum() / n1.sum() / 2))
        variance *= float(suspect.baseline.noise.dispersion(n1.sum())) ** 0.5
        older = frame.totals_by("runs", per, dimension, earlier)
        # The largest contribution to the rise is the only one that can be most of it.
        code = int((y1 - n1 * y0.sum() / n0.sum() - (y0 - n0 * y0.sum() / n0.sum()) * n1.sum() / n0.sum()).argmax())
        own, rest = (np.array([v[code] if mine else v.sum() - v[code] for v in (n0, y0, n1, y1)]) for mine in (1, 0))
        value = frame.names[dimension].texts[code]
        if value and (how := _role(own, rest, older[code], variance)):
            found.append(Culprit(dimension, value, how))
    return found


def _role(own: Array, rest: Array, older: float, variance: float) -> Literal["rose", "new", "mix"] | None:
    """`own` and `rest` hold the size and the count before, then the size and the count after."""
    (n0, y0, n1, y1), (m0, z0, m1, z1) = own, rest
    if n1 < _LEAST_RUNS or m0 < _LEAST_RUNS:
        return None
    new = n0 < max(_LEAST_RUNS, m0 * _NEW_SHARE)
    if new and m1 < max(_LEAST_RUNS, n1 * _TOOK_OVER):
        # It took over, so there is nothing beside it to compare with, and only its timing speaks.
        return "new" if older <= max(n1, _RECENT_RUNS) else None
    if m1 < _LEAST_RUNS and not new:
        own_rise, rest_rise, error = y1 / n1 - y0 / n0, 0, np.inf
    else:
        own_rise, rest_rise = y1 / n1 - (z0 / m0 if new else y0 / n0), z1 / m1 - z0 / m0
        error = np.sqrt(variance * (1 / n1 + 1 / m1 + 1 / m0 + (0 if new else 1 / n0)))
    if own_rise - rest_rise >= _CLEAR * error and rest_rise <= own_rise * (1 - _MOST):
        return "new" if new else "rose"
    if new:
        return None
    rise = (y1 + z1) / (n1 + m1) - (y0 + z0) / (n0 + m0)
    gain, gap = n1 / (n1 + m1) - n0 / (n0 + m0), y0 / n0 - z0 / m0
    always_worse = gap >= _CLEAR * np.sqrt(variance * (1 / n0 + 1 / m0))
    return "mix" if always_worse and gain * gap >= _MOST * rise else None


def grown(frame: Frame, table: str, column: str, key: str, before: Array, after: Array) -> list[Growth]:
    """The values of `key` whose count for each run clearly grew, the largest growth first."""
    n0, n1 = frame.runs @ before, frame.runs @ after
    y0, y1 = (frame.totals_by(table, column, key, bins) for bins in (before, after))
    scale = max(y0.max(initial=0) / n0, y1.max(initial=0) / n1, 1)
    evidence = Family().excess(y1 / n1 / scale, n1, y0 / n0 / scale, n0)
    growth = y1 / n1 - y0 / n0
    clear = np.flatnonzero((evidence >= _GREW) & (y1 >= _LEAST_COUNT) & (growth >= growth.max(initial=0) / _MINOR))
    found = [Growth(frame.names[key].texts[code], y0[code] / n0, y1[code] / n1) for code in clear]
    return sorted(found, key=lambda item: (item.before - item.after, item.value))[:_REASONS]


def unseen_reasons(frame: Frame, before: Array, after: Array) -> list[Growth]:
    """The reasons that the baseline never met, commonest first, if together they are clearly more than usual."""
    n0, n1 = frame.runs @ before, frame.runs @ after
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
    extra = rejected @ after / (frame.runs @ after) - rejected @ before / (frame.runs @ before)
    return stages[0] if stages and growth[0] >= _MOST * max(extra, sum(growth)) else None
