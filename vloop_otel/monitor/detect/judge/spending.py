"""Money that is being spent now: runs that run away, and the daily budget. Neither needs a baseline or a replay."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from vloop_otel.model.catalog.alerts import BY_NAME
from vloop_otel.model.units import DAY, HOUR, counted, duration, usd, when
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert, place_of
from vloop_otel.monitor.detect.data.scope import Scopes
from vloop_otel.monitor.settings.alerts import AlertOptions, OptionsFor
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.scope import Scope
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.spending import hourly_spend, most_needed, open_beyond, open_extremes

RUNAWAY, BUDGET = "RunawayRun", "max_usd_per_day"
_NO_LIMIT = 2**32 - 1
_FAR = 5  # times the most that a run has needed
_KNOWN_RUNS = 10  # fewer say little of what a loop needs
# A budget's alert ends after some hours well within it, so that a nightly job does not end and raise it every night.
_CALM_SHARE, _CALM_HOURS = 0.8, 3
_QUOTED_LENGTH = 120


@dataclass(frozen=True)
class Limits:
    """An open run that passes one of these has run away."""

    attempts: int
    usd: float
    age_s: int = _NO_LIMIT
    known_runs: int | None = None  # how many ended runs they rest on; None if the user set them

    def passed_by(self, extremes: Row, now: float) -> bool:
        return bool(extremes["tries"] > self.attempts or extremes["usd"] > self.usd) or (
            now - extremes["start"] > self.age_s
        )


# Below these a run is not worth waking someone for, whatever the loop's others take.
_LEAST, _LEAST_AT_FIRST = Limits(25, 10), Limits(100, 100)


def owns(alert: Alert) -> bool:
    return alert.name == RUNAWAY or (alert.name, alert.subject) == ("ObjectiveMissed", BUDGET)


def judge(
    store: Store, scopes: Iterable[Scope], options_for: OptionsFor, known: Sequence[Alert], now: float
) -> list[Alert]:
    """The alerts that fire, change or resolve now."""
    places, extremes = Scopes(scopes), open_extremes(store)
    firing: dict[str, dict[Scope, Alert]] = {RUNAWAY: {}, "ObjectiveMissed": {}}
    for alert in known:
        if alert.firing and owns(alert):
            firing[alert.name][places.of(alert.loop, alert.environment, alert.fired_at)] = alert
    current = list(_runaways(store, places, options_for, extremes, firing[RUNAWAY], now))
    budgets, hour = _budgets({*places.by_loop, *(row["loop"] for row in extremes)}, options_for), now // HOUR * HOUR
    for scope, spend in _spend(store, places, budgets, hour - 2 * DAY).items():
        if over := _over_budget(scope, spend, budgets[scope.loop], firing["ObjectiveMissed"].get(scope), hour, now):
            current.append(over)
    current = list(_joined(current, known))
    before, still = {alert.id: alert for alert in known if owns(alert)}, {alert.id for alert in current}
    ended = [
        replace(a, resolved_at=now) for a in before.values() if a.firing and a.id not in still and a.fired_at <= now
    ]
    # An id that has resolved within this minute cannot fire again before the next.
    return ended + [a for a in current if a.id not in before or (before[a.id].firing and before[a.id] != a)]


def _joined(current: list[Alert], known: Sequence[Alert]) -> Iterator[Alert]:
    """Where runaway runs are what broke a budget, the later of the two alerts follows the other."""
    stored = {alert.id for alert in known}
    # A run that has ended since the last evaluation may have broken the budget with its last steps.
    latest = {(a.place, a.name): a for a in (*known, *current) if a.firing and owns(a)}
    for alert in current:
        runs, budget = (latest.get((alert.place, name)) for name in (RUNAWAY, "ObjectiveMissed"))
        if alert.id not in stored and runs and budget and runs.since <= budget.fired_at:
            first = budget if budget.id in stored and runs.id not in stored else runs
            if first is not alert and budget.details["usd"] - (runs.details["usd"] or 0) <= budget.details["limit"]:
                yield replace(alert, follows=first.incident)
                continue
        yield alert


def past_budgets(
    store: Store, scopes: Sequence[Scope], options_for: OptionsFor, since: float | None, end: float
) -> Iterator[Alert]:
    """The budget's alerts, had it been judged at the end of each hour."""
    places = Scopes(scopes)
    budgets = _budgets(places.by_loop, options_for)
    for scope, spend in _spend(store, places, budgets, 0).items():
        alert: Alert | None = None
        for hour in range(int(min(spend)), int(end), HOUR) if scope in scopes else ():
            time = min(hour + HOUR, end)
            was, alert = alert, _over_budget(scope, spend, budgets[scope.loop], alert, hour, time)
            if was and not alert and time >= (since or 0):
                yield replace(was, resolved_at=time)
        if alert:
            yield alert


