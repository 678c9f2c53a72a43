import asyncio
import json
import logging
import signal
import tempfile
from pathlib import Path

import pytest
from openevolve import OpenEvolve
from openevolve.config import Config, LLMModelConfig

from tests.integrations.contract import Contract, figures, only, rejections
from tests.integrations.mock_model import FAIL_FAIL_PASS, GOOD, MODEL, NEGATIVE
from vloop_otel.integrations import openevolve as adapter

EVALUATOR = """
import runpy

def evaluate(path):
    age = runpy.run_path(path)["person"]["age"]
    if age < 0:
        return {"combined_score": 0.0, "error": "the age is negative"}
    return {"combined_score": age / 36}
"""


def script(model, *replies):
    """Each rewrite differs from its parent, or OpenEvolve would not evaluate it."""
    replies = (*replies, *replies[-1:] * 2)
    programs = [
        f"```python\nperson = {each}  # {n}\n```" if isinstance(each, str) else each for n, each in enumerate(replies)
    ]
    return model.task(*programs)


def controller(model, prompt="task-0-", traced=False):
    folder = Path(tempfile.mkdtemp(dir="."))
    (folder / "program.py").write_text('person = {"age": 0}\n')
    (folder / "evaluator.py").write_text(EVALUATOR)
    config = Config(max_iterations=3, diff_based_evolution=False, log_level="ERROR")
    config.llm.models = [LLMModelConfig(name=MODEL, api_base=model.url, api_key="unused", retries=0, timeout=60)]
    config.llm.evaluator_models = config.llm.models
    config.prompt.system_message = f"Solve {prompt}"
    config.database.num_islands = 1
    config.evaluator.cascade_evaluation, config.evaluator.max_retries = False, 0
    config.evolution_trace.enabled = traced
    return OpenEvolve(str(folder / "program.py"), str(folder / "evaluator.py"), config)


@pytest.fixture(autouse=True)
def _undo_what_openevolve_sets_globally():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    root = logging.getLogger()
    level, loggers = root.level, list(root.handlers)
    yield
    root.level, root.handlers = level, loggers
    for number, handler in handlers.items():
        signal.signal(number, handler)


class TestOpenEvolve(Contract):
    adapter = adapter

    def script(self, model, *replies):
        return script(model, *replies)

    def build(self, model):
        return controller(model)

    def solve(self, evolution, prompt):
        return round(36 * asyncio.run(evolution.run(target_score=1.0)).metrics["combined_score"])


def test_concurrent_evolutions_stay_apart(model, seen):
    prompts = script(model, *FAIL_FAIL_PASS), script(model, NEGATIVE)
    evolutions = [adapter.instrument(controller(model, prompt), loop="ages") for prompt in prompts]

    async def main():
        await asyncio.gather(*(evolution.run(3, 1.0) for evolution in evolutions))

    asyncio.run(main())
    assert list(map(figures, seen.runs)) == [("accepted", 3, 600), ("exhausted", 3, 600)]


def test_without_a_target_each_improvement_ends_a_run(model, seen):
    script(model, NEGATIVE, GOOD, NEGATIVE)
    asyncio.run(adapter.instrument(controller(model), loop="ages").run())
    assert list(map(figures, seen.runs)) == [("accepted", 2, 300), ("exhausted", 1, 300)]


def test_a_verdict_function_decides_instead(model, seen):
    script(model, GOOD)
    evolution = adapter.instrument(controller(model), loop="ages", verdict=lambda metrics: (False, "never enough"))
    asyncio.run(evolution.run(iterations=1))
    assert [event["reason"] for event in rejections(only(seen))] == ["never enough"]


def test_an_edit_that_changes_nothing_is_a_rejection_and_the_users_trace_is_kept(model, seen):
    model.task("```python\n\n```", f"```python\nperson = {GOOD}\n```")
    evolution = adapter.instrument(controller(model, traced=True), loop="ages")
    asyncio.run(evolution.run(iterations=2))
    assert figures(only(seen)) == ("accepted", 2, 300)
    assert [event["stage"] for event in rejections(only(seen))] == ["edit"]
    assert json.loads(Path(evolution.output_dir, "evolution_trace.jsonl").read_text())["iteration"] == 2
