"""The commands that notify: `vloop check`, `vloop test-page` and `vloop serve`."""
# ruff: noqa: PT028 (test_page is a command, not a test)

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer
from rich.console import Console

from vloop_otel.cli.alerts import WHERE_RUNBOOKS_ARE, print_incidents
from vloop_otel.cli.asking import Chosen, ask, present
from vloop_otel.cli.context import (
    EnvironmentOption,
    JsonOption,
    directory,
    note,
    progress,
    require_local,
    server,
    store_url,
)
from vloop_otel.cli.text import printable
from vloop_otel.model.answer import Answer
from vloop_otel.model.catalog.alerts import Severity
from vloop_otel.model.errors import InputError
from vloop_otel.model.units import parse_duration

if TYPE_CHECKING:
    from vloop_otel.monitor.notify.notifier import Notifier
    from vloop_otel.monitor.notify.pager import Pager
    from vloop_otel.monitor.settings import Settings

log = logging.getLogger("vloop_otel")

_ELSEWHERE = (
    "Events go to the endpoint in VLOOP_ENDPOINT or OTEL_EXPORTER_OTLP_*, not to this store. "
    "Set VLOOP_SERVER to the address of its `vloop serve`, or set VLOOP_CLICKHOUSE_URL."
)

AlertmanagerOption = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="Notify this Alertmanager. Repeat it for each member of a cluster."),
]


def pager_for(settings: "Settings", alertmanagers: list[str] | None, own_url: str | None = None) -> "Pager":
    """The notifiers of vloop.toml and of --alertmanager, which takes the place of the one named `alertmanager`."""
    from vloop_otel.monitor.alerts.incident import Links
    from vloop_otel.monitor.notify.pager import Pager
    from vloop_otel.monitor.notify.services import build_notifiers
    from vloop_otel.monitor.settings.notifiers import AlertmanagerOptions, web_address

    options = dict(settings.notifiers)
    for number, url in enumerate(alertmanagers or (), 1):
        try:
            given = AlertmanagerOptions(url=web_address(url))
        except ValueError:
            raise InputError("--alertmanager takes a URL, such as http://localhost:9093.") from None
        if isinstance(written := settings.notifiers.get("alertmanager"), AlertmanagerOptions):
            given = written.model_copy(update={"url": url})
        options["alertmanager" if number == 1 else f"alertmanager-{number}"] = given
    return Pager(build_notifiers(options, Links(settings.public_url or own_url, settings.runbook_url)))


def check(
    as_json: JsonOption = False, alertmanager: AlertmanagerOption = None, environment: EnvironmentOption = None
) -> None:
    """Evaluate alerts once and notify, as from cron. Exits with 1 while a page fires.

    --environment narrows the output and the exit code. All environments are still evaluated and notified.
    With VLOOP_SERVER it evaluates nothing, and shows what the server's latest evaluation found.
    """
    chosen = Chosen(environment=environment)
    if server() and alertmanager:
        raise InputError("With VLOOP_SERVER it is the server that notifies. Give --alertmanager to `vloop serve`.")
    answer = ask("alerts", chosen) if server() else _evaluate(chosen, alertmanager)
    present(answer, as_json, _print_firing)
    if any(alert["severity"] == "page" and not alert.get("silenced") for alert in answer.document["alerts"]):
        raise typer.Exit(1)


def _evaluate(chosen: Chosen, alertmanager: list[str] | None) -> Answer:
    from vloop_otel.monitor import answers
    from vloop_otel.monitor.ingest.watermark import complete_until
    from vloop_otel.monitor.server.monitor import Monitor
    from vloop_otel.monitor.settings import load_settings
    from vloop_otel.otlp.destination import endpoint_from_environment

    settings, selection = load_settings(), chosen.selection()
    monitor = Monitor(settings, pager_for(settings, alertmanager), directory(), store_url())
    with monitor.store as store:
        try:
            with progress("Evaluating alerts"):
                monitor.round()
        finally:
            monitor.stop()  # so that Ctrl-C ends the notifiers' retries too
        answer = answers.alerts(answers.Question(store, settings, time.time(), selection))
        # The endpoint may be a server on this very store, which then has a watermark.
        if store.embedded and endpoint_from_environment() and complete_until(store) is None:
            if not answer.document["loops"] and chosen.environment is None:
                raise InputError(f"No runs are stored in {store.description}. {_ELSEWHERE}")
            note(_ELSEWHERE)
    return answer


def _print_firing(out: Console, answer: Answer) -> None:
    if answer.document["alerts"]:
        print_incidents(out, answer.shown["incidents"])
        note(WHERE_RUNBOOKS_ARE)
    else:
        print("No alert is firing.")


