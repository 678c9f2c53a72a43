"""The dashboard that needs no ClickHouse server: the application's own metrics, and those of `vloop serve`."""

from vloop_otel.model.catalog import metrics, monitor
from vloop_otel.monitor.deploy.grafana import board
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    NUMBER,
    OUTCOME_COLORS,
    PHASE_COLORS,
    SECONDS,
    SHARE,
    TIMES,
    USD,
    Column,
    Json,
    Panel,
    lines,
    stat,
    table,
)
from vloop_otel.monitor.deploy.grafana.sql import Target
from vloop_otel.monitor.deploy.options import RenderOptions

# In a raw string, a name's quotes and backslashes need only the regular expression's escapes.
_LOOP = "loop=~`${loop:regex}`"
_RUNS, _VERDICTS, _COST = metrics.RUNS.name, metrics.VERDICTS.name, metrics.COST.name
_ATTEMPTS, _DURATION = metrics.RUN_ATTEMPTS.name, metrics.PHASE_DURATION.name
_ACCEPTED, _GENERATE, _VERIFY = 'outcome="accepted"', 'phase="generate"', 'phase="verify"'


def _rate(metric: str, *matchers: str, by: str = "loop") -> str:
    return f"sum by ({by}) (rate({metric}{{{', '.join((_LOOP, *matchers))}}}[$__rate_interval]))"


def _total(metric: str, *matchers: str) -> str:
    return f"sum(increase({metric}{{{', '.join((_LOOP, *matchers))}}}[$__range]))"


def _ratio(part: str, whole: str) -> str:
    return f"{part} / ({whole} > 0)"


def _share_of_checks(verdict: str) -> str:
    checks = _rate(_VERDICTS, by="loop, stage")
    having = _rate(_VERDICTS, f'verdict="{verdict}"', by="loop, stage")
    return _ratio(f"({having} or 0 * {checks})", checks)


def _graph(expressions: dict[str, str]) -> list[Target]:
    return [
        {"editorMode": "code", "expr": expr, "legendFormat": name, "range": True} for name, expr in expressions.items()
    ]


def _by_loop(expr: str) -> list[Target]:
    return _graph({"{{loop}}": expr})


def _now(expr: str, result_format: str = "time_series") -> list[Target]:
    return [{"editorMode": "code", "expr": expr, "format": result_format, "instant": True, "range": False}]


def _latency(phase: str, title: str, description: str) -> Panel:
    buckets = _rate(f"{_DURATION}_bucket", f'phase="{phase}"', by="le")
    levels = {f"p{level}": f"histogram_quantile({level / 100}, {buckets})" for level in (50, 95, 99)}
    return lines(title, f"{description} Estimated from buckets.", _graph(levels), SECONDS)


