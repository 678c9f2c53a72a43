"""The application's rules with their promtool test, whose loops are sized by the thresholds in force."""

import math

from vloop_otel.model.catalog import metrics, monitor
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.prometheus import application
from vloop_otel.monitor.deploy.prometheus.rules import Case, RuleFile, check

_STEP_MINUTES = 30
_STEPS_AN_HOUR = 60 // _STEP_MINUTES
# In hours. The change comes before a day has passed, so that the first hour after it can only page.
_CHANGE, _STOP, _END = 22, 26, 49
_Counts = dict[str, float]


def rule_file(options: RenderOptions) -> RuleFile:
    rules = application.rules(options)
    attempts = max(int(options.slow_attempts) + 1, math.ceil(3 * (1 + max(options.min_shift, options.min_cost_shift))))
    healthy = _hundred_runs({1: 80, 2: 20}, failed=1, unverified=0, stuck=1, crashes=0, rejections=20)
    decayed = _hundred_runs({attempts: 100}, failed=30, unverified=20, stuck=95, crashes=25, rejections=0)
    busy = math.ceil(options.min_runs / 100) + math.ceil(2 * options.z_score)
    series = {
        **_series("decayed", busy, (healthy, _CHANGE), (decayed, _END - _CHANGE)),
        # The same loops do well in production, on far more runs.
        **_series("decayed", 100 * busy, (healthy, _END), environment="production"),
        **_series("stopped", busy, (healthy, _END), environment="production"),
        **_series("stopped", busy, (healthy, _STOP)),
        # One run in eight hours: the same decay, but too few runs to judge.
        **_series("sparse", 1 / (100 * 8 * _STEPS_AN_HOUR), (healthy, _CHANGE), (decayed, _END - _CHANGE)),
    }
    # The day's baseline holds the first two hours of the decay.
    cost = f'{metrics.COST.name}{{phase="generate"}}'
    usual = (_CHANGE * healthy[cost] + 2 * decayed[cost]) / (_CHANGE * 99 + 2 * 50)
    values = {
        "AttemptsDrift": f"{attempts:.2f}",
        "SlowConvergence": f"{attempts:.2f}",
        "RepeatedRejection": "95%",
        "AcceptanceDrop": "30%",
        "UnverifiedOutput": "20%",
        "FlakyVerifier": "25%",
        "CostDrift": f"{decayed[cost] / 50 / usual:.2f}",
    }
    checks = [check(rule, _CHANGE * 60) for rule in {rule.kind.name: rule for rule in rules}.values()]
    for rule in rules:
        name = rule.kind.name
        labels = {"loop": "stopped" if name == "LoopSilent" else "decayed", "environment": "staging"}
        if "{stage}" in rule.summary:
            labels["stage"] = "tests"
        hour = _CHANGE + 1 if rule.labels["severity"] == "page" else _STOP + 2 if name == "LoopSilent" else _END - 1
        checks.append(check(rule, hour * 60 + _STEP_MINUTES, [rule.fired(options, values.get(name, ""), **labels)]))
    page = next(rule for rule in rules if rule.kind.name == "AttemptsDrift")
    minute, fired = (_CHANGE + 1) * 60 + _STEP_MINUTES, []
    silenced: dict[str, str] = {}
    for loop, alert, environment, ends_at, holds in (
        ("whole", "*", "*", minute + 1, True),
        ("named", "AttemptsDrift", "staging", minute + 1, True),
        ("over", "*", "*", minute - _STEP_MINUTES, False),
        ("elsewhere", "*", "production", minute + 1, False),
        ("other", "CostDrift", "*", minute + 1, False),
    ):
        own = _series(loop, busy, (healthy, _CHANGE), (decayed, 2))
        silenced |= {name: each for name, each in own.items() if name.startswith(metrics.RUN_ATTEMPTS.name)}
        selector = f'{monitor.SILENCE_END.name}{{loop="{loop}", alert="{alert}", environment="{environment}"}}'
        silenced[selector] = f"{ends_at * 60}x{_END}"
        fired += [] if holds else [page.fired(options, values["AttemptsDrift"], loop=loop, environment="staging")]
    return RuleFile(
        "application",
        "Alerts from the application's own metrics. Load it only where there is no `vloop serve` or `vloop check`.",
        rules,
        [
            Case("loops that decay or stop are named, and steady or sparse ones are not", series, checks),
            Case("a silence holds for what it names, until it ends", silenced, [check(page, minute, fired)]),
        ],
        application.records(),
        f"{_STEP_MINUTES}m",
    )


def _hundred_runs(
    by_attempts: dict[int, int], *, failed: int, unverified: int, stuck: int, crashes: int, rejections: int
) -> _Counts:
    """What a hundred runs add to each series."""
    histogram, total = metrics.RUN_ATTEMPTS.name, sum(attempts * runs for attempts, runs in by_attempts.items())
    outcomes = {"accepted": 100 - failed - unverified, "exhausted": failed, "unverified": unverified}
    verdicts = {"accepted": 100 - crashes - rejections, "rejected": rejections, "error": crashes}
    return {
        f"{histogram}_count{{}}": 100,
        f"{histogram}_sum{{}}": total,
        **{
            f'{histogram}_bucket{{le="{bound:.1f}"}}': sum(runs for n, runs in by_attempts.items() if n <= bound)
            for bound in metrics.RUN_ATTEMPTS.buckets
        },
        **{f'{metrics.RUNS.name}{{outcome="{name}"}}': runs for name, runs in outcomes.items()},
        **{f'{metrics.VERDICTS.name}{{stage="tests", verdict="{name}"}}': n for name, n in verdicts.items()},
        f"{metrics.STUCK_RUNS.name}{{}}": stuck,
        f'{metrics.COST.name}{{phase="generate"}}': total / 100,
    }


def _series(loop: str, scale: float, *phases: tuple[_Counts, int], environment: str = "staging") -> dict[str, str]:
    """Counters that grow by `scale` times each phase's counts at every step, for that phase's hours."""
    found = {}
    for selector in phases[0][0]:
        total, values = 0.0, ["0"]
        for counts, hours in phases:
            growth, steps = counts[selector] * scale, hours * _STEPS_AN_HOUR
            values.append(f"{total + growth:.10g}+{growth:.10g}x{steps - 1}")
            total += growth * steps
        found[selector.replace("{", f'{{loop="{loop}", environment="{environment}", ').replace(", }", "}")] = " ".join(
            values
        )
    return found
