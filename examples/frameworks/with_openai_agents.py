"""The OpenAI Agents SDK raises when a guardrail or the schema refuses an output, so the loop is your own.

Set OPENAI_API_KEY, and OPENAI_BASE_URL for another OpenAI-compatible server. Afterwards run `vloop report`.
"""

import asyncio

from agents import (
    Agent,
    GuardrailFunctionOutput,
    ModelBehaviorError,
    OutputGuardrailTripwireTriggered,
    RunHooks,
    Runner,
    output_guardrail,
    set_default_openai_api,
)
from pydantic import BaseModel

import vloop_otel as vloop


class Person(BaseModel):
    age: int


@output_guardrail
def plausible(context, agent, person):
    return GuardrailFunctionOutput("No one has that age.", tripwire_triggered=not 0 <= person.age < 130)


class ReportUsage(RunHooks):
    """Sees every model call: rounds of tool calls, and those whose output is then refused."""

    async def on_llm_end(self, context, agent, response):
        used = response.usage
        vloop.usage(
            input_tokens=used.input_tokens,
            output_tokens=used.output_tokens,
            cached_tokens=used.input_tokens_details.cached_tokens,
            model=agent.model,
        )


set_default_openai_api("chat_completions")  # which other servers have too
agent = Agent("Biographer", model="gpt-4o-mini", output_type=Person, output_guardrails=[plausible])


@vloop.generate(rejects=ModelBehaviorError)
async def answer(prompt):
    """The output, and the guardrail's objection if it had one."""
    try:
        return (await Runner.run(agent, prompt, hooks=ReportUsage())).final_output, None
    except OutputGuardrailTripwireTriggered as tripped:
        return tripped.guardrail_result.agent_output, tripped.guardrail_result.output.output_info


@vloop.loop("extract-age", max_attempts=3)
async def extract(question):
    feedback = ""
    for _ in range(3):
        try:
            person, feedback = await answer(f"{question} {feedback}")
        except ModelBehaviorError:
            feedback = "Keep to the schema."
            continue
        vloop.current_run().checked((feedback is None, feedback), stage="plausible")
        if feedback is None:
            return person
    return None


if __name__ == "__main__":
    vloop.configure()
    print(asyncio.run(extract("Ada lived from 1815 to 1852. How old did she get?")))