def _application(options: RenderOptions) -> list[list[Panel]]:
    ended, counted = _total(_RUNS), _total(f"{_ATTEMPTS}_count")
    tiles = [
        stat("Runs", "Runs that ended in the range. Far fewer than usual means a stopped job.", _now(ended), COUNT),
        stat(
            "Mean attempts",
            "Attempts over runs. A rise is the first sign of decay.",
            _now(_ratio(_total(f"{_ATTEMPTS}_sum"), counted)),
            NUMBER,
        ),
        stat(
            "Acceptance",
            "The share of runs that ended with an accepted output. When it falls, callers go without results.",
            _now(_ratio(_total(_RUNS, _ACCEPTED), ended)),
            SHARE,
        ),
        stat(
            "Stuck runs",
            f"Runs rejected the same way twice in a row. Above {options.stuck_share:.0%}, feedback is not helping.",
            _now(_ratio(_total(metrics.STUCK_RUNS.name), ended)),
            SHARE,
            limits={options.stuck_share: "red"},
        ),
        stat(
            "Cost per accepted output",
            "Priced spend over accepted runs. A rise is bad. Unpriced steps are left out.",
            _now(f"{_ratio(_total(_COST), _total(_RUNS, _ACCEPTED))} and {_total(_COST, _GENERATE)}"),
            USD,
        ),
        stat(
            "Faults in vloop",
            "Faults of the library itself, in any loop. Any is bad: the application's log names them.",
            _now(f"sum(increase({metrics.FAULTS.name}[$__range])) or 0 * {ended}"),
            COUNT,
            limits={1: "orange"},
        ),
    ]
    convergence = [
        lines(
            "Mean attempts by loop",
            "A step up is bad. Points swing widely where runs are few.",
            _by_loop(_ratio(_rate(f"{_ATTEMPTS}_sum"), _rate(f"{_ATTEMPTS}_count"))),
            NUMBER,
        ),
        lines(
            "Runs that needed a retry",
            "The share of runs with more than one attempt. A rise is decay that retries hide.",
            _by_loop("1 - " + _ratio(_rate(f"{_ATTEMPTS}_bucket", 'le=~"1|1.0"'), _rate(f"{_ATTEMPTS}_count"))),
            SHARE,
        ),
        lines(
            "Outcomes",
            "Runs a minute, by how they ended. Growth of anything but accepted is bad. A killed run is not seen here.",
            _graph({"{{outcome}}": f"60 * {_rate(_RUNS, by='outcome')}"}),
            COUNT,
            colors=OUTCOME_COLORS,
        ),
    ]
    checks = [
        lines(
            "Rejection rate by stage",
            "A jump names the stage behind a drift; a drop to zero is a check that has stopped working.",
            _graph({"{{loop}}: {{stage}}": _share_of_checks("rejected")}),
            SHARE,
        ),
        lines(
            "Error rate by stage",
            "Crashes over checks. A rise means that something the verifier needs is down.",
            _graph({"{{loop}}: {{stage}}": _share_of_checks("error")}),
            SHARE,
        ),
        lines(
            "Share of runs stuck",
            "A rise means a fault that the model cannot mend.",
            _by_loop(_ratio(_rate(metrics.STUCK_RUNS.name), _rate(_RUNS))),
            SHARE,
        ),
    ]
    cost = [
        lines(
            "Cost per accepted output by loop",
            "A rise without more attempts means a dearer model, a longer prompt or a cold cache.",
            _by_loop(f"{_ratio(_rate(_COST), _rate(_RUNS, _ACCEPTED))} and {_rate(_COST, _GENERATE)}"),
            USD,
        ),
        lines(
            "Spend per hour",
            "Priced spend by phase. Growth faster than the number of runs is bad.",
            _graph({"{{phase}}": f"3600 * {_rate(_COST, by='phase')}"}),
            USD,
            colors=PHASE_COLORS,
        ),
        lines(
            "Tokens per attempt",
            "Input that climbs is bad: the prompt has grown, or retries carry more context.",
            _graph(
                {
                    "{{loop}}: {{direction}}": f"{_rate(metrics.TOKENS.name, by='loop, direction')} / on (loop) "
                    f"group_left () ({_rate(f'{_ATTEMPTS}_sum')} > 0)"
                }
            ),
            COUNT,
        ),
        lines(
            "Price ratio",
            "Spend on generation over spend on verification. Below 1 is bad: checking costs more than generating.",
            _by_loop(_ratio(_rate(_COST, _GENERATE), _rate(_COST, _VERIFY))),
            TIMES,
        ),
    ]
    latency = [
        _latency("generate", "Generate calls", "A tail that lifts alone means provider retries or rate limits."),
        _latency("verify", "Checks", "A flat, high tail is bad: checks are hitting a timeout."),
        lines(
            "Latency ratio",
            "Time generating over time verifying. A fall means slower checks, and a rise a slower model.",
            _by_loop(_ratio(_rate(f"{_DURATION}_sum", _GENERATE), _rate(f"{_DURATION}_sum", _VERIFY))),
            TIMES,
        ),
    ]
    return [tiles, convergence, checks, cost, latency]


