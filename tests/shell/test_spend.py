"""Tokens and cost, from the shapes in which agents' command lines report them."""

import json
from contextlib import suppress

import pytest

from tests.support.shell import loop
from vloop_otel.model.pricing import price
from vloop_otel.shell.agents import Meter
from vloop_otel.shell.reports import Reports

SONNET, HAIKU = "claude-sonnet-4-5-20250929", "claude-haiku-4-5-20251001"


def lines(*documents):
    return "".join(json.dumps(document, separators=(",", ":")) + "\n" for document in documents)


def claude_result(session="a", **more):
    def counts(read, cached, written, wrote, usd):
        cache = {"cacheReadInputTokens": cached, "cacheCreationInputTokens": written}
        return {"inputTokens": read, "outputTokens": wrote, **cache, "costUSD": usd}

    usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90, "output_tokens": 70}
    by_model = {HAIKU: counts(200, 0, 0, 5, 0.125), f"{SONNET}[1m]": counts(10, 900, 90, 70, 0.375)}
    result = {"type": "result", "result": "done", "session_id": session, "total_cost_usd": 0.5, "usage": usage}
    return result | {"modelUsage": by_model} | more


def claude_message(number):
    usage = {"input_tokens": 500, "output_tokens": 20}
    return {"type": "assistant", "message": {"id": f"msg_{number}", "model": SONNET, "usage": usage}}


CLAUDE_STREAM = [{"type": "system", "subtype": "init", "model": SONNET}, *map(claude_message, (1, 1, 2))]
CLAUDE = {SONNET: (1000, 70, 0.375), HAIKU: (200, 5, 0.125)}
CODEX = lines(
    {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}},
    {"type": "turn.completed", "usage": {"input_tokens": 1000, "cached_input_tokens": 400, "output_tokens": 100}},
)
GEMINI_TOKENS = {"prompt": 1000, "candidates": 60, "total": 1100, "cached": 0, "thoughts": 40, "tool": 0}
GEMINI_TOTALS = {"total_tokens": 1100, "input_tokens": 1000, "output_tokens": 60}
GEMINI = {"gemini-2.5-pro": (1000, 100, 0.00225)}
OPENAI = {
    "id": "chatcmpl-1",
    "model": "gpt-4o",
    "choices": [{"message": {"content": "done"}}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}
ANTHROPIC_STREAM = [
    {
        "type": "message_start",
        "message": {"id": "m", "model": SONNET, "usage": {"input_tokens": 1000, "output_tokens": 1}},
    },
    {"type": "message_delta", "usage": {"output_tokens": 100}},
]
AIDER = """Main model: gpt-4o with diff edit format\r
\x1b[32mTokens: 2.5k sent, 116 received. Cost: $0.02 message, $0.02 session.  \x1b[0m\r
Tokens: 12k sent, 1.0k cache write, 3.0k cache hit, 30 received.\r
Cost: $0.0050 message, $0.03 session.\r
"""
OUTPUTS = {
    "claude": (lines(claude_result()), CLAUDE),
    "claude through jq": (json.dumps(claude_result(), indent=2), CLAUDE),
    "claude verbose": (lines([*CLAUDE_STREAM, claude_result()]), CLAUDE),
    "claude stream": (lines(*CLAUDE_STREAM, claude_result()), CLAUDE),
    "claude killed": (lines(*CLAUDE_STREAM) + '{"type":"assistant","usage', {SONNET: (1000, 40, 0.0036)}),
    "claude without models": (lines(claude_result(modelUsage={})), {None: (1000, 70, 0.5)}),
    "cost alone": (lines({"total_cost_usd": 0.5}), {None: (None, None, 0.5)}),
    "codex, which names no model": (CODEX + CODEX, {None: (2000, 200, None)}),
    "gemini": (
        "Loaded cached credentials.\n"
        + json.dumps(
            {"response": "done", "stats": {"models": {"gemini-2.5-pro": {"tokens": GEMINI_TOKENS}}}}, indent=2
        ),
        GEMINI,
    ),
    "gemini stream": (
        lines({"type": "init", "model": "gemini-2.5-pro"}, {"type": "result", "stats": GEMINI_TOTALS}),
        GEMINI,
    ),
    "aider": (AIDER, {"gpt-4o": (14_500, 146, 0.025)}),
    "aider with no price": ("Tokens: 116 sent, 30 received.\n", {None: (116, 30, None)}),
    "openai": (json.dumps(OPENAI, indent=2) + "\n" + lines(OPENAI), {"gpt-4o": (2000, 200, 0.007)}),
    "anthropic stream": (
        "".join(f"event: {each['type']}\ndata: {lines(each)}\n" for each in ANTHROPIC_STREAM),
        {SONNET: (1000, 100, 0.0045)},
    ),
    "no report": ('usage: x\n{"usage": "high"}\n{"stats": {"tests": 3}}\nCost: $5\n{"total_cost_usd": "a"}\n{\n', {}),
}


def metered(output, size):
    meter = Meter(None)

    def found(text):
        with suppress(ValueError):
            text = json.loads(text.removeprefix("data:"))
        meter.read(text)

    reports = Reports(found)
    for start in range(0, len(output), size):
        reports.add(output[start : start + size].encode())
    reports.close()
    meter.close()
    return meter


@pytest.mark.parametrize("size", [7, 65_536])
@pytest.mark.parametrize("name", OUTPUTS)
def test_what_each_agent_reports_is_read_however_it_is_cut(name, size):
    output, expected = OUTPUTS[name]
    spent = {}
    for part in metered(output, size).take():
        price(part := part | {"ts": 1_790_000_000 * 10**9})
        usd = round(part["usd"], 9) if "usd" in part else None
        spent[part.get("model")] = part.get("input_tokens"), part.get("output_tokens"), usd
    assert spent == expected


@pytest.mark.parametrize("name", ["claude", "claude stream", "codex, which names no model", "gemini", "openai"])
def test_the_candidate_is_the_answer_without_its_ids(name):
    assert metered(OUTPUTS[name][0], 100).answer == "done"


@pytest.mark.system
@pytest.mark.parametrize(
    ("script", "tokens", "usd"),
    [
        ("cat claude; vloop verify -- true", (1200, 75), 0.5),
        ("vloop generate -- cat claude; vloop generate -- cat claude; cat claude", (3600, 225), 1.5),
        ("vloop generate -- vloop generate -- cat claude >kept; python -m json.tool kept", (1200, 75), 0.5),
        ("vloop generate --usd 2 -- cat claude", (1200, 75), 2),
        ("vloop generate -- sh -c 'cat claude; false'", (1200, 75), 0.5),
        ("vloop generate -- sh -c 'cat codex' sh --model gpt-4o", (1000, 100), 0.003),
        ("vloop generate -- cat codex", (1000, 100), None),
        ("vloop generate -- echo x; vloop verify -- cat claude", (None, None), None),
        ("vloop generate -- echo x; vloop verify --kind judge -- cat claude", (1200, 75), 0.5),
    ],
)
def test_spend_counts_once_through_any_wrappers(tmp_path, script, tokens, usd):
    (tmp_path / "claude").write_text(lines(claude_result()))
    (tmp_path / "codex").write_text(CODEX)
    run = loop(tmp_path, script)
    assert (run.tokens, run.usd, run.err) == (tokens, usd, b"")
