"""OpenEvolve rewrites a program until it reaches the target score. It runs the code that the model writes.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import asyncio
import os
import tempfile
from pathlib import Path

from openevolve import OpenEvolve
from openevolve.config import Config, LLMModelConfig

import vloop_otel as vloop
from vloop_otel.integrations.openevolve import instrument

PROGRAM = 'person = {"age": 0}  # Ada lived from 1815 to 1852. How old did she get?\n'
EVALUATOR = """
import runpy

def evaluate(path):
    if runpy.run_path(path)["person"]["age"] != 36:
        return {"combined_score": 0.0, "error": "the age is wrong"}
    return {"combined_score": 1.0}
"""

if __name__ == "__main__":  # OpenEvolve's worker processes may import this file
    server = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
    model = LLMModelConfig(server, os.environ["OPENAI_API_KEY"], "gpt-4o-mini", retries=1, retry_delay=1, timeout=60)
    config = Config(diff_based_evolution=False, log_level="WARNING")
    config.llm.models = config.llm.evaluator_models = [model]
    config.evaluator.cascade_evaluation = False
    config.database.num_islands = 1

    vloop.configure()
    with tempfile.TemporaryDirectory() as folder:
        program, evaluator = Path(folder, "program.py"), Path(folder, "evaluator.py")
        program.write_text(PROGRAM)
        evaluator.write_text(EVALUATOR)
        evolution = instrument(OpenEvolve(str(program), str(evaluator), config), loop="extract-age")
        print(asyncio.run(evolution.run(iterations=3, target_score=1.0)).code)
