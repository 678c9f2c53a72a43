"""Every cell of the manual's table of what is read, with the providers' own SDKs against a server on loopback."""

import asyncio
import inspect
import json
import os
from contextlib import AsyncExitStack
from functools import partial

import pydantic
import pytest

import vloop_otel as vloop
from tests.integrations.offline import offline
from tests.runtime.usage import answers
from tests.support.http import MockServer
from tests.support.loops import events, only, write
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

ASK = [{"role": "user", "content": "Count the rows."}]
QUIET = {
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "MISTRAL_SDK_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class Query(pydantic.BaseModel):
    sql: str


# Each gives, for a column of the table, the SDK's methods with their arguments.


def stainless(api, streamed, schema, **arguments):
    """The clients of OpenAI and Anthropic have one design."""
    stream = arguments | {"stream": True, **streamed}
    raw, unread = api.with_raw_response.create, api.with_streaming_response.create
    return {
        "Call": [(api.create, arguments)],
        "Stream": [(api.create, stream)],
        "Stream in `with`": [(api.stream, arguments | streamed), (api.create, stream)],
        "Raw response": [(raw, arguments), (raw, stream), (unread, arguments), (unread, stream)],
        "Failed parse": [(api.parse, arguments | {schema: Query})],
    }


def openai_client(url, asynchronous):
    import openai

    return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=url, api_key="none")


def openai_chat(url, asynchronous, model):
    api, streamed = openai_client(url, asynchronous).chat.completions, {"stream_options": {"include_usage": True}}
    return stainless(api, streamed, "response_format", model=model, messages=ASK)


def openai_responses(url, asynchronous, model):
    return stainless(openai_client(url, asynchronous).responses, {}, "text_format", model=model, input="Count.")


def claude(url, asynchronous, model):
    import anthropic

    client = (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(base_url=url, api_key="none")
    return stainless(client.messages, {}, "output_format", model="claude", messages=ASK, max_tokens=999)


def gemini(url, asynchronous, model):
    from google import genai

    client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})
    api, arguments = (client.aio if asynchronous else client).models, {"model": model, "contents": "Count."}
    calls = {"Call": [(api.generate_content, arguments)], "Stream": [(api.generate_content_stream, arguments)]}
    return calls | {"kept alive": client}


def bedrock(url, asynchronous, model, *, converse):
    import boto3

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "eu-west-1", endpoint_url=url, **keys)
    if converse:
        arguments = {"modelId": model, "messages": [{"role": "user", "content": [{"text": "Count."}]}]}
        return {"Call": [(client.converse, arguments)], "Stream": [(client.converse_stream, arguments)]}
    arguments = {"modelId": f"arn:aws:bedrock:eu-west-1:123456789012:inference-profile/{model}", "body": "{}"}
    return {
        "Call": [(client.invoke_model, arguments)],
        "Stream": [(client.invoke_model_with_response_stream, arguments)],
    }


def cohere(url, asynchronous, model):
    import cohere

    client = (cohere.AsyncClientV2 if asynchronous else cohere.ClientV2)(api_key="none", base_url=url)
    methods = {"Call": client.chat, "Stream": client.chat_stream, "Raw response": client.v2.with_raw_response.chat}
    return {form: [(method, {"model": model, "messages": ASK})] for form, method in methods.items()}


def mistral(url, asynchronous, model):
    from mistralai.client import Mistral

    api = (client := Mistral(api_key="none", server_url=url)).chat
    call, stream = (api.complete_async, api.stream_async) if asynchronous else (api.complete, api.stream)
    methods = {"Call": call, "Stream": stream, "Stream in `with`": stream}
    return {form: [(each, {"model": model, "messages": ASK})] for form, each in methods.items()} | {"alive": client}


def ollama(url, asynchronous, model):
    import ollama

    chat, arguments = (ollama.AsyncClient if asynchronous else ollama.Client)(url).chat, {"model": model}
    return {"Call": [(chat, arguments)], "Stream": [(chat, arguments | {"stream": True})]}


def langchain(url, asynchronous, model):
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(model=model, base_url=url, api_key="none", stream_usage=True, use_responses_api=False)
    invoke, stream = ("ainvoke", "astream") if asynchronous else ("invoke", "stream")
    structured = partial(chat.with_structured_output, Query, method="json_mode")
    methods = {
        "Call": getattr(chat, invoke),
        "Stream": getattr(chat, stream),
        "Raw response": getattr(structured(include_raw=True), invoke),
        "Failed parse": getattr(structured(), invoke),
    }
    return {form: [(method, {"input": "Count."})] for form, method in methods.items()}


SDKS = {
    "OpenAI chat": (openai_chat, answers.chat),
    "OpenAI responses": (openai_responses, answers.responses),
    "OpenAI-compatible": (openai_chat, partial(answers.chat, model="grok-3-mini")),
    "Anthropic": (claude, answers.anthropic),
    "Gemini": (gemini, answers.gemini),
    "Bedrock converse": (partial(bedrock, converse=True), answers.converse),
    "Bedrock invoke": (partial(bedrock, converse=False), answers.invoke),
    "Cohere": (cohere, answers.cohere),
    "Mistral": (mistral, partial(answers.chat, model="mistral-medium-latest")),
    "Ollama": (ollama, answers.ollama),
    "LangChain": (langchain, answers.chat),
}


