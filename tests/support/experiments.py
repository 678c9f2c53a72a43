"""Simulated A/B experiments with a known truth."""

from dataclasses import dataclass

import numpy as np

MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class Design:
    tasks: tuple[int, int]
    repeats: int = 1  # runs of each task on each side
    paired: bool = True
    skill: tuple[float, float] = (0.7, 0.7)  # the chance that an attempt passes, on a middling task
    affinity: float = 0.0  # how much a side suits some tasks more than others, which favours neither side


@dataclass(frozen=True)
class Runs:
    task: np.ndarray
    attempts: np.ndarray
    accepted: np.ndarray
    tokens: np.ndarray  # of each attempt


def experiment(design: Design, dice: np.random.Generator) -> list[Runs]:
    """Both sides. Tasks differ in difficulty and in length, and a task's runs share both."""
    count = sum(design.tasks)
    ease, length = dice.normal(0, 1.2, count), dice.lognormal(6, 0.7, count)
    sides = []
    for side, (tasks, skill) in enumerate(zip(design.tasks, design.skill, strict=True)):
        task = np.repeat(np.arange(tasks) + (0 if design.paired else side * design.tasks[0]), design.repeats)
        odds = np.log(skill / (1 - skill)) + (ease + dice.normal(0, design.affinity, count))[task]
        needed = dice.geometric(1 / (1 + np.exp(-odds)))
        tokens = (length[task] * dice.lognormal(0, 0.3, len(task))).round()
        sides.append(Runs(task, np.minimum(needed, MAX_ATTEMPTS), needed <= MAX_ATTEMPTS, tokens))
    return sides
