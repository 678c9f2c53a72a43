"""What `/metrics` shows."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from vloop_otel.model.catalog import monitor as catalog
from vloop_otel.model.catalog.metrics import Metric
from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import HOUR, MINUTE
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.alerts.notifications import read_notifications
from vloop_otel.monitor.alerts.silence import read_silences
from vloop_otel.monitor.alerts.state import environment_statuses, last_evaluated
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.store import figures as sql
from vloop_otel.monitor.store.queries import together, totals
from vloop_otel.monitor.store.queries.loops import latest_baselines, lost_events, running
from vloop_otel.monitor.store.queries.models import spend_by_model
from vloop_otel.monitor.store.selection import Selection

log = logging.getLogger("vloop_otel")

MOST_LOOPS = 1000  # with series of their own, counted once in each environment; an import can bring any number

# For each metric, the value at each tuple of labels. An unknown value is None, and is left out.
Figures = dict[Metric, Mapping[Any, float | None]]

_PLACE = ("loop", "environment")
_place = itemgetter(*_PLACE)

_LOOP = {
    **sql.BY_OUTCOME,
    **sql.sums("stuck_runs", "input_tokens", "output_tokens"),
    "attempts": sql.ATTEMPTS,
    "first_passes": sql.FIRST_PASSES,
    "running_usd": sql.NO_SPEND,
    "last": sql.LAST_AT,
    "generate": sql.steady_usd("generate_usd"),
    "verify": sql.steady_usd("verify_usd"),
}


def stored_figures(monitor: Monitor) -> Figures:
    """What every server on this store agrees on."""
    store, now = monitor.store, monitor.clock()
    lately = Selection(None, max(now + MINUTE - HOUR, 0), now + MINUTE)
    ended, models, stages, last_hour, still_open, of_alerts = together(
        lambda: totals(store, Selection(), _LOOP, by=_PLACE),
        lambda: spend_by_model(store, Selection(), _PLACE),
        lambda: totals(store, Selection(), sql.sums("checks", "rejected"), of="stages", by=(*_PLACE, "stage")),
        lambda: totals(store, lately, {"mean": sql.MEAN_ATTEMPTS}, by=_PLACE),
        lambda: running(store, Selection(), "environment"),
        lambda: alert_figures(monitor),
    )
    loops = {_place(row): row for row in ended}
    open_runs = {at: {"running": 0, "running_usd": row["running_usd"]} for at, row in loops.items()}
    open_runs |= {(row["loop"], row["value"]): row for row in still_open}
    figures: Figures = {
        # Every outcome starts at zero, so that `increase` sees the first run that has it.
        catalog.LOOP_RUNS: {(*at, end): row[end] for at, row in loops.items() for end in OUTCOMES},
        catalog.LOOP_ATTEMPTS: {at: row["attempts"] for at, row in loops.items()},
        catalog.LOOP_FIRST_PASSES: {at: row["first_passes"] for at, row in loops.items()},
        catalog.LOOP_STUCK_RUNS: {at: row["stuck_runs"] for at, row in loops.items()},
        catalog.LOOP_CHECKS: {(*_place(row), row["stage"]): row["checks"] for row in stages},
        catalog.LOOP_REJECTIONS: {(*_place(row), row["stage"]): row["rejected"] for row in stages},
        catalog.LOOP_TOKENS: {
            (*at, way): row[f"{way}_tokens"] for at, row in loops.items() for way in ("input", "output")
        },
        catalog.LOOP_COST: {(*at, phase): row[phase] for at, row in loops.items() for phase in ("generate", "verify")},
        catalog.LOOP_MODEL_COST: {(*_place(row), row["model"]): row["usd"] for row in models},
        catalog.LOOP_RUNNING: {at: row["running"] for at, row in open_runs.items()},
        catalog.LOOP_RUNNING_COST: {at: row["running_usd"] for at, row in open_runs.items()},
        catalog.LOOP_MEAN_ATTEMPTS: {_place(row): row["mean"] for row in last_hour},
        catalog.LOOP_BASELINE: latest_baselines(store),
        catalog.LOOP_WATCHED: {at: status == "watching" for at, status in environment_statuses(store).items()},
        catalog.LOOP_LAST_RUN: {at: row["last"] for at, row in loops.items()},
        catalog.LAST_EVALUATION: {(): last_evaluated(store) or 0},
        catalog.LOST_EVENTS: {(cause,): count for cause, count in lost_events(store).items()},
    }
    return {**_of_latest_loops(figures), **of_alerts}


def alert_figures(monitor: Monitor) -> Figures:
    """What a silence changes."""
    store, now = monitor.store, monitor.clock()
    incidents = read_incidents(store, now=now)
    alerts = [alert for each in incidents for alert in each.alerts if alert.firing]
    silenced = {each.id for each in incidents if each.silence}
    unsent = (each for each in read_notifications(store, now) if each.status in ("failed", "refused"))
    pending = [each.notifier for each in unsent if each.action == "resolve" or each.incident not in silenced]

    def labels(one: Alert) -> tuple[str, ...]:
        """Alerts that differ only in their segment or incident share a series."""
        return one.name, one.loop, one.environment, one.subject, one.severity, "leader" if one.leads else "follower"

    return {
        catalog.ALERT_FIRING: {labels(one): 1 for one in alerts if not one.silence},
        catalog.ALERT_SILENCED: {labels(one): 1 for one in alerts if one.silence},
        catalog.INCIDENT_OPEN: {
            (each.id, each.leader.name, each.leader.loop, each.leader.environment, each.leader.severity): 1
            for each in incidents
            if not each.silence
        },
        catalog.SILENCE_END: {
            (each.alert or "*", each.loop, "*" if each.environment is None else each.environment): each.until
            for each in sorted(read_silences(store, now), key=lambda each: each.until)
        },
        catalog.NOTIFICATIONS_PENDING: {(each.name,): pending.count(each.name) for each in monitor.pager.notifiers},
    }


def _of_latest_loops(figures: Figures) -> Figures:
    """Without the `vloop_loop_` series of loops past the limit. Their alerts still show."""
    latest, open_runs = figures[catalog.LOOP_LAST_RUN], figures[catalog.LOOP_RUNNING]
    places = {*open_runs, *figures[catalog.LOOP_WATCHED], *figures[catalog.LOOP_BASELINE]}
    left_out = set(sorted(places, key=lambda at: (not open_runs.get(at), -(latest.get(at) or 0), at))[MOST_LOOPS:])
    if left_out:
        _warn_once(len(left_out))
    return figures | {
        metric: {labels: value for labels, value in values.items() if labels[:2] not in left_out}
        for metric, values in figures.items()
        if metric.name.startswith("vloop_loop_")
    }


@lru_cache(maxsize=1)
def _warn_once(left_out: int) -> None:
    log.warning("/metrics shows the %d loops with the latest runs, and leaves out %d.", MOST_LOOPS, left_out)


def exposition(monitor: Monitor, receiver: Receiver, stored: Figures | None) -> bytes:
    """Prometheus's text format. `stored` is None while the store cannot be read."""
    own: Figures = {
        catalog.STORE_UP: {(): stored is not None},
        catalog.EVALUATION_FAILURES: {(): monitor.failures},
        catalog.EVALUATION_DURATION: {(): monitor.duration_s},
        catalog.RECEIVED_RECORDS: {(result,): count for result, count in receiver.counts.items()},
        catalog.RECEIVER_RESPONSES: {(str(code),): count for code, count in receiver.responses.items()},
        catalog.NOTIFICATIONS: {(name, result): count for (name, result), count in monitor.pager.counts.items()},
    }
    return generate_latest(_Snapshot((stored or {}) | own))


@dataclass
class _Snapshot(Collector):
    figures: Figures

    def collect(self) -> Iterator[Family]:
        for metric, values in self.figures.items():
            family = Family(metric.name.removesuffix("_total"), metric.description, metric.type)
            for labels, value in sorted(values.items()):
                if value is not None:
                    family.add_sample(metric.name, dict(zip(metric.labels, labels, strict=True)), float(value))
            yield family
