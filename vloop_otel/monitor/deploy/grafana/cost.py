"""What generation and verification cost, in money and in time."""

from vloop_otel.monitor.deploy.grafana import shared, sql
from vloop_otel.monitor.deploy.grafana.panels import Column, Panel, Query, Unit, lines, stacked, table
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.deploy.text import Json
from vloop_otel.monitor.store import figures

_GENERATION = Column("Generation", figures.GENERATE_USD, Unit.USD, color=shared.PHASE_COLORS["generate"])
_VERIFICATION = Column("Verification", figures.VERIFY_USD, Unit.USD, color=shared.PHASE_COLORS["verify"])
_DISCARDED = Column("Discarded", "sum(discarded_usd)", Unit.USD)
_PRICE_RATIO = Column("Price ratio", figures.PRICE_RATIO, Unit.TIMES)
_LATENCY_RATIO = Column("Latency ratio", figures.LATENCY_RATIO, Unit.TIMES)
_UNPRICED = Column("Unpriced steps", "sum(unpriced_steps)", limits={1: "orange"})
_WEEKS_S = 14 * 86_400
_QUANTILES = {50: "green", 95: "orange", 99: "red"}


def _quantiles(values: Column, description: str) -> Panel:
    """Sums give no quantiles, so these come from `runs`, and last only as long as it is kept."""
    levels = ", ".join(str(level / 100) for level in _QUANTILES)
    columns = [Column(f"p{p}", f"q[{n}]", values.unit, color=_QUANTILES[p]) for n, p in enumerate(_QUANTILES, 1)]
    # Over weeks, FINAL doubles the time, and a run that counts twice until the next merge hardly moves a quantile.
    found = "\n        UNION ALL".join(
        f"""
        SELECT $__timeInterval(ended_at) AS time, quantilesBFloat16Array({levels})({values.expr}) AS q
        FROM $db.runs{final} WHERE range_to - range_from {sign} {_WEEKS_S} AND ended_in_range AND {sql.RAW_IN_SCOPE}
        GROUP BY time"""
        for final, sign in ((" FINAL", "<="), ("", ">"))
    )
    query = sql.select([Column("time"), *columns], "found WHERE isFinite(q[1]) ORDER BY time")
    return lines(values.title, description, Query(columns, [sql.target(query, "timeseries", found=found)]))


def _tokens(side: str) -> Column:
    counted = f"sumIf(attempts * runs, {side}_tokens IS NOT NULL)"
    return Column(side, figures.ratio(f"sum({side}_tokens)", counted))


