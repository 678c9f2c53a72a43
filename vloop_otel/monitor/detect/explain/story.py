"""Writes an alert: what changed, since when, what accounts for it, what it costs and where to look."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from vloop_otel.model.units import DAY, HOUR, duration, percent, usd, when
from vloop_otel.monitor.alerts.alert import Alert, place_of
from vloop_otel.monitor.detect.data.frame import Array, Frame, up
from vloop_otel.monitor.detect.explain import attribution
from vloop_otel.monitor.detect.explain.attribution import Culprit, Growth, grown
from vloop_otel.monitor.detect.judge.firing import LEAST_MEANWHILE, Suspect
from vloop_otel.monitor.detect.judge.rules import ATTEMPTS, MEAN_ATTEMPTS, RETRIES, UNACCEPTED, Limit, Rule
from vloop_otel.monitor.detect.judge.signals import UNNAMED, Signals
from vloop_otel.monitor.detect.judge.watch import Watch
from vloop_otel.monitor.detect.stats.windows import minutes_from
from vloop_otel.monitor.store.detection.rollups import templates
from vloop_otel.monitor.store.detection.runs import commonest_error

_QUOTED_LENGTH, _HEADLINE_LENGTH = 120, 60  # of a user's text: a line, and what fits beside the figures
_INHERITED = 0.75  # the share of its growth from which a reason is only a known one under a new fingerprint
_HEADLINE_RISE = 0.2  # a reason that grew by this share of runs is worth a place in the summary
_IN_HEADLINE = 2  # culprits; the explanation has them all
_COST_LINE = "Extra cost:"


def explain(watch: Watch, suspect: Suspect, examples: list[dict[str, str]], time: float, follows: str) -> Alert:
    rule, value, scope = suspect.signal.rule, suspect.signal.value, watch.history.scope
    story = _Story(watch, suspect, follows)
    summary = story.change()
    if rule.figure.count == "errors" and rule.figure.table == "runs":
        story.error()
    if story.before.any():
        story.segments()
    if story.before.any() and rule.figure.table != "stages" and rule.figure.unit != "seconds":
        story.rejections()
        story.reasons()
        story.price()
    if watch.in_burst:
        story.lines.append("Many of these runs came in one burst, but harder tasks alone would not explain them.")
    if examples:
        shown = (f"{run['run_id']}" + f" (trace {run['trace_id']})" * bool(run["trace_id"]) for run in examples)
        story.lines.append(f"Example runs: {', '.join(map(_one_line, shown))}.")
    test = {
        "rule": rule.id,
        "value": value,
        "seen": suspect.seen,
        "size": suspect.size,
        "expected": suspect.expected,
        "beyond": suspect.beyond,
        "share": suspect.size / float(watch.frame.runs @ story.after),
        "ceiling": watch.ceiling,
        "in_burst": watch.in_burst,
    }
    confined = [culprit for culprit in story.blamed if culprit.alone]
    alert = Alert(
        name=rule.name,
        loop=scope.loop,
        environment=scope.environment,
        segment={culprit.dimension: culprit.value for culprit in confined} or None,
        subject=rule.subject(value),
        severity=rule.severity,
        fired_at=float(time),
        since=story.since,
        summary=f"{_one_line(place_of(scope.loop, scope.environment))}: {summary}{story.headline}",
        details={**story.details, "examples": examples, "test": test},
        follows=follows,
    )
    return replace(alert, explanation="\n".join([*story.lines, f"Runbook: {alert.runbook}"]))


class _Story:
    def __init__(self, watch: Watch, suspect: Suspect, follows: str) -> None:
        self.history, self.watch, self.suspect = watch.history, watch, suspect
        self.frame = frame = watch.frame
        self.rule, self.after, earlier = suspect.signal.rule, suspect.bins, np.arange(len(frame)) < suspect.first
        self.since, self.end = round(float(frame.start[suspect.first]), 3), frame.end[suspect.last]
        accepted = watch.accepted.bins(self.rule)
        # A second fault is set against the runs of the first, so that it is not given the first one's cause.
        pages = (a for a in watch.schedule.pages if a.leads and a.fired_at < self.since and a.id != follows)
        began = max((page.since for page in pages), default=np.inf)
        meanwhile = earlier & (frame.start >= (up(began, HOUR) if began < minutes_from(self.since) else began))
        self.second = bool(frame.runs @ meanwhile >= LEAST_MEANWHILE)
        self.before = meanwhile if self.second else earlier & (watch.calm if accepted is None else accepted)
        self.lines: list[str] = []
        self.blamed: list[Culprit] = []
        self.headline = ""  # the likeliest cause, for the summary
        self.details: dict[str, Any] = {}
        # The reasons and the figures of a fault in one segment are that segment's.
        self.own = frame.segment(self.rule.key, suspect.signal.value) if self.rule.whole else None

    def change(self) -> str:
        """Add the figure before and after, and return it in short."""
        rule, value = self.rule, self.suspect.signal.value
        if rule.key == "fingerprint":
            self.details["fingerprint"], self.details["template"] = value, self._templates([value])[value]
        figure = rule.figure.title.format(_quoted(self.details.get("template", value) or "verify"))
        (old, old_runs), (new, new_runs) = self._figure(self.before, self.own), self._figure(self.after, self.own)
        if self.own and old is None:
            old, old_runs = self._figure(self.before)
        self.details |= {"before": old, "before_runs": old_runs, "after": new, "after_runs": new_runs}
        title = f"{figure[0].upper()}{figure[1:]}"
        if rule.whole:
            title += f" in {rule.dimension} {_quoted(value)}"
        now = f"{_shown(rule, new)} over {new_runs:,} runs since {when(self.since)}"
        if rule.name == "ObjectiveMissed":
            limit = f"{rule.fixed_subject} = {getattr(self.watch.options, rule.fixed_subject):g}"
            self.lines.append(f"{title}: {now}. The limit is {limit}.")
            return f"{figure}: {_shown(rule, new)}, which breaks {limit}"
        if isinstance(rule.test, Limit) or old is None:
            self.lines.append(f"{title}: {now}.")
            counted = f"{self.suspect.seen * self.suspect.size:,.0f} of {self.suspect.size:,.0f}"
            return f"{figure}: {counted if rule.figure.family.bounded else _shown(rule, new)}"
        before = "of the incident that was already open" if self.second else "before"
        line = f"{title}: {_shown(rule, old)} over {old_runs:,} runs {before}, {now}."
        if rule is ATTEMPTS and not self.second and (self.watch.attempts.rhythm.error or self.watch.attempts.work):
            usual = "these hours" if self.watch.attempts.rhythm.error else "this mix of work"
            line += f" The usual figure for {usual} is {self.watch.mean_attempts(self.suspect.expected):.2f}."
        self.lines.append(line)
        return f"{figure} rose {'further, ' * (self.suspect.beyond > 0)}from {_shown(rule, old)} to {_shown(rule, new)}"

    def error(self) -> None:
        if error := commonest_error(self.history.store, self.history.scope, self.since, self.end):
            self.details["error"], self.headline = error, f" ({_one_line(error)})"
            self.lines.append(f"The commonest exception is {_quoted(error)}.")

    def segments(self) -> None:
        self.blamed = blamed = attribution.culprits(self.watch, self.suspect, self.before)
        self.details["culprits"] = [{"dimension": c.dimension, "value": c.value, "how": c.how} for c in blamed]
        self.lines += [self._blame(culprit) for culprit in blamed]
        if blamed:
            self.headline = f" ({', '.join(f'{c.dimension} {_one_line(c.value)}' for c in blamed[:_IN_HEADLINE])})"

    def rejections(self) -> None:
        frame, sides = self.own or self.frame, (self.before, self.after)
        if stage := attribution.leading_stage(frame, *sides):
            self.details["stage"] = asdict(stage)
            self.lines.append(
                f"Stage {_quoted(stage.value)} gives most of the extra rejections: "
                f"{stage.before:.2f} a run before, {stage.after:.2f} now."
            )
        if self.rule.figure is UNACCEPTED:
            outcomes = [item for item in grown(frame, "runs", "runs", "outcome", *sides) if item.value != "accepted"]
            self.details["outcomes"] = [asdict(outcome) for outcome in outcomes]
            for o in outcomes:
                self.lines.append(f"Outcome {o.value}: {percent(o.before)} of runs before, {percent(o.after)} now.")

    def reasons(self) -> None:
        frame = self.own or self.frame
        reasons = list(filter(self._its_own, grown(frame, "reasons", "runs", "fingerprint", self.before, self.after)))
        # One fault can have many causes, such as a different missing table in each run.
        named = any(reason.value not in UNNAMED for reason in reasons)
        rare = [] if named else filter(self._its_own, attribution.unseen_reasons(frame, self.before, self.after))
        unseen = [reason.value for reason in rare if reason.value not in UNNAMED]
        texts = self._templates([*(reason.value for reason in reasons), *unseen[:2]])
        self.details["reasons"] = [
            {"fingerprint": r.value, "template": texts[r.value], "before": r.before, "after": r.after} for r in reasons
        ]
        for reason in reasons:
            text = "none given" if reason.value in UNNAMED else _quoted(texts[reason.value])
            was = f"up from {percent(reason.before)}" if reason.before else "and not seen before"
            self.lines.append(f"Reason that grew: {text}, in {percent(reason.after)} of runs, {was}.")
        if unseen:
            self.details["unseen_reasons"] = {"count": len(unseen), "examples": [texts[v] for v in unseen[:2]]}
            such_as = " and ".join(_quoted(texts[value]) for value in unseen[:2])
            self.lines.append(f"Reasons not seen before: {len(unseen)}, such as {such_as}.")
        leading = reasons and reasons[0].value not in UNNAMED and reasons[0].after - reasons[0].before >= _HEADLINE_RISE
        if leading and not self.headline and self.rule.key != "fingerprint":
            self.headline = f" (more of {_quoted(texts[reasons[0].value], _HEADLINE_LENGTH)})"

    def _its_own(self, reason: Growth) -> bool:
        """Or else it has grown mostly by taking a former fingerprint's place."""
        inherited = self.watch.renames.inherited("runs", reason.value, self.suspect.first, self.suspect.last)
        return bool(inherited <= (reason.after - reason.before) * _INHERITED)

    def price(self) -> None:
        """Add what the change costs in a day at the recent rate of runs."""
        frame, last = self.frame, self.suspect.last
        recent = (frame.start >= frame.start[last] // HOUR * HOUR - DAY) & (np.arange(len(frame)) <= last)
        span = self.end - frame.start[recent][0]
        daily = span >= HOUR  # a short burst says nothing of a daily rate
        runs = float(frame.runs @ recent * DAY / span) if daily else 1000
        # What a firing alert has priced is not counted again, except that a page does not rely on a ticket.
        firing = (a for a in self.watch.schedule.alerts if a.firing and a.severity in ("page", self.rule.severity))
        priced = [alert for alert in firing if _COST_LINE in alert.explanation]
        before = self.before
        if priced:
            self.details["extra_beyond_open_alerts"] = True
            latest = max(priced, key=lambda alert: alert.fired_at)
            before = (frame.start >= latest.since) & (frame.start < self.since) & (latest.fired_at < self.since)
        extra: dict[str, float | None] = {}
        for column, per in ("all_attempts", "runs"), ("usd", "priced_runs"):
            sums, sizes = frame.sums("runs", column), frame.sums("runs", per)
            old, new = (sums @ bins / size if (size := sizes @ bins) else np.nan for bins in (before, self.after))
            extra[column] = float(new - old) * runs if new > old else None
        unit = "a_day" if daily else "per_1000_runs"
        self.details |= {f"extra_attempts_{unit}": extra["all_attempts"], f"extra_usd_{unit}": extra["usd"]}
        parts = [usd(extra["usd"])] if extra["usd"] else []
        parts += [f"{extra['all_attempts']:,.0f} attempts"] if (extra["all_attempts"] or 0) >= 1 else []
        if parts:
            per = f"a day, at {runs:,.0f} runs a day" if daily else "for every 1,000 runs"
            self.lines.append(f"{_COST_LINE} about {' and '.join(parts)} {per}.")

    def _blame(self, culprit: Culprit) -> str:
        name = f"{culprit.dimension} {_quoted(culprit.value)}"
        if culprit.how == "mix":
            return f"More runs now use {name}, which has always done worse."
        line = {
            "new": f"It came with {name}, which is new",
            "back": f"It came with {name}, which is back after a time without it",
            "rose": f"It is in {name} alone",
            "holds": f"It is in {name}, with few other runs at the time",
        }[culprit.how]
        if not (self.rule.whole and self.rule.key == culprit.key):  # the first line has those figures
            part = self.frame.segment(culprit.key, culprit.value)
            (old, _), (new, runs) = (self._figure(bins, part) for bins in (self.before, self.after))
            was = f"{_shown(self.rule, old)} before, " if culprit.how == "rose" else ""
            line += f": {was}{_shown(self.rule, new)} over its {runs:,} runs"
        return line + "."

    def _figure(self, bins: Array, part: Frame | None = None) -> tuple[float | None, int]:
        """The rule's figure as a user counts it, and the number of runs, in some bins."""
        rule, frame = self.rule.whole or self.rule, part or self.frame
        if rule.figure is RETRIES:
            rule = replace(rule, figure=MEAN_ATTEMPTS)
        signal = Signals(frame, rule, [self.suspect.signal.value])[0]
        size = signal.size @ bins
        return float(signal.count @ bins / size) if size else None, int(frame.runs @ bins)

    def _templates(self, fingerprints: list[str]) -> dict[str, str]:
        return templates(self.history.store, self.history.scope.loop, fingerprints, self.since, self.end)


def _shown(rule: Rule, value: float | None) -> str:
    if rule.figure.unit == "attempts" and value is not None:
        return f"{value:.2f}"
    return {"usd": usd, "seconds": duration}.get(rule.figure.unit, percent)(value)


def _one_line(text: str, length: int = _QUOTED_LENGTH) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 3] + "..."


def _quoted(text: str, length: int = _QUOTED_LENGTH) -> str:
    return f'"{_one_line(text, length)}"'
