"""A pydantic-ai agent asks again until the output fits the schema and its validator.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry

import vloop_otel as vloop
from vloop_otel.integrations.pydantic_ai import instrument


class Person(BaseModel):
    age: int


vloop.configure()
agent = instrument(Agent("openai-chat:gpt-4o-mini", output_type=Person, retries=2), loop="extract-age")


@agent.output_validator
def plausible(person: Person) -> Person:
    if not 0 <= person.age < 130:
        raise ModelRetry("No one has that age.")
    return person


print(agent.run_sync("Ada lived from 1815 to 1852. How old did she get?").output)
