"""Rules over the application's own metrics, for users with no store.

Each compares a recent window with the time before it, and asks for a rise that the number of runs makes unlikely to
be chance. The last hour can page; the last day, which is slow to recover, only opens tickets. Environments
are judged apart wherever the series have an `environment` label, which the scrape must add.
"""

from dataclasses import dataclass
from itertools import pairwise

from vloop_otel.model.catalog import metrics, monitor
from vloop_otel.model.catalog.alerts import BY_NAME, Severity
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.prometheus.rules import PERCENT, VALUE, Rule

_LEAST_SHARE_RISE = 0.02
_CRASH_SHARE = 0.05


@dataclass(frozen=True)
class _Span:
    """Names the recorded sums over one stretch of time."""

    length: str
    offset: str = ""

    def __call__(self, quantity: str) -> str:
        level = "loop_stage" if quantity in ("checks", "rejections", "crashes") else "loop"
        return f"{level}:vloop_{quantity}:sum{self.length}" + (f" offset {self.offset}" if self.offset else "")

    def per_run(self, quantity: str) -> str:
        return f"{self(quantity)} / {self('runs')}"


@dataclass(frozen=True)
class _Window:
    severity: Severity
    words: str
    recent: _Span
    before: _Span


_HOUR = _Window("page", "hour", _Span("1h"), _Span("1d", "1h"))
_DAY = _Window("ticket", "day", _Span("1d"), _Span("7d", "1d"))


def records() -> dict[str, str]:
    def hourly(selector: str, by: str = "loop") -> str:
        return f"sum by (environment, {by}) (increase({selector}[1h]))"

    def checks(verdict: str) -> str:
        having = hourly(f'{metrics.VERDICTS.name}{{verdict="{verdict}"}}', "loop, stage")
        return f"{having} or 0 * {_HOUR.recent('checks')}"

    runs, attempts = metrics.RUNS.name, metrics.RUN_ATTEMPTS.name
    # Each run counts as its bucket's upper bound, which overstates the spread and so errs towards silence.
    bounds = [int(bound) for bound in metrics.RUN_ATTEMPTS.buckets]
    squares = [_HOUR.recent("runs")]
    for low, high in pairwise([*bounds, 2 * bounds[-1]]):
        within = hourly(f'{attempts}_bucket{{le=~"{low}|{low}[.]0"}}')
        squares.append(f"{high**2 - low**2} * ({_HOUR.recent('runs')} - {within})")
    sums = {
        "runs": hourly(f"{attempts}_count"),
        "attempts": hourly(f"{attempts}_sum"),
        "attempts_squared": "\n+ ".join(squares),
        "accepted": hourly(f'{runs}{{outcome="accepted"}}'),
        "failed": hourly(f'{runs}{{outcome=~"exhausted|escalated|error"}}'),
        "unverified": hourly(f'{runs}{{outcome="unverified"}}'),
        "stuck": hourly(metrics.STUCK_RUNS.name),
        "cost_usd": hourly(metrics.COST.name),
        "checks": hourly(metrics.VERDICTS.name, "loop, stage"),
        "rejections": checks("rejected"),
        "crashes": checks("error"),
    }
    recorded = {_HOUR.recent(quantity): expr for quantity, expr in sums.items()}
    for length in ("1d", "7d"):
        recorded |= {_Span(length)(name): f"sum_over_time({_HOUR.recent(name)}[{length}:1h])" for name in sums}
    hours = f"{_HOUR.recent('runs')}[1d:1h]"
    return recorded | {"loop:vloop_runs:min1d": f"min_over_time({hours}) and count_over_time({hours}) >= 24"}


