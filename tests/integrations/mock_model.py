"""An OpenAI-compatible model on loopback that follows a script for each task."""

import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass

from tests.support.http import MockServer

MODEL = "gpt-4o-mini"
NOT_A_NUMBER, NEGATIVE, GOOD = '{"age": "old"}', '{"age": -1}', '{"age": 36}'
FAIL_FAIL_PASS = (NOT_A_NUMBER, NEGATIVE, GOOD)
OUTAGE = 500


@dataclass
class Reply:
    """`tool` is the tool to call: by default the last one offered, and with "" none. `tokens` is the input billed."""

    text: str
    tool: str | None = None
    finish: str | None = None
    tokens: int | None = None


class MockModel(MockServer):
    """A task's nth answer bills n * 100 input tokens and 10 output tokens. Its last reply repeats."""

    def __init__(self):
        super().__init__()
        self.delay_s = 0.0
        self.billed = Counter()  # input tokens, by task
        self.asides = {}  # replies to requests that hold these words, which leave the script where it is
        self.together = None  # a barrier that each task's first request waits at
        self._scripts, self._requests, self._answers = {}, Counter(), Counter()
        self._lock = threading.Lock()

    @property
    def url(self):
        return f"{super().url}/v1"

    def task(self, *replies):
        """The prompt that gets these replies: text, a Reply, or an HTTP status. Other prompts get the first task's."""
        name = f"task-{len(self._scripts)}-"
        self._scripts[name] = replies
        return name

    def next_reply(self, prompt):
        name = found.group() if (found := re.search(r"task-\d+-", prompt)) else "task-0-"
        if self.together is not None and not self._requests[name]:
            self.together.wait(timeout=60)
        with self._lock:
            reply = next((reply for words, reply in self.asides.items() if words in prompt), None)
            if reply is None:
                script = self._scripts[name]
                reply = script[min(self._requests[name], len(script) - 1)]
                self._requests[name] += 1
            if isinstance(reply, int):
                return reply, 0
            reply = Reply(reply) if isinstance(reply, str) else reply
            self._answers[name] += reply.tokens is None
            tokens = 100 * self._answers[name] if reply.tokens is None else reply.tokens
            self.billed[name] += tokens
            return reply, tokens

    def respond(self, request):
        status, headers, body = self._answer(request.json())
        return status, headers | {"Connection": "close"}, body  # one client serves several event loops

    def _answer(self, request):
        reply, tokens = self.next_reply(json.dumps(request))
        time.sleep(self.delay_s)
        if isinstance(reply, int):
            return reply, {"Retry-After-Ms": "1"}, {"error": {"message": "The model is down"}}
        message, finish = _message(reply, request.get("tools"))
        head = {"id": f"chatcmpl-{time.time_ns()}", "created": 1, "model": MODEL}
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10} if tokens else None
        if not request.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            return 200, {}, head | {"object": "chat.completion", "choices": choices, "usage": usage}
        chunks = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        ]
        if (request.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return 200, {"Content-Type": "text/event-stream"}, "".join(f"data: {each}\n\n" for each in (*events, "[DONE]"))


def _message(reply, tools):
    tool = tools[-1]["function"]["name"] if tools and reply.tool is None else reply.tool
    if not tool:
        return {"role": "assistant", "content": reply.text}, reply.finish or "stop"
    call = {"index": 0, "id": f"call_{time.time_ns()}", "type": "function"}
    call["function"] = {"name": tool, "arguments": reply.text}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, reply.finish or "tool_calls"
