"""The way from stored runs to a person."""

from collections.abc import Iterator

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import duration, listed
from vloop_otel.monitor.alerts.alert import place_of
from vloop_otel.monitor.alerts.incident import Links
from vloop_otel.monitor.alerts.notifications import read_notifications
from vloop_otel.monitor.alerts.state import environment_statuses, last_evaluated, monitor_down
from vloop_otel.monitor.doctor.finding import Finding
from vloop_otel.monitor.notify.services import Alertmanager, build_notifiers
from vloop_otel.monitor.settings import Settings
from vloop_otel.monitor.settings.notifiers import VARIABLE, PagerDutyOptions, SlackOptions, takers
from vloop_otel.monitor.store import Store

_START = "Start `vloop serve`, or run `vloop check` from cron."
_STALE_S = 3600


def notifiers(settings: Settings) -> Iterator[Finding]:
    """Only Alertmanager can be tried without notifying someone: it takes an empty list of alerts."""
    for name, options in settings.notifiers.items():
        try:
            (notifier,) = build_notifiers({name: options}, Links())
        except InputError as error:
            yield Finding("paging", "problem", str(error))
            continue
        secret = options.routing_key if isinstance(options, PagerDutyOptions) else options.url
        if isinstance(options, PagerDutyOptions | SlackOptions) and not VARIABLE.search(secret):
            fix = 'Put it in an environment variable, and write "${NAME}" in its place.'
            yield Finding("paging", "warning", f"The secret of {name} is written in the settings file.", fix)
        if not isinstance(notifier, Alertmanager):
            yield Finding("paging", "ok", f"{name} is set, and `vloop test-page {name}` tries it.")
        elif (reply := notifier.post([])).status == "sent":
            yield Finding("paging", "ok", f"{name} at {notifier.host} takes alerts.")
        else:
            fix = f"Start Alertmanager, or correct notifiers.{name}.url."
            yield Finding("paging", "problem", f"{name}: {reply.error}", fix)


def evaluation(store: Store, settings: Settings, now: float) -> Iterator[Finding]:
    evaluated_at, loops = last_evaluated(store), environment_statuses(store)
    if evaluated_at is None:
        yield Finding("alerts", "warning", "Alerts have never been evaluated.", _START)
    else:
        message = f"Alerts were last evaluated {duration(max(now - evaluated_at, 1))} ago."
        if "MonitorDown" not in settings.alerts.disabled and monitor_down(store, now):
            yield Finding("alerts", "problem", message, f"The monitor has stopped; its log says why. {_START}")
        elif now - evaluated_at > _STALE_S:
            yield Finding("alerts", "warning", message, _START)
        else:
            yield Finding("alerts", "ok", message)
    if young := [place_of(*each) for each, status in loops.items() if status != "watching"]:
        fix = "Wait for more runs, or load earlier ones with `vloop import`."
        yield Finding(
            "alerts", "warning", f"Too few runs for a baseline, so no drift alerts yet: {listed(young)}.", fix
        )
    unheard = [place_of(*each) for each in loops if not takers(settings.notifiers, *each, "page")]
    if settings.notifiers and unheard:
        fix = 'Add them to a notifier\'s `loops` and `environments`, and "page" to its `severities`.'
        yield Finding("paging", "warning", f"No notifier takes the pages of {listed(unheard)}.", fix)


def deliveries(store: Store, settings: Settings, now: float) -> Iterator[Finding]:
    known = read_notifications(store, now)
    failed = {each.notifier: each for each in known if each.status in ("failed", "refused")}
    for name, last in failed.items():
        # One that is not in the file was given with --alertmanager, or has been removed and has nothing pending.
        if name in settings.notifiers or last.tried_at > now - _STALE_S:
            message = f"{name} has not been notified of incident {last.incident}: {last.error}"
            yield Finding("paging", "problem", message, "Fix that, and try it with `vloop test-page`.")
    if not settings.notifiers and not known:
        fix = "Add one to vloop.toml, unless `vloop serve` has --alertmanager, or Prometheus or Grafana pages for it."
        yield Finding("paging", "warning", "No notifier is set, so a page would reach no one.", fix)
