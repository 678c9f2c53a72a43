"""What generation and verification cost, in money and in time."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import (
    COUNT,
    PHASE_COLORS,
    SECONDS,
    SHARE,
    TIMES,
    USD,
    Column,
    Json,
    Panel,
    lines,
    stacked,
    stat,
    table,
)
from vloop_otel.monitor.deploy.options import RenderOptions

_PRICE_RATIO = sql.ratio("sum(generate_usd)", "sum(verify_usd)")
_LATENCY_RATIO = sql.ratio("sum(generate_s)", "sum(verify_s)")
_DISCARDED = "sum(discarded_usd)"
_QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}

_TILES = [
    stat(
        "Spend",
        "Known spend of both phases. It is too low while there are unpriced steps; a rise without more runs is bad.",
        sql.total(sql.SPEND),
        USD,
    ),
    shared.USD_PER_ACCEPTED,
    stat(
        "Spend on discarded candidates",
        "Spend on every candidate but the accepted one. More than half of all spend is bad.",
        sql.total(_DISCARDED),
        USD,
    ),
    stat(
        "Price ratio",
        "Spend on generation over spend on verification. Below 1 is bad: checking costs more than generating. A dash "
        "means that checks are free or unpriced.",
        sql.total(_PRICE_RATIO),
        TIMES,
    ),
    stat(
        "Latency ratio",
        "Time generating over time verifying. Below 1, the checks are what callers wait for, however cheap they are.",
        sql.total(_LATENCY_RATIO),
        TIMES,
    ),
    stat(
        "Unpriced steps",
        "Steps whose cost is unknown. Any is bad: give `configure` the model's price, or the step its `usd`.",
        sql.total("sum(unpriced_steps)"),
        COUNT,
        limits={1: "orange"},
    ),
]
_PER_ACCEPTED = lines(
    "Cost per accepted output over time",
    "A rise with attempts comes from retries; a rise without them from a dearer model, a longer prompt or a cold "
    "cache.",
    sql.over_time({"Cost per accepted": sql.USD_PER_ACCEPTED}),
    USD,
)
_BY_PHASE = stacked(
    "Spend by phase",
    "Known spend in each interval. Growth faster than the number of runs is bad.",
    sql.over_time({phase: f"sum({phase}_usd)" for phase in PHASE_COLORS}),
    USD,
    colors=PHASE_COLORS,
)
_DISCARDED_SHARE = lines(
    "Share of spend discarded",
    "Spend on candidates that were not the accepted one, and the part of it that repeated a rejection. A rise is bad.",
    sql.over_time({"Discarded": sql.ratio(_DISCARDED, sql.SPEND), "Repeats": sql.ratio("sum(stuck_usd)", sql.SPEND)}),
    SHARE,
    colors={"Discarded": "orange", "Repeats": "red"},
)
_TOKENS = lines(
    "Tokens per attempt",
    "Input includes cached tokens. Input that climbs is bad: the prompt has grown, or retries carry more context.",
    sql.over_time(
        {
            side: sql.ratio(f"sum({side}_tokens)", f"sumIf(attempts * runs, {side}_tokens IS NOT NULL)")
            for side in ("input", "output")
        }
    ),
    COUNT,
)
_PRICE_OVER_TIME = lines(
    "Price ratio over time",
    "Spend on generation over spend on verification. A fall towards 1 is bad: retries stop being cheap to check.",
    sql.over_time({"Price ratio": _PRICE_RATIO}),
    TIMES,
)
_LATENCY_OVER_TIME = lines(
    "Latency ratio over time",
    "Time generating over time verifying. A fall means slower checks, and a rise a slower model.",
    sql.over_time({"Latency ratio": _LATENCY_RATIO}),
    TIMES,
)
_LOOPS = table(
    "Loops by spend",
    "A loop that discards much of a large spend is the one to mend first. Times are means for a run.",
    sql.rows(f"""
        SELECT {shared.LOOP_COLUMNS}, sum(generate_usd) AS "Generation", sum(verify_usd) AS "Verification",
            {_DISCARDED} AS "Discarded",
            {sql.USD_PER_ACCEPTED} AS "Cost per accepted",
            {_PRICE_RATIO} AS "Price ratio",
            {sql.ratio("sum(generate_s)", sql.RUNS)} AS "Generating",
            {sql.ratio("sum(verify_s)", sql.RUNS)} AS "Verifying",
            {_LATENCY_RATIO} AS "Latency ratio", sum(unpriced_steps) AS "Unpriced steps"
        FROM runs_shown GROUP BY loop ORDER BY {sql.SPEND} DESC NULLS LAST, loop"""),
    {
        **shared.loop_column("cost"),
        **dict.fromkeys(("Generation", "Verification", "Discarded", "Cost per accepted"), Column(USD)),
        **dict.fromkeys(("Generating", "Verifying"), Column(SECONDS)),
        **dict.fromkeys(("Price ratio", "Latency ratio"), Column(TIMES)),
        "Unpriced steps": Column(limits={1: "orange"}),
    },
    empty="No runs ended in this range",
)


def _quantiles(title: str, description: str, values: str, unit: str) -> Panel:
    """Sums give no quantiles, so these come from `runs`, and last only as long as it is kept."""
    levels = ", ".join(map(str, _QUANTILES.values()))
    columns = ", ".join(f"levels[{place}] AS {name}" for place, name in enumerate(_QUANTILES, 1))
    query = f"""
        SELECT time, {columns} FROM (
            SELECT $__timeInterval(ended_at) AS time,
                quantilesBFloat16Array({levels})({values}) AS levels
            FROM $db.runs FINAL WHERE ended_in_range AND in_scope GROUP BY time
        ) WHERE isFinite(levels[1]) ORDER BY time"""
    return lines(title, description, sql.series(query), unit, colors={"p50": "green", "p95": "orange", "p99": "red"})


_LATENCY = [
    _quantiles(
        "Generation time per attempt",
        "The median and the tail. A tail that lifts alone means provider retries or rate limits.",
        "by_attempt.generate_s",
        SECONDS,
    ),
    _quantiles(
        "Verification time per attempt",
        "All of an attempt's checks together. A flat, high tail is bad: checks are hitting a timeout.",
        "by_attempt.verify_s",
        SECONDS,
    ),
    _quantiles(
        "Time per run",
        "What callers wait. If it rises while both phases hold still, runs are taking more attempts.",
        "[duration_s]",
        SECONDS,
    ),
]
_PRICE = [
    _quantiles(
        "Generation cost per attempt",
        "The median and the tail. A tail far above the median is bad: a few prompts or outputs are huge.",
        "by_attempt.generate_usd",
        USD,
    ),
    _quantiles(
        "Verification cost per attempt",
        "The median and the tail, where checks have a price. A rise means that more candidates reach a dear stage.",
        "by_attempt.verify_usd",
        USD,
    ),
]


def dashboard(options: RenderOptions) -> Json:
    return shared.dashboard(
        "cost",
        "What generation and verification cost, in money and in time.",
        {
            "": [_TILES, [_LOOPS]],
            "Cost": [[_PER_ACCEPTED, _BY_PHASE, _DISCARDED_SHARE], [*_PRICE, _TOKENS]],
            "Latency": [_LATENCY],
            "Generation against verification": [[_PRICE_OVER_TIME, _LATENCY_OVER_TIME]],
        },
        options,
    )
