"""The dashboard that needs no ClickHouse server: the application's own metrics, and those of `vloop serve`."""

from collections.abc import Callable

import attr

from vloop_otel.model.catalog import metrics, monitor
from vloop_otel.monitor.deploy.grafana import board, cost, rejections, shared, verifiers
from vloop_otel.monitor.deploy.grafana.panels import UNKNOWN, Column, Panel, Query, Unit, lines, stat, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json

# In a raw string, a name's quotes and backslashes need only the regular expression's escapes. Nothing can escape a
# backtick there, so a variable's value is the name's first stretch without one, and the filter allows for the rest.
_WITHOUT_BACKTICKS = r"/^(?<text>`*(?<value>[^`]+)[\s\S]*)/"
_ENVIRONMENT, _NAME = (rf"{name}=~`\x60*(${{{name}:regex}})(\x60.*)?`" for name in ("environment", "loop"))
_LOOP = f"{_ENVIRONMENT}, {_NAME}"
_PLACE, _LEGEND = "loop, environment", "{{loop}} {{environment}}"
_RUNS, _VERDICTS, _COST = metrics.RUNS.name, metrics.VERDICTS.name, metrics.COST.name
_ATTEMPTS, _DURATION = metrics.RUN_ATTEMPTS.name, metrics.PHASE_DURATION.name
_ACCEPTED, _GENERATE, _VERIFY = 'outcome="accepted"', 'phase="generate"', 'phase="verify"'


def _rate(metric: str, *matchers: str, by: str = _PLACE) -> str:
    return f"sum by ({by}) (rate({metric}{{{', '.join((_LOOP, *matchers))}}}[$__rate_interval]))"


def _total(metric: str, *matchers: str) -> str:
    return f"sum(increase({metric}{{{', '.join((_LOOP, *matchers))}}}[$__range]))"


def _ratio(part: str, whole: str) -> str:
    return f"{part} / ({whole} > 0)"


# These take `_total` for a tile, or `_rate` for a graph.
def _mean_attempts(summed: Callable[..., str]) -> str:
    return _ratio(summed(f"{_ATTEMPTS}_sum"), summed(f"{_ATTEMPTS}_count"))


def _stuck_share(summed: Callable[..., str]) -> str:
    return _ratio(summed(metrics.STUCK_RUNS.name), summed(_RUNS))


def _usd_per_accepted(summed: Callable[..., str]) -> str:
    """Unknown where generation has no price, as in the store."""
    return f"{_ratio(summed(_COST), summed(_RUNS, _ACCEPTED))} and {summed(_COST, _GENERATE)}"


def _phase_ratio(metric: str) -> Query:
    return _by_loop(_ratio(_rate(metric, _GENERATE), _rate(metric, _VERIFY)))


def _share_of_checks(verdict: str) -> Query:
    checks = _rate(_VERDICTS, by=f"{_PLACE}, stage")
    having = _rate(_VERDICTS, f'verdict="{verdict}"', by=f"{_PLACE}, stage")
    return _graph(Column(_LEGEND + ": {{stage}}", _ratio(f"({having} or 0 * {checks})", checks)))


def _graph(*columns: Column) -> Query:
    targets = [{"editorMode": "code", "expr": each.expr, "legendFormat": each.title, "range": True} for each in columns]
    return Query(columns, targets)


def _by_loop(expr: str, unit: Unit = Unit.COUNT) -> Query:
    return _graph(Column(_LEGEND, expr, unit))


def _now(expr: str, *columns: Column, shape: str = "time_series") -> Query:
    return Query(columns, [{"editorMode": "code", "expr": expr, "format": shape, "instant": True, "range": False}])


def _like(panel: Panel, query: Query, **changes: str) -> Panel:
    """A panel of the ClickHouse dashboards, with its title, description and style, over a query of ours."""
    return attr.evolve(panel, targets=query.targets, **changes)


def _latency(phase: str, title: str, description: str) -> Panel:
    buckets = _rate(f"{_DURATION}_bucket", phase, by="le")
    levels = (Column(f"p{p}", f"histogram_quantile({p / 100}, {buckets})", Unit.SECONDS) for p in (50, 95, 99))
    return lines(title, f"{description} Estimated from buckets.", _graph(*levels))


