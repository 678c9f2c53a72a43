"""False pages, missed changes and delay of AttemptsDrift beside three usual rules: python benchmarks/drift.py [SEED]

Simulated loops go into a store as events and are replayed as `vloop backtest` would. Each has ten days that are not
scored, and then two quiet weeks, or a change and four days in which to notice it. Exits with 1 if a target is missed.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.traffic import DAY, HOUR, MONDAY, Runs, arrivals, play, write
from vloop_otel.monitor.detect.evaluate import backtest
from vloop_otel.monitor.settings.alerts import defaults
from vloop_otel.monitor.store import open_store
from vloop_otel.monitor.store.derive import refresh

LEARN_H, QUIET_H, NOTICE_H = 240, 336, 96
QUIET_COPIES, CHANGED_COPIES = 3, 4
TARGET_FALSE, TARGET_MISSED = 0.1, 0.05
SLOT = 300

# A factor on mean attempts, given the dice and each run's hour.
Shape = Callable[[np.random.Generator, np.ndarray], np.ndarray | float]


def steady(dice, hour):
    return 1.0


def daily(dice, hour):
    return 1 + 0.15 * np.cos((hour / 24 + dice.random()) * 2 * np.pi)


def nightly_job(dice, hour):
    return np.where(hour % 24 // 1 == 3, 1.8, 1)


def far_weekend(dice, hour):
    return np.where((hour - 8) % 168 >= 120, 1.25, 1)


def batches(dice, hour):
    """Jobs of 5 to 40 related tasks, whose retries are a multiple of the usual ones."""
    job = np.repeat(np.arange(len(hour)), dice.integers(5, 41, len(hour)))[: len(hour)]
    return (1 + 0.5 * dice.lognormal(-0.25, 0.7, len(hour))[job]) / 1.5


def wandering(dice, hour):
    knots = np.arange(0, hour[-1] + 12, 12)
    return 1 + np.interp(hour, knots, dice.normal(0, 0.035, len(knots)))


@dataclass(frozen=True)
class Scenario:
    per_hour: float = 40
    shape: Shape = steady
    mean: float = 1.5
    rise: float = 0
    over_hours: float = 0
    part: float = 1  # the share of runs, a model of their own, that the rise is in
    cap_after: int = 4
    storms: bool = False  # every few days one hard task is run 150 times


QUIET = {
    "Steady, 2 runs an hour": Scenario(2),
    "Steady, 40 an hour": Scenario(),
    "Steady, 150 an hour": Scenario(150),
    "Hard tasks (2.7 attempts)": Scenario(mean=2.7),
    "Daily rhythm of 15%": Scenario(shape=daily),
    "A hard job every night": Scenario(shape=nightly_job),
    "Hard weekends, at UTC-8": Scenario(shape=far_weekend),
    "Batches of related tasks": Scenario(shape=batches),
    "A wandering mix of tasks": Scenario(shape=wandering),
    "One task run 150 times": Scenario(storms=True),
    "Cap raised from 4 to 10": Scenario(mean=2, cap_after=10),
    "Improves by 20%": Scenario(rise=-0.2),
}
CHANGED = {
    "+70%, 2 runs an hour": Scenario(2, rise=0.7),
    "+20%, 40 an hour": Scenario(rise=0.2),
    "+50%, 40 an hour": Scenario(rise=0.5),
    "+20%, 150 an hour": Scenario(150, rise=0.2),
    "+30% on a daily rhythm": Scenario(shape=daily, rise=0.3),
    "+30% among batches": Scenario(shape=batches, rise=0.3),
    "+40% over three days": Scenario(rise=0.4, over_hours=72),
    "+80% in a tenth of runs": Scenario(rise=0.8, part=0.1),
}


def simulate(dice: np.random.Generator, scenario: Scenario, change: float, hours: float) -> list[Runs]:
    time = arrivals(dice, 0, hours, scenario.per_hour * 1.4)
    time = time[dice.random(len(time)) < np.where((time - MONDAY) / HOUR % 24 < 12, 1, 0.43)]  # busier by day
    hour, other = (time - MONDAY) / HOUR, dice.random(len(time)) >= scenario.part
    grown = np.clip((hour - change) / max(scenario.over_hours, 1e-9), 0, 1) * ~other
    mean = scenario.mean * scenario.shape(dice, hour) * (1 + scenario.rise * grown)
    labels = {"model": np.where(other, "large", "small"), "task": np.arange(len(time)).astype(str)}
    parts = [
        play(dice, time, mean, cap, tuned_for=4).having(**labels).only(chosen)
        for cap, chosen in ((4, hour < change), (scenario.cap_after, hour >= change))
    ]
    for start in np.arange(change, hours - 1, 90) if scenario.storms else ():
        parts.append(play(dice, arrivals(dice, start, 0.5, 300), 3.5, 4).having(model="small", task=f"storm {start}"))
    return parts


def usual_rules(parts: list[Runs]) -> dict[str, np.ndarray]:
    """When each rule pages, judged every five minutes with `for: 15m`. Firing again within an hour is no new page."""
    slot = np.concatenate([(part.time - MONDAY) // SLOT for part in parts]).astype(int)
    runs, attempts = np.bincount(slot), np.bincount(slot, np.concatenate([part.attempts for part in parts]))

    def last(values: np.ndarray, seconds: int) -> np.ndarray:
        return np.convolve(values, np.ones(seconds // SLOT))[: len(values)]

    hour, day = (last(attempts, span) / np.maximum(last(runs, span), 1) for span in (HOUR, DAY))
    busy = np.maximum(last(last(runs, HOUR) > 0, DAY), 1)
    centre = last(hour, DAY) / busy
    sigma = np.sqrt(np.maximum(last(hour**2, DAY) / busy - centre**2, 0))
    holds = {
        "Above 2.5": hour > 2.5,
        "Hour against day": (hour > 1.2 * day) & (last(runs, HOUR) >= 30),
        "Three sigma": hour > centre + 3 * sigma,
    }
    firing = {name: last(held, 3 * SLOT) > 2.5 for name, held in holds.items()}
    return {name: (np.flatnonzero(on & (last(on, HOUR) < 1.5)) + 1) * SLOT / HOUR for name, on in firing.items()}


def replay(seed: int) -> dict[str, list[tuple[float, dict[str, np.ndarray]]]]:
    """For each scenario's loops: the hour of the change, and the hours at which each detector paged."""
    dice, results, loops = np.random.default_rng(seed), {}, {}
    with tempfile.TemporaryDirectory() as folder, open_store(Path(folder)) as store:
        for name, scenario in (QUIET | CHANGED).items():
            for copy in range(QUIET_COPIES if name in QUIET else CHANGED_COPIES):
                change = LEARN_H + 24 * dice.random()
                parts = simulate(dice, scenario, change, LEARN_H + QUIET_H if name in QUIET else change + NOTICE_H)
                write(store, {f"{name} {copy}": parts})
                loops[f"{name} {copy}"] = pages = {"AttemptsDrift": [], "Any page": [], **usual_rules(parts)}
                results.setdefault(name, []).append((change, pages))
        refresh(store)
        for alert in backtest(store, defaults):
            for detector, counts in (
                ("AttemptsDrift", alert.name == "AttemptsDrift"),
                ("Any page", alert.leads and alert.severity == "page"),
            ):
                loops[alert.loop][detector] += [(alert.fired_at - MONDAY) / HOUR] * counts
    return results


