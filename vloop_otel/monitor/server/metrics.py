"""What `/metrics` shows."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from prometheus_client import generate_latest
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from vloop_otel.model.catalog import monitor as catalog
from vloop_otel.model.catalog.metrics import Metric
from vloop_otel.model.events import OUTCOMES
from vloop_otel.model.units import HOUR, MINUTE
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.alerts.notifications import read_notifications
from vloop_otel.monitor.alerts.state import firing, last_evaluated, statuses
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.store import figures as sql
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.loops import last_runs, latest_baselines, lost_events
from vloop_otel.monitor.store.selection import Selection

log = logging.getLogger("vloop_otel")

MOST_LOOPS = 1000  # with series of their own; an import can bring any number

# For each metric, the value at each set of labels. An unknown value is None, and is left out.
Figures = dict[Metric, Mapping[tuple[str, ...], float | None]]

_LOOP = {
    **sql.BY_OUTCOME,
    **sql.sums("stuck_runs", "input_tokens", "output_tokens"),
    "attempts": sql.ATTEMPTS,
    "first_passes": sql.FIRST_PASSES,
    "generate": sql.steady_usd("generate_usd"),
    "verify": sql.steady_usd("verify_usd"),
}


def stored_figures(monitor: Monitor) -> Figures:
    """What every server on this store agrees on."""
    store, now = monitor.store, monitor.clock()
    loops = totals(store, Selection(), _LOOP)
    stages = totals(store, Selection(), sql.sums("checks", "rejected"), of="stages", by=("loop", "stage"))
    last_hour = totals(store, Selection(None, max(now + MINUTE - HOUR, 0), now + MINUTE), {"mean": sql.MEAN_ATTEMPTS})
    pending = [each.notifier for each in read_notifications(store, now) if each.status in ("failed", "refused")]
    figures: Figures = {
        # Every outcome starts at zero, so that `increase` sees the first run that has it.
        catalog.LOOP_RUNS: {(row["loop"], end): row[end] for row in loops for end in OUTCOMES},
        catalog.LOOP_ATTEMPTS: {(row["loop"],): row["attempts"] for row in loops},
        catalog.LOOP_FIRST_PASSES: {(row["loop"],): row["first_passes"] for row in loops},
        catalog.LOOP_STUCK_RUNS: {(row["loop"],): row["stuck_runs"] for row in loops},
        catalog.LOOP_CHECKS: {(row["loop"], row["stage"]): row["checks"] for row in stages},
        catalog.LOOP_REJECTIONS: {(row["loop"], row["stage"]): row["rejected"] for row in stages},
        catalog.LOOP_TOKENS: {(row["loop"], way): row[f"{way}_tokens"] for row in loops for way in ("input", "output")},
        catalog.LOOP_COST: {(row["loop"], phase): row[phase] for row in loops for phase in ("generate", "verify")},
        catalog.LOOP_MEAN_ATTEMPTS: {(row["loop"],): row["mean"] for row in last_hour},
        catalog.LOOP_BASELINE: {(loop,): mean for loop, mean in latest_baselines(store).items()},
        catalog.LOOP_WATCHED: {(loop,): status == "watching" for loop, status in statuses(store).items()},
        catalog.LOOP_LAST_RUN: {(loop,): at for loop, at in last_runs(store).items()},
        catalog.ALERT_FIRING: {
            (alert.name, alert.loop, alert.subject, alert.severity, "leader" if alert.leads else "follower"): 1
            for alert in firing(store)
        },
        catalog.INCIDENT_OPEN: {
            (each.id, each.leader.name, each.leader.loop, each.leader.severity): 1 for each in read_incidents(store)
        },
        catalog.LAST_EVALUATION: {(): last_evaluated(store) or 0},
        catalog.LOST_EVENTS: {(cause,): count for cause, count in lost_events(store).items()},
        catalog.NOTIFICATIONS_PENDING: {(each.name,): pending.count(each.name) for each in monitor.pager.notifiers},
    }
    return _of_latest_loops(figures)


def _of_latest_loops(figures: Figures) -> Figures:
    """Without the `vloop_loop_` series of loops past the limit. Their alerts still show."""
    latest = figures[catalog.LOOP_LAST_RUN]
    left_out = set(sorted(latest, key=lambda loop: (-(latest[loop] or 0), loop))[MOST_LOOPS:])
    if left_out:
        _warn_once(len(left_out))
    return figures | {
        metric: {labels: value for labels, value in values.items() if labels[:1] not in left_out}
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