def _application(options: RenderOptions) -> list[list[Panel]]:
    faults = f"sum(increase({metrics.FAULTS.name}[$__range])) or 0 * {_total(_RUNS)}"
    retried = "1 - " + _ratio(_rate(f"{_ATTEMPTS}_bucket", 'le=~"1|1.0"'), _rate(f"{_ATTEMPTS}_count"))
    tokens = _rate(metrics.TOKENS.name, by=f"{_PLACE}, direction")
    tokens += f" / on ({_PLACE}) group_left () ({_rate(f'{_ATTEMPTS}_sum')} > 0)"
    tiles = [
        _like(shared.RUNS_TILE, _now(_total(_RUNS))),
        _like(shared.ATTEMPTS_TILE, _now(_mean_attempts(_total))),
        _like(shared.ACCEPTANCE_TILE, _now(_ratio(_total(_RUNS, _ACCEPTED), _total(_RUNS)))),
        _like(shared.stuck_tile(options), _now(_stuck_share(_total))),
        _like(shared.COST_TILE, _now(_usd_per_accepted(_total))),
        stat(
            "Faults of the library itself, in any loop. Any is bad: the application's log names them.",
            _now(faults, Column("Faults in vloop", limits={1: "orange"})),
        ),
    ]
    convergence = [
        lines(
            "Mean attempts by loop",
            "A step up is bad. Points swing widely where runs are few.",
            _by_loop(_mean_attempts(_rate), Unit.NUMBER),
        ),
        lines(
            "Runs that needed a retry",
            "The share of runs with more than one attempt. A rise is decay that retries hide.",
            _by_loop(retried, Unit.SHARE),
        ),
        lines(
            "Outcomes",
            "Runs a minute, by how they ended. Growth of anything but accepted is bad. A killed run is not seen here.",
            _graph(Column("{{outcome}}", f"60 * {_rate(_RUNS, by='outcome')}", colors=shared.OUTCOME_COLORS)),
        ),
    ]
    checks = [
        _like(verifiers.REJECTION_RATE, _share_of_checks("rejected")),
        _like(verifiers.ERROR_RATE, _share_of_checks("error")),
        _like(rejections.STUCK_SHARE, _by_loop(_stuck_share(_rate))),
    ]
    spend = [
        _like(cost.PER_ACCEPTED, _by_loop(_usd_per_accepted(_rate)), title="Cost per accepted output by loop"),
        lines(
            "Spend per hour",
            "Priced spend by phase. Growth faster than the number of runs is bad.",
            _graph(Column("{{phase}}", f"3600 * {_rate(_COST, by='phase')}", Unit.USD, colors=shared.PHASE_COLORS)),
        ),
        _like(cost.TOKENS, _graph(Column(_LEGEND + ": {{direction}}", tokens))),
        _like(cost.PRICE_RATIO, _phase_ratio(_COST), title="Price ratio"),
    ]
    latency = [
        _latency(_GENERATE, "Generate calls", "A tail that lifts alone means provider retries or rate limits."),
        _latency(_VERIFY, "Checks", "A flat, high tail is bad: checks are hitting a timeout."),
        _like(cost.LATENCY_RATIO, _phase_ratio(f"{_DURATION}_sum"), title="Latency ratio"),
    ]
    return [tiles, convergence, checks, spend, latency]


