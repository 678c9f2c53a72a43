"""The agent of `agent_story` as rows, each posted as it happens: `python rows_story.py URL STEP...`."""

import json
import os
import signal
import sys
import time
import urllib.request
import uuid

RUN = {"loop": "fix", "run_id": uuid.uuid4().hex, "model": "gpt-4o"}
THOUGHT = {"input_tokens": 1000, "output_tokens": 100, "cost_usd": 0.01, "duration_s": 0.001}


def post(**row):
    headers = {"authorization": f"Bearer {os.environ['VLOOP_INGEST_TOKEN']}"}
    request = urllib.request.Request(sys.argv[1], json.dumps(RUN | row | {"ts": time.time()}).encode(), headers)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def play(steps):
    attempt, changed, standing = 0, False, "unverified"
    post(vloop_outcome="running")
    for n, step in enumerate(steps):
        if step == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif step in ("think", "edit"):
            post(vloop_spend=n, attempt=attempt, **THOUGHT)
            if step == "edit" and not changed:
                attempt, changed, standing = attempt + 1, True, "unverified"
                post(attempt=attempt, vloop_outcome="running")
        elif changed:
            changed, standing = False, "accepted" if step == "pass" else "exhausted"
            post(attempt=attempt, accepted=step == "pass", reason=step, stage="tests", cost_usd=0)
    post(vloop_outcome=standing)


if __name__ == "__main__":
    play(sys.argv[2:])
