"""What evaluations have stored: alerts, the heartbeat, each loop's status and its baseline."""

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from statistics import median_high
from typing import Any

from vloop_otel.model.units import DAY, duration, when
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.records import moment as moment
from vloop_otel.monitor.alerts.silence import read_covering
from vloop_otel.monitor.store import Store

_REGULAR_BEATS = 10  # fewer evaluations than this are someone at a terminal, not a monitor
_LEAST_OUTAGE_S = 300


def firing(store: Store, now: float | None = None) -> list[Alert]:
    """The alerts that fire, oldest first.

    Given the time, they have their silences, and MonitorDown is among them if a regular heartbeat has stopped.
    """
    alerts = read_alerts(store, "resolved_at IS NULL")
    return alerts if now is None else [*with_silences(store, alerts, now), *filter(None, [monitor_down(store, now)])]


def with_silences(store: Store, alerts: list[Alert], now: float) -> list[Alert]:
    covering = read_covering(store, {alert.id for alert in alerts})

    def marked(alert: Alert) -> Alert:
        alert = replace(alert, silences=tuple(each for each in covering[alert.id] if each.starts_at <= round(now, 3)))
        return replace(alert, silence=alert.silence_at(now) if alert.firing else None)

    return [marked(alert) if alert.id in covering else alert for alert in alerts] if covering else alerts


def history(store: Store, since: float | None = None, loop: str | None = None) -> list[Alert]:
    """Every alert that was firing at some time after `since`, oldest first."""
    conditions = ["1" if loop is None else "loop = {loop:String}"]
    if since is not None:
        conditions.append("(resolved_at IS NULL OR toFloat64(resolved_at) >= {since:Float64})")
    return read_alerts(store, " AND ".join(conditions), loop=loop or "", since=since or 0)


def named(store: Store, name: str, loops: Collection[str]) -> list[Alert]:
    """Every alert of one name that these loops have had."""
    return read_alerts(store, "name = {name:String} AND loop IN {loops:Array(String)}", name=name, loops=list(loops))


def save(store: Store, alerts: Iterable[Alert]) -> None:
    rows = [
        {
            "id": alert.id,
            **{name: getattr(alert, name) for name in _TEXTS},
            "fired_at": moment(alert.fired_at),
            "since": moment(alert.since),
            "details": json.dumps(alert.details),
            "segment": json.dumps(alert.segment) if alert.segment else "",
            "incident": alert.incident,
            "revision": 2 * alert.reopened + (not alert.firing),
            **({} if alert.resolved_at is None else {"resolved_at": moment(alert.resolved_at)}),
        }
        for alert in alerts
    ]
    for resolved in (False, True):
        store.insert("alerts", [row for row in rows if ("resolved_at" in row) == resolved])


def environment_statuses(store: Store) -> dict[tuple[str, str], str]:
    """Whether each evaluated loop is "warming up" or "watching" in each of its environments.

    The status of runs without one is left out once only named environments have had runs for a day.
    """
    rows = store.rows(
        "SELECT * FROM (SELECT *, max(evaluated_at) OVER (PARTITION BY loop) AS latest FROM loop_status FINAL) "
        f"WHERE environment != '' OR evaluated_at >= latest - {DAY} ORDER BY loop, environment"
    )
    return {(row["loop"], row["environment"]): row["status"] for row in rows}


def statuses(store: Store, environment: str | None = None) -> dict[str, str]:
    """Each loop's status in one environment. Without one, a loop is "watching" if it is in any."""
    found: dict[str, str] = {}
    for (loop, own), status in environment_statuses(store).items():
        if environment in (None, own) and found.get(loop) != "watching":
            found[loop] = status
    return found


def last_evaluated(store: Store) -> float | None:
    return max(evaluation_times(store, 1), default=None)


def monitor_down(store: Store, now: float) -> Alert | None:
    """MonitorDown, if evaluations came at a steady pace and several in a row have now been missed."""
    beats = evaluation_times(store)
    if len(beats) < _REGULAR_BEATS:
        return None
    gaps = [later - earlier for later, earlier in pairwise(beats)]
    pace = median_high(gaps)
    deadline = beats[0] + max(3 * pace, _LEAST_OUTAGE_S)
    if now <= deadline or sum(abs(gap - pace) <= pace / 4 for gap in gaps) < len(gaps) - 2:
        return None
    return Alert(
        name="MonitorDown",
        loop="",
        severity="page",
        fired_at=deadline,
        since=beats[0],
        summary=f"Alerts have not been evaluated since {when(beats[0])}",
        explanation=f"Until then they were evaluated every {duration(pace)}. No other alert can fire meanwhile.",
    )


_TEXTS = ("name", "loop", "environment", "subject", "severity", "summary", "explanation")


def read_alerts(store: Store, where: str, **params: Any) -> list[Alert]:
    rows = store.rows(f"SELECT * FROM alerts FINAL WHERE {where} ORDER BY fired_at, incident != id, id", **params)
    return [
        Alert(
            **{name: row[name] for name in _TEXTS},
            fired_at=row["fired_at"].timestamp(),
            since=row["since"].timestamp(),
            resolved_at=row["resolved_at"] and row["resolved_at"].timestamp(),
            details=json.loads(row["details"] or "{}"),
            segment=json.loads(row["segment"] or "null"),
            follows="" if row["incident"] == row["id"] else row["incident"],
            reopened=row["revision"] // 2,
        )
        for row in rows
    ]


def evaluation_times(store: Store, count: int = _REGULAR_BEATS) -> list[float]:
    """The times of the latest evaluations, newest first."""
    rows = store.rows(f"SELECT evaluated_at FROM evaluations ORDER BY evaluated_at DESC LIMIT {count}")
    return [row["evaluated_at"].timestamp() for row in rows]
