"""Times every dashboard query on a large store: python benchmarks/panels.py [--attempts N]

One day of runs is generated straight into `runs`, the store's own SQL rolls it up, and the other days are copies.
Only the last 25 hours get their events, since no panel reads older ones but for a single run, which it finds by key.
"""

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.grafana import Reader, expand, interval_of, queries, sql_boards
from vloop_otel.monitor.deploy.files import generate
from vloop_otel.monitor.deploy.options import RenderOptions
from vloop_otel.monitor.store import Store, open_store
from vloop_otel.monitor.store.days import sum_days
from vloop_otel.monitor.store.rollups import BY_HOUR, BY_MINUTE

DAY, DAYS, LOOPS = 86400, 30, 20
RANGES = {"1 h": 3600, "24 h": DAY, "3 d": 3 * DAY, "7 d": 7 * DAY, "30 d": DAYS * DAY}
WITH_CHOICES = ("24 h", "30 d")  # the other ranges are timed only with everything selected
TARGET_S = 1

# Attempts are geometric and capped at 5, with a mean of 1.65. Traffic is skewed towards the first loops.
# A tenth of the runs are in staging. Each has one of 3 languages, of 20 tenants and of a million users.
RUNS = f"""
INSERT INTO runs (
    loop, started_at, run_id, ended_at, outcome, service, model, version, max_attempts, task, trace_id, attempts,
    candidates, stuck, stuck_fingerprint, input_tokens, output_tokens, generate_usd, verify_usd, discarded_usd,
    stuck_usd, generate_s, verify_s, duration_s, by_attempt.number, by_attempt.verdict, by_attempt.repeated,
    by_attempt.fingerprint, by_attempt.generate_usd, by_attempt.verify_usd, by_attempt.generate_s, by_attempt.verify_s,
    checks.attempt, checks.stage, checks.verifier, checks.advisory, checks.verdict, checks.fingerprint,
    checks.template, checks.stale, checks.recheck, checks.flip, checks.usd, checks.duration_s, revision,
    environment, attributes
)
WITH
    (salt -> (cityHash64(number, salt) % 1000000 + 1) / 1000001) AS draw,
    toUInt32(pow(draw(0), 2) * {LOOPS}) AS which,
    1 + toUInt32(log(draw(1)) / log(0.4)) AS needed,
    least(needed, 5) AS n,
    range(1, n + 1) AS ks,
    arrayMap(k -> if(k = needed, 'accepted', 'rejected'), ks) AS verdicts,
    arrayMap(k -> if(k = needed, '', concat('cause-', toString(toUInt32(pow(draw(10 + k), 3) * 200)))), ks) AS causes,
    arrayMap(k -> -2 * log(draw(20 + k)), ks) AS generating,
    arrayMap(k -> -0.3 * log(draw(30 + k)), ks) AS verifying,
    arrayMap(k -> 0.02 * draw(40 + k), ks) AS prices,
    arrayMap(k -> 0.0002, ks) AS check_prices,
    arrayMap(k -> false, ks) AS no,
    n > 1 AND causes[1] = causes[2] AS is_stuck,
    {{start:UInt32}} + number * {DAY} / {{daily:UInt32}} AS began,
    arraySum(generating) + arraySum(verifying) AS took
SELECT
    concat('loop-', toString(which)), toDateTime64(began, 9), lower(hex(sipHash128(number))),
    toDateTime64(began + took, 9), if(needed > 5, 'exhausted', 'accepted'), concat('service-', toString(which % 4)),
    concat('model-', toString(number % 2)), 'v0', 5,
    concat('task-', toString(number)), lower(hex(sipHash128(number, 1))), n, n, is_stuck, if(is_stuck, causes[1], ''),
    900 * n, 200 * n, arraySum(prices), 0.0002 * n, arraySum(prices) - prices[-1], is_stuck * prices[-1],
    arraySum(generating), arraySum(verifying), took, ks, verdicts, no, causes, prices, check_prices, generating,
    verifying, ks, arrayMap(k -> ['schema', 'tests', 'judge'][1 + (number + k) % 3], ks), arrayMap(k -> 'code', ks),
    no, verdicts, causes, arrayMap(c -> concat('column <name> does not exist: ', c), causes), no, no, no,
    check_prices, verifying, 1, if(draw(2) < 0.1, 'staging', 'production'),
    concat(
        '{{"language":"', ['en', 'de', 'fr'][1 + toUInt32(pow(draw(3), 2) * 3)],
        '","tenant":"tenant-', toString(toUInt32(pow(draw(4), 2) * 20)),
        '","user":"user-', toString(toUInt32(draw(5) * 1000000)), '"}}'
    )
FROM numbers({{daily:UInt32}})
"""
# A key with so many values is folded whole. The store would find that out for each day, which is slow.
FOLDED = """replaceRegexpOne(attributes, 'user-[0-9]+', '(other)')"""
COPY = """
INSERT INTO {table} SELECT * REPLACE (
    {start} + {shift} AS {start}, {end} + {shift} AS {end}, 'v{version}' AS version {ids}
) FROM (SELECT * FROM {table} WHERE {start} < toDateTime({before}))
"""
EVENTS = """
INSERT INTO events (kind, id, ts, received_at, service, loop, run_id, started_at, attempt, verdict, reason,
    environment, attributes)
SELECT multiIf(step = 0, 'start', step > 2 * attempts, 'end', step % 2, 'generate', 'check') AS kind, toString(step),
    ended_at, ended_at + 2, service, loop, run_id, started_at, intDiv(step + 1, 2) AS nth,
    if(kind = 'check', checks.verdict[nth], ''), if(kind = 'check', checks.template[nth], ''),
    environment, if(kind IN ('start', 'end'), attributes, '')
FROM runs ARRAY JOIN range(2 * attempts + 2) AS step WHERE started_at >= toDateTime({since:UInt32})
"""
DETECTED = (
    """INSERT INTO baselines (loop, environment, hour, mean_attempts)
    SELECT loop, environment, slot, 1.65 FROM runs_1h GROUP BY loop, environment, slot""",
    f"INSERT INTO evaluations SELECT now() - 60 * number, 0.2, {LOOPS}, 0 FROM numbers({DAYS * 1440})",
    f"""INSERT INTO alerts (id, incident, name, loop, severity, fired_at, since, resolved_at, summary, environment)
    SELECT toString(number) AS id, id, 'AttemptsDrift', concat('loop-', toString(number % {LOOPS})), 'page',
        now() - number * 7200 AS fired, fired - 600, if(number < 3, NULL, fired + 3600), 'Mean attempts rose',
        'production'
    FROM numbers(300)""",
)


