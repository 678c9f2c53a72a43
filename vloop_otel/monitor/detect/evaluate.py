"""Runs the detectors on a store: live, or over stored history."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from vloop_otel.model.units import DAY, HOUR, MINUTE
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.accepts import Accept, accepts_in_force, read_normals
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.detect.data.frame import down
from vloop_otel.monitor.detect.data.scope import Scopes, find_scopes
from vloop_otel.monitor.detect.data.source import History, Source
from vloop_otel.monitor.detect.judge import spending
from vloop_otel.monitor.detect.judge.schedule import LOOKBACK_S
from vloop_otel.monitor.detect.replay import Replay
from vloop_otel.monitor.settings.alerts import OptionsFor
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.detection.scope import Scope, active_hours, changes
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.queries.loops import last_runs

# History that is new to the detectors is replayed for at most this long, shared among the loops that have some.
_CATCH_UP_S, _LEAST_CATCH_UP_S = 150 * DAY, 2 * HOUR
_JUST_NOW_S = 10 * MINUTE  # a first evaluation reports what resolved this recently, as a slow cron job would have
_BATCH_LOOPS, _BATCH_HOURS = 125, 6000  # what is read at once: loops, and hours of them by the minute


@dataclass(frozen=True)
class _Work:
    scope: Scope
    since: float
    hours: float  # how many active hours are to be replayed, at most
    seen: int = 0


def evaluate(store: Store, options_for: OptionsFor, now: float, *, judge_silence: bool = True) -> list[Alert]:
    """Bring the stored alerts up to `now`. Returns those that fire and those that have just resolved.

    Without `judge_silence` no loop is newly called silent, since its runs may still be on their way.
    """
    began, now = time.monotonic(), round(now, 3)
    accepts = accepts_in_force(store)  # before the alerts, or one that is undone meanwhile could fire a second time
    previous, firing = state.last_evaluated(store), state.firing(store)
    known = state.history(store, min([now, *(alert.since for alert in firing)]) - 2 * LOOKBACK_S)
    work = _due(store, now, {(alert.loop, alert.environment) for alert in firing})
    changed, baselines, statuses = [], [], []
    unchanged, stamp = set(known), {"evaluated_at": state.moment(now)}
    for item, replay in _replays(store, now, work, options_for, known, accepts):
        replay.run(item.since, judge_silence=judge_silence)
        changed += [alert for alert in replay.alerts if alert not in unchanged]
        baselines += [
            {"loop": item.scope.loop, "environment": environment, "hour": int(hour), "mean_attempts": mean}
            for hour, mean in replay.baselines.items()
            for environment in {"", item.scope.environment}
            if item.scope.holds(environment, hour)
        ]
        if (runs := replay.baseline_runs) is not None:
            status = {"status": "watching" if runs else "warming up", "baseline_runs": int(runs), "seen": item.seen}
            statuses.append({"loop": item.scope.loop, "environment": item.scope.environment, **status, **stamp})
    changed += spending.judge(store, [item.scope for item in work], options_for, known, now)
    if _watches_itself(options_for) and (outage := state.monitor_down(store, now)):
        changed.append(replace(outage, resolved_at=now))

    state.save(store, changed)
    store.insert("baselines", baselines)
    store.insert("loop_status", statuses)
    alerts = {alert.id: alert for alert in (*known, *changed)}
    was_firing, recently = {alert.id for alert in firing}, now - _JUST_NOW_S if previous is None else previous
    current = [a for a in alerts.values() if a.end > recently or a.id in was_firing]
    beat = {"duration_s": time.monotonic() - began, "loops": len(work), "firing": sum(a.firing for a in current)}
    store.insert("evaluations", [stamp | beat])
    return _in_order(current)


def backtest(
    store: Store,
    options_for: OptionsFor,
    *,
    loop: str | None = None,
    environment: str | None = None,
    since: float | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Alert]:
    """The alerts that evaluations would have raised, each from its past alone. Writes nothing.

    The replay ends with the store's last run. Given `since`, it starts three weeks before that time, and leaves out
    the alerts that had resolved by then.
    """
    end = max(last_runs(store).values(), default=0) + MINUTE
    rows = active_hours(store, loop)
    # When the monitor itself was down is a matter of record, not of replay.
    alerts = state.history(store, since, "") if loop is None and _watches_itself(options_for) else []
    work = [
        _Work(scope, max(min(row["since"] for row in own), (since or 0) - LOOKBACK_S), sum(row["hours"] for row in own))
        for scope, own in _by_scope(store, rows, (), end)
        if environment in (None, scope.environment)
    ]
    for done, (item, replay) in enumerate(_replays(store, end, work, options_for, [], accepts_in_force(store)), 1):
        replay.run(item.since)
        alerts += [a for a in replay.alerts if since is None or a.end >= since]
        if progress:
            progress(done, len(work))
    alerts += spending.past_budgets(store, [item.scope for item in work], options_for, since, end)
    return _in_order(alerts)


def _due(store: Store, now: float, alerting: Collection[tuple[str, str]]) -> list[_Work]:
    """The scopes that have something to judge, and from when: their last evaluation, or the oldest late event."""
    rows = changes(store, down(now, DAY) - LOOKBACK_S, now)
    behind = sum(0 < row["changed"] < now - _LEAST_CATCH_UP_S for row in rows)
    oldest = now - max(_CATCH_UP_S / max(behind, 1), _LEAST_CATCH_UP_S)

    def since(row: Row) -> float:
        evaluated = min(row["evaluated"] or now, now)
        return float(min(evaluated, max(row["changed"], min(oldest, row["latest"]))) if row["changed"] else evaluated)

    work = []
    for scope, own in _by_scope(store, rows, alerting, now):
        start, latest = min(map(since, own), default=now), max((row["latest"] for row in own), default=0)
        seen = max((row["newest"] for row in own if row["environment"] == scope.environment), default=0)
        work.append(_Work(scope, down(start, HOUR), max(latest - start, 0) / HOUR + 2, seen))
    return work


def _by_scope(
    store: Store, rows: list[Row], also: Collection[tuple[str, str]], now: float
) -> Iterator[tuple[Scope, list[Row]]]:
    """Each scope with the rows, one for each loop and environment, that may hold its runs."""
    found = {(row["loop"], row["environment"]): row for row in rows}
    for scope in find_scopes(store, {*found, *also}, now):
        keys = {(scope.loop, scope.environment), (scope.loop, "" if scope.handover else scope.environment)}
        yield scope, [found[key] for key in keys if key in found]


def _replays(
    store: Store, now: float, work: list[_Work], options_for: OptionsFor, known: list[Alert], accepts: list[Accept]
) -> Iterator[tuple[_Work, Replay]]:
    scopes = Scopes(item.scope for item in work)
    alerts = scopes.group((alert for alert in known if not spending.owns(alert)), "fired_at")
    normals, accepted = scopes.group(read_normals(store), "accepted_at"), scopes.group(accepts, "accepted_at")

    def replay_of(scope: Scope, source: Source) -> Replay:
        return Replay(History(source, scope), options_for(scope.loop), alerts[scope], normals[scope], accepted[scope])

    def read(batch: list[_Work]) -> list[tuple[_Work, Replay]]:
        source = Source(store, now)
        replays = [replay_of(item.scope, source) for item in batch]
        oldest = down(min(item.since for item in batch), DAY) - LOOKBACK_S
        source.read_ahead([replay.history for replay in replays], HOUR, oldest)
        needs: dict[float, list[History]] = defaultdict(list)
        for item, replay in zip(batch, replays, strict=True):
            if len(replay.history.hours(item.since)):
                needs[replay.minutes_needed(item.since)].append(replay.history)
        for start, histories in needs.items():
            source.read_ahead(histories, MINUTE, start)
        return list(zip(batch, replays, strict=True))

    # The store reads the next batch while this one is judged.
    with ThreadPoolExecutor(1) as reader:
        reads = chain((reader.submit(read, batch) for batch in _batches(work)), [None])
        for current, _ in pairwise(reads):
            yield from current.result() if current else ()


def _batches(work: Sequence[_Work]) -> Iterator[list[_Work]]:
    batch: list[_Work] = []
    for item in sorted(work, key=lambda item: down(item.since, DAY)):
        batch.append(item)
        if len(batch) >= _BATCH_LOOPS or sum(each.hours for each in batch) >= _BATCH_HOURS:
            yield batch
            batch = []
    if batch:
        yield batch


def _watches_itself(options_for: OptionsFor) -> bool:
    return "MonitorDown" not in options_for("").disabled


def _in_order(alerts: Sequence[Alert]) -> list[Alert]:
    return sorted(
        alerts,
        key=lambda alert: (alert.fired_at, alert.loop, alert.environment, not alert.leads, alert.name, alert.subject),
    )
