"""A LangGraph graph goes back from its checking node to its writing node until the output passes.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field, ValidationError

import vloop_otel as vloop
from vloop_otel.integrations.langgraph import instrument


class Person(BaseModel):
    age: int = Field(ge=0)


class State(TypedDict):
    question: str
    answer: str
    error: str
    tries: int


def answer(state):
    prompt = f'{state["question"]} Answer with bare JSON such as {{"age": 50}}. {state["error"]}'
    return {"answer": ChatOpenAI(model="gpt-4o-mini").invoke(prompt).content, "tries": state["tries"] + 1}


def schema(state):
    try:
        Person.model_validate_json(state["answer"])
    except ValidationError as error:
        return {"error": error.errors()[0]["msg"]}
    return {"error": ""}


builder = StateGraph(State).add_sequence([("ask", answer), schema]).add_edge(START, "ask")
builder.add_conditional_edges("schema", lambda state: "ask" if state["error"] and state["tries"] < 3 else END)

vloop.configure()
graph = instrument(builder.compile(), loop="extract-age", generate="ask", verify="schema", max_attempts=3)

print(graph.invoke({"question": "Ada lived from 1815 to 1852. How old did she get?", "error": "", "tries": 0}))
