"""instructor asks again until the output fits the schema.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import instructor
import openai
from pydantic import BaseModel, Field

import vloop_otel as vloop
from vloop_otel.integrations.instructor import instrument


class Person(BaseModel):
    age: int = Field(ge=0)


vloop.configure()
client = instrument(instructor.from_openai(openai.OpenAI()), loop="extract-age")

question = [{"role": "user", "content": "Ada lived from 1815 to 1852. How old did she get?"}]
print(client.create(model="gpt-4o-mini", messages=question, response_model=Person, max_retries=2))