def _served(options: RenderOptions) -> list[list[Panel]]:
    """Servers on one store give the same loop figures, so those take `max`."""
    age = f"time() - max({monitor.LAST_EVALUATION.name} > 0)"
    stale = f'label_replace(absent({age} <= {options.monitor_down_minutes * 60}), "severity", "unknown", "", "")'
    firing = f"max by (severity, alert, {_PLACE}, subject) ({monitor.ALERT_FIRING.name}{{{_LOOP}}})"
    silenced = f"max by (alert, {_PLACE}, subject) ({monitor.ALERT_SILENCED.name}{{{_LOOP}}})"
    firing += f' or label_replace({silenced}, "severity", "silenced", "", "")'
    link = {"title": "Open the incidents", "url": options.incident_url("").rstrip("/"), "targetBlank": True}
    styles = (
        Column("alert", link=link),
        Column("severity", colors=shared.SEVERITY_COLORS),
        Column("Time", hidden=True),
        Column("Value", hidden=True),
    )
    alerts = table(
        "Firing alerts",
        "What the detectors hold to be wrong. Any row needs attention: the console explains it.",
        _now(f'{firing} or label_replace({stale}, "alert", "{shared.NOT_EVALUATED}", "", "")', *styles, shape="table"),
        empty="Nothing is firing",
    )
    mean, expected = (
        f"max by ({_PLACE}) ({metric.name}{{{_LOOP}}})"
        for metric in (monitor.LOOP_MEAN_ATTEMPTS, monitor.LOOP_BASELINE)
    )
    baseline = lines(
        "Mean attempts against the baseline",
        "The last hour's mean beside what AttemptsDrift expects. Staying above the baseline is bad.",
        _graph(Column(_LEGEND, mean), Column(f"{_LEGEND} baseline", expected, Unit.NUMBER, dashed=".* baseline")),
    )
    health = [
        _like(shared.evaluation_tile(options), _now(age), noValue=UNKNOWN),
        stat(
            "Servers that cannot read the store. Any is bad; events wait in journals meanwhile.",
            _now(f"sum(1 - {monitor.STORE_UP.name})", Column("Servers without a store", limits=shared.ANY_IS_BAD)),
        ),
        _like(verifiers.UNSENT_TILE, _now(_served_total(monitor.NOTIFICATIONS_PENDING))),
        stat(
            "Events that were ever dropped or refused. Any growth is bad: the figures are then too low.",
            _now(_served_total(monitor.LOST_EVENTS), Column("Events dropped", limits={0: "green", 1: "orange"})),
        ),
    ]
    running = [
        lines(title, f"{what} Steady growth is bad.", _by_loop(f"max by ({_PLACE}) ({metric.name}{{{_LOOP}}})", unit))
        for title, what, metric, unit in (
            ("Open runs", "Runs that have started and not ended.", monitor.LOOP_RUNNING, Unit.COUNT),
            ("Spend of open runs", "What those runs have spent so far.", monitor.LOOP_RUNNING_COST, Unit.USD),
        )
    ]
    return [[alerts, baseline], running, health]


def _served_total(metric: metrics.Metric) -> str:
    """Zero where a server answers without the series; still unknown where none answers."""
    return f"sum(max by ({', '.join(metric.labels)}) ({metric.name})) or 0 * max({monitor.LAST_EVALUATION.name})"


def dashboard(options: RenderOptions) -> Json:
    datasource = {"type": "prometheus", "uid": options.prometheus_uid}
    runs = f'__name__=~"{_RUNS}|{monitor.LOOP_RUNS.name}"'
    variables = [
        board.choice(name, description, f"label_values({{{selector}}}, {name})", datasource, ".*")
        | {"sort": 1, "regex": _WITHOUT_BACKTICKS}
        for name, description, selector in (
            ("environment", "Where the run happened. Only All has the series that name none.", runs),
            ("loop", "The loop that a run belongs to.", f"{runs}, {_ENVIRONMENT}"),
        )
    ]
    alerts = {
        "name": "Alerts",
        "enable": True,
        "iconColor": "red",
        "datasource": datasource,
        "expr": f'max by (alertname, {_PLACE}) (ALERTS{{alertstate="firing", source=~"vloop.*", {_LOOP}}})',
        "step": "1m",
        "titleFormat": "{{alertname}}",
        "tagKeys": "loop,environment",
    }
    return board.dashboard(
        "prometheus",
        "Loops from Prometheus alone. Counts are estimates, and there are no reasons or runs.",
        {"From the application's metrics": _application(options), "From vloop serve": _served(options)},
        datasource,
        variables,
        [alerts],
    )
