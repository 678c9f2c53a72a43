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
from vloop_otel.model.units import finite
from vloop_otel.monitor.alerts.incident import read_incidents
from vloop_otel.monitor.alerts.state import firing, last_evaluated, statuses
from vloop_otel.monitor.notify.ledger import read_notifications
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.server.receiver import Receiver
from vloop_otel.monitor.store import Store

log = logging.getLogger("vloop_otel")

MOST_LOOPS = 1000  # with series of their own; an import can bring any number

# For each metric, the value at each set of labels. An unknown value is None, and is left out.
Figures = dict[Metric, Mapping[tuple[str, ...], float | None]]

# Money is summed in whole nanodollars: a float sum varies with its order, and Prometheus takes any dip for a reset.
_TOTALS = """
SELECT loop, sumMap(map(toString(outcome), runs)) AS outcomes, sum(attempts * runs) AS all_attempts,
    sumIf(runs, outcome = 'accepted' AND attempts = 1) AS first_passes, sum(stuck_runs) AS stuck,
    sum(input_tokens) AS input, sum(output_tokens) AS output,
    sum(round(generate_usd * 1e9)) / 1e9 AS generate, sum(round(verify_usd * 1e9)) / 1e9 AS verify
FROM runs_1h FINAL GROUP BY loop
"""
_LAST_RUNS = """
SELECT loop, toUnixTimestamp(max(slot)) AS value FROM runs_1m FINAL
WHERE (loop, toStartOfHour(slot)) IN (SELECT loop, max(slot) FROM runs_1h FINAL GROUP BY loop) GROUP BY loop
"""
_RECENT = """
SELECT loop, sum(attempts * runs) / sum(runs) AS value FROM runs_1m FINAL
WHERE slot > toDateTime({now:UInt32}) - 3600 AND slot <= toDateTime({now:UInt32}) GROUP BY loop
"""
_BASELINES = "SELECT loop, argMax(mean_attempts, hour) AS value FROM baselines FINAL GROUP BY loop"
_STAGES = "SELECT loop, stage, sum(checks) AS made, sum(rejected) AS failed FROM stages_1h FINAL GROUP BY loop, stage"
_LOSSES = """
SELECT error AS cause, sum(count) AS value FROM events FINAL
WHERE loop = '' AND kind = 'loss' AND ts >= toDateTime({since:UInt32}) GROUP BY error
"""


def stored_figures(monitor: Monitor) -> Figures:
    """What every server on this store agrees on."""
    store, now = monitor.store, monitor.clock()

    def series(sql: str) -> dict[tuple[str, ...], float]:
        return {tuple(row.values())[:-1]: row["value"] for row in store.rows(sql, now=int(now))}

    totals, stages = store.rows(_TOTALS), store.rows(_STAGES)
    owed = [each.notifier for each in read_notifications(store, now) if each.status in ("failed", "refused")]
    figures: Figures = {
        # Every outcome starts at zero, so that `increase` sees the first run that has it.
        catalog.LOOP_RUNS: {(row["loop"], end): row["outcomes"].get(end, 0) for row in totals for end in OUTCOMES},
        catalog.LOOP_ATTEMPTS: {(row["loop"],): row["all_attempts"] for row in totals},
        catalog.LOOP_FIRST_PASSES: {(row["loop"],): row["first_passes"] for row in totals},
        catalog.LOOP_STUCK_RUNS: {(row["loop"],): row["stuck"] for row in totals},
        catalog.LOOP_CHECKS: {(row["loop"], row["stage"]): row["made"] for row in stages},
        catalog.LOOP_REJECTIONS: {(row["loop"], row["stage"]): row["failed"] for row in stages},
        catalog.LOOP_TOKENS: {(row["loop"], way): row[way] for row in totals for way in ("input", "output")},
        catalog.LOOP_COST: {(row["loop"], phase): row[phase] for row in totals for phase in ("generate", "verify")},
        catalog.LOOP_MEAN_ATTEMPTS: series(_RECENT),
        catalog.LOOP_BASELINE: series(_BASELINES),
        catalog.LOOP_WATCHED: {(loop,): status == "watching" for loop, status in statuses(store).items()},
        catalog.LOOP_LAST_RUN: series(_LAST_RUNS),
        catalog.ALERT_FIRING: {
            (alert.name, alert.loop, alert.subject, alert.severity, "leader" if alert.leads else "follower"): 1
            for alert in firing(store)
        },
        catalog.INCIDENT_OPEN: {
            (each.id, each.leader.name, each.leader.loop, each.leader.severity): 1 for each in read_incidents(store)
        },
        catalog.LAST_EVALUATION: {(): last_evaluated(store) or 0},
        catalog.LOST_EVENTS: {(cause,): count for cause, count in lost_events(store).items()},
        catalog.NOTIFICATIONS_PENDING: {(each.name,): owed.count(each.name) for each in monitor.pager.notifiers},
    }
    return _of_latest_loops(figures)


def _of_latest_loops(figures: Figures) -> Figures:
    """Without the `vloop_loop_` series of loops past the limit. Their alerts still show."""
    last_runs = figures[catalog.LOOP_LAST_RUN]
    left_out = set(sorted(last_runs, key=lambda loop: (-(last_runs[loop] or 0), loop))[MOST_LOOPS:])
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


def lost_events(store: Store, since: float = 0) -> dict[str, int]:
    return {row["cause"]: row["value"] for row in store.rows(_LOSSES, since=int(since))}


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
                if finite(value) is not None:
                    family.add_sample(metric.name, dict(zip(metric.labels, labels, strict=True)), float(value))
            yield family
