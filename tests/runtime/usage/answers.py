"""What each provider sends for one call with one kind of billed part, and what that call should count as."""

import base64
import json
import struct
import zlib
from typing import NamedTuple

import genai_prices

TEXT, PIECES = "SELECT 1", ("SELECT ", "1")
SONNET = "claude-sonnet-4-5-20250929"
BEDROCK_SONNET = f"eu.anthropic.{SONNET}-v1:0"


class Answer(NamedTuple):
    model: str
    whole: tuple  # as MockServer takes it
    stream: tuple
    right: tuple  # input tokens, output tokens, dollars


def listed(model, read=1000, wrote=200, *, provider=None, context=None, **units):
    usage = genai_prices.Usage(input_tokens=read, output_tokens=wrote, **units)
    found = genai_prices.calc_price(usage, model, provider_id=provider, price_context=context)
    return read, wrote, float(found.total_price)


def whole(body, headers=None):
    return 200, headers or {}, body


def events(chunks):
    names = [f"event: {chunk['type']}\n" if "type" in chunk else "" for chunk in chunks]
    body = "".join(f"{name}data: {json.dumps(chunk)}\n\n" for name, chunk in zip(names, chunks, strict=True))
    return 200, {"Content-Type": "text/event-stream"}, body


def aws_events(named):
    """Amazon's binary framing: lengths, a checksum, headers, the payload, and a checksum of it all."""
    body = b""
    for name, payload in named:
        pairs = {b":message-type": b"event", b":event-type": name.encode()}.items()
        headers = b"".join(bytes([len(key)]) + key + struct.pack(">BH", 7, len(value)) + value for key, value in pairs)
        data = json.dumps(payload).encode()
        frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
        body += frame + struct.pack(">I", zlib.crc32(frame))
    return 200, {"Content-Type": "application/vnd.amazon.eventstream"}, body


def chat(part, model="gpt-5"):
    usage, head = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}, {}
    right = listed(model)
    if part == "cache":
        usage["prompt_tokens_details"] = {"cached_tokens": 600}
        right = listed(model, cache_read_tokens=600)
    elif part == "audio":
        usage |= {"prompt_tokens_details": {"audio_tokens": 900}, "completion_tokens_details": {"audio_tokens": 150}}
        right = listed(model := "gpt-audio-mini", input_audio_tokens=900, output_audio_tokens=150)
    elif part == "tier":
        head["service_tier"], usage["prompt_tokens_details"] = "priority", {"cached_tokens": 600}
        right = listed(model, context=head, cache_read_tokens=600)
    elif part == "reasoning":
        usage |= {"total_tokens": 1350, "completion_tokens_details": {"reasoning_tokens": 150}}
        right = listed(model, wrote=350)
    elif part == "cost":
        usage["cost"], right = 0.25, (1000, 200, 0.25)
    head |= {"id": "c1", "object": "chat.completion", "created": 1, "model": model}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": TEXT}}
    choices = [{"index": 0, "finish_reason": None, "delta": {"role": "assistant", "content": each}} for each in PIECES]
    choices.append({"index": 0, "finish_reason": "stop", "delta": {}})
    chunk = head | {"object": "chat.completion.chunk"}
    chunks = [*(chunk | {"choices": [each]} for each in choices), chunk | {"choices": [], "usage": usage}]
    return Answer(model, whole(head | {"choices": [choice], "usage": usage}), events(chunks), right)


def responses(part, model="gpt-5"):
    usage, right = {"input_tokens": 1000, "output_tokens": 200, "total_tokens": 1200}, listed(model)
    text = {"type": "output_text", "text": TEXT, "annotations": []}
    message = {"id": "m1", "type": "message", "role": "assistant", "content": [text]}
    body = {"id": "r1", "object": "response", "model": model, "status": "completed", "output": [message]}
    if part == "cache":
        usage["input_tokens_details"] = {"cached_tokens": 600}
        right = listed(model, cache_read_tokens=600)
    elif part == "tools":
        actions = ("search", "open_page", "search")
        body["output"] += [{"type": "web_search_call", "action": {"type": each}} for each in actions]
        right = listed(model, web_searches=2)
    elif part == "tier":
        body["service_tier"], right = "flex", listed(model, context={"service_tier": "flex"})
    at = {"item_id": "m1", "output_index": 0, "content_index": 0, "logprobs": []}
    chunks = [
        {"type": "response.created", "response": body | {"output": [], "service_tier": "auto"}},
        {"type": "response.output_item.added", **at, "item": message | {"content": []}},
        {"type": "response.content_part.added", **at, "part": text | {"text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": piece} for piece in PIECES),
        {"type": "response.completed", "response": body | {"usage": usage}},
    ]
    numbered = [each | {"sequence_number": n} for n, each in enumerate(chunks)]
    return Answer(model, whole(body | {"usage": usage}), events(numbered), right)


