"""A baseline against a candidate: two loops, two values of a dimension, or two periods."""

from collections.abc import Collection
from dataclasses import asdict, astuple, dataclass
from typing import Any, Literal

from vloop_otel.model.errors import InputError
from vloop_otel.model.units import UNKNOWN, counted
from vloop_otel.monitor.analysis.compare.exact import exact_p_values
from vloop_otel.monitor.analysis.compare.measures import GATED, MEASURES, Measure
from vloop_otel.monitor.analysis.compare.sample import FEWEST_RUNS, Sample, Side, draw
from vloop_otel.monitor.analysis.compare.statistics import FEWEST_UNITS, Contrast, family_p_values
from vloop_otel.monitor.analysis.intervals import Estimate
from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.queries.compare import Sides

Verdict = Literal["worse", "better", "higher", "lower", "no difference found", "too few runs", "unknown"]

_NEEDS_VERIFIER = {"caught_by_judge": "judge", "reached_human": "human"}


@dataclass(frozen=True)
class Gate:
    """What counts as a regression."""

    level: float = 0.05  # the chance of finding one, over all the measures together, where nothing has changed
    tolerance: float = 0  # a share of the baseline's value
    measures: Collection[str] = GATED

    def __post_init__(self) -> None:
        if not 0 < self.level < 0.5:
            raise InputError("--level is a chance above 0 and below 0.5, such as 0.05.")
        if not 0 <= self.tolerance <= 100:
            raise InputError("--tolerance is a share of the baseline's value, such as 0.02 for 2%.")
        allowed = [measure.name for measure in MEASURES if measure.worse]
        if unknown := sorted(set(self.measures) - set(allowed)):
            raise InputError(f"Cannot gate on {unknown[0]!r}. Choose from: {', '.join(allowed)}.")


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None  # both ends are unknown with too few runs
    high: float | None


@dataclass(frozen=True)
class Result:
    """One measure. The verdict is on the candidate, and the difference is the candidate less the baseline."""

    measure: Measure
    baseline: Interval | None
    candidate: Interval | None
    difference: Estimate | None
    verdict: Verdict
    gated: bool
    p_worse: float | None  # allows for the other gated measures

    @property
    def cells(self) -> list[list[str]]:
        """The baseline, the candidate and the change as text: each a value, and then the ends of any interval."""
        show, change = self.measure.show, self.measure.show_change
        cells = [
            [text(number) for number in astuple(part) if number is not None] if part else [UNKNOWN]
            for part, text in ((self.baseline, show), (self.candidate, show), (self.difference, change))
        ]
        if self.difference and self.measure.unit == "share":
            cells[-1][0] += " pts"
        return cells


@dataclass(frozen=True)
class Comparison:
    sides: Sides
    sample: Sample
    gate: Gate
    results: list[Result]

    @property
    def verdict(self) -> str:
        """On the candidate, over the gated measures."""
        verdicts = {result.verdict for result in self.results if result.gated} - {"too few runs"}
        if not verdicts:
            return "too few runs"
        worse, better = "worse" in verdicts, "better" in verdicts
        return "mixed" if worse and better else "worse" if worse else "better" if better else "no difference found"

    @property
    def regression(self) -> bool:
        return self.verdict in ("worse", "mixed")

    @property
    def undecided(self) -> str:
        """A sentence on the measures that should gate, but have too little behind them; empty if there are none."""
        lacking = (result.measure for result in self.results if result.verdict in ("too few runs", "unknown"))
        titles = [measure.title for measure in lacking if measure.name in self.gate.measures]
        return f"Too little data to judge {_listed(titles)}." if titles else ""

    @property
    def summary(self) -> str:
        baseline, candidate = self.sides.names
        worse, better, same = (
            _listed([result.measure.title for result in self.results if result.gated and result.verdict == verdict])
            for verdict in ("worse", "better", "no difference found")
        )
        if self.verdict == "too few runs":
            return (
                f"Too few runs to compare {baseline} with {candidate}: no change is beyond chance, and to "
                f"say more each side needs {FEWEST_RUNS} runs, and a gated measure known for {FEWEST_UNITS} of them."
            )
        sentences = [
            worse and f"{candidate} is worse than {baseline} in {worse}.",
            better and f"{baseline} is worse than {candidate} in {better}.",
            same and f"No difference found in {same}.",
            self.undecided,
        ]
        return " ".join(filter(None, sentences))

    @property
    def notes(self) -> list[str]:
        sample, (first, second) = self.sample, self.sample.sides
        left_out = sum(side.runs - side.compared_runs for side in sample.sides)
        priced = any(result.measure.unit == "usd" for result in self.results)
        notes = {
            f"Paired on {sample.shared_tasks:,} shared tasks, each of which counts the same."
            + f" That leaves out {counted(left_out, 'run')}." * bool(left_out): sample.paired,
            "Not paired, so a difference may come from the tasks that each side got. Give task= to pair them.": (
                not sample.paired and not first.tasks + second.tasks
            ),
            "Not paired: the sides share few of their tasks, so a difference may come from the tasks.": (
                not sample.paired and sample.by_task and first.tasks + second.tasks
            ),
            f"With fewer than {FEWEST_UNITS} tasks, runs count as independent, and this holds for those tasks only.": (
                not sample.by_task and first.tasks + second.tasks and self.verdict != "too few runs"
            ),
            f"max_attempts differs ({_caps(first)} against {_caps(second)}), which alone moves attempts, acceptance "
            "and cost. The first-pass rate does not depend on it.": first.max_attempts != second.max_attempts,
            "With so few runs, an exact test decides, on each side's latest run of each task.": (
                sample.singles and sample.by_task and first.tasks + second.tasks and self.verdict != "too few runs"
            ),
            "A side pools several loops.": max(first.loops, second.loops) > 1,
            f"This leaves out {counted(first.running + second.running, 'run')} that had not ended, and slow runs "
            "are the likeliest to be left out.": first.running + second.running,
            "Some calls have no price, so cost is understated.": priced and first.unpriced_runs + second.unpriced_runs,
            "Where the interval of a change excludes zero and yet no difference is found, the change is within what "
            "chance, or the tolerance, allows over this many measures.": any(map(_borderline, self.results)),
        }
        return [note for note, applies in notes.items() if applies]

    def to_json(self) -> dict[str, Any]:
        baseline, candidate = map(asdict, self.sample.sides)
        return {
            "by": self.sides.by,
            "loop": self.sides.selection.loop,
            "baseline": baseline,
            "candidate": candidate,
            "paired": self.sample.paired,
            "shared_tasks": self.sample.shared_tasks,
            "level": self.gate.level,
            "tolerance": self.gate.tolerance,
            "verdict": self.verdict,
            "regression": self.regression,
            "summary": self.summary,
            "measures": [asdict(result) | {"measure": result.measure.name} for result in self.results],
            "notes": self.notes,
        }


