"""The providers' own SDKs against a server on loopback: usage is read, streamed or not, and the SDK works as before."""

import asyncio
import json

import anthropic
import openai
import pytest
from google import genai

import vloop_otel as vloop
from tests.support.http import MockServer
from tests.support.loops import events, only, write

CHAT = {"id": "c1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 60}}
RESPONSE = {
    "id": "r1",
    "model": "gpt-4o",
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "SELECT 1"}]}],
    "usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {"cached_tokens": 60}},
}
MESSAGE = {"id": "m1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": []}
MESSAGE_USAGE = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
PIECES = ("SELECT ", "1")


def gemini(text, written):
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "thoughtsTokenCount": 15}
    return {
        "responseId": "g1",
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}],
        "usageMetadata": usage | {"candidatesTokenCount": written},
    }


# By the end of the path: the whole answer, and its stream.
ANSWERS = {
    "completions": (
        CHAT | {"choices": [{"message": {"role": "assistant", "content": "SELECT 1"}}], "usage": CHAT_USAGE},
        [
            *(CHAT | {"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in PIECES),
            CHAT | {"choices": [], "usage": CHAT_USAGE},
        ],
    ),
    "responses": (
        RESPONSE,
        [
            {"type": "response.created", "response": RESPONSE | {"usage": None, "output": []}},
            *({"type": "response.output_text.delta", "delta": piece} for piece in PIECES),
            {"type": "response.completed", "response": RESPONSE},
        ],
    ),
    "messages": (
        MESSAGE | {"content": [{"type": "text", "text": "SELECT 1"}], "usage": MESSAGE_USAGE | {"output_tokens": 20}},
        [
            {"type": "message_start", "message": MESSAGE | {"usage": MESSAGE_USAGE}},
            *({"type": "content_block_delta", "delta": {"type": "text_delta", "text": piece}} for piece in PIECES),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
            {"type": "message_stop"},
        ],
    ),
    "enerateContent": (gemini("SELECT 1", 5), [gemini("SELECT ", 2), gemini("1", 5)]),
}


def respond(request):
    whole, chunks = next(answer for end, answer in ANSWERS.items() if end in request.path)
    if not request.json().get("stream") and "stream" not in request.path:
        return 200, {}, whole
    names = [f"event: {chunk['type']}\n" if "type" in chunk else "" for chunk in chunks]
    stream = "".join(f"{name}data: {json.dumps(chunk)}\n\n" for name, chunk in zip(names, chunks, strict=True))
    return 200, {"Content-Type": "text/event-stream"}, stream


@pytest.fixture(scope="module")
def url():
    with MockServer(respond) as server:
        yield server.url


def method(api, url, streamed, asynchronous):
    """A client, which must stay alive, with its method and arguments."""
    options = {"base_url": url, "api_key": "none"}
    if api == "gemini":
        client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})
        models = (client.aio if asynchronous else client).models
        call = models.generate_content_stream if streamed else models.generate_content
        return client, call, {"model": "m", "contents": "hi"}
    if api == "anthropic":
        client = (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(**options)
        return client, client.messages.create, {"model": "m", "messages": [], "max_tokens": 9, "stream": streamed}
    client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(**options)
    if api == "responses":
        return client, client.responses.create, {"model": "m", "input": "hi", "stream": streamed}
    return client, client.chat.completions.create, {"model": "m", "messages": [], "stream": streamed}


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini"])
def test_usage_and_the_candidate_are_read_from_an_sdks_own_method(api, streamed, asynchronous, url, seen):
    client, call, arguments = method(api, url, streamed, asynchronous)

    async def use(call):
        result = await call(**arguments) if asynchronous else call(**arguments)
        if not streamed:
            return type(result), None
        return type(result), len([chunk async for chunk in result] if asynchronous else list(result))

    async def main():
        plain = await use(call)
        with vloop.run("sql"):
            assert await use(vloop.generate(call)) == plain
            write("SELECT 1")
        if asynchronous:
            await (client.aio.aclose() if api == "gemini" else client.close())

    asyncio.run(main())
    event, same_text = events(seen, "generate")
    assert [event[field] for field in ("input_tokens", "output_tokens", "cached_tokens")] == [100, 20, 60]
    assert event["usd"] > 0
    assert event["candidate_sha"] == same_text["candidate_sha"]


def test_a_stream_that_is_closed_half_read_ends_its_step_at_once(url, seen):
    _client, call, arguments = method("anthropic", url, streamed=True, asynchronous=False)
    with vloop.run("sql"), vloop.generate(call)(**arguments) as stream:
        next(stream)
    assert stream.response.is_closed
    assert [event["kind"] for event in seen.events] == ["start", "generate", "end"]
    assert only(seen.runs).input_tokens == 100


class CustomStreamWrapper:
    """Shaped like LiteLLM's: one class, iterated either way, with no inner iterator."""

    __module__ = "litellm.litellm_core_utils.streaming_handler"

    def __init__(self):
        self.chunks = list(ANSWERS["completions"][1])

    def __iter__(self):
        return self

    def __next__(self):
        if not self.chunks:
            raise StopIteration
        return self.chunks.pop(0)


def test_a_stream_with_no_seam_is_followed_and_stays_the_same_object(seen):
    stream = CustomStreamWrapper()
    with vloop.run("sql"):
        assert vloop.generate(write)(stream) is stream
        assert len(list(stream)) == 3
    assert isinstance(stream, CustomStreamWrapper)
    assert only(seen.runs).input_tokens == 100


def test_a_list_of_chunks_is_one_response_and_a_batch_of_responses_is_several(seen):
    with vloop.run("sql"):
        write(ANSWERS["enerateContent"][1])
        vloop.generate(lambda: [gemini("a", 5), gemini("b", 5)], candidates=True)()
    assert [event.get("input_tokens") for event in events(seen, "generate")] == [100, 200, None]
