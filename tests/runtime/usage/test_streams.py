"""Streams and lists of chunks in the shapes of SDKs that test_sdks.py does not run."""

import vloop_otel as vloop
from tests.support.loops import events, only, write

CHAT = {"id": "c1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
CHUNKS = [
    *(CHAT | {"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in ("SELECT ", "1")),
    CHAT | {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 20}},
]


def gemini(text, written):
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "thoughtsTokenCount": 15}
    return {
        "responseId": "g1",
        "modelVersion": "gemini-2.5-flash",
        "candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}],
        "usageMetadata": usage | {"candidatesTokenCount": written},
    }


class CustomStreamWrapper:
    """Shaped like LiteLLM's: one class, iterated either way, with no inner iterator."""

    __module__ = "litellm.litellm_core_utils.streaming_handler"

    def __init__(self):
        self.chunks = list(CHUNKS)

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
        write([gemini("SELECT ", 2), gemini("1", 5)])
        vloop.generate(lambda: [gemini("a", 5), gemini("b", 5)], candidates=True)()
    assert [event.get("input_tokens") for event in events(seen, "generate")] == [100, 200, None]