def _runaways(
    store: Store,
    places: Scopes,
    options_for: OptionsFor,
    extremes: list[Row],
    firing: Mapping[Scope, Alert],
    now: float,
) -> Iterator[Alert]:
    large: dict[Scope, list[Row]] = defaultdict(list)
    limits: dict[Scope, Limits] = {}
    for row in extremes:
        options, scope = options_for(row["loop"]), places.of(row["loop"], row["environment"], row["start"])
        given = _given(options)
        if RUNAWAY not in options.disabled and (given or _LEAST).passed_by(row, now):
            large[scope].append(row)
            if given:
                limits[scope] = given
            elif scope in firing and (kept := _limits_of(firing[scope])).known_runs is not None:
                limits[scope] = kept  # or a run that ends meanwhile could lift them above one that goes on
    limits |= _learned(store, places, [scope for scope in large if scope not in limits])
    for scope, rows in large.items():
        own = limits[scope]
        if any(own.passed_by(row, now) for row in rows) and (
            runs := open_beyond(
                store,
                scope.loop,
                [row["environment"] for row in rows],
                attempts=own.attempts,
                usd=own.usd,
                start=now - own.age_s,
                capped=own.known_runs is not None and own.known_runs < _KNOWN_RUNS,
            )
        ):
            new = _runaway(scope, runs, own, now)
            # The summary stays, since Grafana's rules take a new one for a new alert.
            yield replace(firing[scope], explanation=new.explanation, details=new.details) if scope in firing else new


def _given(options: AlertOptions) -> Limits | None:
    attempts, spend, age = options.max_run_attempts, options.max_run_usd, options.max_run_age
    if not (attempts or spend or age):
        return None
    return Limits(min(attempts or _NO_LIMIT, _NO_LIMIT), spend or _NO_LIMIT, age or _NO_LIMIT)


def _limits_of(alert: Alert) -> Limits:
    return Limits(**alert.details["test"]["limits"])


def _learned(store: Store, places: Scopes, scopes: list[Scope]) -> dict[Scope, Limits]:
    """Far beyond what each has needed. Runs that paged are left out, or the first runaway would hide the second."""
    if not scopes:
        return {}
    handovers = {s.loop: max(each.handover for each in (s, *places.by_loop.get(s.loop, ()))) for s in scopes}
    paged = [
        (alert.loop, alert.since, alert.resolved_at or _NO_LIMIT, limits.attempts, limits.usd)
        for alert in state.named(store, RUNAWAY, handovers)
        for limits in [_limits_of(alert)]
    ]
    history = defaultdict(list)
    for row in most_needed(store, handovers, paged):
        history[places.of(row["loop"], row["environment"], row["at"])].append(row)
    return {scope: far_beyond(history[scope]) for scope in scopes}


def far_beyond(history: Sequence[Row]) -> Limits:
    """The default limits, given rows of `most_needed`."""
    runs = sum(row["number"] for row in history)
    least = _LEAST if runs >= _KNOWN_RUNS else _LEAST_AT_FIRST
    return Limits(
        min(max([least.attempts, *(_FAR * row["tries"] for row in history)]), _NO_LIMIT),
        max([least.usd, *(_FAR * row["usd"] for row in history)]),
        known_runs=runs,
    )


