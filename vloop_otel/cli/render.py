"""`vloop render`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from vloop_otel.cli.context import note
from vloop_otel.cli.text import printable
from vloop_otel.model.errors import InputError

_GRAFANA, _ALERTS, _RULES = "Grafana", "Alerts", "Thresholds of the rules on the application's metrics"


def _option(metavar: str, text: str, panel: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def render(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Gets dashboards/, alerts/ and exporters/.")],
    force: Annotated[bool, typer.Option("--force", help="Replace files that this command did not write.")] = False,
    clickhouse_uid: Annotated[str | None, _option("UID", "The ClickHouse data source (vloop).", _GRAFANA)] = None,
    prometheus_uid: Annotated[str | None, _option("UID", "The Prometheus one (vloop-prometheus).", _GRAFANA)] = None,
    database: Annotated[str | None, _option("NAME", "The store's database (vloop).", _GRAFANA)] = None,
    folder: Annotated[str | None, _option("NAME", "The folder of dashboards and rules (vloop).", _GRAFANA)] = None,
    trace_url: Annotated[str | None, _option("URL", "Where a trace id links to, with {trace_id}.", _GRAFANA)] = None,
    contact: Annotated[list[str] | None, _option("KIND", "pagerduty, slack or webhook; repeatable.", _ALERTS)] = None,
    runbook_url: Annotated[str | None, _option("URL", "Where alerts/runbooks.md is published.", _ALERTS)] = None,
    console_url: Annotated[str | None, _option("URL", "The console, if not at public_url.", _ALERTS)] = None,
    monitor_down_minutes: Annotated[int | None, _option("N", "The wait before MonitorDown (5).", _ALERTS)] = None,
    min_runs: Annotated[int | None, _option("N", "The fewest runs in a window (20).", _RULES)] = None,
    z_score: Annotated[float | None, _option("Z", "Standard errors that a rise must pass (4.5).", _RULES)] = None,
    min_shift: Annotated[float | None, _option("SHARE", "The least rise of attempts.", _RULES)] = None,
    min_cost_shift: Annotated[float | None, _option("SHARE", "The least rise of cost.", _RULES)] = None,
    slow_attempts: Annotated[float | None, _option("N", "The mean for SlowConvergence.", _RULES)] = None,
    stuck_share: Annotated[float | None, _option("SHARE", "The standing share for a ticket.", _RULES)] = None,
) -> None:
    """Write Grafana dashboards, alert rules, runbooks and the configuration of a full stack."""
    given = {
        name: value for name, value in locals().items() if value is not None and name not in ("directory", "force")
    }

    from pydantic import ValidationError

    from vloop_otel.monitor.deploy.files import write
    from vloop_otel.monitor.deploy.options import RenderOptions
    from vloop_otel.monitor.settings import load_settings

    settings = load_settings()
    for name, url in (("console_url", settings.public_url), ("trace_url", settings.trace_url)):
        if url:
            given.setdefault(name, url)
    tables = [(None, settings.alerts), *settings.loops.items()]
    disabled = {loop: table.disabled for loop, table in tables if "disabled" in table.model_fields_set}
    try:
        options = RenderOptions(**given, disabled=disabled)
    except ValidationError as error:
        raise InputError("\n".join(_explain(fault["loc"], fault["msg"]) for fault in error.errors())) from None
    for name in write(directory, options, force=force):
        print(printable(str(directory / name)))
    if names := sorted(set().union(*disabled.values())):
        note(f"The rules leave out what vloop.toml disables: {', '.join(names)}.")
    note(
        "Next: import dashboards/*.json into Grafana, or start the stack in exporters/compose.yaml.\n"
        "All but prometheus.json need a ClickHouse server. Without one, use `vloop report --html FILE`."
    )


def _explain(place: tuple[str | int, ...], message: str) -> str:
    option = f"--{str(place[0]).replace('_', '-')} " if place else ""
    return f"{option}{message.removeprefix('Value error, ').removeprefix('Input ')}."