def table():
    """For each SDK, the parts that are read in each form of call."""
    text = (ROOT / "docs/guides/instrumenting.md").read_text(encoding="utf-8")
    lines = text[text.index("| SDK |") :].partition("\n\n")[0].splitlines()
    (_, _, *forms), _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines)
    for sdk, besides, *cells in rows:
        assert set(cells) <= {"all", ""}
        parts = ["tokens", *filter(None, besides.split(", "))]
        for mode in ("sync",) if sdk.startswith("Bedrock") else ("sync", "async"):
            yield sdk, mode, parts, [form for form, cell in zip(forms, cells, strict=True) if cell]


@pytest.fixture(scope="module")
def server():
    def respond(request):
        return server.answer.stream if request.json().get("stream") or "stream" in request.path else server.answer.whole

    with offline(), pytest.MonkeyPatch.context() as patch, MockServer(respond) as server:
        for name, value in QUIET.items():
            patch.setenv(name, value)
        yield server


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def use(method, arguments, form):
    """Read the answer to its end, as a program would, and say what it got."""
    async with AsyncExitStack() as blocks:
        try:
            result = await settled(method(**arguments))
        except ValueError as error:
            return type(error)
        kind = type(result).__name__
        if form == "Stream in `with`" or kind.endswith("Manager"):
            enter = blocks.enter_async_context if hasattr(result, "__aenter__") else blocks.enter_context
            result = await settled(enter(result))
        if hasattr(result, "http_response"):
            result = await settled(result.parse())
        if isinstance(result, dict) and "ResponseMetadata" in result:
            result = result.get("stream") or result.get("body")
            if hasattr(result, "read"):
                return kind, json.load(result)
        if hasattr(result, "__aiter__"):
            return kind, len([chunk async for chunk in result])
        return kind, len(list(result)) if form.startswith("Stream") or hasattr(result, "__next__") else None


@pytest.mark.parametrize(
    ("sdk", "mode", "parts", "forms"), list(table()), ids=lambda value: value if type(value) is str else ""
)
def test_what_the_manual_says_is_read_is_read_and_the_sdk_works_as_before(sdk, mode, parts, forms, server):
    methods_of, answer_with = SDKS[sdk]

    async def main():
        methods = methods_of(server.url, mode == "async", answer_with("tokens").model)
        for form, part in ((form, part) for form in forms for part in parts):
            server.answer = answer_with(part)
            assert part == "tokens" or server.answer.right != answer_with("tokens").right
            for method, arguments in methods[form]:
                with vloop.testing.capture() as seen, vloop.run("sql"):
                    got = await use(vloop.generate(method), arguments, form)
                    write(answers.TEXT)
                run, (event, same_text) = only(seen.runs), events(seen, "generate")
                which = form, part, method, arguments
                assert (run.input_tokens, run.output_tokens, run.usd) == pytest.approx(server.answer.right), which
                assert ("error" in event) == (form == "Failed parse"), which
                if part == "tokens":
                    assert got == await use(method, arguments, form), which
                if form != "Failed parse" and (sdk, form) != ("Bedrock invoke", "Call"):  # whose body is left unread
                    assert event["candidate_sha"] == same_text["candidate_sha"], which

    asyncio.run(main())


def test_a_stream_that_is_left_half_read_ends_its_step_at_once_and_has_no_price(server, seen):
    server.answer = answers.anthropic("tokens")
    for method, arguments in claude(server.url, False, "")["Stream in `with`"]:
        with vloop.run("sql"), vloop.generate(method)(**arguments) as stream:
            next(stream)
        assert stream.response.is_closed
    assert [event["kind"] for event in seen.events] == ["start", "generate", "end"] * 2
    for event in events(seen, "generate"):
        assert (event["input_tokens"], event.get("usd")) == (1000, None)
        assert event["unpriced"] == "the stream ended before its usage came"


def test_a_request_that_fails_as_its_manager_is_entered_is_the_steps_error(server, seen):
    server.script.append((400, {}, {"error": {"message": "too long"}}))
    method, arguments = claude(server.url, False, "")["Stream in `with`"][0]
    with vloop.run("sql"), pytest.raises(Exception, match="too long"), vloop.generate(method)(**arguments):
        pass
    assert (only(events(seen, "generate"))["error"], only(seen.runs).usd) == ("BadRequestError", None)


@pytest.mark.parametrize("form", ["Call", "Stream", "Stream in `with`", "Raw response", "Failed parse"])
@pytest.mark.parametrize("nested", [False, True])
def test_anthropics_own_spans_add_nothing(form, nested, server, seen, tracing, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "true")
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", tracing)
    server.answer = answers.anthropic("cache")
    for method, arguments in claude(server.url, False, "")[form]:
        step = vloop.generate(vloop.generate(method) if nested else method)
        with vloop.run("sql"):
            asyncio.run(use(step, arguments, form))
    assert any("anthropic" in span.instrumentation_scope.name for span in tracing.finished())
    for run in seen.runs:
        assert (run.input_tokens, run.output_tokens, run.usd) == pytest.approx(server.answer.right)


def test_they_are_enough_for_a_step_that_returns_only_text(server, seen, tracing, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "true")
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", tracing)
    server.answer = answers.anthropic("cache")
    [(method, arguments)] = claude(server.url, False, "")["Call"]
    with vloop.run("sql") as run:
        vloop.generate(lambda: method(**arguments).content[0].text)()
    assert run.usd == pytest.approx(server.answer.right[2])
