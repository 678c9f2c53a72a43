"""A LangChain agent uses its tools, and is asked again until its output fits the schema.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from pydantic import BaseModel, Field

import vloop_otel as vloop
from vloop_otel.integrations.langchain import instrument


class Person(BaseModel):
    age: int = Field(ge=0)


def subtract(a: int, b: int) -> int:
    """Give a minus b."""
    return a - b


vloop.configure()
agent = create_agent("openai:gpt-4o-mini", [subtract], response_format=ToolStrategy(Person))
agent = instrument(agent, loop="extract-age")

question = "Ada lived from 1815 to 1852. How old did she get?"
print(agent.invoke({"messages": question}, {"recursion_limit": 10})["structured_response"])  # retries have no other cap