def build_comparison(store: Store, sides: Sides, gate: Gate | None = None) -> Comparison:
    gate, sample = gate or Gate(), draw(store, sides)
    return Comparison(sides, sample, gate, judge(sample, gate))


def judge(sample: Sample, gate: Gate) -> list[Result]:
    measures = [measure for measure in MEASURES if _applies(measure, sample)]
    enough = min(side.compared_runs for side in sample.sides) >= FEWEST_RUNS
    contrasts = {
        measure: Contrast(sums, paired=sample.paired, counts=measure.unit in ("share", "count"))
        for measure in measures
        if enough and (sums := sample.sums[measure.name]).units.min() >= FEWEST_UNITS
    }
    exact = [measure for measure in measures if sample.singles and None not in sample.sums[measure.name].values]
    tested = exact or list(contrasts)
    gated = [measure for measure in tested if measure.name in gate.measures]
    # The other measures are a family of their own, so that showing more of them never weakens the gate.
    others = [measure for measure in tested if measure not in gated]
    worse, better = (
        _p_values(sample, contrasts, gated, way, gate.tolerance) | _p_values(sample, contrasts, others, way, 0)
        for way in (1, -1)
    )
    results = []
    for measure in measures:
        values, contrast = sample.sums[measure.name].values, contrasts.get(measure)
        # Where only the exact test can speak, its silence is no evidence that nothing changed.
        verdict: Verdict = "no difference found" if contrast else "too few runs"
        if measure not in tested:
            verdict, contrast = "unknown" if None in values else "too few runs", None
        elif worse[measure] <= gate.level:
            verdict = "worse" if measure.worse else "higher"
        elif better[measure] <= gate.level:
            verdict = "better" if measure.worse else "lower"
        first, second = (None if value is None else Interval(value, None, None) for value in values)
        if contrast:
            first, second = (Interval(*astuple(contrast.side(side, share=measure.unit == "share"))) for side in (0, 1))
        p_worse = worse[measure] if measure in gated else None
        difference = contrast.difference if contrast else None
        results.append(Result(measure, first, second, difference, verdict, measure in gated, p_worse))
    return results


def _p_values(
    sample: Sample, contrasts: dict[Measure, Contrast], family: list[Measure], way: int, slack: float
) -> dict[Measure, float]:
    signs = [way * (measure.worse or 1) for measure in family]
    if singles := sample.singles:
        present = singles["mean_attempts"].whole > 0  # every run counts towards it
        found = exact_p_values(present, [singles[measure.name] for measure in family], signs, slack)
    else:
        members = [contrasts[measure] for measure in family]
        scores = [contrast.z(sign, slack) for contrast, sign in zip(members, signs, strict=True)]
        found = family_p_values(members, signs, scores)
    return dict(zip(family, found, strict=True))


def _applies(measure: Measure, sample: Sample) -> bool:
    if kind := _NEEDS_VERIFIER.get(measure.name):
        return any(kind in side.verifiers for side in sample.sides)
    return any(value is not None for value in sample.sums[measure.name].values)


def _borderline(result: Result) -> bool:
    change = result.difference
    return change is not None and result.verdict == "no difference found" and change.low * change.high > 0


def _caps(side: Side) -> str:
    return " and ".join(map(str, side.max_attempts)) or "none declared"


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
