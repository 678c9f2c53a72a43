"""`vloop serve`."""

import logging
import os
import time
from typing import Annotated
from urllib.parse import urlsplit

import typer

from vloop_otel.cli.check import AlertmanagerOption, pager_for
from vloop_otel.cli.context import directory, store_url
from vloop_otel.cli.text import printable
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_duration

log = logging.getLogger("vloop_otel")


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback it needs VLOOP_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 4318,
    alertmanager: AlertmanagerOption = None,
    interval: Annotated[str, typer.Option(metavar="TIME", help="Between two evaluations: 30s, 5m.")] = "1m",
) -> None:
    """Receive events over OTLP, evaluate alerts, page, and show the report and /metrics."""
    from vloop_otel.monitor.server.listening import listen, local_url, run
    from vloop_otel.monitor.settings import load_settings

    interval_s = parse_duration(interval) or parse_duration(f"{interval}s")
    if not interval_s or not 0.1 <= interval_s <= 86400:
        raise InputError(f"--interval {interval} is not a time from 0.1s to 1d. Try 30s or 5m.")
    token = os.environ.get("VLOOP_TOKEN", "").strip() or None
    if token and not (token.isascii() and token.isprintable()):
        raise InputError("VLOOP_TOKEN cannot be sent in a header. Use printable ASCII characters only.")
    settings = load_settings()
    with listen(host, port, token) as listener:
        from vloop_otel.monitor.server.app import create_app
        from vloop_otel.monitor.server.monitor import Monitor

        _log_with_times()
        url = local_url(listener)
        monitor = Monitor(settings, pager_for(settings, alertmanager, url), directory(), store_url(), share=True)
        log.info("Listening on %s, with the store at %s.", url, monitor.store.description)
        log.info("Send events with VLOOP_ENDPOINT=%s%s", url, " and the same VLOOP_TOKEN" * bool(token))
        if notifiers := [notifier.name for notifier in monitor.pager.notifiers]:
            log.info("Notifying %s. `vloop test-page` tries them.", ", ".join(notifiers))
        else:
            log.warning("No notifier is set, so alerts show only in the report and /metrics. Add one to vloop.toml.")
        names = [host, urlsplit(settings.public_url or url).hostname or host]
        run(create_app(monitor, token=token, names=names, interval_s=interval_s), listener, monitor, interval_s)


class _Lines(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _log_with_times() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)  # ours alone: httpx would log each URL, secrets and all
