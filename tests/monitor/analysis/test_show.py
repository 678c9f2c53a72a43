"""Finding one run and laying it out."""

import pytest

from tests.monitor.store.histories import Run, retried
from vloop_otel.model.errors import InputError
from vloop_otel.monitor.analysis.show import find_run, why
from vloop_otel.monitor.store.selection import Selection
from vloop_otel.monitor.store.write import write_events


def test_a_run_comes_back_attempt_by_attempt_and_once_however_often_it_was_delivered(module_store, record):
    events = retried("it's \\ mine", "no such column", "no such column", task="t")
    record([events])
    record([events])
    write_events(module_store, [{"kind": "label", "id": "l", "ts": 1, "run_id": "it's \\ mine", "correct": False}])

    run = find_run(module_store, "it's \\ mine")

    assert (run["outcome"], run["stuck"], run["task"], run["correct"]) == ("accepted", True, "t", False)
    assert [(a["verdict"], a["repeated"], [why(step) for step in a["steps"]]) for a in run["attempts"]] == [
        ("rejected", False, ["", "no such column"]),
        ("rejected", True, ["", "no such column"]),
        ("accepted", False, ["", ""]),
    ]


def test_a_run_is_found_by_its_whole_id_before_any_that_it_is_the_start_of(module_store, record):
    record([retried("abc"), retried("abcdef", trace_id="feed"), Run("open").generate().events])

    found = [find_run(module_store, wanted)["run_id"] for wanted in ("abc", "abcd", "feed")]

    assert found == ["abc", "abcdef", "abcdef"]
    assert find_run(module_store, "open")["outcome"] == "running"
    with pytest.raises(InputError, match=r"(?s)several runs.*abc in .*abcdef in "):
        find_run(module_store, "ab")
    with pytest.raises(InputError, match="There is no run ''"):
        find_run(module_store, "")


def test_an_id_that_two_loops_use_needs_the_loop(module_store, record):
    record([retried("1")], "first")
    record([retried("1", "a")], "second")

    assert len(find_run(module_store, "1", Selection("second"))["attempts"]) == 2
    with pytest.raises(InputError, match="--loop"):
        find_run(module_store, "1")