_TILES = [
    shared.tile(
        shared.SPEND, "Known spend, which is too low while there are unpriced steps. A rise without more runs is bad."
    ),
    shared.COST_TILE,
    shared.tile(
        _DISCARDED.named("Spend on discarded candidates"),
        "Spend on every candidate but the accepted one. More than half of all spend is bad.",
    ),
    shared.tile(
        _PRICE_RATIO,
        "Spend on generation over spend on verification. Below 1 is bad: checking costs more than generating. A dash "
        "means that checks are free or unpriced.",
    ),
    shared.tile(
        _LATENCY_RATIO, "Time generating over time verifying. Below 1, the checks are what callers mostly wait for."
    ),
    shared.tile(_UNPRICED, "Steps whose cost is unknown. Any is bad: `vloop doctor` says why, and what to do."),
]
_LOOPS = table(
    "Loops by spend",
    "A loop that discards much of a large spend is the one to fix first. Times are means for a run.",
    sql.rows(
        [
            *shared.place_link("cost"),
            *(_GENERATION, _VERIFICATION, _DISCARDED, shared.USD_PER_ACCEPTED, _PRICE_RATIO),
            Column("Generating", figures.per_run("generate_s"), Unit.SECONDS),
            Column("Verifying", figures.per_run("verify_s"), Unit.SECONDS),
            *(_LATENCY_RATIO, _UNPRICED),
        ],
        f"runs_shown GROUP BY loop, environment ORDER BY {figures.SPEND} DESC NULLS LAST, loop, environment",
    ),
    empty=shared.NO_RUNS,
)
_PAID = f"runs_shown ARRAY JOIN {figures.PAID} AS paid"
_PAID_MODEL = sql.label("paid.1")
_PAID_USD = Column("Spend", figures.BY_MODEL["usd"], Unit.USD)
_MODELS = table(
    "Spend by the model that was paid",
    "Every call counts, also after an escalation or by a judge. The model filter picks runs by their first call.",
    sql.rows(
        [
            *(Column("Model", _PAID_MODEL), _PAID_USD),
            Column("Generation", figures.BY_MODEL["generate_usd"], Unit.USD),
            Column("Verification", figures.BY_MODEL["verify_usd"], Unit.USD),
            Column("Unpriced steps", figures.BY_MODEL["unpriced_steps"], limits={1: "orange"}),
        ],
        f"{_PAID} GROUP BY paid.1 ORDER BY {_PAID_USD.expr} DESC NULLS LAST, paid.1",
    ),
    empty=shared.NO_RUNS,
)
_BY_MODEL = stacked(
    "Spend by model over time",
    "Known spend in each interval. A growing share of an expensive model is bad: more runs escalate.",
    sql.over_time_top(_PAID_MODEL, _PAID_USD, _PAID, most=8, weight="ifNull(figure, 0)", rest="(other)"),
)
PER_ACCEPTED = lines(
    "Cost per accepted output over time",
    "A rise with attempts comes from retries; one without them from a costlier model, a longer prompt or a cold cache.",
    sql.over_time(shared.USD_PER_ACCEPTED),
)
_BY_PHASE = stacked(
    "Spend by phase",
    "Known spend in each interval. Growth faster than the number of runs is bad.",
    sql.over_time(_GENERATION.named("generate"), _VERIFICATION.named("verify")),
)
_DISCARDED_SHARE = lines(
    "Share of spend discarded",
    "Spend on candidates that were not the accepted one, and the part of it that repeated a rejection. A rise is bad.",
    sql.over_time(
        Column("Discarded", figures.ratio(_DISCARDED.expr, figures.SPEND), Unit.SHARE, color="orange"),
        Column("Repeats", figures.ratio("sum(stuck_usd)", figures.SPEND), Unit.SHARE, color="red"),
    ),
)
TOKENS = lines(
    "Tokens per attempt",
    "Input includes cached tokens. Input that climbs is bad: the prompt has grown, or retries carry more context.",
    sql.over_time(_tokens("input"), _tokens("output")),
)
PRICE_RATIO = lines(
    "Price ratio over time",
    "Spend on generation over spend on verification. A fall towards 1 is bad: retries stop being cheap to check.",
    sql.over_time(_PRICE_RATIO),
)
LATENCY_RATIO = lines(
    "Latency ratio over time",
    "Time generating over time verifying. A fall means slower checks, and a rise a slower model.",
    sql.over_time(_LATENCY_RATIO),
)
_LATENCY = [
    _quantiles(
        Column("Generation time per attempt", "by_attempt.generate_s", Unit.SECONDS),
        "The median and the tail. A tail that lifts alone means provider retries or rate limits.",
    ),
    _quantiles(
        Column("Verification time per attempt", "by_attempt.verify_s", Unit.SECONDS),
        "All of an attempt's checks together. A flat, high tail is bad: checks are hitting a timeout.",
    ),
    _quantiles(
        Column("Time per run", "[duration_s]", Unit.SECONDS),
        "What callers wait. If it rises while both phases hold still, runs are taking more attempts.",
    ),
]
_PRICE = [
    _quantiles(
        Column("Generation cost per attempt", "by_attempt.generate_usd", Unit.USD),
        "The median and the tail. A tail far above the median is bad: a few prompts or outputs are huge.",
    ),
    _quantiles(
        Column("Verification cost per attempt", "by_attempt.verify_usd", Unit.USD),
        "The median and the tail, where checks have a price. A rise means that more candidates reach a costly stage.",
    ),
]


def dashboard(options: RenderOptions) -> Json:
    sections = {
        "": [_TILES, [_LOOPS]],
        "Cost": [[PER_ACCEPTED, _BY_PHASE, _DISCARDED_SHARE], [_MODELS, _BY_MODEL], [*_PRICE, TOKENS]],
        "Latency": [_LATENCY],
        "Generation against verification": [[PRICE_RATIO, LATENCY_RATIO]],
    }
    return shared.dashboard("cost", "What generation and verification cost, in money and in time.", sections, options)
