import runpy
import sys

from tests.support.needs import ROOT


def test_the_example_counts_an_endpoints_attempts_reasons_tokens_and_labels(model, seen, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setattr(sys, "argv", ["example", "--model", "gpt-4o-mini", "--runs", "1"])
    model.task(
        '{"item": "cables", "count": 38, "city": "Nairobi"}',
        '{"item": "cables", "quantity": 38, "city": "Lagos"}',
        '{"item": "cables", "quantity": 38, "city": "Nairobi"}',
    )

    runpy.run_path(str(ROOT / "examples/real_model.py"), run_name="__main__")

    [run] = seen.runs
    assert (run.outcome, run.attempts, run.input_tokens) == ("accepted", 3, 600)
    assert [event["stage"] for event in run.events if event.get("verdict") == "rejected"] == ["schema", "grounded"]
    assert [event["correct"] for event in seen.events if event["kind"] == "label"] == [True]
