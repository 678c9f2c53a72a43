"""One loop against its baseline."""

from vloop_otel.model.dimensions import DIMENSIONS
from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Unit, bars, lines, stacked, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

_LONGEST = 20
_SPLIT = [dimension.name for dimension in DIMENSIONS if dimension.scope != "process"]
_GROUPS = ", ".join(["loop", "environment", *_SPLIT])
_BASELINE = Column("Baseline", figures.BASELINE, Unit.NUMBER, color="text", dashed="Baseline")

_FIRST_PASS = shared.tile(
    shared.FIRST_PASS,
    "The share of runs accepted at their first attempt. A fall means that the prompt, model or check has changed.",
)
_ATTEMPTS = lines(
    "Mean attempts against the baseline",
    "The dashed line is what AttemptsDrift expected of the whole loop, each run by its own environment's baseline, "
    "and is absent while it warms up. Staying above it is bad; single points swing widely where runs are few.",
    sql.over_time(shared.MEAN_ATTEMPTS, _BASELINE, source="runs_with_baseline"),
)
_ACCEPTANCE = lines(
    "First-pass and final acceptance",
    "Shares of runs. A widening gap is decay that retries hide; a fall of the upper line reaches callers.",
    sql.over_time(shared.ACCEPTANCE.named("Final"), shared.FIRST_PASS),
)
_OUTCOMES = stacked(
    "Outcomes",
    "Runs by how they ended. Growth of anything but green is bad: exhausted means rejections, error a step that "
    "raised, abandoned a killed process, and unverified an output that went out unchecked.",
    sql.over_time_by("outcome", Column("Runs", figures.RUNS, colors=shared.OUTCOME_COLORS)),
)
_DISTRIBUTION = bars(
    "Runs by number of attempts",
    "A pile at the last attempt is bad: those runs use the whole budget, mostly for nothing.",
    sql.rows(
        [
            Column("Attempts", f"concat(toString(least(attempts, {_LONGEST}) AS k), if(k = {_LONGEST}, '+', ''))"),
            Column("Accepted", figures.ACCEPTED, color="green"),
            Column("Not accepted", f'{figures.RUNS} - "Accepted"', color="red"),
        ],
        "runs_shown GROUP BY k ORDER BY k",
    ),
    stack=True,
)
_AT_ATTEMPT = bars(
    "Acceptance at attempt k",
    "Of the runs that reached an attempt, the share accepted at it; and of all runs, the share accepted by then. "
    "Attempts with a rate near zero are wasted: `vloop advise` prices a smaller budget.",
    sql.rows(
        [
            Column("Attempt", "toString(k)"),
            Column("At this attempt", "sumIf(passed, made = k) / sumIf(ended, made >= k)", color="blue"),
            Column("By this attempt", "sumIf(passed, made <= k) / sum(ended)", Unit.SHARE, color="green"),
        ],
        f"by_attempts ARRAY JOIN range(1, {_LONGEST + 1}) AS k GROUP BY k HAVING max(made) >= k ORDER BY k",
        # A run that was accepted with no attempt counts as a first pass.
        by_attempts=f"""
            SELECT greatest(attempts, {figures.IS_ACCEPTED}) AS made, {figures.RUNS} AS ended,
                {figures.ACCEPTED} AS passed
            FROM runs_shown GROUP BY made""",
    ),
)
_SLICES = table(
    f"By {', '.join(_SPLIT[:-1])} and {_SPLIT[-1]}",
    "Where a change sits. One row with more attempts than the rest is the suspect; if all rose, see what they share.",
    sql.rows(
        [
            *shared.place_link(),
            *(Column(name.capitalize(), sql.label(name)) for name in _SPLIT),
            *(shared.RUNS, shared.MEAN_ATTEMPTS, shared.FIRST_PASS, shared.ACCEPTANCE, shared.USD_PER_ACCEPTED),
        ],
        f'runs_shown GROUP BY {_GROUPS} ORDER BY "Mean attempts" DESC, "Runs" DESC, {_GROUPS} LIMIT 200',
    ),
)


def dashboard(options: RenderOptions) -> Json:
    description = "What fires now, then what was resolved in the range, with each alert's explanation. Any page is bad."
    in_range = "resolved_at IS NULL OR resolved_at >= range_from AND since <= range_to"
    convergence = [shared.ATTEMPTS_TILE, _FIRST_PASS, shared.ACCEPTANCE_TILE, shared.stuck_tile(options)]
    layout = [
        [shared.RUNS_TILE, *convergence, shared.COST_TILE],
        [shared.alerts_table("Alerts", description, in_range, "No alerts in this range", options)],
        [_ATTEMPTS, _ACCEPTANCE],
        [_OUTCOMES, _DISTRIBUTION, _AT_ATTEMPT],
        [_SLICES],
        [shared.by_attribute(options)],
        [shared.OPEN_RUNS],
    ]
    return shared.dashboard("loop", "How the selected loop converges, against its own past.", {"": layout}, options)