def message_events(model, first, last):
    head = {"id": "m1", "type": "message", "role": "assistant", "model": model, "content": []}
    return [
        {"type": "message_start", "message": head | {"usage": first | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in PIECES),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        {"type": "message_stop"},
    ]


def anthropic(part, model=SONNET):
    first, last, right = {"input_tokens": 1000, "service_tier": "standard"}, {"output_tokens": 200}, listed(model)
    if part == "cache":
        first |= {"input_tokens": 100, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 500}
        first["cache_creation"] = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 300}
        right = listed(model, cache_read_tokens=400, cache_write_tokens=500, cache_write_1h_tokens=300)
    elif part == "tools":
        last["server_tool_use"] = {"web_search_requests": 3, "web_fetch_requests": 1}
        right = listed(model, web_searches=3)
    elif part == "tier":
        first["service_tier"], right = "batch", listed(model, context={"processing": "batch"})
    chunks = message_events(model, first, last)
    body = chunks[0]["message"] | {"content": [{"type": "text", "text": TEXT}], "usage": first | last}
    return Answer(model, whole(body | {"stop_reason": "end_turn"}), events(chunks), right)


def gemini(part, model="gemini-3-flash-preview"):
    usage, extra, right = {"promptTokenCount": 1000}, {}, listed(model)
    if part == "cache":
        usage["cachedContentTokenCount"], right = 600, listed(model, cache_read_tokens=600)
    elif part == "reasoning":
        usage["thoughtsTokenCount"], right = 150, listed(model, wrote=350)
    elif part == "audio":
        text, audio = {"modality": "TEXT", "tokenCount": 100}, {"modality": "AUDIO", "tokenCount": 900}
        usage |= {"promptTokensDetails": [text, audio], "cachedContentTokenCount": 100, "cacheTokensDetails": [text]}
        right = listed(model, input_audio_tokens=900, cache_read_tokens=100, cache_audio_read_tokens=0)
    elif part == "tools":
        extra["groundingMetadata"], right = {"webSearchQueries": ["a", "b"]}, listed(model, web_searches=2)
    elif part == "tier":
        usage["serviceTier"] = "flex"
        right = listed(model := "gemini-4-argon", context={"service_tier": "flex"})

    def body(text, wrote, **more):
        candidates = [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]
        counts = usage | {"candidatesTokenCount": wrote}
        return {"responseId": "g1", "modelVersion": model, "candidates": candidates, "usageMetadata": counts}

    chunks = [body(PIECES[0], 120), body(PIECES[1], 200, **extra)]
    return Answer(model, whole(body(TEXT, 200, **extra)), events(chunks), right)


def converse(part, model=BEDROCK_SONNET):
    usage, right = {"inputTokens": 1000, "outputTokens": 200, "totalTokens": 1200}, listed(model, provider="aws")
    if part == "cache":
        usage |= {"inputTokens": 100, "cacheReadInputTokens": 400, "cacheWriteInputTokens": 500}
        usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 500}]
        right = listed(model, provider="aws", cache_read_tokens=400, cache_write_tokens=500, cache_write_1h_tokens=500)
    counts = {"usage": usage, "metrics": {"latencyMs": 9}}
    body = {"output": {"message": {"role": "assistant", "content": [{"text": TEXT}]}}, "stopReason": "end_turn"}
    deltas = [("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in PIECES]
    chunks = [("messageStart", {"role": "assistant"}), *deltas, ("messageStop", {"stopReason": "end_turn"})]
    return Answer(model, whole(body | counts), aws_events([*chunks, ("metadata", counts)]), right)


def invoke(part, model=BEDROCK_SONNET):
    cached = 600 if part == "cache" else 0
    first = {"input_tokens": 1000 - cached, "cache_read_input_tokens": cached}
    counts = {"Input": 1000 - cached, "Output": 200, "Cache-Read-Input": cached}
    chunks = message_events(SONNET, first, {"output_tokens": 200})
    metrics = {"inputTokenCount": 1000 - cached, "outputTokenCount": 200, "cacheReadInputTokenCount": cached}
    chunks[-1]["amazon-bedrock-invocationMetrics"] = metrics | {"invocationLatency": 9}
    framed = [("chunk", {"bytes": base64.b64encode(json.dumps(each).encode()).decode()}) for each in chunks]
    headers = {f"X-Amzn-Bedrock-{name}-Token-Count": str(count) for name, count in counts.items()}
    right = listed(model, provider="aws", cache_read_tokens=cached)
    return Answer(model, whole({"content": [{"text": TEXT}]}, headers), aws_events(framed), right)


def cohere(part, model="command-a-03-2025"):
    usage = {"billed_units": {"input_tokens": 1000, "output_tokens": 200}}
    end = {"finish_reason": "COMPLETE", "usage": usage | {"tokens": {"input_tokens": 1500, "output_tokens": 202}}}
    body = {"id": "c1", "message": {"role": "assistant", "content": [{"type": "text", "text": TEXT}]}, **end}
    deltas = [{"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": p}}}} for p in PIECES]
    chunks = [{"type": "message-start", "id": "c1"}, *deltas, {"type": "message-end", "delta": end}]
    return Answer(model, whole(body), events(chunks), listed(model))


def ollama(part, model="deepseek-r1"):
    """Its maker sells a model of this name, at a price that does not apply."""

    def said(text, **more):
        return {"model": model, "message": {"role": "assistant", "content": text}, "done": False} | more

    end = {"done": True, "prompt_eval_count": 1000, "eval_count": 200}
    lines = "".join(json.dumps(each) + "\n" for each in [*map(said, PIECES), said("", **end)])
    return Answer(model, whole(said(TEXT, **end)), whole(lines), (1000, 200, None))