def rules(options: RenderOptions) -> list[Rule]:
    found = []
    for window in (_HOUR, _DAY):
        stuck = _share_rose("stuck", window, options)
        if window is _DAY:
            runs = window.recent("runs")
            limit = f"{options.stuck_share} + {options.z_score} / 2 / sqrt({runs})"
            stuck += f"\nor {window.recent.per_run('stuck')} > {limit}\nand {runs} >= {options.min_runs}"
        failed, unverified = (_share_rose(quantity, window, options) for quantity in ("failed", "unverified"))
        found += [
            _rule("AttemptsDrift", _attempts_rose(window, options), "{value} attempts a run", window, VALUE),
            _rule("RepeatedRejection", stuck, "{value} of runs were stuck", window),
            _rule("AcceptanceDrop", failed, "{value} of runs failed", window),
            _rule("UnverifiedOutput", unverified, "{value} of runs returned unchecked output", window),
        ]
    day, week, least = _DAY.recent, _DAY.before, options.min_runs
    slow = f"{day.per_run('attempts')} > {options.slow_attempts} and {day('runs')} >= {least}"
    # The allowance for chance takes a run's cost to vary as its attempts do, and by its mean besides.
    costlier = _all_of(
        f"{day('cost_usd')} / {day('accepted')}\n  / ({week('cost_usd')} / {week('accepted')} > 0)\n"
        f"  > 1 + {options.min_cost_shift} + {options.z_score} * sqrt({_relative_square(day)})\n"
        f"  * {_error('accepted', _DAY)}",
        f"{day('accepted')} >= {least}",
        f"{week('accepted')} >= {least}",
    )
    never = f"{day('rejections')} == 0\nand {day('checks')} * {week('rejections')} / {week('checks')} >= {least}"
    crashing = f"{day('crashes')} / {day('checks')} > {_CRASH_SHARE}\nand {day('crashes')} >= {least}"
    silent = f"max_over_time(loop:vloop_runs:min1d[1d]) >= {least} unless {_HOUR.recent('runs')} > 0"
    return [
        *found,
        _rule("SlowConvergence", slow, "{value} attempts a run", _DAY, VALUE),
        _rule("CostDrift", costlier, "an accepted output cost {value} times the usual", _DAY, VALUE),
        _rule("VerifierNeverRejects", never, "{stage} rejected nothing", _DAY),
        _rule("FlakyVerifier", crashing, "{stage} crashed in {value} of its checks", _DAY),
        _rule("LoopSilent", silent, "no run ended", _HOUR),
    ]


def _rule(name: str, expr: str, finding: str, window: _Window, value: str = PERCENT) -> Rule:
    kind = BY_NAME[name]
    labels = {"severity": window.severity if kind.severity == "page" else "ticket", "source": "vloop-application"}
    # A silence is known only where `vloop serve` is scraped.
    silence = f'{monitor.SILENCE_END.name}{{alert=~"[*]|{name}"'
    expr = (
        f'({expr})\nunless on (loop) {silence}, environment="*"}} > time()\n'
        f"unless on (loop, environment) {silence}}} > time()"
    )
    return Rule(kind, expr, labels, f"{name} in {{place}}: {finding} in the last {window.words}", value, wait="5m")


def _attempts_rose(window: _Window, options: RenderOptions) -> str:
    """The variance is the recent runs', and at least a quarter of their squared mean for runs past the last bucket."""
    now, then = window.recent.per_run("attempts"), window.before.per_run("attempts")
    spread = f"sqrt(clamp_min({_relative_square(window.recent)} - 1, 0.25))"
    return _all_of(
        f"{now}\n  > (1 + {options.min_shift}) * {then}",
        f"1 - ({then}) / ({now})\n  > {options.z_score} * {spread}\n  * {_error('runs', window)}",
        *_enough(window, options),
    )


def _share_rose(quantity: str, window: _Window, options: RenderOptions) -> str:
    """Compares arcsine roots, whose variance is 1/4n whatever the share, so one event in a clean loop is no page."""
    now, then = window.recent.per_run(quantity), window.before.per_run(quantity)
    return _all_of(
        f"{now}\n  > {_LEAST_SHARE_RISE} + (1 + {options.min_shift}) * {then}",
        f"asin(sqrt(clamp_max({now}, 1)))\n  - asin(sqrt(clamp_max({then}, 1)))\n"
        f"  > {options.z_score} / 2 * {_error('runs', window)}",
        *_enough(window, options),
    )


def _relative_square(span: _Span) -> str:
    """The mean of squared attempts over the square of their mean."""
    return f"{span('attempts_squared')} * {span('runs')} / {span('attempts')} ^ 2"


def _error(counted: str, window: _Window) -> str:
    """The standard error of a difference of two means, where the spread is 1."""
    return f"sqrt(1 / {window.recent(counted)} + 1 / {window.before(counted)})"


def _enough(window: _Window, options: RenderOptions) -> list[str]:
    return [f"{span('runs')} >= {options.min_runs}" for span in (window.recent, window.before)]


def _all_of(*conditions: str) -> str:
    return "\nand ".join(conditions)
