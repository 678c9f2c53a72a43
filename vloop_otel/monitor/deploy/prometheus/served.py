"""Rules over the metrics of `vloop serve`."""

from vloop_otel.model.catalog import monitor
from vloop_otel.model.catalog.alerts import ALERTS, BY_NAME, AlertKind
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.prometheus.rules import Case, Rule, RuleFile, check
from vloop_otel.monitor.deploy.runbooks import EVENTS_LOST, NOTIFICATIONS_FAILING

_SOURCE = {"source": "vloop"}
_BEAT = monitor.LAST_EVALUATION.name


def health(options: RenderOptions) -> RuleFile:
    minutes, lost = options.monitor_down_minutes, monitor.LOST_EVENTS.name
    pending = monitor.NOTIFICATIONS_PENDING.name

    def rule(kind: AlertKind, expr: str, summary: str, wait: str | None = None) -> Rule:
        return Rule(kind, expr, {"severity": kind.severity, **_SOURCE}, summary, wait=wait)

    down = rule(
        BY_NAME["MonitorDown"],
        f"time() - max(max_over_time({_BEAT}[{minutes}m])) > {minutes * 60}\nor absent_over_time({_BEAT}[{minutes}m])",
        f"Alerts have not been evaluated for {minutes} minutes, or vloop serve cannot be scraped",
        "2m",
    )
    failing = rule(
        NOTIFICATIONS_FAILING, f"max by (notifier) ({pending}) > 0", "vloop serve cannot notify {notifier}", "10m"
    )
    # A cause's series is born with its first loss, which `increase` would not see.
    losing = rule(
        EVENTS_LOST,
        f"max by (cause) ({lost}) > (\n  max by (cause) ({lost} offset 1h)\n"
        f"  or 0 * max by (cause) ({lost}) and on () ({_BEAT} offset 1h)\n)",
        "Events were dropped in the last hour: {cause}",
    )
    end = 70 + minutes
    healthy = {
        _BEAT: f"0+60x{end}",
        f'{pending}{{notifier="slack"}}': f"0 1 1 0x{end}",
        f'{lost}{{cause="cap"}}': f"9x{end}",
    }
    cases = [
        Case(
            "a healthy server, with old losses and a notification that was retried, is quiet",
            healthy,
            [check(each, minute) for each in (down, failing, losing) for minute in (2, end)],
        ),
        Case(
            "evaluations stop while the server still answers",
            {_BEAT: f"0+60x10 600x{end}"},
            [check(down, 10 + minutes), check(down, 14 + minutes, [down.fired(options)])],
        ),
        Case("the server is gone", {_BEAT: "0+60x10 stale"}, [check(down, 14 + minutes, [down.fired(options)])]),
        Case(
            "one of two servers is gone",
            {f'{_BEAT}{{instance="a"}}': "0+60x10 stale", f'{_BEAT}{{instance="b"}}': f"0+60x{end}"},
            [check(down, end)],
        ),
        Case(
            "a notifier keeps failing, and events are lost to an old cause and a new one",
            healthy
            | {
                f'{pending}{{notifier="slack"}}': "1x70",
                f'{lost}{{cause="cap"}}': "9x64 12x5",
                f'{lost}{{cause="disk"}}': "_x65 3x5",
            },
            [
                check(failing, 11, [failing.fired(options, notifier="slack")]),
                check(losing, 68, [losing.fired(options, cause=cause) for cause in ("cap", "disk")]),
            ],
        ),
    ]
    purpose = "Watches `vloop serve` itself. Load it wherever the server is scraped."
    return RuleFile("monitor", purpose, [down, failing, losing], cases)


def incidents(options: RenderOptions) -> RuleFile:
    rules = [_relay(kind) for kind in ALERTS if kind.name != "MonitorDown"]

    def labels(rule: Rule) -> list[dict[str, str]]:
        """One incident with no environment, and one in staging."""
        both = {"loop": "migration", "severity": rule.kind.severity}
        return [both | {"incident": "first"}, both | {"incident": "second", "environment": "staging"}]

    def series(values: str, instance: str) -> dict[str, str]:
        opened = ({"alert": rule.kind.name, "instance": instance, **each} for rule in rules for each in labels(rule))
        selectors = (", ".join(f'{name}="{value}"' for name, value in each.items()) for each in opened)
        return {f"{monitor.INCIDENT_OPEN.name}{{{selector}}}": values for selector in selectors}

    def firing(minute: int) -> list[dict[str, object]]:
        return [check(rule, minute, [rule.fired(options, **each) for each in labels(rule)]) for rule in rules]

    cases = [
        Case(
            "an incident that two servers report fires once, until it is resolved",
            {_BEAT: "0+60x20", **series("_x3 1x5 stale", "a"), **series("_x3 1x5 stale", "b")},
            [*firing(3), *(check(rule, minute) for rule in rules for minute in (2, 10))],
        ),
        Case(
            "an incident stays open while the server is down",
            {_BEAT: "0+60x5 stale", **series("1x5 stale", "a")},
            firing(30),
        ),
    ]
    purpose = (
        "Raises one alert for each incident that `vloop serve` has open and not silenced. Load it only if the server\n"
        "does not notify Alertmanager itself, which is the better way: metrics cannot carry an alert's explanation."
    )
    return RuleFile("incidents", purpose, rules, cases)


def _relay(kind: AlertKind) -> Rule:
    # The second line keeps a restart of the server from resolving an incident and then paging for it again.
    expr = (
        f'max by (incident, loop, environment, severity) ({monitor.INCIDENT_OPEN.name}{{alert="{kind.name}"}})\n'
        f'or max by (incident, loop, environment, severity) (ALERTS{{alertname="{kind.name}", source="vloop"}})\n'
        f"  and on () absent({_BEAT})"
    )
    return Rule(kind, expr, _SOURCE, f"{kind.name} in {{place}}: the console explains it", of_incident=True)