def fill(store: Store, attempts: int, now: int) -> None:
    start = now - DAYS * DAY
    store.execute(RUNS, start=start, daily=round(attempts / 1.649 / DAYS))
    rollups = [*(replace(each, keys=each.keys | {"attributes": FOLDED}) for each in BY_MINUTE), *BY_HOUR]
    for rollup in rollups:
        store.execute(rollup.rewrite("1", "0"), revision=1)
    for day in range(1, DAYS):
        moved = {"shift": f"toIntervalSecond({day * DAY})", "version": day // 3, "before": start + DAY}
        ids = f", concat('{day:02}', substring(run_id, 3)) AS run_id, concat(task, '-{day}') AS task"
        store.execute(COPY.format(table="runs", start="started_at", end="ended_at", ids=ids, **moved))
        for rollup in rollups:
            store.execute(COPY.format(table=rollup.table, start="started", end="slot", ids="", **moved))
    store.execute(EVENTS, since=now - DAY - 3600)
    sum_days(store, now, (), "1", [])
    for statement in DETECTED:
        store.execute(statement)
    while store.value("SELECT count() FROM system.merges"):
        time.sleep(0.5)


def choices_for(run: dict[str, str]) -> dict[str, tuple[str, dict[str, str]]]:
    """For each selection, the text that marks the queries which it changes, and its variables."""
    return {
        "": ("", {}),
        " (by id)": ("${run:", {"run": run["run_id"]}),
        " (by tenant)": ("AS named", {"attribute": "tenant"}),
        " (one tenant)": ("${value:", {"environment": "production", "attribute": "tenant", "value": "tenant-0"}),
        " (one user)": ("${exact:", {"attribute": "user", "exact": run["user"]}),
    }


def measure(reader: Reader, run: dict[str, str], now: int) -> dict[str, dict[str, tuple[float, float]]]:
    """For each range and query, the seconds of wall time and of CPU. One that misses gets the median of three."""
    found: dict[str, dict[str, tuple[float, float]]] = {name: {} for name in RANGES}
    seen = set()
    for board in sql_boards(generate(RenderOptions())).values():
        for query in (query for query in queries(board) if query.sql not in seen):
            seen.add(query.sql)
            choices = {suffix: chosen for suffix, (mark, chosen) in choices_for(run).items() if mark in query.sql}
            for name, seconds in RANGES.items():
                for suffix, chosen in choices.items() if name in WITH_CHOICES else [("", {})]:
                    start = now - seconds
                    sql = expand(query.sql, board, start, now, interval_of(query.panel, start, now), **chosen)
                    tries = [timed(reader, sql)]
                    if tries[0][0] >= TARGET_S:
                        tries += [timed(reader, sql), timed(reader, sql)]
                    found[name][f"{query.board}: {query.name}{suffix}"] = statistics.median_low(tries)
    return found


def timed(reader: Reader, sql: str) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    reader.run(sql)
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=10_000_000)
    parser.add_argument("--directory", type=Path, help="Keep the store here, and use it again if it is filled.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, open_store(folder := arguments.directory or Path(scratch)) as store:
        if not store.value("SELECT count() FROM runs"):
            fill(store, arguments.attempts, int(time.time()) // 3600 * 3600)
        size = store.rows("SELECT sum(runs) AS ended, sum(attempts * runs) AS made FROM runs_1h FINAL")[0]
        # Off the hour, so that both edges of each range come from the rollups by the minute.
        now = store.value("SELECT toUnixTimestamp(max(started)) FROM runs_1m") - 437
        (run,) = store.rows(
            f"""SELECT run_id, JSONExtractString(attributes, 'user') AS user FROM runs
            WHERE started_at BETWEEN {now - DAY} AND {now - 600} ORDER BY started_at DESC LIMIT 1"""
        )
        reader = Reader(folder)
        found = measure(reader, run, now)
        reader.close()

    print(f"{size['made']:,} attempts in {size['ended']:,} runs, {LOOPS} loops, {DAYS} days\n")
    print("| Range | Queries | Median | Slowest | Its CPU | Which |\n|---|---|---|---|---|---|")
    for name, times in found.items():
        slowest = max(times, key=times.__getitem__)
        median = statistics.median(wall for wall, _ in times.values())
        wall, cpu = times[slowest]
        print(f"| {name} | {len(times)} | {median:.3f} s | {wall:.2f} s | {cpu:.2f} s | {slowest} |")
    over = [
        (name, query, took) for name, times in found.items() for query, took in times.items() if took[0] >= TARGET_S
    ]
    print(f"\n{len(over)} at or over {TARGET_S} s")
    for name, query, (wall, cpu) in over:
        print(f"  {name}, {query}: {wall:.2f} s ({cpu:.2f} s of CPU)")
    return bool(over)


if __name__ == "__main__":
    sys.exit(main())