def show(title: str, detectors: list[str], rows: dict[str, list[str]]) -> None:
    print(f"| {title} | {' | '.join(detectors)} |\n|---|{'--:|' * len(detectors)}")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), "", sep="\n")


def main() -> None:
    results = replay(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
    detectors = list(results[next(iter(QUIET))][0][1])

    def false_pages(name: str, detector: str) -> float:
        return np.mean([sum(hour > LEARN_H for hour in pages[detector]) for _, pages in results[name]]) * 720 / QUIET_H

    def delays(name: str, detector: str) -> list[float]:
        waits = ([hour - change for hour in pages[detector]] for change, pages in results[name])
        return [min((hours for hours in wait if 0 < hours <= NOTICE_H), default=np.inf) for wait in waits]

    false = {name: [false_pages(name, detector) for detector in detectors] for name in QUIET}
    false["**All quiet loops**"] = overall = np.mean(list(false.values()), axis=0)
    show("False pages a month", detectors, {name: [f"{n:.2f}" for n in row] for name, row in false.items()})
    waits = {
        name: [f"{np.median(delays(name, each)):.1f}".replace("inf", "missed") for each in detectors]
        for name in CHANGED
    }
    missed = [np.isinf([delays(name, detector) for name in CHANGED]).mean() for detector in detectors]
    show("Median hours to page", detectors, waits | {"**Changes missed**": [f"{share:.0%}" for share in missed]})
    sys.exit(bool(overall[0] > TARGET_FALSE or missed[0] > TARGET_MISSED))


if __name__ == "__main__":
    main()
