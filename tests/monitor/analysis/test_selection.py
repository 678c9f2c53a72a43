"""Every question is asked of the selected runs alone."""

from tests.monitor.analysis.runs import many, new_run
from tests.monitor.store.histories import START
from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.compare import build_comparison
from vloop_otel.monitor.analysis.compare.sides import resolve
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.console.series import Window, causes, histories
from vloop_otel.monitor.store import figures
from vloop_otel.monitor.store.queries import totals
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.transfer.export import Export

ODD = "it's {x:String} \\"


def test_a_filter_on_a_dimension_reaches_every_answer(record, module_store):
    wanted = many({"a+": 2}, version=ODD, variant="a") + many({"a+": 1}, version=ODD, variant="b")
    unfinished = [new_run(version=version).generate().events for version in (ODD, "other", "other")]
    loop = record(wanted + unfinished + many({"bcd": 5}, version="other", variant="b"))
    selection = Selection(loop, matching={"version": ODD})

    [report] = build_report(module_store, selection).loops
    [advice] = build_advice(Scope(module_store, selection)).loops
    sides = build_comparison(module_store, resolve(module_store, ["a", "b"], None, selection, START)).sample.sides
    windows = {loop: Window.of(report.first_at, report.last_at + 60, report.runs)}
    points, listed = (
        histories(module_store, selection, windows)[loop].points,
        causes(module_store, selection, windows, 9),
    )

    assert (report.runs, report.running, report.stages[0]["checks"]) == (3, 1, 6)
    assert (
        [reason["fingerprint"] for reason in report.reasons] == [each.fingerprint for each in advice.repairs] == ["a"]
    )
    assert (advice.budget.runs, [side.runs for side in sides]) == (3, [2, 1])
    assert (points["runs"], [cause["template"] for cause in listed[loop]]) == ([3], ["a"])
    assert sum(map(len, Export(module_store, selection).pages())) == 6


def test_totals_are_grouped_by_any_keys_and_step(record, module_store):
    early = many({"+": 1}, variant="a", at=START - 3600) + many({"a+": 1}, variant="b", at=START - 3500)
    selection = Selection(record(early + many({"ab+": 2}, variant="b", at=START - 600)))

    def attempts(**grouping):
        return [tuple(row.values()) for row in totals(module_store, selection, {"n": figures.ATTEMPTS}, **grouping)]

    assert attempts(by=["variant"], rank=["n"]) == [("b", 8), ("a", 1)]
    assert attempts(by=["time"]) == [(START - 3600, 9)]
    assert attempts(by=["time"], steps=1800) == [(START - 3600, 3), (START - 1800, 6)]
    assert attempts(split="1'); DROP TABLE runs") == [(selection.loop, "", 9)]
