"""The time of one live evaluation of many loops, as stored history grows: python benchmarks/evaluation.py [LOOPS]

The rollups are written directly, since deriving months of runs for a thousand loops would take far longer than what
is measured. Each loop has 30 runs an hour on two models, with twelve reasons. Then the same runs are spread
over 20 tenants and two more attributes. Exits with 1 if a target is missed.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from vloop_otel.monitor.detect.evaluate import evaluate
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store import Store, open_store

HOUR, DAY = 3600, 86400
NOW = 1_790_000_400 // DAY * DAY + 12 * HOUR + 30 * 60
PER_HOUR, TARGET_S, TARGET_GROWTH, TARGET_TENANTS = 30, 10, 1.25, 3
# A tenant has one plan and one language.
ATTRIBUTES = """format('{{"language":"l{}","plan":"p{}","tenant":"t{}"}}', tenant % 5, tenant % 3, tenant)"""
# Each rollup's own keys, its sums, and the runs that it counts.
ROLLUPS = {
    "runs": (
        {"attempts": "attempts", "outcome": "'accepted'"},
        {"runs": "count()", "generate_usd": "sum(attempts) / 100"},
        "1",
    ),
    "stages": ({}, {"checks": "sum(attempts)", "accepted": "count()", "rejected": "sum(attempts - 1)"}, "1"),
    "reasons": ({"fingerprint": "fingerprint"}, {"runs": "count()", "rejections": "sum(attempts - 1)"}, "attempts > 1"),
}


def fill(store: Store, loops: int, grain: str, start: int, end: int, attributes: str) -> None:
    """Add every loop's runs between two times to the rollups of one grain."""
    slot = "toStartOfHour(time)" if grain == "1h" else "toStartOfMinute(time)"
    runs = f"""(
        WITH {start * PER_HOUR // HOUR * loops} + number AS serial, sipHash64(serial) % 20 AS tenant
        SELECT concat('loop-', toString(serial % {loops})) AS loop,
               toDateTime(intDiv(serial, {loops}) * {HOUR // PER_HOUR}, 'UTC') AS time, {slot} AS slot,
               least(1 + floor(log((cityHash64(serial) % 9999 + 1) / 10000) / log(0.3)), 5) AS attempts,
               if(intHash32(serial) % 2, 'large', 'small') AS model, {attributes} AS attributes,
               concat('reason-', toString(intHash64(serial) % 12)) AS fingerprint
        FROM numbers({(end - start) * PER_HOUR // HOUR * loops})
    )"""
    for table, (keys, sums, where) in ROLLUPS.items():
        keys = {"loop": "loop", "slot": "slot", "model": "model", "attributes": "attributes", **keys}
        store.execute(
            f"INSERT INTO {table}_{grain} ({', '.join([*keys, *sums])}, started, revision) "
            f"SELECT {', '.join([*keys.values(), *sums.values()])}, slot, 1 FROM {runs} "
            f"WHERE {where} GROUP BY {', '.join(keys.values())}"
        )


def timed(store: Store, now: int) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    evaluate(store, defaults, now)
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(loops: int, history: tuple[int, ...], attributes: str = "''") -> dict[str, tuple[float, float]]:
    hour, rows, filled = NOW // HOUR * HOUR, {}, 0
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store:
        fill(store, loops, "1m", hour - 6 * HOUR, hour + HOUR, attributes)
        for step, days in enumerate(history):
            fill(store, loops, "1h", hour - days * DAY, hour - filled * DAY + HOUR * (not filled), attributes)
            filled = days
            for table in ("runs", "stages", "reasons"):  # so that no merge runs beside the measurement
                store.execute(f"OPTIMIZE TABLE {table}_1h FINAL")
            if not step:
                rows[f"{days} days, the first evaluation"] = timed(store, NOW)
            times = [timed(store, NOW + 120 * (3 * step + repeat)) for repeat in (1, 2, 3)]
            rows[f"{days} days"] = median(wall for wall, _ in times), median(cpu for _, cpu in times)
    return rows


def main() -> None:
    loops = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    rows = measure(loops, (22, 44))
    slowest, growth = max(wall for wall, _ in rows.values()), rows["44 days"][1] / rows["22 days"][1]
    rows["22 days, with tenants"] = measure(loops, (22,), ATTRIBUTES)["22 days"]
    tenants = rows["22 days, with tenants"][0] / rows["22 days"][0]
    print(f"{loops:,} loops\n\n| Stored history | Seconds | CPU seconds |\n|---|---|---|")
    for name, (wall, cpu) in rows.items():
        print(f"| {name} | {wall:.1f} | {cpu:.1f} |")
    print(f"\nSlowest {slowest:.1f} s (target {TARGET_S} s for 1,000 loops); twice the history takes {growth:.2f}x.")
    print(f"Tenants take {tenants:.2f}x (target {TARGET_TENANTS}x).")
    sys.exit(slowest > TARGET_S or growth > TARGET_GROWTH or tenants > TARGET_TENANTS)


if __name__ == "__main__":
    main()