def _served(options: RenderOptions) -> list[list[Panel]]:
    """Servers on one store give the same loop figures, so those take `max`."""
    age = f"time() - max({monitor.LAST_EVALUATION.name} > 0)"
    stale = f'label_replace(absent({age} <= {options.monitor_down_minutes * 60}), "severity", "unknown", "", "")'
    unknown = f'label_replace({stale}, "alert", "Alerts are not being evaluated", "", "")'
    alerts = table(
        "Firing alerts",
        "What the detectors hold to be wrong. Any row needs attention: the report page of `vloop serve` explains it.",
        _now(f"max by (severity, alert, loop, subject) ({monitor.ALERT_FIRING.name}{{{_LOOP}}}) or {unknown}", "table"),
        {
            "severity": Column(colors={"page": "red", "ticket": "orange", "unknown": "red"}),
            **dict.fromkeys(("Time", "Value"), Column(hidden=True)),
        },
        empty="Nothing is firing",
    )
    baseline = lines(
        "Mean attempts against the baseline",
        "The last hour's mean beside what AttemptsDrift expects. Staying above the baseline is bad.",
        _graph(
            {
                "{{loop}}": f"max by (loop) ({monitor.LOOP_MEAN_ATTEMPTS.name}{{{_LOOP}}})",
                "{{loop}} baseline": f"max by (loop) ({monitor.LOOP_BASELINE.name}{{{_LOOP}}})",
            }
        ),
        NUMBER,
        dashed=[".* baseline"],
    )
    health = [
        stat(
            "Since the last evaluation",
            f"Beyond {options.monitor_down_minutes} minutes the monitor is down, and no alert can fire or resolve.",
            _now(age),
            SECONDS,
            limits={0: "green", options.monitor_down_minutes * 60: "red"},
        ),
        stat(
            "Servers without a store",
            "Servers that cannot read the store. Any is bad; events wait in journals meanwhile.",
            _now(f"sum(1 - {monitor.STORE_UP.name})"),
            COUNT,
            limits={0: "green", 1: "red"},
        ),
        stat(
            "Notifications owed",
            "Notifications whose last try failed. Any is bad: `vloop doctor` says why.",
            _now(_or_none(f"sum(max by (notifier) ({monitor.NOTIFICATIONS_PENDING.name}))")),
            COUNT,
            limits={0: "green", 1: "red"},
        ),
        stat(
            "Events dropped",
            "Events that journals have ever given up. Any growth is bad: the figures are then too low.",
            _now(_or_none(f"sum(max by (cause) ({monitor.LOST_EVENTS.name}))")),
            COUNT,
            limits={0: "green", 1: "orange"},
        ),
    ]
    return [[alerts, baseline], health]


def _or_none(expr: str) -> str:
    """Zero where a server answers without the series; still unknown where none answers."""
    return f"{expr} or 0 * max({monitor.LAST_EVALUATION.name})"


def dashboard(options: RenderOptions) -> Json:
    datasource = {"type": "prometheus", "uid": options.prometheus_uid}
    loops = f'label_values({{__name__=~"{_RUNS}|{monitor.LOOP_RUNS.name}"}}, loop)'
    alerts = {
        "name": "Alerts",
        "enable": True,
        "iconColor": "red",
        "datasource": datasource,
        "expr": f'max by (alertname, loop) (ALERTS{{alertstate="firing", source=~"vloop.*", {_LOOP}}})',
        "step": "1m",
        "titleFormat": "{{alertname}}",
        "tagKeys": "loop",
    }
    return board.dashboard(
        "prometheus",
        "Loops from Prometheus alone. Counts are estimates, and there are no reasons or runs.",
        {"From the application's metrics": _application(options), "From vloop serve": _served(options)},
        datasource,
        [board.choice("loop", "The loop that a run belongs to.", loops, datasource, ".*") | {"sort": 1}],
        [alerts],
    )
