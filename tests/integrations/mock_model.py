"""An OpenAI-compatible model on loopback that follows a script for each task."""

import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


class MockModel(ThreadingHTTPServer):
    """A task's nth answer bills n * 100 input tokens and 10 output tokens. Its last reply repeats."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.delay_s = 0.0
        self.billed = Counter()  # input tokens, by task
        self.asides = {}  # replies to requests that hold these words, which leave the script where it is
        self.together = None  # a barrier that each task's first request waits at
        self._scripts, self._requests, self._answers = {}, Counter(), Counter()
        self._lock = threading.Lock()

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


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply, tokens = self.server.next_reply(json.dumps(request))
        time.sleep(self.server.delay_s)
        if isinstance(reply, int):
            self._send(reply, "application/json", json.dumps({"error": {"message": "The model is down"}}))
            return
        message, finish = _message(reply, request.get("tools"))
        head = {"id": f"chatcmpl-{time.time_ns()}", "created": 1, "model": MODEL}
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10} if tokens else None
        if not request.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            body = head | {"object": "chat.completion", "choices": choices, "usage": usage}
            self._send(200, "application/json", json.dumps(body))
            return
        chunks = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        ]
        if (request.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in (*events, "[DONE]")))

    def _send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _message(reply, tools):
    tool = tools[-1]["function"]["name"] if tools and reply.tool is None else reply.tool
    if not tool:
        return {"role": "assistant", "content": reply.text}, reply.finish or "stop"
    call = {"index": 0, "id": f"call_{time.time_ns()}", "type": "function"}
    call["function"] = {"name": tool, "arguments": reply.text}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, reply.finish or "tool_calls"
