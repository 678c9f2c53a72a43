"""The reference page of metrics: `python -m vloop_otel.monitor.deploy.reference > docs/reference/metrics.md`."""

from collections.abc import Sequence

from vloop_otel.model.catalog.metrics import APPLICATION_METRICS, Metric, otel_name
from vloop_otel.model.catalog.monitor import MONITOR_METRICS


def metrics_page() -> str:
    histograms = [metric for metric in APPLICATION_METRICS if metric.buckets]
    parts = [
        "<!-- Generated from the catalog by `python -m vloop_otel.monitor.deploy.reference`. -->",
        "# Metrics",
        "[Dashboards and rules](../operations/dashboards.md) describes what is built on these.",
        "## From the application",
        "Each process counts its own runs, so add them up with `sum`. The second name is the OpenTelemetry "
        "instrument's; the first is how Prometheus shows it.",
        _table(APPLICATION_METRICS, instruments=True),
        "\n".join(
            [
                "| Histogram | Upper bounds of its buckets |",
                "|---|---|",
                *(f"| `{each.name}` | {', '.join(f'{bound:g}' for bound in each.buckets)} |" for each in histograms),
            ]
        ),
        "## From `vloop serve`",
        "These are at `/metrics`. Those that begin with `vloop_loop_` or `vloop_alert_` are read from the store, so "
        "every server on one store gives the same values: combine them with `max`, never `sum`.",
        _table(MONITOR_METRICS, instruments=False),
    ]
    return "\n\n".join(parts) + "\n"


def _table(metrics: Sequence[Metric], *, instruments: bool) -> str:
    lines = ["| Name | Type | Unit | Labels | Meaning |", "|---|---|---|---|---|"]
    for metric in metrics:
        names = f"`{metric.name}`" + (f"<br>`{otel_name(metric)}`" if instruments else "")
        labels = ", ".join(f"`{label}`" for label in metric.labels)
        lines.append(f"| {names} | {metric.type} | {metric.unit.strip('{}')} | {labels} | {metric.description} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(metrics_page(), end="")
