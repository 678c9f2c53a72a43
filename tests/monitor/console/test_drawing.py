"""Charts and differences between candidates."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vloop_otel.monitor.console.charts import Chart
from vloop_otel.monitor.console.difference import MOST_PIECES, difference
from vloop_otel.monitor.console.series import History, Window


def cost_chart(*values):
    points = {"generate_usd": list(values), "verify_usd": [None] * len(values), "runs": [1] * len(values)}
    return Chart("cost", History(Window(range(0, 60 * len(values), 60)), points, {}))


def test_an_unknown_value_is_a_gap_and_a_lone_one_a_dot():
    chart = cost_chart(1, 2, None, 0, None, 4, 4)

    assert chart.lines == {"generate": ("M0.5 75.0L1.5 50.0M3.5 100.0M5.5 0.0L6.5 0.0", "M3.5 100.0h0")}
    assert [label for _, label in chart.value_ticks] == ["0", "$1", "$2", "$3", "$4"]


@pytest.mark.parametrize("top", [0, 5e-324, 0.0031, 0.9, 7, 1e6])
def test_the_axis_has_a_few_different_labels_and_holds_every_value(top):
    chart = cost_chart(0, top)

    labels = [label for _, label in chart.value_ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 5
    assert 0 <= float(chart.lines["generate"][0].split()[-1]) <= 100


@given(st.text("ab \n", max_size=14), st.text("ab \n", max_size=14))
def test_a_difference_holds_both_candidates(old, new):
    pieces = difference(old, new)

    if all(change != "skipped" for change, _ in pieces):
        assert "".join(text for change, text in pieces if change != "added") == old
        assert "".join(text for change, text in pieces if change != "removed") == new


def test_one_changed_word_in_a_long_candidate_shows_alone():
    lines = [f"line {n} stays\n" for n in range(10 * MOST_PIECES)]

    pieces = difference("".join(lines), "".join(lines).replace("line 3000 stays", "line 3000 moved"))

    assert [piece for piece in pieces if piece.change in ("added", "removed")] == [
        ("removed", "stays"),
        ("added", "moved"),
    ]
    assert sum(len(text) for _, text in pieces) < 400
