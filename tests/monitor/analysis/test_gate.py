"""The statistics behind `vloop compare`, on simulated experiments whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from tests.support.experiments import Design, experiment
from vloop_otel.monitor.analysis.compare import Gate, judge
from vloop_otel.monitor.analysis.compare.measures import MEASURES
from vloop_otel.monitor.analysis.compare.sample import EXACT_BELOW, Sample, Side
from vloop_otel.monitor.analysis.compare.statistics import Contrast, Sums
from vloop_otel.monitor.analysis.intervals import share

TRIALS = 500


def sample_of(sides, paired):
    """What the store would add up for these runs."""
    size = max(runs.task.max() for runs in sides) + 1

    def by_task(term):
        return np.array([np.bincount(runs.task, term(runs) * np.ones(len(runs.task)), size) for runs in sides])

    def sums(part, whole=lambda runs: 1):
        return Sums(by_task(part), by_task(whole), (by_task(whole) > 0).sum(1))

    known = dict.fromkeys((measure.name for measure in MEASURES), sums(lambda runs: 0, lambda runs: 0)) | {
        "first_pass_rate": sums(lambda runs: runs.attempts == 1),
        "mean_attempts": sums(lambda runs: runs.attempts),
        "acceptance_rate": sums(lambda runs: runs.accepted),
        "tokens": sums(lambda runs: runs.attempts * runs.tokens),
        "usd_per_accepted": sums(lambda runs: runs.attempts * runs.tokens * 3e-6, lambda runs: runs.accepted),
    }
    counts = [len(runs.task) for runs in sides]
    singles = known if min(counts) < EXACT_BELOW else None
    return Sample([Side("", count, count, 0, [], 1, 0, 0, []) for count in counts], 0, paired, True, known, singles)


def failure_rate(design, gate, trials=TRIALS):
    dice = np.random.default_rng(0)
    samples = (sample_of(experiment(design, dice), design.paired) for _ in range(trials))
    return np.mean([any(r.gated and r.verdict == "worse" for r in judge(sample, gate)) for sample in samples])


@pytest.mark.parametrize(
    ("design", "level"),
    [
        (Design((200, 200)), 0.05),
        (Design((200, 200), paired=False), 0.2),
        (Design((30, 30), repeats=8, affinity=0.8), 0.05),
    ],
    ids=["paired", "unpaired", "repeated tasks"],
)
def test_with_no_true_difference_the_gate_fails_about_as_often_as_its_level(design, level):
    low, high = stats.binom.interval(0.995, TRIALS, level)

    assert low <= failure_rate(design, Gate(level)) * TRIALS <= high


@pytest.mark.parametrize("tasks", [(30, 600), (600, 30)], ids=["small baseline", "small candidate"])
def test_rare_failures_on_sides_of_unequal_size_do_not_trip_the_gate(tasks):
    assert failure_rate(Design(tasks, paired=False, skill=(0.95, 0.95)), Gate(), 200) <= 0.06


@pytest.mark.parametrize(
    "design",
    [Design((8, 8)), Design((6, 6), paired=False), Design((40, 2), paired=False, skill=(0.3, 0.3))],
    ids=["paired", "unpaired", "unequal"],
)
def test_with_no_true_difference_the_exact_test_keeps_to_its_level(design):
    assert 0 < failure_rate(design, Gate()) * TRIALS <= stats.binom.ppf(0.995, TRIALS, 0.05)


def test_a_real_regression_trips_the_gate_and_an_improvement_does_not():
    assert failure_rate(Design((200, 200), skill=(0.7, 0.55)), Gate(), 50) >= 0.9
    assert failure_rate(Design((200, 200), skill=(0.55, 0.7)), Gate(), 50) == 0


def test_a_tolerance_lets_a_small_real_regression_through():
    design = Design((5000, 5000), skill=(0.7, 0.67))

    assert failure_rate(design, Gate(), 10) >= 0.9
    assert failure_rate(design, Gate(tolerance=0.1), 10) == 0


def test_for_a_plain_mean_the_interval_is_the_paired_t_tests_or_welchs():
    first, second = np.random.default_rng(0).gamma(2, 100, (2, 40))
    ones, zeros, units = np.ones(40), np.zeros(40), np.array([40, 40])
    together = Sums(np.array([first, second]), np.array([ones, ones]), units)
    apart = Sums(np.block([[first, zeros], [zeros, second]]), np.block([[ones, zeros], [zeros, ones]]), units)

    paired = Contrast(together, paired=True, counts=False).difference
    unpaired = Contrast(apart, paired=False, counts=False).difference

    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(second, first).confidence_interval())
    welch = stats.ttest_ind(second, first, equal_var=False)
    assert (unpaired.low, unpaired.high) == pytest.approx(welch.confidence_interval())


@pytest.mark.parametrize(("part", "whole"), [(0, 10), (9, 255), (1486, 2105), (40, 40)])
def test_the_interval_of_a_share_is_wilsons(part, whole):
    ours, theirs = share(part, whole), stats.binomtest(part, whole).proportion_ci(method="wilson")

    assert (ours.low, ours.high) == pytest.approx(theirs)
