"""tenacity calls a function again until it stops raising.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import json
import os
import urllib.request

from pydantic import BaseModel, Field
from tenacity import retry, stop_after_attempt

import vloop_otel as vloop
from vloop_otel.integrations.tenacity import instrument


class Person(BaseModel):
    age: int = Field(ge=0)


def ask(prompt):
    request = urllib.request.Request(
        os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1") + "/chat/completions",
        json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}).encode(),
        {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=60) as reply:
        response = json.load(reply)
    used = response["usage"]  # tenacity never sees the response, so the tokens are reported here
    vloop.usage(input_tokens=used["prompt_tokens"], output_tokens=used["completion_tokens"], model=response["model"])
    return response["choices"][0]["message"]["content"]


@retry(stop=stop_after_attempt(3))
def extract_age(text):
    return Person.model_validate_json(ask(f'{text} Answer with bare JSON such as {{"age": 50}}.'))


vloop.configure()
extract_age = instrument(extract_age, loop="extract-age")

print(extract_age("Ada lived from 1815 to 1852. How old did she get?"))