def test_page(
    notifier: Annotated[str | None, typer.Argument(help="Only the notifier of this name.")] = None,
    alertmanager: AlertmanagerOption = None,
    hold: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=3600,
            metavar="SECONDS",
            help="Keep it open this long. By default 60 with Alertmanager or PagerDuty, which need time to ring.",
        ),
    ] = None,
) -> None:
    """Send a test page through each notifier, then resolve it. Exits with 1 if one fails."""
    require_local()
    from vloop_otel.monitor.alerts.alert import Alert
    from vloop_otel.monitor.alerts.incident import Incident
    from vloop_otel.monitor.settings import load_settings

    pager = pager_for(load_settings(), alertmanager)
    if not pager.notifiers:
        raise InputError(
            "No notifier is set. Give --alertmanager URL, or add one to vloop.toml, as in:\n"
            '[notifiers.slack]\nurl = "${SLACK_WEBHOOK_URL}"'
        )
    chosen = [each for each in pager.notifiers if notifier in (None, each.name)]
    if not chosen:
        raise InputError(f"No notifier is named {notifier}. There are: {', '.join(n.name for n in pager.notifiers)}.")

    now, name = time.time(), f"test-{os.urandom(6).hex()}"
    summary = "This is a test from `vloop test-page`. Nothing is wrong."
    alert = Alert(name="TestPage", loop="", severity="page", fired_at=now, since=now, summary=summary)

    def send(to: "Notifier", resolved_at: float | None) -> bool:
        severity: Severity = "page" if "page" in to.options.severities else "ticket"
        reply = pager.send(
            to, [Incident(name, replace(alert, severity=severity, resolved_at=resolved_at))], time.time()
        )
        done = "resolved" if resolved_at else f"test {severity} sent"
        print(printable(f"{to.name}: {done if reply.status == 'sent' else f'FAILED: {reply.error}'}"), flush=True)
        return reply.status == "sent"

    reached = [each for each in chosen if send(each, None)]
    if hold is None:
        hold = 60 * any(each.options.type in ("alertmanager", "pagerduty") for each in reached)
    if hold and reached:
        note(f"It stays open for {hold:g} s. Ctrl-C resolves it now.")
        with suppress(KeyboardInterrupt):
            time.sleep(hold)
    if sum(send(each, time.time()) for each in reached) < len(chosen):
        raise typer.Exit(1)


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback it needs VLOOP_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 4318,
    alertmanager: AlertmanagerOption = None,
    interval: Annotated[str, typer.Option(metavar="TIME", help="Between two evaluations: 30s, 5m.")] = "1m",
) -> None:
    """Receive events over OTLP, evaluate alerts, page, and show the console and /metrics."""
    from vloop_otel.monitor.server.listening import listen, local_url, run
    from vloop_otel.monitor.settings import load_settings

    interval_s = parse_duration(interval) or parse_duration(f"{interval}s")
    if not interval_s or not 0.1 <= interval_s <= 86400:
        raise InputError(f"--interval {interval} is not a time from 0.1s to 1d. Try 30s or 5m.")
    token, ingest_token = _tokens()
    settings = load_settings()
    with listen(host, port, token) as listener:
        from vloop_otel.monitor.server.app import create_app
        from vloop_otel.monitor.server.monitor import Monitor

        _log_with_times()
        url = local_url(listener)
        monitor = Monitor(settings, pager_for(settings, alertmanager, url), directory(), store_url(), share=True)
        log.info("Listening on %s, with the store at %s.", url, monitor.store.description)
        sent = "VLOOP_INGEST_TOKEN" if ingest_token else "VLOOP_TOKEN"
        log.info("Send events with VLOOP_ENDPOINT=%s%s", url, f" and the same {sent}" * bool(token))
        if notifiers := [notifier.name for notifier in monitor.pager.notifiers]:
            log.info("Notifying %s. `vloop test-page` tries them.", ", ".join(notifiers))
        else:
            log.warning("No notifier is set, so alerts show only in the console and /metrics. Add one to vloop.toml.")
        names = [host, urlsplit(settings.public_url or url).hostname or host]
        app = create_app(monitor, token=token, ingest_token=ingest_token, names=names, interval_s=interval_s)
        run(app, listener, monitor, interval_s)


def _tokens() -> tuple[str | None, str | None]:
    tokens = {name: os.environ.get(name, "").strip() for name in ("VLOOP_TOKEN", "VLOOP_INGEST_TOKEN")}
    for name, token in tokens.items():
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{name} cannot be sent in a header. Use printable ASCII characters only.")
    full, sending = tokens.values()
    if sending and full in ("", sending):
        raise InputError(
            "VLOOP_INGEST_TOKEN can only send, so the server also needs a different VLOOP_TOKEN, to guard reading "
            "and actions. Set it to another long random string (openssl rand -hex 32)."
        )
    return full or None, sending or None


class _Lines(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _log_with_times() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)  # ours alone: httpx would log each URL, secrets and all
