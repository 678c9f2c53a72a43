"""No stored value makes a command crash, or shows as a figure that is not a number."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.monitor.analysis.runs import many
from tests.monitor.store.histories import START
from vloop_otel.model.catalog.monitor import LOOP_ATTEMPTS
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.alerts.alert import Alert
from vloop_otel.monitor.analysis.advice import build_advice
from vloop_otel.monitor.analysis.compare import build_comparison
from vloop_otel.monitor.analysis.compare.sides import resolve
from vloop_otel.monitor.analysis.report import build_report
from vloop_otel.monitor.console import render_page
from vloop_otel.monitor.server import metrics
from vloop_otel.monitor.store.queries.advice import Scope
from vloop_otel.monitor.store.selection import Selection


def text_of(page):
    return re.sub(r"(?s)<(script|style).*?</\1>", "", page)


def with_amounts(making, checking):
    steps = {"generate": {"usd": making, "duration_s": making}, "check": {"usd": checking, "duration_s": checking}}
    runs = [run for variant in "ab" for run in many({"+": 20, "aa+": 10, "aaa": 5}, variant=variant, **steps)]
    return pytest.param(marks=pytest.mark.runs(runs), id=f"{making}-{checking}")


# An earlier release stored any finite amount.
@pytest.mark.parametrize(
    (), [with_amounts(1, 5e-324), with_amounts(5e-324, 1), with_amounts(1e-90, 1e-90), with_amounts(1e308, 1e308)]
)
def test_the_smallest_and_largest_amounts_give_numbers_or_unknowns(loop, module_store):
    selection = Selection(loop)

    answers = (
        build_report(module_store, selection),
        build_advice(Scope(module_store, selection)),
        build_comparison(module_store, resolve(module_store, ["a", "b"], None, selection, START)),
    )

    for text in (*(json.dumps(answer.to_json()) for answer in answers), text_of(render_page(module_store, selection))):
        assert not re.findall(r"(?i)\b(?:nan|inf|infx|infinity)\b", text)
    assert answers[0].loops[0].runs == 70
    assert not answers[2].regression


@pytest.mark.runs(many({"+": 1}))
def test_the_page_shows_an_extra_cost_once_and_never_a_negative_one(loop, module_store):
    def alert(name, since, usd, **fields):
        words = {"summary": name, "explanation": f"Extra cost: about ${usd}.00 a day." * (usd > 0)}
        times = {"since": START + since, "fired_at": START + since + 60}
        return Alert(
            name=name, loop=loop, severity="page", details={"extra_usd_a_day": usd}, **words, **times, **fields
        )

    earlier = alert("AttemptsDrift", -9000, 70, resolved_at=START - 5000)
    overlapping = alert("AttemptsDrift", 0, 500), alert("CostDrift", 600, 480)
    state.save(module_store, [earlier, *overlapping, alert("AcceptanceDrop", -4000, -319.82, resolved_at=START - 3000)])

    page = text_of(render_page(module_store, Selection(loop), START + 3600))

    assert re.findall(r'class="cost">(\S+)', page) == ["$500.00", "$70.00"]
    assert "$480" not in page


def test_metrics_have_series_for_only_so_many_loops(record_loops, module_store, monkeypatch, caplog):
    loops = enumerate(("newest", "newer", "older"))
    record_loops({loop: many({"+": 1}, at=START + 9000 - age * 60) for age, loop in loops})
    monkeypatch.setattr(metrics, "MOST_LOOPS", 2, raising=False)
    monitor = SimpleNamespace(store=module_store, clock=lambda: START + 9060, pager=SimpleNamespace(notifiers=[]))

    figures = metrics.stored_figures(monitor)

    assert figures[LOOP_ATTEMPTS] == {("newest", ""): 1, ("newer", ""): 1}
    assert "leaves out" in caplog.text


def test_a_disabled_monitor_down_stays_off_the_page(module_store):
    module_store.insert("evaluations", [{"evaluated_at": state.moment(START + 60 * n)} for n in range(12)])

    assert "MonitorDown" in render_page(module_store, Selection("absent"), START + 9000)
    assert "MonitorDown" not in render_page(module_store, Selection("absent"), START + 9000, ["MonitorDown"])
