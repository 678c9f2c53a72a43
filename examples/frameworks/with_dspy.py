"""DSPy's BestOfN samples again until the reward reaches the threshold. dspy.Refine is instrumented alike.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import os
import re

import dspy

import vloop_otel as vloop
from vloop_otel.integrations.dspy import instrument


def has_an_age(arguments, prediction):
    return float(bool(re.search(r"\b\d\d\b", prediction.answer)))


vloop.configure()
best = instrument(dspy.BestOfN(dspy.Predict("question -> answer"), 3, has_an_age, threshold=1.0), loop="extract-age")

lm = dspy.LM("openai/gpt-4o-mini", model_type="chat", api_base=os.environ.get("OPENAI_BASE_URL"))
with dspy.context(lm=lm):
    print(best(question="Ada lived from 1815 to 1852. How old did she get?").answer)
