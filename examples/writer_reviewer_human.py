"""One model writes, another reviews, and a person has the last word. All three are scripted, as is the clock."""

import json
import time

import vloop_otel as vloop

DRAFTS = ["We fixed some bugs.", "Exports no longer drop the last row."]
PRICES = {"writer-1": {"input": 3.0, "output": 15.0}, "reviewer-1": {"input": 1.0, "output": 5.0}}
clock = [time.time() - 600]


def chat(model, answer):
    """A response in the shape of OpenAI's."""
    usage = {"prompt_tokens": 2000, "completion_tokens": 200}
    return {"model": model, "choices": [{"message": {"content": answer}}], "usage": usage}


def text(response):
    return response["choices"][0]["message"]["content"]


@vloop.generate
def write(attempt):
    return chat("writer-1", DRAFTS[attempt])


@vloop.verify(kind="judge", verdict=lambda response: json.loads(text(response)))
def review(draft):
    return chat("reviewer-1", json.dumps({"passed": "some" not in draft, "reason": "it is too vague"}))


@vloop.verify(kind="human", usd_per_hour=90)
def sign_off(draft):
    clock[0] += 120
    return True


@vloop.loop("release-note", max_attempts=2)
def release_note():
    for attempt in range(2):
        draft = text(write(attempt))
        if json.loads(text(review(draft)))["passed"] and sign_off(draft):
            return draft
    raise RuntimeError("no draft was signed off")


if __name__ == "__main__":
    vloop.configure(prices=PRICES, clock=lambda: clock[0])
    print(release_note())
