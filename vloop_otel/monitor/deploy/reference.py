"""Prints docs/reference/metrics.md, for `make generate`."""

from vloop_otel.model.catalog.metrics import APPLICATION_METRICS, Metric, otel_name
from vloop_otel.model.catalog.monitor import MONITOR_METRICS


def metrics_page() -> str:
    parts = [
        "<!-- Generated from the catalog by `make generate`. -->\n\n# Metrics\n\n## From the application\n",
        "Each process counts its own runs, so add them up with `sum`. The second name is OpenTelemetry's.\n",
        "| Name and labels | Type | Meaning |\n|---|---|---|",
        *(_row(metric, f"<br>`{otel_name(metric)}`") for metric in APPLICATION_METRICS),
        "\n## From `vloop serve`\n",
        "These are at `/metrics`. Those that begin with `vloop_loop_` or `vloop_alert_` are read from the store, so "
        "every server on one store gives the same values: combine them with `max`, never `sum`. The former "
        "cover the 1,000 loops with the latest runs, and the log says how many are left out.\n",
        "| Name and labels | Type | Meaning |\n|---|---|---|",
        *map(_row, MONITOR_METRICS),
    ]
    return "\n".join(parts) + "\n"


def _row(metric: Metric, other_name: str = "") -> str:
    labels = f"{{{','.join(metric.labels)}}}" if metric.labels else ""
    buckets = f" Buckets: {', '.join(f'{bound:g}' for bound in metric.buckets)}." if metric.buckets else ""
    return f"| `{metric.name}{labels}`{other_name} | {metric.type} | {metric.description}{buckets} |"


if __name__ == "__main__":
    print(metrics_page(), end="")