def _runaway(scope: Scope, runs: list[Row], limits: Limits, now: float) -> Alert:
    worst, number = runs[0], runs[0]["number"]
    lines = [_describe(run, now) for run in runs]
    if number > 1:
        lines.append(f"In all, {number:,} such runs are open, and their known spend is {usd(worst['total_usd'] or 0)}.")
    if limits.known_runs is None:
        given = [
            (limits.attempts, f"max_run_attempts = {limits.attempts}"),
            (limits.usd, f"max_run_usd = {limits.usd:g}"),
            (limits.age_s, f"max_run_age = {duration(limits.age_s)}"),
        ]
        lines.append(f"Your limits: {', '.join(text for value, text in given if value != _NO_LIMIT)}.")
    else:
        lines.append(
            f"With no max_run_* limit set, and {counted(limits.known_runs, 'earlier run')} to go by, "
            f"a run pages above {limits.attempts:,} attempts or {usd(limits.usd)}."
        )
    others = f", with {counted(number - 1, 'other')} like it" * (number > 1)
    shown = ("run_id", "trace_id", "attempts", "usd", "reason")
    return Alert(
        name=RUNAWAY,
        loop=scope.loop,
        environment=scope.environment,
        subject=_short(worst["run_id"]),
        severity="page",
        fired_at=now,
        since=min(now, *(run["start"] for run in runs)),
        summary=f"{_title(scope)}: run {_short(worst['run_id'])} is still going {_progress(worst, now)}{others}",
        explanation="\n".join([*lines, f"Runbook: {BY_NAME[RUNAWAY].runbook_path}"]),
        details={
            "runs": number,
            "usd": worst["total_usd"],
            "examples": [{key: run[key] for key in shown} | {"attributes": _attributes(run)} for run in runs],
            "test": {"limits": asdict(limits)},
        },
    )


def _progress(run: Row, now: float) -> str:
    spend = "an unknown cost" if run["usd"] is None else usd(run["usd"])
    return f"after {duration(max(now - run['start'], 1))}, at {counted(run['attempts'], 'attempt')} and {spend}"


def _describe(run: Row, now: float) -> str:
    attributes = ", ".join(f"{_short(key)}={_short(value)}" for key, value in _attributes(run).items())
    line = f"Run {_short(run['run_id'])}{f' ({attributes})' * bool(attributes)} is open {_progress(run, now)}."
    if run["repeats"]:
        reason = f'"{_short(run["reason"])}"' if run["reason"] else "no reason given"
        line += f" It was rejected {counted(run['repeats'], 'time')} with {reason}."
    return line


def _attributes(run: Row) -> dict[str, str]:
    return dict(json.loads(run["attributes"] or "{}"))


def _title(scope: Scope) -> str:
    return _short(place_of(scope.loop, scope.environment))


def _short(text: str) -> str:
    return " ".join(text.split())[:_QUOTED_LENGTH]


def _budgets(loops: Iterable[str], options_for: OptionsFor) -> dict[str, float]:
    options = {loop: options_for(loop) for loop in loops}
    return {
        loop: own.max_usd_per_day
        for loop, own in options.items()
        if own.max_usd_per_day and "ObjectiveMissed" not in own.disabled
    }


def _spend(store: Store, places: Scopes, budgets: Mapping[str, float], since: float) -> dict[Scope, dict[float, float]]:
    """The spend of each hour, where there is a budget."""
    spend: dict[Scope, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    for row in hourly_spend(store, budgets, since) if budgets else ():
        spend[places.of(row["loop"], row["environment"], row["hour"])][row["hour"]] += row["usd"]
    return spend


def _over_budget(
    scope: Scope, spend: Mapping[float, float], budget: float, firing: Alert | None, hour: float, now: float
) -> Alert | None:
    """The alert that fires at a time in this hour, if one does. A day is an hour and the 23 before it."""

    def hours(last: float) -> list[float]:
        return [last - back for back in range(0, DAY, HOUR)]

    def spent(last: float) -> float:
        return round(sum(spend.get(each, 0) for each in hours(last)), 9)

    if firing:
        calm = all(spent(each) <= _CALM_SHARE * budget for each in hours(hour)[:_CALM_HOURS])
        return None if calm or all(spent(each) <= budget for each in hours(hour)) else firing
    if (total := spent(hour)) <= budget:
        return None
    since, peak = min(each for each in hours(hour) if each in spend), max(hours(hour), key=lambda h: spend.get(h, 0))
    return Alert(
        name="ObjectiveMissed",
        loop=scope.loop,
        environment=scope.environment,
        subject=BUDGET,
        severity="page",
        fired_at=now,
        since=since,
        summary=f"{_title(scope)}: spend in a day: {usd(total)}, which breaks {BUDGET} = {budget:g}",
        explanation=f"Spend since {when(since)}, open runs included: {usd(total)}. "
        f"The most in one hour was {usd(spend[peak])}, from {when(peak)}.\n"
        f"Runbook: {BY_NAME['ObjectiveMissed'].runbook_path}",
        details={"usd": total, "limit": budget},
    )
