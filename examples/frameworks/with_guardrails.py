"""A guard asks again until its validator passes.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import re

from guardrails import Guard
from guardrails.validators import FailResult, PassResult, Validator, register_validator

import vloop_otel as vloop
from vloop_otel.integrations.guardrails import instrument


@register_validator("examples/has-an-age", data_type="string")
class HasAnAge(Validator):
    def _validate(self, value, metadata):
        return PassResult() if re.search(r"\b\d\d\b", value) else FailResult(error_message="Give the age in digits.")


vloop.configure()
guard = instrument(Guard().use(HasAnAge(on_fail="reask")), loop="extract-age")

question = [{"role": "user", "content": "Ada lived from 1815 to 1852. How old did she get?"}]
print(guard(model="openai/gpt-4o-mini", messages=question, num_reasks=2).validated_output)
