"""Metrics, under their Prometheus names. Counters are listed with their `_total` suffix."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    type: Literal["counter", "gauge", "histogram"]
    unit: str
    labels: tuple[str, ...]
    description: str
    buckets: tuple[float, ...] = ()


RUNS = Metric("vloop_runs_total", "counter", "{run}", ("loop", "outcome"), "Runs that ended, by outcome.")
RUN_ATTEMPTS = Metric(
    "vloop_run_attempts",
    "histogram",
    "{attempt}",
    ("loop",),
    "Attempts in each run that ended.",
    (1, 2, 3, 4, 5, 7, 10, 20),
)
VERDICTS = Metric(
    "vloop_verdicts_total", "counter", "{check}", ("loop", "stage", "verdict"), "Checks, by stage and verdict."
)
STUCK_RUNS = Metric(
    "vloop_stuck_runs_total", "counter", "{run}", ("loop",), "Runs rejected the same way in two attempts in a row."
)
TOKENS = Metric(
    "vloop_tokens_total", "counter", "{token}", ("loop", "phase", "direction"), "Tokens, input or output, by phase."
)
COST = Metric("vloop_cost_usd_total", "counter", "{USD}", ("loop", "phase"), "Priced spend, generate or verify.")
MODEL_COST = Metric(
    "vloop_model_cost_usd_total", "counter", "{USD}", ("loop", "model"), "Priced spend, by the model that was paid."
)
PHASE_DURATION = Metric(
    "vloop_phase_duration_seconds",
    "histogram",
    "s",
    ("loop", "phase"),
    "Duration of each generate call and check.",
    (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
)
FAULTS = Metric("vloop_faults_total", "counter", "{fault}", ("cause",), "Faults of vloop itself that were contained.")

APPLICATION_METRICS = (RUNS, RUN_ATTEMPTS, VERDICTS, STUCK_RUNS, TOKENS, COST, MODEL_COST, PHASE_DURATION, FAULTS)


def otel_name(metric: Metric) -> str:
    """The instrument's name, to which Prometheus exporters add back the suffixes for its type and unit."""
    return metric.name.removesuffix("_total").removesuffix("_seconds").replace("_", ".", 1)
