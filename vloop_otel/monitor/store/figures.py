"""The SQL of each figure, for the report, the console, /metrics, the detectors and Grafana's panels.

These are plain expressions with no parameters. An unknown figure is NULL, never zero. ClickHouse lets an alias hide
a column, so do not select one under the name of a column that it reads: `sum(runs) AS runs` breaks its neighbours.
"""

from vloop_otel.model.events import CHANGES, OUTCOMES


def ratio(part: str, whole: str) -> str:
    return f"{part} / nullIf({whole}, 0)"


def known_sum(first: str, second: str) -> str:
    """The sum of whichever are known, and unknown if neither is."""
    return f"coalesce({first} + {second}, {first}, {second})"


def spend(generate: str = "generate_usd", verify: str = "verify_usd") -> str:
    return known_sum(generate, verify)


def priced(generate: str = "generate_usd", verify: str = "verify_usd", unpriced: str = "unpriced_steps") -> str:
    """Whether the spend means anything. The checks' cost alone would pass for a bargain if generation has no price."""
    return f"({generate} IS NOT NULL OR {verify} IS NOT NULL AND {unpriced} = 0)"


# Over the events of one attempt. Several processes may each have recorded the first of an agent's changes.
CANDIDATES = (
    f"countIf(kind = 'attempt' OR kind = 'generate' AND verdict = '' AND NOT startsWith(candidate, '{CHANGES}'))"
    f" + max(kind = 'generate' AND startsWith(candidate, '{CHANGES}'))"
)

# On one row of `runs`, or of its rollups.
HAS_ENDED = "outcome != 'running'"
IS_ACCEPTED = "outcome = 'accepted'"
IS_FIRST_PASS = f"{IS_ACCEPTED} AND attempts <= 1"
IS_PRICED = priced()
ROW_USD = spend()
ROW_USD_OR_ZERO = f"ifNull({ROW_USD}, 0)"

# On one row of `runs`. The arrays have zero for an attempt whose cost or time is unknown.
IS_OPEN = f"NOT {HAS_ENDED} AND (loop, toStartOfMinute(started_at)) IN (SELECT loop, started FROM open_runs FINAL)"
ATTEMPT_USD, ATTEMPT_S = (
    f"arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), by_attempt.generate_{unit}, by_attempt.verify_{unit})"
    for unit in ("usd", "s")
)
RUN_TOKENS = known_sum("input_tokens", "output_tokens")
# These need the run's labels. One names its loop or none, and of those that fit the latest counts.
LABEL = "tupleElement(arrayLast(label -> label.2 = '' OR label.2 = loop, said), 3)"
IS_LABELLED = f"({IS_ACCEPTED} AND {LABEL} IS NOT NULL)"
IS_WRONG = f"({IS_ACCEPTED} AND NOT ifNull({LABEL}, true))"


def rejections_by(*verifiers: str) -> str:
    refused = f"verdict = 'rejected' AND has({list(verifiers)}, kind)"
    return f"arrayCount((verdict, kind) -> {refused}, checks.verdict, checks.verifier)"


def if_known(value: str) -> tuple[str, str]:
    """The part and the whole of a mean over the runs for which the value is known."""
    return f"ifNull({value}, 0)", f"{value} IS NOT NULL"


# Over the rows that a `Selection` gives of any rollup. Times are epoch seconds, to the minute.
FIRST_AT = "toUnixTimestamp(min(first_slot))"
LAST_AT = "toUnixTimestamp(max(last_slot))"


def sums(*columns: str) -> dict[str, str]:
    return {column: f"sum({column})" for column in columns}


def steady_usd(column: str) -> str:
    """Summed in whole nanodollars: a float sum varies with its order, and Prometheus takes any dip for a reset."""
    return f"sum(round({column} * 1e9)) / 1e9"


# Over rows of `runs_1m` or `runs_1h`.
RUNS = "sum(runs)"
ATTEMPTS = "sum(attempts * runs)"
ACCEPTED = f"sumIf(runs, {IS_ACCEPTED})"
FIRST_PASSES = f"sumIf(runs, {IS_FIRST_PASS})"
BY_OUTCOME = {outcome: f"sumIf(runs, outcome = '{outcome}')" for outcome in OUTCOMES}
STUCK_RUNS = "sum(stuck_runs)"
GENERATE_USD = "sum(generate_usd)"
VERIFY_USD = "sum(verify_usd)"
SPEND = spend(GENERATE_USD, VERIFY_USD)
MEAN_ATTEMPTS = ratio(ATTEMPTS, RUNS)
ACCEPTANCE = ratio(ACCEPTED, RUNS)
FIRST_PASS = ratio(FIRST_PASSES, RUNS)
STUCK_SHARE = ratio(STUCK_RUNS, RUNS)
PRICED_SPEND = f"if({priced(GENERATE_USD, VERIFY_USD, 'sum(unpriced_steps)')}, {SPEND}, NULL)"  # also over `runs`
NO_SPEND = f"if({PRICED_SPEND} IS NULL, NULL, 0.0)"  # zero only where prices are known
USD_PER_ACCEPTED = ratio(PRICED_SPEND, ACCEPTED)
PRICE_RATIO = ratio(GENERATE_USD, VERIFY_USD)
LATENCY_RATIO = ratio("sum(generate_s)", "sum(verify_s)")
# Where the rows are joined to `baselines`, with its `mean_attempts` as `baseline`: each hour weighs as its runs do.
BASELINE = ratio("sum(baseline * runs)", "sumIf(runs, baseline IS NOT NULL)")


def per_run(column: str) -> str:
    return ratio(f"sum({column})", RUNS)


def usd_per_run(column: str) -> str:
    """The mean of `generate_usd` or `verify_usd`, over the runs whose whole cost is known."""
    return ratio(f"sum(priced_{column})", "sum(priced_runs)")


# Over those rows after `ARRAY JOIN {PAID} AS paid`. Its parts are the model, the spend on generation and on checks, how
# many steps of each had a price, the tokens in and out, and how many steps had none.
PAID = f"arrayFilter(p -> p.4 + p.5 + p.6 + p.7 + p.8 > 0, arrayZip({', '.join(f'by_model.{n}' for n in range(1, 9))}))"
BY_MODEL = {
    "usd": "if(sum(paid.4 + paid.5) > 0, sum(round((paid.2 + paid.3) * 1e9)) / 1e9, NULL)",  # as `steady_usd`
    "generate_usd": "if(sum(paid.4) > 0, sum(paid.2), NULL)",
    "verify_usd": "if(sum(paid.5) > 0, sum(paid.3), NULL)",
    "input_tokens": "nullIf(toUInt64(sum(paid.6)), 0)",
    "output_tokens": "nullIf(toUInt64(sum(paid.7)), 0)",
    "unpriced_steps": "toUInt64(sum(paid.8))",
}

# Over rows of `stages_1m` or `stages_1h`.
MEAN_CHECK_S = ratio("sum(duration_s)", "sum(checks)")

# Over rows of `reasons_1m` or `reasons_1h`.
REASON = {"template": "max(template)", "count": "sum(rejections)", **sums("runs", "stuck_runs")}
